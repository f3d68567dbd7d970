"""From a column or SQL expression to each patient's target."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bctk.arrays import Array, Bools
from bctk.errors import BctError, some_of
from bctk.extraction.facts import Facts, Found
from bctk.plugin.target import Target
from bctk.readers.levels import event_code, is_bad_news, level_key, same_level
from bctk.readers.patterns import loosely
from bctk.store.manifest import Label

MERGED_CLASS = "other"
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

    def target(self, patients: Array) -> tuple[Target, Bools]:
        """The target of these patients, and who has one; the values of the others mean nothing."""
        values = self.values.reindex(patients)
        duration = None if self.duration is None else self.duration.reindex(patients).to_numpy(float)
        if values.dtype != object:
            return Target(self.name, values.to_numpy(float), (), duration), values.notna().to_numpy()
        names = list(values.dropna().unique())
        names.sort(key=int if all(name.isdecimal() for name in names) else str.casefold)
        if len(names) == 2:
            names.sort(key=lambda name: (name == self.event, is_bad_news(name)))
        codes = pd.Index(names).get_indexer(values)
        return Target(self.name, np.maximum(codes, 0), tuple(names), duration), codes >= 0

    def in_terms_of(self, classes: Sequence[str], merged: Sequence[str]) -> "Labels":
        """Spelt and pooled as a saved model's classes were."""
        known = {level_key(name): name for name in classes} | dict.fromkeys(map(level_key, merged), MERGED_CLASS)
        rest = next(
            (name for name in classes if self.event and level_key(name) == level_key(f"not {self.event}")), None
        )
        return replace(self, values=self.values.map(lambda name: known.get(level_key(str(name)), rest or name)))

    def merging(self, classes: list[str]) -> "Labels":
        """With these classes pooled under one name."""
        return replace(self, values=self.values.mask(self.values.isin(classes), MERGED_CLASS), merged=classes)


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
    values = _as_classes(facts.evaluate(label.target, label.mixed_lesions).dropna(), label.target)
    values = values if patients is None else values[values.index.isin(patients)]
    steps = [(f"with a known {label.target}", values.index)]
    event = _event(values, label, columns)
    if event is not None and values.nunique() > 2:
        values = values.where(values == event, f"not {event}")

    if label.duration is None:
        if label.horizon is not None:
            raise BctError("--horizon needs follow-up times. Name their column with --duration.")
        return Labels(label.target, values, None, event, columns, steps)

    duration = facts.evaluate(label.duration, label.mixed_lesions).dropna()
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


def _event(values: pd.Series, label: Label, columns: Sequence[Found]) -> str | None:
    if label.event is None:
        return None
    names = list(values.unique()) if values.dtype == object else []
    recorded = columns[0].column.event or "1"
    if recorded.isdecimal() and recorded != "1" and label.event.strip().isdecimal():
        raise BctError(f"Import already made the file's {recorded} the event of {columns[0]}. Leave out --event.")
    for name in names:
        if same_level(label.event, name):
            return str(name)
    # Import stores a status as 0 and 1, and remembers which word became 1.
    if set(names) == {"0", "1"}:
        if same_level(label.event, recorded):
            return "1"
        if None not in (codes := (event_code(label.event), event_code(recorded))):
            return "1" if codes[0] == codes[1] else "0"
    raise BctError(f"--event {label.event} is not a class of {label.target}, which has {some_of(values.unique(), 12)}.")
