"""What every use of a DCE series shares: its three key phases, and functional tumour volume."""

from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from bctk.arrays import Bools, Floats
from bctk.errors import BctError
from bctk.imaging.lesion import Lesion
from bctk.imaging.volume import Region, Series

# No protocol waits longer than this between the injection and its first phase.
_LONGEST_WAIT_S = 450
_PLAUSIBLE_END_S = (15, 4 * 3600)


class PhaseRule(BaseModel):
    """When S1 and S2 are wanted. A plugin's options inherit these."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    early_s: float = Field(default=150, gt=0)
    """The early phase, S1, is the one nearest this many seconds after injection."""
    late_s: float = Field(default=450, gt=0)
    """The late phase, S2, is the one after S1 that is nearest this many seconds after injection."""


class FtvRule(PhaseRule):
    """The thresholds of functional tumour volume. A plugin's options inherit these."""

    background_percent: float = Field(default=60, ge=0, le=100)
    """Tumour is at least this percentage of the box's 95th percentile before contrast."""
    min_enhancement: float = Field(default=70, gt=0)
    """Tumour enhances by at least this percentage at the early phase."""
    min_neighbours: int = Field(default=4, ge=0, le=26)
    """A tumour voxel has at least this many of its 26 neighbours past both thresholds."""
    min_ser: float = 0
    """Tumour has at least this signal enhancement ratio, (S1 − S0) / (S2 − S0)."""


class KeyPhases(NamedTuple):
    """The positions of S0, S1 and S2 in a series. `late` is None if only one phase follows contrast."""

    pre: int
    early: int
    late: int | None


def phase_seconds(series: Series) -> Floats | None:
    """Each phase's time after injection or, where that is unknown, after the first post-contrast phase."""
    if series.times_s is None:
        return None
    times = np.array(series.times_s, dtype=float)
    started_at_baseline = len(times) > 1 and times[0] == 0 and times[1] > _LONGEST_WAIT_S
    return times - times[1] if started_at_baseline else times


def choose_phases(lesion: Lesion, rule: PhaseRule) -> KeyPhases:
    """S0, S1 and S2 of the lesion's `image`. The choice is noted with the case."""
    series = lesion.series()
    first, count = series.first_post_contrast, len(series.phases)
    times = phase_seconds(series)
    if count < 2 or (times is not None and times[-1] < 0):
        raise BctError(
            "A DCE series needs a phase before contrast and one after, and `image` lacks one of them. "
            "Give a 4D file, a DICOM folder or phases joined by `;`, with `phase_times` counted from injection."
        )
    if times is not None and count > 2 and times[-1] > 0 and not _PLAUSIBLE_END_S[0] < times[-1] < _PLAUSIBLE_END_S[1]:
        raise BctError(
            f"The last phase is at {times[-1]:g} s, which fits no DCE exam. Give `phase_times` in seconds after "
            "injection, not in minutes, milliseconds or the time of day."
        )
    if times is None:
        times = np.arange(count) * rule.late_s / (count - 1)
        basis = f"The phases have no times, so they were taken as evenly spaced up to {rule.late_s:g} s"
    else:
        clock = "the first post-contrast phase" if times[first] == 0 else "injection"
        basis = f"Time is counted from {clock}"

    def nearest(time: float, start: int, stop: int) -> int:
        return start + int(np.abs(times[start:stop] - time).argmin())

    early = nearest(rule.early_s, first, max(count - 1, first + 1))
    late = nearest(rule.late_s, early + 1, count) if early + 1 < count else None
    chosen = KeyPhases(first - 1, early, late)
    named = (f"S{n} is phase {phase}" for n, phase in enumerate(chosen) if phase is not None)
    lesion.note(f"{basis}; {', '.join(named)}.")
    return chosen


def key_signals(lesion: Lesion, region: Region, rule: PhaseRule) -> tuple[Floats, Floats, Floats]:
    """S0, S1 and S2 inside a region. S2 is all NaN if the series has no late phase."""
    phases = lesion.series().phases
    pre, early, late = choose_phases(lesion, rule)
    s0, s1 = (phases[phase].array[region].astype(np.float64) for phase in (pre, early))
    return s0, s1, np.full_like(s0, np.nan) if late is None else phases[late].array[region].astype(np.float64)


def functional_tumour_mask(lesion: Lesion, region: Region, rule: FtvRule) -> Bools:
    """The voxels of a box that count towards functional tumour volume, as an array of the box's shape."""
    from scipy.ndimage import correlate1d

    s0, s1, s2 = key_signals(lesion, region, rule)
    known = np.isfinite(s0)
    if not known.any():
        return known
    tissue = (s0 > 0) & (s0 >= np.percentile(s0[known], 95) * rule.background_percent / 100)
    with np.errstate(divide="ignore", invalid="ignore"):
        kept = tissue & np.isfinite(s1) & (100 * (s1 - s0) / s0 >= rule.min_enhancement)
        too_slow = (s1 - s0) / (s2 - s0) < rule.min_ser
    with_neighbours = kept.astype(np.uint8)
    for axis in range(3):
        with_neighbours = correlate1d(with_neighbours, [1, 1, 1], axis, mode="constant")
    functional: Bools = kept & (with_neighbours > rule.min_neighbours) & ~too_slow
    return functional
