"""From a column or SQL expression to each patient's target."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bctk.arrays import Array, Bools
from bctk.errors import BctError, some_of
from bctk.extraction.facts import Facts, Found, loosely
from bctk.plugin.target import Target
from bctk.store.manifest import Label

_MOST_NUMBERED_CLASSES = 10
_MOST_CLASSES = 50


@dataclass(frozen=True, eq=False)
class Labels:
    """The patients who have a target, and the columns that it was read from."""

    name: str
    values: pd.Series
    """Class names, or a score."""
    duration: pd.Series | None
    event: str | None
    columns: list[Found]
    steps: list[tuple[str, pd.Index]]
    """Who is left after each requirement."""
    merged: list[str] = field(default_factory=list)

    def target(self, patients: Array, classes: tuple[str, ...] | None = None) -> tuple[Target, Bools]:
        """The target of these patients, and who has one; the values of the others mean nothing."""
        values = self.values.reindex(patients)
        duration = None if self.duration is None else self.duration.reindex(patients).to_numpy(float)
        if values.dtype != object:
            return Target(self.name, values.to_numpy(float), (), duration), values.notna().to_numpy()
        if classes is None:
            classes = tuple(sorted(values.dropna().unique(), key=lambda name: (name == self.event, len(name), name)))
            if not all(name.isdecimal() for name in classes):
                classes = tuple(sorted(classes, key=lambda name: (name == self.event, name.casefold())))
        codes = pd.Index(classes).get_indexer(values)
        return Target(self.name, np.maximum(codes, 0), classes, duration), codes >= 0

    def merging(self, classes: list[str], name: str) -> "Labels":
        """With these classes pooled under one name."""
        return (
            replace(self, values=self.values.mask(self.values.isin(classes), name), merged=classes) if classes else self
        )


def default_target(facts: Facts) -> str:
    """The outcome named `subtype`, else the only outcome."""
    outcomes = {
        loosely(name): name
        for view in facts.views
        for name, column in view.columns.items()
        if column.role == "outcome" and column.concept != "duration"
    }
    if "subtype" in outcomes:
        return outcomes["subtype"]
    if len(outcomes) == 1:
        return next(iter(outcomes.values()))
    if not outcomes:
        raise BctError("No view has an outcome. Import a table that has one, or name a column with --target.")
    raise BctError(f"Choose an outcome with --target: {some_of(outcomes.values(), 20)}.")


def read_labels(facts: Facts, label: Label, patients: Array | None = None) -> Labels:
    """Everyone's labels, or only these patients'."""
    assert label.target is not None
    columns = facts.used_by(label.target)
    values = _as_classes(facts.evaluate(label.target, strict=True).dropna(), label.target)
    values = values if patients is None else values[values.index.isin(patients)]
    steps = [(f"with a known {label.target}", values.index)]
    event = _event(values, label)
    if event is not None and values.nunique() > 2:
        values = values.where(values == event, f"not {event}")

    if label.duration is None:
        if label.horizon is not None:
            raise BctError("--horizon needs follow-up times. Name their column with --duration.")
        return Labels(label.target, values, None, event, columns, steps)

    duration = facts.evaluate(label.duration, strict=True).dropna()
    if not pd.api.types.is_numeric_dtype(duration):
        raise BctError(f"--duration {label.duration} must be a number, such as months; it has {some_of(duration)}.")
    values = values[values.index.isin(duration.index[duration >= 0])]
    duration = duration[values.index].astype(float)
    steps.append((f"with a follow-up time ({label.duration}) of 0 or more", values.index))
    if event is None and not values.isin(["0", "1"]).all():
        raise BctError(
            f"With --duration, {label.target} must say who had the event, but it has {some_of(values.unique())}. "
            "Name the event's value with --event."
        )
    if label.horizon is not None:
        in_time = (values == (event or "1")) & (duration <= label.horizon)
        if label.censored == "drop":
            in_time = in_time[in_time | (duration >= label.horizon)]
            steps.append((f"with an event by {label.horizon:g}, or followed that long", in_time.index))
        values, event = in_time.astype(int).astype(str), None
        duration = duration[values.index].clip(upper=label.horizon)
    return Labels(label.target, values, duration, event, columns + facts.used_by(label.duration), steps)


def _as_classes(values: pd.Series, name: str) -> pd.Series:
    values = values.infer_objects()
    if pd.api.types.is_numeric_dtype(values):
        values = values.astype(float)
        if values.nunique() > _MOST_NUMBERED_CLASSES:
            return values
        return values.map("{:.15g}".format).astype(object)
    if values.nunique() > _MOST_CLASSES:
        raise BctError(f"{name} has {values.nunique()} different values; a target may have {_MOST_CLASSES} classes.")
    return values.astype(str)


def _event(values: pd.Series, label: Label) -> str | None:
    if label.event is None:
        return None
    for name in map(str, values.unique()):
        if name.casefold() == label.event.strip().casefold() and values.dtype == object:
            return name
    raise BctError(f"--event {label.event} is not a class of {label.target}, which has {some_of(values.unique(), 12)}.")
