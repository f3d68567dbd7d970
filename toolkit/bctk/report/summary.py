"""What a run found, in words that need no statistics."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bctk.evaluation.results import Results, RunRecord
from bctk.report.page import Part
from bctk.report.wording import (
    count,
    estimate_of,
    fixed,
    headline_of,
    in_sentence,
    listed,
    modalities_of,
    number,
    outcome_of,
    p_equals,
    percent,
    shortened,
    sources_of,
    span,
)

_FEW_PATIENTS = 20
_SUSPECT = 0.97
_MUCH_MISSING = 0.5


def summary_part(results: Results, metrics: Mapping[str, Any]) -> Part:
    record = results.record
    found = [*_ranking(record, metrics), *(_risks if record.task == "survival" else _calls)(record, metrics)]
    limits = " ".join(_limits(record, metrics))
    notes = [f"Note: {note}" for note in record.notes]
    return Part("Summary", [_question(results, metrics), " ".join(found), limits, *notes])


def cards(record: RunRecord, metrics: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """The few numbers to see first: a name, a value and a remark each."""

    def card(name: str, summary: Mapping[str, Any], key: str, remark: str = "") -> tuple[str, str, str]:
        estimate = estimate_of(summary, key)
        if key == headline.key:
            name += " within groups" if "within_groups" in metrics else ""
            return name, fixed(estimate.value, 2), f"95% interval {span(estimate, 2)}; chance is 0.50"
        return name, percent(estimate.value), f"{percent(estimate.low)} to {percent(estimate.high)}{remark}"

    headline = headline_of(record)
    shown = [card(headline.name, metrics, headline.key)]
    if record.task == "survival":
        remark = f"{metrics['n_events']:,} with the event"
        if metrics["median_follow_up"] is not None:
            shown.append(("Median follow-up", number(metrics["median_follow_up"]), shortened(record.duration)))
    elif len(record.classes) == 2:
        event = metrics["per_class"][record.classes[1]]
        shown += [card(name, event, name.lower()) for name in ("Sensitivity", "Specificity")]
        remark = f"{event['n_patients']:,} with {shortened(outcome_of(record, record.classes[1]))}"
    else:
        guessing = f"; guessing gives {percent(metrics['baseline']['accuracy'])}"
        shown.append(card("Accuracy", metrics, "accuracy", guessing))
        remark = f"in {len(record.classes)} classes"
    return [*shown, ("Patients scored", f"{metrics['n_patients']:,}", remark)]


def _question(results: Results, metrics: Mapping[str, Any]) -> str:
    record = results.record
    modalities = listed(sorted({name for view in sources_of(record) for name in modalities_of(view, results)}))
    aim = "the risk over time of" if record.task == "survival" else ""
    return " ".join(
        f"A model ({record.modeller.plugin}) was trained to predict {aim} {record.target} from {modalities} data, in "
        f"a cohort of {count(metrics['n_cohort'], 'patient')}. It was scored only on patients whom it had not seen, "
        f"by {record.scheme_text}.".split()
    )


def _ranking(record: RunRecord, metrics: Mapping[str, Any]) -> Iterator[str]:
    key, name = headline_of(record)
    estimate = estimate_of(metrics, key)
    within = ", both from one held-out group" if "within_groups" in metrics else ""
    if np.isnan(estimate.value):
        who = "Patients of one held-out group" if within else "The held-out patients"
        yield f"{who} do not differ in outcome, so there is no {in_sentence(name)}."
        return
    if record.task == "survival":
        pair = f"Given two patients{within}, the model ranked the one whose event came first as the higher risk"
    elif len(record.classes) == 2:
        event = outcome_of(record, record.classes[1])
        pair = f"Given a patient with {event} and one without{within}, the model told which was which"
    else:
        pair = f"Given a patient in a class and one outside it{within}, the model told which was which"
    yield f"{pair} {round(100 * estimate.value)} times in 100; chance would give 50."
    if np.isnan(estimate.low):
        yield "There are too few patients to tell whether that is more than luck."
    elif estimate.low > 0.5:
        yield f"That is better than chance: the 95% interval runs from {span(estimate, 2)}."
    elif estimate.high < 0.5:
        yield f"That is worse than chance (95% interval {span(estimate, 2)}): the model found nothing that holds up."
    else:
        yield f"The 95% interval, {span(estimate, 2)}, includes chance: this run does not show that the model works."
    if "permutation" in metrics:
        p, n_shuffles = metrics["permutation"]["p"], len(metrics["permutation"]["scores"])
        as_good = round(p * (n_shuffles + 1)) - 1
        yield f"Of {count(n_shuffles, 'rerun')} on shuffled outcomes, {as_good or 'none'} did as well ({p_equals(p)})."


def _calls(record: RunRecord, metrics: Mapping[str, Any]) -> Iterator[str]:
    yield (
        f"It put {percent(metrics['accuracy'])} of patients in the right class, where always naming the commonest "
        f"gives {percent(metrics['baseline']['accuracy'])}."
    )
    sensitivities = {name: one["sensitivity"] for name, one in metrics["per_class"].items() if one["n_patients"]}
    missed = [f"{outcome_of(record, name)} ({percent(found)})" for name, found in sensitivities.items() if found < 0.5]
    if missed:
        yield f"It recognised fewer than half of the patients with {listed(missed)}."
    slope = estimate_of(metrics, "calibration_slope")
    if "within_groups" in metrics:
        yield "Those counts and the calibration take all groups together, so a group of unusual prevalence lowers them."
    elif slope.high < 1 and slope.value < 0.8:
        yield f"Its probabilities are too confident (calibration slope {fixed(slope.value, 2)}; 1 is ideal)."
    elif slope.low > 1 and slope.value > 1.25:
        yield f"Its probabilities are too cautious (calibration slope {fixed(slope.value, 2)}; 1 is ideal)."
    offsets = {name: estimate_of(one, "calibration_intercept") for name, one in metrics["per_class"].items()}
    if over := [outcome_of(record, name) for name, one in offsets.items() if one.high < 0 and one.value < -0.25]:
        yield f"On average it overstates the probability of {listed(over)}."


def _risks(record: RunRecord, metrics: Mapping[str, Any]) -> Iterator[str]:
    if (groups := metrics["risk_groups"]).keys() >= {"Low", "High"}:
        high, low = (f"{groups[name]['n_events']:,} of {groups[name]['n_patients']:,}" for name in ("High", "Low"))
        yield f"Events were seen in {high} patients in the group at highest risk, and {low} in the group at lowest."


def _limits(record: RunRecord, metrics: Mapping[str, Any]) -> Iterator[str]:
    if record.task == "survival":
        sizes = {"the event": metrics["n_events"]}
    else:
        sizes = {outcome_of(record, name): one["n_patients"] for name, one in metrics["per_class"].items()}
    if few := [f"{name} ({size})" for name, size in sizes.items() if size < _FEW_PATIENTS]:
        yield f"Few of the scored patients have {listed(few)}, so the results for them are rough."
    if (ranked := metrics.get("within_groups", {}).get("n_patients_ranked")) and ranked < metrics["n_patients"]:
        yield (
            f"The {in_sentence(headline_of(record).name)} rests on {ranked:,} of the {metrics['n_patients']:,} "
            "patients: the others had nobody in their group to be compared with."
        )
    if estimate_of(metrics, headline_of(record).key).value > _SUSPECT:
        yield "A score this high is rare in real cohorts: check that no input was recorded after the outcome."
    if record.affirmed:
        yield (
            f"The user vouched for {listed(record.affirmed)}, although by itself each predicts the outcome almost "
            "perfectly."
        )
    if thin := [view.label for view in sources_of(record) if view.n_patients < _MUCH_MISSING * metrics["n_cohort"]]:
        yield f"Fewer than half of the patients have values in {listed(thin)}."
    yield (
        "The training and test patients come from one cohort, so the model may do worse elsewhere. This is research "
        "software, not a medical device."
    )
