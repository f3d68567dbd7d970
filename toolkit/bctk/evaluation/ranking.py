"""How well scores put cases above controls, under many weightings of the patients at once.

Weights are patients × resamples, so the scores are sorted once for a whole bootstrap.

Where `groups` are given, only patients of one group are compared. Each group was scored by another model, and
leaving out a site with many cases lowers all that its model predicts, so scores do not compare across groups.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from bctk.arrays import Bools, Floats, Ints


def ratio(top: Floats, bottom: Floats) -> Floats:
    """NaN where there is nothing to divide by."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(bottom > 0, top / bottom, np.nan)


def members_of(groups: Ints) -> list[Ints]:
    """The positions in each group."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)


def mixed_groups(case: Bools, groups: Ints) -> Iterator[Ints]:
    """The positions in each group that has both a case and a control."""
    return (members for members in members_of(groups) if 0 < case[members].sum() < len(members))


def weighted_mean(parts: Iterable[tuple[Floats, Floats]], n_weightings: int) -> Floats:
    """The mean of (value, size) parts under each weighting. A value without size may be NaN."""
    total, sizes = np.zeros((2, n_weightings))
    for value, size in parts:
        total += np.where(size > 0, value * size, 0)
        sizes += size
    return ratio(total, sizes)


def side_sizes(case: Bools, control: Bools, weights: Floats) -> tuple[Floats, Floats]:
    """How many cases and controls there are under each weighting."""
    return weights[case].sum(axis=0, dtype=float), weights[control].sum(axis=0, dtype=float)


def placements(scores: Floats, others: Floats) -> Floats:
    """The share of `others` below each score, with ties counted as half. Their mean is an AUC."""
    ordered = np.sort(others)
    return (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")) / (2 * len(others))


def macro_auc(truth_codes: Ints, probabilities: Floats) -> float:
    """The mean one-against-rest AUC of the classes that occur; NaN if fewer than two do."""
    present = np.unique(truth_codes)
    if len(present) < 2:
        return np.nan
    sides = ((probabilities[:, code], truth_codes == code) for code in present)
    return float(np.mean([placements(scores[case], scores[~case]).mean() for scores, case in sides]))


def auc_and_ap(
    case: Bools, scores: Floats, weights: Floats, rows: Ints | None = None, groups: Ints | None = None
) -> tuple[Floats, Floats]:
    """The AUC and the average precision under each weighting. `rows` gives each score's row of `weights`."""
    if groups is not None:
        return _within_groups(case, scores, weights, np.arange(len(case)) if rows is None else rows, groups)
    order = np.argsort(-scores)
    cases, controls = order[case[order]], order[~case[order]]
    case_weights = weights[cases if rows is None else rows[cases]]
    cases_above = _running_total(case_weights)
    controls_above = _running_total(weights[controls if rows is None else rows[controls]])
    case_keys, control_keys = -scores[cases], -scores[controls]

    false_calls = controls_above[control_keys.searchsorted(case_keys, "right")]
    outranked = false_calls + controls_above[control_keys.searchsorted(case_keys, "left")]
    n_cases, n_controls = cases_above[-1].astype(float), controls_above[-1].astype(float)
    auc = 1 - ratio(_weighted_sum(case_weights, outranked), 2 * n_cases * n_controls)

    true_calls = cases_above[case_keys.searchsorted(case_keys, "right")]
    precision = true_calls / np.maximum(true_calls + false_calls, 1e-30)
    return auc, ratio(_weighted_sum(case_weights, precision), n_cases)


def _within_groups(case: Bools, scores: Floats, weights: Floats, rows: Ints, groups: Ints) -> tuple[Floats, Floats]:
    """The groups' AUCs weighted by their pairs, and their average precisions by their cases."""
    aucs, aps = [], []
    for members in mixed_groups(case, groups[rows]):
        own = weights[rows[members]]
        auc, ap = auc_and_ap(case[members], scores[members], own)
        cases, controls = side_sizes(case[members], ~case[members], own)
        aucs.append((auc, cases * controls))
        aps.append((ap, cases))
    return weighted_mean(aucs, weights.shape[1]), weighted_mean(aps, weights.shape[1])


def _running_total(weights: Floats) -> Floats:
    totals = np.zeros((len(weights) + 1, weights.shape[1]), dtype=weights.dtype)
    np.cumsum(weights, axis=0, out=totals[1:])
    return totals


def _weighted_sum(weights: Floats, values: Floats) -> Floats:
    total: Floats = np.einsum("ij,ij->j", weights, values, dtype=float)
    return total
