"""The network of features, and its path, clustering and centrality measures."""

from collections.abc import Sequence

import networkx as nx
import numpy as np
import pandas as pd

from bctk.arrays import Floats

NEIGHBOURS = 3
_SAME = 1e-9


def feature_network(x: Floats, names: Sequence[str], risk: Floats) -> nx.Graph:
    """Link each feature to its three nearest, at distance 1 − r, once all are turned to rise with `risk`.

    Features at no distance from each other become one node, named `a = b`.
    """
    centred = x.astype(float) - x.mean(axis=0, dtype=float)
    units = centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-12)
    units *= np.where(risk @ units < 0, -1, 1)
    distances = 1 - units.T @ units
    np.fill_diagonal(distances, 0)
    first_copy = (distances < _SAME).argmax(axis=1)
    nodes = np.unique(first_copy)
    labels = [" = ".join(names[copy] for copy in np.flatnonzero(first_copy == node).tolist()) for node in nodes]
    distances = distances[np.ix_(nodes, nodes)]

    graph = nx.Graph()
    graph.add_nodes_from(labels)
    for node, row in enumerate(distances):
        for other in np.argsort(row, kind="stable")[1 : NEIGHBOURS + 1]:
            graph.add_edge(labels[node], labels[other], distance=float(row[other]))
    return graph


def integrated_centrality(measures: pd.DataFrame) -> pd.Series:
    """The mean of the centralities, each over its maximum."""
    return (measures / measures.max()).fillna(0).mean(axis=1)


def centralities(graph: nx.Graph) -> pd.DataFrame:
    """One row per feature, hubs first."""
    harmonic = pd.Series(nx.harmonic_centrality(graph, distance="distance"))
    measures = pd.DataFrame(
        {
            "betweenness": nx.betweenness_centrality(graph, normalized=False, weight="distance"),
            "degree": dict(graph.degree),
            "harmonic": harmonic / max(len(graph) - 1, 1),
        }
    )
    measures["integrated"] = integrated_centrality(measures)
    measures["clustering"] = pd.Series(nx.clustering(graph))
    return measures.rename_axis("feature").sort_index().sort_values("integrated", ascending=False, kind="stable")


def summary(graph: nx.Graph) -> dict[str, float]:
    """Measures of the whole network. Path lengths are over the pairs that are connected."""
    paths = nx.all_pairs_dijkstra_path_length(graph, weight="distance")
    lengths = [length for start, ends in paths for end, length in ends.items() if end != start]
    return {
        "Features": len(graph),
        "Links": graph.number_of_edges(),
        "Connected pieces": nx.number_connected_components(graph),
        "Average path length": float(np.mean(lengths)),
        "Diameter": max(lengths),
        "Average clustering coefficient": nx.average_clustering(graph),
        "Clustering of a random graph with as many links": nx.density(graph),
    }
