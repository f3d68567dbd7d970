"""Tables of clinical data or ready-made features, as one view in which every column has a role."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from bctk.arrays import Array
from bctk.errors import BctError, some_of
from bctk.readers.cells import NO_NUMBER, as_text, blank_out
from bctk.readers.columns import Column, Modality, Role
from bctk.readers.geo import read_characteristics
from bctk.readers.import_options import TableOptions
from bctk.readers.labels import derive, is_surrogate, sources_of
from bctk.readers.levels import level_key
from bctk.readers.patterns import match_column, match_columns
from bctk.readers.roles import RECEPTORS, recognise, says_later, words_of
from bctk.readers.sheets import Source, read_sheet
from bctk.readers.snapshot import Snapshot
from bctk.readers.table_join import side_by_side
from bctk.readers.table_keys import Keyed, key_rows, select_columns
from bctk.readers.table_values import (
    StrayTextError,
    as_status,
    interpret,
    is_free_text,
    merge_levels,
    missing_codes,
    ones_are_alive,
    recode,
)
from bctk.readers.visits import find_visits, refuse_lone_t2, spread_visits

T = TypeVar("T")
_MOST_SEPARATE_COLUMNS = 200
_CLINICAL_CONCEPTS = ("age", "stage", "sex", "race", "menopause")
_GOOD_NEWS = re.compile(r"(is )?(alive|living|survived|censored|\w+ free)( (at )?\d+ ?(y|yrs?|years?))?")
_NEOADJUVANT = re.compile(r"\b(pcr|p cr|rcb|yp ?[tn]|pathologic\w* (complete )?response)\b")
_FROM_SURGERY = re.compile(r"\b(path\w*|p ?[tn]|p ?tnm|p stage|examined|nodes pos\w*|pos\w* (lymph )?nodes)\b")


def read_clinical(sources: Sequence[Source], options: TableOptions) -> Snapshot:
    """The tables, side by side by patient. The snapshot's notes say what was decided and what was left out."""
    sheets = [
        read_characteristics(source, options.encoding) or read_sheet(source, options.sheet, options.encoding)
        for source in sources
    ]
    names = list(dict.fromkeys(name for sheet in sheets for name in sheet.names))
    for key in filter(None, (options.id, options.time, options.lesion)):
        match_columns([key], names)
    wanted = set(select_columns(names, options))
    notes: list[str] = []
    table = side_by_side([key_rows(sheet, options, wanted, notes) for sheet in sheets], wanted)
    del sheets

    # A label may be made from columns that are not kept.
    reading = _Reading(table, options, names, notes)
    reading.interpret([name for name in table.cells if name in wanted or options.derive], wanted)
    made_from = reading.derive_labels()
    kept = [name for name in reading.values if name in wanted or name in made_from]
    if empty := [name for name in table.cells if name in wanted and name not in reading.values]:
        notes.append(f"Left out {len(empty):,} columns with no value: {some_of(empty, 8)}.")
    if not kept:
        raise BctError(f"{table.label} has no values to import besides the ids.")
    visit_of = reading.date_columns(kept, made_from)
    if not visit_of and not table.time_axis and options.visits != "none":
        reading.set_aside_later(kept)
    modality = reading.settle_modalities(kept)

    keys, axis = table.keys, table.time_axis
    values = pd.DataFrame({name: reading.values[name] for name in kept}, copy=len(kept) > _MOST_SEPARATE_COLUMNS)
    columns = {name: reading.columns[name] for name in kept}
    if visit_of:
        (keys, values), axis = spread_visits(keys, values, visit_of), "visit"
    elif axis:
        _carry_forward(keys, values, columns)
    return Snapshot(keys, values, modality, "table", axis, columns, notes=notes, empty=empty)


def _carry_forward(keys: pd.DataFrame, values: pd.DataFrame, columns: Mapping[str, Column]) -> None:
    """Outcomes and facts of the diagnosis are often written at one visit only, yet hold at the later ones."""
    lasting = [
        name
        for name, column in columns.items()
        if column.role == "outcome" or (column.at_diagnosis and column.concept not in (None, "size"))
    ]
    if lasting := [name for name in lasting if values[name].isna().any()]:
        ordered = keys.sort_values("time", na_position="first")
        entities = ordered.groupby([name for name in keys if name != "time"], sort=False).ngroup()
        for name in lasting:
            known = ordered.index.to_series().where(values[name].notna())
            source = known.groupby(entities).ffill().fillna(ordered.index.to_series()).sort_index()
            values[name] = values[name].to_numpy()[source.to_numpy(int)]


class _Reading:
    """A table's columns on their way from cells to values with a meaning."""

    def __init__(self, table: Keyed, options: TableOptions, names: list[str], notes: list[str]) -> None:
        self.table, self.options, self.notes = table, options, notes
        self.names = [*names, *(name for name in options.derive if name not in names)]
        self.values: dict[str, Array] = {}
        self.columns: dict[str, Column] = {}
        self.roles = self._declared_roles()
        self.known = set(self._match(options.known)) | {n for n, role in self.roles.items() if role == "feature"}
        self.events = self._per_column(options.event)

    def _match(self, patterns: Sequence[str]) -> list[str]:
        return match_columns(patterns, self.names)

    def _per_column(self, settings: Mapping[str, T]) -> dict[str, T]:
        return {name: setting for pattern, setting in settings.items() for name in self._match([pattern])}

    def _declared_roles(self) -> dict[str, Role]:
        asked: dict[Role, Sequence[str]] = {
            "feature": self.options.features,
            "context": self.options.context,
            "outcome": self.options.outcomes,
        }
        return {name: role for role, patterns in asked.items() for name in self._match(patterns)}

    def _meaning(self, name: str) -> Column:
        column = recognise(name)
        role = self.roles.get(name, "outcome" if name in self.events and column.role == "feature" else column.role)
        if role != column.role:
            column = column.model_copy(update={"role": role, "at_diagnosis": False})
        return column.model_copy(update={"at_diagnosis": True}) if name in self.known and role == "feature" else column

    def interpret(self, names: list[str], wanted: set[str]) -> None:
        options, table = self.options, self.table
        recodings, codes = self._per_column(options.recode), set(self._match(options.categorical))
        blanks = {word.strip(): None for words in options.missing for word in words.split(",")}
        meanings = {name: self._meaning(name) for name in names}
        only_features = all(meanings[name].role == "feature" for name in names if name in wanted)
        for name, column in meanings.items():
            cells = table.cells[name]
            cells = recode(cells, recodings[name], name) if name in recodings else cells
            cells = recode(cells, blanks, name, strict=False) if blanks else cells
            try:
                values, column = (
                    (merge_levels(cells), column)
                    if name in codes
                    else interpret(
                        cells, column, name, table.decimals[name], options.date_format, table.keys["patient_id"]
                    )
                )
            except BctError as error:
                # A few stray cells must not cost a model a column. One that is mostly blank is a column of remarks.
                filled = blank_out(as_text(cells), NO_NUMBER).null_count < len(cells) / 2
                in_use = column.role == "outcome" or (filled and (column.at_diagnosis or only_features))
                if name in wanted and (in_use or not isinstance(error, StrayTextError)):
                    raise
                values, column = (
                    merge_levels(cells),
                    column.model_copy(update={"role": "context", "at_diagnosis": False}),
                )
                self.notes += [f"{name} mixes numbers and text, so it is kept as context."] * (name in wanted)
            if name not in codes and (coded := missing_codes(values, column)).any():
                self.notes.append(f"In {name}, took {some_of(f'{n:g}' for n in np.unique(values[coded]))} for missing.")
                values = np.where(coded, np.nan, values)
            if pd.isna(values).all():
                continue
            if column.role == "feature" and name not in self.known | codes and is_free_text(values):
                column = column.model_copy(update={"role": "context", "at_diagnosis": False})
            if name not in codes or name in self.events:
                values, column = as_status(values, column, name, self.events.get(name))
            self.values[name], self.columns[name] = values, column
        known = [name for name in self._match(options.known) if name in self.columns]
        if known and not any(self.columns[name].role == "feature" for name in known):
            raise BctError(f"{some_of(known)}: taken for an outcome or context. To overrule that, use --features.")
        self._correct_survival()
        self._spell_out_good_news()
        self._trace_subtypes()
        self._doubt_surgical_staging()

    def _correct_survival(self) -> None:
        statuses = [name for name, column in self.columns.items() if column.concept == "death" and column.event == "1"]
        witnesses = [name for name in self.table.cells if recognise(name).concept == "death"] if statuses else []
        for name in statuses:
            proof = (other for other in witnesses if ones_are_alive(self.values[name], self.table.cells[other]))
            if name not in self.events and (witness := next(proof, None)):
                self.values[name], self.columns[name] = as_status(self.values[name], self.columns[name], name, "0")
                self.notes.append(f"In {name}, 1 means alive (as {witness} shows), so its 0 is the event and became 1.")

    def _spell_out_good_news(self) -> None:
        """A status is taken to be 1 for the event. One named `alive` becomes words, so that a fit must ask."""
        for name, column in self.columns.items():
            yes = column.role == "outcome" and level_key(column.event or "") in ("1", "yes")
            if yes and name not in self.events and _GOOD_NEWS.fullmatch(words := words_of(name)):
                levels = {1: words, 0: f"not {words}"}
                self.values[name] = np.array([levels.get(value) for value in self.values[name]], dtype=object)
                self._update(name, event=None)

    def _doubt_surgical_staging(self) -> None:
        """Where treatment came before surgery, what the pathologist measured is the response."""
        staging = [name for name, column in self.columns.items() if column.concept in ("stage", "size", "nodes")]
        if staging and any(_NEOADJUVANT.search(words_of(name)) for name in self.names):
            for name in staging:
                if name not in self.known and _FROM_SURGERY.search(words_of(name)):
                    self._update(name, at_diagnosis=False)

    def _trace_subtypes(self) -> None:
        for name, column in self.columns.items():
            if column.concept != "subtype" or column.modality == "genomic":
                continue
            if column.sources or is_surrogate(self.values[name], self.values, self.columns):
                # Where a surrogate tells luminal A from B, it usually does so by Ki-67.
                levels = as_text(pa.array(pd.unique(self.values[name]), from_pandas=True)).drop_null().to_pylist()
                luminal_b = any(re.search(r"lum\w*[ _-]?b\b", level, re.I) for level in levels)
                self._update(name, sources=(*RECEPTORS, *["ki67"] * luminal_b))

    def _update(self, name: str, **changes: object) -> None:
        self.columns[name] = self.columns[name].model_copy(update=changes)

    def derive_labels(self) -> dict[str, list[str]]:
        """Add the derived labels, and return the columns that each was made from."""
        made_from = {}
        for name, formula in self.options.derive.items():
            if taken := [other for other in self.values if other.casefold() == name.casefold()]:
                raise BctError(f"The table already has a column {taken[0]!r}. Give the derived label another name.")
            frame = pd.DataFrame(self.values, copy=False)
            values, column, made_from[name] = derive(name, formula, frame, self.columns, self.notes)
            if (role := self.roles.get(name, "outcome")) != "outcome":
                column = column.model_copy(update={"role": role, "at_diagnosis": role == "feature"})
            self.values[name], self.columns[name] = as_status(values, column, name, self.events.get(name))
        for label, patterns in self.options.sources.items():
            name = match_column(label, list(self.columns))
            named = [source for pattern in patterns for source in self._find_sources(pattern)]
            self._update(name, role="outcome", at_diagnosis=False, sources=sources_of(named, self.columns))
        return made_from

    def _find_sources(self, pattern: str) -> list[str]:
        """Columns of this table, or well-known names, which may stand in another."""
        try:
            return self._match([pattern])
        except BctError:
            parts = [part.strip() for part in pattern.split(",")]
            return [name for part in parts for name in ([part] if recognise(part).concept else self._match([part]))]

    def date_columns(self, kept: list[str], made_from: Mapping[str, list[str]]) -> dict[str, float]:
        """The visit of each column that its name dates, and of each that may be as late as any."""
        visits = self.options.visits
        # Names such as `os_month12` date an outcome, but make no table one of visits.
        features = [name for name in self.table.cells if self.columns.get(name, self._meaning(name)).role == "feature"]
        if self.table.time_axis and visits == "auto" and not any("t0" in name.lower() for name in features):
            return {}
        visit_of = find_visits(features if visits == "auto" else list(self.table.cells), visits)
        for name, used in made_from.items():
            visit_of |= {name: max(dated)} if (dated := [visit_of[n] for n in used if n in visit_of]) else {}
        visit_of = {name: visit_of[name] for name in kept if name in visit_of}
        if not visit_of:
            return {}
        if self.table.time_axis:
            raise BctError(
                f"The table has a time column and also columns for visits ({some_of(visit_of, 3)}). "
                "Use one or the other: exclude those columns, or give --visits none."
            )
        for name in visit_of:
            self._update(name, at_diagnosis=self.columns[name].role == "feature")
        last = max(visit_of.values())
        undated = [name for name in kept if name not in visit_of and name not in self.known]
        unsure = [name for name in undated if _may_be_late(self.columns[name])]
        for visit in sorted(set(visit_of.values())):
            self.notes.append(f"Visit {visit:g}: {some_of((n for n in visit_of if visit_of[n] == visit), 8)}.")
        if unsure:
            self.notes.append(f"No visit is named by {some_of(unsure)}: dated at the last, unless declared --known.")
        visit_of |= dict.fromkeys(unsure, last)
        for name, visit in visit_of.items():
            self._update(name, time=visit)
        return visit_of

    def set_aside_later(self, kept: list[str]) -> None:
        """A table without visits is taken for baseline, so columns that say otherwise become context."""
        features = [name for name in kept if self.columns[name].role == "feature"]
        only_features = len(features) == len(kept)
        used = [name for name in features if only_features or self.columns[name].at_diagnosis]
        undeclared = [name for name in used if name not in self.known]
        refuse_lone_t2(undeclared)
        if later := dict.fromkeys(filter(says_later, undeclared)):
            for name in used:
                self._update(name, role="context" if name in later else "feature", at_diagnosis=name not in later)
            self.notes.append(
                f"{some_of(later)}: named as later than baseline, so kept as context. Date them with --visits, "
                "or declare them --known."
            )

    def settle_modalities(self, kept: list[str]) -> Modality:
        """The view's modality. A column keeps its own only where that differs."""
        named = Counter(self.columns[name].modality for name in kept if self.columns[name].role == "feature")
        del named[None]
        commonest = named.most_common(1)[0][0] if named else None
        clinical = any(self.columns[name].concept in _CLINICAL_CONCEPTS for name in kept)
        mostly_images = named["radiology"] > 0.8 * named.total()
        modality = self.options.modality or (None if clinical and not mostly_images else commonest) or "clinical"
        declared = self._per_column(self.options.column_modality)
        for name in kept:
            own = self.columns[name].modality
            # Size, shape and density are measured in scans and on slides alike.
            vague = self.columns[name].concept in ("size", "location") or own == "radiology"
            own = declared.get(name, None if vague and modality in ("radiology", "pathology") else own)
            self._update(name, modality=None if own == modality else own)
        return modality


def _may_be_late(column: Column) -> bool:
    measured = column.modality == "radiology" or column.concept == "size"
    return column.role == "feature" and (measured or not column.at_diagnosis)
