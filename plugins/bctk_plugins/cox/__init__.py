"""Penalised Cox regression."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from bctk.arrays import Floats
from bctk.errors import BctError
from bctk.plugin import Features, Fold, Modeller, Section, State, Target, Training
from bctk.plugin.inputs import InputOptions, fit_inputs, model_inputs
from bctk.plugin.strips import by_columns, product
from bctk.plugin.survival import risk_sets
from bctk.plugin.tabular import one_blas_thread
from bctk.plugin.training import inner_folds
from bctk_plugins.cox.likelihood import PartialLikelihood, coefficient_path

if TYPE_CHECKING:
    import optuna

# The search ends once this many weaker penalties in a row have done no better.
_PATIENCE = 3


class CoxOptions(InputOptions):
    scaling: Literal["rank", "standard"] = "standard"
    """Standardise each number, or its normal score of rank, which skew and outliers cannot distort."""
    penalty: float | None = Field(None, ge=0)
    """The penalty's strength, as lifelines' `penalizer`. By default it is chosen on inner folds."""
    l1_ratio: float = Field(0.0, ge=0, le=1)
    """The lasso's share of the penalty: 0 is ridge, and 1 is the lasso, which keeps few features."""
    inner_folds: int = Field(3, ge=2)
    """Folds of the training patients on which the penalty is chosen."""


class Cox(Modeller):
    """Proportional-hazards regression with a ridge, lasso or elastic-net penalty, for a censored outcome.

    It needs --duration. The prediction is the log hazard relative to the average training patient.
    """

    options: CoxOptions
    task = "survival"
    packages = ("numpy", "scipy")

    def fit(self, training: Training) -> State:
        with one_blas_thread():
            return self._fit(training)

    def _fit(self, training: Training) -> State:
        likelihood = PartialLikelihood(risk_sets(training.target))
        if not likelihood.events.any():
            raise BctError(f"No training patient had the event {training.target.name!r}. Check --target and --where.")
        encoding, x = fit_inputs(training.features, self.options)
        if not x.size:
            raise BctError("No feature varies among the training patients. Check --features.")
        if self.options.penalty is None:
            penalties = self._search(
                self._penalties(x, likelihood), inner_folds([training], self.options.inner_folds)[0]
            )
        else:
            penalties = [self.options.penalty]
        *_, coefficients = coefficient_path(x, likelihood, penalties, self.options.l1_ratio)
        centre = float(product(x, coefficients).mean())
        return {"encoding": encoding, "coefficients": coefficients, "centre": centre, "penalty": penalties[-1]}

    def _penalties(self, x: Floats, likelihood: PartialLikelihood) -> list[float]:
        """From one that leaves almost nothing of any coefficient, downwards."""
        # A ridge's reach grows with the number of columns; the lasso's ends at the steepest one.
        strongest, weakest, step = 2.0 * x.shape[1], 1e-3, 2.0
        if self.options.l1_ratio:
            gradient = likelihood(np.zeros(len(x)))[1]
            steepest = max(np.abs(by_columns(lambda part: gradient @ part, x)).max(), 1e-6)
            strongest = min(strongest, 0.9 * steepest / self.options.l1_ratio)
            weakest, step = strongest / 100, 1.4
        return [float(strongest / step**k) for k in range(int(np.log(strongest / weakest) / np.log(step)) + 1)]

    def _search(self, penalties: list[float], folds: Sequence[Fold]) -> list[float]:
        """The penalties down to the one with the best partial likelihood on held-out patients."""
        paths, held_out = [], []
        for fold in folds:
            encoding, x = fit_inputs(fold.training.features, self.options)
            if x.size:
                likelihood = PartialLikelihood(risk_sets(fold.training.target))
                paths.append(coefficient_path(x, likelihood, penalties, self.options.l1_ratio))
                held_out.append((PartialLikelihood(risk_sets(fold.target)), model_inputs(encoding, fold.features)))
        losses: list[float] = []
        best = 0
        for fits in zip(*paths, strict=True):
            losses.append(
                sum(loss(product(x, beta))[0] * len(x) for (loss, x), beta in zip(held_out, fits, strict=True))
            )
            best = int(np.argmin(losses))
            if len(losses) > best + _PATIENCE and losses[-1] > losses[best]:
                break
        return penalties[: best + 1]

    def predict(self, state: State, features: Features) -> Floats:
        risk: Floats = product(model_inputs(state["encoding"], features), state["coefficients"]) - state["centre"]
        return risk[:, None]

    def contributions(self, state: State, features: Features) -> Floats:
        terms = model_inputs(state["encoding"], features) * state["coefficients"]
        totals = np.zeros((len(features.table.names), len(features)))
        np.add.at(
            totals,
            pd.Index(features.table.names).get_indexer(state["encoding"]["sources"]),
            (terms - terms.mean(axis=0)).T,
        )
        return np.abs(totals.T)

    def describe(self, state: State, features: Features, target: Target | None) -> Sequence[Section]:
        coefficients = state["coefficients"]
        table = pd.DataFrame(
            {"feature": state["encoding"]["names"], "coefficient": coefficients, "hazard_ratio": np.exp(coefficients)}
        )
        used = table[coefficients != 0].sort_values("coefficient", key=abs, ascending=False, ignore_index=True)
        text = (
            f"The final model uses {len(used):,} of {len(table):,} coded features, at a penalty of "
            f"{state['penalty']:.3g}. Hazard ratios are per standard deviation of a number, or for having a level. "
            "The penalty shrinks them towards 1, so they have no confidence intervals."
        )
        return [Section("Cox model", text, {"Hazard ratios": used})]

    def suggest(self, trial: "optuna.Trial") -> dict[str, Any]:
        return {"l1_ratio": trial.suggest_categorical("l1_ratio", [0.0, 0.01, 0.1, 0.5, 1.0])}

    def method(self) -> str:
        options = self.options
        kind = {0.0: "a ridge", 1.0: "a lasso"}.get(options.l1_ratio, f"an elastic-net (L1 share {options.l1_ratio:g})")
        strength = (
            f"chosen by partial likelihood on {options.inner_folds} inner folds"
            if options.penalty is None
            else f"of {options.penalty:g}"
        )
        scaled = "rank-normalised" if options.scaling == "rank" else "standardised"
        return f"A Cox model with Efron's ties was fitted to {scaled} features, with {kind} penalty {strength}."
