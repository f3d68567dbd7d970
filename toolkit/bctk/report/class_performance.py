"""How well a model of classes did: its metrics and its curves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bctk.arrays import Floats
from bctk.evaluation.curves import confusion, net_benefit, one_against_rest, precision_recall, reliability, roc
from bctk.evaluation.held_out import HeldOut
from bctk.evaluation.results import RunRecord
from bctk.report.drawing import FONT, FULL, GREY, HALF, add_legend, colour, dashes, new_axes
from bctk.report.page import Part, Picture, Table
from bctk.report.wording import (
    as_columns,
    estimate_of,
    fixed,
    outcome_of,
    pairing_of,
    rule_of,
    shortened,
    with_interval,
)

_OVERALL = {
    "auc_macro": ("Macro AUC", "Ranks each class above the rest; every class counts alike"),
    "auc_weighted": ("Weighted AUC", "The same, with classes weighted by their size"),
    "auc_pooled": ("Pooled AUC", "All classes in one curve; prevalence alone earns much of it"),
    "ap_macro": ("Macro average precision", "Area under the precision-recall curve, averaged over classes"),
    "ap_weighted": ("Weighted average precision", "The same, with classes weighted by their size"),
    "ap_pooled": ("Pooled average precision", "All classes in one precision-recall curve"),
    "accuracy": ("Accuracy", "Share of patients put in the right class"),
    "balanced_accuracy": ("Balanced accuracy", "Mean sensitivity of the classes"),
    "specificity_macro": ("Macro specificity", "Mean specificity of the classes"),
    "f1_macro": ("Macro F1", "Harmonic mean of precision and recall, averaged over classes"),
    "brier": ("Brier score", "Squared error of the probabilities; lower is better"),
    "calibration_slope": ("Calibration slope", "1 is ideal; below 1 is overconfident"),
}
_BY_CLASS = {
    "auc": "AUC",
    "ap": "Average precision",
    "sensitivity": "Sensitivity (recall)",
    "specificity": "Specificity",
    "precision": "Precision (PPV)",
    "npv": "NPV",
    "f1": "F1",
}
_CALIBRATION = {"brier": "Brier score", "calibration_slope": "Slope", "calibration_intercept": "Intercept"}
_CALIBRATION_OF_GROUPS = (
    "These take all groups together. Where the groups differ in prevalence, each one's model was trained to expect "
    "the others', which lowers the slope and can turn it negative. metrics.json has each group's own calibration."
)
_UNIT = (-0.01, 1.01)
_LONGEST_TICK = 24


def class_parts(record: RunRecord, held_out: HeldOut, metrics: Mapping[str, Any]) -> list[Part]:
    curves = _Curves(record, held_out, metrics)
    mean = " Counts are means over the repeats." if len(held_out.passes) > 1 else ""
    matrix = confusion(held_out)
    counts = pd.DataFrame(matrix, pd.Index(record.classes, name="truth"), [f"predicted {c}" for c in record.classes])
    return [
        Part(
            "Performance",
            [
                "Every result comes from patients whom the model had not seen. Brackets hold 95% intervals.",
                *pairing_of(metrics),
            ],
            [curves.roc(), curves.precision_recall()],
            [_overall_table(record, metrics)],
        ),
        Part(
            "Results by class",
            [rule_of(record)],
            [Picture("Confusion", _confusion_figure(matrix, record), f"Shares are of each true class.{mean}")],
            [
                _class_table("Metrics by class", "Each class against the rest.", record, metrics, _BY_CLASS),
                Table("Confusion", counts, most_rows=0),
            ],
        ),
        Part(
            "Calibration and usefulness",
            [] if held_out.groups is None else [_CALIBRATION_OF_GROUPS],
            [curves.calibration(), curves.decision()],
            [
                _class_table(
                    "Calibration by class",
                    "A slope of 1 and an intercept of 0 are ideal. An intercept above 0 means that the class is "
                    "commoner than predicted.",
                    record,
                    metrics,
                    _CALIBRATION,
                )
            ],
        ),
    ]


def _overall_table(record: RunRecord, metrics: Mapping[str, Any]) -> Table:
    words = dict(_OVERALL)
    if len(record.classes) == 2:
        words["auc_macro"] = ("AUC", "Ranks a patient of one class above a patient of the other")
        del words["auc_weighted"]  # It is the same number.
    data = pd.DataFrame(
        [(key, *estimate_of(metrics, key), metrics["baseline"][key]) for key in words],
        columns=["metric", "value", "low", "high", "baseline"],
    )
    shown = pd.DataFrame(
        [
            (name, with_interval(estimate_of(metrics, key)), fixed(metrics["baseline"][key]), meaning)
            for key, (name, meaning) in words.items()
        ],
        columns=["Metric", "Model", "Prevalence only", "What it measures"],
    )
    note = "The baseline knows nothing of a patient: it gives everyone the cohort's class shares."
    return Table("Metrics", data, note, shown)


def _class_table(
    title: str, note: str, record: RunRecord, metrics: Mapping[str, Any], names: Mapping[str, str]
) -> Table:
    data, shown = [], []
    for name, summary in metrics["per_class"].items():
        estimates = {key: estimate_of(summary, key) for key in names}
        data.append({"class": name, "patients": summary["n_patients"]} | as_columns(estimates))
        texts = {heading: with_interval(estimates[key], 2) for key, heading in names.items()}
        shown.append({"Class": outcome_of(record, name), "Patients": summary["n_patients"]} | texts)
    return Table(title, pd.DataFrame(data), note, pd.DataFrame(shown), most_rows=len(data))


class _Curves:
    """One curve per class against the rest; of two classes, only the event's."""

    def __init__(self, record: RunRecord, held_out: HeldOut, metrics: Mapping[str, Any]) -> None:
        self.n_patients = len(held_out.truth)
        sides = {code: one_against_rest(held_out, code) for code in held_out.shown}
        self.sides = [(code, case, scores) for code, (case, scores) in sides.items() if case.any() and not case.all()]
        self.ranked = [(index, side) for index, side in enumerate(self.sides) if side[0] in held_out.ranked]
        self.groups = held_out.groups
        self.names = [shortened(outcome_of(record, name), 44) for name in record.classes]
        self.summaries = [metrics["per_class"][name] for name in record.classes]

    def _label(self, code: int, word: str, metric: str) -> str:
        return f"{self.names[code]}: {word} {fixed(self.summaries[code][metric], 2)}"

    def roc(self) -> Picture:
        figure, axes = _unit_axes("1 − specificity", "Sensitivity")
        entries = []
        for index, (code, case, scores) in self.ranked:
            entries.append((_curve(axes, index, *roc(case, scores, self.groups)), self._label(code, "AUC", "auc")))
        add_legend(figure, [*entries, (_diagonal(axes), "Chance")])
        mean = "" if self.groups is None else " The mean of the groups' curves, weighted by their pairs."
        return Picture("ROC curve", figure, f"The nearer to the top left corner, the better the ranking.{mean}")

    def precision_recall(self) -> Picture:
        figure, axes = _unit_axes("Recall (sensitivity)", "Precision")
        entries = []
        for index, (code, case, scores) in self.ranked:
            line = _curve(axes, index, *precision_recall(case, scores, self.groups))
            entries.append((line, self._label(code, "AP", "ap")))
            guessing = precision_recall(case, np.zeros(len(case)), self.groups)[1][0]
            axes.axhline(guessing, color=colour(index), linestyle=":", linewidth=1)
        add_legend(figure, [*entries, (axes.plot([], [], ":", color=GREY)[0], "Prevalence")])
        mean = "" if self.groups is None else " Both are means of the groups, weighted by their cases."
        note = f"Guessing stays at the prevalence. AP is average precision.{mean}"
        return Picture("Precision-recall curve", figure, note)

    def calibration(self) -> Picture:
        figure, axes = _unit_axes("Predicted probability", "Observed share")
        entries = []
        for index, (code, case, scores) in enumerate(self.sides):
            bins = reliability(case, scores, self.n_patients)
            axes.vlines(bins.predicted, bins.low, bins.high, color=colour(index), linewidth=1, alpha=0.5)
            line = _curve(axes, index, bins.predicted, bins.observed, marker="o", markersize=3.5)
            entries.append((line, self._label(code, "slope", "calibration_slope")))
        add_legend(figure, [*entries, (_diagonal(axes), "Ideal")])
        note = "Patients in equal groups by predicted probability. On the diagonal, 30% means 30 patients in 100."
        return Picture("Calibration", figure, note)

    def decision(self) -> Picture:
        figure, axes = new_axes("Probability at which one would act", "Net benefit")
        thresholds = np.arange(0, 0.955, 0.01)
        entries = []
        for index, (code, case, scores) in enumerate(self.sides):
            entries.append((_curve(axes, index, thresholds, net_benefit(case, scores, thresholds)), self.names[code]))
            for_all = net_benefit(case, np.ones(len(case)), thresholds)
            axes.plot(thresholds, for_all, ":", color=colour(index), linewidth=1)
        top = max((case.mean() for _, case, _ in self.sides), default=1)
        axes.set(xlim=(0, 1), ylim=(-0.15 * top, 1.05 * top))
        axes.axhline(0, color=GREY, linewidth=0.8, zorder=1)
        add_legend(figure, [*entries, (axes.plot([], [], ":", color=GREY)[0], "Act for all")])
        note = "The model helps where its line is above both acting for all and acting for none (zero)."
        return Picture("Decision curve", figure, note)


def _unit_axes(x: str, y: str) -> tuple[Figure, Axes]:
    figure, axes = new_axes(x, y)
    axes.set(xlim=_UNIT, ylim=_UNIT)
    return figure, axes


def _curve(axes: Axes, index: int, x: Floats, y: Floats, **style: Any) -> Artist:
    return axes.plot(x, y, color=colour(index), linestyle=dashes(index), linewidth=1.6, **style)[0]


def _diagonal(axes: Axes) -> Artist:
    return axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, zorder=1)[0]


def _confusion_figure(matrix: Floats, record: RunRecord) -> Figure:
    size, names = len(matrix), [outcome_of(record, name) for name in record.classes]
    if max(map(len, names)) > _LONGEST_TICK:
        names = [shortened(name, _LONGEST_TICK) for name in record.classes]
    longest = max(map(len, names))
    width = min(max(1 + 0.08 * longest + 0.75 * size, HALF), FULL)
    slanted = 0.08 * longest > (width - 1 - 0.08 * longest) / size
    figure, axes = new_axes("Predicted", "True", width, min(1.4 + 0.5 * size, 9) + slanted * 0.04 * longest)
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1e-9)
    edges = np.arange(size + 1) - 0.5
    axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=1.5)
    axes.set_xticks(range(size), names, rotation=30 if slanted else 0, ha="right" if slanted else "center")
    axes.set_yticks(range(size), names)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    for (row, column), share in np.ndenumerate(shares if size <= 15 else np.empty((0, 0))):
        text = f"{matrix[row, column]:,.1f}".removesuffix(".0") + f"\n{share:.0%}"
        axes.text(column, row, text, ha="center", va="center", size=FONT, color="white" if share > 0.6 else "black")
    return figure
