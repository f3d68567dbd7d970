"""Stops a run in which one column gives the answer away, as one recorded after the fact does."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy.special import ndtr

from bctk.arrays import Bools, Floats, Ints
from bctk.errors import BctError, some_of
from bctk.plugin.features import Block
from bctk.plugin.folds import assign_folds
from bctk.plugin.target import Target
from bctk.readers.patterns import match_columns

_NEAR_PERFECT = 0.98
# Real markers do set one class of several well apart, as FOXA1 does basal tumours.
_NEAR_PERFECT_FOR_ONE_CLASS = 0.995
_FALSE_ALARM_RATE = 0.01
_MOST_CODES = 12
_WIDE = 2000


def check_giveaways(
    blocks: Sequence[Block], patients: Sequence[str], target: Target, affirm: Sequence[str]
) -> list[str]:
    """The affirmed columns that predict the target almost perfectly. Any other such column is an error."""
    n_columns = sum(len(block.names) for block in blocks)
    folds = assign_folds(np.asarray(patients), target.values, 5, 0)
    affirmed = []
    unexplained: dict[str, str] = {}
    for block in blocks:
        for name, how in _suspects(block, target, folds, n_columns):
            if _is_affirmed(block, name, affirm):
                affirmed.append(f"{block.view}:{name}")
            else:
                unexplained.setdefault(f"{block.view}:{name}", how)
    if unexplained:
        first = next(iter(unexplained))
        raise BctError(
            f"{target.name} is predicted almost perfectly by one column alone: "
            f"{some_of((f'{name} ({how})' for name, how in unexplained.items()), 8)}. Such a column was usually "
            f'recorded after the outcome, or made from it. Drop it with --exclude "{first}", or, if it is truly '
            f'known beforehand, pass --affirm "{first}".'
        )
    return list(dict.fromkeys(affirmed))


def _is_affirmed(block: Block, name: str, affirm: Sequence[str]) -> bool:
    for pattern in affirm:
        with suppress(BctError):
            if pattern == block.view or name in match_columns([pattern.removeprefix(f"{block.view}:")], block.names):
                return True
    return False


def _suspects(block: Block, target: Target, folds: Ints, n_columns: int) -> Iterator[tuple[str, str]]:
    values, truth = block.per_patient(len(folds)), target.values
    columns = _shortlist(values, truth)
    names, values = [block.names[column] for column in columns], values[:, columns]
    missing = np.isnan(values)
    scores = [(np.where([name in block.levels for name in names], np.nan, values), "its value")]
    scores.append((np.where(missing.any(axis=0), missing, np.nan), "whether it is missing"))
    for how_scores, how in scores:
        auc, p = class_aucs(how_scores, truth)
        for column in np.flatnonzero(_too_good(np.maximum(auc, 1 - auc), p * n_columns)).tolist():
            yield names[column], f"{how}, AUC {np.nanmax(np.maximum(auc, 1 - auc)[:, column]):.3f}"

    # Categories, and numbers that are really codes, need not follow the classes' order.
    for column, name in enumerate(names if block.kind == "table" else ()):
        levels, codes = np.unique(values[:, column], return_inverse=True)
        if len(levels) > 1 and (name in block.levels or 2 < len(levels) <= _MOST_CODES):
            rates = np.where(missing[:, [column]], np.nan, _held_out_rates(codes, truth, folds))
            auc, p = (np.diagonal(matrix)[:, None] for matrix in class_aucs(rates, truth))
            if _too_good(auc, p * n_columns)[0]:
                yield name, f"its value, AUC {np.nanmax(auc):.3f}"


def _shortlist(values: Floats, truth: Ints) -> Ints:
    """Of very many columns, those that separate a class well in a few patients of each."""
    if values.shape[1] <= _WIDE:
        return np.arange(values.shape[1])
    rows = np.concatenate([np.flatnonzero(truth == code)[:32] for code in np.unique(truth)])
    sample = values[rows]
    auc = class_aucs(np.nan_to_num(sample, nan=-np.inf), truth[rows])[0]
    return np.flatnonzero((np.abs(auc - 0.5) > 0.35).any(axis=0))


def class_aucs(scores: Floats, truth: Ints) -> tuple[Floats, Floats]:
    """Classes × columns: the one-against-rest AUC over known values, and its two-sided rank-sum p-value."""
    ranks = pd.DataFrame(scores).rank().to_numpy()
    known = ~np.isnan(ranks)
    ranks = np.nan_to_num(ranks)
    members = (truth == np.arange(truth.max() + 1)[:, None]).astype(float)
    n, inside = known.sum(axis=0), members @ known
    with np.errstate(invalid="ignore", divide="ignore"):
        excess = members @ ranks - inside * (n + 1) / 2
        pairs = np.where(inside * (n - inside) > 0, inside * (n - inside), np.nan)
        variance = pairs / (n * (n - 1)) * ((ranks**2).sum(axis=0) - n * (n + 1) ** 2 / 4)
        return 0.5 + excess / pairs, 2 * ndtr(-np.abs(excess) / np.sqrt(variance))


def _too_good(auc: Floats, p: Floats) -> Bools:
    """Small cohorts and sparse columns separate perfectly by luck, so it must be beyond chance too."""
    significant = p < _FALSE_ALARM_RATE
    overall = (auc.mean(axis=0) >= _NEAR_PERFECT) & significant.any(axis=0)
    return np.asarray(overall | ((auc >= _NEAR_PERFECT_FOR_ONE_CLASS) & significant).any(axis=0))


def _held_out_rates(codes: Ints, truth: Ints, folds: Ints) -> Floats:
    """Patients × classes: each class's share of the patients in other folds who have the same level."""
    counts = np.zeros((folds.max() + 1, codes.max() + 1, truth.max() + 1))
    np.add.at(counts, (folds, codes, truth), 1)
    others = (counts.sum(axis=0) - counts)[folds, codes] + 0.01 * np.bincount(truth) / len(truth)
    return np.asarray(np.round(others / others.sum(axis=1, keepdims=True), 1))
