"""A random forest."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from bctk.arrays import Floats
from bctk.plugin.state import State
from bctk.plugin.tabular import Problem, Setting, TabularModeller, TreeOptions, vote_scores

if TYPE_CHECKING:
    import optuna

_INNER_TREES = 100


class ForestOptions(TreeOptions):
    trees: int = Field(300, ge=1)
    """The number of trees."""
    min_leaf: int = Field(3, ge=1)
    """The fewest patients in a leaf."""
    column_share: float | None = Field(None, gt=0, le=1)
    """The share of columns that each split may use. Left out, √p of p columns."""
    random_splits: bool = False
    """Extremely randomised trees: all patients in every tree, and one random threshold in each column."""


class Forest(TabularModeller):
    """A random forest, with its votes calibrated on inner folds. Missing values take their own branch."""

    options: ForestOptions
    packages = ("scikit-learn",)
    keeps_missing = True
    recalibrates = True

    def learn(self, problem: Problem, setting: Setting) -> State:
        from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

        options = self.options
        forest = (ExtraTreesClassifier if options.random_splits else RandomForestClassifier)(
            n_estimators=setting.get("trees", options.trees),
            min_samples_leaf=setting.get("min_leaf", options.min_leaf),
            max_features=options.column_share or "sqrt",
            random_state=problem.seed % 2**32,
            n_jobs=self.runtime.threads,
        )
        weights = None if options.class_weights == "none" else problem.weights
        # Threads would add up the votes in any order.
        return {"forest": forest.fit(problem.x, problem.labels, sample_weight=weights).set_params(n_jobs=1)}

    def trace(self, problem: Problem, path: Sequence[Setting], x: Floats) -> Iterator[Floats]:
        return super().trace(problem, [{"trees": min(self.options.trees, _INNER_TREES)}], x)

    def quick_setting(self, problem: Problem) -> Setting:
        return {"trees": 40, "min_leaf": max(len(problem.x) // 50, 2)}

    def scores(self, model: State, x: Floats) -> Floats:
        # `predict_proba` spends far longer dispatching each tree than in it, and importance calls it for each column.
        trees, x = model["forest"].estimators_, np.ascontiguousarray(x, dtype=np.float32)
        votes = np.zeros((len(x), model["forest"].n_classes_))
        for tree in trees:
            votes += tree.tree_.predict(x)
        return vote_scores(votes / len(trees))

    def importances(self, model: State) -> Floats:
        return np.asarray(model["forest"].feature_importances_)

    def suggest(self, trial: "optuna.Trial") -> dict[str, Any]:
        return {
            "min_leaf": trial.suggest_int("min_leaf", 1, 30, log=True),
            "column_share": trial.suggest_float("column_share", 0.01, 0.5, log=True),
            "random_splits": trial.suggest_categorical("random_splits", [False, True]),
        }

    def method(self) -> str:
        options = self.options
        kind = "An ensemble of extremely randomised trees" if options.random_splits else "A random forest"
        return (
            f"{kind} had {options.trees} trees with at least {options.min_leaf} patients a leaf. {self.preparation()}"
        )
