"""IRIS's part of a report: the feature ranking, the patient heatmap and the feature network."""

from collections.abc import Sequence
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy.cluster.hierarchy import dendrogram, fcluster, linkage

from bctk.arrays import Array, Floats
from bctk.plugin.contracts import Section
from bctk.plugin.features import Block
from bctk.plugin.inputs import short_names
from bctk.plugin.state import State
from bctk.plugin.target import Target
from bctk_plugins.iris.network import NEIGHBOURS, centralities, feature_network, summary

_BARS = 20
_HEATMAP_ROWS = 40
_LONGEST_NAME = 70
_HUBS = 10
_RISK_GROUPS = 3


def ranking(state: State, embeddings: Block, threshold: float) -> Section:
    counts, names = state["counts"], short_names(state["candidates"])
    text = f"{counts['subspaces']:,} subspaces of {len(names)} features were embedded"
    text += f", after screening {counts['features']:,}. " if counts["features"] > len(names) else ". "
    text += f"{counts['passed']:,} reached" if counts["passed"] else "None reached"
    text += f" |R| = {threshold:g}; the best has {state['strengths'][0]:.2f}. "
    if counts["passed"] < counts["ranked"]:
        text += f"The best {len(embeddings.names)} were kept instead. "
    text += "These correlations were picked from many on the same patients, so they overstate the true ones."

    table = pd.DataFrame({"feature": names, "percent of embeddings": 100 * state["uses"] / counts["ranked"]})
    table.insert(0, "rank", table["percent of embeddings"].rank(method="min", ascending=False).astype(int))
    table = table.sort_values("rank", kind="stable", ignore_index=True)
    top = table[table["percent of embeddings"] > 0].head(_BARS)
    figure = Figure(figsize=(9, 1 + 0.24 * len(top)), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(top)), top["percent of embeddings"], color="#3b6ea5")
    axes.set_yticks(range(len(top)), [_label(name, 80) for name in top["feature"]], fontsize=8)
    axes.set(xlabel=f"Percent of the best {counts['ranked']:,} embeddings", ylim=(len(top) - 0.4, -0.6))
    kept = pd.DataFrame({"features": embeddings.names, "|R|": state["strengths"]})
    kept.insert(0, "embedding", kept.index + 1)
    tables = {"IRIS feature ranking": table, "Kept embeddings": kept}
    return Section("IRIS: feature ranking", text, tables, {"Features by their share of the embeddings": figure})


def heatmap(embeddings: Block, patients: Array, target: Target) -> list[Section]:
    known = np.flatnonzero(np.isfinite(embeddings.values).all(axis=1))
    if len(known) < 2:
        return []
    values, target = embeddings.values[known], target.take(known)
    scores = (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-12)
    tree = linkage(scores, "ward")
    clusters = pd.DataFrame({"patient_id": patients[known], "mean embedding": scores.mean(axis=1)})
    by_cluster = clusters.groupby(fcluster(tree, _RISK_GROUPS, "maxclust"))["mean embedding"]
    clusters["cluster"] = by_cluster.transform("mean").rank(method="dense").astype(int)
    clusters["truth"] = np.array(target.classes)[target.values] if target.classes else target.values
    by_truth = (
        pd.crosstab(clusters["cluster"], clusters["truth"]).rename_axis(columns=None)
        if target.classes
        else clusters.groupby("cluster")["truth"].agg(["count", "mean", "std"])
    )
    text = (
        "Patients and embeddings are clustered by Ward's method. The embeddings were chosen for following "
        f"{target.name} in these very patients, so agreement with it here is no evidence of accuracy."
    )
    tables = {"Target by patient cluster": by_truth.reset_index(), "Each patient's cluster": clusters}
    figure = _draw_heatmap(scores[:, :_HEATMAP_ROWS], tree, embeddings.names, target)
    return [Section("IRIS: patient heatmap", text, tables, {"Patients by their best embeddings": figure})]


def _draw_heatmap(scores: Floats, tree: Floats, names: Sequence[str], target: Target) -> Figure:
    height = max(0.17 * scores.shape[1], 1.2)
    figure = Figure(figsize=(10, height + 2.2), layout="constrained")
    panels = figure.subplot_mosaic(
        [[".", "patients"], [".", "target"], ["embeddings", "values"]],
        width_ratios=(1, 9),
        height_ratios=(0.9, 0.2, height),
    )
    columns = _draw_tree(panels["patients"], tree, "top")
    rows = _draw_tree(panels["embeddings"], linkage(scores.T, "ward"), "left") if scores.shape[1] > 1 else [0]
    panels["embeddings"].set_axis_off()
    cells: dict[str, Any] = {"aspect": "auto", "interpolation": "nearest", "origin": "lower"}

    image = panels["values"].imshow(scores[columns][:, rows].T, cmap="RdBu_r", vmin=-2.5, vmax=2.5, **cells)
    fit = max(map(len, names)) <= _LONGEST_NAME
    labels = [_label(names[row], _LONGEST_NAME) if fit else f"embedding {row + 1}" for row in rows]
    panels["values"].set_yticks(range(len(rows)), labels, fontsize=7)
    panels["values"].set(xticks=[], xlabel=f"{len(columns):,} patients")
    bar: dict[str, Any] = {"ax": panels["values"], "location": "bottom", "shrink": 0.45, "aspect": 25}
    figure.colorbar(image, label="Embedding (SD)", **bar)

    strip, name = target.values[None, columns], _label(target.name, 40)
    if target.classes:
        colours = colormaps["viridis"](np.linspace(0.1, 0.95, len(target.classes)))
        panels["target"].imshow(strip, cmap=ListedColormap(colours), vmin=-0.5, vmax=len(colours) - 0.5, **cells)
        keys = [Patch(color=colour, label=_label(one, 30)) for colour, one in zip(colours, target.classes, strict=True)]
        figure.legend(handles=keys, title=name, loc="outside upper right", ncols=5, fontsize=8, frameon=False)
    else:
        figure.colorbar(panels["target"].imshow(strip, cmap="viridis", **cells), label=name, **bar)
    panels["target"].set_yticks([0], [name], fontsize=8)
    panels["target"].set_xticks([])
    for key in ("target", "values"):
        panels[key].yaxis.tick_right()
        panels[key].grid(False)
    return figure


def _draw_tree(axes: Any, tree: Floats, orientation: str) -> list[int]:
    drawn = dendrogram(tree, ax=axes, orientation=orientation, no_labels=True, link_color_func=lambda _: "0.3")
    axes.collections[0].set_linewidth(0.6)
    axes.set_axis_off()
    return list(drawn["leaves"])


def network(x: Floats, names: Sequence[str], target: Target) -> list[Section]:
    graph = feature_network(x, names, target.values.astype(float))
    if len(graph) < 2:
        return []
    measures = centralities(graph)
    text = (
        f"Each feature is linked to the {NEIGHBOURS} that it follows most closely. A link's length is 1 − r. "
        "Integrated centrality is the mean of betweenness, degree and harmonic centrality, each over its maximum."
    )
    tables = {
        "Centrality of each feature": measures.reset_index()
        .set_axis(range(1, len(graph) + 1))
        .reset_index(names="node"),
        "Measures of the network": pd.DataFrame(summary(graph).items(), columns=["measure", "value"]),
        "Degree distribution": measures.groupby("degree").size().reset_index(name="features"),
    }
    return [Section("IRIS: feature network", text, tables, {"The feature network": _draw_network(graph, measures)})]


def _draw_network(graph: nx.Graph, measures: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(9, 8), layout="constrained")
    axes, below = figure.subplots(2, height_ratios=(3, 1))
    hops = dict(nx.all_pairs_shortest_path_length(graph))
    apart = max(max(row.values()) for row in hops.values()) + 1
    layout = nx.kamada_kawai_layout(graph, dist={a: {b: hops[a].get(b, apart) for b in graph} for a in graph})
    for a, b in graph.edges:
        axes.plot(*np.transpose([layout[a], layout[b]]), color="0.75", linewidth=0.8, zorder=1)
    places, strength = np.array([layout[name] for name in measures.index]), measures["integrated"]
    nodes = axes.scatter(*places.T, s=110 + 330 * strength, c=strength, cmap="YlOrBr", vmin=0, vmax=1.0, zorder=2)
    nodes.set_edgecolor("0.4")
    for number, (place, value) in enumerate(zip(places, strength, strict=True), 1):
        colour = "white" if value > 0.65 else "black"
        axes.annotate(str(number), place, ha="center", va="center", fontsize=7, color=colour)
    hubs = [f"{number}. {_label(name, 80)}" for number, name in enumerate(measures.index[:_HUBS], 1)]
    key = "\n".join(["Hubs", *hubs])
    below.text(0, 1, key, va="top", fontsize=8, linespacing=1.5)
    below.set_axis_off()
    figure.colorbar(nodes, label="Integrated centrality", shrink=0.5, aspect=25)
    axes.set_axis_off()
    return figure


def _label(name: str, most: int) -> str:
    """Cut in the middle, since radiomic names differ at both ends. A dollar sign must not start a formula."""
    short = name if len(name) <= most else f"{name[: most // 2]}…{name[-(most - most // 2 - 1) :]}"
    return short.replace("$", r"\$")
