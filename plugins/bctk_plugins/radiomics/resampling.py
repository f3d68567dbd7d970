"""pyradiomics' resampling: a grid aligned with the image's corner, cut to the lesion and `padDistance`."""

from collections.abc import Sequence

import numpy as np

from bctk.arrays import Floats
from bctk.errors import BctError
from bctk.imaging.filters import Intensities
from bctk.imaging.volume import Region, Volume
from bctk_plugins.radiomics.parameters import Settings

# A voxel's weight in a cubic spline falls by a factor of 3.7 a step; this far off it is below double precision.
_SPLINE_REACH = 32
_MOST_VOXELS = 1e9


def new_spacing(image: Volume, region: Region, settings: Settings) -> Floats | None:
    """The spacing to resample to, in x, y, z order; None if the image has it already."""
    old, asked = np.array(image.spacing), list(settings.resampledPixelSpacing or ())
    if len(asked) == 2:
        if 1 not in image.array.shape:
            raise BctError("resampledPixelSpacing has two values, but the image is 3D. Give x, y and z; 0 keeps one.")
        asked.insert(2 - image.array.shape.index(1), 0.0)
    thick = [part.stop - part.start > 1 for part in region[::-1]]
    new = np.where(np.multiply(asked, thick) > 0, asked, old)
    return None if np.allclose(old, new) else new


def resampled(
    image: Intensities, masks: Sequence[Volume], region: Region, spacing: Floats, settings: Settings
) -> tuple[Volume, list[Volume]]:
    """The image, in its own pixel type, and the masks, by nearest neighbour."""
    import SimpleITK as sitk

    old = np.array(image.volume.spacing)
    ratio = old / spacing
    start, stop = np.array([(part.start, part.stop) for part in region[::-1]]).T
    first = np.maximum(np.floor((start - 0.5) * ratio - settings.padDistance), 0)
    last = np.minimum(np.ceil((stop - 0.5) * ratio + settings.padDistance), np.ceil(image.shape[::-1] * ratio) - 1)
    size = (last - first + 1).astype(int).tolist()
    if np.prod(size, dtype=float) > _MOST_VOXELS:
        raise BctError(f"Resampling would make a box of {'×'.join(map(str, size))} voxels. Choose a coarser spacing.")
    corner = 0.5 * (spacing - old) / old + first / ratio
    whole_masks = [mask.to_itk() for mask in masks]
    resampler = sitk.ResampleImageFilter()
    resampler.SetSize(size)
    resampler.SetOutputSpacing(spacing.tolist())
    resampler.SetOutputDirection(image.volume.direction)
    resampler.SetOutputOrigin(whole_masks[0].TransformContinuousIndexToPhysicalPoint(corner.tolist()))
    resampler.SetInterpolator(sitk.sitkNearestNeighbor)
    new_masks = [Volume.from_itk(resampler.Execute(mask)) for mask in whole_masks]

    kind = getattr(sitk, settings.interpolator) if isinstance(settings.interpolator, str) else settings.interpolator
    samples = [corner[axis] + np.arange(size[axis]) / ratio[axis] for axis in range(3)]
    needed = _needed(image, samples[::-1]) if kind == sitk.sitkBSpline else (slice(None),) * 3
    resampler.SetInterpolator(kind)
    new_image = resampler.Execute(image.volume.crop(needed).with_array(image.read(needed)).to_itk())
    return Volume.from_itk(new_image), [mask.with_array(mask.array > 0) for mask in new_masks]


def _needed(image: Intensities, samples: Sequence[Floats]) -> Region:
    """The part of the image to fit a spline to, which is the slow step, given the sample positions on each axis."""
    # Whole numbers are truncated, so at a voxel's very centre the last bit decides between 99 and 100.
    on_centres = all(np.isclose(along, along.round(), rtol=0, atol=1e-6).any() for along in samples)
    if on_centres and image.read((slice(1),) * 3).dtype.kind != "f":
        return (slice(None),) * 3
    z, y, x = (slice(int(along[0]), int(along[-1]) + 1) for along in samples)
    return image.widen((z, y, x), [_SPLINE_REACH] * 3)[0]
