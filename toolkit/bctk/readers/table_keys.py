"""Whose each row of a table is, and when."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from bctk.arrays import Array, Floats
from bctk.errors import BctError, some_of
from bctk.readers.cells import Cells, Decimal, as_text, is_number
from bctk.readers.columns import TimeAxis
from bctk.readers.ids import ids_in_paths, is_metastasis, is_normal_tissue, normalise_ids, normalise_samples
from bctk.readers.import_options import FileOptions, TableOptions
from bctk.readers.patterns import match_column, match_columns
from bctk.readers.roles import recognise, words_of
from bctk.readers.sheets import Sheet
from bctk.readers.table_values import recode
from bctk.readers.times import parse_times

# Headings as words without spaces, the most trusted first.
_ID = r"(id|identifier|barcode|code|number|num|no)"
_PATIENT_HEADINGS = (
    r"bcrpatientbarcode|(cases?)?submitterid",
    rf"patient{_ID}|pid|ptid",
    rf"(clinicaltrial|u)?(subject|subj|participant|case){_ID}|patient|subject|participant|case",
    r"id|clid|mrn|recordid|patientname",
)
_LOCAL_ID = (
    rf"(hospital|study|record|chart|patienten|pat|fall){_ID}|(patienten|pat|fall)(nr|nummer)|(n|id|num)pa[tc]iente?"
)
_SAMPLE_HEADINGS = (r"tumorsamplebarcode", rf"(tumor)?sample({_ID}|name)?|bcrsamplebarcode|barcode|geoaccession")
_LESION_HEADINGS = (rf"(lesion|tumor|roi){_ID}|lesion",)
_VISIT_HEADINGS = (r"visit(id|number|no|name|code)?|(sample|biopsy)?timepoint|(sample|biopsy)timing",)
_DATE_HEADINGS = (r"(exam|scan|study|mri|visit|sample|biopsy|collection|acquisition)?date",)
_TIME_HEADINGS = (*_VISIT_HEADINGS, *_DATE_HEADINGS, r"time|timing|days?|week|month|(redcap)?eventname")
_SAMPLE_TYPE_HEADINGS = (r"(sample|tissue)(type|class)(description)?", r"tissue|specimentype")
_NORMAL = r"(?i)\b(?:normal(?!.like)|germline|adjacent)\b"
_LATER = r"(?i)^(?!.*primary|non).*(?:metasta|recurr|relaps)|post.?(?:treat|nac|therap|chemo)|residual"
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


def find_visit_column(names: Sequence[str]) -> str | None:
    return _find_heading(names, _VISIT_HEADINGS)


def find_date_column(names: Sequence[str]) -> str | None:
    return _find_heading(names, _DATE_HEADINGS)


def find_id_column(sheet: Sheet) -> str:
    """The column named for patients or samples; else the first, if it holds ids and not measurements."""
    if named := find_patient_column(sheet.names) or find_sample_column(sheet.names):
        return named
    first = sheet.text(sheet.names[0]).dropna()
    counts_rows = first.tolist() in ([str(n + start) for n in range(len(first))] for start in (0, 1))
    # A hospital's sheet often numbers its rows before it gives the patient's own number.
    for name in sheet.names[: 3 if counts_rows else 1]:
        if re.fullmatch(_LOCAL_ID, words_of(name).replace(" ", "")) and sheet.text(name).nunique() > 1:
            return name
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


def normal_rows(sheet: Sheet, ids: str) -> Array:
    """Whether a barcode or a sample type marks each row as not tumour."""
    return _marked_rows(sheet, ids, is_normal_tissue, _NORMAL)


def later_rows(sheet: Sheet, ids: str) -> Array:
    """Whether they mark it as a metastasis, a recurrence or what treatment left."""
    return _marked_rows(sheet, ids, is_metastasis, _LATER)


def _marked_rows(sheet: Sheet, ids: str, by_barcode: Callable[[pd.Series], pd.Series], sample_type: str) -> Array:
    marked: Array = by_barcode(sheet.text(find_sample_column(sheet.names) or ids)).to_numpy()
    if kind := _find_heading(sheet.names, _SAMPLE_TYPE_HEADINGS):
        types = sheet.text(kind)
        marked = marked | types.isin([t for t in types.dropna().unique() if re.search(sample_type, t)]).to_numpy()
    return marked


def without_later(patients: pd.Series, later: Array, notes: list[str]) -> Array:
    """The undated samples to keep. Beside the primary, a later one would tell a model that the disease came back."""
    spare: Array = later & patients.isin(patients[~later]).to_numpy()
    if spare.any():
        notes.append(f"Left out {spare.sum():,} undated samples taken after a patient's primary; see --all-samples.")
    if (later & ~spare).any() and not later.all():
        notes.append(f"{patients[later & ~spare].nunique():,} patients have only a metastasis or other later sample.")
    return ~spare


def key_rows(sheet: Sheet, options: TableOptions, wanted: set[str], notes: list[str]) -> Keyed:
    """The sheet's keys and its other columns. Rows with one key must agree in the `wanted` columns."""
    ids = _column_if_any(options.id, sheet) or find_id_column(sheet)
    if (normal := normal_rows(sheet, ids)).any():
        if normal.all():
            raise BctError(f"Every sample in {sheet.label} is normal tissue.")
        notes.append(f"Left out {normal.sum():,} rows of {sheet.label} that are normal tissue.")
        sheet = sheet.keep(~normal)
    keys = pd.DataFrame({"patient_id": normalise_ids(ids_in_paths(required_text(sheet, ids)), options.id_format)})
    others = [name for name in sheet.names if name != ids]

    def if_it_separates(name: str | None) -> str | None:
        repeats = keys.duplicated().sum() if name else 0
        return name if name and repeats and keys.assign(_=sheet.text(name)).duplicated().sum() < repeats else None

    lesion = _column_if_any(options.lesion, sheet) or ("lesion_id" if "lesion_id" in others else None)
    if lesion := lesion or if_it_separates(_find_heading(others, _LESION_HEADINGS)):
        keys["lesion_id"] = normalise_samples(required_text(sheet, lesion))
    # Time comes before samples: a biopsy after treatment must not pass for a second lesion.
    time, axis = _column_if_any(options.time, sheet), None
    if not time and (visit := find_visit_column(others)) and sheet.text(visit).nunique() > 1:
        time = visit
    if time := time or if_it_separates(_find_heading(others, _TIME_HEADINGS)):
        keys["time"], axis = _read_times(sheet, time, options)
    elif not options.all_samples and not options.lesion:
        kept = without_later(keys["patient_id"], later_rows(sheet, ids), notes)
        sheet, keys = sheet.keep(kept), keys[kept].copy()
    if not lesion and (lesion := if_it_separates(find_sample_column(others) or ids)):
        keys.insert(1, "lesion_id", normalise_samples(required_text(sheet, lesion)))
    used = {"patients": ids, "lesions": lesion, "times": time}
    notes.append(f"{sheet.label}: " + ", ".join(f"{what} from {name!r}" for what, name in used.items() if name) + ".")

    names = [name for name in others if name not in (lesion, time) and not _counts_rows(sheet, name)]
    if listed := _listed_treatments(sheet, keys, names):
        notes.append(f"Left out {some_of(listed)}, since {sheet.label} has a row for each treatment.")
        names = [name for name in names if name not in listed]
    first = _first_of_each_key(sheet, keys, [name for name in names if name in wanted], notes)
    sheet = sheet.keep(first)
    # GDC has a second, shorter id under the very name of our key.
    cells = {name: sheet.cells(name) for name in names if name != "patient_id"}
    decimals: dict[str, Decimal | None] = dict.fromkeys(cells, sheet.header.decimal)
    return Keyed(sheet.label, keys[first].reset_index(drop=True), cells, decimals, axis)


def _read_times(sheet: Sheet, name: str, options: TableOptions) -> tuple[Floats, TimeAxis]:
    """A study's own names for its visits, such as REDCap's events, are put in order by recoding them."""
    text = sheet.text(name)
    for pattern, changes in options.recode.items():
        if _column_if_any(pattern, sheet) == name:
            text[:] = recode(sheet.cells(name), changes, name).to_pylist()
    try:
        return parse_times(text, options.date_format)
    except BctError as error:
        if "not a time" not in str(error):
            raise
        example = ",".join(f"{label}={at}" for at, label in enumerate(text.unique()[:8]))
        raise BctError(f"{error} Or number them in order: --recode '{name}:{example}'.") from None


def _listed_treatments(sheet: Sheet, keys: pd.DataFrame, names: list[str]) -> list[str]:
    """GDC's clinical table repeats each patient for each `treatment_type`. These columns differ between the repeats."""
    if "treatment_type" not in names or not (repeats := keys.duplicated().sum()):
        return []
    treatments = (name for name in names if recognise(name).concept == "treatment")
    return [name for name in treatments if keys.assign(_=sheet.text(name)).duplicated().sum() < repeats]


def _column_if_any(pattern: str | None, sheet: Sheet) -> str | None:
    """Of files side by side, each may lack the column or name it otherwise."""
    try:
        return match_column(pattern, sheet.names) if pattern else None
    except BctError:
        return None


def _counts_rows(sheet: Sheet, name: str) -> bool:
    """Whether this is the index that pandas or R wrote."""
    unnamed = name == sheet.names[0] and (not sheet.header.written[0] or name in ("X", "#", "index", "...1"))
    if not unnamed and not re.fullmatch(r"Unnamed: 0(\.\d)?", name):
        return False
    cells = sheet.text(name)
    return bool(cells.is_unique and cells.str.isdecimal().all())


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
