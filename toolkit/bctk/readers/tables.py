"""Reading and writing plain tables: CSV, TSV, XLSX and Parquet."""

import csv
import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from bctk.errors import BctError
from bctk.readers.cells import Cells, as_numbers, as_text, from_series, is_numeric
from bctk.readers.delimited import FORMULA_START
from bctk.readers.sheets import Source, read_sheet

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_WORKBOOK_ROWS, _WORKBOOK_COLUMNS = 1_048_576, 16_384


def read_table(source: Source, sheet: str | int | None = None, encoding: str | None = None) -> pd.DataFrame:
    """Stripped text or None in every cell, indexed by the row's number in the file.

    In a file that writes decimal commas, columns of numbers come back with decimal points.
    """
    table = read_sheet(source, sheet, encoding)
    cells = np.empty((len(table.names), len(table.rows)), dtype=object)
    for position, (name, column) in enumerate(zip(table.names, table.table.columns, strict=True)):
        text = as_text(column)
        if table.header.decimal == "," and pc.any(pc.match_substring(text, ",")).as_py():
            numbers = as_numbers(text, ",", name)
            text = text if numbers is None else as_text(pa.array(numbers))
        cells[position] = text.to_numpy(zero_copy_only=False)
    return pd.DataFrame(cells.T, index=pd.Index(table.rows, name="row"), columns=table.names, dtype=object)


def to_numbers(series: pd.Series) -> pd.Series | None:
    """The column as floats, with NaN where missing; None if any cell is not a number."""
    numbers = as_numbers(from_series(series), None, f"Column {series.name!r}")
    return None if numbers is None else pd.Series(numbers, index=series.index, name=series.name, copy=True)


def table_format(path: str | Path) -> tuple[str, bool]:
    """The suffix of a table to be written, and whether it is to be gzipped."""
    path = Path(path)
    packed = path.suffix.lower() == ".gz"
    suffix = (path.with_suffix("") if packed else path).suffix.lower()
    if suffix not in _SEPARATORS and (packed or suffix not in (".xlsx", ".parquet")):
        raise BctError(f"Cannot tell what format {path.name} should have. End it in .csv, .tsv, .xlsx or .parquet.")
    return suffix, packed


def write_table(frame: pd.DataFrame, path: str | Path) -> None:
    """Write the columns, not the index, in the format that the suffix names. Text never becomes a formula."""
    path = Path(path)
    suffix, packed = table_format(path)
    table = pa.table([from_series(series) for _, series in frame.items()], [str(name) for name in frame.columns])
    if suffix == ".parquet":
        from pyarrow import parquet

        parquet.write_table(table, path, use_dictionary=False, write_statistics=False)
    elif suffix == ".xlsx":
        _write_workbook(table, path)
    else:
        with pa.output_stream(path, compression="gzip" if packed else None) as stream:
            _write_delimited(table, stream, _SEPARATORS[suffix])


def _escape(text: Cells) -> Cells:
    harmless = pc.match_substring_regex(text, r"^[+-]?[\d.]*$")
    return pc.if_else(harmless, text, pc.replace_substring_regex(text, f"^({FORMULA_START})", r"'\1"))


def _write_delimited(table: Any, stream: Any, separator: str) -> None:
    header = io.StringIO()
    names = _escape(pa.array(table.column_names, pa.string())).to_pylist()
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(names)
    stream.write(header.getvalue().encode())
    columns = [cells if is_numeric(cells) else _escape(_plain_text(cells)) for cells in table.columns]
    # Arrow quotes all text or none.
    texts = (cells for cells in columns if not is_numeric(cells))
    quoted = any(pc.any(pc.match_substring_regex(cells, '[,;\t"\r\n]')).as_py() for cells in texts)
    options = arrow_csv.WriteOptions(
        include_header=False, delimiter=separator, quoting_style="needed" if quoted else "none"
    )
    arrow_csv.write_csv(pa.table(columns, names), stream, options)


def _plain_text(cells: Cells) -> Cells:
    return as_text(cells) if pa.types.is_temporal(cells.type) else cells.cast(pa.string())


def _write_workbook(table: Any, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    if table.num_rows >= _WORKBOOK_ROWS or table.num_columns > _WORKBOOK_COLUMNS:
        raise BctError(
            f"{table.num_rows:,} rows by {table.num_columns:,} columns do not fit in a workbook. Use .csv or .parquet."
        )
    book = Workbook(write_only=True)
    sheet = book.create_sheet("table")

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("", value))
        text.data_type = "s"
        return text

    columns = (cells if is_numeric(cells) else _plain_text(cells) for cells in table.columns)
    for row in [table.column_names, *zip(*(cells.to_pylist() for cells in columns), strict=True)]:
        sheet.append([cell(value) for value in row])
    book.save(path)
