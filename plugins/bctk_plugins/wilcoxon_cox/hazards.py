"""A Cox model for each gene by itself, with Efron's ties; many genes take each Newton step together."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from bctk.arrays import Array, Bools, Floats, Ints
from bctk.imaging.compiled import compiled
from bctk.plugin.survival import RiskSets

_GENES_AT_ONCE = 128
_MOST_STEPS = 60
# These three are per standard deviation of the gene.
_TOLERANCE = 1e-8
_LONGEST_STEP = 2.0
_LEAST_INFORMATION = 1e-7


class CoxFits(NamedTuple):
    """One value per gene; NaN where the likelihood has no maximum."""

    coefficient: Floats
    """The log hazard ratio per unit."""
    error: Floats
    p: Floats
    """Wald's."""


def univariate_cox(values: Floats, rows: Ints, genes: Ints, follow_up: RiskSets) -> CoxFits:
    """Fit these genes of `values`, patients × genes, on the patients at `rows` who have a value."""
    rows, values = rows[follow_up.order], np.ascontiguousarray(values)
    coefficient, error = np.empty((2, len(genes)))
    for start in range(0, len(genes), _GENES_AT_ONCE):
        part = slice(start, start + _GENES_AT_ONCE)
        x, known, scale = _standardise(values, rows, genes[part])
        coefficient[part], error[part] = _maximise(x, known, follow_up) / scale
    return CoxFits(coefficient, error, 2 * ndtr(-np.abs(coefficient / error)))


def _maximise(x: Floats, known: Floats, follow_up: RiskSets) -> Floats:
    """Coefficients and standard errors. The score only falls, so its sign brackets the maximum."""
    fits = np.full((2, x.shape[1]), np.nan)
    genes = np.arange(x.shape[1])
    beta, low, high = np.zeros(len(genes)), np.full(len(genes), -np.inf), np.full(len(genes), np.inf)
    hazards = known
    running = np.ones(len(genes), np.bool_)
    with np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            score, information = _derivatives(x, known, hazards, follow_up.events, follow_up.closes)
            step = score / information
            settled = running & (np.abs(step) < _TOLERANCE)
            # A likelihood that rises for ever also stops moving, but is flat there.
            found = settled & (information > _LEAST_INFORMATION)
            fits[:, genes[found]] = (beta + step)[found], information[found] ** -0.5
            running &= ~settled & np.isfinite(step)
            if not running.any():
                break
            low, high = np.where(score > 0, beta, low), np.where(score < 0, beta, high)
            beta = beta + np.copysign(np.minimum(np.abs(step), _LONGEST_STEP), score)
            beta = np.where((low < beta) & (beta < high), beta, (low + high) / 2)
            if running.mean() < 0.5:
                x, known = x.compress(running, axis=1), known.compress(running, axis=1)
                genes, beta, low, high = genes[running], beta[running], low[running], high[running]
                running = running[running]
            hazards = x * beta
            np.exp(hazards, out=hazards)
    return fits


@compiled
def _standardise(values: Floats, rows: Ints, genes: Ints) -> tuple[Array, Array, Array]:
    """Patients × genes z-scores (0 where missing), 1 where known, and each gene's standard deviation."""
    x, known = np.empty((len(rows), len(genes))), np.empty((len(rows), len(genes)))
    counts, mean, scale = np.zeros(len(genes)), np.zeros(len(genes)), np.zeros(len(genes))
    low, high = np.full(len(genes), np.inf), np.full(len(genes), -np.inf)
    for i in range(len(rows)):
        for g in range(len(genes)):
            x[i, g] = values[rows[i], genes[g]]
    for i in range(len(rows)):
        for g in range(len(genes)):
            finite = abs(x[i, g]) < np.inf
            low[g] = x[i, g] if finite and x[i, g] < low[g] else low[g]
            high[g] = x[i, g] if finite and x[i, g] > high[g] else high[g]
            known[i, g] = 1.0 if finite else 0.0
            x[i, g] = x[i, g] if finite else 0.0
        for g in range(len(genes)):
            counts[g] += known[i, g]
            mean[g] += x[i, g]
    mean /= np.maximum(counts, 1)
    for i in range(len(rows)):
        for g in range(len(genes)):
            x[i, g] = (x[i, g] - mean[g]) * known[i, g]
            scale[g] += x[i, g] * x[i, g]
    scale = np.where(high > low, np.sqrt(scale / np.maximum(counts, 1)), np.inf)
    inverse = 1 / scale
    for i in range(len(rows)):
        for g in range(len(genes)):
            x[i, g] *= inverse[g]
    return x, known, scale


@compiled
def _derivatives(x: Floats, known: Floats, hazards: Floats, events: Bools, closes: Bools) -> tuple[Array, Array]:
    """Each gene's score and observed information."""
    n = x.shape[1]
    score, information = np.zeros(n), np.zeros(n)
    # Sums of hazard × 1, x and x²: over all who are at risk, and over those with an event at this time.
    s0, s1, s2 = np.zeros(n), np.zeros(n), np.zeros(n)
    e0, e1, e2, deaths = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
    n_tied = 0
    for i in range(len(x)):
        for g in range(n):
            hazard = hazards[i, g] * known[i, g]
            s0[g] += hazard
            s1[g] += hazard * x[i, g]
            s2[g] += hazard * x[i, g] * x[i, g]
        if events[i]:
            n_tied += 1
            for g in range(n):
                hazard = hazards[i, g] * known[i, g]
                e0[g] += hazard
                e1[g] += hazard * x[i, g]
                e2[g] += hazard * x[i, g] * x[i, g]
            for g in range(n):
                deaths[g] += known[i, g]
                score[g] += x[i, g]
        if closes[i] and n_tied:
            for gone in range(n_tied):
                for g in range(n):
                    share = gone / deaths[g]
                    inverse = 1 / (s0[g] - share * e0[g])
                    mean = (s1[g] - share * e1[g]) * inverse
                    variance = (s2[g] - share * e2[g]) * inverse - mean * mean
                    score[g] -= mean if gone < deaths[g] else 0.0
                    information[g] += variance if gone < deaths[g] else 0.0
            e0[:], e1[:], e2[:], deaths[:] = 0, 0, 0, 0
            n_tied = 0
    return score, information
