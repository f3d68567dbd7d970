"""Filters that give a whole image's response inside one region, from only the voxels that bear on it."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bctk.arrays import Array, Floats
from bctk.imaging.volume import Region, Volume

# The recursive Gaussian's tail falls as exp(−1.37 x / σ); this far out it is below single precision.
_GAUSSIAN_REACH = 14
_SLAB_VOXELS = 1 << 17


@dataclass(frozen=True, eq=False)
class Intensities:
    """An image whose values are changed voxel by voxel only where they are read."""

    volume: Volume
    change: Callable[[Array], Array] = np.asarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.volume.array.shape

    @property
    def axes(self) -> list[int]:
        """Those along which there is more than one voxel."""
        return [axis for axis, size in enumerate(self.shape) if size > 1]

    def read(self, region: Region) -> Array:
        return self.change(self.volume.array[region])

    def widen(self, region: Region, margins: Sequence[int]) -> tuple[Region, Region]:
        """The region with margins, within the image, and where the region itself lies in that."""
        z, y, x = (
            slice(max(part.start - margin, 0), min(part.stop + margin, size))
            for part, margin, size in zip(region, margins, self.shape, strict=True)
        )
        return (z, y, x), relative(region, (z, y, x))


def relative(region: Region, outer: Region) -> Region:
    """A region's place within a crop of the same image."""
    z, y, x = (slice(a.start - b.start, a.stop - b.start) for a, b in zip(region, outer, strict=True))
    return z, y, x


def laplacian_of_gaussian(image: Intensities, region: Region, sigma_mm: float) -> Floats:
    """ITK's scale-normalised recursive filter, with its order of passes and its rounding after each.

    A pass is a matrix from a line's voxels to those wanted, so every pass works on less than the one before.
    """
    spacing = image.volume.spacing[::-1]
    wide, wanted = image.widen(region, [math.ceil(_GAUSSIAN_REACH * sigma_mm / step) for step in spacing])
    sizes, axes = [part.stop - part.start for part in wide], image.axes[::-1]
    total = np.zeros([part.stop - part.start for part in region], np.float32)
    for curved in axes:
        *first, last = [curved, *(other for other in axes if other != curved)]
        passes = {
            axis: _gaussian_matrix(sizes[axis], spacing[axis], sigma_mm, axis == curved)[wanted[axis]] for axis in axes
        }
        # The margins are wide, so all but the last pass are made a slab at a time.
        slabs, thickness = [], max(_SLAB_VOXELS * sizes[last] // math.prod(sizes), 1)
        for start in range(wide[last].start, wide[last].stop, thickness):
            cut = slice(start, min(start + thickness, wide[last].stop))
            z, y, x = (cut if axis == last else wide[axis] for axis in range(3))
            slabs.append(image.read((z, y, x)))
            for axis in first:
                slabs[-1] = _along(passes[axis], slabs[-1], axis)
        derivative = _along(passes[last], np.concatenate(slabs, last), last)
        total[:] = total + derivative.astype(np.float64) * (1 / spacing[curved] ** 2)
    return total


def _along(matrix: Floats, array: Array, axis: int) -> Floats:
    """Each line times the matrix, computed in double precision and kept in single."""
    shape = [len(matrix) if other == axis else size for other, size in enumerate(array.shape)]
    array = array.astype(np.float64, order="C")
    if axis == 2:
        lines = array.reshape(-1, array.shape[2]) @ matrix.T
    else:
        lines = matrix @ (array.reshape(len(array), -1) if axis == 0 else array)
    return lines.reshape(shape).astype(np.float32)


@lru_cache(maxsize=32)
def _gaussian_matrix(size: int, spacing: float, sigma: float, second_derivative: bool) -> Floats:
    """The filter is linear, so its response to each single voxel describes it, edges included."""
    import SimpleITK as sitk

    impulses = sitk.GetImageFromArray(np.eye(size))
    impulses.SetSpacing((spacing, spacing))
    gaussian = sitk.RecursiveGaussianImageFilter()
    gaussian.SetSigma(sigma)
    gaussian.SetNormalizeAcrossScale(True)
    gaussian.SetOrder(gaussian.SecondOrder if second_derivative else gaussian.ZeroOrder)
    gaussian.SetDirection(1)
    gaussian.SetNumberOfWorkUnits(1)
    matrix: Floats = sitk.GetArrayFromImage(gaussian.Execute(impulses))
    return matrix


def wavelet_bands(
    image: Intensities, region: Region, wavelet: str, axes: Sequence[int], levels: int
) -> Iterator[dict[str, Floats]]:
    """For each level, the undecimated bands by name: L or H for each of `axes`. The image wraps around.

    Each level splits the previous level's low band with the same filters, undilated, as pyradiomics does.
    """
    import pywt

    reach = levels * (pywt.Wavelet(wavelet).dec_len // 2)
    wide = list(region)
    for axis in axes:
        start, stop = region[axis].start - reach, region[axis].stop + reach
        stop += (stop - start) % 2
        wide[axis] = slice(start, stop) if start >= 0 and stop <= image.shape[axis] else slice(0, image.shape[axis])
    outer = (wide[0], wide[1], wide[2])
    low = image.read(outer)
    low = np.pad(low, [(0, size % 2 * (axis in axes)) for axis, size in enumerate(low.shape)], "wrap")
    for _ in range(levels):
        (bands,) = pywt.swtn(low, wavelet, level=1, axes=axes)
        low = bands["a" * len(axes)]
        yield {key.replace("a", "L").replace("d", "H"): band[relative(region, outer)] for key, band in bands.items()}


def gradient_magnitude(image: Intensities, region: Region, use_spacing: bool) -> Floats:
    import SimpleITK as sitk

    wide, wanted = image.widen(region, (1, 1, 1))
    near = image.volume.with_array(image.read(wide)).to_itk()
    magnitude: Floats = sitk.GetArrayFromImage(sitk.GradientMagnitude(near, use_spacing))
    return magnitude[wanted]


def local_binary_patterns(
    image: Intensities, region: Region, across: int, samples: int, radius: float, method: str
) -> Floats:
    """scikit-image's patterns, in the planes across one axis."""
    from skimage.feature import local_binary_pattern

    # Ties on flat ground turn on how sample positions round, so rows and columns keep their numbers.
    z, y, x = (
        part if axis == across else slice(0, part.stop + math.ceil(radius) + 1) for axis, part in enumerate(region)
    )
    voxels = image.read((z, y, x))
    planes = voxels.swapaxes(0, across) if len(image.axes) == 3 else np.moveaxis(voxels, across, 0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Applying `local_binary_pattern` to floating-point")
        codes = np.nan_to_num([local_binary_pattern(plane, samples, radius, method) for plane in planes])
    # pyradiomics writes a volume's codes back into the image, which makes whole numbers of them.
    codes = codes.swapaxes(0, across).astype(voxels.dtype) if len(image.axes) == 3 else np.moveaxis(codes, 0, across)
    return codes[relative(region, (z, y, x))]
