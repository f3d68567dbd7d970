"""Each lesion's crop, prepared for image models."""

from typing import Literal

import numpy as np
from pydantic import Field

from bctk.arrays import Array, Bools, Floats
from bctk.errors import BctError
from bctk.imaging.resample import resample
from bctk.imaging.volume import Volume, bounding_region
from bctk.neural.patch import KEY
from bctk.plugin import CaseExtractor, Lesion, Options

# For slices across the patient's x, y or z: the axes that rows and columns follow, as a radiologist sees them.
_DISPLAY_AXES = {0: (2, 1), 1: (2, 0), 2: (1, 0)}
_CLAHE_TILES, _SMALLEST_TILE = 8, 16
# Air is darker than this share of the way from the image's 1st percentile to its 99th.
_AIR = 0.1


class PatchesOptions(Options):
    sequence: str = "image"
    """The case sheet's column to crop, such as `image` or `t2`."""
    phase: str = "auto"
    """The DCE phase: `auto` (the first after contrast), a number from 0, or a subtraction such as `1-0`."""
    border: int = Field(15, ge=0)
    """Pixels of surrounding tissue on each side of the lesion, within the slice."""
    min_pixels: int = Field(6, ge=1)
    """Keep only slices with at least this many of the lesion's pixels."""
    intensity: Literal["clahe", "linear", "zscore"] = "clahe"
    """Equalise each slice, scale the crop's range, or give the image's non-air voxels mean 0 and SD 1."""
    clip_limit: float = Field(0.01, gt=0, le=1)
    """CLAHE's limit on each of a tile's 256 bins, as a share of its pixels. Higher gives more contrast."""
    size: int = Field(224, ge=8, le=2048)
    """Shrink larger crops to this side. Smaller ones are stored as they are; the models enlarge them."""


class Patches(CaseExtractor):
    """The slices through each lesion, cropped with a border and padded to a square, for `cnn` and `rescnn`.

    The lesion is its mask or, without one, its box. Its outline is stored with the image.
    """

    options: PatchesOptions
    packages = ("numpy", "scikit-image")

    def extract(self, lesion: Lesion) -> Array:
        options = self.options
        grid = lesion.series().grid
        image = resample(lesion.image(options.phase, options.sequence), grid).array
        axes, flips = _display_order(grid)

        def upright(array: Array) -> Array:
            return np.flip(array.transpose(axes), flips)

        mask = upright(_outline(lesion, grid))
        region = bounding_region(mask, (0, options.border, options.border))
        areas = mask[region].sum(axis=(1, 2))
        kept = np.flatnonzero(areas >= options.min_pixels)
        if not len(kept):
            raise BctError(
                f"No slice has {options.min_pixels} of the lesion's pixels; the largest has {areas.max()}. "
                "Check the mask, or lower --min-pixels."
            )
        slices = kept + region[0].start
        _, rows, columns = bounding_region(mask[slices], (0, options.border, options.border))
        crop = upright(image)[slices, rows, columns].astype(np.float32)
        outline = mask[slices, rows, columns]

        crop = self._normalise(_fill_gaps(crop, lesion), lesion)
        pixel_mm = np.array(grid.spacing[::-1])[list(axes[1:])]
        patch = self._square(crop, outline, pixel_mm)
        key = _key_slice(lesion, areas[kept], slices, axes[0], mask.shape[0] if 0 in flips else None)
        patch[1, key] *= KEY
        return patch

    def _normalise(self, crop: Floats, lesion: Lesion) -> Floats:
        options = self.options
        if crop.min() == crop.max():
            raise BctError(
                f"The image is {crop.min():g} all over the lesion and its border. Check --phase and the mask."
            )
        if options.intensity == "zscore":
            anatomy = lesion.image("auto", options.sequence).array
            low, high = np.percentile(anatomy[np.isfinite(anatomy)], [1, 99])
            whole = lesion.image(options.phase, options.sequence).array
            tissue = whole[(anatomy >= low + _AIR * (high - low)) & np.isfinite(whole)]
            if not (spread := tissue.std(dtype=float)):
                raise BctError("The image's non-air voxels all have one value. Use --intensity linear.")
            scores: Floats = (crop - float(tissue.mean(dtype=float))) / float(spread)
            return scores
        crop = (crop - float(crop.min())) / float(np.ptp(crop))
        if options.intensity == "linear":
            return crop
        from skimage.exposure import equalize_adapthist

        tile = [min(side, max(side // _CLAHE_TILES, _SMALLEST_TILE)) for side in crop.shape[1:]]
        return np.stack([equalize_adapthist(one, tile, options.clip_limit) if np.ptp(one) else one for one in crop])

    def _square(self, crop: Floats, outline: Bools, pixel_mm: Floats) -> Array:
        """Image and outline with square pixels, centred in a square of zeros."""
        from skimage.transform import resize

        extent = np.array(crop.shape[1:]) * pixel_mm / pixel_mm.min()
        height, width = np.maximum(np.rint(extent * min(1, self.options.size / extent.max())), 1).astype(int)
        if (height, width) != crop.shape[1:]:
            crop = np.stack([resize(one, (height, width), mode="edge") for one in crop])
            cover = np.stack([resize(one.astype(np.float32), (height, width), mode="edge") for one in outline])
            outline = (cover > 0) & (cover >= cover.max(axis=(1, 2), keepdims=True) / 2)
        as_scores, side = self.options.intensity == "zscore", max(height, width)
        patch = np.zeros((2, len(crop), side, side), np.float16 if as_scores else np.uint8)
        top, left = (side - height) // 2, (side - width) // 2
        patch[:, :, top : top + height, left : left + width] = crop if as_scores else np.rint(crop * 255), outline
        return patch

    def method(self) -> str:
        options = self.options
        intensity = {
            "clahe": "equalised by CLAHE",
            "linear": "scaled to the crop's range",
            "zscore": "standardised by the mean and SD of the image's non-air voxels",
        }[options.intensity]
        return (
            f"Slices with at least {options.min_pixels} lesion pixels were cropped to the lesion with a border of "
            f"{options.border} pixels, {intensity} and padded to a square."
        )


def _display_order(grid: Volume) -> tuple[tuple[int, int, int], tuple[int, ...]]:
    """Array axes as slices, rows and columns, and which of them to reverse, however the file was stored.

    Slices are the image's own where it has only one or they are thicker than its pixels; otherwise axial.
    """
    from scipy.optimize import linear_sum_assignment

    direction = np.reshape(grid.direction, (3, 3))[:, ::-1]
    axis_of = linear_sum_assignment(np.abs(direction), maximize=True)[1]
    thickness = np.where(np.array(grid.array.shape) == 1, np.inf, grid.spacing[::-1])[axis_of]
    thickest = np.flatnonzero(thickness >= 0.99 * thickness.max())
    across = int(thickest[0]) if len(thickest) == 1 else 2
    patient_axes = (across, *_DISPLAY_AXES[across])
    slices, rows, columns = (int(axis_of[axis]) for axis in patient_axes)
    # Rows run from head to foot, against the patient's z.
    flips = [k for k, axis in enumerate(patient_axes) if (direction[axis, axis_of[axis]] < 0) != (axis == 2 and k == 1)]
    return (slices, rows, columns), tuple(flips)


def _outline(lesion: Lesion, grid: Volume) -> Bools:
    if "mask" in lesion.masks or lesion.box is None:
        return lesion.mask.array
    lesion.note("The box stands in for a mask")
    outline = np.zeros(grid.array.shape, np.bool_)
    outline[lesion.box_region] = True
    return outline


def _fill_gaps(crop: Floats, lesion: Lesion) -> Floats:
    known = np.isfinite(crop)
    if not known.any():
        raise BctError("The image has no finite value at the lesion. Check that --sequence covers it.")
    if not known.all():
        lesion.note(f"{np.count_nonzero(~known)} voxels without a finite value took the crop's lowest")
        crop[~known] = crop[known].min()
    return crop


def _key_slice(lesion: Lesion, areas: Array, slices: Array, axis: int, reversed_length: int | None) -> int:
    """The kept slice nearest to the radiologist's line, or else the largest (the middle one of equals)."""
    if lesion.line is None:
        largest = np.flatnonzero(areas == areas.max())
        return int(largest[len(largest) // 2])
    marked = (lesion.line[2 - axis] + lesion.line[5 - axis]) / 2
    return int(np.abs(slices - (marked if reversed_length is None else reversed_length - 1 - marked)).argmin())
