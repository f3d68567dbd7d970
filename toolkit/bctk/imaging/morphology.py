"""Masks made from masks: the tissue around a lesion, and outlines that another reader might have drawn."""

import numpy as np
from scipy import ndimage

from bctk.arrays import Bools, Floats
from bctk.imaging.volume import Region, Volume, bounding_region

_ROUNDING_MM = 1e-4  # Files store spacing in single precision; a voxel exactly at the width belongs to the ring.


def ring(mask: Volume, width_mm: float) -> Volume:
    """The voxels outside the mask whose centres are within `width_mm` of the centre of one inside it."""
    region = _surroundings(mask, width_mm)
    distance = _distance_to(mask.array[region], mask)
    result = np.zeros(mask.array.shape, bool)
    result[region] = (distance > 0) & (distance <= width_mm + _ROUNDING_MM)
    return mask.with_array(result)


def perturbed(mask: Volume, amount_mm: float, rng: np.random.Generator, smoothness_mm: float = 5.0) -> Volume:
    """The mask with its outline moved in and out by a smooth random field whose RMS is `amount_mm`.

    Half of the field's variance is common to the whole outline, as a reader draws generously or tightly.
    """
    region = _surroundings(mask, 4 * amount_mm)
    inside = mask.array[region]
    if inside.all():
        return mask
    # Voxel centres are about half a voxel from the outline between them.
    half_voxel = min(size for size, count in zip(mask.spacing[::-1], inside.shape, strict=True) if count > 1) / 2
    depth = np.where(inside, _distance_to(~inside, mask) - half_voxel, half_voxel - _distance_to(inside, mask))
    field = ndimage.gaussian_filter(rng.standard_normal(inside.shape), smoothness_mm / np.array(mask.spacing[::-1]))
    movement = ((field - field.mean()) / field.std() + rng.standard_normal()) * amount_mm / np.sqrt(2)
    result = np.zeros(mask.array.shape, bool)
    # A reader would not lose a thin lesion altogether, so its inner half always stays.
    result[region] = (depth + movement > 0) | (depth >= depth.max() / 2)
    return mask.with_array(result)


def _surroundings(mask: Volume, reach_mm: float) -> Region:
    return bounding_region(mask.array, [int(reach_mm / size) + 1 for size in mask.spacing[::-1]])


def _distance_to(voxels: Bools, grid: Volume) -> Floats:
    distance: Floats = ndimage.distance_transform_edt(~voxels, sampling=grid.spacing[::-1])
    return distance
