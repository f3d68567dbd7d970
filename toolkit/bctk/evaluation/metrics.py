"""Scores for a table of predictions. Each is taken on one repeat's pooled folds, then averaged over repeats.

If the table has a `group` column, the scores that rank patients compare only those of one group.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bctk.arrays import Bools, Floats
from bctk.evaluation.bootstrap import Estimate, resample, spread
from bctk.evaluation.class_metrics import Name, class_metrics
from bctk.evaluation.held_out import HeldOut, Pass
from bctk.evaluation.ranking import auc_and_ap, macro_auc
from bctk.evaluation.survival_metrics import (
    auc_at,
    comparable,
    concordance,
    horizons,
    kaplan_meier,
    log_rank,
    risk_groups,
    weighted_concordance,
)

__all__ = ["concordance", "headline", "headline_draws", "headline_estimate", "macro_auc", "permutation_p", "summarise"]

_OF_ALL_PATIENTS = ("accuracy", "brier", "auc_pooled", "ap_pooled")
_MEANS_OF_RANKINGS = ("auc_macro", "auc_weighted", "ap_macro")


def headline(predictions: pd.DataFrame, classes: Sequence[str]) -> float:
    """Macro AUC, or the C-index if there is a `risk` column. NaN where it is undefined."""
    held_out = HeldOut.of(predictions, classes)
    scores = [
        _headline(one, np.ones((len(one.truth), 1)), replace(held_out, truth=one.truth, passes=(one,)))[0]
        for one in held_out.passes
    ]
    defined = [score for score in scores if not np.isnan(score)]
    return float(np.mean(defined)) if defined else np.nan


def headline_draws(held_out: HeldOut, seed: int) -> Floats:
    """The headline of each repeat, in the cohort and in each resample of it."""
    return resample(held_out, lambda one, weights: {None: _headline(one, weights, held_out)}, seed)[None]


def _headline(one: Pass, weights: Floats, held_out: HeldOut) -> Floats:
    if held_out.survival:
        return weighted_concordance(one.truth, one.duration, one.scores, weights, one.groups)
    aucs = [auc_and_ap(one.truth == c, one.scores[:, c], weights, groups=one.groups)[0] for c in held_out.ranked]
    return np.mean(aucs, axis=0) if aucs else np.full(weights.shape[1], np.nan)


def headline_estimate(held_out: HeldOut, draws: Floats) -> Estimate:
    """The headline and its interval."""
    if held_out.survival:
        return spread(draws, held_out.n_folds).bounded(held_out.truth[_compared(held_out)].sum())
    return spread(draws, held_out.n_folds).bounded(_patients_behind(("auc_macro", None), held_out))


def _compared(held_out: HeldOut) -> Bools:
    """Whom the headline rests on: everyone, unless her group has nobody to rank her against."""
    if held_out.survival and held_out.groups is not None:
        return comparable(held_out.passes[0])
    compared: Bools = np.any([held_out.in_pairs(held_out.truth == c) for c in range(len(held_out.classes))], axis=0)
    return compared


def _group_counts(held_out: HeldOut) -> dict[str, Any]:
    if (groups := held_out.groups) is None:
        return {}
    compared = _compared(held_out)
    sizes = {"n_groups": len(set(groups)), "n_groups_ranked": len(set(groups[compared]))}
    return {"within_groups": sizes | {"n_patients_ranked": compared.sum()}}


def permutation_p(observed: float, permuted: Sequence[float]) -> float:
    """The share of labellings, the true one among them, that score at least as well as the true one."""
    return (1 + sum(not score < observed - 1e-12 for score in permuted)) / (1 + len(permuted))


def summarise(predictions: pd.DataFrame, classes: Sequence[str], seed: int = 0) -> dict[str, Any]:
    """Every metric, with 95% `intervals` and a prevalence-only `baseline`. What is undefined is None."""
    held_out = HeldOut.of(predictions, classes)
    summary: dict[str, Any] = json_safe(
        {"n_patients": len(held_out.truth), "n_repeats": len(held_out.passes)}
        | _group_counts(held_out)
        | (_survival_summary if held_out.survival else _class_summary)(held_out, seed)
    )
    return summary


def _class_summary(held_out: HeldOut, seed: int) -> dict[str, Any]:
    counts, n_patients = held_out.counts, len(held_out.truth)
    draws = resample(held_out, lambda one, weights: class_metrics(one, weights, held_out), seed)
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
    baseline = class_metrics(guessing, np.ones((n_patients, 1)), held_out)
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
    if metric in _MEANS_OF_RANKINGS:
        return min(map(held_out.ranked_cases, held_out.ranked), default=0)
    if metric in ("auc", "ap"):
        return _smaller_side(held_out, held_out.truth == code, held_out.truth != code)
    if code is None:
        return float(counts.sum() if metric in _OF_ALL_PATIENTS else counts[counts > 0].min())
    cases, calls = counts[code], np.mean([(one.called == code).sum() for one in held_out.passes])
    others = counts.sum() - cases
    sizes = {"sensitivity": cases, "specificity": others, "precision": calls, "npv": counts.sum() - calls}
    return float(sizes.get(metric, min(cases, others)))


def _smaller_side(held_out: HeldOut, case: Bools, control: Bools) -> int:
    """The cases or the controls, whichever are fewer, not counting those whose group has none of the others."""
    if (groups := held_out.groups) is not None:
        case, control = case & np.isin(groups, groups[control]), control & np.isin(groups, groups[case])
    return int(min(case.sum(), control.sum()))


def _survival_summary(held_out: HeldOut, seed: int) -> dict[str, Any]:
    duration = held_out.by_patient(lambda one: one.duration)
    times = horizons(held_out.truth, duration)
    by_time = resample(
        held_out,
        lambda one, weights: {
            time: auc_at(time, one.truth, one.duration, one.scores[:, 0], weights, one.groups) for time in times
        },
        seed,
    )
    draws = headline_draws(held_out, seed)
    time_auc = []
    for time in times:
        case, beyond = (held_out.truth != 0) & (duration <= time), duration > time
        auc = spread(by_time[time], held_out.n_folds).bounded(_smaller_side(held_out, case, beyond))
        time_auc.append(
            {"time": time, "n_events": case.sum(), "n_beyond": beyond.sum()} | _with_intervals({"auc": auc})
        )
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
        "log_rank_p": log_rank(event, duration, list(groups.values()), widening, held_out.groups),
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
