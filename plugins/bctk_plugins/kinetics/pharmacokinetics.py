"""Decides which models an exam's sampling supports, and fits them to each voxel."""

import re
from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field, FilePath

from bctk.arrays import Floats
from bctk.errors import BctError
from bctk.imaging.dce import phase_seconds
from bctk.imaging.lesion import Lesion
from bctk.imaging.roi import Roi, ratio
from bctk.imaging.volume import Volume
from bctk.plugin import Options
from bctk_plugins.kinetics import models

Model = Literal["tofts", "extended-tofts", "brix"]
PARAMETERS: dict[Model, tuple[str, ...]] = {
    "tofts": ("ktrans", "kep", "ve", "r2"),
    "extended-tofts": ("ktrans", "kep", "ve", "vp", "r2"),
    "brix": ("amplitude", "kep", "kel", "r2"),
}
_MIN_PHASES = 6
_UPTAKE_S = 120
_INPUT_STEP_S = 0.25


class ModelOptions(Options):
    models: tuple[Model, ...] = ("tofts", "extended-tofts", "brix")
    """The pharmacokinetic models, each fitted only where the exam's sampling supports it."""
    max_interval_s: float = Field(default=30, gt=0, lt=60)
    """The longest gap between phases, in the first two minutes, that the Tofts models accept."""
    arrival_s: float | None = None
    """When contrast reaches the lesion, in seconds after injection. By default it is fitted to the mean curve."""
    t10_s: float = Field(default=1.4, gt=0, le=10)
    """T1 before contrast, in seconds, for cases whose sheet has no `t10`."""
    flip_angle_deg: float | None = Field(default=None, gt=0, le=90)
    """The flip angle, for images whose files do not give it."""
    repetition_time_s: float | None = Field(default=None, gt=0, lt=1)
    """The repetition time in seconds, for images whose files do not give it."""
    relaxivity: float = Field(default=4.5, gt=0)
    """The contrast agent's r1, per mM per second."""
    aif: FilePath | None = None
    """A measured input function in place of Parker's: a table of `time_s` (after injection) and `plasma_mM`."""
    dose: float = Field(default=0.1, gt=0, le=1)
    """The dose in mmol/kg, which scales Parker's input function."""
    haematocrit: float = Field(default=0.42, ge=0, lt=1)
    """The share of blood that is cells."""


def fit_models(lesion: Lesion, roi: Roi, signal: Floats, options: ModelOptions) -> dict[Model, dict[str, Floats]]:
    """The parameters at each voxel of each model that the exam supports. Why one was left out is noted."""
    series = lesion.series()
    baselines = series.first_post_contrast
    times = phase_seconds(series)
    seconds = np.empty(0) if times is None else times[baselines:]
    if len(seconds) < _MIN_PHASES or seconds[-1] < _UPTAKE_S:
        if options.models:
            lesion.note(
                f"No pharmacokinetic model: each needs {_MIN_PHASES} timed phases after contrast, over 2 minutes."
            )
        return {}
    during_uptake = seconds[: np.searchsorted(seconds, seconds[0] + _UPTAKE_S) + 1]
    finely_sampled = np.diff(during_uptake, prepend=0).max() <= options.max_interval_s
    relative = models.relative_signal(signal, baselines)[:, baselines:]
    minutes = seconds / 60

    def fit_voxels(model: Model, fit: Callable[[Floats, Floats], models.Fit], curves: Floats) -> dict[str, Floats]:
        complete = np.isfinite(curves).all(axis=1)
        arrival = (options.arrival_s or 0) / 60
        if options.arrival_s is None and finely_sampled and complete.any():
            # A clock that starts at the first post-contrast phase starts after the arrival.
            arrival = models.find_arrival(fit, minutes, curves[complete].mean(axis=0), -1 if seconds[0] == 0 else 0)
            lesion.note(f"The {model} fit puts the arrival of contrast at {60 * arrival:.0f} s.")
        parameters, misfit = fit(minutes - arrival, curves)
        return parameters | {"r2": 1 - ratio(misfit, len(minutes) * curves.var(axis=1))}

    fitted: dict[Model, dict[str, Floats]] = {}
    if "brix" in options.models:
        if finely_sampled or seconds[0] > 0 or options.arrival_s is not None:
            fitted["brix"] = fit_voxels("brix", models.fit_brix, relative - 1)
        else:
            lesion.note("No Brix fit: phases this far apart need the injection time. Fill `phase_times`.")
    if tofts_models := [model for model in options.models if model != "brix"]:
        if not finely_sampled:
            lesion.note(f"No Tofts fit: it needs a phase every {options.max_interval_s:g} s for the first 2 minutes.")
        elif (curves := _concentration(lesion, roi, relative, options)) is not None:
            clock = np.arange(0, seconds[-1] - min(options.arrival_s or 0, -60) + 1, _INPUT_STEP_S)
            tofts = models.Tofts(clock / 60, _plasma(clock, seconds[-1], options))
            for model in tofts_models:
                fitted[model] = fit_voxels(model, partial(tofts.fit, extended=model != "tofts"), curves)
    return fitted


def _plasma(clock_s: Floats, exam_end_s: float, options: ModelOptions) -> Floats:
    if options.aif is None:
        return models.parker_blood(clock_s / 60) * (options.dose / 0.1) / (1 - options.haematocrit)
    from bctk.readers.tables import read_table, to_numbers

    table = read_table(options.aif).rename(columns=lambda name: "_".join(re.findall("[a-z]+", name.lower())))
    columns = [to_numbers(table[name]) for name in ("time_s", "plasma_mm") if name in table]
    numbers = np.array([column for column in columns if column is not None])
    if len(numbers) < 2 or not np.isfinite(numbers).all() or not np.any(numbers[1] > 0):
        raise BctError(f"--aif: {options.aif.name} needs the columns time_s and plasma_mM, with a number in every row.")
    seconds, plasma = numbers[:, np.argsort(numbers[0])]
    if seconds[-1] < exam_end_s:
        raise BctError(
            f"--aif: {options.aif.name} ends at {seconds[-1]:g} s, before the exam's last phase at {exam_end_s:g} s. "
            "Extend it, and give its times in seconds."
        )
    return np.interp(clock_s, seconds, plasma, left=0)


def _concentration(lesion: Lesion, roi: Roi, relative: Floats, options: ModelOptions) -> Floats | None:
    series = lesion.series()
    flip_deg = series.flip_angle_deg or options.flip_angle_deg
    tr_s = series.repetition_time_s or options.repetition_time_s
    if not flip_deg or not tr_s:
        lesion.note(
            "No Tofts fit: the files lack the sequence's settings. Give --flip-angle-deg and --repetition-time-s."
        )
        return None
    if lesion.t10_s is None:
        lesion.note(f"T1 before contrast was taken as {options.t10_s:g} s, as the sheet has no `t10`.")
    given = options.t10_s if lesion.t10_s is None else lesion.t10_s
    t10_s = roi.values(given) if isinstance(given, Volume) else np.full(len(relative), given)
    curves = models.concentration(relative, t10_s, flip_deg, tr_s, options.relaxivity)
    if failed := int(np.isnan(curves).any(axis=1).sum()):
        lesion.note(f"{failed} of {len(curves)} voxels have a signal that no concentration explains, and no Tofts fit.")
    return curves
