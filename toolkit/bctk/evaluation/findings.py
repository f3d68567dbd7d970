"""All that `metrics.json` says of a run: its scores, and those of its subgroups, ablations and shuffles."""

from typing import Any

import numpy as np
import pandas as pd

from bctk.evaluation.class_metrics import class_metrics
from bctk.evaluation.comparison import Scored, differences
from bctk.evaluation.held_out import HeldOut
from bctk.evaluation.metrics import headline, json_safe, permutation_p, summarise
from bctk.evaluation.results import Results


def findings(results: Results) -> dict[str, Any]:
    record = results.record
    metrics = summarise(results.predictions, record.classes, record.seed)
    metrics["n_cohort"] = len(results.target.values)
    if results.subgroups is not None:
        metrics["subgroups"] = {str(name): _subgroups(results, groups) for name, groups in results.subgroups.items()}
    if results.ablations:
        metrics["ablation"] = _ablations(results)
    if len(results.permuted_scores):
        metrics["permutation"] = {
            "p": permutation_p(headline(results.predictions, record.classes), results.permuted_scores),
            "scores": list(results.permuted_scores),
        }
    safe: dict[str, Any] = json_safe(metrics)
    return safe


def _subgroups(results: Results, groups: pd.Series) -> dict[str, Any]:
    predictions, record = results.predictions, results.record
    labels = predictions["patient_id"].map(groups.dropna().astype(str)).astype(object).fillna("(missing)")
    names = sorted(labels.unique(), key=lambda name: (name == "(missing)", name))
    return {name: summarise(predictions[labels == name], record.classes, record.seed) for name in names}


def _ablations(results: Results) -> dict[str, Any]:
    record = results.record
    whole = Scored.of(results.predictions, record.classes, record.seed)
    partial = {name: Scored.of(table, record.classes, record.seed) for name, table in results.ablations.items()}
    changes = differences([(scored, whole) for scored in partial.values()]).to_dict("records")
    key = "c_index" if whole.held_out.survival else "auc_macro"
    found = {}
    for (name, scored), change in zip(partial.items(), changes, strict=True):
        value, *interval = scored.estimate
        found[name] = {key: value, "intervals": {key: interval}, **_other_areas(scored.held_out), **change}
        found[name]["test"] = whole.test
    return found


def _other_areas(held_out: HeldOut) -> dict[str, float]:
    if held_out.survival:
        return {}
    repeats = [class_metrics(one, np.ones((len(one.truth), 1)), held_out) for one in held_out.passes]
    return {key: float(np.mean([one[key, None] for one in repeats])) for key in ("auc_pooled", "ap_macro", "ap_pooled")}
