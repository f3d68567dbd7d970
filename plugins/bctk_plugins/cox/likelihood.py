"""Cox's partial likelihood with Efron's ties, and its maximum under an elastic-net penalty."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.optimize import Bounds, minimize

from bctk.arrays import Floats
from bctk.plugin.strips import Centred
from bctk.plugin.survival import RiskSets

# Columns that join the lasso's working set at one time.
_JOINING = 200


class PartialLikelihood:
    """Minus the log partial likelihood per patient, as a function of the patients' log hazards."""

    def __init__(self, follow_up: RiskSets) -> None:
        self.order, self.events = follow_up.order, follow_up.events
        self.last = np.flatnonzero(follow_up.closes)
        self.time = np.searchsorted(self.last, np.arange(len(self.order)))
        self.event_time = self.time[self.events]
        earlier_ties = np.arange(len(self.event_time)) - np.searchsorted(self.event_time, self.event_time)
        # Efron: the k-th of d tied events finds k/d of the tied patients' hazard already gone.
        self.gone = earlier_ties / np.bincount(self.event_time)[self.event_time]

    def _by_time(self, values: Floats) -> Floats:
        return np.bincount(self.event_time, values, len(self.last)).astype(float, copy=False)

    def __call__(self, log_hazards: Floats) -> tuple[float, Floats]:
        """The value and its gradient."""
        # The floor keeps a risk set's sum above zero where a line search overshoots.
        eta = np.maximum(log_hazards[self.order] - log_hazards.max(), -600)
        hazard = np.exp(eta)
        tied = self._by_time(hazard[self.events])[self.event_time]
        at_risk = np.cumsum(hazard)[self.last[self.event_time]] - self.gone * tied
        exposure = np.cumsum(self._by_time(1 / at_risk)[::-1])[::-1][self.time]
        exposure[self.events] -= self._by_time(self.gone / at_risk)[self.event_time]
        gradient = np.empty(len(eta))
        gradient[self.order] = (hazard * exposure - self.events) / len(eta)
        return float(np.log(at_risk).sum() - eta[self.events].sum()) / len(eta), gradient


def coefficient_path(
    x: Floats, likelihood: PartialLikelihood, penalties: Sequence[float], l1_ratio: float
) -> Iterator[Floats]:
    """The coefficients at each penalty, each fit starting from the one before."""
    doubled = Centred(x, np.zeros(x.shape[1]))
    if l1_ratio:
        return _lasso_path(doubled, likelihood, penalties, l1_ratio)
    return _ridge_path(doubled, likelihood, penalties)


def _minimise(objective: Callable[..., tuple[float, Floats]], start: Floats, *args: Any, signed: bool) -> Floats:
    limits = {"ftol": 1e-13, "gtol": 1e-7, "maxiter": 2000}
    bounds = None if signed else Bounds(0, np.inf)
    best: Floats = minimize(objective, start, args, "L-BFGS-B", jac=True, bounds=bounds, options=limits).x
    return best


def _ridge_path(x: Centred, likelihood: PartialLikelihood, penalties: Sequence[float]) -> Iterator[Floats]:
    """A ridge fit lies in the span of the patients, so it is made on principal components, however many columns."""
    squares, vectors = x.components()
    kept = squares > 1e-10 * squares[-1]
    squares, vectors = squares[kept], vectors[:, kept]
    scores = vectors * np.sqrt(squares) if x.wide else x.columns() @ vectors

    def objective(scaled: Floats, unit: Floats, penalty: float) -> tuple[float, Floats]:
        beta = scaled * unit
        loss, gradient = likelihood(scores @ beta)
        return loss + penalty / 2 * float(beta @ beta), (gradient @ scores + penalty * beta) * unit

    beta = np.zeros(len(squares))
    for penalty in penalties:
        # In these units the curvature is about the same in every direction.
        unit = (squares / len(scores) * likelihood.events.mean() + penalty) ** -0.5
        beta = _minimise(objective, beta / unit, unit, penalty, signed=True) * unit
        yield x.project(vectors @ (beta / np.sqrt(squares))) if x.wide else vectors @ beta


def _lasso_path(
    x: Centred, likelihood: PartialLikelihood, penalties: Sequence[float], l1_ratio: float
) -> Iterator[Floats]:
    """Fits a working set of columns, and adds any other whose gradient beats the penalty until none does."""

    def objective(parts: Floats, columns: Floats, l1: float, l2: float) -> tuple[float, Floats]:
        # As a positive part less a negative part, the absolute value is smooth.
        beta = np.subtract(*parts.reshape(2, -1))
        loss, gradient = likelihood(columns @ beta)
        slope = gradient @ columns + l2 * beta
        return loss + l1 * parts.sum() + l2 / 2 * float(beta @ beta), np.concatenate([l1 + slope, l1 - slope])

    beta = np.zeros(len(x.means))
    for penalty in penalties:
        l1, l2 = penalty * l1_ratio, penalty * (1 - l1_ratio)
        working, solved = np.flatnonzero(beta), False
        while True:
            excess = np.abs(x.project(likelihood(x.columns(working) @ beta[working])[1])) - l1
            excess[working] = 0
            joining = np.argsort(-excess, kind="stable")[: min(_JOINING, np.count_nonzero(excess > 1e-9))]
            if not len(joining) and (solved or not len(working)):
                break
            working, solved = np.union1d(working, joining), True
            start = np.concatenate([beta[working], -beta[working]]).clip(0)
            parts = _minimise(objective, start, x.columns(working), l1, l2, signed=False)
            beta[working] = np.subtract(*parts.reshape(2, -1))
        yield beta.copy()
