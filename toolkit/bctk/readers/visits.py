"""Visits that a table writes as column suffixes, such as `volume_T0` and `volume_T1`."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from bctk.errors import BctError, some_of
from bctk.readers.table_limits import check_shape

_NUMBERED = re.compile(
    r"(?<![a-z\d])(t|v|tp|fu|mri|wk|(?:visit|timepoint|time|week|month|day|year|cycle)[ _]?)(\d+)(?![a-z\d])", re.I
)
_WORDED = re.compile(
    r"(?<![a-z\d])(baseline|bl|(?:pre|mid|post)(?:[ _-]?(?:treatment|tx|nact?|op|therapy))?"
    r"|follow[ _-]?up|fu|final|eot)$",
    re.I,
)


def find_visits(names: Sequence[str], visits: Literal["auto", "none"] | Mapping[str, float]) -> dict[str, float]:
    """The visit of each column that has one. A column that names two, as a change does, takes the later."""
    if visits == "none":
        return {}
    marks = {name: found for name in names if (found := _marks(name))}
    repeated = _repeated_marks(marks) | {found[-1] for name, found in marks.items() if _ends_in_a_visit(name)}
    if visits == "auto":
        if not repeated:
            return {}
        mapping = _number_visits({mark for found in marks.values() for mark in found})
    else:
        mapping = {suffix.strip("_. ").lower(): visit for suffix, visit in visits.items()}
    patterns = {suffix: re.compile(rf"(?<![a-z\d]){re.escape(suffix)}(?![a-z\d])", re.I) for suffix in mapping}
    own_suffixes = {name: [suffix for suffix, pattern in patterns.items() if pattern.search(name)] for name in names}
    if unused := mapping.keys() - {suffix for suffixes in own_suffixes.values() for suffix in suffixes}:
        raise BctError(f"No column has the suffix {some_of(sorted(unused))}. The columns are {some_of(names, 8)}.")
    schemes = {_scheme(mark) for mark in (*mapping, *repeated)}
    for name, own in marks.items():
        if stray := [m for m in own if _scheme(m) in schemes and not any(m in suffix for suffix in own_suffixes[name])]:
            raise BctError(f"Column {name!r} seems to belong to a visit. Add {stray[0]}=NUMBER to --visits.")
    return {name: max(mapping[suffix] for suffix in suffixes) for name, suffixes in own_suffixes.items() if suffixes}


def refuse_lone_t2(names: Sequence[str]) -> None:
    """With no other suffix beside it, T2 may be a sequence or a later visit. A lone T1 is baseline either way."""
    if unsure := [name for name in names if name[-3:].lower() in ("_t2", " t2", ".t2") and _marks(name)]:
        raise BctError(
            f"{some_of(unsure, 3)}: T2 may be a later visit. If so, give --visits T2=2. "
            "If it is the MRI sequence, give --visits none."
        )


def _ends_in_a_visit(name: str) -> bool:
    """Whether the suffix can be nothing else. T1 and T2 are also sequences."""
    found = re.search(rf"[_ .]{_NUMBERED.pattern}$", name, re.I)
    return bool(found and found[0][1:].lower() not in ("t1", "t2", "v1", "v2"))


def _marks(name: str) -> list[str]:
    # R names columns V1, V2 and so on.
    if re.search(r"(stage|tnm|category)\W*_?t\d$|^v\d+$", name, re.I):
        return []
    return [found[0].lower() for pattern in (_NUMBERED, _WORDED) for found in pattern.finditer(name)]


def _scheme(mark: str) -> str:
    return found[1].strip(" _") if (found := _NUMBERED.fullmatch(mark)) else ""


def _repeated_marks(marks: Mapping[str, list[str]]) -> set[str]:
    """Marks that tell apart columns of otherwise the same name. One `tissue_T1` is no visit."""
    families = defaultdict(list)
    for name, found in marks.items():
        families[_WORDED.sub("", _NUMBERED.sub("", name)).lower().strip(" _.")].append(found)
    distinct = (family for family in families.values() if len({tuple(found) for found in family}) > 1)
    return {mark for family in distinct for found in family for mark in found}


def _number_visits(marks: set[str]) -> dict[str, float]:
    numbered = {mark: float(found[2]) for mark in marks if (found := _NUMBERED.fullmatch(mark))}
    schemes = {_scheme(mark) for mark in numbered}
    if schemes == {"t", "v"} and "t0" in marks and all(n and n % 10 == 0 for m, n in numbered.items() if m[0] == "v"):
        # The I-SPY trials call their exams both T0, T1, ... and V10, V20, ...
        numbered = {mark: number / 10 - 1 if mark[0] == "v" else number for mark, number in numbered.items()}
        schemes = {"t"}
    words = marks - numbered.keys()
    if words <= {"baseline", "bl"} and len(schemes) == 1 and marks != {"t1", "t2"}:
        return numbered | dict.fromkeys(words, 0.0)
    ordered = sorted(marks, key=lambda mark: (_scheme(mark), numbered.get(mark, 0), not re.match("b|pre", mark), mark))
    example = ",".join(f"{mark}={[m for m in ordered if _scheme(m) == _scheme(mark)].index(mark)}" for mark in ordered)
    raise BctError(
        f"Some columns end in {some_of(ordered, 10)}, which may be visits. If so, number them, as in "
        f"--visits '{example}'. If they are sequences or phases of one exam, give --visits none."
    )


def spread_visits(
    keys: pd.DataFrame, values: pd.DataFrame, visit_of: Mapping[str, float]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each visit with what was known by then, after an undated one if any column has no visit."""
    times = [np.nan] * (len(visit_of) < values.shape[1]) + sorted(set(visit_of.values()))
    check_shape("With a row for each visit, the table", len(keys) * len(times), values.shape[1])
    time = np.repeat(times, len(keys))
    spread = {}
    for name, series in values.items():
        column = np.tile(series.to_numpy(), len(times))
        if name in visit_of:
            column[~(time >= visit_of[name])] = np.nan if column.dtype.kind == "f" else None
        spread[name] = column
    return pd.concat([keys] * len(times), ignore_index=True).assign(time=time), pd.DataFrame(spread)
