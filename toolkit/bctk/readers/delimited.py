"""Delimited text, read a block at a time."""

import csv
import gzip
import io
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from bctk.arrays import Array, Floats, Ints
from bctk.errors import BctError
from bctk.readers.cells import Decimal
from bctk.readers.headers import COMMENT, Header, find_header
from bctk.readers.table_limits import MAX_LINE_CHARACTERS, check_limit, check_shape, check_unpacked

FORMULA_START = r"'*[=+\-@\t\r]"
"""Text that starts so is written behind an apostrophe, which keeps a spreadsheet from running it."""

BLOCK_CHARACTERS = 8_000_000
_HEAD_LINES = 40
# Arrow pays for each column of each piece, so smaller ones are not worth a thread.
_LEAST_BYTES_A_COLUMN = 10_000
_BLANKS = ["", "NA", "NaN", "nan", "null", "[Not Available]"]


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


class DelimitedFile:
    """A file's header, and the `texts` after it, each of which must be parsed in turn."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.label = path.name
        blocks = text_blocks(path, encoding)
        start = next(blocks, "")
        lines = _first_lines(start)
        try:
            self.separator = _find_separator(lines)
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
            records = [(row, reader.line_num) for row in reader]
        except csv.Error as error:
            raise BctError(f"{self.label} is not a table of text: {error}.") from None
        header = find_header([row for row, _ in records], self.label)
        header = replace(header, names=[*map(_unescape, header.names)], written=[*map(_unescape, header.written)])
        if header.decimal != ".":
            # Between commas, a quoted "0,800" is as likely a list as a number.
            marks: dict[str, Decimal | None] = {";": ",", ",": None}
            header = replace(header, decimal=marks.get(self.separator, header.decimal))
        self.header: Header = header
        skipped = sum(map(len, lines[: records[header.first_data_row - 1][1]]))
        self.texts = chain([start[skipped:] or "\n"], blocks)
        self._next_row = header.first_data_row + 1

    def parse(self, text: str) -> tuple[Any, Ints]:
        """An Arrow table of text, and its rows' numbers in the file."""
        table, rows, self._next_row = _parse(text, self.separator, self.header.names, self._next_row, self.label)
        check_shape(self.label, self._next_row, len(self.header.names))
        return table, rows

    def parse_numbers(self, text: str, start: int) -> tuple[Any, Ints, Floats] | None:
        """The same for the columns before `start`, and the rest as float32; None unless all is regular.

        Arrow pays for each column of each block, so a wide block is far quicker read as one long column.
        """
        separator, names = self.separator, self.header.names
        lines = text.removesuffix("\n").split("\n")
        pieces = [line.split(separator, start) for line in lines]
        if self.header.decimal == "," or any(len(piece) <= start for piece in pieces):
            return None
        column = _one_cell_a_line([piece[-1] for piece in pieces], separator, len(names) - start)
        if column is None:
            return None
        try:
            numbers = arrow_csv.read_csv(
                pa.BufferReader(column),
                arrow_csv.ReadOptions(column_names=["value"]),
                arrow_csv.ParseOptions(ignore_empty_lines=False),
                arrow_csv.ConvertOptions(column_types={"value": pa.float32()}),
            )["value"].to_numpy()
        except pa.ArrowInvalid:
            return None
        labels = "".join(separator.join(piece[:-1]) + "\n" for piece in pieces)
        table, rows, after = _parse(labels, separator, names[:start], self._next_row, self.label)
        if len(rows) != len(lines) or len(numbers) != len(lines) * (len(names) - start):
            return None
        self._next_row = after
        check_shape(self.label, after, len(names))
        if (infinite := np.isinf(numbers)).any():
            numbers = np.where(infinite, np.nan, numbers)
        return table, rows, numbers.reshape(len(lines), -1)


def _one_cell_a_line(lines: list[str], separator: str, width: int) -> Array | None:
    """The lines' bytes with a line break for each separator; None unless every line has `width` cells."""
    data = np.frombuffer("\n".join([*lines, ""]).encode(), np.uint8)
    separators = data == ord(separator)
    ends = np.flatnonzero(data == ord("\n")).tolist()
    if any(np.count_nonzero(separators[start:end]) != width - 1 for start, end in pairwise([0, *ends])):
        return None
    # Several times quicker than `bytes.replace` or `np.where`.
    column: Array = data ^ separators * np.uint8(ord(separator) ^ ord("\n"))
    return column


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


def _parse(block: str, separator: str, names: list[str], first_row: int, label: str) -> tuple[Any, Ints, int]:
    """A block's table, its rows' numbers, and the number of the row after it."""
    uneven: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        uneven[first_row + row.number - 1] = row.text
        return "skip"

    quotes = block.count('"') if '"' in block else 0
    if quotes and f'{separator} "' in block:
        # Arrow takes a quote after a space for text.
        tidied = io.StringIO()
        rows = csv.reader(io.StringIO(block), delimiter=separator, skipinitialspace=True)
        csv.writer(tidied, delimiter=separator).writerows(rows)
        block = tidied.getvalue()
        quotes = block.count('"')
    try:
        table = _read_text(block.encode(), separator, names, set_aside)
        end = first_row + table.num_rows + len(uneven)
        numbers = np.setdiff1d(np.arange(first_row, end), list(uneven), assume_unique=True)
        mended = {number: _mend(text, separator, len(names), number, label) for number, text in uneven.items()}
    except (pa.ArrowInvalid, csv.Error) as error:
        raise BctError(f"{label} cannot be read as a table: {str(error)[:200]}") from None
    if table.num_rows and quotes % 2 and "\n" in (table.columns[-1][-1].as_py() or ""):
        raise BctError(f"{label}, row {numbers[-1]}: a quotation mark is never closed.")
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


def _read_text(data: bytes, separator: str, names: list[str], on_uneven_row: Callable[[Any], str]) -> Any:
    """On all cores if there are many rows and all are even: only one thread can number an uneven row."""
    as_text = arrow_csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.string()), null_values=_BLANKS, strings_can_be_null=True, check_utf8=False
    )
    parsing = arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=b'"' in data, ignore_empty_lines=False)
    piece = max(len(data) // pa.cpu_count() + 1, _LEAST_BYTES_A_COLUMN * len(names))
    if piece < len(data):
        with suppress(pa.ArrowInvalid):
            reading = arrow_csv.ReadOptions(column_names=names, block_size=piece)
            return arrow_csv.read_csv(pa.BufferReader(data), reading, parsing, as_text)
    parsing.invalid_row_handler = on_uneven_row
    reading = arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=2**30)
    return arrow_csv.read_csv(pa.BufferReader(data), reading, parsing, as_text)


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
