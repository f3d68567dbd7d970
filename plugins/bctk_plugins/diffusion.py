"""The apparent diffusion coefficient of a lesion, in 10⁻³ mm²/s, and its ratio to normal glandular tissue."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from bctk.arrays import Floats
from bctk.errors import BctError
from bctk.imaging.lesion import Lesion
from bctk.imaging.roi import Roi, finite_voxels, normal_gland, ratio, summarise
from bctk.imaging.volume import Series, Volume
from bctk.plugin import CaseExtractor, Options

# From dense tumour or fat to free water at body temperature, with room to spare.
_PLAUSIBLE_ADC = (0.2, 4.0)
_UNITS = {"m²/s": 1e9, "mm²/s": 1e3, "10⁻³ mm²/s": 1.0, "10⁻⁶ mm²/s": 1e-3}


class DiffusionOptions(Options):
    sequence: str | None = None
    """The sheet's column of DWI or ADC. By default `image_dwi`, else `image_adc`, else `image` if it has b-values."""
    high_b: float = Field(default=200, gt=0)
    """The `adc_high_b` features use only b-values from this one up (s/mm²), where perfusion no longer counts."""
    adc_unit: float | None = Field(default=None, gt=0)
    """What 1 means in a given ADC map, in mm²/s (1e-6 for most scanners). By default the values decide."""


class Diffusion(CaseExtractor):
    """ADC from diffusion-weighted images or a given map, and the lesion-to-gland ratio.

    Needs `image_dwi` with its b-values or `image_adc`, on any grid. The ratio needs `mask_gland`.
    """

    options: DiffusionOptions
    packages = ("numpy", "SimpleITK")

    def extract(self, lesion: Lesion) -> dict[str, float]:
        gland = normal_gland(lesion, lesion.mask)
        features: dict[str, float] = {}
        for name, (in_lesion, in_gland) in self._adc(lesion, Roi.around(lesion.mask), gland).items():
            features |= summarise(name, in_lesion) | summarise(f"gland_{name}", in_gland, ("mean", "sd"))
            means = np.array([features[f"{name}_mean"], features[f"gland_{name}_mean"]])
            features[f"{name}_lesion_to_gland"] = float(ratio(means[0], means[1]))
        return features

    def maps(self, lesion: Lesion) -> Iterator[tuple[str, Volume]]:
        roi = Roi.around(lesion.mask)
        for name, (values, _) in self._adc(lesion, roi, None).items():
            if np.isfinite(values).any():
                yield name, roi.as_map(values)

    def _adc(self, lesion: Lesion, roi: Roi, gland: Roi | None) -> dict[str, tuple[Floats, Floats]]:
        """Each kind of ADC at the lesion's voxels and at the gland's."""
        column = self.options.sequence or _diffusion_column(lesion)
        series = lesion.series(column)
        # The nearest voxel keeps measured values; interpolating would blend the lesion with the fat around it.
        signal = np.column_stack([roi.values(phase, nearest=True) for phase in series.phases])
        if gland is not None:
            signal = np.vstack(
                [signal, np.column_stack([gland.values(phase, nearest=True) for phase in series.phases])]
            )
        size = int(roi.inside.sum())
        if len(series.phases) == 1 and "dwi" not in column and ("adc" in column or not series.b_values):
            adc = np.where(signal[:, 0] > 0, signal[:, 0], np.nan)
            adc *= self._scale(lesion, _typical(lesion, column, adc[:size]))
            high_b_adc = np.full_like(adc, np.nan)
        else:
            b_values = _b_values(series, column)
            high = b_values >= self.options.high_b
            adc, high_b_adc = fit_adc(signal, b_values), fit_adc(signal[:, high], b_values[high])
            lesion.note(f"ADC was fitted to b = {', '.join(f'{b:g}' for b in np.unique(b_values))} s/mm².")
            if not 0 < (typical := _typical(lesion, column, adc[:size])) <= _PLAUSIBLE_ADC[1]:
                raise BctError(
                    f"The lesion's ADC would be {typical:.3g} × 10⁻³ mm²/s, which no tissue has. "
                    f"Check that `b_values` is in s/mm² and in the order of the images of `{column}`."
                )
        return {"adc": (adc[:size], adc[size:]), "adc_high_b": (high_b_adc[:size], high_b_adc[size:])}

    def _scale(self, lesion: Lesion, typical: float) -> float:
        """The factor that brings a given map to 10⁻³ mm²/s."""
        given = self.options.adc_unit
        for unit, scale in (_UNITS if given is None else {f"{given:g} mm²/s": 1000 * given}).items():
            if _PLAUSIBLE_ADC[0] <= typical * scale <= _PLAUSIBLE_ADC[1]:
                lesion.note(f"The ADC map was read in units of {unit}.")
                return scale
        raise BctError(
            f"The ADC map's median in the lesion is {typical:.4g}, which is no tissue's ADC in "
            f"{'any usual unit' if given is None else unit}. Check the map and the mask, or correct --adc-unit."
        )

    def method(self) -> str:
        return (
            "The apparent diffusion coefficient was read from the given map, or fitted at each voxel by regressing the "
            f"log signal on all b-values and, separately, on those of at least {self.options.high_b:g} s/mm². "
            "Where normal glandular tissue was outlined, the lesion's mean was divided by that tissue's."
        )


def fit_adc(signal: Floats, b_values: Floats) -> Floats:
    """Minus the slope of ln S on b for each row, in 10⁻³ mm²/s; NaN unless the row is positive throughout."""
    if len(set(b_values)) < 2:
        return np.full(len(signal), np.nan)
    centred = b_values - b_values.mean()
    usable = (signal > 0) & np.isfinite(signal)
    adc: Floats = np.log(np.where(usable, signal, np.nan)) @ (-1000 * centred / (centred @ centred))
    return adc


def _diffusion_column(lesion: Lesion) -> str:
    has_map = "image_adc" in lesion.sequences
    if "image_dwi" in lesion.sequences and (not has_map or len(set(lesion.series("dwi").b_values or ())) > 1):
        return "image_dwi"
    if has_map:
        return "image_adc"
    if "image" in lesion.sequences and lesion.series().b_values:
        return "image"
    raise BctError(
        "The case has no `image_dwi` or `image_adc`. Add one to the sheet, or name its column in --sequence."
    )


def _b_values(series: Series, column: str) -> Floats:
    if len(set(series.b_values or ())) < 2:
        raise BctError(
            f"ADC needs two or more different b-values, which `{column}` does not give. "
            "List them in the sheet's `b_values`, or give a map in `image_adc`."
        )
    return np.array(series.b_values, dtype=float)


def _typical(lesion: Lesion, column: str, adc: Floats) -> float:
    return float(np.median(adc[finite_voxels(lesion, np.ones(len(adc), dtype=bool), [adc], f"`{column}`")]))
