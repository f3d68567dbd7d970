"""A linear support vector machine."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic import Field

from bctk.plugin.linear import LinearModeller, ridge_costs, squared_hinge
from bctk.plugin.tabular import Problem, Setting, TabularOptions

if TYPE_CHECKING:
    import optuna


class LinearSvmOptions(TabularOptions):
    cost: float | None = Field(None, gt=0)
    """C, the cost of violating the margin, as in scikit-learn's LinearSVC. Left out, inner folds choose it."""


class LinearSvm(LinearModeller):
    """A linear support vector machine, each class against the rest, with calibrated probabilities.

    The loss is the squared hinge. It stays quick with far more genes than patients.
    """

    options: LinearSvmOptions
    packages = ("numpy", "scipy")
    loss = squared_hinge
    recalibrates = True

    def paths(self, problem: Problem) -> Sequence[Sequence[Setting]]:
        # This loss is about eight times as curved as the log loss, so the same fits come at smaller costs.
        costs = [self.options.cost] if self.options.cost else ridge_costs(problem.x) / 8
        return [[{"cost": float(cost)} for cost in costs]]

    def quick_setting(self, problem: Problem) -> Setting:
        return {"cost": 1 / problem.x.shape[1]}

    def suggest(self, trial: "optuna.Trial") -> dict[str, Any]:
        return {
            "cost": trial.suggest_float("cost", 1e-6, 10, log=True),
            "class_weights": trial.suggest_categorical("class_weights", ["none", "balanced"]),
            "scaling": trial.suggest_categorical("scaling", ["rank", "standard"]),
        }

    def method(self) -> str:
        cost = self.settings_text(C=self.options.cost)
        return f"A linear support vector machine had the squared hinge loss, with {cost}. {self.preparation()}"
