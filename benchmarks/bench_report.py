"""The time to write a run's report, and its intervals beside a scikit-learn bootstrap loop."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

from bctk.evaluation.bootstrap import RESAMPLES
from bctk.evaluation.metrics import summarise
from bctk.evaluation.results import Results
from bctk.plugin.features import Features
from bctk.report.run_report import write_run
from benchmarks.timing import Row, best_time, ratio_row, seconds
from tests.report.runs import results

SUBTYPES = ("LumA", "LumB", "Basal", "Her2", "Normal")
LIMIT_SECONDS = 5
SAMPLED_RESAMPLES = 10


def with_inputs(run: Results, values: np.ndarray, kind: str) -> Results:
    frame = pd.DataFrame(values, index=run.features.patients)
    return replace(run, features=Features.from_frame(frame, "clinical", kind=kind))


def cases() -> Iterator[tuple[str, Results]]:
    """Each has every optional part: subgroups, importance, ablations and a permutation test."""
    random = np.random.default_rng(0)
    tcga = results(SUBTYPES, n=981, repeats=5)
    yield "981 patients, 5 classes, 500 features", with_inputs(tcga, random.normal(size=(981, 500)), "table")
    mutations = random.poisson(random.exponential(0.005, 16_687), (981, 16_687))
    yield "981 patients, 5 classes, 16,687 mutated genes", with_inputs(tcga, mutations, "mutations")
    expression = random.normal(size=(463, 24_368))
    yield "463 patients, 2 classes, 24,368 genes", with_inputs(results(n=463, repeats=5), expression, "expression")
    yield "1,904 patients, survival", results(("0", "1"), n=1904, repeats=5, survival=True)


def bootstrap_loop(predictions: pd.DataFrame) -> None:
    random = np.random.default_rng(0)
    for _, repeat in predictions.groupby("repeat"):
        truth, scores = repeat["truth"].to_numpy()[:, None] == SUBTYPES, repeat.filter(like="p_").to_numpy()
        for rows in random.integers(len(repeat), size=(SAMPLED_RESAMPLES, len(repeat))):
            for average in ("macro", "micro"):
                roc_auc_score(truth[rows], scores[rows], average=average)
                average_precision_score(truth[rows], scores[rows], average=average)


def run() -> Iterator[Row]:
    for name, case in cases():
        with TemporaryDirectory() as folder:
            time = best_time(partial(write_run, case, Path(folder)), repeats=2)
        verdict = f"under {LIMIT_SECONDS} s: {'met' if time < LIMIT_SECONDS else 'missed'}"
        yield Row(f"Report of 5 × 5 folds: {name}", seconds(time), target=verdict)
    predictions = results(SUBTYPES, n=981, repeats=5).predictions
    yield ratio_row(
        f"All metrics with {RESAMPLES:,} resamples: 981 patients, 5 classes, 5 repeats",
        best_time(partial(summarise, predictions, SUBTYPES)),
        f"scikit-learn loop for AUC and AP alone (scaled from {SAMPLED_RESAMPLES} resamples)",
        best_time(partial(bootstrap_loop, predictions), repeats=1) * RESAMPLES / SAMPLED_RESAMPLES,
    )
