"""What the figures of predicted classes draw. Every repeat's predictions count alike."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bctk.arrays import Bools, Floats, Ints
from bctk.evaluation.bootstrap import wilson
from bctk.evaluation.held_out import HeldOut
from bctk.evaluation.ranking import mixed_groups

_PATIENTS_PER_BIN = 20
_BESIDE = 1e-10  # Either side of a step, and nearer to it than any other step.

Line = tuple[Floats, Floats]


def one_against_rest(held_out: HeldOut, code: int) -> tuple[Bools, Floats]:
    """Who is of this class, and the probability given to it, with the repeats end to end."""
    passes = held_out.passes
    return np.hstack([one.truth == code for one in passes]), np.hstack([one.scores[:, code] for one in passes])


def roc(case: Bools, scores: Floats, groups: Ints | None = None) -> Line:
    """False and true positive rates. Groups' curves are averaged by their pairs, so the area is their AUC."""
    if groups is not None:
        return _mean_line(roc, case, scores, groups, lambda own: own.sum() * (~own).sum())
    true, false = _calls(case, scores)
    return np.append(0, false / false[-1]), np.append(0, true / true[-1])


def precision_recall(case: Bools, scores: Floats, groups: Ints | None = None) -> Line:
    """Recall and precision, in steps. Groups' curves are averaged by their cases, as their AP is."""
    if groups is not None:
        return _mean_line(precision_recall, case, scores, groups, np.sum)
    true, false = _calls(case, scores)
    return np.repeat(np.append(0, true / true[-1]), 2)[1:-1], np.repeat(true / (true + false), 2)


def _calls(case: Bools, scores: Floats) -> tuple[Ints, Ints]:
    """The true and the false calls at each threshold, from the highest down."""
    levels = np.unique(-scores, return_inverse=True)[1]
    true, false = (np.bincount(levels[side], minlength=levels.max() + 1).cumsum() for side in (case, ~case))
    return true, false


def _mean_line(
    line: Callable[[Bools, Floats], Line], case: Bools, scores: Floats, groups: Ints, size: Callable[[Bools], float]
) -> Line:
    """The mean height of the groups' lines, on both sides of every step."""
    members = list(mixed_groups(case, groups))
    lines = [line(case[own], scores[own]) for own in members]
    steps = np.unique(np.hstack([x for x, _ in lines]))
    sides = np.sort(np.append(steps - _BESIDE, steps + _BESIDE))
    heights = [np.interp(sides, x, y) for x, y in lines]
    return sides.clip(0, 1), np.average(heights, axis=0, weights=[size(case[own]) for own in members])


def confusion(held_out: HeldOut) -> Floats:
    """Patients by true class (rows) and called class (columns), as a mean over repeats."""
    size = len(held_out.classes)
    counts = [np.bincount(one.truth * size + one.called, minlength=size**2) for one in held_out.passes]
    matrix: Floats = np.mean(counts, axis=0).reshape(size, size)
    return matrix


class Reliability(NamedTuple):
    """Groups of patients with like predictions: what was predicted, and what was observed, with its interval."""

    predicted: Floats
    observed: Floats
    low: Floats
    high: Floats


def reliability(case: Bools, probabilities: Floats, n_patients: int) -> Reliability:
    """Three to ten groups of equal size; equal predictions stay in one group."""
    n_bins = int(np.clip(n_patients // _PATIENTS_PER_BIN, 3, 10))
    edges = np.quantile(probabilities, np.arange(1, n_bins) / n_bins)
    _, bins, sizes = np.unique(edges.searchsorted(probabilities), return_inverse=True, return_counts=True)
    observed = np.bincount(bins, case) / sizes
    low, high = np.transpose([*map(wilson, observed, sizes * n_patients / len(case))])
    return Reliability(np.bincount(bins, probabilities) / sizes, observed, low, high)


def net_benefit(case: Bools, probabilities: Floats, thresholds: Floats) -> Floats:
    """Per patient: true calls, less false ones weighted by the odds of the threshold at which one acts."""
    true, false = (side.sum() - np.sort(probabilities[side]).searchsorted(thresholds) for side in (case, ~case))
    benefit: Floats = (true - false * thresholds / (1 - thresholds)) / len(case)
    return benefit
