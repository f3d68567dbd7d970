"""One sheet of a spreadsheet, as rows of text."""

import logging
import re
import zipfile
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from bctk.errors import BctError, suggest
from bctk.readers.table_limits import MAX_WORKBOOK_BYTES, MAX_WORKBOOK_CELLS, check_limit, check_unpacked

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_NOT_DATA = re.compile(r"legend|dictionary|explanation|read ?me|notes|about|codebook|description|instruction", re.I)
log = logging.getLogger(__name__)


def read_workbook(path: Path, sheet: str | int | None) -> list[list[str]]:
    """The sheet with this name or number (from 1), or else the first that holds a table of data."""
    try:
        _check_size(path)
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        name = _find_data_sheet(book, path) if sheet is None else _find_named_sheet(book.sheet_names, str(sheet), path)
        rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
    except (CalamineError, zipfile.BadZipFile, OSError) as error:
        raise BctError(f"Cannot read {path} as a workbook: {error}. Save it again as XLSX or CSV.") from None
    return [[cell if isinstance(cell, str) else _text(cell) for cell in row] for row in rows]


def _check_size(path: Path) -> None:
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        check_unpacked(path.name, unpacked, path.stat().st_size, MAX_WORKBOOK_BYTES)
        # The reader allocates the whole rectangle, so one stray cell far away would exhaust memory.
        for member in archive.namelist():
            with archive.open(member) as part:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', part.read(4096))
            if corner:
                columns = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(corner[1])))
                check_limit(path.name, columns * int(corner[2]), MAX_WORKBOOK_CELLS, "cells in a sheet's used range")


def _find_named_sheet(names: list[str], wanted: str, path: Path) -> str:
    for name in names:
        if name.strip().casefold() == wanted.strip().casefold():
            return name
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise BctError(f"{path.name} has no sheet {wanted!r}. {suggest(wanted, names)}")


def _find_data_sheet(book: CalamineWorkbook, path: Path) -> str:
    shown = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    candidates = [name for name in shown if not _NOT_DATA.search(name)] or shown or book.sheet_names
    if len(candidates) == 1:
        return candidates[0]
    sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in candidates)
    chosen = next((sheet.name for sheet in sheets if sheet.height > 1 and sheet.width > 1), candidates[0])
    log.info("%s has the sheets %s; reading %r.", path.name, ", ".join(shown), chosen)
    return chosen


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e18:
        return str(int(cell))
    return str(cell).removesuffix(" 00:00:00")
