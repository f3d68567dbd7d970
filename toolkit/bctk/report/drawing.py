"""The look of the report's figures, and the two kinds that many parts share."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bctk.arrays import Floats
from bctk.evaluation.bootstrap import Estimate
from bctk.report.wording import shortened, with_interval

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#8c6d31")
BLUE, RED, GREY = _COLOURS[0], _COLOURS[1], "#7b8794"
FONT = 9
HALF, FULL = 4.9, 9.8
"""Widths in inches."""
ROW = 0.24


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def dashes(index: int) -> str:
    """Tells curves apart once the colours repeat."""
    return ("-", "--", "-.", ":")[index // len(_COLOURS) % 4]


def new_axes(x: str = "", y: str = "", width: float = HALF, height: float = 3.9) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(labelsize=FONT, color=GREY)
    axes.set_xlabel(x, fontsize=FONT + 0.5)
    axes.set_ylabel(y, fontsize=FONT + 0.5)
    return figure, axes


def add_legend(figure: Figure, entries: Sequence[tuple[Artist, str]]) -> None:
    """Below the axes, where it hides no curve. The figure grows to make room."""
    handles, labels = zip(*entries, strict=True)
    # Two columns at most in half a page, so that figures side by side come out equally tall.
    width = figure.get_figwidth()
    n_columns = int(np.clip(width / (0.55 + 0.072 * max(map(len, labels))), 1, round(2 * width / HALF)))
    figure.legend(handles, labels, loc="outside lower center", ncols=n_columns, frameon=False, fontsize=FONT - 0.5)
    n_rows = -(-len(labels) // n_columns)
    figure.set_figheight(figure.get_figheight() + 0.19 * n_rows)


def _rows(names: Sequence[str], x: str, width: float) -> tuple[Figure, Axes]:
    figure, axes = new_axes(x, width=width, height=0.75 + ROW * len(names))
    axes.set_yticks(range(len(names)), [shortened(name, 34 if width == HALF else 64) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=5)
    return figure, axes


def bars(names: Sequence[str], values: Floats, x: str, errors: Floats | None = None, width: float = FULL) -> Figure:
    """One horizontal bar per name, from the top down."""
    figure, axes = _rows(names, x, width)
    axes.barh(range(len(names)), values, 0.68, xerr=errors, color=BLUE, error_kw={"ecolor": "#222222", "lw": 0.8})
    return figure


def forest(names: Sequence[str], estimates: Sequence[Estimate], x: str, reference: float) -> Figure:
    """One estimate and its interval per name, beside a line of reference."""
    figure, axes = _rows(names, x, FULL)
    values, low, high = np.transpose(estimates)
    axes.axvline(reference, color=GREY, linestyle="--", linewidth=1)
    axes.hlines(range(len(names)), low, high, color=BLUE)
    axes.plot(values, range(len(names)), "o", color=BLUE, markersize=5)
    for row, estimate in enumerate(estimates):
        axes.text(1.02, row, with_interval(estimate), transform=axes.get_yaxis_transform(), va="center", size=FONT)
    return figure
