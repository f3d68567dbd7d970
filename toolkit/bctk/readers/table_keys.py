"""Whose each row of a table is, and when; and several tables side by side."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bctk.arrays import Array
from bctk.errors import BctError, some_of
from bctk.readers.cells import Cells, Decimal, as_numbers, as_text, is_number
from bctk.readers.columns import TimeAxis
from bctk.readers.ids import is_normal_tissue, normalise_ids, normalise_samples
from bctk.readers.import_options import FileOptions, TableOptions
from bctk.readers.patterns import match_column, match_columns
from bctk.readers.roles import words_of
from bctk.readers.sheets import Sheet
from bctk.readers.times import parse_times

# Headings as words without spaces, the most trusted first.
_ID = r"(id|identifier|barcode|code|number|num|no)"
_PATIENT_HEADINGS = (
    r"bcrpatientbarcode|(cases?)?submitterid",
    rf"patient{_ID}|pid|ptid",
    rf"(clinicaltrial|u)?(subject|subj|participant|case){_ID}|patient|subject|participant|case",
    r"id|clid|mrn|recordid|patientname",
)
_SAMPLE_HEADINGS = (r"tumorsamplebarcode", rf"(tumor)?sample({_ID}|name)?|bcrsamplebarcode|barcode|geoaccession")
_LESION_HEADINGS = (rf"(lesion|tumor|roi){_ID}|lesion",)
_VISIT_HEADINGS = (r"visit(id|number|no|name|code)?|timepoint|tp",)
_TIME_HEADINGS = (*_VISIT_HEADINGS, r"(exam|scan|study|mri|visit|sample|acquisition)?date", r"time|days?|week|month")
_NORMAL_SAMPLE = r"(?i).*\b(normal|blood|germline|adjacent|control)\b"
_NAMES_JUDGED = 2000


@dataclass(frozen=True, eq=False)
class Keyed:
    """Columns not yet interpreted, with one row for each row of `keys`."""

    label: str
    keys: pd.DataFrame
    cells: dict[str, Cells]
    decimals: dict[str, Decimal | None]
    time_axis: TimeAxis | None


def _find_heading(names: Sequence[str], headings: Sequence[str]) -> str | None:
    judged = names if len(names) <= _NAMES_JUDGED else [*names[: _NAMES_JUDGED // 2], *names[-_NAMES_JUDGED // 2 :]]
    squeezed = [(words_of(name).replace(" ", ""), name) for name in judged]
    return next((name for heading in headings for words, name in squeezed if re.fullmatch(heading, words)), None)


def find_sample_column(names: Sequence[str]) -> str | None:
    return _find_heading(names, _SAMPLE_HEADINGS)


def find_patient_column(names: Sequence[str]) -> str | None:
    return _find_heading(names, _PATIENT_HEADINGS)


def find_id_column(sheet: Sheet) -> str:
    """The column named for patients or samples; else the first, if it holds ids and not measurements."""
    if named := find_patient_column(sheet.names) or find_sample_column(sheet.names):
        return named
    first = sheet.text(sheet.names[0]).dropna()
    counts_rows = first.tolist() in ([str(n + start) for n in range(len(first))] for start in (0, 1))
    row_names = not sheet.header.written[0] and not counts_rows
    labels = first.is_unique and not any(map(is_number, first)) and first.str.contains(r"\d").all()
    if row_names or labels or re.search(rf"\b{_ID}$", words_of(sheet.names[0])):
        return sheet.names[0]
    raise BctError(
        f"Cannot tell which column of {sheet.label} holds the patient ids. Name it with --id; "
        f"the columns are {some_of(sheet.names, 8)}."
    )


def required_text(sheet: Sheet, name: str) -> pd.Series:
    text = sheet.text(name)
    if text.empty:
        raise BctError(f"{sheet.label} has a header but no rows.")
    if text.isna().any():
        rows = some_of(text.index[text.isna()])
        raise BctError(f"{sheet.label}: {name!r} is blank in row {rows}. Fill it in, or remove the row.")
    return text


def select_columns(names: Sequence[str], options: FileOptions) -> list[str]:
    """Those that `columns` and `exclude` leave, in the file's order."""
    kept = set(match_columns(options.columns, names) if options.columns else names)
    kept -= set(match_columns(options.exclude, names))
    return [name for name in names if name in kept]


def drop_normal_tissue(sheet: Sheet, ids: str, notes: list[str]) -> Sheet:
    """Without the rows that a barcode or a sample type marks as not tumour."""
    normal = is_normal_tissue(sheet.text(find_sample_column(sheet.names) or ids)).to_numpy()
    if kind := _find_heading(sheet.names, [r"(sample|tissue)(type|class)(description)?"]):
        normal = normal | np.asarray(
            pc.fill_null(pc.match_substring_regex(as_text(sheet.cells(kind)), _NORMAL_SAMPLE), False)
        )
    if normal.any():
        if normal.all():
            raise BctError(f"Every sample in {sheet.label} is normal tissue.")
        notes.append(f"Left out {normal.sum():,} rows of {sheet.label} that are normal tissue.")
    return sheet.keep(~normal)


def key_rows(sheet: Sheet, options: TableOptions, wanted: set[str], notes: list[str]) -> Keyed:
    """The sheet's keys and its other columns. Rows with one key must agree in the `wanted` columns."""
    ids = _column_if_any(options.id, sheet) or find_id_column(sheet)
    sheet = drop_normal_tissue(sheet, ids, notes)
    written = required_text(sheet, ids)
    keys = pd.DataFrame({"patient_id": normalise_ids(written, options.id_format)})
    others = [name for name in sheet.names if name != ids]
    lesion = _column_if_any(options.lesion, sheet) or _find_heading(others, _LESION_HEADINGS)
    if lesion and (options.lesion or keys.duplicated().any()):
        keys["lesion_id"] = normalise_samples(required_text(sheet, lesion))
    else:
        lesion = None

    # Time comes before samples: a biopsy after treatment must not pass for a second lesion.
    repeats = keys.duplicated().any()
    time = _column_if_any(options.time, sheet) or (_find_heading(others, _TIME_HEADINGS) if repeats else None)
    if (
        time
        and not options.time
        and not keys.assign(time=sheet.text(time)).duplicated().sum() < keys.duplicated().sum()
    ):
        time = None
    axis = None
    if time:
        keys["time"], axis = parse_times(sheet.text(time), options.date_format)
    if not lesion and keys.duplicated().any():
        lesion = find_sample_column(others)
        samples = normalise_samples(required_text(sheet, lesion or ids))
        if keys.assign(sample=samples).duplicated().sum() < keys.duplicated().sum():
            keys.insert(1, "lesion_id", samples)
        else:
            lesion = None
    used = {"patients": ids, "lesions": lesion, "times": time}
    notes.append(f"{sheet.label}: " + ", ".join(f"{what} from {name!r}" for what, name in used.items() if name) + ".")

    names = [name for name in others if name not in (lesion, time) and not _counts_rows(sheet, name)]
    first = _first_of_each_key(sheet, keys, [name for name in names if name in wanted], notes)
    sheet = sheet.keep(first)
    cells = {name: sheet.cells(name) for name in names}
    decimals = dict.fromkeys(names, sheet.header.decimal)
    return Keyed(sheet.label, keys[first].reset_index(drop=True), cells, decimals, axis)


def _column_if_any(pattern: str | None, sheet: Sheet) -> str | None:
    """Of files side by side, each may lack the column or name it otherwise."""
    try:
        return match_column(pattern, sheet.names) if pattern else None
    except BctError:
        return None


def _counts_rows(sheet: Sheet, name: str) -> bool:
    """Whether this is the index that pandas or R wrote."""
    unnamed = name == sheet.names[0] and (not sheet.header.written[0] or name in ("X", "#", "index", "...1"))
    return unnamed or bool(re.fullmatch(r"Unnamed: 0(\.\d)?", name))


def _first_of_each_key(sheet: Sheet, keys: pd.DataFrame, names: list[str], notes: list[str]) -> Array:
    first: Array = ~keys.duplicated().to_numpy()
    if first.all():
        return first
    groups = keys.groupby(list(keys.columns), sort=False).ngroup().to_numpy()
    repeats = np.flatnonzero(~first)
    originals = np.flatnonzero(first)[groups[repeats]]
    for name in names:
        old, new = (pc.fill_null(as_text(sheet.cells(name).take(rows)), "") for rows in (originals, repeats))
        if (at := pc.index(pc.equal(old, new), False).as_py()) >= 0:
            raise BctError(
                f"{sheet.label}: rows {sheet.rows[originals[at]]} and {sheet.rows[repeats[at]]} are both for "
                f"{keys['patient_id'].iloc[repeats[at]]}{' at one time' if 'time' in keys else ''}, but differ in "
                f"{name!r} ({old[at].as_py()!r} and {new[at].as_py()!r}). Remove one, or name the column that "
                "tells them apart with --time or --lesion."
            )
    notes.append(f"Left out {len(repeats):,} repeated rows of {sheet.label}.")
    return first


def side_by_side(tables: Sequence[Keyed], wanted: set[str]) -> Keyed:
    """One row for every patient, lesion and time of any table, with each table's latest values by then."""
    if len(tables) == 1:
        return tables[0]
    _check_joinable(tables)
    entity = ["patient_id", *(["lesion_id"] if any("lesion_id" in table.keys for table in tables) else [])]
    known = (table.keys.drop(columns="time", errors="ignore").drop_duplicates() for table in tables)
    keys = reduce(lambda left, right: left.merge(right, how="outer"), sorted(known, key=lambda k: -k.shape[1]))
    if "lesion_id" in keys:
        keys["lesion_id"] = keys["lesion_id"].fillna(keys["patient_id"])
    axis = next((table.time_axis for table in tables if table.time_axis), None)
    if axis:
        times = pd.concat(keys.merge(table.keys) for table in tables).drop_duplicates()
        keys = times.sort_values([*entity, "time"], na_position="first", ignore_index=True)

    cells: dict[str, Cells] = {}
    decimals: dict[str, Decimal | None] = {}
    for table in tables:
        found = keys.merge(table.keys.assign(row=np.arange(len(table.keys))), how="left")
        rows = found.groupby(entity)["row"].ffill() if table.time_axis else found["row"]
        for name, column in table.cells.items():
            taken = column.take(pa.array(rows, pa.int64(), from_pandas=True))
            if name not in cells:
                cells[name], decimals[name] = taken, table.decimals[name]
            elif name in wanted:
                both = (_canonical(cells[name], decimals[name], name), _canonical(taken, table.decimals[name], name))
                cells[name], decimals[name] = _agreed(*both, keys, f"{table.label} and an earlier file", name), None
    return Keyed(", ".join(table.label for table in tables), keys, cells, decimals, axis)


def _check_joinable(tables: Sequence[Keyed]) -> None:
    if len(axes := {table.time_axis for table in tables} - {None}) > 1:
        raise BctError(f"The files count time differently ({' and '.join(sorted(map(str, axes)))}). Import each alone.")
    patients = [set(table.keys["patient_id"]) for table in tables]
    for at, table in enumerate(tables):
        others = [other for other in range(len(tables)) if other != at]
        same_columns = any(table.cells.keys() == tables[other].cells.keys() for other in others)
        if not same_columns and all(patients[at].isdisjoint(patients[other]) for other in others):
            other = tables[others[0]]
            raise BctError(
                f"{table.label} shares no patient with the other files. Its ids look like "
                f"{some_of(table.keys['patient_id'], 3)}; those of {other.label} like "
                f"{some_of(other.keys['patient_id'], 3)}. See --id and --id-format."
            )


def _canonical(cells: Cells, decimal: Decimal | None, name: str) -> Cells:
    numbers = as_numbers(cells, decimal, name)
    return as_text(cells if numbers is None else pa.array(numbers))


def _agreed(old: Cells, new: Cells, keys: pd.DataFrame, files: str, name: str) -> Cells:
    if (at := pc.index(pc.equal(pc.utf8_lower(old), pc.utf8_lower(new)), False).as_py()) >= 0:
        raise BctError(
            f"{files} disagree on {name!r} for {keys['patient_id'].iloc[at]} ({new[at].as_py()!r} and "
            f"{old[at].as_py()!r}). Use --exclude, or import them as separate views."
        )
    return pc.coalesce(old, new)
