"""Pictures of a trained network: its nodes' states by t-SNE, and one patient's graph."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from sklearn.manifold import TSNE

from bctk.arrays import Floats, Ints

# Okabe and Ito's colours, which stay apart with colour blindness; markers tell further classes apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
_MARKERS = "os^D"
_FOR, _AGAINST, _LINE = "#D55E00", "#0072B2", "#bbbbbb"
_LONGEST_LABEL = 52


def tsne_figure(states: Mapping[str, Floats], labels: Ints, classes: Sequence[str]) -> Figure:
    """A panel for each node, from its patients × channels; NaN rows are patients without that node."""
    columns = 2 if len(states) in (2, 4) else 3
    rows = -(-len(states) // columns)
    figure = Figure(figsize=(7.5, 7.0 * rows / columns * 0.8 + 0.7), layout="constrained")
    styles: list[dict[str, Any]] = [
        {"color": _COLOURS[k % len(_COLOURS)], "marker": _MARKERS[k // len(_COLOURS) % len(_MARKERS)]}
        for k in range(len(classes))
    ]
    for panel, (name, values) in enumerate(states.items(), start=1):
        axes = figure.add_subplot(rows, columns, panel, xticks=[], yticks=[])
        present = ~np.isnan(values).any(axis=1)
        axes.set_title(f"{name.capitalize()} node ({present.sum():,} patients)", fontsize=10)
        axes.spines[:].set(visible=True, color=_LINE)
        if present.sum() < 4 or not np.ptp(values[present], axis=0).any():
            note = "Too few patients" if present.sum() < 4 else "The same for every patient"
            axes.text(0.5, 0.5, note, ha="center", transform=axes.transAxes)
            continue
        points = _tsne(values[present])
        for k in np.argsort(-np.bincount(labels, minlength=len(classes))):
            x, y = points[labels[present] == k].T
            axes.scatter(x, y, s=12, alpha=0.8, linewidths=0, **styles[k])
    handles = [Line2D([], [], linestyle="", **style) for style in styles]
    across = max(min(len(classes), 100 // (max(map(len, classes)) + 8)), 1)
    legend = figure.legend(handles, classes, loc="outside lower center", ncols=across, frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _tsne(values: Floats) -> Floats:
    # Patients with the same results have the same state, and would hide each other.
    jitter = np.random.default_rng(0).normal(0, 0.02 * values.std(axis=0).mean(), values.shape)
    tsne = TSNE(perplexity=min(30, (len(values) - 1) / 3), max_iter=350, angle=0.8, random_state=0)
    points: Floats = tsne.fit_transform(values + jitter)
    return points


def graph_figure(contributions: pd.DataFrame, predicted: str) -> Figure:
    """The graph as a tree, with a bar beside each test. Rows without a `node` are disciplines."""
    tests = contributions[contributions["node"] != ""].reset_index(drop=True)
    figure = Figure(figsize=(7.5, 1.2 + 0.22 * max(len(tests), 4)), layout="constrained")
    tree, bars = figure.subplots(1, 2, sharey=True, width_ratios=(3, 1))
    largest = max(contributions["contribution"].abs().max(), 1e-9)

    def draw_node(x: float, y: float, contribution: float) -> None:
        size = 12 + 200 * abs(contribution) / largest
        tree.scatter(x, y, s=size, color=_FOR if contribution > 0 else _AGAINST, zorder=2, linewidths=0)

    middle = (len(tests) - 1) / 2
    tree.scatter(0, middle, s=160, color="#333333", zorder=2)
    _label(tree, 0, middle, "patient")
    for discipline in contributions[contributions["node"] == ""].itertuples():
        own = tests[tests["discipline"] == discipline.discipline]
        centre = np.mean(own.index)
        tree.plot([0, 1], [middle, centre], color=_LINE, linewidth=1, zorder=1)
        draw_node(1, centre, discipline.contribution)
        _label(tree, 1, centre, f"{discipline.discipline} {discipline.contribution:+.2f}")
        for test in own.itertuples():
            tree.plot([1, 2], [centre, test.Index], color=_LINE, linewidth=0.6, zorder=1)
            draw_node(2, test.Index, test.contribution)
            text = f"{test.node}: {test.value}" if test.value else test.node
            half = _LONGEST_LABEL // 2
            text = text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"
            tree.text(2.13, test.Index, text, va="center", fontsize=8, parse_math=False)
    tree.set(xlim=(-0.35, 5.2), ylim=(len(tests) - 0.3, -1.2))
    tree.axis("off")

    bars.barh(tests.index, tests["contribution"], color=np.where(tests["contribution"] > 0, _FOR, _AGAINST))
    bars.axvline(0, color="#333333", linewidth=0.8)
    bars.set_xlabel(f"Change in log-odds of\n{predicted}", fontsize=9, parse_math=False)
    bars.tick_params(left=False, labelsize=8)
    bars.spines[["left", "top", "right"]].set_visible(False)
    return figure


def _label(axes: Axes, x: float, y: float, text: str) -> None:
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
    axes.annotate(text, (x, y), (0, 10), textcoords="offset points", ha="center", fontsize=9, bbox=box)
