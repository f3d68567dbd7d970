"""A table of predictions as arrays: one pass over the patients for each repeat."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bctk.arrays import Bools, Floats, Ints
from bctk.errors import BctError, some_of
from bctk.evaluation.ranking import mixed_groups


@dataclass(frozen=True, eq=False)
class Pass:
    """One repeat, with its folds pooled and its patients in order of id."""

    patients: Ints
    """Positions among all the patients of `HeldOut`."""
    truth: Ints
    scores: Floats
    """Patients × classes probabilities; for survival, one column of risk."""
    called: Ints
    duration: Floats
    """Empty unless the task is survival."""
    groups: Ints | None = None
    """Each patient's site, if one was left out at a time. Patients are then ranked only within their own."""


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The predictions for patients whose outcome is known."""

    classes: tuple[str, ...]
    truth: Ints
    """One class per patient."""
    passes: tuple[Pass, ...]
    n_folds: int
    """In one repeat. Above 1, patients who were scored also trained the models that scored the others."""
    survival: bool

    @property
    def counts(self) -> Ints:
        return np.bincount(self.truth, minlength=len(self.classes))

    @property
    def shown(self) -> list[int]:
        """The classes worth a curve of their own: of two only the event, else all that occur."""
        return [1] if len(self.classes) == 2 else np.flatnonzero(self.counts).tolist()

    @property
    def groups(self) -> Ints | None:
        """Each patient's left-out group. That scheme has one pass, over every patient."""
        return self.passes[0].groups

    @property
    def ranked(self) -> list[int]:
        """The classes that a mean AUC covers: those that occur, and share a group with another class."""
        return [code for code in range(len(self.classes)) if self.ranked_cases(code)]

    def ranked_cases(self, code: int) -> int:
        """How many patients of this class its AUC rests on."""
        case = self.truth == code
        return int((case & self.in_pairs(case)).sum())

    def in_pairs(self, case: Bools) -> Bools:
        """Everyone but the patients of a group that has no case, or no control."""
        paired = np.full(len(case), self.groups is None)
        for members in () if self.groups is None else mixed_groups(case, self.groups):
            paired[members] = True
        return paired

    def by_patient(self, values: Callable[[Pass], Floats]) -> Floats:
        """Each patient's median over the repeats that scored her."""
        table = np.full((len(self.passes), len(self.truth)), np.nan)
        for row, one in zip(table, self.passes, strict=True):
            row[one.patients] = values(one)
        medians: Floats = np.nanmedian(table, axis=0)
        return medians

    @classmethod
    def of(cls, predictions: pd.DataFrame, classes: Sequence[str]) -> "HeldOut":
        """`repeat` and `fold` may be missing, as they are when a saved model scores another cohort."""
        survival = "risk" in predictions
        table = predictions.dropna(subset=["truth", "duration"] if survival else ["truth"])
        if table.empty:
            raise BctError("No patient has both a prediction and a known outcome, so there is nothing to score.")
        if (twice := table.duplicated(table.columns.intersection(["patient_id", "repeat"]))).any():
            raise BctError(f"These patients have two predictions in one repeat: {some_of(table['patient_id'][twice])}.")
        patients = np.unique(table["patient_id"].to_numpy(dtype=str), return_inverse=True)[1]
        truth = _codes(table["truth"], classes)
        scores = table[["risk"] if survival else [f"p_{name}" for name in classes]].to_numpy(dtype=float)
        if (broken := ~np.isfinite(scores).all(axis=1)).any():
            raise BctError(f"The model gave no finite prediction for {some_of(table['patient_id'][broken].unique())}.")
        called = _codes(table["predicted"], classes) if "predicted" in table else scores.argmax(axis=1)
        repeats = table["repeat"].to_numpy() if "repeat" in table else np.zeros(len(table))
        groups = pd.factorize(table["group"], sort=True)[0] if "group" in table else None
        passes = []
        for repeat in np.unique(repeats):
            rows = np.flatnonzero(repeats == repeat)
            rows = rows[np.argsort(patients[rows])]
            duration = table["duration"].to_numpy(dtype=float)[rows] if survival else np.empty(0)
            own_groups = None if groups is None else groups[rows]
            passes.append(Pass(patients[rows], truth[rows], scores[rows], called[rows], duration, own_groups))
        n_folds = int(table["fold"].groupby(repeats).nunique().max()) if "fold" in table else 1
        by_patient = truth[np.unique(patients, return_index=True)[1]]
        return cls(tuple(classes), by_patient, tuple(passes), n_folds, survival)


def _codes(labels: pd.Series, classes: Sequence[str]) -> Ints:
    codes: Ints = pd.Index(classes).get_indexer(labels.astype(str))
    if (codes < 0).any():
        raise BctError(
            f"The model knows the classes {some_of(classes, 12)}, but not {some_of(labels[codes < 0].unique())}. "
            "Recode those patients, or leave them out with --where."
        )
    return codes
