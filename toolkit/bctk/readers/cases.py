"""The case sheet: one row per lesion per exam."""

import logging
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bctk.errors import BctError, some_of
from bctk.readers.case import Case
from bctk.readers.case_cells import format_row, has_paths, parse_row
from bctk.readers.cells import as_text, from_series
from bctk.readers.columns import TimeAxis
from bctk.readers.ids import normalise_ids, normalise_samples
from bctk.readers.lesions import open_lesion
from bctk.readers.masks import list_structures
from bctk.readers.tables import read_table
from bctk.readers.times import format_times, parse_times

__all__ = ["Case", "CaseSheet", "open_lesion", "read_cases"]

log = logging.getLogger(__name__)

_SPELLINGS = {
    "patient_id": ("patient_id", "patientid", "patient", "subject_id", "subject", "case_id", "id", "case"),
    "lesion_id": ("lesion_id", "lesionid"),
    "date": ("date", "exam_date", "study_date", "scan_date", "visit", "days"),
    "image": ("image", "image_path", "image_file", "image_filename"),
    "mask": ("mask", "mask_path", "mask_file", "mask_filename"),
    "b_values": ("b_values", "bvalues"),
} | {name: (name,) for name in ("label", "t10", "box", "line", "spacing", "phase_times")}
_KEYS = ("patient_id", "lesion_id", "date")


@dataclass(frozen=True, eq=False)
class CaseSheet:
    """`extra` holds the sheet's other columns as text, one row per case."""

    cases: list[Case]
    time_axis: TimeAxis | None
    by_lesion: bool
    extra: pd.DataFrame

    def keys(self) -> pd.DataFrame:
        """The cases' key columns, as a sheet spells them."""
        keys = pd.DataFrame({"patient_id": [case.patient_id for case in self.cases]}, dtype=object)
        if self.by_lesion:
            keys["lesion_id"] = [case.lesion_id for case in self.cases]
        if self.time_axis:
            times = np.array([case.time for case in self.cases], float)
            keys[self.time_axis] = format_times(times, self.time_axis)
        return keys

    def to_frame(self, folder: Path) -> pd.DataFrame:
        """The sheet's cells, with paths relative to the folder where it will be saved."""
        cells = pd.DataFrame([format_row(case, folder) for case in self.cases], dtype=object)
        order = sorted(cells, key=lambda name: (not name.startswith("image"), not name.startswith(("mask", "label"))))
        table = pd.concat([self.keys(), cells[order], self.extra.drop(columns=order, errors="ignore")], axis=1)
        return table.where(table.notna(), None)


def read_cases(
    sheet: str | Path | pd.DataFrame, date_format: str | None = None, folder: Path | None = None
) -> CaseSheet:
    """Read a sheet or a DataFrame. Paths start from `folder`: by default the sheet's, or the working folder.

    What is wrong with one row's files or numbers fails that case when it is opened. Wrong keys fail the sheet.
    """
    table = read_cells(sheet)
    folder = (folder or (Path() if isinstance(sheet, pd.DataFrame) else Path(sheet).parent)).absolute()
    columns = _find_columns(table, folder)
    patients = normalise_ids(table[columns["patient_id"]])
    if patients.isna().any():
        raise BctError(f"The case sheet has no patient id in row {some_of(table.index[patients.isna()])}. Fill it in.")
    lesions = normalise_samples(table[columns["lesion_id"]]) if "lesion_id" in columns else [None] * len(table)
    times, axis = parse_times(table[columns["date"]], date_format) if "date" in columns else (None, None)
    contents = table[[name for key, name in columns.items() if key not in _KEYS]]
    keys = [key for key in columns if key not in _KEYS]
    rows: list[tuple[int, Case]] = []
    for at, (patient, lesion, row) in enumerate(zip(patients, lesions, contents.to_numpy(), strict=True)):
        case = Case(patient, lesion, None if times is None else float(times[at]))
        filled = {key: cell for key, cell in zip(keys, row, strict=True) if cell is not None}
        lacks = tuple(key for key in keys if key.startswith("image_") and key not in filled)
        try:
            rows += [(table.index[at], one) for one in _each(replace(case, lacks=lacks, **parse_row(filled, folder)))]
        except BctError as error:
            rows.append((table.index[at], replace(case, problem=str(error))))
    rows = _one_row_per_key(rows)
    extra = table.drop(columns=list(columns.values())).loc[[row for row, _ in rows]].reset_index(drop=True)
    return named_sheet([case for _, case in rows], axis, extra)


def named_sheet(cases: Sequence[Case], axis: TimeAxis | None, extra: pd.DataFrame) -> CaseSheet:
    """A sheet of these cases, each named by its keys."""
    by_lesion = any(case.lesion_id for case in cases)
    times = format_times(np.array([case.time for case in cases], float), axis)
    named = []
    for case, time in zip(cases, times, strict=True):
        lesion = (case.lesion_id or "1") if by_lesion else None
        when = time and {"visit": f"visit {time}", "days": f"day {time}"}.get(axis or "", time)
        name = " ".join(filter(None, (case.patient_id, lesion and f"lesion {lesion}", when)))
        named.append(replace(case, lesion_id=lesion, name=name))
    return CaseSheet(named, axis, by_lesion, extra)


def read_cells(source: str | Path | pd.DataFrame) -> pd.DataFrame:
    """The filled rows of a file or DataFrame, as text."""
    if not isinstance(source, pd.DataFrame):
        return read_table(source).dropna(how="all")
    cells = {str(name): as_text(from_series(_as_cells(column))).to_pylist() for name, column in source.items()}
    return pd.DataFrame(cells, index=range(1, len(source) + 1), dtype=object).dropna(how="all")


def header_key(header: str) -> str:
    return re.sub(r"[\W_]+", "_", header.lower()).strip("_")


def find_keys(headers: Container[str]) -> dict[str, str]:
    """For each column with a fixed meaning, its first spelling among these `header_key`s."""
    found = {key: [one for one in spellings if one in headers] for key, spellings in _SPELLINGS.items()}
    return {key: present[0] for key, present in found.items() if present}


def _as_cells(column: pd.Series) -> pd.Series:
    """Paths and lists, which a DataFrame may hold, as a sheet would spell them."""

    def cell(value: object) -> object:
        if isinstance(value, list | tuple | np.ndarray):
            return ";".join(map(str, value))
        return str(value) if isinstance(value, Path) else value

    return column.map(cell) if column.dtype == object else column


def _find_columns(table: pd.DataFrame, folder: Path) -> dict[str, str]:
    """The sheet's own header for each filled column that has a meaning."""
    headers: dict[str, list[str]] = {}
    for name in table.columns[table.notna().any()]:
        headers.setdefault(header_key(name), []).append(name)
    found = find_keys(headers)
    for header, (name, *_) in headers.items():
        if header.startswith(("image_", "mask_")) and header not in found.values() and has_paths(table[name], folder):
            found[header] = header
            if (label := header.replace("mask_", "label_", 1)) != header and label in headers:
                found[label] = label
    if table.empty:
        raise BctError("The case sheet has no rows. Add one for each lesion, or let `bct scan` write them.")
    for key in ("patient_id", "image"):
        if key not in found:
            raise BctError(
                f"The case sheet needs a filled `{key}` column. Its columns: {some_of(table.columns, 12)}. "
                "`bct sheet` makes one from a table with other headers."
            )
    for header in found.values():
        if len(headers[header]) > 1:
            raise BctError(f"The case sheet has `{header}` twice: {some_of(headers[header])}. Remove or rename one.")
    return {key: headers[header][0] for key, header in found.items()}


def _each(case: Case) -> Iterator[Case]:
    if case.labels.get("mask", "").casefold() != "each":
        yield case
        return
    structures = list_structures(case.sources["mask"])
    # Layers of one file can repeat a value; their names then tell them apart.
    distinct = len({one.value for one in structures}) == len(set(map(str, structures)))
    # Where names are numbers too, only value and name together say which structure is meant.
    numeric = any(one.name.strip().isdigit() for one in structures)
    for key, one in {one.value if distinct else one.name: one for one in structures}.items():
        lesion, label = f"{case.lesion_id}-{key}" if case.lesion_id else key, str(one) if numeric else key
        yield replace(case, lesion_id=lesion, labels={**case.labels, "mask": label})


def _one_row_per_key(rows: Sequence[tuple[int, Case]]) -> list[tuple[int, Case]]:
    """Drops exact repeats. Rows that mark several lesions on one image, as pyradiomics' do, get lesion ids."""
    groups: dict[tuple[object, ...], list[tuple[int, Case]]] = {}
    for row, case in rows:
        group = groups.setdefault((case.patient_id, case.lesion_id or "1", case.time), [])
        if earlier := next((other for other, known in group if known == case), None):
            log.warning("Row %s of the case sheet repeats row %s and was left out.", row, earlier)
        else:
            group.append((row, case))
    numbered = not any(case.lesion_id for _, case in rows)
    kept = []
    for group in groups.values():
        if len(group) > 1:
            if not numbered or len({case.sources["image"] for _, case in group if not case.problem}) > 1:
                raise BctError(
                    f"Rows {some_of(row for row, _ in group)} of the case sheet differ, but all are for patient "
                    f"{group[0][1].patient_id}. Give each its own `lesion_id` or, if they are different exams, `date`."
                )
            group = [(row, replace(case, lesion_id=str(at))) for at, (row, case) in enumerate(group, 1)]
        kept += group
    return sorted(kept, key=lambda pair: pair[0])
