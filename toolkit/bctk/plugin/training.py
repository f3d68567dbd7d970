"""The patients that one fit may learn from, and inner folds of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from bctk.arrays import Array, Ints
from bctk.errors import BctError
from bctk.plugin.features import Features
from bctk.plugin.folds import assign_folds
from bctk.plugin.target import Target


class Source(Protocol):
    """A cohort's features, which depend on who is trained on when some of its views are learned."""

    @property
    def patients(self) -> Array: ...

    def prepare(self, training_sets: Sequence[Ints]) -> None:
        """Fit the learned views for many training sets at once, which is faster than one by one."""

    def cohort(self, training_set: Ints) -> Features:
        """Every patient's features, with learned views fitted on `training_set` alone."""


@dataclass(frozen=True, eq=False)
class FixedSource:
    """Features with nothing learned in them."""

    features: Features

    @property
    def patients(self) -> Array:
        return self.features.patients

    def prepare(self, training_sets: Sequence[Ints]) -> None:
        pass

    def cohort(self, training_set: Ints) -> Features:
        return self.features


@dataclass(frozen=True, eq=False)
class Training:
    """One fit's patients: positions `rows` of a cohort. `seed` drives all that is random in the fit."""

    source: Source
    cohort_target: Target | None
    rows: Ints
    seed: int = 0

    @classmethod
    def of(cls, features: Features, target: Target | None = None, seed: int = 0) -> "Training":
        """Train on all of `features`. Patients are put in id order, so that row order cannot matter."""
        return cls(FixedSource(features), target, np.argsort(features.patients), seed)

    @property
    def cohort(self) -> Features:
        """Held-out patients too: only for work that folds share, such as sorting each gene once.

        Trainings with the same inputs return the same object.
        """
        return self.source.cohort(self.rows)

    @property
    def features(self) -> Features:
        """A fresh copy on each use, so that many trainings hold no memory. Keep it in a variable."""
        return self.cohort.take(self.rows)

    @property
    def target(self) -> Target:
        if self.cohort_target is None:
            raise BctError("This plugin learns from an outcome. Name one with --target.")
        return self.cohort_target.take(self.rows)

    @property
    def supervised(self) -> bool:
        return self.cohort_target is not None


@dataclass(frozen=True, eq=False)
class Fold:
    """A training set, and the patients held out from it."""

    training: Training
    held_out: Ints
    """Positions in the cohort."""

    @property
    def features(self) -> Features:
        """The held-out patients' features."""
        return self.training.cohort.take(self.held_out)

    @property
    def target(self) -> Target:
        """The held-out patients' target."""
        return replace(self.training, rows=self.held_out).target


def inner_folds(trainings: Sequence[Training], n_folds: int = 3) -> list[list[Fold]]:
    """Stratified folds within each training set, with every learned view refitted inside each of them."""
    splits = []
    for training in trainings:
        rows = training.rows
        strata = training.target.values if training.supervised else np.zeros(len(rows))
        assigned = assign_folds(training.source.patients[rows], strata, n_folds, training.seed)
        splits.append(
            [Fold(replace(training, rows=rows[assigned != k]), rows[assigned == k]) for k in np.unique(assigned)]
        )
    prepare([fold.training for folds in splits for fold in folds])
    return splits


def prepare(trainings: Sequence[Training]) -> None:
    """Fit the learned views of all these trainings together."""
    for source in {id(training.source): training.source for training in trainings}.values():
        source.prepare([training.rows for training in trainings if training.source is source])
