"""Multi-model recursive feature elimination (mmRFE)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.stats import rankdata

from bctk.arrays import Floats, Ints
from bctk.errors import BctError
from bctk.plugin.association import association
from bctk.plugin.contracts import LearnedExtractor, Modeller, Section
from bctk.plugin.features import Block, Features
from bctk.plugin.inputs import InputOptions, fit_inputs, model_inputs, only_columns, short_names
from bctk.plugin.lookup import create
from bctk.plugin.state import State
from bctk.plugin.tabular import Problem, TabularModeller, class_logs, one_blas_thread
from bctk.plugin.target import Target
from bctk.plugin.training import Fold, Training, inner_folds

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class MmrfeOptions(InputOptions):
    models: tuple[str, ...] = Field(("logistic", "linear-svm", "forest", "gbdt"), min_length=1)
    """The modellers whose ranks are summed. Name one for plain recursive feature elimination."""
    keep: int | None = Field(None, ge=1)
    """How many features to keep. Left out, inner folds choose."""
    step: float = Field(0.5, ge=0, lt=1)
    """The share of features dropped in each round. At least one always goes, so 0 drops them one by one."""
    min_features: int = Field(3, ge=1)
    """The smallest subset that inner folds may choose."""
    tolerance: float = Field(0.005, ge=0, le=1)
    """Choose the smallest subset whose inner AUC is within this of the best."""
    screen: int = Field(1000, ge=1)
    """Of more features than this, only the ones most associated with the target enter the elimination."""


class _Round(NamedTuple):
    features: Ints
    """Those still in, best first."""
    ranks: Floats
    """Features × models; 1 is the most important."""
    columns: Ints
    models: list[State]
    weights: Floats


class Mmrfe(LearnedExtractor):
    """Features that several models agree on, by recursive elimination on their summed importance ranks.

    The view holds the kept columns under their own names and with their own values.
    """

    options: MmrfeOptions
    packages = ("lightgbm", "scikit-learn", "scipy")

    def fit(self, training: Training) -> State:
        if not training.target.classes:
            raise BctError(f'mmrfe needs classes, and {training.target.name} is a score. Cut it: --target "x < 18".')
        rankers = [self._ranker(name) for name in self.options.models]
        with one_blas_thread():
            pool = _Pool(training, self.options)
            sizes = self._sizes(len(pool.sources))
            curve = None
            if not self.options.keep and len(sizes) > 1:
                curve = self._inner_curve(training, rankers, sizes)
            if curve is not None:
                mean = curve.mean(axis=1)
                sizes = sizes[: np.flatnonzero(mean >= mean.max() - self.options.tolerance)[-1] + 1]
            rounds = list(pool.eliminate(rankers, sizes))
        if not rounds:
            raise BctError(
                f"mmrfe has nothing to rank: among {len(training.rows)} training patients, no feature varies or "
                "only one class occurs. Check --features, --target and --where."
            )
        return {
            "kept": [pool.sources[feature] for feature in rounds[-1].features],
            "ranks": rounds[-1].ranks,
            "sizes": self._sizes(len(pool.sources)),
            "curve": curve,
        }

    def transform(self, state: State, features: Features) -> Block:
        table = only_columns(features, state["kept"]).table
        table = table.select([table.names.index(source) for source in state["kept"]])
        names = dict(zip(table.names, short_names(table.names), strict=True))
        levels = {names[source]: values for source, values in table.levels.items()}
        return replace(table, names=tuple(names.values()), levels=levels)

    def chosen(self, state: State) -> Sequence[str]:
        return short_names(state["kept"])

    def needed(self, state: State) -> Sequence[str]:
        return list(state["kept"])

    def _ranker(self, name: str) -> TabularModeller:
        ranker = create(Modeller, name, self.runtime)
        if not isinstance(ranker, TabularModeller) or type(ranker).importances is TabularModeller.importances:
            raise BctError(f"--models: {name} does not rank features. Use logistic, linear-svm, forest or gbdt.")
        return ranker

    def _sizes(self, n_features: int) -> list[int]:
        sizes, least = [n_features], self.options.keep or self.options.min_features
        while sizes[-1] > least:
            sizes.append(max(min(round(sizes[-1] * (1 - self.options.step)), sizes[-1] - 1), least))
        return sizes

    def _inner_curve(self, training: Training, rankers: Sequence[TabularModeller], sizes: list[int]) -> Floats | None:
        """Sizes × models AUC on inner folds, each of which runs the whole elimination by itself."""
        curves = [curve for fold in inner_folds([training])[0] if (curve := self._curve(fold, rankers, sizes))]
        return np.mean(curves, axis=0) if curves else None

    def _curve(self, fold: Fold, rankers: Sequence[TabularModeller], sizes: list[int]) -> list[list[float]]:
        pool = _Pool(fold.training, self.options)
        x = model_inputs(pool.inputs, fold.features)
        truth = fold.target.values[:, None] == np.flatnonzero(pool.target.counts)
        scored = truth.any(axis=0) & ~truth.all(axis=0)
        if not scored.any():
            return []
        return [
            [
                _macro_auc(
                    class_logs(ranker.scores(model, x[:, one.columns]), one.weights)[:, scored], truth[:, scored]
                )
                for ranker, model in zip(rankers, one.models, strict=True)
            ]
            for one in pool.eliminate(rankers, sizes)
        ]

    def describe(self, state: State, features: Features, target: Target | None) -> Sequence[Section]:
        models = list(self.options.models)
        table = pd.DataFrame(state["ranks"], columns=[f"rank by {name}" for name in models])
        table.insert(0, "summed rank", table.sum(axis=1))
        table.insert(0, "feature", self.chosen(state))
        text = f"On the whole cohort, elimination kept {len(table):,} of {state['sizes'][0]:,} features."
        if state["curve"] is None:
            return [Section("mmRFE", text, {"Kept features": table})]
        text += " The curve chose that number, so its peak flatters: it is no estimate of performance."
        curve = pd.DataFrame(state["curve"], pd.Index(state["sizes"], name="features"), models)
        tables = {"Kept features": table, "Inner AUC by subset size": curve.reset_index()}
        return [Section("mmRFE", text, tables, {"Choosing the subset's size": _draw_curve(curve, len(table))})]

    def method(self) -> str:
        options = self.options
        dropped = f"the worst {options.step:.0%} were dropped" if options.step else "the worst was dropped"
        size = (
            f"until {options.keep} were left"
            if options.keep
            else f"down to the smallest subset within {options.tolerance:g} of the best mean AUC on three inner folds"
        )
        return (
            f"Features (at most {options.screen:,}, by univariate association) were selected by recursive "
            f"elimination: in each round, importance ranks from {', '.join(options.models)} were summed and "
            f"{dropped}, {size}."
        )


class _Pool:
    """One training set's candidate features. A text column is one feature, however many levels it has."""

    def __init__(self, training: Training, options: MmrfeOptions) -> None:
        self.target = training.target
        self.inputs, x = fit_inputs(training.features, options)
        self.problem = Problem.of(x, self.target, "balanced", training.seed)
        self.feature_of, sources = pd.factorize(np.array(self.inputs["sources"], dtype=object))
        self.strength = self._best_level(association(x, self.target), np.arange(x.shape[1]), len(sources))
        entering = np.argsort(-self.strength, kind="stable")[: max(options.screen, options.keep or 0)]
        self.sources = {feature: sources[feature] for feature in entering}

    def eliminate(self, rankers: Sequence[TabularModeller], sizes: Sequence[int]) -> Iterator[_Round]:
        """Fit every model on the best `size` features of the round before, and rank those afresh."""
        if self.problem is None:
            return
        features = np.array(list(self.sources))
        for size in sizes:
            features = features[:size]
            columns = np.flatnonzero(np.isin(self.feature_of, features))
            problem = replace(self.problem, x=self.problem.x[:, columns])
            models = [ranker.learn(problem, ranker.quick_setting(problem)) for ranker in rankers]
            importances = [
                self._best_level(np.asarray(ranker.importances(model)), columns, len(self.strength))[features]
                for ranker, model in zip(rankers, models, strict=True)
            ]
            ranks = rankdata(-np.column_stack(importances), axis=0)
            order = np.argsort(ranks.sum(axis=1), kind="stable")
            features = features[order]
            yield _Round(features, ranks[order], columns, models, problem.class_weights)

    def _best_level(self, values: Floats, columns: Ints, n_features: int) -> Floats:
        best = np.zeros(n_features)
        np.maximum.at(best, self.feature_of[columns], values)
        return best


def _macro_auc(scores: Floats, truth: Floats) -> float:
    cases = truth.sum(axis=0)
    wins = (rankdata(scores, axis=0) * truth).sum(axis=0) - cases * (cases + 1) / 2
    return float(np.mean(wins / (cases * (len(truth) - cases))))


def _draw_curve(curve: pd.DataFrame, kept: int) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for name in curve:
        axes.plot(curve[name], linewidth=1, alpha=0.7, label=name)
    axes.plot(curve.mean(axis=1), "o-", color="black", markersize=4, label="mean")
    axes.axvline(kept, color="grey", linestyle=":", label=f"kept: {kept}")
    axes.set(xscale="log", xlabel="Features", ylabel="Macro AUC on inner folds")
    axes.xaxis.set_major_formatter("{x:g}")
    figure.legend(loc="outside right upper", frameon=False)
    return figure
