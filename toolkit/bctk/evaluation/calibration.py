"""Turns scores into probabilities, and chooses a threshold, from inner folds' held-out predictions."""

from typing import Literal

import numpy as np
from scipy.special import log_softmax, softmax

from bctk.arrays import Floats, Ints
from bctk.plugin.state import State

_TINY = 1e-12
# A slope is never negative: a model that did worse than chance on a few patients has not learned the reverse.
_LEAST_SLOPE = 0.02


def fit_calibration(method: Literal["sigmoid", "isotonic"], probabilities: Floats, truth: Ints) -> State:
    n_classes = probabilities.shape[1]
    members = np.eye(n_classes)[truth]
    if method == "isotonic":
        from sklearn.isotonic import IsotonicRegression

        curves = [IsotonicRegression().fit(probabilities[:, k], members[:, k]) for k in range(n_classes)]
        return {"x": [curve.X_thresholds_ for curve in curves], "y": [curve.y_thresholds_ for curve in curves]}

    from scipy.optimize import minimize

    # Platt's softened labels, for any number of classes, keep the slope finite when the classes separate.
    wanted = (members * members.sum(axis=0) + 1) / (members.sum(axis=0)[truth, None] + n_classes)
    logits = _logits(probabilities)

    def loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        fitted = log_softmax(parameters[0] * logits + parameters[1:], axis=1)
        error = np.exp(fitted) - wanted
        return -(wanted * fitted).sum(), np.array([(error * logits).sum(), *error.sum(axis=0)])

    bounds = [(_LEAST_SLOPE, None), *[(None, None)] * n_classes]
    best = minimize(loss_and_gradient, [1.0, *np.zeros(n_classes)], jac=True, bounds=bounds).x
    return {"slope": float(best[0]), "offsets": best[1:]}


def calibrate(calibration: State, probabilities: Floats) -> Floats:
    if "slope" in calibration:
        return np.asarray(softmax(calibration["slope"] * _logits(probabilities) + calibration["offsets"], axis=1))
    curves = zip(probabilities.T, calibration["x"], calibration["y"], strict=True)
    # A trace of the raw output keeps the order within each flat step.
    raised = np.column_stack([np.interp(*curve) for curve in curves]) + 1e-3 * probabilities
    return np.asarray(raised / raised.sum(axis=1, keepdims=True))


def _logits(probabilities: Floats) -> Floats:
    return np.asarray(np.log(np.maximum(probabilities, _TINY, dtype=float)))


def choose_threshold(rule: str, risk: Floats, event: Ints) -> float:
    """The least probability that is called an event, midway between two observed ones."""
    values, codes = np.unique(risk, return_inverse=True)
    hits, alarms = (np.cumsum(np.bincount(codes, event == side)[::-1])[::-1] for side in (1, 0))
    hits, alarms = np.append(hits, 0), np.append(alarms, 0)
    sensitivity, specificity = hits / hits[0], 1 - alarms / alarms[0]
    name, _, least = rule.partition("=")
    if name == "sensitivity":
        merit = np.where(sensitivity >= float(least), specificity + _TINY * sensitivity, -1)
    elif name == "specificity":
        merit = np.where(specificity >= float(least), sensitivity + _TINY * specificity, -1)
    else:
        merit = 2 * hits / (hits + alarms + hits[0]) if name == "f1" else sensitivity + specificity
    return float(np.array([0, *(values[:-1] + values[1:]) / 2, 1 + _TINY])[merit.argmax()])
