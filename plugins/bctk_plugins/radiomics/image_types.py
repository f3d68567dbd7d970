"""pyradiomics' image types, each over one region and under the name that its features carry."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from bctk.arrays import Array
from bctk.imaging import filters
from bctk.imaging.lesion import Lesion
from bctk.imaging.volume import Region
from bctk_plugins.radiomics.parameters import ImageSettings
from bctk_plugins.radiomics.preparation import Prepared


def derived_images(
    kind: str, case: Prepared, region: Region, settings: ImageSettings, lesion: Lesion
) -> Iterator[tuple[str, Array]]:
    image = case.image
    if kind == "Original":
        yield "original", image.read(region)
    elif kind == "Wavelet":
        yield from _wavelets(case, region, settings)
    elif kind == "LoG":
        for sigma in settings.sigma:
            least = [max(4, math.ceil(sigma / step) + 1) for step in image.volume.spacing[::-1]]
            if all(image.shape[axis] >= least[axis] for axis in image.axes):
                name = f"log-sigma-{str(sigma).replace('.', '-')}-mm-3D"
                yield name, filters.laplacian_of_gaussian(image, region, sigma)
            else:
                lesion.note(
                    f"The image is too small for a Laplacian of Gaussian of {sigma} mm; its features are blank."
                )
    elif kind == "Gradient":
        yield "gradient", filters.gradient_magnitude(image, region, settings.gradientUseSpacing)
    elif kind == "LBP2D":
        across = case.across(settings)
        across = settings.force2Ddimension or 0 if across is None else across
        pattern = settings.lbp2DSamples, settings.lbp2DRadius, settings.lbp2DMethod
        yield "lbp-2D", filters.local_binary_patterns(image, region, across, *pattern)
    else:
        yield kind.lower(), _rescaled(kind, image.read(region).astype(np.float64), case.largest)


def _wavelets(case: Prepared, region: Region, settings: ImageSettings) -> Iterator[tuple[str, Array]]:
    axes = [axis for axis in case.image.axes[::-1] if axis != case.across(settings)]
    depth = settings.start_level + settings.level
    all_levels = filters.wavelet_bands(case.image, region, settings.wavelet, axes, depth)
    for level, bands in enumerate(all_levels, 1 - settings.start_level):
        low = bands.pop("L" * len(axes))
        if level == settings.level:
            bands["L" * len(axes)] = low
        if level > 0:
            yield from ((f"wavelet{level if level > 1 else ''}-{name}", band) for name, band in bands.items())


def _rescaled(kind: str, values: Array, largest: float) -> Any:
    """A function of each intensity, scaled so that the whole image's largest magnitude stays what it was."""
    if not largest:
        return values
    if kind == "Square":
        return (1 / math.sqrt(largest) * values) ** 2
    if kind == "SquareRoot":
        return np.sign(values) * np.sqrt(np.abs(values) * largest)
    if kind == "Logarithm":
        return np.sign(values) * np.log(np.abs(values) + 1) * (largest / np.log(largest + 1))
    return np.exp(np.log(largest) / largest * values)
