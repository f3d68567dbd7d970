"""Several modellers, averaged or stacked."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

import joblib
import numpy as np
import pandas as pd
from pydantic import Field, model_validator
from scipy.optimize import minimize
from scipy.special import softmax

from bctk.arrays import Floats, Ints
from bctk.errors import BctError, suggest
from bctk.plugin.contracts import Modeller, Options, Runtime, Section
from bctk.plugin.features import Features
from bctk.plugin.lookup import create
from bctk.plugin.settings import parse_settings
from bctk.plugin.state import State
from bctk.plugin.target import Target
from bctk.plugin.training import Training, inner_folds

if TYPE_CHECKING:
    import optuna

_MEMBER_OPTION = r"[\w-]+\.[\w-]+"


class EnsembleOptions(Options):
    members: tuple[str, ...] = Field(("logistic", "gbdt", "rgcn"), min_length=1)
    """The modellers to combine."""
    combine: Literal["average", "stack"] = "average"
    """Average the members' probabilities, or weigh them by how well they do together on inner folds."""
    weights: tuple[float, ...] | None = None
    """For an average: each member's weight. Left out, they are equal."""
    settings: str = ""
    """The members' own options, such as "gbdt.leaves=4, logistic.penalty=lasso"."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        parse_settings(self.settings, _MEMBER_OPTION)
        if len(set(self.members)) < len(self.members) or "ensemble" in self.members:
            raise ValueError("--members must name each modeller once, and not ensemble itself")
        if self.weights is not None and self.combine == "stack":
            raise ValueError("Stacking learns the weights; leave out --weights")
        if self.weights is not None and (len(self.weights) != len(self.members) or min(self.weights) <= 0):
            raise ValueError(f"--weights needs a positive number for each of {', '.join(self.members)}")
        return self


class Ensemble(Modeller):
    """Any modellers, with their probabilities averaged, or stacked by weights learned on inner folds."""

    options: EnsembleOptions

    def __init__(self, runtime: Runtime | None = None, /, **options: Any) -> None:
        super().__init__(runtime, **options)
        given: dict[str, dict[str, Any]] = {name.replace("-", "_"): {} for name in self.options.members}
        for key, value in parse_settings(self.options.settings, _MEMBER_OPTION).items():
            owner, _, option = key.partition(".")
            if owner not in given:
                raise BctError(f"--settings: {owner!r} is not among --members. {suggest(owner, self.options.members)}")
            given[owner][option] = value
        self._given = dict(zip(self.options.members, given.values(), strict=True))
        members = self._members()
        for name, member in members.items():
            if member.task != "classes":
                raise BctError(f"--members: {name} predicts survival, and an ensemble combines classes. Leave it out.")
        self.fits_together = any(member.fits_together for member in members.values())  # type: ignore[misc]
        self.packages = tuple(sorted({name for one in members.values() for name in one.packages}))  # type: ignore[misc]
        self.takes_images = any(member.takes_images for member in members.values())  # type: ignore[misc]

    def fit(self, training: Training) -> State:
        return self.fit_many([training])[0]

    def fit_many(self, trainings: Sequence[Training]) -> list[State]:
        splits = inner_folds(trainings) if self.options.combine == "stack" else [[] for _ in trainings]
        fitted = self._fit_members([*trainings, *(fold.training for folds in splits for fold in folds)])
        inner = iter(fitted[len(trainings) :])
        states = []
        for members, folds in zip(fitted, splits, strict=False):
            weights = np.array(self.options.weights or [1.0] * len(members))
            if folds:
                held_out = self._probabilities([next(inner) for _ in folds], [fold.features for fold in folds])
                truth = np.concatenate([fold.target.values for fold in folds])
                weights = stacking_weights(np.concatenate(held_out, axis=1), truth)
            states.append({"members": members, "weights": weights / weights.sum()})
        return states

    def predict(self, state: State, features: Features) -> Floats:
        return self.predict_many([state], [features])[0]

    def predict_many(self, states: Sequence[State], features: Sequence[Features]) -> list[Floats]:
        each = self._probabilities([state["members"] for state in states], features)
        return [np.einsum("m,mpc->pc", state["weights"], one) for state, one in zip(states, each, strict=True)]

    def needs_calibration(self) -> bool:
        return any(member.needs_calibration() for member in self._members().values())

    def context_columns(self) -> Sequence[str]:
        return list(dict.fromkeys(name for member in self._members().values() for name in member.context_columns()))

    def describe(self, state: State, features: Features, target: Target | None) -> Sequence[Section]:
        table = pd.DataFrame({"member": self.options.members, "weight": state["weights"]})
        sections = [Section("Ensemble", "Each member's share of the final model.", {"Members' weights": table})]
        for name, member in self._members().items():
            for section in member.describe(state["members"][name], features, target):
                tables = {f"{name}: {caption}": table for caption, table in section.tables.items()}
                figures = {f"{name}: {caption}": figure for caption, figure in section.figures.items()}
                sections.append(Section(f"{name}: {section.title}", section.text, tables, figures))
        return sections

    def suggest(self, trial: "optuna.Trial") -> dict[str, Any]:
        weights = tuple(trial.suggest_float(f"weight of {name}", 0.1, 1, log=True) for name in self.options.members)
        return {"combine": "average", "weights": weights}

    def method(self) -> str:
        options = self.options
        how = (
            f"weights {', '.join(f'{weight:g}' for weight in options.weights)}" if options.weights else "equal weights"
        )
        how = "weights that minimised log loss on three inner folds" if options.combine == "stack" else how
        parts = [f"({number}) {member.method()}" for number, member in enumerate(self._members().values(), 1)]
        return " ".join([f"The probabilities of {len(parts)} models were averaged with {how}.", *parts])

    def _members(self) -> dict[str, Modeller]:
        # Built on each use, since the host may change the runtime.
        return {name: create(Modeller, name, self.runtime, **options) for name, options in self._given.items()}

    def _fit_members(self, trainings: Sequence[Training]) -> list[dict[str, State]]:
        """Members that fit folds together get them all at once; for the others, processes share the folds."""
        members = self._members()
        apart = {name: member for name, member in members.items() if not member.fits_together}
        jobs = min(self.runtime.threads, len(trainings)) if apart else 1
        if jobs > 1:
            for member in apart.values():
                member.runtime = replace(self.runtime, threads=1)
        shares = [trainings[len(trainings) * job // jobs : len(trainings) * (job + 1) // jobs] for job in range(jobs)]
        done = joblib.Parallel(jobs, max_nbytes=None)(joblib.delayed(_fit_each)(apart, share) for share in shares)
        states = {name: [state for share in done for state in share[name]] for name in apart}
        states |= _fit_each({name: member for name, member in members.items() if name not in apart}, trainings)
        return [{name: states[name][index] for name in members} for index in range(len(trainings))]

    def _probabilities(self, fitted: Sequence[dict[str, State]], features: Sequence[Features]) -> list[Floats]:
        """For each fit, members × patients × classes."""
        by_member = [
            member.predict_many([states[name] for states in fitted], features)
            for name, member in self._members().items()
        ]
        return [np.stack(one) for one in zip(*by_member, strict=True)]


def _fit_each(members: dict[str, Modeller], trainings: Sequence[Training]) -> dict[str, list[State]]:
    return {name: member.fit_many(trainings) for name, member in members.items()}


def stacking_weights(probabilities: Floats, truth: Ints) -> Floats:
    """The mixture of members × patients × classes with the least log loss, drawn a little towards equal weights."""
    likelihoods = probabilities[:, np.arange(len(truth)), truth] + 1e-12

    def loss(odds: Floats) -> tuple[float, Floats]:
        weights = softmax(odds)
        mixed = weights @ likelihoods
        # Each member gets one imagined patient whom it alone predicts.
        credit = weights * (likelihoods / mixed).sum(axis=1) + 1
        return -np.log(mixed).sum() - np.log(weights).sum(), weights * credit.sum() - credit

    weights: Floats = softmax(minimize(loss, np.zeros(len(likelihoods)), jac=True, method="L-BFGS-B").x)
    return weights
