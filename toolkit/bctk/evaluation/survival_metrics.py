"""The metrics of predicted risk over time. A higher risk means an earlier event."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from bctk.arrays import Array, Bools, Floats, Ints
from bctk.evaluation.bootstrap import Z
from bctk.evaluation.held_out import HeldOut, Pass
from bctk.evaluation.ranking import auc_and_ap, members_of, placements, ratio, side_sizes, weighted_mean

_EVENTS_AT_ONCE = 128
_FEWEST_AT_HORIZON = 5


def concordance(event: Array, duration: Floats, risk: Floats) -> float:
    """Harrell's C-index; NaN if no two patients can be compared."""
    return float(weighted_concordance(event, duration, risk, np.ones((len(event), 1), dtype=np.float32))[0])


def weighted_concordance(
    event: Array, duration: Floats, risk: Floats, weights: Floats, groups: Ints | None = None
) -> Floats:
    """The C-index under each column of weights. A patient censored at the time of an event outlived it."""
    parts = (_concordance(event[own], duration[own], risk[own], weights[own]) for own in _strata(groups, len(event)))
    return weighted_mean(parts, weights.shape[1])


def _strata(groups: Ints | None, n_patients: int) -> list[Ints]:
    return [np.arange(n_patients)] if groups is None else members_of(groups)


def _concordance(event: Array, duration: Floats, risk: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The C-index, and the number of pairs that it compares."""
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
    return (1 + ratio(lead, pairs)) / 2, pairs


def comparable(one: Pass) -> Bools:
    """Who is in a pair of the C-index: an event, and a patient of her group who outlived it."""
    event, paired = one.truth != 0, np.zeros(len(one.truth), dtype=bool)
    exit_order = 2 * np.unique(one.duration, return_inverse=True)[1] + ~event
    for own in _strata(one.groups, len(event)):
        exits = exit_order[own]
        paired[own] = (event[own] & (exits < exits.max())) | (exits > exits[event[own]].min(initial=exits.max()))
    return paired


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


def auc_at(
    horizon: float, event: Array, duration: Floats, risk: Floats, weights: Floats, groups: Ints | None = None
) -> Floats:
    """The AUC of an event by the horizon against follow-up beyond it, under each column of weights.

    Each case counts for the inverse of her chance of having stayed in follow-up (Uno's estimator).
    Groups each have their own chance, and are weighted by their pairs.
    """
    case = (event != 0) & (duration <= horizon)
    if groups is not None:
        parts = []
        for own in members_of(groups):
            cases, controls = side_sizes(case[own], duration[own] > horizon, weights[own])
            parts.append((auc_at(horizon, event[own], duration[own], risk[own], weights[own]), cases * controls))
        return weighted_mean(parts, weights.shape[1])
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


def log_rank(
    event: Array, duration: Floats, groups: Sequence[Array], widening: float = 1, strata: Ints | None = None
) -> float:
    """The p-value for equal survival in groups given as masks, with the statistic's standard error widened."""
    parts = [
        _excess_events(event[own], duration[own], [group[own] for group in groups])
        for own in _strata(strata, len(event))
    ]
    excess, covariance = (np.sum(terms, axis=0) for terms in zip(*parts, strict=True))
    solution, _, freedom, _ = np.linalg.lstsq(covariance[1:, 1:], excess[1:], rcond=1e-10)
    return float(chdtrc(freedom, excess[1:] @ solution / widening**2)) if freedom else np.nan


def _excess_events(event: Array, duration: Floats, groups: Sequence[Array]) -> tuple[Floats, Floats]:
    """Each group's events less those expected, and their covariance."""
    times = np.unique(duration[event != 0])
    followed = np.array([at_risk(duration[group], times) for group in groups])
    events = np.array([_events_at(event[group], duration[group], times) for group in groups])
    all_followed, all_events = followed.sum(axis=0), events.sum(axis=0)
    shares = followed / all_followed
    excess = (events - shares * all_events).sum(axis=1)
    spread = shares * all_events * (all_followed - all_events) / np.maximum(all_followed - 1, 1)
    return excess, np.diag(spread.sum(axis=1)) - spread @ shares.T


def risk_groups(held_out: HeldOut) -> dict[str, Bools]:
    """Thirds of the patients by held-out risk. Equal risks stay together, so there may be fewer groups."""
    risk = held_out.by_patient(_ranks)
    thirds = np.searchsorted([1 / 3, 2 / 3], placements(risk, risk))
    return {name: thirds == third for third, name in enumerate(("Low", "Middle", "High")) if third in thirds}


def _ranks(one: Pass) -> Floats:
    """Each repeat's penalty, and each left-out group's model, gives its risks another scale."""
    ranks = np.empty(len(one.truth))
    for own in _strata(one.groups, len(ranks)):
        ranks[own] = placements(one.scores[own, 0], one.scores[own, 0])
    return ranks
