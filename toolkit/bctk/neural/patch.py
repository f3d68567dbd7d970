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
    return block, [_as_patch(array, block.view) for array in block.arrays or ()]


def _as_patch(array: Array, view: str) -> Array:
    """Another extractor's plain image, or stack of slices, is all lesion, with the key slice in the middle."""
    usable = array.dtype == np.uint8 or array.dtype.kind == "f"
    if usable and array.ndim == 4 and len(array) == 2:
        return array
    if not usable or array.ndim not in (2, 3):
        raise BctError(
            f"{view} holds an array of {array.dtype} with shape {array.shape}. Image models take slices × height × "
            "width, as uint8 or as z-scores. Use `bct extract patches`."
        )
    slices = array.reshape(-1, *array.shape[-2:])
    patch = np.stack([slices, np.ones_like(slices)])
    patch[1, len(slices) // 2] = KEY
    return patch


def key_slice(patch: Array) -> int:
    """The slice that a radiologist marked, or else the lesion's largest."""
    return int(patch[1].max(axis=(1, 2)).argmax())


def brightness(image: Array) -> Floats:
    """Stored values on the scale of a photograph, 0 to 1. Z-scores span -2 to 10, as lesions are bright."""
    values = image.astype(np.float32)
    return values / 255 if image.dtype == np.uint8 else (values + 2) / 12
