"""Labels made from other columns, with a record of which."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from bctk.arrays import Array, Floats
from bctk.errors import BctError, some_of
from bctk.readers.cells import as_text
from bctk.readers.columns import Column
from bctk.readers.levels import level_key
from bctk.readers.patterns import match_column, match_columns
from bctk.readers.roles import RECEPTORS, recognise, words_of
from bctk.readers.sql import columns_in, evaluate

_BUILT_IN = re.compile(r"(surrogate|oncotype)(?:[_ -](?:subtype|risk))?\s*(?:\((.*)\))?", re.I)
_RECEPTOR_WORDS = {
    **dict.fromkeys(("positive", "yes", "amplified", "3+"), 1.0),
    **dict.fromkeys(("negative", "no", "notamplified", "non-amplified", "nonamplified", "0", "1+"), 0.0),
    **dict.fromkeys(("equivocal", "indeterminate", "borderline", "2+", "notperformed", "notdone"), np.nan),
}
_NOT_A_STATUS = re.compile(r"\b(percent\w*|pct|ratio|copy|count|intensity|allred|snp6)\b")
_SURROGATES = np.array(["triple negative", "HER2", "luminal A", "luminal B", None], dtype=object)
_ONCOTYPE_GROUPS = np.array(["low", "intermediate", "high", None], dtype=object)
_LOWEST_INTERMEDIATE, _HIGHEST_INTERMEDIATE = 18, 31


def derive(
    name: str, formula: str, values: pd.DataFrame, columns: Mapping[str, Column], notes: list[str]
) -> tuple[Array, Column, list[str]]:
    """An outcome, its meaning, and the columns that it was made from."""
    names = list(values.columns)
    concept = recognise(name).concept if recognise(name).role == "outcome" else None
    sources: tuple[str, ...] = ()
    built_in = _BUILT_IN.fullmatch(formula.strip())
    given = match_columns(built_in[2].replace('"', ""), names) if built_in and built_in[2] else []
    if built_in and built_in[1].lower() == "surrogate":
        label, used = _surrogate_subtype(given, values, columns)
        concept, sources = "subtype", RECEPTORS
    elif built_in:
        label, used = _oncotype_risk(given, values, columns)
    else:
        used = [match_column(column, names) for column in columns_in(formula)]
        result = evaluate(formula, values, columns)
        label = result.to_numpy() if result.dtype == object else result.to_numpy(float, na_value=np.nan)
    if pd.isna(label).all():
        raise BctError(f"{name} = {formula} is missing for every patient.")
    notes.append(f"Derived {name} as {formula} from {', '.join(used)}; it is missing in {pd.isna(label).sum():,} rows.")
    sources = tuple(dict.fromkeys((*sources, *sources_of(used, columns))))
    return label, Column(role="outcome", at_diagnosis=False, concept=concept, sources=sources), used


def sources_of(names: Iterable[str], columns: Mapping[str, Column]) -> tuple[str, ...]:
    """These columns, what they stand for in any table, and what they were themselves made from."""
    found: list[str | None] = []
    for name in names:
        column = columns.get(name) or recognise(name)
        found += [name, column.concept, *column.sources, *(["hr"] if column.concept in ("er", "pr") else [])]
        found += ["er", "pr"] if column.concept == "hr" else []
    return tuple(dict.fromkeys(filter(None, found)))


def is_surrogate(label: Array, values: Mapping[str, Array], columns: Mapping[str, Column]) -> bool:
    """Whether a ready-made subtype comes from receptors: its levels say so, or the receptors fix it."""
    if label.dtype == object and any(
        re.search(r"triple|^tn(bc)?\b|\b(hr|er|her2) ?[-+](?![a-z])", level, re.I) for level in filter(None, set(label))
    ):
        return True
    receptors = {
        name: status
        for name, column in columns.items()
        if column.concept in RECEPTORS and name in values and (status := _receptor(name, values[name])) is not None
    }
    table = pd.DataFrame({"label": label} | {f"_{name}": status for name, status in receptors.items()})
    table = table.dropna(subset="label").fillna(-1)
    if not receptors or table.empty:
        return False
    agreeing = table.value_counts().groupby(level=list(table.columns[1:])).max()
    return bool(agreeing.sum() >= 0.95 * len(table) and len(agreeing) <= len(table) / 2)


def _receptor(name: str, values: Array) -> Floats | None:
    """1 if positive, 0 if negative and NaN if equivocal or missing; None if the column is no status."""
    codes, levels = pd.factorize(as_text(pa.array(values, from_pandas=True)).to_numpy(zero_copy_only=False))
    words = words_of(name)
    her2 = recognise(name).concept not in ("er", "pr", "hr")
    keys = [level_key(level) for level in levels]
    scored = "3" in keys or "score" in words or any(re.fullmatch(r"\d\+", key) for key in keys)
    if _NOT_A_STATUS.search(words) or (scored and not her2):
        return None
    digits = {"1": 0.0, "2": np.nan, "3": 1.0} if scored else {"1": 1.0}
    meanings = _RECEPTOR_WORDS | digits | ({"2": np.nan} if her2 and "0" in keys else {})
    if not meanings.keys() >= set(keys):
        return None
    status: Floats = np.array([*(meanings[key] for key in keys), np.nan])[codes]
    return status


def _surrogate_subtype(
    given: list[str], values: pd.DataFrame, columns: Mapping[str, Column]
) -> tuple[Array, list[str]]:
    """Luminal A is HR+ HER2-, luminal B HR+ HER2+, HER2 is HR- HER2+. HR+ means ER+ or PR+."""
    if given:
        if not 2 <= len(given) <= 4:
            raise BctError("Write surrogate(HR, HER2), surrogate(ER, PR, HER2) or surrogate(ER, PR, HER2, FISH).")
        hormone, her2 = (given[:1], given[1:]) if len(given) == 2 else (given[:2], given[2:])
    else:
        hormone, her2 = _find_receptors(values, columns)
    status = {name: _receptor(name, values[name].to_numpy()) for name in hormone + her2}
    if odd := [name for name in status if status[name] is None]:
        levels = some_of(values[odd[0]].dropna().unique(), 8)
        raise BctError(f"{odd[0]} is not plainly positive or negative: it has {levels}. Use --recode first.")
    hormones, tests = (np.array([status[name] for name in names], dtype=float) for names in (hormone, her2))
    # One positive receptor settles HR, but only two negative ones do. Any positive HER2 test settles HER2.
    hr = np.where((hormones == 1).any(axis=0), 1, hormones.max(axis=0))
    index = 2 * hr + np.fmax.reduce(tests, axis=0)
    return _SURROGATES[np.nan_to_num(index, nan=-1).astype(int)], hormone + her2


def _find_receptors(values: pd.DataFrame, columns: Mapping[str, Column]) -> tuple[list[str], list[str]]:
    found: dict[str, list[str]] = {concept: [] for concept in (*RECEPTORS, "fish")}
    for name in values.columns:
        column = columns[name]
        if column.concept in RECEPTORS and column.at_diagnosis and _receptor(name, values[name].to_numpy()) is not None:
            hybridised = column.concept == "her2" and re.search(r"\b[fcs]?ish\b", words_of(name))
            found["fish" if hybridised else str(column.concept)].append(name)
    best = {
        concept: sorted(names, key=lambda name: ("score" in name.lower(), "ihc" not in name.lower()))[:1]
        for concept, names in found.items()
    }
    hormone = best["er"] + best["pr"] if best["er"] and best["pr"] else best["hr"]
    if not hormone or not best["her2"] + best["fish"]:
        raise BctError(
            "Cannot find ER, PR and HER2 status among the columns. Name them: --derive 'subtype=surrogate(ER,PR,HER2)'."
        )
    return hormone, best["her2"] + best["fish"]


def _oncotype_risk(given: list[str], values: pd.DataFrame, columns: Mapping[str, Column]) -> tuple[Array, list[str]]:
    """Low up to 17, intermediate from 18 to 31, high above."""
    names = given or [name for name in values if columns[name].concept == "oncotype" and values[name].dtype.kind == "f"]
    if len(names) != 1 or values[names[0]].dtype.kind != "f" or not values[names[0]].dropna().between(0, 100).all():
        raise BctError("Name the column of recurrence scores, from 0 to 100: --derive 'risk=oncotype_risk(COLUMN)'.")
    score = values[names[0]].to_numpy()
    groups = (score >= _LOWEST_INTERMEDIATE).astype(int) + (score > _HIGHEST_INTERMEDIATE)
    return _ONCOTYPE_GROUPS[np.where(np.isnan(score), -1, groups)], names
