"""Delimited text, read a block at a time."""

import csv
import gzip
import io
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from bctk.arrays import Ints
from bctk.errors import BctError
from bctk.readers.headers import COMMENT, Header, find_header
from bctk.readers.table_limits import MAX_LINE_CHARACTERS, check_limit, check_shape, check_unpacked

FORMULA_START = r"'*[=+\-@\t\r]"
"""Text that starts so is written behind an apostrophe, which keeps a spreadsheet from running it."""

BLOCK_CHARACTERS = 8_000_000
_HEAD_LINES = 40
_COMMON_BLANKS = ["", "NA", "NaN", "nan", "null", "[Not Available]"]


def text_blocks(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The file's text, in pieces that end with a line."""
    try:
        with path.open("rb") as raw:
            packed = gzip.open(raw) if path.suffix.lower() == ".gz" else raw  # noqa: SIM115
            with io.TextIOWrapper(packed, encoding=encoding or "utf-8-sig") as stream:
                unpacked = 0
                while block := stream.read(BLOCK_CHARACTERS):
                    block += _rest_of_row(stream, block, path.name)
                    unpacked += len(block)
                    check_unpacked(path.name, unpacked, raw.tell())
                    yield block
    except UnicodeError:
        raise BctError(
            f"{path.name} is not {encoding or 'UTF-8'} text. Save it as 'CSV UTF-8' or XLSX, "
            "or give `bct import` its --encoding, such as cp1252 or utf-16."
        ) from None
    except (OSError, EOFError, zlib.error, LookupError) as error:
        raise BctError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _rest_of_row(stream: IO[str], block: str, label: str) -> str:
    rest = stream.readline(MAX_LINE_CHARACTERS + 1)
    check_limit(label, len(rest), MAX_LINE_CHARACTERS, "characters in a line")
    quotes = block.count('"') if '"' in block else 0
    while (quotes + rest.count('"')) % 2 and len(rest) < BLOCK_CHARACTERS:
        if not (line := stream.readline(MAX_LINE_CHARACTERS)):
            break
        rest += line
    return rest


def read_delimited(path: Path, encoding: str | None = None) -> Iterator[tuple[Header, Any, Ints]]:
    """For each block: the header, an Arrow table of text, and its rows' numbers in the file."""
    blocks = text_blocks(path, encoding)
    start = next(blocks, "")
    lines = _first_lines(start)
    try:
        separator = _find_separator(lines)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        records = [(row, reader.line_num) for row in reader]
    except csv.Error as error:
        raise BctError(f"{path.name} is not a table of text: {error}.") from None
    header = find_header([[_unescape(cell) for cell in row] for row, _ in records], path.name)
    if header.decimal is None and separator == ";":
        header = replace(header, decimal=",")
    skipped = sum(map(len, lines[: records[header.first_data_row - 1][1]]))
    next_row = header.first_data_row + 1
    options = (
        arrow_csv.ReadOptions(column_names=header.names, use_threads=False, block_size=2**30),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(header.names, pa.string()),
            null_values=_COMMON_BLANKS,
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
    for block in chain([start[skipped:] or "\n"], blocks):
        table, rows, next_row = _parse(block, separator, header.names, options, next_row, path.name)
        check_shape(path.name, next_row, len(header.names))
        yield header, table, rows


def _first_lines(text: str) -> list[str]:
    lines, position, wanted = [], 0, _HEAD_LINES
    while wanted and position < len(text):
        end = text.find("\n", position) + 1 or len(text)
        lines.append(text[position:end])
        wanted -= not COMMENT.match(text, position, end) or len(lines) > 10_000
        position = end
    return lines


def _find_separator(lines: list[str]) -> str:
    """The one that splits the most lines, and the most evenly."""
    lines = [line[:100_000] for line in lines if line.strip() and not COMMENT.match(line)]

    def evenness(separator: str) -> tuple[int, int]:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return widths.total(), max(widths.values(), default=0)

    best = max("\t;,|", key=evenness)
    return " " if evenness(best)[0] == 0 and evenness(" ")[0] == len(lines) > 1 else best


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell.lstrip("'")[:1] in tuple("=+-@\t\r") else cell


def _parse(
    block: str, separator: str, names: list[str], options: tuple[Any, Any], first_row: int, label: str
) -> tuple[Any, Ints, int]:
    """A block's table, its rows' numbers, and the number of the row after it."""
    uneven: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        uneven[first_row + row.number - 1] = row.text
        return "skip"

    if '"' in block and f'{separator} "' in block:
        # Arrow takes a quote after a space for text.
        tidied = io.StringIO()
        rows = csv.reader(io.StringIO(block), delimiter=separator, skipinitialspace=True)
        csv.writer(tidied, delimiter=separator).writerows(rows)
        block = tidied.getvalue()
    parsing = arrow_csv.ParseOptions(
        delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
    )
    try:
        table = arrow_csv.read_csv(pa.BufferReader(block.encode()), options[0], parsing, options[1])
        end = first_row + table.num_rows + len(uneven)
        numbers = np.setdiff1d(np.arange(first_row, end), list(uneven), assume_unique=True)
        mended = {number: _mend(text, separator, len(names), number, label) for number, text in uneven.items()}
    except (pa.ArrowInvalid, csv.Error) as error:
        raise BctError(f"{label} cannot be read as a table: {str(error)[:200]}") from None
    if kept := {number: row for number, row in mended.items() if row}:
        if list(kept) == [end - 1] and not block.endswith("\n") and kept[end - 1][-1] is None:
            raise BctError(f"{label} stops in the middle of row {end - 1}. It may have been cut short: copy it again.")
        extra = pa.table([pa.array(cells, pa.string()) for cells in zip(*kept.values(), strict=True)], names)
        numbers = np.concatenate([numbers, list(kept)])
        table = pa.concat_tables([table, extra]).take(np.argsort(numbers))
        numbers.sort()
    if "'" in block:
        escaped = f"^'({FORMULA_START})"
        table = pa.table([pc.replace_substring_regex(cells, escaped, r"\1") for cells in table.columns], names)
    return table, numbers, end


def _mend(text: str, separator: str, width: int, number: int, label: str) -> list[str | None]:
    """A row with the wrong number of cells, padded or trimmed; nothing for a blank line or a comment."""
    if not text.strip() or COMMENT.match(text):
        return []
    cells = next(csv.reader(io.StringIO(text), delimiter=separator))
    if text.count('"') % 2 and "\n" in cells[-1]:
        raise BctError(f"{label}, row {number}: a quotation mark is never closed.")
    if any(cell.strip() for cell in cells[width:]):
        raise BctError(
            f"{label}, row {number}: it has {len(cells)} cells, but the header has {width}. "
            f"Put quotation marks around any value that contains {separator!r}."
        )
    return [*cells[:width], *[None] * (width - len(cells))]
