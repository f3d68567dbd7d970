"""When a row was measured: a date, days from some start, or a visit."""

import re

import numpy as np
import pandas as pd

from bctk.arrays import Array, Floats
from bctk.errors import BctError
from bctk.readers.cells import as_numbers, as_text, from_series
from bctk.readers.columns import TimeAxis

_EPOCH = pd.Timestamp("1970-01-01", tz="UTC")
_SPREADSHEET_EPOCH = 25569
_MOST_UNNAMED_VISITS = 12
_VISIT_NAME = re.compile(r"visit|time.?point|\btp\b|cycle|wave|week|month|year", re.I)
_VISIT_WORDS = {"baseline": 0, "screening": 0, "pre": 0, "mid": 1, "on": 1, "post": 2}
_LABEL = re.compile(r"([a-z]+)[ _]?(-?\d+)")
_CLOCK = r"(?:[ T]+(\d\d?:\d\d.*))?"
_YEAR_FIRST = re.compile(rf"(\d{{4}})[-/. ](\d\d?)[-/. ](\d\d?){_CLOCK}")
_YEAR_LAST = re.compile(rf"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{{4}}|\d\d){_CLOCK}")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_MONTH_NAMED = re.compile(rf"(?:\d\d?\W*{_MONTH}\W*|{_MONTH}\W*\d\d?\W+)(?:\d{{4}}|\d\d){_CLOCK}", re.I)


def parse_times(series: pd.Series, date_format: str | None = None) -> tuple[Floats, TimeAxis]:
    """Times as numbers, and their axis. Dates become days since 1970-01-01.

    Labels such as `T0` are visits. So are numbers in a column named for visits, and whole numbers up to 12 in
    a column not named for days. Other numbers are days. `date_format` is a `strptime` format.
    """
    text = pd.Series(as_text(from_series(series)).to_numpy(zero_copy_only=False), series.index, name=series.name)
    if text.isna().any():
        raise BctError(f"{_place(text, text.index[text.isna()][0])} the time is blank. Fill it in, or remove the row.")
    codes, _ = pd.factorize(text)
    times, axis = _parse_distinct(text.drop_duplicates(), date_format)
    return times[codes], axis


def format_times(values: Floats, axis: TimeAxis | None) -> Array:
    """Text that `parse_times` reads back; None for NaN, which is baseline."""
    codes, distinct = pd.factorize(np.asarray(values, dtype=float))
    if axis == "date":
        moments = np.round(distinct * 86_400).astype("datetime64[s]")
        texts = [str(moment).removesuffix("T00:00:00") for moment in moments]
    else:
        texts = [f"{value:.15g}" for value in distinct]
    formatted: Array = np.array([*texts, None], dtype=object)[codes]
    return formatted


def looks_like_date(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in (_YEAR_FIRST, _YEAR_LAST, _MONTH_NAMED))


def numbers_are_dates(numbers: Floats, name: str) -> bool:
    """Whether a column named for dates holds a spreadsheet's day numbers, or digits such as 20200314."""
    named = re.search(r"date|dob", name, re.I) and "day" not in name.lower()
    serial, compact = (numbers > 10_000) & (numbers < 60_000), (numbers > 19e6) & (numbers < 21e6) & (numbers % 1 == 0)
    return bool(named and (serial.all() or compact.all()))


def _place(text: pd.Series, row: object) -> str:
    return "Cannot read a time:" if text.name is None else f"Column {text.name!r}, row {row}:"


def _parse_distinct(text: pd.Series, date_format: str | None) -> tuple[Floats, TimeAxis]:
    name = str(text.name or "").lower()
    if date_format and not text.str.fullmatch(r"\d{4}-\d\d-\d\d.*").all():
        return _to_days(text, text, date_format), "date"
    if any(map(looks_like_date, text)):
        return _to_days(text, _year_first(text), "mixed"), "date"
    if text.str.fullmatch(r"(19|20)\d{6}").all():
        return _to_days(text, text, "%Y%m%d"), "date"
    numbers = as_numbers(from_series(text), None, f"Column {text.name!r}")
    if numbers is None or np.isnan(numbers).any():
        return _parse_labels(text)
    if numbers_are_dates(numbers, name):
        return numbers - _SPREADSHEET_EPOCH, "date"
    few = np.isin(numbers, np.arange(_MOST_UNNAMED_VISITS + 1)).all()
    return numbers, "visit" if "day" not in name and (few or _VISIT_NAME.search(name)) else "days"


def _parse_labels(text: pd.Series) -> tuple[Floats, TimeAxis]:
    words = [re.sub(r"[- _]?(treatment|therapy|nact?|tx|arm_\d+)$", "", label.lower()) for label in text]
    if all(word in _VISIT_WORDS for word in words):
        return np.array([_VISIT_WORDS[word] for word in words], dtype=float), "visit"
    labels = [_LABEL.fullmatch(word) for word in words]
    prefix = next((label[1] for label in labels if label), None)
    for (row, cell), word, label in zip(text.items(), words, labels, strict=True):
        if word != "baseline" and (not label or label[1] != prefix):
            raise BctError(
                f"{_place(text, row)} {cell!r} is not a time like the others. "
                "Use dates (2020-03-14), days (42) or visits (T0, T1) throughout."
            )
    numbers = np.array([label[2] if label else 0 for label in labels], dtype=float)
    return numbers, "days" if prefix in ("d", "day") else "visit"


def _year_first(text: pd.Series) -> pd.Series:
    """Dates with the year last are put in ISO order, if some day above 12 settles which number is the day."""
    for row, cell in text.items():
        if not looks_like_date(cell):
            raise BctError(f"{_place(text, row)} {cell!r} is not a date like the others. Write it as 2020-03-14.")
    found = {at: parts for at, cell in enumerate(text) if (parts := _YEAR_LAST.fullmatch(cell))}
    day_first, month_first = (any(int(parts[part]) > 12 for parts in found.values()) for part in (1, 2))
    unsure = [at for at, parts in found.items() if int(parts[1]) != int(parts[2])]
    if unsure and day_first == month_first:
        raise BctError(
            f"{_place(text, text.index[unsure[0]])} {text.iloc[unsure[0]]!r} could have the day or the month first, "
            "and the other dates do not settle it. Write dates as 2020-03-14, or give a --date-format such as %d/%m/%Y."
        )
    ordered = text.copy()
    latest = 15 if re.search(r"dob|birth|geburt|naissance", str(text.name), re.I) else 68
    for at, parts in found.items():
        day, month = (parts[1], parts[2]) if day_first else (parts[2], parts[1])
        year = parts[3] if len(parts[3]) == 4 else ("19" if int(parts[3]) > latest else "20") + parts[3]
        ordered.iloc[at] = f"{year}-{month:0>2}-{day:0>2} {parts[4] or ''}".strip()
    return ordered


def _to_days(text: pd.Series, ordered: pd.Series, date_format: str) -> Floats:
    try:
        moments = pd.to_datetime(ordered, format=date_format, errors="coerce", utc=True)
    except ValueError as error:
        raise BctError(f"The date format {date_format!r} is not valid: {error}.") from None
    # The lenient parser would take the 13 of 2020-13-01 for the day.
    bad = moments.isna() | (ordered.str.match(r"\d{4}\D(1[3-9]|[2-9]\d)\D") & (date_format == "mixed"))
    if bad.any():
        at = int(bad.argmax())
        expected = "a real date" if date_format == "mixed" else f"a date like {date_format}"
        raise BctError(f"{_place(text, text.index[at])} {text.iloc[at]!r} is not {expected}.")
    days: Floats = ((moments - _EPOCH) / pd.Timedelta(days=1)).to_numpy()
    return days
