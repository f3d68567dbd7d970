"""Each number's rank among the training patients, on a normal scale, so that skew and outliers do no harm."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from bctk.arrays import Floats
from bctk.imaging.compiled import compiled
from bctk.plugin.features import Block
from bctk.plugin.state import State
from bctk.plugin.strips import strips

# The map is straight between these quantiles, and flat beyond the training range.
_QUANTILES = np.concatenate([[0], ndtr(np.linspace(-2.25, 2.25, 19)), [1]])


def fit_normal_scores(table: Block) -> State:
    """Learn each numeric column's map. Tied values share their mid-rank."""
    knots, ranks = np.empty((2, len(table.names), len(_QUANTILES)))
    for strip in strips(len(table.names), len(table.values)):
        values = table.values[:, strip]
        ordered = np.where(np.isfinite(values), values, np.nan).T.copy()
        ordered.sort(axis=1)
        knots[strip], ranks[strip] = _knots(ordered, _QUANTILES)
    return {"knots": knots, "scores": ndtri(ranks)}


def normal_scores(state: State, table: Block) -> Block:
    """The table with its numeric columns mapped. Levels and missing values stay as they are."""
    values = _interpolate(np.ascontiguousarray(table.values), state["knots"], state["scores"])
    categorical = [table.names.index(name) for name in table.levels]
    values[:, categorical] = table.values[:, categorical]
    return replace(table, values=values)


@compiled
def _knots(ordered: Floats, quantiles: Floats) -> tuple[Floats, Floats]:
    knots = np.zeros((len(ordered), len(quantiles)))
    ranks = np.full(knots.shape, 0.5)
    for column in range(len(ordered)):
        row = ordered[column]
        n = len(row)
        while n and np.isnan(row[n - 1]):
            n -= 1
        first = last = -1
        for k in range(len(quantiles) if n else 0):
            position = round(quantiles[k] * (n - 1))
            if position > last:
                first = last = position
                while first > 0 and row[first - 1] == row[position]:
                    first -= 1
                while last < n - 1 and row[last + 1] == row[position]:
                    last += 1
            knots[column, k] = row[position]
            ranks[column, k] = (first + last + 1) / (2 * n)
    return knots, ranks


@compiled
def _interpolate(values: Floats, knots: Floats, scores: Floats) -> Floats:
    mapped = np.empty_like(values)
    n_knots = knots.shape[1]
    for start in range(0, values.shape[1], 64):  # A strip's knots stay in the cache.
        for row in range(len(values)):
            for column in range(start, min(start + 64, values.shape[1])):
                value = values[row, column]
                above = 0
                for k in range(n_knots):
                    above += knots[column, k] <= value
                if not np.isfinite(value):
                    mapped[row, column] = np.nan
                elif above == 0 or above == n_knots:
                    mapped[row, column] = scores[column, min(above, n_knots - 1)]
                else:
                    low, high = scores[column, above - 1], scores[column, above]
                    share = (value - knots[column, above - 1]) / (knots[column, above] - knots[column, above - 1])
                    mapped[row, column] = low + share * (high - low)
    return mapped
