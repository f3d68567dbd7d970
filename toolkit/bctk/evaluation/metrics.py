"""Scores for a table of predictions. Each is taken on one repeat's pooled folds, then averaged over repeats."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bctk.arrays import Floats
from bctk.evaluation.bootstrap import Estimate, resample, spread
from bctk.evaluation.class_metrics import Name, class_metrics
from bctk.evaluation.held_out import HeldOut, Pass
from bctk.evaluation.ranking import auc_and_ap, macro_auc
from bctk.evaluation.survival_metrics import (
    auc_at,
    concordance,
    horizons,
    kaplan_meier,
    log_rank,
    risk_groups,
    weighted_concordance,
)

__all__ = ["concordance", "headline", "headline_draws", "headline_estimate", "macro_auc", "permutation_p", "summarise"]

_OF_ALL_PATIENTS = ("accuracy", "brier", "auc_pooled", "ap_pooled")


def headline(predictions: pd.DataFrame, classes: Sequence[str]) -> float:
    """Macro AUC, or the C-index if there is a `risk` column. NaN where it is undefined."""
    held_out = HeldOut.of(predictions, classes)
    scores = [
        concordance(one.truth, one.duration, one.scores) if held_out.survival else macro_auc(one.truth, one.scores)
        for one in held_out.passes
    ]
    defined = [score for score in scores if not np.isnan(score)]
    return float(np.mean(defined)) if defined else np.nan


def headline_draws(held_out: HeldOut, seed: int) -> Floats:
    """The headline of each repeat, in the cohort and in each resample of it."""
    present = np.flatnonzero(held_out.counts)

    def statistics(one: Pass, weights: Floats) -> dict[None, Floats]:
        if held_out.survival:
            return {None: weighted_concordance(one.truth, one.duration, one.scores, weights)}
        return {None: np.mean([auc_and_ap(one.truth == c, one.scores[:, c], weights)[0] for c in present], axis=0)}

    return resample(held_out, statistics, seed)[None]


def headline_estimate(held_out: HeldOut, draws: Floats) -> Estimate:
    """The headline and its interval."""
    counts = held_out.counts
    return spread(draws, held_out.n_folds).bounded(counts[1] if held_out.survival else counts[counts > 0].min())


def permutation_p(observed: float, permuted: Sequence[float]) -> float:
    """The share of labellings, the true one among them, that score at least as well as the true one."""
    return (1 + sum(not score < observed - 1e-12 for score in permuted)) / (1 + len(permuted))


def summarise(predictions: pd.DataFrame, classes: Sequence[str], seed: int = 0) -> dict[str, Any]:
    """Every metric, with 95% `intervals` and a prevalence-only `baseline`. What is undefined is None."""
    held_out = HeldOut.of(predictions, classes)
    summary: dict[str, Any] = json_safe(
        {"n_patients": len(held_out.truth), "n_repeats": len(held_out.passes)}
        | (_survival_summary if held_out.survival else _class_summary)(held_out, seed)
    )
    return summary


def _class_summary(held_out: HeldOut, seed: int) -> dict[str, Any]:
    counts, n_patients = held_out.counts, len(held_out.truth)
    present = np.flatnonzero(counts).tolist()
    draws = resample(held_out, lambda one, weights: class_metrics(one, weights, present), seed)
    estimates: dict[int | None, dict[str, Estimate]] = {}
    for (metric, code), values in draws.items():
        found = spread(values, held_out.n_folds)
        top = 2 if (metric, code) == ("brier", None) and len(counts) > 2 else 1
        estimates.setdefault(code, {})[metric] = (
            found.unbounded()
            if metric.startswith("calibration")
            else found.bounded(_patients_behind((metric, code), held_out), top)
        )
    for code in range(len(counts)):
        estimates[code]["recall"] = estimates[code]["sensitivity"]

    guesses = np.tile(counts / n_patients, (n_patients, 1))
    guessing = replace(held_out.passes[0], truth=held_out.truth, scores=guesses, called=guesses.argmax(axis=1))
    baseline = class_metrics(guessing, np.ones((n_patients, 1)), present)
    return _with_intervals(estimates[None]) | {
        "baseline": {metric: baseline[metric, None][0] for metric in estimates[None]},
        "per_class": {
            name: {"n_patients": counts[code]} | _with_intervals(estimates[code])
            for code, name in enumerate(held_out.classes)
        },
        "by_repeat": draws["auc_macro", None][:, 0].tolist(),
        "interval_widening": spread(draws["auc_macro", None], held_out.n_folds).widening,
    }


def _patients_behind(name: Name, held_out: HeldOut) -> float:
    """The smallest group of patients that a metric rests on."""
    (metric, code), counts = name, held_out.counts
    if code is None:
        return float(counts.sum() if metric in _OF_ALL_PATIENTS else counts[counts > 0].min())
    cases, calls = counts[code], np.mean([(one.called == code).sum() for one in held_out.passes])
    others = counts.sum() - cases
    sizes = {"sensitivity": cases, "specificity": others, "precision": calls, "npv": counts.sum() - calls}
    return float(sizes.get(metric, min(cases, others)))


def _survival_summary(held_out: HeldOut, seed: int) -> dict[str, Any]:
    duration = held_out.by_patient(lambda one: one.duration)
    times = horizons(held_out.truth, duration)
    by_time = resample(
        held_out,
        lambda one, weights: {time: auc_at(time, one.truth, one.duration, one.scores[:, 0], weights) for time in times},
        seed,
    )
    draws = headline_draws(held_out, seed)
    time_auc = []
    for time in times:
        events, beyond = held_out.truth[duration <= time].sum(), (duration > time).sum()
        auc = spread(by_time[time], held_out.n_folds).bounded(min(events, beyond))
        time_auc.append({"time": time, "n_events": events, "n_beyond": beyond} | _with_intervals({"auc": auc}))
    event, groups, widening = held_out.truth, risk_groups(held_out), spread(draws, held_out.n_folds).widening
    return _with_intervals({"c_index": headline_estimate(held_out, draws)}) | {
        "n_events": held_out.counts[1],
        "median_follow_up": kaplan_meier(held_out.truth == 0, duration).median(),
        "baseline": {"c_index": 0.5},
        "time_auc": time_auc,
        "risk_groups": {
            name: {
                "n_patients": members.sum(),
                "n_events": event[members].sum(),
                "median_time": kaplan_meier(event[members], duration[members]).median(),
            }
            for name, members in groups.items()
        },
        "log_rank_p": log_rank(event, duration, list(groups.values()), widening),
        "by_repeat": draws[:, 0].tolist(),
        "interval_widening": widening,
    }


def _with_intervals(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    values: dict[str, Any] = {name: estimate.value for name, estimate in estimates.items()}
    return values | {"intervals": {name: [estimate.low, estimate.high] for name, estimate in estimates.items()}}


def json_safe(value: Any) -> Any:
    """Plain Python values throughout, with None for NaN."""
    if isinstance(value, Mapping):
        return {key: json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_safe(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not np.isfinite(value) else value
