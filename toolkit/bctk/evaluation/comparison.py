"""Paired differences between models that were scored on the same patients and folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from bctk.arrays import Bools, Floats
from bctk.errors import BctError, some_of
from bctk.evaluation.bootstrap import Estimate, Spread, spread, widened
from bctk.evaluation.held_out import HeldOut
from bctk.evaluation.metrics import headline_draws, headline_estimate
from bctk.evaluation.ranking import placements

Test = Literal["DeLong", "paired bootstrap"]


def delong(case: Bools, scores: Floats) -> tuple[Floats, Floats]:
    """The AUCs of tests × patients scores, and their covariance (DeLong, DeLong and Clarke-Pearson, 1988)."""
    of_cases = np.array([placements(row[case], row[~case]) for row in scores])
    of_controls = np.array([placements(row[~case], row[case]) for row in scores])
    return of_cases.mean(axis=1), np.cov(of_cases) / case.sum() + np.cov(of_controls) / (~case).sum()


@dataclass(frozen=True, eq=False)
class Scored:
    """A model's held-out predictions, and its headline under resamples that the seed fixes."""

    held_out: HeldOut
    draws: Floats

    @classmethod
    def of(cls, predictions: pd.DataFrame, classes: Sequence[str], seed: int) -> "Scored":
        held_out = HeldOut.of(predictions, classes)
        return cls(held_out, headline_draws(held_out, seed))

    @property
    def estimate(self) -> Estimate:
        return headline_estimate(self.held_out, self.draws)

    @property
    def test(self) -> Test:
        """DeLong's test covers one AUC of all pairs, with two or more patients of each class, alike in each repeat."""
        held_out = self.held_out
        whole = all(len(one.patients) == len(held_out.truth) for one in held_out.passes)
        binary = len(held_out.classes) == 2 and not held_out.survival and held_out.counts.min() > 1
        return "DeLong" if binary and whole and held_out.groups is None else "paired bootstrap"

    def minus(self, other: "Scored") -> Spread:
        """The difference in the headline."""
        held_out = self.held_out
        if self.test == "paired bootstrap":
            return spread(self.draws - other.draws, held_out.n_folds)
        scores = np.array([one.scores[:, 1] for one in held_out.passes + other.held_out.passes])
        aucs, covariance = delong(held_out.truth == 1, scores)
        contrast = np.kron([1, -1], np.eye(len(held_out.passes)))
        return widened(float((contrast @ aucs).mean()), contrast @ covariance @ contrast.T, held_out.n_folds)


def differences(pairs: Sequence[tuple[Scored, Scored]]) -> pd.DataFrame:
    """First minus second for each pair, with its interval, its p-value, and that p corrected for all the pairs."""
    spreads = [first.minus(second) for first, second in pairs]
    table = pd.DataFrame(
        [one.unbounded() for one in spreads], columns=["difference", "difference_low", "difference_high"]
    )
    p = np.array([one.p_value() for one in spreads])
    return table.assign(p=p, p_holm=holm(p))


def holm(p: Floats) -> Floats:
    """Holm's step-down correction. A missing p stays missing."""
    order = np.argsort(p)
    corrected = np.empty(len(p))
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(corrected, 1)


def check_paired(first: pd.DataFrame, second: pd.DataFrame, names: tuple[str, str]) -> None:
    """Refuse two tables of predictions unless their patients, outcomes and folds are the same."""
    refusal = f"{names[0]} and {names[1]} cannot be compared"
    patients = [set(table["patient_id"]) for table in (first, second)]
    if lone := sorted(patients[0] ^ patients[1]):
        raise BctError(
            f"{refusal}: they scored different patients ({len(patients[0])} and {len(patients[1])}; only one has "
            f"{some_of(lone)}). Fit both with the same --seed and scheme, and a --where that keeps the patients "
            "whom both cover."
        )
    outcomes = [table.groupby("patient_id").first().filter(["truth", "duration"]) for table in (first, second)]
    for column, word in [("truth", "outcome"), ("duration", "follow-up time")]:
        if column in first and (differing := outcomes[0][column] != outcomes[1][column]).any():
            raise BctError(
                f"{refusal}: the {word} differs for {differing.sum()} patients ({some_of(differing.index[differing])})."
                " Fit both on the same target, from the same version of its view."
            )
    if _held_out_sets(first) != _held_out_sets(second) or ("group" in first) != ("group" in second):
        raise BctError(
            f"{refusal}: their folds differ. Fit both with the same scheme, --folds, --repeats and --seed, or name "
            "both modellers in one `bct fit`."
        )


def _held_out_sets(table: pd.DataFrame) -> set[tuple[int, frozenset[str]]]:
    return {(repeat, frozenset(ids)) for (repeat, _), ids in table.groupby(["repeat", "fold"])["patient_id"]}
