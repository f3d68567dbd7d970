"""Wilcoxon-Cox on 463 patients × 24,368 genes in 25 folds, beside SciPy with lifelines and vectorised NumPy."""

import time
import tracemalloc
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter
from scipy import special, stats

from bctk.arrays import Bools, Floats, Ints
from bctk.plugin import Features, State, Target, Training
from bctk.plugin.folds import assign_folds
from bctk_plugins.wilcoxon_cox import WilcoxonCox
from benchmarks.timing import Row, best_time, print_table, ratio_row

N_PATIENTS, N_GENES, N_FOLDS, N_REPEATS = 463, 24_368, 5, 5
LIFELINES_SAMPLE = 60


def _ours(features: Features, target: Target, folds: list[Ints]) -> list[State]:
    # A new cohort object each time, so that the sort is timed too. One thread, like the peers.
    whole = Training.of(replace(features), target)
    return WilcoxonCox().fit_many([replace(whole, rows=rows) for rows in folds])


def _scipy_and_lifelines(x: Floats, event: Bools, months: Floats) -> float:
    """Seconds for one fold, with the lifelines loop scaled from a sample of the genes."""
    start = time.perf_counter()
    survivors = np.flatnonzero(stats.ranksums(x[event], x[~event]).pvalue < 0.05)
    ranking = time.perf_counter() - start

    def loop() -> None:
        for gene in survivors[:LIFELINES_SAMPLE]:
            frame = pd.DataFrame({"gene": x[:, gene], "event": event, "months": months})
            CoxPHFitter().fit(frame, "months", "event")

    return ranking + best_time(loop, 2) * len(survivors) / LIFELINES_SAMPLE


def _numpy(x: Floats, event: Bools, months: Floats) -> Ints:
    """One fold with whole-array operations: mid-ranks with their tie correction, then Newton's method."""
    n, n_events = len(x), event.sum()
    ranks = stats.rankdata(np.ascontiguousarray(x.T), axis=1) - (n + 1) / 2
    variance = np.einsum("gi,gi->g", ranks, ranks) * n_events * (n - n_events) / (n * (n - 1))
    survivors = np.flatnonzero(2 * special.ndtr(-np.abs(ranks @ event) / np.sqrt(variance)) < 0.05)

    order = np.lexsort((event, -months))
    x, event, months = x[:, survivors][order].astype(float), event[order], -months[order]
    last = np.searchsorted(months, months[event], side="right") - 1
    n_tied = np.bincount(last)[last]
    share = ((last - np.flatnonzero(event)) / n_tied)[:, None]
    beta = np.zeros(len(survivors))
    for _ in range(20):
        hazard = np.exp(x * beta)
        sums = [np.cumsum(term, axis=0) for term in (hazard, hazard * x, hazard * x * x)]
        before = last - n_tied
        s0, s1, s2 = (s[last] * (1 - share) + np.where(before[:, None] < 0, 0, s[before]) * share for s in sums)
        information = (s2 / s0 - (s1 / s0) ** 2).sum(axis=0)
        step = (x[event] - s1 / s0).sum(axis=0) / information
        beta += step
        if np.abs(step).max() < 1e-8:
            break
    return survivors[2 * special.ndtr(-np.abs(beta) * np.sqrt(information)) < 0.05]


def run() -> Iterator[Row]:
    random = np.random.default_rng(0)
    x = random.standard_normal((N_PATIENTS, N_GENES), dtype=np.float32)
    event, months = random.random(N_PATIENTS) < 0.4, random.exponential(100, N_PATIENTS).round(1)
    frame = pd.DataFrame(x, index=[f"P{i:03}" for i in range(N_PATIENTS)])
    features = Features.from_frame(frame, "expression", "genomic", "expression")
    features = replace(features, blocks=(replace(features.blocks[0], values=x),))
    target = Target.from_labels(event, "relapse", months)
    assigned = [assign_folds(features.patients, event, N_FOLDS, seed) for seed in range(N_REPEATS)]
    folds = [np.flatnonzero(repeat != fold) for repeat in assigned for fold in range(N_FOLDS)]
    first = x[folds[0]], event[folds[0]], months[folds[0]]

    chosen = _ours(features, target, folds)[0]["names"]
    if sorted(map(int, chosen)) != _numpy(*first).tolist():
        raise AssertionError("Wilcoxon-Cox and its NumPy peer chose different genes.")
    ours = best_time(lambda: _ours(features, target, folds))
    work = f"Wilcoxon-Cox, {N_PATIENTS} × {N_GENES:,}, {len(folds)} folds, one thread"
    peer = f"SciPy and lifelines (scaled from one fold and {LIFELINES_SAMPLE} Cox fits)"
    yield ratio_row(work, ours, peer, _scipy_and_lifelines(*first) * len(folds), 500)
    numpy = best_time(lambda: _numpy(*first)) * len(folds)
    yield ratio_row(work, ours, "vectorised NumPy (scaled from one fold)", numpy, 20)

    tracemalloc.start()
    _ours(features, target, folds)
    peak = (tracemalloc.get_traced_memory()[1] + x.nbytes) / 1e6
    tracemalloc.stop()
    verdict = "met" if peak < 1000 else "missed"
    yield Row("Wilcoxon-Cox: peak allocation, with the matrix", f"{peak:,.0f} MB", target=f"under 1 GB: {verdict}")


if __name__ == "__main__":
    print_table(run())
