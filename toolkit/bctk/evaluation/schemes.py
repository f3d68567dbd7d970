"""Ways to split patients into training and test sets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bctk.arrays import Array, Bools, Ints
from bctk.errors import BctError, some_of
from bctk.evaluation.options import EvaluationOptions
from bctk.extraction.cohort import Cohort
from bctk.extraction.facts import parse_time
from bctk.plugin.folds import assign_folds
from bctk.plugin.target import Target


@dataclass(frozen=True, eq=False)
class Split:
    """Positions in the cohort. Repeats and folds count from 0."""

    repeat: int
    fold: int
    train: Ints
    test: Ints
    seed: int
    group: str | None = None
    """The site, or other value of --by, that is left out."""


def make_splits(cohort: Cohort, target: Target, options: EvaluationOptions, seed: int) -> tuple[list[Split], str]:
    """The splits, and how a manuscript would describe them."""
    random = np.random.default_rng(seed)
    n = len(cohort.patients)
    passes: list[list[tuple[Bools, Bools]]]
    left_out: dict[int, str] = {}
    match options.scheme:
        case "folds":
            seeds = [int(random.integers(2**31)) for _ in range(options.repeats)]
            assigned = [assign_folds(cohort.patients, target.values, options.folds, one) for one in seeds]
            passes = [[(folds != k, folds == k) for k in np.unique(folds)] for folds in assigned]
            repeated = f" and repeated {options.repeats} times" if options.repeats > 1 else ""
            text = f"{options.folds}-fold cross-validation by patient, stratified{repeated}"
        case "leave-one-out":
            passes = [[(_rebalanced(target.values, row, random), np.arange(n) == row) for row in range(n)]]
            text = (
                "leave-one-patient-out cross-validation, also leaving one random patient of each other class out "
                "of training so that the class balance does not betray the held-out patient"
            )
        case "by-group":
            groups = _complete(cohort.facts.evaluate(str(options.by)), cohort, f"--by {options.by}").astype(str)
            names = np.unique(groups)
            _check_rankable(groups, target, str(options.by))
            left_out = dict(enumerate(names.tolist()))
            passes = [[(groups != name, groups == name) for name in names]]
            text = f"cross-validation that left out each of the {len(names)} values of {options.by} in turn"
        case "by-date":
            test, start = _latest(cohort, options)
            passes, text = [[(~test, test)]], f"one split in time, testing on {test.sum()} patients {start}"
        case "holdout":
            test, how = _holdout(cohort, target, options, random)
            passes, text = [[(~test, test)]], f"one hold-out of {test.sum()} patients, {how}"

    splits = [
        Split(
            repeat,
            fold,
            np.flatnonzero(train),
            np.flatnonzero(test),
            _split_seed(seed, repeat, fold),
            left_out.get(fold),
        )
        for repeat, folds in enumerate(passes)
        for fold, (train, test) in enumerate(folds)
    ]
    for split in splits:
        if not len(split.test) or len(np.unique(target.values[split.train])) < 2:
            raise BctError(
                f"With {text}, a split has {len(split.train)} training and {len(split.test)} test patients. It "
                "needs test patients, and two classes to train on. Choose another split."
            )
    return splits, text


def shuffled_order(splits: Sequence[Split], n_patients: int, random: np.random.Generator) -> Ints:
    """An order of the labels for a permutation test. Left-out groups keep theirs, and so their number of pairs."""
    if splits[0].group is None:
        return random.permutation(n_patients)
    order = np.arange(n_patients)
    for split in splits:
        order[split.test] = random.permutation(split.test)
    return order


def _check_rankable(groups: Array, target: Target, by: str) -> None:
    if pd.Series(target.values).groupby(groups).nunique().max() < 2:
        raise BctError(
            f"No value of {by} has patients of two classes of {target.name}. Patients are ranked only within the "
            f"group that is left out, so there would be no score, and a model that recognised {by} would pass for "
            "one that predicts the outcome. Give --by a column whose groups mix the classes."
        )


def _split_seed(seed: int, repeat: int, fold: int) -> int:
    return int(np.random.default_rng([seed, repeat, fold]).integers(2**30))


def _rebalanced(classes: Ints, row: int, random: np.random.Generator) -> Bools:
    train = np.ones(len(classes), dtype=bool)
    for code in np.unique(classes):
        train[row if code == classes[row] else random.choice(np.flatnonzero(classes == code))] = False
    return train


def _complete(values: pd.Series, cohort: Cohort, what: str) -> Array:
    values = values.reindex(cohort.patients)
    if values.isna().any():
        raise BctError(
            f"{what} is unknown for {values.isna().sum()} patients ({some_of(values.index[values.isna()])}), so "
            "they cannot be placed in a split. Fill it in, or leave them out with --where."
        )
    return np.asarray(values)


def _test_count(options: EvaluationOptions, n: int) -> int:
    return min(n, max(1, round(options.test_size if options.test_size >= 1 else options.test_size * n)))


def _latest(cohort: Cohort, options: EvaluationOptions) -> tuple[Bools, str]:
    if options.by:
        known, are_dates = cohort.facts.times_in(options.by)
    else:
        dated = [keys for label, keys in cohort.rows.items() if cohort.views[label].time_axis == "date"]
        if not dated:
            raise BctError("None of the views has dates. Name a column of dates or years with --by.")
        known, are_dates = pd.concat(dated).groupby("patient_id")["time"].min(), True
    times = _complete(known, cohort, options.by or "The exam date")
    if options.split_at is None:
        return times >= np.sort(times)[-_test_count(options, len(times))], "who came last"
    start, is_date = parse_time(options.split_at, "--split-at", "a date or a time")
    if is_date != are_dates:
        raise BctError(f"--split-at {options.split_at} must be a {'date' if are_dates else 'number'}, as --by is.")
    return times >= start, f"from {options.split_at} on"


def _holdout(
    cohort: Cohort, target: Target, options: EvaluationOptions, random: np.random.Generator
) -> tuple[Bools, str]:
    if options.test_where:
        chosen = cohort.facts.satisfying(options.test_where).to_numpy(str)
        return np.isin(cohort.patients, chosen), f"those where {options.test_where}"
    counts = target.counts
    total = _test_count(options, len(cohort.patients))
    if options.balanced_test:
        sizes = np.full(len(counts), max(1, total // len(counts)))
    else:
        sizes = np.maximum(1, np.diff(np.round(np.cumsum([0, *counts]) * total / counts.sum())).astype(int))
    if (short := sizes >= counts).any():
        code = int(short.argmax())
        raise BctError(
            f"Holding out {sizes[code]} patients of class {target.classes[code]} leaves none of its {counts[code]} "
            "to train on. Use a smaller --test-size."
        )
    test = np.zeros(len(cohort.patients), dtype=bool)
    for code, size in enumerate(sizes):
        test[random.choice(np.flatnonzero(target.values == code), size, replace=False)] = True
    return test, "drawn at random, " + ("equally from each class" if options.balanced_test else "stratified")
