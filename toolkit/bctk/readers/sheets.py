"""A table from any kind of file, with its header found and its cells not yet interpreted."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bctk.arrays import Array, Floats, Ints
from bctk.errors import BctError
from bctk.readers.cells import Cells, as_text, from_series, is_numeric
from bctk.readers.delimited import DelimitedFile
from bctk.readers.headers import Header, distinct_names, find_header
from bctk.readers.table_limits import check_shape
from bctk.readers.workbooks import WORKBOOK_SUFFIXES, read_workbook

Source: TypeAlias = str | Path | pd.DataFrame
_SUMMARY_ROW = re.compile(r"(grand )?totals?:?|sum:?|mean:?|average:?", re.I)
_HEAD_ROWS = 40


@dataclass(frozen=True, eq=False)
class Sheet:
    """An Arrow table, and each row's number in the file. Columns are text unless the source has types."""

    label: str
    header: Header
    table: Any
    rows: Ints
    numbers: Floats | None = None
    """The last columns, if they were read straight as numbers. The table then holds only the others."""

    @cached_property
    def names(self) -> list[str]:
        return list(self.table.column_names)

    def cells(self, name: str) -> Cells:
        return self.table.column(name)

    def text(self, name: str) -> pd.Series:
        """Stripped text or None, indexed by row number."""
        values = as_text(self.cells(name)).to_pandas().to_numpy()
        return pd.Series(values, index=self.rows, name=name, dtype=object)

    def keep(self, wanted: Array) -> "Sheet":
        if wanted.all():
            return self
        numbers = None if self.numbers is None else self.numbers[wanted]
        return replace(self, table=self.table.filter(wanted), rows=self.rows[wanted], numbers=numbers)


def read_sheet(source: Source, sheet: str | int | None = None, encoding: str | None = None) -> Sheet:
    """The whole table, less a closing row of totals and columns with neither a name nor a value."""
    blocks = list(read_blocks(source, sheet, encoding))
    table = pa.concat_tables([block.table for block in blocks])
    whole = replace(blocks[0], table=table, rows=np.concatenate([block.rows for block in blocks]))
    unnamed = (name for name, written in zip(whole.names, whole.header.written, strict=True) if not written)
    empty = [name for name in unnamed if as_text(whole.cells(name)).null_count == len(whole.rows)]
    if len(whole.rows) > 1:
        last = (str(cells[-1].as_py() or "").strip() for cells in table.itercolumns())
        if _SUMMARY_ROW.fullmatch(first := next(filter(None, last), "")) and not _occurs_twice(table, first):
            whole = replace(whole, table=table.slice(0, len(whole.rows) - 1), rows=whole.rows[:-1])
    return replace(whole, table=whole.table.drop_columns(empty)) if empty else whole


def read_blocks(
    source: Source,
    sheet: str | int | None = None,
    encoding: str | None = None,
    numbers_from: Callable[[], int | None] = lambda: None,
) -> Iterator[Sheet]:
    """The table in one or more runs of rows, so that a large one need not be in memory as text.

    `numbers_from` is asked before each run for the column from which all cells should be numbers.
    """
    if isinstance(source, pd.DataFrame):
        yield _drop_empty_rows(_from_frame(source))
        return
    path = Path(source)
    if not path.is_file():
        raise BctError(f"{path} is a folder, not a table." if path.is_dir() else f"There is no file {path}.")
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        yield _drop_empty_rows(_from_rows(read_workbook(path, sheet), path.name))
    elif path.suffix.lower() in (".parquet", ".pq"):
        yield _drop_empty_rows(_from_parquet(path))
    else:
        file = DelimitedFile(path, encoding)
        for text in file.texts:
            if (start := numbers_from()) and (parsed := file.parse_numbers(text, start)):
                yield Sheet(path.name, file.header, *parsed)
            else:
                yield _drop_empty_rows(Sheet(path.name, file.header, *file.parse(text)))


def _from_rows(rows: list[list[str]], label: str) -> Sheet:
    header = find_header(rows[:_HEAD_ROWS], label)
    columns = list(zip_longest(*rows[header.first_data_row :])) or [()] * len(header.names)
    table = pa.table([pa.array([cell or None for cell in cells], pa.string()) for cells in columns], header.names)
    return Sheet(label, header, table, np.arange(header.first_data_row, len(rows)) + 1)


def _from_frame(frame: pd.DataFrame) -> Sheet:
    check_shape("The DataFrame", *frame.shape)
    columns = [(name, from_series(series)) for name, series in frame.items()]
    index = frame.index.to_frame(index=False)
    for level, name in reversed(list(enumerate(frame.index.names))):
        # An unnamed index of whole numbers only counts rows.
        if name not in frame.columns and (name is not None or index.dtypes.iloc[level].kind != "i"):
            columns.insert(0, (name or "", from_series(index.iloc[:, level])))
    return _from_columns([str(name) for name, _ in columns], [cells for _, cells in columns], "the DataFrame")


def _from_parquet(path: Path) -> Sheet:
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            check_shape(path.name, file.metadata.num_rows, file.metadata.num_columns)
            table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise BctError(f"Cannot read {path} as Parquet: {error}") from None
    # pandas stores its index after the columns.
    index = [name for name in (table.schema.pandas_metadata or {}).get("index_columns", []) if isinstance(name, str)]
    names = table.column_names
    order = sorted(range(len(names)), key=lambda at: names[at] not in index)
    written = ["" if names[at].startswith("__index_level_") else names[at] for at in order]
    return _from_columns(written, [table.column(at) for at in order], path.name)


def _from_columns(written: list[str], columns: list[Cells], label: str) -> Sheet:
    if not columns:
        raise BctError(f"{label} is empty.")
    written = [name.strip() for name in written]
    header = Header(distinct_names(written), written, 0, [], None)
    typed = [cells if is_numeric(cells) else as_text(cells) for cells in columns]
    return Sheet(label, header, pa.table(typed, header.names), np.arange(len(typed[0])) + 1)


def _drop_empty_rows(sheet: Sheet) -> Sheet:
    """Also drops repeats of the header, which joining files end to end leaves."""
    first = as_text(sheet.table.column(0))
    heading = sheet.header.written[0]
    suspects = np.flatnonzero(pc.fill_null(pc.equal(first, heading), True))
    for written, cells in zip(sheet.header.written, sheet.table.itercolumns(), strict=True):
        if not len(suspects):
            return sheet
        suspects = suspects[np.asarray(pc.fill_null(pc.equal(as_text(cells.take(suspects)), written), True))]
    wanted = np.ones(len(sheet.rows), dtype=bool)
    wanted[suspects] = False
    return sheet.keep(wanted)


def _occurs_twice(table: Any, word: str) -> bool:
    """Whether the last row's word is an ordinary value of the first column."""
    return bool(pc.sum(pc.equal(as_text(table.column(0)), word), min_count=0).as_py() > 1)
