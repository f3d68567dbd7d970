"""What happens before any filter, in pyradiomics' order: normalise, resample, crop, resegment."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bctk.arrays import Array, Bools
from bctk.errors import BctError
from bctk.imaging.filters import Intensities, relative
from bctk.imaging.lesion import Lesion
from bctk.imaging.roi import finite_voxels
from bctk.imaging.volume import Region, Volume, bounding_region
from bctk_plugins.radiomics.parameters import ImageSettings, Settings
from bctk_plugins.radiomics.resampling import new_spacing, resampled

_SLAB_VOXELS = 1 << 18


@dataclass(frozen=True, eq=False)
class Prepared:
    image: Intensities
    region: Region
    inside: Bools
    """Over `region`, the voxels whose intensities count."""
    outline: Bools
    """The voxels whose shape counts, in their own box."""

    @property
    def flat_axis(self) -> int | None:
        """The axis across a 2D image."""
        return self.image.shape.index(1) if 1 in self.image.shape else None

    def across(self, settings: ImageSettings) -> int | None:
        """The axis across the planes that the analysis keeps to, if it does."""
        if self.flat_axis is not None or not settings.force2D:
            return self.flat_axis
        thin = [axis for axis, size in enumerate(self.inside.shape) if size == 1]
        if settings.force2Ddimension is None:
            return thin[0] if thin else 0
        if thin and settings.force2Ddimension not in thin:
            raise BctError(
                f"The mask is one slice across axis {thin[0]}, but force2Ddimension is {settings.force2Ddimension}, "
                "which would leave only lines of voxels. Remove that setting, and each mask's own plane is used."
            )
        return settings.force2Ddimension

    @cached_property
    def largest(self) -> float:
        """The largest absolute intensity in the whole image."""
        ends = np.array([[slab.min(), slab.max()] for slab in _finite_slabs(self.image.volume.array) if slab.size])
        return float(np.abs(self.image.change(ends).astype(np.float64)).max())


def prepare(image: Volume, mask: Volume, settings: Settings, lesion: Lesion) -> Prepared:
    """`mask` is boolean, not empty and on the image's grid. Notes go to `lesion`."""
    region = bounding_region(mask.array)
    usable, fill = without_gaps(image, mask, region, lesion)
    change = partial(_changed, fill=fill, normalise=_normaliser(image.array, settings) if settings.normalize else None)
    source, masks = Intensities(image, change), [mask] if usable is mask else [mask, usable]

    resampling = settings.resampledPixelSpacing is not None and settings.interpolator is not None
    if resampling and (spacing := new_spacing(image, region, settings)) is not None:
        image, masks = resampled(source, masks, region, spacing, settings)
        if not masks[-1].array.any():
            raise BctError(f"Resampling to {'×'.join(f'{mm:g}' for mm in spacing)} mm leaves the mask no voxel.")
        source, region = Intensities(image), bounding_region(masks[0].array)
    elif resampling or settings.preCrop:
        wide, region = source.widen(region, [settings.padDistance] * 3)
        source, masks = Intensities(image.crop(wide), change), [one.crop(wide) for one in masks]

    outline, inside = masks[0].array[region], masks[-1].array[region]
    _check_size(outline, settings, "The mask")
    if settings.resegmentRange:
        inside = _resegmented(source.read(region), inside, settings)
    if settings.resegmentRange or len(masks) > 1:
        kept = bounding_region(inside)
        _check_size(inside[kept], settings, "What is left of the mask")
        if settings.resegmentRange:  # pyradiomics trims even an outline that it does not resegment to the new box.
            outline = (inside if settings.resegmentShape else outline)[kept]
        z, y, x = (slice(-part.start, None) for part in region)
        inside, region = inside[kept], relative(kept, (z, y, x))
    return Prepared(source, region, inside, outline)


def without_gaps(image: Volume, mask: Volume, region: Region, lesion: Lesion) -> tuple[Volume, float | None]:
    """The mask less its NaN and infinite voxels, and a value for filters to see in place of any such voxel."""
    if image.array.dtype.kind != "f":
        return mask, None
    values, inside = image.array[region], mask.array[region]
    if not np.isfinite(values).all():
        finite = finite_voxels(lesion, inside, [values], "the image (they are NaN or infinite)")
        if not np.array_equal(finite, inside):
            mask, inside = mask.with_array(np.zeros(mask.array.shape, bool)), finite
            mask.array[region] = finite
    return mask, float(np.mean(values, where=inside, dtype=np.float64))


def _changed(values: Array, fill: float | None, normalise: Callable[[Array], Array] | None) -> Array:
    if fill is not None and not (finite := np.isfinite(values)).all():
        values = np.where(finite, values, fill)
    return normalise(values) if normalise else values


def _finite_slabs(array: Array) -> Iterator[Array]:
    """The whole image's finite values, a little at a time."""
    step = max(_SLAB_VOXELS // array[0].size, 1)
    for start in range(0, len(array), step):
        slab = array[start : start + step]
        yield slab if slab.dtype.kind != "f" or (finite := np.isfinite(slab)).all() else slab[finite]


def _normaliser(array: Array, settings: Settings) -> Callable[[Array], Array]:
    """A z-score over the whole image. The arithmetic is ITK's, so that values on a bin's edge fall the same way."""
    slabs = (slab.astype(np.float64).reshape(-1) for slab in _finite_slabs(array))
    sums = [(slab.size, slab.sum(), np.einsum("i,i", slab, slab)) for slab in slabs]
    count, total, squares = map(math.fsum, zip(*sums, strict=True))
    variance = (squares - total * total / count) / max(count - 1, 1)
    if variance <= 0:
        raise BctError("The image has one value throughout, so it cannot be normalised.")
    mean, per_deviation, limit = total / count, 1 / math.sqrt(variance), settings.removeOutliers or math.inf

    def normalise(values: Array) -> Array:
        return np.clip((values.astype(np.float64) - mean) * per_deviation, -limit, limit) * settings.normalizeScale

    return normalise


def _resegmented(image: Array, inside: Bools, settings: Settings) -> Bools:
    values, limits = image[inside], sorted(settings.resegmentRange or ())
    if settings.resegmentMode == "relative":
        limits = [values.max() * share for share in limits]
    elif settings.resegmentMode == "sigma":
        limits = [values.mean() + values.std() * deviations for deviations in limits]
    low, high = (*limits, math.inf)[:2]
    kept: Bools = inside & (image >= low) & (image <= high)
    if not kept.any():
        raise BctError(
            f"resegmentRange keeps intensities from {low:.4g} to {high:.4g}, and the lesion's run from "
            f"{values.min():.4g} to {values.max():.4g}. Change the range."
        )
    return kept


def _check_size(box: Bools, settings: Settings, subject: str) -> None:
    dimensions = sum(size > 1 for size in box.shape)
    if dimensions < settings.minimumROIDimensions:
        form = ("a single voxel", "a line of voxels", "a single slice")[dimensions]
        raise BctError(
            f"{subject} is {form}, and the features need {settings.minimumROIDimensions} dimensions. Check the mask."
        )
    if settings.minimumROISize and (size := np.count_nonzero(box)) <= settings.minimumROISize:
        raise BctError(f"{subject} has {size} voxels, and minimumROISize asks for more than {settings.minimumROISize}.")
