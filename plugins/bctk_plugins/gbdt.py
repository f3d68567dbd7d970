"""Gradient-boosted decision trees, on LightGBM."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import lightgbm
import numpy as np
from lightgbm.basic import LightGBMError
from pydantic import Field

from bctk.arrays import Floats
from bctk.errors import BctError
from bctk.plugin.state import State
from bctk.plugin.tabular import Problem, Setting, TabularModeller, TreeOptions

if TYPE_CHECKING:
    import optuna

_CELLS_PER_THREAD = 2_000_000
_LEAVES = (3, 10)
"""Nearly additive trees, and trees that can hold interactions."""


class GbdtOptions(TreeOptions):
    rounds: int | None = Field(None, ge=1)
    """Boosting rounds. Left out, inner folds choose them."""
    leaves: int | None = Field(None, ge=2, le=4096)
    """The most leaves in a tree. Left out, inner folds choose 3 or 10."""
    learning_rate: float = Field(0.05, ge=0.001, le=1)
    """The share of each tree's correction that is kept."""
    min_leaf: int = Field(10, ge=1)
    """The fewest patients in a leaf; never more than a tenth of the training patients."""
    column_share: float | None = Field(None, gt=0, le=1)
    """The share of columns that each tree may use. Left out, 3√p of p columns, and at least a tenth."""
    row_share: float = Field(1.0, ge=0.1, le=1)
    """The share of patients that each round learns from."""
    l2: float = Field(2.0, ge=0)
    """The ridge penalty on leaf values."""
    random_splits: bool = True
    """Try one random threshold in each column, not all: smoother, and less prone to overfit small cohorts."""


class Gbdt(TabularModeller):
    """Gradient-boosted trees (LightGBM), set for cohorts of hundreds or thousands of patients.

    Missing values take their own branch. It runs on the CPU unless --device names a GPU.
    """

    options: GbdtOptions
    packages = ("lightgbm",)
    keeps_missing = True
    recalibrates = True

    def paths(self, problem: Problem) -> Sequence[Sequence[Setting]]:
        options = self.options
        ladder = np.unique(np.ceil(1.3 ** np.arange(18) / options.learning_rate)).astype(int).tolist()
        return [
            [{"leaves": leaves, "rounds": rounds} for rounds in ([options.rounds] if options.rounds else ladder)]
            for leaves in ([options.leaves] if options.leaves else _LEAVES)
        ]

    def quick_setting(self, problem: Problem) -> Setting:
        return {"leaves": 4, "rounds": 60}

    def learn(self, problem: Problem, setting: Setting) -> State:
        booster = next(self._boost(problem, [setting]))
        # Through text, the booster drops its training data and is exactly what a saved model loads.
        return {"booster": lightgbm.Booster(model_str=booster.model_to_string())}

    def trace(self, problem: Problem, path: Sequence[Setting], x: Floats) -> Iterator[Floats]:
        scores: Any = 0.0
        done = 0
        for booster in self._boost(problem, path):
            if booster.current_iteration() > done:
                scores = scores + self._predict(booster, x, start_iteration=done, raw_score=True)
                done = booster.current_iteration()
            yield scores

    def scores(self, model: State, x: Floats) -> Floats:
        return self._predict(model["booster"], x, raw_score=True)

    def shap(self, model: State, x: Floats) -> Floats:
        return self._predict(model["booster"], x, pred_contrib=True).reshape(len(x), -1, x.shape[1] + 1)[:, :, :-1]

    def importances(self, model: State) -> Floats:
        return np.asarray(model["booster"].feature_importance("gain"))

    def parameters(self, problem: Problem, leaves: int) -> dict[str, Any]:
        """What LightGBM is given."""
        options = self.options
        n, p = problem.x.shape
        binary = problem.n_classes == 2
        return {
            "objective": "binary" if binary else "multiclass",
            "num_class": 1 if binary else problem.n_classes,
            "num_leaves": leaves,
            "learning_rate": options.learning_rate,
            "min_data_in_leaf": min(options.min_leaf, max(n // 10, 1)),
            "feature_fraction": options.column_share or float(np.clip(3 / np.sqrt(p), 0.1, 1)),
            "bagging_fraction": options.row_share,
            "bagging_freq": int(options.row_share < 1),
            "lambda_l2": options.l2,
            "extra_trees": options.random_splits,
            "max_bin": 31,
            "min_data_in_bin": 1,
            "feature_pre_filter": False,
            "seed": problem.seed % 2**31,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": self._threads(problem.x),
            "metric": "none",
            "verbosity": -1,
            **lightgbm_device(self.runtime.device),
        }

    def _boost(self, problem: Problem, path: Sequence[Setting]) -> Iterator[lightgbm.Booster]:
        """One booster, as it reaches each setting's rounds."""
        parameters = self.parameters(problem, path[0]["leaves"])
        if "binned" not in problem.memo:
            weights = None if (problem.class_weights == 1).all() else problem.weights
            problem.memo["binned"] = lightgbm.Dataset(problem.x, problem.labels, weight=weights, params=parameters)
        booster = lightgbm.Booster(parameters, problem.memo["binned"])
        done = 0
        for setting in path:
            for _ in range(setting["rounds"] - done):
                booster.update()
            done = setting["rounds"]
            yield booster

    def _predict(self, booster: lightgbm.Booster, x: Floats, **how: Any) -> Floats:
        return np.asarray(booster.predict(x, num_threads=self._threads(x), **how))

    def _threads(self, x: Floats) -> int:
        """On a small matrix, threads spend longer waiting for each other than working."""
        return min(self.runtime.threads, 1 + x.size // _CELLS_PER_THREAD)

    def suggest(self, trial: "optuna.Trial") -> dict[str, Any]:
        return {
            "rounds": trial.suggest_int("rounds", 20, 600, log=True),
            "leaves": trial.suggest_int("leaves", 2, 32, log=True),
            "min_leaf": trial.suggest_int("min_leaf", 3, 50, log=True),
            "column_share": trial.suggest_float("column_share", 0.05, 1, log=True),
            "l2": trial.suggest_float("l2", 0.1, 50, log=True),
            "random_splits": trial.suggest_categorical("random_splits", [True, False]),
        }

    def method(self) -> str:
        options = self.options
        leaves = f"up to {options.leaves} leaves" if options.leaves else "3 or 10 leaves"
        rounds = f"{options.rounds} rounds" if options.rounds else "early stopping"
        tuned = "" if options.leaves and options.rounds else ", chosen by log loss on three inner folds"
        splits = "random" if options.random_splits else "best"
        return (
            f"Gradient-boosted trees (LightGBM; learning rate {options.learning_rate:g}, {splits} split thresholds) "
            f"had {leaves} and {rounds}{tuned}. {self.preparation()}"
        )


@cache
def lightgbm_device(device: str) -> dict[str, Any]:
    """LightGBM's settings for a device. At a cohort's size the CPU is the sensible choice, so `auto` takes it."""
    if device in ("auto", "cpu"):
        return {}
    index = int(device.partition(":")[2] or 0)
    for kind in ("cuda", "gpu"):
        settings: dict[str, Any] = {"device_type": kind, "gpu_device_id": index}
        trial = lightgbm.Dataset(np.arange(64.0)[:, None], np.arange(64.0))
        try:
            lightgbm.train({**settings, "verbosity": -1}, trial, 1)
        except LightGBMError:
            continue
        return settings
    raise BctError(
        f"--device {device}: this LightGBM finds no GPU, or was built without CUDA and OpenCL. "
        "Use --device cpu, or install a GPU build of LightGBM."
    )
