"""A kernel support vector machine."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field

from bctk.arrays import Floats
from bctk.errors import BctError
from bctk.plugin.state import State
from bctk.plugin.strips import total_variance
from bctk.plugin.tabular import Problem, Setting, TabularModeller, TabularOptions
from bctk.plugin.weights import ClassWeights

if TYPE_CHECKING:
    import optuna

_MAX_PATIENTS = 10_000
_COSTS = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
_WIDTHS = (1.0, 0.25, 4.0)


class SvmOptions(TabularOptions):
    kernel: Literal["rbf", "poly", "sigmoid", "linear"] = "rbf"
    """The kernel: Gaussian, polynomial, hyperbolic tangent or linear."""
    cost: float | None = Field(None, gt=0, le=1e4)
    """C, the cost of violating the margin. Left out, inner folds choose it."""
    gamma: float | None = Field(None, gt=0)
    """The kernel's coefficient. Left out, inner folds choose ¼, 1 or 4 over the columns' total variance."""
    degree: int = Field(2, ge=1, le=6)
    """The polynomial's degree."""
    class_weights: ClassWeights = "balanced"
    """Weigh classes inversely to their size (balanced) or to its root (sqrt). Probabilities are corrected after."""


class Svm(TabularModeller):
    """A kernel support vector machine, each class against the rest, with calibrated probabilities.

    The saved model holds the scaled values of the patients who are support vectors.
    """

    options: SvmOptions
    packages = ("scikit-learn",)
    recalibrates = True

    def paths(self, problem: Problem) -> Sequence[Sequence[Setting]]:
        options = self.options
        if len(problem.x) > _MAX_PATIENTS:
            raise BctError(f"svm takes up to {_MAX_PATIENTS:,} patients, not {len(problem.x):,}. Use linear-svm.")
        unit = 1 / max(total_variance(problem.x), 1e-3)
        widths = _WIDTHS[:1] if options.kernel == "linear" else _WIDTHS
        return [
            [{"gamma": gamma, "cost": cost} for cost in ([options.cost] if options.cost else _COSTS)]
            for gamma in ([options.gamma] if options.gamma else [unit * width for width in widths])
        ]

    def learn(self, problem: Problem, setting: Setting) -> State:
        gamma = setting["gamma"]
        duals, intercepts = _solve(self._kernel(problem.x, problem.x, gamma), problem, setting["cost"])
        support = duals.any(axis=1)
        return {"support": problem.x[support], "duals": duals[support], "intercepts": intercepts, "gamma": gamma}

    def trace(self, problem: Problem, path: Sequence[Setting], x: Floats) -> Iterator[Floats]:
        own, held_out = (self._kernel(rows, problem.x, path[0]["gamma"]) for rows in (problem.x, x))
        for setting in path:
            duals, intercepts = _solve(own, problem, setting["cost"])
            yield held_out @ duals + intercepts

    def scores(self, model: State, x: Floats) -> Floats:
        margins: Floats = self._kernel(x, model["support"], model["gamma"]) @ model["duals"] + model["intercepts"]
        return margins

    def _kernel(self, rows: Floats, columns: Floats, gamma: float) -> Floats:
        from sklearn.metrics.pairwise import pairwise_kernels

        kernel = self.options.kernel
        settings = {"gamma": gamma, "degree": self.options.degree, "coef0": float(kernel == "poly")}
        values: Floats = pairwise_kernels(
            rows.astype(float), columns.astype(float), kernel, filter_params=True, **settings
        )
        return values * gamma if kernel == "linear" else values

    def suggest(self, trial: "optuna.Trial") -> dict[str, Any]:
        return {
            "cost": trial.suggest_float("cost", 0.03, 100, log=True),
            "gamma": trial.suggest_float("gamma", 1e-5, 1, log=True),
            "class_weights": trial.suggest_categorical("class_weights", ["none", "balanced"]),
        }

    def method(self) -> str:
        options = self.options
        kernel = {"rbf": "Gaussian", "poly": f"degree-{options.degree} polynomial"}.get(options.kernel, options.kernel)
        chosen = self.settings_text(C=options.cost, **{} if options.kernel == "linear" else {"gamma": options.gamma})
        return f"A support vector machine had a {kernel} kernel, with {chosen}. {self.preparation()}"


def _solve(kernel: Floats, problem: Problem, cost: float) -> tuple[Floats, Floats]:
    """Patients × outputs dual coefficients, and intercepts that centre the training margins.

    The machine's own intercepts jump from fold to fold, which would spoil the calibration that they share.
    """
    from sklearn.svm import SVC

    outputs = [1] if problem.n_classes == 2 else range(problem.n_classes)
    duals = np.zeros((len(kernel), len(outputs)))
    for column, label in enumerate(outputs):
        machine = SVC(C=cost, kernel="precomputed").fit(kernel, problem.labels == label, sample_weight=problem.weights)
        duals[machine.support_, column] = machine.dual_coef_[0]
    return duals, -kernel.mean(axis=0) @ duals
