"""Finding the column names among titles, comments, group headings, units and legends."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from bctk.errors import BctError
from bctk.readers.cells import Decimal, decimal_mark, is_number, is_word
from bctk.readers.table_limits import check_shape

Row = Sequence[str]
COMMENT = re.compile(r'"?(#(?![\t,;"]|$)|![A-Za-z]|```|sep=.\s*$)')
_COLUMNS_JUDGED = 300


@dataclass(frozen=True)
class Header:
    names: list[str]
    """One for each column, all different."""
    written: list[str]
    """As the file has them, which may repeat or be blank."""
    first_data_row: int
    comments: list[str]
    decimal: Decimal | None


def find_header(rows: Sequence[Row], label: str) -> Header:
    """The header of a table that starts with these rows."""
    judged = [[cell.strip() for cell in row[:_COLUMNS_JUDGED]] for row in rows]
    comments = [at for at, row in enumerate(judged) if row and COMMENT.match(row[0])]
    filled = [at for at, row in enumerate(judged) if any(row) and at not in comments]
    if not filled:
        raise BctError(f"{label} is empty.")
    scores = [_header_score(judged[at]) for at in filled]
    top = next(at for at, score in zip(filled, scores, strict=True) if score >= 0.8 * max(scores))
    if top - 1 in comments and any(map(is_number, judged[top])) and _header_score(judged[top - 1]) > max(scores):
        top -= 1  # The header itself starts with "#".
    below = [at for at in filled if at > top]
    notes = below[: _count_note_rows(judged[top], [judged[at] for at in below])]
    data = below[len(notes) :]

    written = [_tidy(cell) for cell in rows[top]]
    if top in comments:
        written[0] = written[0].lstrip("# ")
    if data and all(len(rows[at]) == len(written) + 1 for at in data) and any(rows[at][-1] for at in data):
        written.insert(0, "")  # R leaves out the heading of its row names.
    if notes:
        written = _name_merged_columns(written, rows[notes[0]])
    check_shape(label, 0, len(written))
    groups = rows[top - 1] if top - 1 in filled and sum(map(bool, judged[top - 1])) > 1 else []
    return Header(
        names=distinct_names(written, groups),
        written=written,
        first_data_row=max([top, *notes]) + 1,
        comments=[" ".join(rows[at]) for at in comments if at < top],
        decimal=decimal_mark(cell for at in data for cell in judged[at]),
    )


def distinct_names(written: Row, groups: Row = ()) -> list[str]:
    """A repeated name takes its group's heading, or else a number; a blank one takes its position."""
    counts = Counter(written)
    names: dict[str, None] = {}
    group = ""
    for position, name in enumerate(written):
        if position < len(groups) and groups[position].strip():
            group = _tidy(groups[position])
        if not name:
            name = f"column_{position + 1}"
        elif counts[name] > 1 and group:
            name = f"{group} {name}"
        while name in names:
            name = f"{name}_{position + 1}"
        names[name] = None
    return list(names)


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def _header_score(row: Row) -> float:
    """Names are distinct words, but may be numbers; the first may be blank if no other is."""
    words = {cell for cell in row if cell and not is_number(cell) and not cell.endswith(":")}
    has_id = any(re.search(r"(^|[ _.])id$", cell, re.I) for cell in words)
    return len(words) + 0.5 * sum(map(is_number, row)) + (not row[0] and all(row[1:])) + has_id


def _count_note_rows(header: Row, rows: Sequence[Row]) -> int:
    """How many rows under the header hold other names, units or legends."""
    for count, row in enumerate(rows[:2], start=1):
        if row[0].startswith("CDE_ID:"):
            return count
    for count, row in enumerate(rows[:3]):
        under_numbers = [cell for at, cell in enumerate(row) if _holds_numbers(rows[count + 1 :], at)]
        words = sum(map(is_word, under_numbers))
        unnamed = row[0] in ("", "-", header[0]) or row[0][0] in "(["
        units = words == len(under_numbers) > 1 and not any(re.search(r"^\W*\d", cell) for cell in under_numbers)
        units = units and not re.search(r"\d", row[0]) and bool(re.search(r"\d", rows[count + 1][0]))
        dashes = unnamed and not any(map(is_word, row))
        if any(map(is_number, row)) or not (dashes or (words and (unnamed or units))):
            return count
    return 0


def _holds_numbers(rows: Sequence[Row], column: int) -> bool:
    cells = [row[column] for row in rows if column < len(row)]
    return any(map(is_number, cells)) and not any(map(is_word, cells))


def _name_merged_columns(written: Row, below: Row) -> list[str]:
    """Where one heading spans several columns, their names are in the row below, before any legend."""
    names = list(written)
    for at, cell in enumerate(below[: len(written)]):
        name = _tidy(cell.partition("{")[0])
        spans = at + 1 < min(len(written), len(below)) and not written[at + 1] and below[at + 1].strip()
        if name and (not written[at] or spans):
            names[at] = name
    return names
