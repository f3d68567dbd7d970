"""What the figures of predicted classes draw. Every repeat's predictions count alike."""

from typing import NamedTuple

import numpy as np

from bctk.arrays import Bools, Floats
from bctk.evaluation.bootstrap import wilson
from bctk.evaluation.held_out import HeldOut

_PATIENTS_PER_BIN = 20


def one_against_rest(held_out: HeldOut, code: int) -> tuple[Bools, Floats]:
    """Who is of this class, and the probability given to it, with the repeats end to end."""
    passes = held_out.passes
    return np.hstack([one.truth == code for one in passes]), np.hstack([one.scores[:, code] for one in passes])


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
