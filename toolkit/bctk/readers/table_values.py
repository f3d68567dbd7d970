"""One column's values: numbers, dates, a status, or levels with one spelling each."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bctk.arrays import Array, Floats
from bctk.errors import BctError, some_of
from bctk.readers.cells import Cells, Decimal, as_text, is_number, numbers_and_strays
from bctk.readers.columns import Column
from bctk.readers.levels import event_code, level_key, same_level
from bctk.readers.times import looks_like_date, numbers_are_dates, parse_times

_MOST_CODES = 12
_MOST_LEVELS = 30
_SMALL_AND_POSITIVE = ("age", "size", "nodes", "grade", "stage", "er", "pr", "her2", "ki67")


def recode(cells: Cells, changes: Mapping[str, str | None], name: str, strict: bool = True) -> Cells:
    """Replace levels; an empty replacement is missing. With `strict`, each old level must occur."""
    text = as_text(cells)
    levels = pc.unique(text).drop_null().to_pylist()
    changed = dict(zip(levels, levels, strict=True))
    for old, new in changes.items():
        found = [level for level in levels if same_level(old, level)]
        if strict and not found:
            raise BctError(f"{name} has no level {old!r} to recode. Its levels are {some_of(sorted(levels), 20)}.")
        changed |= dict.fromkeys(found, new or None)
    return pa.array(changed.values(), pa.string()).take(pc.index_in(text, pa.array(levels, pa.string())))


def interpret(
    cells: Cells, column: Column, name: str, decimal: Decimal | None, date_format: str | None, rows: pd.Series
) -> tuple[Array, Column]:
    """Floats, or text with None, and the column's meaning in the light of them. `rows` names the rows."""
    numbers, strays = numbers_and_strays(cells, decimal, f"Column {name!r}")
    n_words = len(strays) - strays.null_count
    known = np.count_nonzero(~np.isnan(numbers))
    if not n_words and known:
        if column.role == "context" and numbers_are_dates(numbers[~np.isnan(numbers)], name):
            return _as_days(pa.array(numbers), name, None, rows), column.model_copy(update={"is_date": True})
        return numbers, column
    words = pc.unique(strays).drop_null().to_pylist()
    if (unit := _shared_unit(words)) and not (unit == "%" and ((numbers > 0) & (numbers < 1)).any()):
        return interpret(pc.replace_substring(as_text(cells), unit, ""), column, name, decimal, date_format, rows)
    if words and not known and (all(map(looks_like_date, words)) or (date_format and column.concept == "date")):
        days = _as_days(strays, name, date_format, rows)
        role = "context" if column.role == "feature" else column.role
        return days, column.model_copy(update={"is_date": True, "role": role, "at_diagnosis": False})
    if known >= 2 * n_words > 0 and column.role != "context" and _are_measurements(numbers):
        at = pc.index(strays.is_valid(), True).as_py()
        raise StrayTextError(
            f"Column {name!r} holds numbers, but {rows.iloc[at]} has {strays[at].as_py()!r}"
            f"{f' (and {n_words - 1:,} more have text)' if n_words > 1 else ''}. Correct it, or use --missing, "
            "--recode, --categorical or --exclude."
        )
    return merge_levels(cells), column


class StrayTextError(BctError):
    """A column of measurements has some cells that are not numbers."""


def _shared_unit(words: list[str]) -> str | None:
    """The unit, if every word ends in the same one and most are numbers besides, as `45%` and `12 mm` are."""
    found = re.search(r"(%|mm|cm|cc|ml|kg|years|months|days)$", words[0]) if words else None
    if not found or not all(word.endswith(found[0]) for word in words):
        return None
    return found[0] if sum(is_number(word.removesuffix(found[0]).strip()) for word in words) > len(words) / 2 else None


def missing_codes(values: Array, column: Column) -> Array:
    """Which values are such as -99 or 999, among ages, sizes, counts or scores that come nowhere near."""
    if values.dtype.kind != "f" or column.concept not in _SMALL_AND_POSITIVE:
        return np.zeros(len(values), dtype=bool)
    coded = np.isin(values, (-9999, -999, -99, -9, 999, 9999))
    found: Array = coded & ~((values < 0) | (values > 500))[~coded].any()
    return found


def _are_measurements(numbers: Floats) -> bool:
    distinct = np.unique(numbers[~np.isnan(numbers)])
    return bool(len(distinct) > _MOST_CODES or (distinct % 1).any() or distinct.max() > _MOST_CODES)


def _as_days(cells: Cells, name: str, date_format: str | None, rows: pd.Series) -> Floats:
    text = pd.Series(as_text(cells).to_numpy(zero_copy_only=False), name=name).dropna()
    named = text.drop_duplicates()
    # Joining files has lost the row numbers, so messages name the patient.
    labels = [f"of {rows.iloc[at]}" for at in named.index]
    times, _ = parse_times(named.set_axis(labels), date_format)
    days = np.full(len(cells), np.nan)
    days[text.index] = times[pd.factorize(text)[0]]
    return days


def merge_levels(cells: Cells) -> Array:
    """Text in which spellings that differ only in case or spacing all take the commonest one."""
    codes, levels = pd.factorize(as_text(cells).to_numpy(zero_copy_only=False))
    counts = np.bincount(codes[codes >= 0], minlength=len(levels))
    keys = [level_key(level) for level in levels]
    spelling: dict[str, str] = {}
    for at in sorted(range(len(levels)), key=lambda at: (-counts[at], levels[at].isupper(), levels[at])):
        spelling.setdefault(keys[at], levels[at])
    merged: Array = np.array([*(spelling[key] for key in keys), None], dtype=object)[codes]
    return merged


def as_status(values: Array, column: Column, name: str, event: str | None = None) -> tuple[Array, Column]:
    """A yes-or-no column, or an outcome that names an event and its absence, as 0 and 1; others unchanged."""
    if values.dtype.kind == "f" and event is None:
        binary = column.role == "outcome" and column.concept not in ("duration", "subtype")
        binary = binary and bool(np.isin(values[~np.isnan(values)], (0, 1)).all())
        return values, column.model_copy(update={"event": "1"}) if binary else column
    codes, levels = pd.factorize(as_text(pa.array(values, from_pandas=True)).to_numpy(zero_copy_only=False))
    if event is not None:
        wanted = [event] if any(same_level(event, level) for level in levels) else event.split(",")
        if absent := [part for part in wanted if not any(same_level(part, level) for level in levels)]:
            raise BctError(f"{name} has no value {absent[0]!r} to be the event. It has {some_of(sorted(levels), 20)}.")
        meanings: list[int | None] = [int(any(same_level(part, level) for part in wanted)) for level in levels]
    else:
        meanings = [event_code(level) for level in levels[:_MOST_LEVELS]]
        plain = all(re.fullmatch(r"yes|no|[01](:.*)?", level_key(level)) for level in levels[:_MOST_LEVELS])
        if None in meanings or len(levels) > _MOST_LEVELS or not (plain or column.role == "outcome"):
            return values, column
    names = " or ".join(sorted(level for level, meaning in zip(levels, meanings, strict=True) if meaning))
    return np.array([*meanings, np.nan], dtype=float)[codes], column.model_copy(update={"event": names or "1"})


def is_free_text(values: Array) -> bool:
    """Text that is different for most patients identifies them, or comments on them; it is no category."""
    if values.dtype.kind == "f":
        return False
    known = values[pd.notna(values)]
    return len(set(known)) > max(_MOST_LEVELS, 0.9 * len(known))


def ones_are_alive(values: Array, vital_status: Cells) -> bool:
    """Whether a table's own column of words shows that its 1 stands for the living, and 0 for the dead."""
    words = pd.Series(as_text(vital_status).to_numpy(zero_copy_only=False), dtype=object).str.lower()
    alive = words.str.fullmatch(r"(0:)?(alive|living)").eq(True).to_numpy()
    dead = words.str.match(r"(1:)?(dead|died|deceased)").eq(True).to_numpy()
    return bool(alive.any() and dead.any() and (values[alive] == 1).mean() > 0.9 and (values[dead] == 0).mean() > 0.9)
