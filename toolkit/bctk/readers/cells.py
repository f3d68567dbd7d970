"""What a cell says: nothing, a number or some text. Columns are Arrow arrays, so that no cell meets Python."""

import re
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bctk.arrays import Floats
from bctk.errors import BctError

Decimal = Literal[".", ","]
Cells = Any
"""One column, as an Arrow array or chunked array."""

_ABSENT = ("not available", "not applicable", "not evaluated", "not reported", "not recorded", "unknown", "missing")
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "--", "[discrepancy]", "[pending]", "[completed]"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
    | {"k.a.", "unbekannt", "inconnu", "desconocido"}
    | {*_ABSENT, *(f"[{words}]" for words in _ABSENT)}
)
# Among numbers these mean "no value". Among words they may be a level, as "-" is for a receptor.
NO_NUMBER = frozenset({"-", "–", "—", ".", "?", "none", "nd", "n.d.", "nc", "np", "unk", "not done", "not assessed"})

_PLAIN = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|(?i:inf|infinity))"
_GROUPED = {
    ".": r"[+-]?[1-9]\d{0,2}(?:[, ']\d{3})+(?:\.\d*)?",
    ",": r"[+-]?[1-9]\d{0,2}(?:[. ']\d{3})+(?:,\d*)?",
}
_NUMBER: dict[Decimal, str] = {
    ".": f"^(?:{_PLAIN}|{_GROUPED['.']})$",
    ",": "^(?:" + _PLAIN.replace(r"\.", ",") + f"|{_GROUPED[',']})$",
}
_NUMBER_PATTERNS = {mark: re.compile(pattern) for mark, pattern in _NUMBER.items()}
_GLANCE = 32


def is_number(cell: str) -> bool:
    return bool(_NUMBER_PATTERNS["."].match(cell) or _NUMBER_PATTERNS[","].match(cell))


def is_word(cell: str) -> bool:
    """Neither a number nor a sign that there is none."""
    return not is_number(cell) and cell.lower() not in MISSING and cell.lower() not in NO_NUMBER


def decimal_mark(cells: Iterable[str]) -> Decimal | None:
    """The mark that most of these cells can only be read with; `1,234` and `1.234` say nothing."""
    votes = sum(bool(_NUMBER_PATTERNS["."].match(cell)) - bool(_NUMBER_PATTERNS[","].match(cell)) for cell in cells)
    return None if votes == 0 else "." if votes > 0 else ","


def from_series(series: pd.Series) -> Cells:
    try:
        cells = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        cells = pa.array([None if absent else str(cell) for cell, absent in zip(series, series.isna(), strict=True)])
    return cells


def is_numeric(cells: Cells) -> bool:
    return bool(pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type))


def blank_out(cells: Cells, words: Iterable[str]) -> Cells:
    """Text cells, less those that are one of these lower-case words."""
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(list(words), pa.string())), None, cells)


def as_text(cells: Cells) -> Cells:
    """Stripped text, with null for each way of writing "missing"."""
    if pa.types.is_floating(cells.type):
        # Arrow writes a long whole number, such as an id, with an exponent.
        cells = cells.cast(pa.float64()) if pa.types.is_float16(cells.type) else cells
        whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 1e18))
        cells = pc.coalesce(pc.if_else(whole, cells, None).cast(pa.int64()).cast(pa.string()), cells.cast(pa.string()))
    elif pa.types.is_timestamp(cells.type):
        cells = pc.replace_substring_regex(cells.cast(pa.string()), r"( 00:00:00)?(\.0+)?$", "")
    elif pa.types.is_duration(cells.type):
        return as_text(pa.array(cells.to_pandas() / pd.Timedelta(days=1)))
    try:
        text = cells.cast(pa.string())
    except pa.ArrowException:
        raise BctError(f"A column holds values of type {cells.type}; each cell must be one number or text.") from None
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pc.utf8_normalize(text, "NFC")
    return blank_out(pc.utf8_trim(text, " \t\r\n\0\xa0\u200b\ufeff\u3000"), MISSING)


def plain_numbers(cells: Cells) -> Floats | None:
    """The numbers of a column that needs no tidying."""
    if not is_numeric(cells) and not pa.types.is_string(cells.type):
        return None
    try:
        # A failing cast is slow, so text is turned away on its first cells.
        cells.slice(0, _GLANCE).cast(pa.float64(), safe=False)
        numbers: Floats = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    infinite = np.isinf(numbers)
    return np.where(infinite, np.nan, numbers) if infinite.any() else numbers


def numbers_and_strays(cells: Cells, decimal: Decimal | None, label: str) -> tuple[Floats, Cells]:
    """The cells that are numbers (NaN elsewhere), and those that are words (null elsewhere)."""
    if (decimal != "," or is_numeric(cells)) and (numbers := plain_numbers(cells)) is not None:
        return numbers, pa.nulls(len(cells), pa.string())
    text = blank_out(as_text(cells), NO_NUMBER)
    folded = text
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        folded = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "−", "-")
    fits = {mark: pc.match_substring_regex(folded, pattern) for mark, pattern in _NUMBER.items()}
    points, commas = (pc.sum(fits[mark], min_count=0).as_py() for mark in _NUMBER)
    mark = decimal if points == commas else "." if points > commas else ","
    if mark is None:
        unsure = folded.filter(pc.match_substring(folded, ","))
        if len(unsure) and points == len(text) - text.null_count:
            raise BctError(
                f"{label}: {unsure[0].as_py()!r} could have a decimal comma or a thousands separator. "
                "Save the numbers without thousands separators, and with a decimal point."
            )
        mark = "."
    digits = pc.if_else(fits[mark], folded, None)
    for separator in (" ", "'", "." if mark == "," else ","):
        digits = pc.replace_substring(digits, separator, "")
    numbers = plain_numbers(pc.replace_substring(digits, ",", "."))
    assert numbers is not None
    return numbers, pc.if_else(fits[mark], None, text)


def as_numbers(cells: Cells, decimal: Decimal | None, label: str) -> Floats | None:
    """The column as numbers, if that is all it holds."""
    numbers, strays = numbers_and_strays(cells, decimal, label)
    if strays.null_count < len(strays):
        return None
    only_signs = np.isnan(numbers).all() and as_text(cells).null_count < len(cells)
    return None if only_signs else numbers
