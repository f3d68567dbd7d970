"""Platt's scaling for any number of classes: one slope for the scores, and an intercept for each class."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from bctk.arrays import Floats, Ints
from bctk.plugin.state import State

# With no signal the best slope is zero or negative, which would erase the model's ranking or reverse it.
_LEAST_SPREAD = 0.1


def fit_platt(scores: Floats, labels: Ints) -> State:
    """Learn from held-out patients × classes scores. As Platt does, soften the labels, so that nothing is certain."""
    n, n_classes = scores.shape
    doubt = 1 / (np.bincount(labels)[labels] + 2)
    wanted = np.repeat(doubt[:, None] / (n_classes - 1), n_classes, axis=1)
    wanted[np.arange(n), labels] = 1 - doubt
    centred = scores - scores.mean(axis=1, keepdims=True)
    means = centred.mean(axis=0)
    spread = float((centred - means).std())
    spread = spread if spread > 1e-9 else 1.0
    unit = (centred - means) / spread

    def loss(parameters: Floats) -> tuple[float, Floats]:
        logs = log_softmax(parameters[0] * unit + parameters[1:], axis=1)
        errors = np.exp(logs) - wanted
        return -np.vdot(wanted, logs) / n, np.append(np.vdot(errors, unit), errors.sum(axis=0)) / n

    start = np.append(0.5, np.log(wanted.mean(axis=0)))
    bounds = [(_LEAST_SPREAD, None)] + [(None, None)] * n_classes
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    slope = best[0] / spread
    return {"slope": float(slope), "intercepts": best[1:] - slope * means, "floor": wanted.mean(axis=0) / (n + 1)}


def platt_logs(state: State, scores: Floats) -> Floats:
    """Calibrated log probabilities. One patient's worth of prevalence keeps an extreme score from certainty."""
    probabilities = softmax(state["slope"] * scores + state["intercepts"], axis=1)
    logs: Floats = np.log(probabilities * (1 - state["floor"].sum()) + state["floor"])
    return logs
