"""What is installed."""

from typing import TYPE_CHECKING

from bctk.plugin.lookup import installed

if TYPE_CHECKING:
    import pandas as pd


def plugins() -> "pd.DataFrame":
    """Each plugin's `name`, `kind`, `package` and `summary`. A package that failed to load is of kind `broken`."""
    import pandas as pd

    return pd.DataFrame(plugin_rows())


def plugin_rows() -> list[dict[str, str]]:
    found = installed()
    entries = sorted(found.entries.values(), key=lambda entry: entry.kind)
    return [
        *({"name": e.name, "kind": e.kind, "package": e.package, "summary": e.summary} for e in entries),
        *({"name": "-", "kind": "broken", "package": name, "summary": why} for name, why in found.failures.items()),
    ]
