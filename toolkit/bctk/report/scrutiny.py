"""What a reviewer asks next: for whom it works, what it relies on, and whether chance could explain it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bctk.arrays import Floats
from bctk.evaluation.bootstrap import Estimate
from bctk.evaluation.importance import MOST_PERMUTED
from bctk.evaluation.results import Results, RunRecord
from bctk.report.drawing import BLUE, FULL, GREY, RED, add_legend, bars, forest, new_axes
from bctk.report.page import Part, Picture, Table
from bctk.report.wording import (
    as_columns,
    count,
    estimate_of,
    fixed,
    headline_of,
    in_sentence,
    outcome_of,
    p_equals,
    p_text,
    percent,
    with_interval,
)

_MOST_BARS = 20
_AREAS = {"auc_pooled": "Pooled AUC", "ap_macro": "Macro AP", "ap_pooled": "Pooled AP"}


def scrutiny_parts(results: Results, metrics: Mapping[str, Any]) -> Iterator[Part]:
    """The parts that this run has the material for."""
    record = results.record
    if metrics.get("subgroups"):
        yield _subgroups(record, metrics)
    if "permutation" in metrics:
        yield _permutation(record, metrics)
    if results.importance is not None or results.view_importance is not None:
        yield _importance(results)
    if "ablation" in metrics:
        yield _ablation(record, metrics)
    if any(view.origin.recipe for view in record.views):
        yield _refitting(results)


def _subgroups(record: RunRecord, metrics: Mapping[str, Any]) -> Part:
    key, name = headline_of(record)
    groups = {"All patients": metrics} | {
        f"{column}: {level}": summary
        for column, levels in metrics["subgroups"].items()
        for level, summary in levels.items()
    }
    data, shown = [], []
    for group, summary in groups.items():
        estimates, sizes = {name: estimate_of(summary, key)}, {"Subgroup": group, "Patients": summary["n_patients"]}
        if record.task == "survival":
            sizes["Events"] = summary["n_events"]
        elif len(record.classes) == 2:
            event = summary["per_class"][record.classes[1]]
            sizes[f"With {outcome_of(record, record.classes[1])}"] = event["n_patients"]
            estimates |= {word: estimate_of(event, word.lower()) for word in ("Sensitivity", "Specificity")}
        else:
            sizes["Classes present"] = sum(one["n_patients"] > 0 for one in summary["per_class"].values())
            estimates["Accuracy"] = estimate_of(summary, "accuracy")
        data.append(sizes | as_columns(estimates))
        shown.append(sizes | {word: with_interval(estimate) for word, estimate in estimates.items()})
    text = (
        "The same held-out predictions, scored within each subgroup. A subgroup can score below the whole cohort "
        "when what defines it also predicts the outcome."
    )
    if "within_groups" in metrics:
        text += f" In every row, the {in_sentence(name)} compares only patients of the same held-out group."
    figure = forest(list(groups), [estimate_of(summary, key) for summary in groups.values()], name, 0.5)
    note = "The dashed line is chance. There is no score with only one outcome, and no interval with a class of one."
    return Part(
        "Subgroups",
        [text],
        [Picture("Subgroups", figure, note)],
        [Table("Scores by subgroup", pd.DataFrame(data), shown=pd.DataFrame(shown), most_rows=len(data))],
    )


def _permutation(record: RunRecord, metrics: Mapping[str, Any]) -> Part:
    key, name = headline_of(record)
    observed, scores = estimate_of(metrics, key).value, np.array(metrics["permutation"]["scores"], dtype=float)
    figure, axes = new_axes(name, "Shuffles", FULL, 2.6)
    heights, edges = np.histogram(scores[~np.isnan(scores)], "sqrt")
    shuffled = axes.stairs(heights, edges, fill=True, color=BLUE, alpha=0.7)
    axes.locator_params(axis="y", integer=True)
    axes.axvline(0.5, color=GREY, linestyle="--", linewidth=1)
    add_legend(figure, [(shuffled, "Shuffled outcomes"), (axes.axvline(observed, color=RED), "True outcomes")])
    text = (
        f"The whole analysis was run again on {count(len(scores), 'shuffle')} of the outcomes. Their mean "
        f"{in_sentence(name)} was {fixed(pd.Series(scores).mean())}, against {fixed(observed)} with the true outcomes "
        f"({p_equals(metrics['permutation']['p'])}; this many shuffles cannot give less than "
        f"{1 / (1 + len(scores)):.2g})."
    )
    note = "Shuffles that centre well above 0.5 would point to a leak."
    return Part(
        "Permutation test",
        [text],
        [Picture("Permutation test", figure, note)],
        [Table("Shuffled scores", pd.DataFrame({key: scores}), most_rows=0)],
    )


def _importance(results: Results) -> Part:
    name = in_sentence(headline_of(results.record).name)
    shap = results.importance_method == "shap"
    axis = "Mean absolute SHAP value" if shap else f"Fall in {name} when shuffled"
    how = "how far it moves the model's output (SHAP)" if shap else f"how far the {name} falls when it is shuffled"
    text = (
        f"An input's importance is {how}, measured on held-out patients. Inputs that carry the same information "
        "share or mask each other's importance, and importance is not cause."
    )
    n_features = sum(len(block.names) for block in results.features.blocks)
    if not shap and n_features > MOST_PERMUTED:
        text += (
            f" Of the {n_features:,} features, each fold measured only the {MOST_PERMUTED} most related to the target "
            "in its training patients. The others count as 0 in that fold; each view was shuffled whole."
        )
    pictures, tables = [], []
    for unit, table in [("view", results.view_importance), ("feature", results.importance)]:
        if table is None or table.empty:
            continue
        table = table.sort_values("importance", ascending=False, kind="stable")
        tables.append(Table(f"Importance by {unit}", table, most_rows=0))
        if unit == "view" and len(table) == 1 and results.importance is not None:
            continue
        top = table.head(_MOST_BARS)
        names = top[unit].astype(str)
        if unit == "feature" and table["view"].nunique() > 1:
            names = top["view"].astype(str) + ": " + names
        figure = bars(names.tolist(), top["importance"].to_numpy(), axis, top["spread"].to_numpy(dtype=float))
        if shap:
            figure.axes[0].set_xlim(left=0)
        cut = f"The top {len(top)} of {len(table):,}. " if len(top) < len(table) else ""
        pictures.append(Picture(f"Importance by {unit}", figure, f"{cut}Whiskers are one SD over the folds."))
    return Part("What the model relies on", [text], pictures, tables)


def _ablation(record: RunRecord, metrics: Mapping[str, Any]) -> Part:
    key, name = headline_of(record)
    areas = {} if record.task == "survival" else _AREAS
    data, shown, changes = [], [], []
    for modality, found in {"nothing": metrics, **metrics["ablation"]}.items():
        tested = pd.Series(found).reindex(["difference", "difference_low", "difference_high", "p", "p_holm"])
        tested = tested.astype(float)
        estimate, change = estimate_of(found, key), Estimate(*tested.iloc[:3])
        changes.append(change)
        data.append({"without": modality} | as_columns({key: estimate}) | {a: found[a] for a in areas} | dict(tested))
        shown.append(
            {"Without": modality, name: with_interval(estimate), "Change": with_interval(change)}
            | {"p (Holm)": p_text(tested["p_holm"])}
            | {word: fixed(found[area]) for area, word in areas.items()}
        )
    test = next(iter(metrics["ablation"].values()))["test"]
    text = (
        "The model was trained again on the same folds without each modality in turn. A change below zero means "
        f"that the modality adds something that the others lack. The p-values come from the {test} test, corrected "
        "for the number of modalities."
    )
    names = [f"Without {modality}" for modality in metrics["ablation"]]
    figure = forest(names, changes[1:], f"Change in {in_sentence(name)}", 0)
    return Part(
        "What each modality adds",
        [text],
        [Picture("Modality ablation", figure, "Paired 95% intervals.")],
        [Table("Scores without each modality", pd.DataFrame(data), shown=pd.DataFrame(shown))],
    )


def _refitting(results: Results) -> Part:
    rows = [
        {
            "View": view.label,
            "Method": view.origin.plugin,
            "Inputs": ", ".join(recipe.inputs),
            "Target": recipe.target or "none",
            "Refits": view.n_refits,
        }
        for view in results.record.views
        if (recipe := view.origin.recipe)
    ]
    paragraphs = [
        "The stored values of these views were not used. Each was learned again from the training patients of every "
        "fold, and once more from the whole cohort for the final model, so no held-out patient shaped her own features."
    ]
    pictures, tables = [], [Table("Refitted views", pd.DataFrame(rows))]
    for view, chosen in results.chosen.items():
        chosen = chosen[chosen["share"] > 0].sort_values("share", ascending=False, kind="stable")
        shares = chosen["share"].to_numpy()
        paragraphs.append(
            f"{view} chose {count(len(chosen), 'feature')} at least once: {(shares >= 0.5).sum():,} in at least half "
            f"of the folds, and {(shares > 1 - 1e-9).sum():,} in all."
        )
        if len(chosen):
            title, few = f"Features chosen by {view}", len(chosen) <= _MOST_BARS
            note = "Folds share most of their patients, so even a chance association is often chosen again."
            pictures.append(Picture(title, _chosen_figure(chosen["feature"].tolist(), shares), note))
            shown = pd.DataFrame({"Feature": chosen["feature"], "Folds that chose it": chosen["share"].map(percent)})
            tables.append(Table(title, chosen, shown=shown, most_rows=0 if few else 10))
    return Part("Refitted in every fold", paragraphs, pictures, tables)


def _chosen_figure(features: list[str], shares: Floats) -> Figure:
    """A bar for each feature; or, of many, how many were chosen how often."""
    if len(features) <= _MOST_BARS:
        figure = bars(features, 100 * shares, "Folds that chose it (%)")
        figure.axes[0].set_xlim(0, 100)
        return figure
    figure, axes = new_axes("Folds that chose it, at least (%)", "Features", FULL, 2.6)
    levels, sizes = np.unique(shares, return_counts=True)
    axes.stairs(sizes[::-1].cumsum()[::-1], 100 * np.append(0, levels), fill=True, color=BLUE, alpha=0.7)
    axes.set_xlim(0, 100)
    return figure
