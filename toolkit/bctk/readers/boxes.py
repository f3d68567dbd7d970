"""Radiologists' boxes and measurement lines, from a table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from bctk.errors import BctError, some_of
from bctk.imaging.lesion import Corners
from bctk.readers.case_cells import parse_numbers
from bctk.readers.cases import find_keys, header_key, read_cells
from bctk.readers.ids import normalise_ids
from bctk.readers.times import parse_times

_COUNTED_FROM_1 = [f"{end}_{axis}" for end in ("start", "end") for axis in ("column", "row", "slice")]
_COUNTED_FROM_0 = [f"{axis}{end}" for end in "01" for axis in "xyz"]


@dataclass(frozen=True)
class Mark:
    """One row. With `as_viewed`, the box counts from 1 and its slices are instance numbers."""

    row: int
    patient_id: str
    lesion_id: str | None
    day: float | None
    box: Corners | None
    line: Corners | None
    as_viewed: bool

    def indices(self, instances: Sequence[int]) -> Corners | None:
        """The box as voxel indices, in an image whose slices have these instance numbers."""
        if self.box is None or not self.as_viewed:
            return self.box
        x0, y0, first, x1, y1, last = self.box
        if first not in instances or last not in instances:
            held = f"instances {min(instances)} to {max(instances)}" if instances else "a gap"
            raise BctError(f"The box in row {self.row} spans slices {first:g} to {last:g}, but the image has {held}.")
        z0, z1 = sorted(instances.index(end) for end in (first, last))
        return x0 - 1, y0 - 1, z0, x1 - 1, y1 - 1, z1


def read_marks(source: str | Path | pd.DataFrame, date_format: str | None = None) -> list[Mark]:
    table = read_cells(source)
    headers = {re.sub(r"_col$", "_column", header_key(name)): name for name in table.columns[table.notna().any()]}
    keys = {key: headers[header] for key, header in find_keys(headers).items()}
    parts = next((names for names in (_COUNTED_FROM_1, _COUNTED_FROM_0, ["box"]) if set(names) <= set(headers)), [])
    if "patient_id" not in keys or not (parts or "line" in headers):
        raise BctError(
            "A table of boxes needs a patient id, and either Start Row, End Row, Start Column, End Column, Start Slice "
            f"and End Slice (counted from 1), or `box` or `line` (from 0). Its columns: {some_of(table.columns, 12)}."
        )
    days, axis = parse_times(table[keys["date"]], date_format) if "date" in keys else (None, None)

    def corners(row: pd.Series, column: str, names: Sequence[str]) -> Corners | None:
        cells = [row[headers[name]] for name in names if name in headers]
        for name in names if len(names) > 1 and any(cells) else ():
            if not re.fullmatch(r"\d+([.,]\d*)?", (cell := row[headers[name]]) or ""):
                raise BctError(f"Row {row.name} of the table of boxes has {cell or 'no number'} for {headers[name]}.")
        try:
            if not any(cells):
                return None
            a, b, c, d, e, f = parse_numbers(column, " ".join(cell or "blank" for cell in cells))
        except BctError as error:
            raise BctError(f"Row {row.name} of the table of boxes: {error}") from None
        return a, b, c, d, e, f

    patients = normalise_ids(table[keys["patient_id"]])
    marks = [
        Mark(
            number,
            patients[number] or "",
            row.get(keys.get("lesion_id")),
            float(days[at]) // 1 if days is not None and axis == "date" else None,
            corners(row, "box", parts),
            corners(row, "line", ["line"]),
            parts == _COUNTED_FROM_1,
        )
        for at, (number, row) in enumerate(table.iterrows())
    ]
    return [mark for mark in marks if mark.box or mark.line]
