"""Intraclass correlation of single ratings, with 95% intervals (McGraw and Wong's formulas)."""

import numpy as np
from scipy.stats import f

from bctk.arrays import Floats

_UPPER = 0.975


def intraclass_correlation(ratings: Floats, same_raters: bool) -> tuple[Floats, Floats, Floats]:
    """The estimate and its bounds for each feature of lesions × raters × features.

    With `same_raters` it is ICC(2,1), absolute agreement; otherwise ICC(1,1). A lesion counts only where all its
    ratings are known. A feature that is constant, or known for fewer than three lesions, gets NaN.
    """
    known = np.isfinite(ratings).all(axis=1, keepdims=True)
    n, k = known.sum(axis=(0, 1)), ratings.shape[1]
    with np.errstate(divide="ignore", invalid="ignore"):
        values = np.where(known, ratings, 0)
        grand = values.sum(axis=(0, 1)) / (n * k)
        centred = np.where(known, values - grand, 0)
        by_lesion, by_rater = centred.mean(axis=1, keepdims=True), centred.sum(axis=0) / n
        between = k * (by_lesion**2).sum(axis=(0, 1)) / (n - 1)
        within = ((centred - by_lesion) ** 2).sum(axis=(0, 1)) / (n * (k - 1))
        if same_raters:
            raters = n * (by_rater**2).sum(axis=0) / (k - 1)
            error = (np.where(known, centred - by_lesion - by_rater, 0) ** 2).sum(axis=(0, 1)) / ((n - 1) * (k - 1))
            noise = (k * raters + (k * n - k - n) * error) / n
            estimate = (between - error) / (between + noise)
            a, b = k * estimate * raters, (n * (1 + (k - 1) * estimate) - k * estimate) * error
            freedom = (a + b) ** 2 / (a**2 / (k - 1) + b**2 / ((n - 1) * (k - 1)))
        else:
            error, noise, freedom = within, (k - 1) * within, n * (k - 1)
        scaled = between * [np.ones(len(n)), 1 / f.ppf(_UPPER, n - 1, freedom), f.ppf(_UPPER, freedom, n - 1)]
        found = np.where(within <= 1e-24 * between, 1.0, (scaled - error) / (scaled + noise))
    varies = between + within > (1e-12 * grand) ** 2  # More than rounding.
    icc, low, high = np.where((n >= 3) & varies, found, np.nan)
    return icc, low, high
