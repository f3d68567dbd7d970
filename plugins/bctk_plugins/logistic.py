"""Penalised logistic regression."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from bctk.plugin.linear import LinearModeller, log_loss, ridge_costs, sparse_costs
from bctk.plugin.tabular import Problem, Setting, TabularOptions

if TYPE_CHECKING:
    import optuna


class LogisticOptions(TabularOptions):
    penalty: Literal["auto", "ridge", "lasso", "elastic-net"] = "auto"
    """Ridge shrinks every coefficient, lasso sets most to zero, and the elastic net does both. Auto is ridge unless
    inner folds clearly favour the elastic net."""
    l1_ratio: float = Field(0.5, gt=0, lt=1)
    """The lasso's share of the elastic net."""
    cost: float | None = Field(None, gt=0)
    """C, the inverse of the penalty's strength, as in scikit-learn. Left out, inner folds choose it."""


class Logistic(LinearModeller):
    """Logistic regression with a lasso, ridge or elastic-net penalty; multinomial for several classes."""

    options: LogisticOptions
    packages = ("numpy", "scipy")
    loss = log_loss

    def paths(self, problem: Problem) -> Sequence[Sequence[Setting]]:
        options = self.options
        ratios = {"auto": [0.0, options.l1_ratio], "ridge": [0.0], "lasso": [1.0], "elastic-net": [options.l1_ratio]}
        paths = []
        for ratio in ratios[options.penalty]:
            costs = sparse_costs(problem, ratio) if ratio else ridge_costs(problem.x)
            paths.append([{"l1_ratio": ratio, "cost": c} for c in ([options.cost] if options.cost else costs.tolist())])
        return paths

    def quick_setting(self, problem: Problem) -> Setting:
        return {"cost": 2 / problem.x.shape[1]}

    def suggest(self, trial: "optuna.Trial") -> dict[str, Any]:
        return {
            "penalty": "elastic-net",
            "l1_ratio": trial.suggest_float("l1_ratio", 0.001, 0.999, log=True),
            "cost": trial.suggest_float("cost", 1e-4, 10, log=True),
            "scaling": trial.suggest_categorical("scaling", ["rank", "standard"]),
        }

    def method(self) -> str:
        options = self.options
        net = f"an elastic-net penalty (lasso share {options.l1_ratio:g})"
        named = {"auto": f"a ridge penalty or, if inner folds favoured it, {net}", "elastic-net": net}
        penalty = named.get(options.penalty, f"a {options.penalty} penalty")
        cost = f"C = {options.cost:g}" if options.cost else "its strength chosen by log loss on three inner folds"
        return f"Logistic regression had {penalty}, with {cost}. {self.preparation()}"
