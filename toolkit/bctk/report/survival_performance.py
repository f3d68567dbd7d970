"""How well a model of risk over time did."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bctk.arrays import Bools, Floats
from bctk.evaluation.held_out import HeldOut
from bctk.evaluation.results import RunRecord
from bctk.evaluation.survival_metrics import at_risk, kaplan_meier, risk_groups
from bctk.report.drawing import BLUE, FONT, GREY, RED, add_legend, new_axes
from bctk.report.page import Part, Picture, Table
from bctk.report.wording import estimate_of, number, p_equals, pairing_of, shortened, with_interval

_GROUP_COLOURS = {"Low": BLUE, "Middle": "#5b6570", "High": RED}


def survival_part(record: RunRecord, held_out: HeldOut, metrics: Mapping[str, Any]) -> Part:
    duration, groups = held_out.by_patient(lambda one: one.duration), risk_groups(held_out)
    time_name = shortened(f"Time ({record.duration})", 50)
    whose, test = ("the", "Log-rank") if held_out.groups is None else ("each group's", "Stratified log-rank")
    note = (
        f"Thirds of {whose} patients by held-out risk, with 95% bands and the numbers still followed. "
        f"{test} {p_equals(metrics['log_rank_p'])}."
    )
    pictures = [Picture("Kaplan-Meier curves", _kaplan_meier_figure(held_out, duration, groups, time_name), note)]
    if metrics["time_auc"]:
        note = "How well risk separates patients with an event by each time from those followed beyond it."
        pictures.append(Picture("AUC over time", _auc_figure(metrics, time_name), note))
    return Part(
        "Performance",
        [
            "Every result comes from patients whom the model had not seen. Brackets hold 95% intervals.",
            *pairing_of(metrics),
        ],
        pictures,
        [_metrics_table(metrics), _groups_table(metrics)],
    )


def _metrics_table(metrics: Mapping[str, Any]) -> Table:
    rows = [("C-index", estimate_of(metrics, "c_index"), metrics["n_events"])]
    rows += [(f"AUC at time {at['time']:g}", estimate_of(at, "auc"), at["n_events"]) for at in metrics["time_auc"]]
    data = pd.DataFrame(
        [(name, *estimate, events) for name, estimate, events in rows],
        columns=["metric", "value", "low", "high", "events"],
    )
    shown = pd.DataFrame(
        [(name, with_interval(estimate), "0.500", events) for name, estimate, events in rows],
        columns=["Metric", "Model", "Same risk for all", "Events"],
    )
    return Table("Metrics", data, "The AUCs are weighted for patients who left follow-up early.", shown)


def _groups_table(metrics: Mapping[str, Any]) -> Table:
    data = pd.DataFrame.from_dict(metrics["risk_groups"], orient="index").rename_axis("risk").reset_index()
    shown = data.set_axis(["Risk", "Patients", "Events", "Median time to the event"], axis=1)
    shown[shown.columns[-1]] = ["not reached" if pd.isna(time) else number(time) for time in data["median_time"]]
    return Table("Risk groups", data, shown=shown)


def _kaplan_meier_figure(held_out: HeldOut, duration: Floats, groups: Mapping[str, Bools], time_name: str) -> Figure:
    figure, axes = new_axes(time_name, "Share free of the event", height=4.4)
    end = float(duration.max()) or 1
    axes.locator_params(axis="x", nbins=6)
    axes.set(xlim=(-0.04 * end, end), ylim=(0, 1.02))
    times = np.array([time for time in axes.get_xticks() if 0 <= time <= end])
    entries = []
    for row, (name, members) in enumerate(groups.items()):
        curve, colour = kaplan_meier(held_out.truth[members], duration[members]), _GROUP_COLOURS[name]
        entries.append((axes.step(curve.times, curve.survival, where="post", color=colour)[0], f"{name} risk"))
        axes.fill_between(curve.times, curve.low, curve.high, step="post", color=colour, alpha=0.14, linewidth=0)
        place: dict[str, Any] = {"textcoords": "offset points", "size": FONT - 0.5, "color": colour}
        below = -46 - 12 * row
        axes.annotate(name, (0, 0), (-8, below), xycoords="axes fraction", ha="right", **place)
        for time, followed in zip(times, at_risk(duration[members], times), strict=True):
            axes.annotate(str(followed), (time, 0), (0, below), ha="center", **place)
    axes.legend(*zip(*entries, strict=True), loc="lower left", frameon=False, fontsize=FONT - 0.5)
    return figure


def _auc_figure(metrics: Mapping[str, Any], time_name: str) -> Figure:
    figure, axes = new_axes(time_name, "AUC", height=4.2)
    times = [at["time"] for at in metrics["time_auc"]]
    values, low, high = np.transpose([estimate_of(at, "auc") for at in metrics["time_auc"]])
    axes.vlines(times, low, high, color=BLUE, linewidth=1)
    line = axes.plot(times, values, "o-", color=BLUE, markersize=4)[0]
    chance = axes.axhline(0.5, color=GREY, linestyle="--", linewidth=1)
    axes.set_xlim(left=0)
    axes.set_ylim(min(0.4, axes.get_ylim()[0]), 1.01)
    add_legend(figure, [(line, "Model"), (chance, "Chance")])
    return figure
