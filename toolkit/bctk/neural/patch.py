"""The array that `patches` stores for a lesion and image models read: 2 × slices × side × side.

The first plane is the image: uint8, or float16 z-scores. The second is 0 outside the lesion, `KEY` inside it
on the slice that stands for the lesion, and 1 inside it on the others.
"""

import numpy as np

from bctk.arrays import Array, Floats
from bctk.errors import BctError
from bctk.plugin.features import Block, Features

KEY = 2


def patch_block(features: Features, plugin: str) -> tuple[Block, list[Array]]:
    """The one view of patches among the features, and its arrays."""
    if len(features.blocks) != 1 or features.blocks[0].arrays is None:
        raise BctError(
            f"{plugin} takes one view of patches and nothing else; got "
            f"{', '.join(block.view for block in features.blocks)}. Run `bct extract patches`, "
            "then give --features patches."
        )
    block = features.blocks[0]
    patches = list(block.arrays or ())
    for patch in patches:
        if patch.ndim != 4 or len(patch) != 2:
            raise BctError(
                f"{plugin} needs arrays of 2 × slices × height × width, as `bct extract patches` makes; "
                f"{block.view} has one of shape {patch.shape}."
            )
    return block, patches


def key_slice(patch: Array) -> int:
    """The slice that a radiologist marked, or else the lesion's largest."""
    return int(patch[1].max(axis=(1, 2)).argmax())


def brightness(image: Array) -> Floats:
    """Stored values on the scale of a photograph, 0 to 1. Z-scores span -2 to 10, as lesions are bright."""
    values = image.astype(np.float32)
    return values / 255 if image.dtype == np.uint8 else (values + 2) / 12
