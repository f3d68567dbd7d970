"""Who was studied, with what data, and how each feature differs between the classes."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bctk.errors import some_of
from bctk.evaluation.group_statistics import group_statistics, root_blocks
from bctk.evaluation.results import Results, RunRecord, ViewUse
from bctk.report.page import Part, Table
from bctk.report.wording import (
    MISSING,
    count,
    listed,
    modalities_of,
    number,
    outcome_of,
    p_text,
    percent,
    sources_of,
    time_of,
)

_FDR = 0.05
_ROWS_SHOWN = 15


def cohort_part(results: Results) -> Part:
    record = results.record
    tables = [_flow(record), _classes(results), _views(results)]
    if record.left_out:
        tables += _left_out(record)
    return Part("Patients and data", [time_of(record)] if record.as_of else [], tables=tables)


def _flow(record: RunRecord) -> Table:
    left = np.array([step.patients for step in record.cohort], dtype=int)
    data = pd.DataFrame({"Patients": [step.text for step in record.cohort], "Remaining": left})
    data["Left out"] = -np.diff(left, prepend=left[:1])
    return Table("Cohort", data, "The patients who remain after each filter.")


def _classes(results: Results) -> Table:
    record, counts = results.record, results.target.counts
    names = ["Censored", "Event"] if record.task == "survival" else [outcome_of(record, c) for c in record.classes]
    data = pd.DataFrame({"Outcome": names, "Patients": counts, "Share": counts / counts.sum()})
    scored = results.predictions.drop_duplicates("patient_id")["truth"].value_counts()
    if scored.sum() < counts.sum():
        data["Held out"] = scored.reindex(record.classes, fill_value=0).to_numpy()
    return Table("Outcome", data, f"The target is {record.target}.", data.assign(Share=data["Share"].map(percent)))


def _views(results: Results) -> Table:
    record, cohort = results.record, len(results.target.values)
    rows = [
        {
            "View": view.label,
            "Modality": ", ".join(modalities_of(view, results)),
            "Made by": view.origin.plugin,
            "Features": view.n_features,
            "Patients": view.n_patients,
            "Coverage": view.n_patients / cohort,
            "Failed cases": view.n_failed_cases,
            "Use": _use(view, record),
        }
        for view in record.views
    ]
    data = pd.DataFrame(rows)
    shown = data.assign(Coverage=data["Coverage"].map(percent))
    if not data["Failed cases"].any():
        del shown["Failed cases"]
    note = "A view is one version of a set of features. Coverage is the share of the cohort that it has values for."
    return Table("Views", data, note, shown, most_rows=len(data))


def _left_out(record: RunRecord) -> list[Table]:
    data = pd.DataFrame(record.left_out.items(), columns=["column", "why"])
    reasons = data.groupby("why", sort=False)["column"].agg(["size", lambda columns: some_of(columns, 4)])
    note = "Each is named in tables/columns-left-out.csv."
    return [
        Table("Kept out of the model", reasons.reset_index().set_axis(["Why", "Columns", "Such as"], axis=1), note),
        Table("Columns left out", data, most_rows=0),
    ]


def _use(view: ViewUse, record: RunRecord) -> str:
    use = "in the model" if view.direct else "input to a learned view"
    if view.origin.recipe:
        return f"{use}, refitted in each fold"
    return use if view in sources_of(record) else "outcome or filter only"


def feature_parts(results: Results) -> Iterator[Part]:
    """Nothing, if every input of the model is learned or an image."""
    data = group_statistics(root_blocks(results), results.target)
    if data.empty:
        return
    top = data.head(_ROWS_SHOWN)
    shown = pd.DataFrame(
        {"Feature": (top["feature"] + ": " + top["level"]).str.removesuffix(": "), "View": top["view"]}
    )
    for name, size in zip(results.target.classes, results.target.counts, strict=True):
        shown[f"{name} (n\xa0=\xa0{size:,})"] = [*map(_summary, top["level"], top[f"mean {name}"], top[f"sem {name}"])]
    shown = shown.assign(Missing=top["missing"], p=top["p"].map(p_text), FDR=top["fdr"].map(p_text))

    text = (
        f"{(data['fdr'] < _FDR).sum():,} of {count(data['p'].count(), 'comparison')} show a difference between the "
        f"classes at a false discovery rate (FDR) of {_FDR:.0%}. This describes the whole cohort; it chose nothing "
        "for the model."
    )
    if results.record.task == "survival":
        text += " It compares patients with and without an event, whatever their time in follow-up."
    if learned := [view.label for view in results.record.views if view.origin.recipe and view.direct]:
        text += f" Learned features ({listed(learned)}) are left out, since they were fitted to these patients."
    note = (
        "Numbers: mean ± standard error, and a rank test. Levels: the share of each class, and an exact test. "
        "The saved table adds the t-test of each pair of classes."
    )
    yield Part("Features by class", [text], tables=[Table("Feature statistics", data, note, shown)])


def _summary(level: str, mean: float, error: float) -> str:
    if level:
        return percent(mean)
    return MISSING if np.isnan(mean) else f"{number(mean)} ±\xa0{number(float(f'{error:.2g}'))}"
