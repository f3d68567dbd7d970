"""How often the 95% intervals hold the truth, on simulated cohorts whose truth is known.

Two classes differ by a shift of normal features, so a linear model's AUC on all future patients has a formula.
The truth is that of the final model, which is the one that a user takes away.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from bctk.evaluation.bootstrap import Estimate
from bctk.evaluation.comparison import Scored
from bctk.evaluation.metrics import summarise
from bctk.plugin.folds import assign_folds
from benchmarks.timing import Row, print_table

CLASSES = ("0", "1")
COHORTS = 500


class Design(NamedTuple):
    """With one fold, the model is trained on another cohort of the same size."""

    patients: int
    features: int
    separation: float
    prevalence: float = 0.35
    folds: int = 5
    repeats: int = 5

    def __str__(self) -> str:
        scheme = "hold-out" if self.folds == 1 else f"{self.folds} folds × {self.repeats}"
        best = ndtr(self.separation / 2**0.5)
        cases = round(self.patients * self.prevalence)
        return f"{self.patients} patients ({cases} cases), {self.features} features, best AUC {best:.2f}, {scheme}"


def cohort(design: Design, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    labels = (np.arange(design.patients) < round(design.patients * design.prevalence)).astype(int)
    shift = design.separation / design.features**0.5
    return random.normal(size=(design.patients, design.features)) + shift * (labels[:, None] - 0.5), labels


def ridge(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    centred = values - values.mean(axis=0)
    return np.linalg.solve(centred.T @ centred + len(values) * np.eye(values.shape[1]), centred.T @ labels)


def evaluate(design: Design, seed: int, used: slice = slice(None), expected: Any = 0) -> tuple[pd.DataFrame, float]:
    """The held-out predictions of ridge regression on some of a cohort's features, and its true AUC.

    Less each patient's `expected` number of events, the labels are what a Cox model's first step fits.
    """
    random = np.random.default_rng(seed)
    values, labels = cohort(design, random)
    values, ids = values[:, used], np.arange(design.patients)
    final = ridge(cohort(design, random)[0][:, used] if design.folds == 1 else values, labels)
    folds = np.array([assign_folds(ids, labels, design.folds, 100 * seed + r) for r in range(design.repeats)])
    margins = np.tile(values @ final, (design.repeats, 1))
    for repeat, fold in np.ndindex(design.repeats, design.folds if design.folds > 1 else 0):
        held = folds[repeat] == fold
        margins[repeat, held] = values[held] @ ridge(values[~held], (labels - expected)[~held])
    repeats, patients = np.indices(folds.shape).reshape(2, -1)
    p = expit(margins.ravel())
    columns = {"patient_id": patients, "repeat": repeats, "fold": folds.ravel(), "truth": labels[patients]}
    truth = ndtr(final.sum() * design.separation / (2 * design.features * final @ final) ** 0.5)
    return pd.DataFrame(columns | {"p_0": 1 - p, "p_1": p}), float(truth)


def unwidened(scored: Scored) -> Scored:
    return replace(scored, held_out=replace(scored.held_out, n_folds=1))


def holds(estimate: Estimate, truth: float) -> bool:
    return estimate.low <= truth <= estimate.high


def auc_coverage(design: Design, cohorts: int) -> np.ndarray:
    """Of our interval, and of a plain bootstrap."""
    hits = []
    for seed in range(cohorts):
        predictions, truth = evaluate(design, seed)
        scored = Scored.of(predictions, CLASSES, seed)
        hits.append([holds(one.estimate, truth) for one in (scored, unwidened(scored))])
    return np.mean(hits, axis=0)


def difference_coverage(design: Design, cohorts: int) -> np.ndarray:
    """Of our DeLong interval, and of the plain one, for two models that each have half of the features."""
    hits = []
    for seed in range(cohorts):
        halves = [evaluate(design, seed, slice(start, None, 2)) for start in (0, 1)]
        first, second = (Scored.of(predictions, CLASSES, seed) for predictions, _ in halves)
        truth = halves[0][1] - halves[1][1]
        hits.append([holds(one.minus(second).unbounded(), truth) for one in (first, unwidened(first))])
    return np.mean(hits, axis=0)


def survival_without_signal(design: Design, cohorts: int) -> np.ndarray:
    """How often the C-index's interval holds 0.5, and how often the log-rank p is above 0.05."""
    hits = []
    for seed in range(cohorts):
        durations = np.random.default_rng([seed, 1]).exponential(size=design.patients)
        predictions = evaluate(design, seed, expected=design.prevalence * durations)[0].rename(columns={"p_1": "risk"})
        summary = summarise(predictions.assign(duration=durations[predictions["patient_id"]]), CLASSES, seed)
        hits.append([holds(Estimate(0.5, *summary["intervals"]["c_index"]), 0.5), summary["log_rank_p"] > 0.05])
    return np.mean(hits, axis=0)


def metric_coverage(patients: int, n_classes: int, cohorts: int) -> pd.Series:
    """Of every overall metric of a fixed, calibrated model. The truth is its score on a very large cohort."""
    classes = [str(code) for code in range(n_classes)]

    def summary(size: int, seed: int) -> dict:
        random = np.random.default_rng(seed)
        odds = np.exp(random.normal(size=(size, n_classes)) - 0.4 * np.arange(n_classes))
        shares = odds / odds.sum(axis=1, keepdims=True)
        table = pd.DataFrame(shares, columns=[f"p_{name}" for name in classes])
        table["patient_id"], table["truth"] = range(size), random.multinomial(1, shares).argmax(axis=1)
        return summarise(table, classes, seed)

    truth = summary(150 * patients, cohorts)
    intervals = (summary(patients, seed)["intervals"] for seed in range(cohorts))
    return pd.DataFrame(
        {key: low <= truth[key] <= high for key, (low, high) in one.items()} for one in intervals
    ).mean()


def run() -> Iterator[Row]:
    designs = [
        Design(200, 10, 1.2, folds=1, repeats=1),
        Design(30, 5, 1.5, 0.2, folds=1, repeats=1),
        Design(100, 20, 0),
        Design(100, 20, 0, repeats=1),
        Design(100, 50, 1),
        Design(40, 10, 1.5),
        Design(300, 10, 1.2),
        Design(300, 10, 1.2, repeats=1),
        Design(150, 10, 3),
    ]
    for design in designs:
        ours, plain = auc_coverage(design, COHORTS)
        yield Row(f"AUC: {design}", f"{ours:.1%}", f"plain bootstrap {plain:.1%}", target="95%")
    for design in [designs[0], designs[2], designs[6]]:
        ours, plain = difference_coverage(design, COHORTS)
        yield Row(f"Difference in AUC: {design}", f"{ours:.1%}", f"plain DeLong {plain:.1%}", target="95%")
    c_index, log_rank = survival_without_signal(designs[2], COHORTS)
    yield Row(f"C-index: {designs[2]}", f"{c_index:.1%}", target="95%")
    yield Row("Log-rank p above 0.05 in the same cohorts", f"{log_rank:.1%}", target="95%")
    for n_classes in (2, 4):
        shares = metric_coverage(200, n_classes, COHORTS)
        work = f"All {len(shares)} overall metrics: 200 patients, {n_classes} classes, hold-out"
        yield Row(work, f"{shares.min():.1%} ({shares.idxmin()}) to {shares.max():.1%}", target="95%")


if __name__ == "__main__":
    print_table(run())
