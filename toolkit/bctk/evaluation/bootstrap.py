"""95% intervals from resampling patients, widened for what cross-validation adds.

A patient is drawn with her predictions from every repeat, so repeats never pass for more patients. That alone
is too narrow for cross-validation: two patients each train the model that scores the other, and a bootstrap
of fixed predictions sees only one of those two effects. `widened` adds the other.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from bctk.arrays import Floats
from bctk.evaluation.held_out import HeldOut, Pass

RESAMPLES = 1000
Z = float(ndtri(0.975))
_WEIGHTS_AT_ONCE = 1 << 18  # Few enough to stay in the processor's cache.

Key = TypeVar("Key", bound=Hashable)


class Estimate(NamedTuple):
    """A value and its 95% interval. What is undefined is NaN."""

    value: float
    low: float = np.nan
    high: float = np.nan


class Spread(NamedTuple):
    """A value and its standard error, which `widening` has already multiplied."""

    value: float
    error: float
    widening: float = 1.0

    def unbounded(self) -> Estimate:
        return Estimate(self.value, self.value - Z * self.error, self.value + Z * self.error)

    def bounded(self, patients: float, top: float = 1) -> Estimate:
        """Wilson's interval for a value from 0 to `top`, at the sample size that gives this standard error.

        `patients` is the smallest group that the value rests on. A perfect score never varies between
        resamples, so there it stands in for the sample size.
        """
        share = float(np.clip(self.value / top, 0, 1))
        if np.isnan(share + self.error) or patients < 2:
            return Estimate(self.value)
        size = patients
        if min(share, 1 - share) > 1e-6:
            # As in a t-test, an error that few patients estimated is itself uncertain.
            error = self.error / top * float(stdtrit(patients - 1, 0.975)) / Z
            size = share * (1 - share) / max(error**2, 1e-30)
        low, high = wilson(share, size)
        return Estimate(self.value, min(top * low, self.value), max(top * high, self.value))

    def p_value(self) -> float:
        """Two-sided, against a true value of zero."""
        if self.error == 0:
            return float(self.value == 0)
        return float(2 * ndtr(-abs(self.value) / self.error))


def wilson(share: float, size: float) -> tuple[float, float]:
    """Wilson's 95% interval for a share of so many patients."""
    pull = Z**2 / size
    reach = (pull * share * (1 - share) + pull**2 / 4) ** 0.5
    return max((share + pull / 2 - reach) / (1 + pull), 0), min((share + pull / 2 + reach) / (1 + pull), 1)


def resample(
    held_out: HeldOut, statistics: Callable[[Pass, Floats], Mapping[Key, Floats]], seed: int
) -> dict[Key, Floats]:
    """Each statistic as repeats × (1 + resamples); the first column is the cohort as it is.

    The same patients and seed give the same resamples, which pairs the runs of a comparison.
    """
    batches = [
        [statistics(one, weights[one.patients]) for one in held_out.passes]
        for weights in _weights(len(held_out.truth), seed)
    ]
    return {key: np.hstack([[repeat[key] for repeat in batch] for batch in batches]) for key in batches[0][0]}


def _weights(n_patients: int, seed: int) -> Iterator[Floats]:
    random = np.random.default_rng(seed)
    step = max(_WEIGHTS_AT_ONCE // n_patients, 100)
    for start in range(0, RESAMPLES + 1, step):
        width = min(step, RESAMPLES + 1 - start)
        drawn = random.integers(n_patients, size=(n_patients, width)) * width + np.arange(width)
        weights = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(np.float32)
        if start == 0:
            weights[:, 0] = 1
        yield weights


def spread(draws: Floats, n_folds: int) -> Spread:
    """The mean over repeats of one statistic from `resample`, and its standard error."""
    draws = draws[~np.isnan(draws[:, 0])]
    if not len(draws):
        return Spread(np.nan, np.nan)
    value = float(draws[:, 0].mean())
    usable = draws[:, 1:][:, ~np.isnan(draws[:, 1:]).any(axis=0)]
    if usable.shape[1] < 2:
        return Spread(value, np.nan)
    return widened(value, np.atleast_2d(np.cov(usable)), n_folds)


def widened(value: float, covariance: Floats, n_folds: int) -> Spread:
    """The standard error of a mean over repeats, from their repeats × repeats sampling covariance.

    The variance that a bootstrap misses equals the part of its own that comes from noise in the fitted
    models, so it is at most doubled. Repeats measure that part: each leaves another 1/k of the patients out
    of training, which changes a model by 1/(k − 1) of its noise. One repeat cannot tell, and gets the most.
    """
    repeats, variance = len(covariance), max(float(covariance.mean()), 0)
    if n_folds == 1 or variance == 0:
        return Spread(value, variance**0.5)
    missed = variance
    if repeats > 1:
        between_repeats = max(float(covariance.diagonal().mean()) - variance, 0) * repeats / (repeats - 1)
        missed = min((n_folds - 1) * between_repeats, variance)
    return Spread(value, (variance + missed) ** 0.5, (1 + missed / variance) ** 0.5)
