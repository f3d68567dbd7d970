"""Numbers and names as a reader should see them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bctk.evaluation.bootstrap import Estimate
from bctk.evaluation.results import Results, RunRecord, ViewUse

MISSING = "–"
_PAGE_LETTERS = 130  # A word longer than its column's share of these may break, so that the table fits the page.
_NUMBER_LIKE = re.compile(r"[-+−–<≥\d\s.,%()±eto]*")


class Headline(NamedTuple):
    """The metric that a run is judged by."""

    key: str
    name: str


def headline_of(record: RunRecord) -> Headline:
    if record.task == "survival":
        return Headline("c_index", "C-index")
    return Headline("auc_macro", "AUC" if len(record.classes) == 2 else "Macro AUC")


def in_sentence(name: str) -> str:
    """A metric's name where it does not start a sentence."""
    return name.replace("Macro", "macro")


def outcome_of(record: RunRecord, name: str) -> str:
    """A class as words: `1` or `True` says nothing without its target."""
    if name.lower() in ("true", "false"):
        return record.target if name.lower() == "true" else f"not ({record.target})"
    bare = name.lower() in ("yes", "no", "positive", "negative") or not any(map(str.isalpha, name))
    return f"{record.target} = {name}" if bare else name


def sources_of(record: RunRecord) -> list[ViewUse]:
    """The views that predictors start from: neither learned, nor read only for an outcome or a filter."""
    return [
        view
        for view in record.views
        if not view.origin.recipe and (view.direct or view.n_features or view.kind == "images")
    ]


def modalities_of(view: ViewUse, results: Results) -> list[str]:
    """Those of the view's columns in the model: a clinical table often holds pathology too."""
    blocks = [block for block in results.features.blocks if block.view in (view.label, view.label.partition("@")[0])]
    return sorted({modality for block in blocks for modality in block.modalities} or {view.modality})


def rule_of(record: RunRecord) -> str:
    """How probabilities became classes, as a sentence."""
    if not record.threshold_rule:
        return "Each patient was assigned to the class with the highest probability."
    name, _, level = record.threshold_rule.partition("=")
    aims = {"youden": "maximise sensitivity plus specificity (Youden's index)", "f1": "maximise the F1 score"}
    aim = f"reach a {name} of {level}" if level else aims.get(name, f"meet the rule {name}")
    return f"The decision threshold was chosen within each training set, to {aim}."


def time_of(record: RunRecord) -> str:
    """When the predictors were read, as a sentence; empty if no time was named."""
    if record.as_of == "latest":
        return "Each patient's latest values were used, whenever they were recorded."
    return f"Predictors were limited to what was known as of {record.as_of}." if record.as_of else ""


def pairing_of(metrics: Mapping[str, Any]) -> list[str]:
    """A paragraph on who was ranked against whom; none unless groups were left out."""
    if not (groups := metrics.get("within_groups")):
        return []
    scores = "The C-index, the AUCs and the risk groups" if "c_index" in metrics else "AUCs and average precisions"
    text = (
        f"{scores} compare a patient only with others of her own held-out group, because each group was scored by a "
        "different model. Groups with more pairs of patients count for more."
    )
    if idle := groups["n_groups"] - groups["n_groups_ranked"]:
        text += f" {idle:,} of the {groups['n_groups']:,} groups had no pair to compare."
    return [text]


def size_of(view: ViewUse) -> str:
    return "images" if view.kind == "images" else count(view.n_features, "feature")


def estimate_of(summary: Mapping[str, Any], metric: str) -> Estimate:
    """One metric of `summarise`."""
    values = (summary[metric], *summary["intervals"][metric])
    return Estimate(*(np.nan if value is None else value for value in values))


def as_columns(estimates: Mapping[str, Estimate]) -> dict[str, float]:
    """Three cells of a saved table for each estimate."""
    ends = ("", "_low", "_high")
    return {key + end: value for key, one in estimates.items() for end, value in zip(ends, one, strict=True)}


def from_columns(table: pd.DataFrame, key: str) -> list[Estimate]:
    """The reverse of `as_columns`, for each row."""
    return [Estimate(*row) for row in table[[key, f"{key}_low", f"{key}_high"]].to_numpy()]


def fixed(value: float | None, digits: int = 3) -> str:
    return MISSING if value is None or np.isnan(value) else f"{value:z.{digits}f}".replace("-", "−")


def percent(value: float | None) -> str:
    return MISSING if value is None or np.isnan(value) else f"{value:.0%}"


def span(estimate: Estimate, digits: int = 3) -> str:
    return f"{fixed(estimate.low, digits)} to {fixed(estimate.high, digits)}"


def with_interval(estimate: Estimate, digits: int = 3) -> str:
    """A narrow cell may break this only before the bracket."""
    interval = "" if np.isnan(estimate.low) else f" ({span(estimate, digits)})".replace(" to ", "\xa0to\xa0")
    return fixed(estimate.value, digits) + interval


def p_text(p: float) -> str:
    return MISSING if np.isnan(p) else "<\xa00.001" if p < 0.001 else f"{p:.3f}"


def p_equals(p: float | None) -> str:
    """For a sentence."""
    text = p_text(np.nan if p is None else p)
    return "p is undefined" if text == MISSING else f"p\xa0{text}" if text[0] == "<" else f"p\xa0=\xa0{text}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Sequence[str]) -> str:
    return " and ".join([", ".join(items[:-1]), items[-1]]) if len(items) > 1 else "".join(items)


def shortened(name: object, most: int = 40) -> str:
    """One line with its middle left out, since features often differ only in how their names end."""
    text = " ".join(str(name).split())
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"


def number(value: Any) -> str:
    """Any cell of a table."""
    if value is None or value is pd.NA or value is pd.NaT:
        return MISSING
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if not isinstance(value, float | np.floating):
        return str(value)
    if np.isnan(value):
        return MISSING
    return (f"{value:,.0f}" if 999.5 <= abs(float(value)) < 1e7 else f"{value:z.3g}").replace("-", "−")


class ShownColumn(NamedTuple):
    name: str
    texts: list[str]
    style: str


def cells(table: pd.DataFrame) -> list[ShownColumn]:
    """A table's columns as text. Numbers go to the right."""
    columns, longest = [], max(_PAGE_LETTERS // max(table.shape[1], 1), 16)
    for name, values in table.items():
        texts = [number(value) for value in values]
        numeric = all(_NUMBER_LIKE.fullmatch(text) for text in texts) and any(map(str.isdigit, "".join(texts)))
        long = any(len(word) > longest for text in [str(name), *texts] for word in text.split())
        columns.append(ShownColumn(str(name), texts, f"{'number' if numeric else ''} {'long' if long else ''}".strip()))
    return columns
