"""Columns looked up by name across views, one value per patient: targets, filters, groups and times."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bctk.arrays import Floats
from bctk.errors import BctError, some_of, suggest
from bctk.readers import sql
from bctk.readers.columns import Column
from bctk.readers.levels import is_bad_news
from bctk.readers.patterns import loosely
from bctk.readers.times import parse_times
from bctk.store import as_of as times
from bctk.store.as_of import LATEST, AsOf
from bctk.store.manifest import Manifest, MixedLesions
from bctk.store.reading import Reader, decode

# In a condition, a view's own name stands for having a row in it: `--where mri`.
_ANY_ROW = ""


class Found(NamedTuple):
    view: Manifest
    name: str

    @property
    def column(self) -> Column:
        return self.view.column(self.name)

    def __str__(self) -> str:
        return f"{self.view.name}:{self.name}"


class Facts:
    """Searches `views`, by default the newest of each. Learned views hold no facts: they have seen the labels."""

    def __init__(self, reader: Reader, views: Sequence[Manifest] | None = None) -> None:
        self.reader = reader
        self.all_views = reader.repo.newest() if views is None else views
        self.views = [view for view in self.all_views if not view.learned]
        self.as_of = LATEST
        self.aliases: dict[str, Manifest] = {}
        """Views that answer to another's name, when a model is applied to a new cohort."""
        self.consulted: dict[str, Manifest] = {}

    def find(self, reference: str) -> list[Found]:
        """The columns that `column`, `view:column` or `view@N:column` names; none if there is no such column."""
        views, name = self.views, reference.strip()
        prefix, colon, rest = name.partition(":")
        known = {view.name: view for view in self.all_views} | self.aliases
        if colon and prefix.partition("@")[0].lower() in known:
            view = self.reader.repo.manifest(prefix) if "@" in prefix else known[prefix.lower()]
            if view.learned:
                raise BctError(f"{reference} was learned from the whole cohort, so it cannot define one or a target.")
            views, name = [view], rest
        name = name[1:-1] if re.fullmatch(r'"[^"]*"', name) else name
        exact = [Found(view, name) for view in views if name in view.names]
        key = loosely(name)
        return (
            exact
            or [Found(view, other) for view in views for other in view.names if loosely(other) == key]
            or [
                Found(view, other)
                for view in views
                for other, column in view.columns.items()
                if column.concept == name.lower() and column.role == "outcome"
            ]
        )

    def require(self, reference: str) -> list[Found]:
        if found := self.find(reference):
            return found
        if views := [view for view in self.views if view.name == reference.lower()]:
            return [Found(views[0], _ANY_ROW)]
        names = (name for view in self.views if view.kind == "table" for name in view.names)
        raise BctError(f"No view has a column named {reference!r}. {suggest(reference, names)}")

    def used_by(self, expression: str) -> list[Found]:
        """The columns behind a name or a SQL expression."""
        return self.find(expression) or [one for name in sql.columns_in(expression) for one in self.require(name)]

    def evaluate(self, expression: str, mixed: MixedLesions | None = None) -> pd.Series:
        """A column or SQL expression for every patient of the views that it uses.

        Lesions are pooled, unless `mixed` says what to do when a patient's disagree.
        """
        if self.find(expression):
            return self._column(expression, mixed)
        names = sql.columns_in(expression)
        if not names:
            raise BctError(f"{expression!r} uses no column. Put column names in double quotes, and text in single.")
        frame = pd.concat({name: self._column(name, mixed) for name in names}, axis=1)
        return sql.evaluate(expression, frame, {name: self.require(name)[0].column for name in names})

    def satisfying(self, condition: str) -> pd.Index:
        """The patients for whom a condition is true."""
        values = self.evaluate(condition).dropna()
        if not set(values.unique()) <= {0, 1}:
            raise BctError(f"{condition!r} is not a condition. Compare it with something, such as `age < 50`.")
        return values.index[values.astype(bool)]

    def _column(self, reference: str, mixed: MixedLesions | None) -> pd.Series:
        """A name that several views have is one column, provided that they agree on shared patients."""
        first, *others = found = self.require(reference)
        merged = self._read(first, mixed)
        for other in others:
            values = self._read(other, mixed)
            shared = merged.dropna().index.intersection(values.dropna().index)
            if (merged[shared].astype(str).str.casefold() != values[shared].astype(str).str.casefold()).any():
                raise BctError(f"{reference!r} could be {some_of(found)}, which differ. Name one as view:column.")
            merged = pd.concat([merged.dropna(), values]).pipe(lambda both: both[~both.index.duplicated()])
        return merged

    def _read(self, found: Found, mixed: MixedLesions | None) -> pd.Series:
        self.consulted[found.view.label] = found.view
        if found.name == _ANY_ROW:
            everyone = pd.Index(np.concatenate([self.reader.patients(view) for view in self.views])).unique()
            return pd.Series(everyone.isin(self.reader.read(found.view, self.as_of, []).keys["patient_id"]), everyone)
        role = found.column.role
        values = self._read_at(found, LATEST if role == "outcome" else self.as_of, mixed)
        if role == "context" and found.view.time_axis:
            latest = self._read_at(found, LATEST, mixed)
            values = values.reindex(latest.index).where(lambda known: known.notna(), latest)
        return values

    def _read_at(self, found: Found, as_of: AsOf, mixed: MixedLesions | None) -> pd.Series:
        rows = self.reader.read(found.view, as_of, [found.name])
        patients = np.unique(rows.keys["patient_id"].to_numpy(str))
        pooled = rows.block(patients).per_patient(len(patients))
        if mixed and found.view.by_lesion:
            pooled = _settled(found, pd.Series(rows.values[:, 0], rows.keys["patient_id"]), mixed)
        return decode(pooled, [found.name], found.view)[found.name].set_axis(patients.astype(object))

    def times_in(self, column: str) -> tuple[pd.Series, bool]:
        """Each patient's time from a column, and whether those are dates."""
        values = self.evaluate(column).dropna()
        if pd.api.types.is_numeric_dtype(values):
            return values.astype(float), False
        days, axis = parse_times(values.astype(str).rename(column))
        return pd.Series(days, values.index), axis == "date"

    def resolve_as_of(self, text: str | None, views: Sequence[Manifest]) -> AsOf:
        """Read `--as-of` for these views, and use it for later look-ups here."""
        self.as_of = LATEST
        if not text:
            self.as_of = times.unstated(self.reader.keys, views)
        elif (keyword := text.strip().lower()) == "latest":
            return LATEST
        elif keyword == "baseline":
            self.as_of = times.baseline(self.reader.keys, views)
        elif self.find(text):
            own, is_date = self.times_in(text)
            self.as_of = times.stated(own, is_date, views, text)
        else:
            time, is_date = parse_time(text, "--as-of", "baseline, latest, a date, a time or a column")
            self.as_of = times.stated(time, is_date, views, text)
        return self.as_of


def _settled(found: Found, lesions: pd.Series, mixed: MixedLesions) -> Floats:
    """One stored value for each patient, in id order, from her lesions' values."""
    by_patient = lesions.groupby(level=0)
    values, differing = by_patient.max(), by_patient.nunique() > 1
    if differing.any() and mixed == "stop":
        raise BctError(
            f"{found} differs between the lesions of {some_of(values.index[differing])}, and a model predicts one "
            "value for each patient. Choose with --mixed-lesions: drop them, or count the event in any lesion."
        )
    if mixed == "drop":
        values[differing] = np.nan
    elif differing.any() and (levels := found.view.levels.get(found.name)):
        events = [code for code, level in enumerate(levels) if is_bad_news(level)]
        if len(levels) != 2 or len(events) != 1:
            raise BctError(f"It is not plain which of {some_of(levels)} is the event. Import {found} with --event.")
        values[differing] = events[0]
    return np.asarray(values, dtype=float)[:, None]


def parse_time(text: str, flag: str, allowed: str) -> tuple[float, bool]:
    """One time that the user typed, and whether it is a date."""
    try:
        days, axis = parse_times(pd.Series([text], name=flag))
    except BctError as error:
        raise BctError(f"{flag} takes {allowed}; got {text!r}. Write a date as 2020-03-04.") from error
    return float(days[0]), axis == "date"
