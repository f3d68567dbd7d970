"""The hand-crafted phenotype of a lesion on DCE-MRI."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from pydantic import Field, field_validator
from scipy.ndimage import correlate1d, gaussian_filter, maximum_filter

from bctk.arrays import Bools, Floats
from bctk.imaging.compiled import announce_compiling
from bctk.imaging.dce import PhaseRule, key_signals
from bctk.imaging.lesion import Lesion
from bctk.imaging.roi import Roi, finite_voxels, ratio, sample_lesion, summarise
from bctk.imaging.texture import FEATURES, TextureSettings, discretise, region_features, window_features
from bctk.imaging.volume import Volume
from bctk.plugin import CaseExtractor, Options
from bctk_plugins.phenotype.morphology import morphology
from bctk_plugins.phenotype.patterns import lbp_histogram, surface_dimension

_IN_PLANE = TextureSettings(axes=(1, 2))
_FIRST_ORDER = ("StandardDeviation", *(name for name in FEATURES["firstorder"] if name != "TotalEnergy"))
_EVERY_PHASE = {
    "firstorder": ("Mean", "StandardDeviation", "Entropy", "Maximum", "Skewness", "Kurtosis"),
    "glcm": ("JointEnergy", "Contrast", "Correlation", "JointEntropy", "Idm"),
}
_EARLY_PHASE = {"firstorder": _FIRST_ORDER} | {family: FEATURES[family] for family in ("glcm", "glrlm", "ngtdm")}
# MCC is left out: an eigenvalue problem in every window would cost more than all the rest.
_MAPPED = {"firstorder": _FIRST_ORDER, "glcm": tuple(name for name in FEATURES["glcm"] if name != "MCC")}


class PhenotypeOptions(PhaseRule, Options):
    bins: int = Field(default=64, ge=2, le=256)
    """The number of grey levels."""
    window: int = Field(default=5, ge=3, le=15)
    """The width of the feature maps' square window, in pixels; odd."""
    log_sigma_mm: float = Field(default=1.0, gt=0, le=10)
    """The width of the Laplacian of Gaussian."""

    @field_validator("window")
    @classmethod
    def _odd(cls, window: int) -> int:
        if window % 2 == 0:
            raise ValueError("A window has a centre pixel, so its width must be odd")
        return window


class Phenotype(CaseExtractor):
    """Statistics, GLCM, local binary patterns and enhancement over three DCE phases, with the outline's shape.

    The early phase also gets run-length and grey-tone texture, a fractal dimension and the means of
    radiomic feature maps. A single image counts as the early phase.
    """

    options: PhenotypeOptions
    packages = ("numba", "numpy", "scikit-image", "scipy")

    def extract(self, lesion: Lesion) -> dict[str, float]:
        roi, inside, phases = self._crop(lesion)
        features = {f"shape_{name}": value for name, value in morphology(roi.upright(roi.inside), roi.pixel_mm).items()}
        features |= _enhancement([phase[inside] for phase in phases])
        for number, image in enumerate(phases):
            texture = self._texture(image, inside, _EARLY_PHASE if number == 1 else _EVERY_PHASE)
            features |= {f"s{number}_{name}": value for name, value in texture.items()}
        features["s1_fractal_dimension"] = surface_dimension(phases[1], inside)
        for name, values in self._feature_maps(phases[1], inside, roi.pixel_mm):
            known = values[np.isfinite(values)]
            features[name] = float(known.mean()) if len(known) else np.nan
        return features

    def maps(self, lesion: Lesion) -> Iterator[tuple[str, Volume]]:
        roi, inside, phases = self._crop(lesion)
        for name, values in self._feature_maps(phases[1], inside, roi.pixel_mm):
            image = np.full(inside.shape, np.nan)
            image[inside] = values
            yield name, roi.as_map(roi.as_stored(image)[roi.inside])

    def _crop(self, lesion: Lesion) -> tuple[Roi, Bools, list[Floats]]:
        """The usable voxels and S0, S1 and S2, as upright arrays. A phase that the exam lacks is all NaN."""
        blur = np.ceil(4 * self.options.log_sigma_mm / np.array(lesion.mask.spacing[::-1])).astype(int)
        roi = Roi.around(lesion.mask, np.maximum(blur + 1, self.options.window // 2).tolist())
        if len(lesion.series().phases) > 1:
            signals = key_signals(lesion, roi.region, self.options)
        else:
            lesion.note("The image has one phase, which was taken as S1; features of S0 and S2 are missing.")
            only = roi.crop(lesion.image()).astype(np.float64)
            signals = np.full_like(only, np.nan), only, np.full_like(only, np.nan)
        phases = [roi.upright(np.where(np.isfinite(signal), signal, np.nan)) for signal in signals]
        present = [phase for number, phase in enumerate(phases) if number == 1 or not np.isnan(phase).all()]
        return roi, finite_voxels(lesion, roi.upright(roi.inside), present), phases

    def _texture(self, image: Floats, inside: Bools, wanted: Mapping[str, Sequence[str]]) -> dict[str, float]:
        values = image[inside]
        names = [f"{family}_{name}" for family in wanted for name in wanted[family]]
        names += [f"lbp_{code:03}" for code in range(256)]
        if np.isnan(values).any():
            return dict.fromkeys(names, np.nan)
        measured = region_features(inside, values, discretise(values, self.options.bins), wanted, _IN_PLANE)
        return dict(zip(names, [value for *_, value in measured] + lbp_histogram(image, inside).tolist(), strict=True))

    def _feature_maps(
        self, image: Floats, inside: Bools, pixel_mm: tuple[float, float]
    ) -> Iterator[tuple[str, Floats]]:
        """Each map's values in the lesion. Windows and filters also see the tissue around it."""
        width = self.options.window
        seen = maximum_filter(inside, (1, width, width)) & ~np.isnan(image)
        levels = np.zeros(image.shape, dtype=np.uint16)
        levels[seen] = discretise(image[seen], self.options.bins)
        radius = (0, width // 2, width // 2)
        for family, name, values in window_features(image, levels, inside, radius, _MAPPED, _IN_PLANE):
            yield f"rfm_{family}_{name}", values
        blurred = gaussian_filter(image, np.divide(self.options.log_sigma_mm, pixel_mm), axes=(1, 2), mode="nearest")
        for name, source in (("rfm_laplacian", image), ("rfm_log", blurred)):
            down, across = (correlate1d(source, [1, -2, 1], axis, mode="nearest")[inside] for axis in (1, 2))
            yield name, down / pixel_mm[0] ** 2 + across / pixel_mm[1] ** 2

    def warm_up(self) -> None:
        with announce_compiling("phenotype"):
            self.extract(sample_lesion())

    def method(self) -> str:
        options = self.options
        return (
            f"Before contrast and at the phases nearest {options.early_s:g} s and {options.late_s:g} s, intensity "
            f"statistics, in-plane co-occurrence features ({options.bins} grey levels, four directions averaged), "
            "3 × 3 local binary patterns and enhancement rates were measured, with the shape of the outline on the "
            "largest slice. At the early phase, run-length and grey-tone texture, fractal dimension and the means of "
            f"{options.window} × {options.window} feature maps were added."
        )


def _enhancement(signals: Sequence[Floats]) -> dict[str, float]:
    features: dict[str, float] = {}
    for later, earlier in ((1, 0), (2, 0), (2, 1)):
        change = ratio(signals[later] - signals[earlier], signals[earlier])
        features |= summarise(f"voxel_enhancement_s{later}_s{earlier}", change, ("mean", "sd", "max"))
    means = [signal.mean() for signal in signals]
    for later in (1, 2):
        features[f"enhancement_rate_s{later}"] = float(ratio(means[later] - means[0], means[0]))
        features[f"absorption_rate_s{later}"] = float(ratio(means[later] - means[0], means[later]))
    return features
