"""A mask's voxels as a flat list: the way from images to per-voxel values, and back to features and maps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bctk.arrays import Array, Bools, Floats
from bctk.errors import BctError
from bctk.imaging.lesion import Lesion
from bctk.imaging.resample import resample, same_grid
from bctk.imaging.volume import Region, Series, Volume, bounding_region

STATISTICS = ("mean", "sd", "min", "p10", "median", "p90", "max")


@dataclass(frozen=True, eq=False)
class Roi:
    """The part of an image's grid that holds a mask, with a margin."""

    whole: Volume
    region: Region

    @classmethod
    def around(cls, mask: Volume, margin: int | Sequence[int] = 0) -> "Roi":
        return cls(mask, bounding_region(mask.array, margin))

    @property
    def inside(self) -> Bools:
        return self.whole.array[self.region]

    def crop(self, volume: Volume, nearest: bool = False) -> Array:
        """A volume's values over the region, resampled if it is on another grid."""
        if same_grid(volume, self.whole):
            return volume.array[self.region]
        return resample(volume, self.whole.crop(self.region), nearest).array

    def values(self, volume: Volume, nearest: bool = False) -> Floats:
        """A volume's value at each voxel of the mask."""
        return self.crop(volume, nearest)[self.inside].astype(np.float64)

    @cached_property
    def _upright_axes(self) -> tuple[list[int], tuple[int, ...]]:
        steps = self.whole.affine[:3, 2::-1]
        along = np.abs(steps).argmax(axis=0)
        flat = [part.stop - part.start == 1 for part in bounding_region(self.inside)]
        thickness = np.round(np.log(self.whole.spacing[::-1]), 2)
        square = np.roll(thickness, 1) == np.roll(thickness, 2)
        across = max(range(3), key=lambda axis: (flat[axis], square[axis], thickness[axis], along[axis]))
        order = [across, *sorted({0, 1, 2} - {across}, key=lambda axis: -along[axis])]
        return order, tuple(axis for axis in range(3) if steps[along[axis], axis] < 0)

    def upright(self, array: Array) -> Array:
        """An array of the region as slices, rows and columns, the same way round however it was stored.

        The plane is the one that holds the whole mask, else the one with square or smallest pixels, else axial.
        """
        order, flipped = self._upright_axes
        return np.ascontiguousarray(np.flip(array, flipped).transpose(order))

    def as_stored(self, array: Array) -> Array:
        """The inverse of `upright`."""
        order, flipped = self._upright_axes
        return np.flip(array.transpose(np.argsort(order)), flipped)

    @property
    def pixel_mm(self) -> tuple[float, float]:
        """The distance between an upright array's rows, and between its columns."""
        _, rows, columns = self._upright_axes[0]
        return self.whole.spacing[2 - rows], self.whole.spacing[2 - columns]

    def as_map(self, values: Floats) -> Volume:
        """One value per voxel of the mask, as an image of the region that is NaN elsewhere."""
        array = np.full(self.inside.shape, np.nan, dtype=np.float32)
        array[self.inside] = values
        return self.whole.crop(self.region).with_array(array)


def finite_voxels(lesion: Lesion, inside: Bools, images: Iterable[Array], source: str = "every image") -> Bools:
    """The voxels of `inside` that have a value in all the images. A few may lack one, but not most."""
    usable = inside.copy()
    for image in images:
        usable &= np.isfinite(image)
    kept, size = np.count_nonzero(usable), np.count_nonzero(inside)
    if 2 * kept < size:
        raise BctError(
            f"Only {kept} of the lesion's {size} voxels have a usable value in {source}. "
            "Check that each image covers the lesion and is aligned with the mask."
        )
    if kept < size:
        lesion.note(f"{size - kept} of {size} voxels lack a usable value in {source} and were left out.")
    return usable


def normal_gland(lesion: Lesion, tumour: Volume) -> Roi | None:
    """The case's `mask_gland` without the tumour, if it has any."""
    if "mask_gland" not in lesion.masks:
        return None
    normal = lesion.masks["mask_gland"].array > tumour.array
    return Roi.around(tumour.with_array(normal)) if normal.any() else None


def summarise(name: str, values: Floats, statistics: tuple[str, ...] = STATISTICS) -> dict[str, float]:
    """`<name>_mean` and the like, over the finite values; NaN if there are none."""
    known = values[np.isfinite(values)]
    found = [known.mean(), known.std(), *np.percentile(known, [0, 10, 50, 90, 100])] if len(known) else [np.nan] * 7
    by_name = dict(zip(STATISTICS, found, strict=True))
    return {f"{name}_{statistic}": float(by_name[statistic]) for statistic in statistics}


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """The quotient where the denominator is positive, and NaN elsewhere."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def sample_lesion(dtype: type[np.floating[Any]] = np.float64) -> Lesion:
    """A tiny three-phase exam, for an extractor to compile its kernels on."""
    phases = np.random.default_rng(0).uniform(100, 200, (3, 2, 6, 6)).astype(dtype)
    return Lesion({"image": Series([Volume(phase) for phase in phases])}, {"mask": Volume(phases[0] > 0)})
