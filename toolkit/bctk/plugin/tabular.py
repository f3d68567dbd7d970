"""The base of modellers on a plain table. It prepares inputs, tunes and calibrates; a subclass only learns."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import log_softmax
from threadpoolctl import ThreadpoolController

from bctk.arrays import Floats, Ints
from bctk.plugin.association import association
from bctk.plugin.contracts import Modeller, Section
from bctk.plugin.features import Features
from bctk.plugin.inputs import InputOptions, fit_inputs, model_inputs, narrow_inputs
from bctk.plugin.platt import platt_logs
from bctk.plugin.state import State
from bctk.plugin.strips import by_columns
from bctk.plugin.target import Target
from bctk.plugin.training import Training, inner_folds
from bctk.plugin.tuning import Setting as Setting
from bctk.plugin.tuning import choose_setting
from bctk.plugin.weights import ClassWeights, class_weights, with_absent_classes


class TabularOptions(InputOptions):
    class_weights: ClassWeights = "none"
    """Weigh classes inversely to their size (balanced) or to its root (sqrt). Probabilities are corrected after."""
    screen: int = Field(0, ge=0)
    """Of more columns than this, use those most associated with the target in the training patients. 0 uses all."""


class TreeOptions(TabularOptions):
    """Among tens of thousands of genes, trees are slow and spend most of their splits on noise."""

    screen: int = Field(1000, ge=0)
    """Of more columns than this, use those most associated with the target in the training patients. 0 uses all."""


@dataclass(frozen=True, eq=False)
class Problem:
    """A matrix to learn from. `labels` number the classes that occur, of which there are at least two."""

    x: Floats
    labels: Ints
    class_weights: Floats
    seed: int
    memo: dict[Any, Any] = field(default_factory=dict, init=False)
    """For work that several paths share."""

    @classmethod
    def of(cls, x: Floats, target: Target, rule: ClassWeights, seed: int) -> "Problem | None":
        """None if there is nothing to learn: no column, or one class."""
        _, labels, counts = np.unique(target.values, return_inverse=True, return_counts=True)
        return cls(x, labels, class_weights(counts, rule), seed) if x.shape[1] and len(counts) > 1 else None

    @property
    def n_classes(self) -> int:
        return len(self.class_weights)

    @property
    def weights(self) -> Floats:
        """Each patient's weight."""
        return self.class_weights[self.labels]


class TabularModeller(Modeller):
    options: TabularOptions
    keeps_missing: ClassVar[bool] = False
    """The model takes NaN itself. Otherwise a missing number is the training mean."""
    recalibrates: ClassVar[bool] = False
    """Its scores are not log odds, so they are calibrated on the same inner folds that tune it."""

    def paths(self, problem: Problem) -> Sequence[Sequence[Setting]]:
        """The settings to choose from: the likeliest path first, and each path from simple to flexible."""
        return [[{}]]

    @abstractmethod
    def learn(self, problem: Problem, setting: Setting) -> State:
        """One model."""

    @abstractmethod
    def scores(self, model: State, x: Floats) -> Floats:
        """Patients × classes log odds or margins; for two classes, the second's column alone will do."""

    def trace(self, problem: Problem, path: Sequence[Setting], x: Floats) -> Iterator[Floats]:
        """The scores of `x` under each setting in turn. Override it where the settings can share work."""
        return (self.scores(self.learn(problem, setting), x) for setting in path)

    def shap(self, model: State, x: Floats) -> Floats | None:
        """Patients × outputs × columns signed SHAP values, if they are cheap."""
        return None

    def importances(self, model: State) -> Floats | None:
        """How much the model leans on each column, if it can tell. `mmrfe` ranks by this."""
        return None

    def quick_setting(self, problem: Problem) -> Setting:
        """A cheap, reasonable setting, for `mmrfe`'s many fits."""
        return {}

    def fit(self, training: Training) -> State:
        with one_blas_thread():
            state, problem = self._pose(training)
            if problem is None:
                return state
            paths = self.paths(problem)
            state["setting"] = paths[0][0]
            if self.recalibrates or sum(map(len, paths)) > 1:
                state |= self._tune(training, paths)
            return state | {"model": self.learn(problem, state["setting"])}

    def predict(self, state: State, features: Features) -> Floats:
        counts = state["counts"]
        if "model" not in state:
            return with_absent_classes(np.tile(counts[counts > 0] / counts.sum(), (len(features), 1)), counts)
        with one_blas_thread():
            logs = class_logs(self.scores(state["model"], self._inputs(state, features)), state["weights"])
        if state.get("platt"):
            logs = platt_logs(state["platt"], logs)
        return with_absent_classes(np.exp(logs), counts)

    def contributions(self, state: State, features: Features) -> Floats | None:
        signed = self.shap(state["model"], self._inputs(state, features)) if "model" in state else None
        if signed is None:
            return None
        position = {name: column for column, name in enumerate(features.table.names)}
        columns = np.array([position[source] for source in state["inputs"]["sources"]])
        # A text column's levels are next to each other, and their values add up to the column's.
        starts = np.flatnonzero(np.diff(columns, prepend=-1))
        absolute = np.zeros((len(features), len(position)), dtype=np.float32)
        absolute[:, columns[starts]] = np.abs(np.add.reduceat(signed, starts, axis=2)).mean(axis=1)
        return absolute

    def describe(self, state: State, features: Features, target: Target | None) -> Sequence[Section]:
        if "model" not in state:
            return [Section("The fitted model", "No feature varies, so the model gives every patient the prevalence.")]
        if len(state.get("tried", ())) < 2:
            return []
        setting = ", ".join(f"{name} = {value:.3g}" for name, value in state["setting"].items())
        text = f"Three inner folds chose {setting} for the final model. Each outer fold made its own choice."
        return [Section("Settings", text, {"Settings tried on inner folds": pd.DataFrame(state["tried"])})]

    def preparation(self) -> str:
        """What every such modeller does around its model, as sentences for `method`."""
        scaled = "rank-normalised" if self.options.scaling == "rank" else "standardised"
        imputed = "" if self.keeps_missing else ", missing values set to the mean,"
        text = f"Within each training set, numbers were {scaled}{imputed} and categories one-hot coded."
        if most := self.options.screen:
            text += (
                f" Where there were more than {most:,} columns, the {most:,} most associated with the target were used."
            )
        calibrated = " Scores were calibrated by Platt's method on three inner folds." if self.recalibrates else ""
        return text + self.weighting() + calibrated

    def weighting(self) -> str:
        size = {"balanced": "their size", "sqrt": "the square root of their size"}.get(self.options.class_weights)
        return f" Classes were weighted inversely to {size}, and probabilities corrected for it." if size else ""

    @staticmethod
    def settings_text(**values: float | None) -> str:
        """Such as "C = 1 and gamma chosen on three inner folds", where None stands for chosen."""
        given = ", ".join(f"{name} = {value:g}" for name, value in values.items() if value is not None)
        free = [name for name, value in values.items() if value is None]
        listed = " and ".join(filter(None, [", ".join(free[:-1]), *free[-1:]]))
        return " and ".join(filter(None, [given, listed and f"{listed} chosen on three inner folds"]))

    def _inputs(self, state: State, features: Features) -> Floats:
        return model_inputs(state["inputs"], features, keep_missing=self.keeps_missing)

    def _pose(self, training: Training) -> tuple[State, Problem | None]:
        target = training.target
        inputs, x = fit_inputs(training.features, self.options, keep_missing=self.keeps_missing)
        if 0 < self.options.screen < x.shape[1]:
            strength = by_columns(lambda part: association(np.nan_to_num(part), target), x)
            columns = np.sort(np.argsort(-strength, kind="stable")[: self.options.screen])
            inputs, x = narrow_inputs(inputs, columns), x.take(columns, axis=1)
        problem = Problem.of(x, target, self.options.class_weights, training.seed)
        weights = problem.class_weights if problem else None
        return {"inputs": inputs, "counts": target.counts, "weights": weights}, problem

    def _tune(self, training: Training, paths: Sequence[Sequence[Setting]]) -> State:
        """The setting that inner folds favour, and its calibration."""
        seen = training.target.counts > 0
        folds, labels = [], []
        for fold in inner_folds([training])[0]:
            state, problem = self._pose(fold.training)
            # A patient whose class this fold never saw says nothing about the settings.
            fair = np.flatnonzero(state["counts"][fold.target.values])
            if problem is not None and len(fair):
                folds.append((problem, self._inputs(state, fold.features.take(fair)), state["counts"][seen]))
                labels.append((np.cumsum(seen) - 1)[fold.target.values[fair]])
        if not folds or len(np.unique(np.concatenate(labels))) < 2:
            return {}

        def held_out_logs(path: Sequence[Setting]) -> Iterator[Floats]:
            for scores in zip(*(self.trace(problem, path, x) for problem, x, _ in folds), strict=True):
                parts = zip(scores, folds, strict=True)
                yield np.vstack(
                    [_widened(class_logs(part, one.class_weights), counts) for part, (one, _, counts) in parts]
                )

        return choose_setting(paths, held_out_logs, np.concatenate(labels), calibrate=self.recalibrates)


def class_logs(scores: Floats, weights: Floats) -> Floats:
    """Log probabilities of every class, corrected for class weights. A lone column is the second class's."""
    scores = scores.reshape(len(scores), -1).astype(float)
    if scores.shape[1] == 1:
        scores = np.hstack([np.zeros_like(scores), scores])
    logs: Floats = log_softmax(scores - np.log(weights), axis=1)
    return logs


def vote_scores(shares: Floats) -> Floats:
    """Scores from shares of votes, which can be zero."""
    return np.asarray(np.log(shares + 0.01))


def _widened(logs: Floats, counts: Ints) -> Floats:
    if not counts.all():
        logs = np.log(with_absent_classes(np.exp(logs), counts) + 1e-300)
    return logs


@cache
def _thread_pools() -> Any:
    return ThreadpoolController()


def one_blas_thread() -> Any:
    """A context in which sums keep one order, so that a solver's result cannot depend on the number of threads."""
    return _thread_pools().limit(limits=1, user_api="blas")
