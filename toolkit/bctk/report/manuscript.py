"""Methods for a manuscript, and the commands that reproduce a run. Both are made from its record."""

from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any

import pandas as pd

from bctk.evaluation.bootstrap import RESAMPLES
from bctk.evaluation.results import Results, RunRecord
from bctk.report.page import Part, Table
from bctk.report.wording import (
    count,
    headline_of,
    in_sentence,
    listed,
    modalities_of,
    outcome_of,
    rule_of,
    size_of,
    sources_of,
    time_of,
)
from bctk.store.manifest import Origin


def methods_part(results: Results, metrics: Mapping[str, Any]) -> Part:
    record = results.record
    paragraphs = [_data(results), _model(record), _statistics(results, metrics)]
    return Part("Methods for a manuscript", [" ".join(filter(None, sentences)) for sentences in paragraphs])


def commands_part(record: RunRecord) -> Part:
    commands = list(dict.fromkeys(origin.command for _, origin in _steps(record) if origin.command))
    settings = [(step, name, str(value)) for step, origin in _steps(record) for name, value in origin.options.items()]
    settings += [("tuned for the final model", name, str(value)) for name, value in record.tuned_options.items()]
    hashes = [(step, name, digest) for step, origin in _steps(record) for name, digest in origin.inputs.items()]
    text = (
        "With the same input files, these commands make the same views, folds and predictions. Every option is in "
        "tables/settings.csv, and the hash of every input in tables/inputs.csv."
    )
    tables = [
        Table("Settings", pd.DataFrame(settings, columns=["step", "option", "value"]), most_rows=0),
        Table("Inputs", pd.DataFrame(hashes, columns=["step", "input", "hash"]), most_rows=0),
    ]
    return Part("Reproducing this run", [text], tables=tables, commands=commands)


def _steps(record: RunRecord) -> list[tuple[str, Origin]]:
    """What was done, in an order in which it can be done again."""
    views = sorted(record.views, key=lambda view: view.origin.recipe is not None)
    return [*((view.label, view.origin) for view in views), (record.modeller.plugin, record.modeller)]


def _data(results: Results) -> Iterator[str]:
    record, counts = results.record, results.target.counts
    if record.simulated:
        yield "All data were simulated."
    where = f", who met the condition {record.where}" if record.where else ""
    if record.cohort[0].patients > counts.sum():
        yield f"Of {count(record.cohort[0].patients, 'patient')}, we analysed {counts.sum():,}{where}."
    else:
        yield f"We analysed {count(counts.sum(), 'patient')}{where}."
    if record.task == "survival":
        event = outcome_of(record, record.classes[1])
        yield f"The outcome was the time ({record.duration}) to {event}, which {count(counts[1], 'patient')} reached."
    else:
        sizes = [f"{name}, n = {size:,}" for name, size in zip(record.classes, counts, strict=True)]
        yield f"The outcome was {record.target} ({'; '.join(sizes)})."
    yield time_of(record)
    inputs = [
        f"{view.label.partition('@')[0]} ({', '.join(modalities_of(view, results))}; {size_of(view)} of "
        + f"{count(view.n_patients, 'patient')})"
        for view in sources_of(record)
    ]
    yield f"The inputs were {listed(inputs)}."
    yield from dict.fromkeys(origin.method for _, origin in _steps(record)[:-1])


def _model(record: RunRecord) -> Iterator[str]:
    yield record.modeller.method or f"The model was {record.modeller.plugin}."
    if record.tuning_trials:
        yield f"Its settings were chosen on inner folds, from {count(record.tuning_trials, 'trial')} of Optuna."
    if record.calibration != "none":
        yield f"Probabilities were calibrated on inner folds by {record.calibration} regression."
    if record.task == "classes":
        yield rule_of(record)
    yield f"Performance was estimated by {record.scheme_text} (seed {record.seed})."
    learned = [view.origin.plugin for view in record.views if view.origin.recipe]
    included = f", including {listed(list(dict.fromkeys(learned)))}," if learned else ""
    yield f"Every step that learns from data{included} was fitted on the training patients of each split alone."
    yield "The final model was then fitted on all patients."


def _within_groups(record: RunRecord) -> str:
    pairs = "compared only pairs of patients from the same held-out group, and weighted groups by their number of pairs"
    if record.task == "survival":
        return f"The C-index and AUCs {pairs}; risk was ranked, and the log-rank test stratified, by group."
    return (
        f"AUCs and ROC curves {pairs}. Average precision was the mean over the groups that had both cases and "
        "controls, weighted by their cases. Other metrics pooled all patients."
    )


def _statistics(results: Results, metrics: Mapping[str, Any]) -> Iterator[str]:
    record, name = results.record, in_sentence(headline_of(results.record).name)
    if record.task == "survival":
        yield (
            "The primary metric was Harrell's C-index. We also computed the cumulative/dynamic AUC with inverse "
            "probability of censoring weights, and Kaplan-Meier curves for thirds of held-out risk, compared by the "
            "log-rank test."
        )
    else:
        averaged = ", taken for each class against the rest and averaged" if len(record.classes) > 2 else ""
        yield (
            f"The primary metric was the area under the ROC curve (AUC){averaged}. We assessed calibration by the "
            "Brier score and the calibration slope and intercept, and usefulness by decision curves, and compared "
            "each metric with a baseline that predicts the class prevalences."
        )
    if "within_groups" in metrics:
        yield _within_groups(record)
    if metrics["n_repeats"] > 1:
        yield "Metrics were computed on each repeat's pooled held-out predictions and averaged over the repeats."
    yield f"Standard errors came from {RESAMPLES:,} bootstrap resamples of patients."
    if (widening := metrics["interval_widening"]) > 1:
        yield (
            "They were widened for the dependence between cross-validation folds, by a factor between 1 and √2 "
            f"({widening:.2f} for the {name})."
        )
    yield "The 95% confidence intervals of bounded metrics are Wilson intervals at the effective sample size."
    if "permutation" in metrics:
        shuffles = count(len(metrics["permutation"]["scores"]), "permutation")
        within = " within each group" if "within_groups" in metrics else ""
        yield f"The whole procedure was repeated on {shuffles} of the outcome{within}."
    if "ablation" in metrics:
        test = next(iter(metrics["ablation"].values()))["test"]
        yield f"Models without each modality were compared with the full one by the {test} test with Holm's correction."
    if results.importance_method:
        how = "mean absolute SHAP values" if results.importance_method == "shap" else "permutation"
        yield f"Importance was measured on held-out patients by {how}."
    yield from record.notes
    packages = {item for _, origin in _steps(record) for item in origin.packages.items()}
    others = [f"{package} {release}" for package, release in sorted(packages) if package != "bctk"]
    yield f"The software was {listed(['bctk ' + version('bctk'), *others])}."
