"""Contrast kinetics of a DCE-MRI lesion."""

from collections.abc import Iterator

import numpy as np

from bctk.arrays import Floats
from bctk.errors import BctError
from bctk.imaging.dce import FtvRule, choose_phases, functional_tumour_mask, key_signals, phase_seconds
from bctk.imaging.lesion import Lesion
from bctk.imaging.roi import Roi, finite_voxels, normal_gland, summarise
from bctk.imaging.volume import Volume, bounding_region
from bctk.plugin import CaseExtractor
from bctk_plugins.kinetics import curves
from bctk_plugins.kinetics.pharmacokinetics import PARAMETERS, ModelOptions, fit_models

_MODEL_NAMES = {"tofts": "Tofts", "extended-tofts": "extended Tofts", "brix": "Brix"}
_SPREAD = ("mean", "sd", "p10", "median", "p90")
# SER divides by the late enhancement, which can be near zero: its mean would follow single voxels.
_ROBUST = ("p10", "median", "p90")


class KineticsOptions(ModelOptions, FtvRule):
    pass


class Kinetics(CaseExtractor):
    """Enhancement, SER, BI-RADS curve types, functional tumour volume, and Tofts and Brix parameters.

    Needs a DCE series in `image`, and a mask or a box. Ktrans is given only for exams that are sampled
    finely enough to support it.
    """

    options: KineticsOptions
    packages = ("numpy", "scipy")

    def extract(self, lesion: Lesion) -> dict[str, float]:
        roi, signal = self._lesion_signal(lesion)
        s0, s1, s2 = self._key_columns(lesion, signal)
        maps = _enhancement_maps(s0, s1, s2)
        features = {
            **self._whole_lesion(lesion, signal),
            **summarise("early_enhancement", maps["early_enhancement"], _SPREAD),
            **summarise("late_enhancement", maps["late_enhancement"], _SPREAD),
            **summarise("delayed_change", maps["delayed_change"], _SPREAD),
            **summarise("ser", maps["ser"], _ROBUST),
            **_prefixed("fraction", curves.fractions(maps["initial_rise"], curves.INITIAL_RISES)),
            **_prefixed("fraction", curves.fractions(maps["curve_type"], curves.CURVE_TYPES)),
            **curves.hot_spots(roi.inside, s0, s1, s2),
            **self._functional_volume(lesion),
            "gland_early_enhancement": self._gland_enhancement(lesion, roi.whole),
        }
        fitted = fit_models(lesion, roi, signal, self.options)
        for model in self.options.models:
            for name in PARAMETERS[model]:
                values = fitted[model][name] if model in fitted else np.empty(0)
                features |= summarise(_column(model, name), values, ("median",) if name == "r2" else _SPREAD)
        return features

    def maps(self, lesion: Lesion) -> Iterator[tuple[str, Volume]]:
        roi, signal = self._lesion_signal(lesion)
        for name, values in _enhancement_maps(*self._key_columns(lesion, signal)).items():
            yield name, roi.as_map(values)
        functional = self._functional_tumour(lesion)
        yield "ftv", functional.whole.crop(functional.region)
        for model, parameters in fit_models(lesion, roi, signal, self.options).items():
            for name, values in parameters.items():
                yield _column(model, name), roi.as_map(values)

    def _lesion_signal(self, lesion: Lesion) -> tuple[Roi, Floats]:
        """The lesion, and its signal as voxels × phases."""
        if "mask" in lesion.masks or lesion.box is None:
            roi = Roi.around(lesion.mask)
        else:
            lesion.note("The case has no mask, so the lesion is the functional tumour in its box.")
            roi = self._functional_tumour(lesion)
            if not roi.inside.any():
                raise BctError("No voxel in the box enhances enough. Give a mask, or lower --min-enhancement.")
        signal = np.column_stack([roi.values(phase) for phase in lesion.series().phases])
        signal[~finite_voxels(lesion, np.ones(len(signal), dtype=bool), signal.T, "every phase")] = np.nan
        return roi, signal

    def _key_columns(self, lesion: Lesion, signal: Floats) -> tuple[Floats, Floats, Floats]:
        pre, early, late = choose_phases(lesion, self.options)
        return signal[:, pre], signal[:, early], np.full(len(signal), np.nan) if late is None else signal[:, late]

    def _whole_lesion(self, lesion: Lesion, signal: Floats) -> dict[str, float]:
        mean = np.nanmean(signal, axis=0)
        pre, seconds = choose_phases(lesion, self.options).pre, phase_seconds(lesion.series())
        if mean[pre] <= 0:
            raise BctError(
                "The lesion's signal before contrast is not positive, so it has no percent enhancement. "
                "Give the original phases, not subtractions or normalised images."
            )
        percent = curves.percent_change(mean[pre], mean[pre:])
        s0, s1, s2 = (column[0] for column in self._key_columns(lesion, mean[None]))
        return curves.mean_curve(s0, s1, s2) | curves.curve_timing(percent, None if seconds is None else seconds[pre:])

    def _functional_tumour(self, lesion: Lesion) -> Roi:
        """Within the box, as the method prescribes; without a box, within the mask."""
        grid = lesion.series().grid
        region = bounding_region(lesion.mask.array) if lesion.box is None else lesion.box_region
        functional = np.zeros(grid.array.shape, dtype=bool)
        functional[region] = functional_tumour_mask(lesion, region, self.options)
        if lesion.box is None:
            functional[region] &= lesion.mask.array[region]
        return Roi(grid.with_array(functional), region)

    def _functional_volume(self, lesion: Lesion) -> dict[str, float]:
        functional = self._functional_tumour(lesion)
        s0, s1, s2 = (signal[functional.inside] for signal in key_signals(lesion, functional.region, self.options))
        voxel_cm3 = float(np.prod(functional.whole.spacing)) / 1000
        ser = curves.signal_enhancement_ratio(s0, s1, s2)
        has_late = choose_phases(lesion, self.options).late is not None
        counts = {"persistent": int(np.sum(ser < 0.9)), "washout": int(np.sum((ser > 1.1) | (s2 <= s0)))}
        counts["plateau"] = len(ser) - sum(counts.values())
        return {"ftv_voxels": len(ser), "ftv_cm3": len(ser) * voxel_cm3} | {
            f"ftv_{name}_cm3": counts[name] * voxel_cm3 if has_late else np.nan for name in curves.CURVE_TYPES
        }

    def _gland_enhancement(self, lesion: Lesion, mask: Volume) -> float:
        if (gland := normal_gland(lesion, mask)) is None:
            return np.nan
        pre, early, _ = choose_phases(lesion, self.options)
        s0, s1 = (gland.values(lesion.series().phases[phase]) for phase in (pre, early))
        known = np.isfinite(s0 + s1)
        return float(curves.percent_change(s0[known].sum(), s1[known].sum()))

    def method(self) -> str:
        options = self.options
        text = (
            f"Enhancement was measured at the phases nearest {options.early_s:g} s and {options.late_s:g} s. "
            f"Functional tumour volume counted voxels with at least {options.min_enhancement:g}% early enhancement, "
            f"a signal enhancement ratio of at least {options.min_ser:g} and {options.min_neighbours} such neighbours."
        )
        if options.models:
            names = ", ".join(_MODEL_NAMES[model] for model in options.models)
            text += f" Where the sampling in time allowed, each voxel was fitted by least squares ({names})."
        if set(options.models) - {"brix"}:
            parker = f"Parker's at {options.dose:g} mmol/kg and a haematocrit of {options.haematocrit:g}"
            text += (
                f" The input function was {'measured' if options.aif else parker}, and the relaxivity "
                f"{options.relaxivity:g}/mM/s."
            )
        return text


def _enhancement_maps(s0: Floats, s1: Floats, s2: Floats) -> dict[str, Floats]:
    early, delayed = curves.percent_change(s0, s1), curves.percent_change(s1, s2)
    return {
        "early_enhancement": early,
        "late_enhancement": curves.percent_change(s0, s2),
        "delayed_change": delayed,
        "ser": curves.signal_enhancement_ratio(s0, s1, s2),
        "initial_rise": curves.initial_rise(early),
        "curve_type": curves.curve_type(delayed),
    }


def _prefixed(prefix: str, features: dict[str, float]) -> dict[str, float]:
    return {f"{prefix}_{name}": value for name, value in features.items()}


def _column(model: str, parameter: str) -> str:
    return f"{model.replace('-', '_')}_{parameter}"
