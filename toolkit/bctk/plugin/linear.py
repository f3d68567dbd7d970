"""Penalised linear models along a path of penalties, with scikit-learn's objectives and its meaning of C."""

from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, TypeAlias

import numpy as np
import pandas as pd
from scipy.optimize import Bounds, minimize
from scipy.special import expit

from bctk.arrays import Floats
from bctk.plugin.contracts import Section
from bctk.plugin.features import Features
from bctk.plugin.state import State
from bctk.plugin.strips import Centred, by_columns, product, total_variance
from bctk.plugin.tabular import Problem, Setting, TabularModeller
from bctk.plugin.target import Target

Loss: TypeAlias = Callable[[Floats, Floats], tuple[Floats, Floats]]
"""From patients × outputs scores and 0/1 truths to each patient's loss and its gradient."""

_PRECISION = {"ftol": 1e-10, "gtol": 1e-5, "maxiter": 2000}
_NEW_COLUMNS = 100


def log_loss(scores: Floats, truth: Floats) -> tuple[Floats, Floats]:
    """Binomial for one output, multinomial for several."""
    if scores.shape[1] == 1:
        return (np.logaddexp(0, scores) - truth * scores)[:, 0], expit(scores) - truth
    shifted = scores - scores.max(axis=1, keepdims=True)
    odds = np.exp(shifted)
    totals = odds.sum(axis=1)
    return np.log(totals) - (truth * shifted).sum(axis=1), odds / totals[:, None] - truth


def squared_hinge(scores: Floats, truth: Floats) -> tuple[Floats, Floats]:
    """Each class against the rest."""
    signs = 2 * truth - 1
    shortfall = np.maximum(1 - signs * scores, 0)
    return (shortfall**2).sum(axis=1), -2 * signs * shortfall


def linear_path(problem: Problem, loss: Loss, costs: Sequence[float], l1_ratio: float = 0.0) -> Iterator[State]:
    """For each C, minimise C Σ weight × loss + l1_ratio |w|₁ + (1 − l1_ratio) |w|²/2. Intercepts are free."""
    means = problem.x.mean(axis=0, dtype=np.float64)
    truth, weights = _truth(problem), problem.weights

    def objective(scores: Floats) -> tuple[float, Floats]:
        losses, gradient = loss(scores, truth)
        return float(weights @ losses), gradient * weights[:, None]

    solve = _sparse_path if l1_ratio else _ridge_path
    for coefficients, centre in solve(Centred(problem.x, means), truth.shape[1], objective, costs, l1_ratio):
        yield {"coefficients": coefficients, "means": means, "intercepts": centre - means @ coefficients}


def linear_scores(model: State, x: Floats) -> Floats:
    scores: Floats = product(x, model["coefficients"]) + model["intercepts"]
    return scores


def ridge_costs(x: Floats) -> Floats:
    """Values of C, from one that lets scores barely vary to one that hardly penalises."""
    return _ladder(0.1 / max(total_variance(x), 1e-3), 2.0)


def sparse_costs(problem: Problem, l1_ratio: float) -> Floats:
    """Values of C for the log loss, from just above the one at which the first column enters."""
    truth, weights = _truth(problem), problem.weights
    residuals = (truth - np.average(truth, axis=0, weights=weights)) * weights[:, None]
    slopes = by_columns(lambda part: part.T @ residuals, problem.x)
    entry = l1_ratio / max(float(np.abs(slopes).max()), 1e-3)
    return _ladder(max(1.7 * entry, ridge_costs(problem.x)[0]), 1.4)


def _ladder(first: float, factor: float) -> Floats:
    costs: Floats = first * factor ** np.arange(40)
    return costs[costs <= max(100, first)]


def _truth(problem: Problem) -> Floats:
    truth: Floats = np.eye(problem.n_classes)[problem.labels]
    return truth[:, 1:] if problem.n_classes == 2 else truth


_Objective: TypeAlias = Callable[[Floats], tuple[float, Floats]]


def _ridge_path(
    x: Centred, n_outputs: int, objective: _Objective, costs: Sequence[float], _: float
) -> Iterator[tuple[Floats, Floats]]:
    # On principal components there are never more unknowns than patients, and scaling them makes L-BFGS quick.
    n_patients, (energies, vectors) = len(x.x), x.components()
    real = energies > max(energies[-1], 1) * 1e-10
    energies, vectors = energies[real], vectors[:, real]
    design = np.column_stack([np.ones(n_patients), vectors * np.sqrt(energies) if x.wide else x.columns() @ vectors])
    solution = np.zeros((design.shape[1], n_outputs))

    def scaled(flat: Floats, scales: Floats, penalties: Floats) -> tuple[float, Floats]:
        values = flat.reshape(-1, n_outputs) * scales
        total, gradient = objective(design @ values)
        pull = penalties * values
        return total + np.vdot(pull, values) / 2, ((design.T @ gradient + pull) * scales).ravel()

    for cost in costs:
        penalties = np.append(0, np.full(len(energies), 1 / cost))[:, None]
        scales = (0.2 * np.append(n_patients, energies)[:, None] + penalties) ** -0.5
        start = (solution / scales).ravel()
        found = minimize(scaled, start, (scales, penalties), jac=True, method="L-BFGS-B", options=_PRECISION)
        solution = found.x.reshape(-1, n_outputs) * scales
        centre, rotated = solution[0], solution[1:]
        yield x.project(vectors @ (rotated / np.sqrt(energies)[:, None])) if x.wide else vectors @ rotated, centre


def _sparse_path(
    x: Centred, n_outputs: int, objective: _Objective, costs: Sequence[float], l1_ratio: float
) -> Iterator[tuple[Floats, Floats]]:
    # Only a working set of coefficients is solved for, each held to its sign, which makes the lasso term smooth.
    # Those whose gradient would move them off zero then join it, until there are none.
    coefficients = np.zeros((len(x.means), n_outputs))
    centre: Floats = np.zeros(n_outputs)
    for cost in costs:
        lasso, ridge = l1_ratio / cost, (1 - l1_ratio) / cost
        for sweep in range(100):
            columns = np.flatnonzero(coefficients.any(axis=1))
            gradient = x.project(objective(x.columns(columns) @ coefficients[columns] + centre)[1])
            excess = np.where(coefficients == 0, np.abs(gradient) - lasso * 1.001, 0).ravel()
            entering = np.flatnonzero(excess > 0)
            if sweep and not len(entering):
                break
            entering = entering[np.argsort(-excess[entering], kind="stable")[: _NEW_COLUMNS * (sweep + 1)]]
            signs = np.sign(coefficients)
            signs.flat[entering] = -np.sign(gradient.flat[entering])
            columns = np.flatnonzero(signs.any(axis=1))
            coefficients[columns], centre = _solve_signed(
                x.columns(columns), objective, coefficients[columns], centre, signs[columns], lasso, ridge
            )
        yield coefficients.copy(), centre


def _solve_signed(
    x: Floats, objective: _Objective, start: Floats, centre: Floats, signs: Floats, lasso: float, ridge: float
) -> tuple[Floats, Floats]:
    free, n_outputs = signs != 0, len(centre)
    curvature = 0.2 * np.einsum("ij,ij->j", x, x) + ridge + 1e-6
    scales = np.append(np.full(n_outputs, (0.2 * len(x)) ** -0.5), (signs * curvature[:, None] ** -0.5)[free])

    def unpack(flat: Floats) -> tuple[Floats, Floats]:
        values, coefficients = flat * scales, np.zeros_like(start)
        coefficients[free] = values[n_outputs:]
        return coefficients, values[:n_outputs]

    def scaled(flat: Floats) -> tuple[float, Floats]:
        coefficients, intercepts = unpack(flat)
        total, gradient = objective(x @ coefficients + intercepts)
        total += np.vdot(lasso * signs + ridge / 2 * coefficients, coefficients)
        slopes = x.T @ gradient + lasso * signs + ridge * coefficients
        return total, np.append(gradient.sum(axis=0), slopes[free]) * scales

    bounds = Bounds(np.append(np.full(n_outputs, -np.inf), np.zeros(free.sum())), np.inf)
    flat = np.append(centre, start[free]) / scales
    return unpack(minimize(scaled, flat, jac=True, method="L-BFGS-B", bounds=bounds, options=_PRECISION).x)


class LinearModeller(TabularModeller):
    """A modeller that is a loss and a penalty. Its settings hold `cost`, which is C, and maybe `l1_ratio`."""

    loss: ClassVar[Loss]

    def learn(self, problem: Problem, setting: Setting) -> State:
        return next(linear_path(problem, type(self).loss, [setting["cost"]], setting.get("l1_ratio", 0)))

    def trace(self, problem: Problem, path: Sequence[Setting], x: Floats) -> Iterator[Floats]:
        models = linear_path(
            problem, type(self).loss, [setting["cost"] for setting in path], path[0].get("l1_ratio", 0)
        )
        return (linear_scores(model, x) for model in models)

    def scores(self, model: State, x: Floats) -> Floats:
        return linear_scores(model, x)

    def shap(self, model: State, x: Floats) -> Floats:
        values: Floats = (x - model["means"])[:, None, :] * model["coefficients"].T
        return values

    def importances(self, model: State) -> Floats:
        sizes: Floats = np.linalg.norm(model["coefficients"], axis=1)
        return sizes

    def describe(self, state: State, features: Features, target: Target | None) -> Sequence[Section]:
        sections = list(super().describe(state, features, target))
        if "model" not in state or target is None:
            return sections
        coefficients, sizes = state["model"]["coefficients"], self.importances(state["model"])
        classes = [name for name, count in zip(target.classes, state["counts"], strict=True) if count]
        table = pd.DataFrame(coefficients, columns=[f"for {name}" for name in classes[-coefficients.shape[1] :]])
        table.insert(0, "feature", state["inputs"]["names"])
        used = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        unit = "unit of its normal score" if self.options.scaling == "rank" else "standard deviation"
        text = (
            f"{len(used):,} of {len(sizes):,} coefficients are not zero. A number's is per "
            f"{unit}, and a level's is for having that level. They are shrunk, so they have no p-values."
        )
        return [*sections, Section("Coefficients", text, {"Coefficients": table.iloc[used].reset_index(drop=True)})]
