"""The time at which each patient's views are read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bctk.arrays import Array, Floats
from bctk.errors import BctError, some_of
from bctk.readers.columns import TimeAxis
from bctk.store.manifest import Manifest

KeysOf = Callable[[Manifest], pd.DataFrame]
_AXIS_WORDS = {"date": "dates", "days": "relative days", "visit": "visit numbers"}


@dataclass(frozen=True)
class AsOf:
    """On each time axis, one time for everybody or a Series with each patient's own. Other axes are latest."""

    times: dict[TimeAxis, "float | pd.Series"] = field(default_factory=dict)

    def of(self, patients: Array, axis: TimeAxis | None) -> Floats:
        """Each patient's time. One without a time of her own sees only undated rows."""
        time = self.times.get(axis, np.inf) if axis else np.inf
        if isinstance(time, pd.Series):
            return np.asarray(time.reindex(patients).fillna(-np.inf), dtype=float)
        return np.full(len(patients), time)


LATEST = AsOf()


def unstated(keys_of: KeysOf, views: Sequence[Manifest]) -> AsOf:
    """Without `--as-of` there must be nothing to choose between, or a scan after treatment could slip in."""
    for axis, dated in _by_axis(views).items():
        several = [view.label for view in dated if view.most_times > 1]
        if not several:
            times = _dated_keys(keys_of, dated)
            most = times["time"].nunique() if axis == "visit" else times.groupby("patient_id")["time"].nunique().max()
            several = [view.label for view in dated] if most > 1 else []
        if several:
            raise BctError(
                f"Patients have several time points in {some_of(several)}. Say which were known at the time of "
                f"prediction with --as-of: baseline, latest, a time ({_AXIS_WORDS[axis]}), or a column of times."
            )
    return LATEST


def baseline(keys_of: KeysOf, views: Sequence[Manifest]) -> AsOf:
    """The cohort's first visit, or each patient's earliest time in any of the views."""
    times: dict[TimeAxis, float | pd.Series] = {}
    for axis, dated in _by_axis(views).items():
        keys = _dated_keys(keys_of, dated)
        # A patient who missed the first visit must not be read at her second.
        times[axis] = float(keys["time"].min()) if axis == "visit" else keys.groupby("patient_id")["time"].min()
    return AsOf(times)


def stated(time: "float | pd.Series", is_date: bool, views: Sequence[Manifest], text: str) -> AsOf:
    """A time that the user gave, which must be on the one axis that the dated views share."""
    by_axis = _by_axis(views)
    if len(by_axis) > 1 or any((axis == "date") != is_date for axis in by_axis):
        axes = "; ".join(f"{dated[0].label} has {_AXIS_WORDS[axis]}" for axis, dated in by_axis.items())
        raise BctError(
            f"--as-of {text} is {'a date' if is_date else 'a relative time'}, but {axes}. Time axes are never "
            "mixed: use baseline or latest, or import the views on one axis."
        )
    return AsOf(dict.fromkeys(by_axis, time))


def _by_axis(views: Sequence[Manifest]) -> dict[TimeAxis, list[Manifest]]:
    by_axis: dict[TimeAxis, list[Manifest]] = {}
    for view in views:
        if view.time_axis:
            by_axis.setdefault(view.time_axis, []).append(view)
    return by_axis


def _dated_keys(keys_of: KeysOf, views: Sequence[Manifest]) -> pd.DataFrame:
    """Failed cases count: when a first scan cannot be read, the second does not become the first."""
    failed = [(case.patient_id, case.time) for view in views for case in view.failed if case.time is not None]
    tables = [keys_of(view)[["patient_id", "time"]] for view in views]
    return pd.concat(tables + ([pd.DataFrame(failed, columns=["patient_id", "time"])] if failed else [])).dropna()
