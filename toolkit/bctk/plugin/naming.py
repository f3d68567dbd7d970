"""Column names for a learned view that passes its inputs on."""

from collections import Counter

from bctk.plugin.features import Features


def own_names(features: Features) -> list[str]:
    """The name of each column of `features.table`, with its view's in front only where two views share it."""
    uses = Counter(name for block in features.blocks for name in block.names)
    return [name if uses[name] == 1 else f"{block.view}_{name}" for block in features.blocks for name in block.names]
