"""The metrics of predicted classes, each under many weightings of the patients."""

import numpy as np
from scipy.special import expit, logit

from bctk.arrays import Bools, Floats
from bctk.evaluation.held_out import HeldOut, Pass
from bctk.evaluation.ranking import auc_and_ap, ratio

Name = tuple[str, int | None]
"""A metric, and the class that it is about, if one."""

_SUREST = 1e-6  # A probability of 0 or 1 has no logit.


def class_metrics(one: Pass, weights: Floats, held_out: HeldOut) -> dict[Name, Floats]:
    """Every metric of one pass. Means over classes cover those that `held_out` can score."""
    present = np.flatnonzero(held_out.counts).tolist()
    ranked = held_out.ranked or present
    n_patients, n_classes = one.scores.shape
    is_class, is_called = (codes[:, None] == np.arange(n_classes) for codes in (one.truth, one.called))
    errors = (one.scores - is_class) ** 2
    exact = weights.astype(float)
    total = exact.sum(axis=0)
    cases, calls, hits, briers = (part.T @ exact for part in (is_class, is_called, is_class & is_called, errors))

    found: dict[Name, Floats] = {}
    for code in range(n_classes):
        case, scores = is_class[:, code], one.scores[:, code]
        found["auc", code], found["ap", code] = auc_and_ap(case, scores, weights, groups=one.groups)
        found["sensitivity", code] = ratio(hits[code], cases[code])
        rightly_passed = total - cases[code] - calls[code] + hits[code]
        found["specificity", code] = ratio(rightly_passed, total - cases[code])
        found["precision", code] = ratio(hits[code], calls[code])
        found["npv", code] = ratio(rightly_passed, total - calls[code])
        found["f1", code] = ratio(2 * hits[code], cases[code] + calls[code])
        found["brier", code] = ratio(briers[code], total)
        found["calibration_slope", code], found["calibration_intercept", code] = _calibration(case, scores, exact)

    def mean(metric: str, codes: list[int] = present) -> Floats:
        values: Floats = np.mean([found[metric, code] for code in codes], axis=0)
        return values

    def weighted(metric: str) -> Floats:
        return ratio(np.sum([found[metric, code] * cases[code] for code in ranked], axis=0), cases[ranked].sum(axis=0))

    rows = np.repeat(np.arange(n_patients), n_classes)
    auc_pooled, ap_pooled = auc_and_ap(is_class.ravel(), one.scores.ravel(), weights, rows, one.groups)
    overall = {
        "auc_macro": mean("auc", ranked),
        "auc_weighted": weighted("auc"),
        "auc_pooled": auc_pooled,
        "ap_macro": mean("ap", ranked),
        "ap_weighted": weighted("ap"),
        "ap_pooled": ap_pooled,
        "accuracy": ratio(hits.sum(axis=0), total),
        "balanced_accuracy": mean("sensitivity"),
        "specificity_macro": mean("specificity"),
        "f1_macro": mean("f1"),
        "brier": found["brier", 1] if n_classes == 2 else ratio(briers.sum(axis=0), total),
        "calibration_slope": mean("calibration_slope"),
    }
    return {(metric, None): values for metric, values in overall.items()} | found


def _calibration(case: Bools, probabilities: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The slope of the outcome on the predicted log-odds, and the intercept when that slope is held at 1."""
    log_odds = logit(np.clip(probabilities, _SUREST, 1 - _SUREST))
    slope = intercept = np.full(weights.shape[1], np.nan)
    if case.any() and not case.all():
        ones = np.ones((len(case), 1))
        intercept = _logistic(ones, log_odds, case, weights)[0]
        # Without overlap between cases and controls the slope is infinite.
        if log_odds[case].min() < log_odds[~case].max() and log_odds[~case].min() < log_odds[case].max():
            scale = log_odds.std()
            design = np.column_stack([ones, (log_odds - log_odds.mean()) / scale])
            slope = _logistic(design, np.zeros(len(case)), case, weights)[1] / scale
    return slope, intercept


def _logistic(design: Floats, offset: Floats, case: Bools, weights: Floats) -> Floats:
    """Coefficients × weightings: exact for the cohort as it is, and one Newton step from there for a resample."""
    coefficients = np.zeros(design.shape[1])
    for _ in range(100):
        fitted = expit(design @ coefficients + offset)
        information = (design.T * fitted * (1 - fitted)) @ design
        influence = np.linalg.solve(information, design.T * (case - fitted))
        step = influence.sum(axis=1)
        if (length := np.abs(step).max()) < 1e-9:
            estimates: Floats = coefficients[:, None] + influence @ weights
            return estimates
        coefficients += step / max(length, 1)  # Full steps overshoot when predictions are near 0 or 1.
    return np.full((len(coefficients), weights.shape[1]), np.nan)
