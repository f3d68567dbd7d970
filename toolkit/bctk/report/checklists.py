"""The items of TRIPOD+AI (2024), CLEAR (2023) and METRICS (2024) that a run can answer."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pandas as pd

from bctk.evaluation.results import Results
from bctk.report.page import Part, Table
from bctk.report.wording import (
    count,
    estimate_of,
    headline_of,
    in_sentence,
    listed,
    modalities_of,
    rule_of,
    sources_of,
    with_interval,
)

_METHODS = "See Methods for a manuscript."


class _Item(NamedTuple):
    topic: str
    tripod: str
    clear: str
    metrics: str
    answer: str


def checklist_part(results: Results, metrics: Mapping[str, Any], has_feature_statistics: bool) -> Part:
    items = [*_data(results, has_feature_statistics), *_model(results), *_evaluation(results, metrics)]
    table = pd.DataFrame(items).set_axis(["Topic", "TRIPOD+AI", "CLEAR", "METRICS", "In this run"], axis=1)
    text = (
        "Where this run supplies material for an item of TRIPOD+AI (2024), CLEAR (2023) or METRICS (2024). It is no "
        "score, and some items ask for more than a run can know."
    )
    if not any("radiology" in modalities_of(view, results) for view in sources_of(results.record)):
        text += " CLEAR and METRICS are meant for radiomics, and no view of this run is from imaging."
    rest = (
        "Only the authors can give the rest: the study's design, setting and ethics, its sample size, how the outcome "
        "was assessed, how images were acquired and who outlined them, testing on another cohort, and what is shared."
    )
    return Part(
        "Reporting checklists",
        [text, rest],
        tables=[Table("Checklist items", table, "The numbers are those of each checklist.", most_rows=len(table))],
    )


def _data(results: Results, has_feature_statistics: bool) -> Iterator[_Item]:
    record, counts = results.record, results.target.counts
    flow = f"From {record.cohort[0].patients:,} patients to {counts.sum():,}; see Patients and data."
    yield _Item("Flow of patients", "20a", "45", "", flow)
    if record.where:
        yield _Item("Eligibility", "6b", "11", "2", f"The filter was {record.where}.")
    over_time = f", with follow-up time {record.duration}" if record.task == "survival" else ""
    yield _Item("Outcome", "8a", "18", "", f"The target is {record.target}{over_time}.")
    roots = sources_of(record)
    n_features = sum(view.n_features for view in roots)
    predictors = f"{count(n_features, 'feature')} from {listed([view.label for view in roots])}."
    yield _Item("Predictors", "9a, 9b", "17, 27", "", predictors)
    rarest, name = (counts[1], "with the event") if record.task == "survival" else (counts.min(), "in the rarest class")
    size = f"{count(counts.sum(), 'patient')}, {rarest:,} {name}, against {count(n_features, 'candidate feature')}."
    yield _Item("Patients and features", "21", "", "16", size)
    extracted = [view for view in roots if view.modality == "radiology" and not view.origin.plugin.startswith("import")]
    if extracted:
        answer = (
            f"Made by {listed([view.origin.plugin for view in extracted])}. Every option is in tables/settings.csv."
        )
        yield _Item("Image processing and features", "7", "21–26, 28", "11, 13", answer)
    missing = "Coverage of each view is under Patients and data; the handling is in Methods for a manuscript."
    yield _Item("Missing data", "11", "29", "", missing)
    if has_feature_statistics:
        yield _Item("Characteristics by outcome", "20b", "44, 46", "", "See Features by class.")


def _model(results: Results) -> Iterator[_Item]:
    record = results.record
    split = f"{record.scheme_text[:1].upper()}{record.scheme_text[1:]}; nothing was fitted on held-out patients."
    yield _Item("Splitting and internal testing", "12a", "15, 38", "18", split)
    if learned := [view.origin.plugin for view in record.views if view.origin.recipe]:
        yield _Item("Learned features", "9a, 12b", "33", "", f"{listed(learned)}; see Refitted in every fold.")
    tuning = f", tuned in {count(record.tuning_trials, 'trial')} on inner folds" if record.tuning_trials else ""
    yield _Item("Model and its training", "12b, 12c", "32, 34, 35", "", f"{record.modeller.plugin}{tuning}. {_METHODS}")
    if record.task == "classes":
        counts = results.target.counts
        balance = f"The largest class is {counts.max() / max(counts.min(), 1):.1f} times the smallest. {_METHODS}"
        yield _Item("Class imbalance", "13", "30", "", balance)
        yield _Item("Output and threshold", "15", "", "", f"A probability for each class. {rule_of(record)}")


def _evaluation(results: Results, metrics: Mapping[str, Any]) -> Iterator[_Item]:
    record = results.record
    key, name = headline_of(record)
    score = f"{name} {with_interval(estimate_of(metrics, key))}; see Performance."
    yield _Item("Performance, with uncertainty", "12e, 23a", "39, 40, 47", "20, 21", score)
    if record.task == "classes":
        slope = f"Slope {with_interval(estimate_of(metrics, 'calibration_slope'), 2)}; see Calibration and usefulness."
        yield _Item("Calibration", "12e, 23a", "40", "22", slope)
    baseline = f"The {in_sentence(name)} stands beside that of a model with no inputs."
    yield _Item("A simple baseline", "", "", "25", baseline)
    if metrics.get("subgroups"):
        yield _Item("Subgroups", "23a", "", "", f"By {listed(list(metrics['subgroups']))}; see Subgroups.")
    if "ablation" in metrics:
        clear, score_item = ("41, 42, 48", "24") if "radiology" in metrics["ablation"] else ("41", "")
        yield _Item("Added value of each modality", "12e", clear, score_item, "See What each modality adds.")
    if results.importance_method:
        yield _Item("Explaining the model", "", "43", "", "See What the model relies on.")
    shared = "The commands are under Reproducing this run, and the final model is in model/."
    yield _Item("Code and model", "18f, 22", "55–57", "29, 30", shared)
