"""The metrics of predicted risk over time. A higher risk means an earlier event."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from bctk.arrays import Array, Bools, Floats, Ints
from bctk.evaluation.bootstrap import Z
from bctk.evaluation.held_out import HeldOut
from bctk.evaluation.ranking import auc_and_ap, placements, ratio

_EVENTS_AT_ONCE = 128
_FEWEST_AT_HORIZON = 5


def concordance(event: Array, duration: Floats, risk: Floats) -> float:
    """Harrell's C-index; NaN if no two patients can be compared."""
    return float(weighted_concordance(event, duration, risk, np.ones((len(event), 1), dtype=np.float32))[0])


def weighted_concordance(event: Array, duration: Floats, risk: Floats, weights: Floats) -> Floats:
    """The C-index under each column of weights. A patient censored at the time of an event outlived it."""
    order = np.lexsort((event == 0, duration))
    duration, risk, weights = duration[order], np.ravel(risk)[order], weights[order]
    events = np.flatnonzero(event[order])
    # In this order, those who outlived an event are all who follow the last event of the same time.
    outlived_from = events[duration[events].searchsorted(duration[events], "right") - 1] + 1
    passed = np.cumsum(weights, axis=0, dtype=float)
    pairs = (weights[events] * (passed[-1] - passed[outlived_from - 1])).sum(axis=0)
    lead = np.zeros(weights.shape[1])
    for start in range(0, len(events), _EVENTS_AT_ONCE):
        some, starts = events[start : start + _EVENTS_AT_ONCE], outlived_from[start : start + _EVENTS_AT_ONCE]
        later = np.arange(starts[0], len(risk))
        agreement = np.sign(risk[some, None] - risk[later]).astype(weights.dtype) * (later >= starts[:, None])
        lead += (weights[some] * (agreement @ weights[starts[0] :])).sum(axis=0, dtype=float)
    return (1 + ratio(lead, pairs)) / 2


class Curve(NamedTuple):
    """A Kaplan-Meier estimate from time zero, with Greenwood's 95% band on the log-log scale."""

    times: Floats
    survival: Floats
    low: Floats
    high: Floats

    def median(self) -> float:
        """NaN if the curve never falls to a half."""
        reached = self.times[self.survival <= 0.5 + 1e-12]
        return float(reached[0]) if len(reached) else np.nan


def at_risk(duration: Floats, times: Floats) -> Ints:
    """How many patients are still followed at each time."""
    return len(duration) - np.sort(duration).searchsorted(times)


def _events_at(event: Array, duration: Floats, times: Floats) -> Ints:
    return np.bincount(times.searchsorted(duration[event != 0]), minlength=len(times))


def kaplan_meier(event: Array, duration: Floats) -> Curve:
    times = np.unique(np.append(duration, 0))
    followed, events = at_risk(duration, times), _events_at(event, duration, times)
    survival = np.cumprod(1 - events / followed)
    with np.errstate(divide="ignore", invalid="ignore"):
        error = np.sqrt(np.cumsum(events / (followed * (followed - events)))) / -np.log(survival)
    error = np.where((survival > 0) & (survival < 1), error, 0)
    return Curve(times, survival, survival ** np.exp(Z * error), survival ** np.exp(-Z * error))


def auc_at(horizon: float, event: Array, duration: Floats, risk: Floats, weights: Floats) -> Floats:
    """The AUC of an event by the horizon against follow-up beyond it, under each column of weights.

    Each case counts for the inverse of her chance of having stayed in follow-up (Uno's estimator).
    """
    case = (event != 0) & (duration <= horizon)
    known = case | (duration > horizon)
    times, position = np.unique(duration, return_inverse=True)
    survival = np.cumprod(np.append(1, 1 - _events_at(event, duration, times) / at_risk(duration, times)))
    # The share still followed is survival times the chance of not being censored, both just before the time.
    stayed = at_risk(duration, duration) / len(duration) / survival[position]
    counts = np.where(case, 1 / stayed, 1)
    return auc_and_ap(case[known], risk[known], weights[known] * counts[known, None])[0]


def horizons(event: Array, duration: Floats) -> list[float]:
    """The times to give an AUC for: whole years where the data allow, else the quartiles of the event times.

    The unit is guessed from the longest follow-up. A wrong guess only picks other times, named as they are.
    """
    times, longest = duration[event != 0], duration.max()
    if not len(times):
        return []
    year = 365.25 if longest > 500 else 12 if longest > 36 else 1
    whole = [float(round(years * year)) for years in (1, 2, 3, 5, 10, 15, 20)]
    whole = [time for time in whole if min((times <= time).sum(), (duration > time).sum()) >= _FEWEST_AT_HORIZON]
    quartiles = {float(f"{time:.2g}") for time in np.quantile(times, [0.25, 0.5, 0.75])}
    return whole if len(whole) > 1 else sorted(time for time in quartiles if times.min() <= time < longest)


def log_rank(event: Array, duration: Floats, groups: Sequence[Array], widening: float = 1) -> float:
    """The p-value for equal survival in groups given as masks, with the statistic's standard error widened."""
    times = np.unique(duration[event != 0])
    followed = np.array([at_risk(duration[group], times) for group in groups])
    events = np.array([_events_at(event[group], duration[group], times) for group in groups])
    all_followed, all_events = followed.sum(axis=0), events.sum(axis=0)
    shares = followed / all_followed
    excess = (events - shares * all_events).sum(axis=1)
    spread = shares * all_events * (all_followed - all_events) / np.maximum(all_followed - 1, 1)
    covariance = np.diag(spread.sum(axis=1)) - spread @ shares.T
    solution, _, freedom, _ = np.linalg.lstsq(covariance[1:, 1:], excess[1:], rcond=1e-10)
    return float(chdtrc(freedom, excess[1:] @ solution / widening**2)) if freedom else np.nan


def risk_groups(held_out: HeldOut) -> dict[str, Bools]:
    """Thirds of the patients by held-out risk. Equal risks stay together, so there may be fewer groups."""
    # Ranks, since each repeat's penalty gives its risks another scale.
    risk = held_out.by_patient(lambda one: placements(one.scores[:, 0], one.scores[:, 0]))
    thirds = np.searchsorted([1 / 3, 2 / 3], placements(risk, risk))
    return {name: thirds == third for third, name in enumerate(("Low", "Middle", "High")) if third in thirds}
