"""Tracer-kinetic models, fitted to many curves at once. Times are in minutes and curves are rows.

Each model is linear in its amplitudes. One matrix product therefore scores every curve against a table of
all the shapes that the model can take, which finds the global minimum without a starting guess.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.signal import lfilter
from scipy.special import expit, exprel

from bctk.arrays import Floats

_TOFTS_KEP = np.geomspace(0.005, 20, 128)
_BRIX_KEP = (0.05, 20.0)
_BRIX_KEL = (-0.2, 1.0)
_BRIX_KEL_STARTS = (-0.2, -0.12, -0.06, -0.02, 0.02, 0.06, 0.12, 0.2, 0.3, 0.45, 0.7, 1.0)
_BRIX_STEPS = 12
# Small enough that a chunk's table of scores stays in the processor's cache.
_CHUNK = 512
_TINY = float(np.finfo(float).tiny)


class Fit(NamedTuple):
    """Each parameter's value for each curve, and each curve's sum of squared residuals."""

    parameters: dict[str, Floats]
    misfit: Floats


def parker_blood(minutes: Floats) -> Floats:
    """Parker's population input function: whole-blood concentration in mM after 0.1 mmol/kg."""
    blood: Floats = 1.050 * np.exp(-0.1685 * minutes) * expit(38.078 * (minutes - 0.483))
    for area, centre, width in ((0.809, 0.17046, 0.0563), (0.330, 0.365, 0.132)):
        blood += area / (width * np.sqrt(2 * np.pi)) * np.exp(-(((minutes - centre) / width) ** 2) / 2)
    return blood


def relative_signal(signal: Floats, baselines: int) -> Floats:
    """S / S0. Of several baseline samples the first is skipped, as it precedes the steady state."""
    s0 = signal[:, min(1, baselines - 1) : baselines].mean(axis=1, keepdims=True)
    relative: Floats = signal / np.where(s0 > 0, s0, np.nan)
    return relative


def concentration(relative: Floats, t10_s: Floats, flip_deg: float, tr_s: float, relaxivity: float) -> Floats:
    """Contrast agent in mM from a spoiled gradient echo's S / S0; NaN where no T1 gives that signal."""
    t10_s = np.where(t10_s > 0, t10_s, np.nan)[:, None]
    cosine, decay = np.cos(np.radians(flip_deg)), np.exp(-tr_s / t10_s)
    saturation = relative * ((1 - decay) / (1 - decay * cosine))
    saturation[saturation >= 1] = np.nan
    rate = -np.log((1 - saturation) / (1 - saturation * cosine)) / tr_s
    millimolar: Floats = (rate - 1 / t10_s) / relaxivity
    return millimolar


class Tofts:
    """The Tofts model for one plasma curve, which is sampled evenly and taken as linear between samples."""

    def __init__(self, minutes: Floats, plasma: Floats) -> None:
        step = minutes[1] - minutes[0]
        responses = []
        for kep in _TOFTS_KEP:
            decay, mean_decay = np.exp(-kep * step), exprel(-kep * step)
            gained = (plasma[1:] * (1 - mean_decay) + plasma[:-1] * (mean_decay - decay)) / kep
            responses.append(lfilter([1], [1, -decay], np.r_[0, gained]))
        self._minutes, self._table = minutes, np.array([plasma, *responses])

    def fit(self, minutes: Floats, curves: Floats, extended: bool) -> Fit:
        """Least squares with Ktrans ≥ 0, ve ≤ 1 and, in the extended model, vp ≥ 0."""
        position = np.interp(minutes, self._minutes, np.arange(len(self._minutes)))
        table = _between_rows(self._table.T, position).T * (minutes >= self._minutes[0])
        plasma, shapes = table[0], table[1:]
        found = _in_chunks(lambda part: _fit_tofts(part, shapes, plasma if extended else None), curves)
        ktrans, kep, vp, misfit = found
        kep = np.where(ktrans > 0, kep, np.nan)
        parameters = {"ktrans": ktrans, "kep": kep, "ve": ktrans / kep}
        return Fit(parameters | {"vp": vp} if extended else parameters, misfit)


def _fit_tofts(curves: Floats, shapes: Floats, plasma: Floats | None) -> Floats:
    """Rows of Ktrans, kep, vp and misfit."""
    if plasma is None:
        _, ktrans, kep, misfit = _best_shape(curves, shapes)
        return np.array([ktrans, kep, np.zeros_like(kep), misfit])
    # Taking the plasma term out of curves and shapes alike leaves the standard model's problem.
    weights = plasma / max(float(plasma @ plasma), _TINY)
    in_curves, in_shapes = curves @ weights, shapes @ weights
    position, ktrans, kep, misfit = _best_shape(
        curves - np.outer(in_curves, plasma), shapes - np.outer(in_shapes, plasma)
    )
    vp = in_curves - ktrans * np.interp(position, np.arange(len(shapes)), in_shapes)
    found = np.array([ktrans, kep, vp, misfit])
    found[:, vp < 0] = _fit_tofts(curves[vp < 0], shapes, None)
    return found


def _best_shape(curves: Floats, shapes: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Each curve's fractional position in the table, Ktrans, kep and misfit."""
    norms = np.maximum(np.einsum("kt,kt->k", shapes, shapes), _TINY)
    free = curves @ (shapes.T / norms)
    bounded = np.clip(free, 0, _TOFTS_KEP)
    explained = bounded * (2 * free - bounded) * norms
    peak = np.clip(explained.argmax(axis=1), 1, len(shapes) - 2)
    below, at, above = np.take_along_axis(explained, peak[:, None] + [-1, 0, 1], axis=1).T
    bend = np.maximum(2 * at - below - above, np.abs(above - below) / 2 + _TINY)
    position = peak + (above - below) / (2 * bend)

    kep = _TOFTS_KEP[0] * (_TOFTS_KEP[1] / _TOFTS_KEP[0]) ** position
    shape = _between_rows(shapes, position)
    ktrans = np.clip(_dot(curves, shape) / np.maximum(_dot(shape, shape), _TINY), 0, kep)
    residuals = curves - ktrans[:, None] * shape
    return position, ktrans, kep, _dot(residuals, residuals)


def fit_brix(minutes: Floats, enhancement: Floats) -> Fit:
    """Fit S / S0 − 1 = A·kep·(exp(−kel·t) − exp(−kep·t)) / (kep − kel), with A ≥ 0 and kep ≥ kel."""
    minutes = np.maximum(minutes, 0)
    kep, kel = np.meshgrid(np.geomspace(*_BRIX_KEP, 16), _BRIX_KEL_STARTS)
    starts = np.array([np.log(kep[kep > kel]), kel[kep > kel]])
    shapes = _brix_shape(minutes, starts)
    shapes /= np.maximum(np.linalg.norm(shapes, axis=1, keepdims=True), _TINY)
    amplitude, kep, kel, misfit = _in_chunks(
        lambda part: _refine_brix(minutes, part, starts[:, (part @ shapes.T).argmax(axis=1)]), enhancement
    )
    # Exchanging the two rates gives the same curve at another amplitude.
    fast, slow = np.maximum(kep, kel), np.minimum(kep, kel)
    rates = np.where(amplitude > 0, [fast, slow], np.nan)
    return Fit({"amplitude": amplitude * kep / fast, "kep": rates[0], "kel": rates[1]}, misfit)


def _brix_shape(minutes: Floats, rates: Floats) -> Floats:
    """The curve of amplitude 1 for each column of `rates`, which holds log kep and kel."""
    kep, kel = np.exp(rates[0])[:, None], rates[1][:, None]
    gap = np.where(np.abs(kep - kel) < 1e-9, 1e-9, kep - kel)
    shape: Floats = -kep / gap * np.exp(-kel * minutes) * np.expm1(-gap * minutes)
    return shape


def _refine_brix(minutes: Floats, curves: Floats, rates: Floats) -> Floats:
    """Levenberg-Marquardt steps on every curve's two rates at once: rows of A, kep, kel and misfit."""

    def solve(rates: Floats) -> tuple[Floats, Floats]:
        shape = _brix_shape(minutes, rates)
        amplitude = np.maximum(_dot(curves, shape), 0) / np.maximum(_dot(shape, shape), _TINY)
        return amplitude, curves - amplitude[:, None] * shape

    lowest, highest = np.array([np.log(_BRIX_KEP), _BRIX_KEL]).T[:, :, None]
    damping = np.full(len(curves), 1e-3)
    amplitude, residuals = solve(rates)
    for _ in range(_BRIX_STEPS):
        slopes = np.array([(residuals - solve(rates + nudge[:, None])[1]) / 1e-6 for nudge in 1e-6 * np.eye(2)])
        pull = np.einsum("rvt,vt->rv", slopes, residuals)
        # A rate that presses on its bound stays there, and leaves the step to the other.
        free = np.where(pull > 0, rates < highest, rates > lowest)
        pull *= free
        own = np.einsum("rvt,rvt->rv", slopes, slopes) * (1 + damping) + 1e-12
        shared = _dot(slopes[0], slopes[1]) * free.all(axis=0)
        step = (own[::-1] * pull - shared * pull[::-1]) / (own[0] * own[1] - shared**2)
        trial = np.clip(rates + step, lowest, highest)
        trial_amplitude, trial_residuals = solve(trial)
        better = _dot(trial_residuals, trial_residuals) < _dot(residuals, residuals)
        rates, amplitude = np.where(better, trial, rates), np.where(better, trial_amplitude, amplitude)
        residuals[better] = trial_residuals[better]
        damping *= np.where(better, 0.2, 10)
    return np.array([amplitude, np.exp(rates[0]), rates[1], _dot(residuals, residuals)])


def find_arrival(fit: Callable[[Floats, Floats], Fit], minutes: Floats, curve: Floats, earliest: float) -> float:
    """The time of the bolus' arrival at which a model best fits one curve: before that reaches half its peak."""

    def misfit(arrival: float) -> float:
        return float(fit(minutes - arrival, curve[None]).misfit[0])

    latest = max(minutes[np.argmax(curve >= curve.max() / 2)], earliest + 1 / 60)
    trials, step = np.linspace(earliest, latest, 16, retstep=True)
    best = min(trials, key=misfit)
    bounds = max(best - step, earliest), best + step
    return float(minimize_scalar(misfit, bounds=bounds, options={"xatol": 1e-3}).x)


def _in_chunks(fit: Callable[[Floats], Floats], curves: Floats) -> Floats:
    """Four results for each curve; NaN for a curve with a gap."""
    found = np.full((4, len(curves)), np.nan)
    complete = np.flatnonzero(np.isfinite(curves).all(axis=1))
    for start in range(0, len(complete), _CHUNK):
        rows = complete[start : start + _CHUNK]
        found[:, rows] = fit(curves[rows])
    return found


def _between_rows(table: Floats, position: Floats) -> Floats:
    row = np.minimum(position.astype(np.intp), len(table) - 2)
    lower = table[row]
    between: Floats = lower + (position - row)[:, None] * (table[row + 1] - lower)
    return between


def _dot(first: Floats, second: Floats) -> Floats:
    products: Floats = np.einsum("vt,vt->v", first, second)
    return products
