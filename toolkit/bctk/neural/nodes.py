"""Turns a patient's columns into the nodes of her graph: one small vector for each test or lesion.

A node's first value is 1, and a missing node is all zeros. How to code each node is learned from training
patients and kept as plain data.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias, get_args

import numpy as np
from scipy import special

from bctk.arrays import Floats, Ints
from bctk.neural.summary import fit_summary, summarise
from bctk.plugin.encoding import encode, fit_encoding
from bctk.plugin.features import Block, Features
from bctk.plugin.normal_scores import fit_normal_scores, normal_scores
from bctk.plugin.recurrent import fit_recurrent, keep_recurrent
from bctk.plugin.state import State
from bctk.readers.columns import Modality

Numbers: TypeAlias = Literal["ranks", "bins"]

MODALITIES: tuple[Modality, ...] = get_args(Modality)
_MAX_LEVELS = 16
_RAMPS, _RAMP_WIDTH = np.arange(-2, 3), 0.75
_BINS = 5
_FALSE_DISCOVERY_RATE = 0.2


def fit_nodes(
    features: Features, labels: Ints, subsets: Sequence[Ints], max_nodes: int, numbers: Numbers
) -> tuple[State, list[list[int]]]:
    """The coding of all nodes, in order of modality, and the nodes of a model trained on each subset of patients.

    A view with more than `max_nodes` columns of one modality gets a node of principal components, and nodes for
    the columns most associated with the label. Only that choice reads labels, and only those of the subset.
    """
    recurrent = fit_recurrent(features)
    nodes: list[State] = []
    chosen: list[list[int]] = [[] for _ in subsets]

    def add(node: State | None, group: Block, users: Sequence[bool]) -> None:
        if node is not None:
            for own, uses in zip(chosen, users, strict=True):
                own += [len(nodes)] * uses
            nodes.append({**node, "view": group.view, "modality": group.modalities[0]})

    everyone = [True] * len(subsets)
    for group in _groups(keep_recurrent(recurrent, features)):
        if group.kind == "embedding":
            add(_summary_node(group, "lesions", group.view), group, everyone)
            continue
        if len(group.names) <= max_nodes:
            picks = [set(range(len(group.names)))] * len(subsets)
        else:
            add(_summary_node(group, "summary", f"{group.view} (summary)"), group, everyone)
            picks = list(_screen(group, labels, subsets, max_nodes))
        for column in sorted(set().union(*picks)):
            add(_column_node(group, column, numbers), group, [column in pick for pick in picks])
    if not nodes:
        # As when a fold's selection keeps no column. Everyone lacks this node, so a model learns the prevalence.
        nodes, chosen = [{"kind": "nothing", "name": "nothing", "modality": MODALITIES[0]}], [[0] for _ in subsets]
    return {"recurrent": recurrent, "nodes": nodes}, chosen


def encode_nodes(coding: State, features: Features) -> list[Floats]:
    """For each of the coding's nodes, patients × copies × values. Only a lesion's node has several copies."""
    blocks = {block.view: block for block in keep_recurrent(coding["recurrent"], features).blocks}
    by_patient = {view: pooled(block, len(features)) for view, block in blocks.items()}
    positions = {view: {name: i for i, name in enumerate(block.names)} for view, block in blocks.items()}
    encoded = []
    for node in coding["nodes"]:
        if node["kind"] == "nothing":
            return [np.zeros((len(features), 1, 1), np.float32)]
        block = (blocks if node["kind"] == "lesions" else by_patient)[node["view"]]
        block = block.select([positions[node["view"]][name] for name in node["columns"]])
        present = np.isfinite(block.values).any(axis=1)
        values, owners = _values(node, block)[present], block.owners[present]
        copies = np.arange(len(owners)) - np.searchsorted(owners, owners)
        vectors = np.zeros((len(features), copies.max(initial=0) + 1, 1 + values.shape[1]), np.float32)
        vectors[owners, copies, 0] = 1
        vectors[owners, copies, 1:] = values
        encoded.append(vectors)
    return encoded


def mean_copy(node: Floats) -> Floats:
    """Patients × values of an encoded node, with each patient's lesions averaged."""
    mean: Floats = node.sum(axis=1) / np.maximum(node[..., :1].sum(axis=1), 1)
    return mean


def node_gains(
    encoded: Sequence[Floats], labels: Ints, subsets: Sequence[Ints], chosen: Sequence[Sequence[int]], power: float
) -> list[Floats]:
    """For each subset's nodes, a factor of at most 1 that grows with the node's association with the label.

    Association is Pillai's trace as a chi-square, less its degrees of freedom. Under weight decay a smaller
    input is a stronger penalty, so the many nodes that say little cannot drown the few that say much.
    """
    if not power:
        return [np.ones(len(own)) for own in chosen]
    inside = np.zeros((len(subsets), len(labels)))
    for row, subset in zip(inside, subsets, strict=True):
        row[subset] = 1
    in_class = inside[:, None] * (np.unique(labels)[:, None] == labels)
    sizes, class_sizes = inside.sum(axis=1), in_class.sum(axis=2)
    excess = np.empty((len(subsets), len(encoded)))
    for index, values in enumerate(map(mean_copy, encoded)):
        centred = (values - (inside @ values / sizes[:, None])[:, None]) * inside[..., None]
        variances, axes = np.linalg.eigh(centred.mT @ centred)
        real = variances > 1e-6
        explained = (in_class @ centred @ axes) ** 2 / np.where(real, variances, np.inf)[:, None]
        chi_square = sizes * (explained.sum(axis=2) / np.maximum(class_sizes, 1)).sum(axis=1)
        excess[:, index] = np.maximum(chi_square - real.sum(axis=1) * ((class_sizes > 0).sum(axis=1) - 1), 0) + 1
    return [(row[list(own)] / row[list(own)].max(initial=1)) ** power for row, own in zip(excess, chosen, strict=True)]


def pooled(block: Block, n_patients: int) -> Block:
    """The view with one row for every patient."""
    values = block.per_patient(n_patients)
    return Block(block.view, values, block.names, block.modalities, np.arange(n_patients), block.kind, block.levels)


def _groups(features: Features) -> Iterator[Block]:
    """Each view's columns of each modality. Embeddings keep a row per lesion; other views get one per patient."""
    for modality in MODALITIES:
        for block in features.blocks:
            if columns := [i for i, own in enumerate(block.modalities) if own == modality]:
                group = block if len(columns) == len(block.names) else block.select(columns)
                yield group if group.kind == "embedding" else pooled(group, len(features))


def _summary_node(group: Block, kind: str, name: str) -> State | None:
    summary = fit_summary(group)
    return summary and {**summary, "kind": kind, "name": name}


def _column_node(group: Block, column: int, numbers: Numbers) -> State | None:
    name, values = group.names[column], group.values[:, column]
    seen, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(seen) == 0 or counts[0] == len(values):
        return None
    node = {"name": name, "columns": [name]}
    if name in group.levels:
        levels = sorted(zip(-counts, (group.levels[name][int(code)] for code in seen), strict=True))
        return {**node, "kind": "levels", "levels": [level for _, level in levels[:_MAX_LEVELS]]}
    kind = numbers if len(seen) > 2 else "pair"
    return {**node, "kind": kind, **fit_normal_scores(group.select([column]))}


def _values(node: State, block: Block) -> Floats:
    if node["kind"] in ("summary", "lesions"):
        return summarise(node, block)
    column = block.values[:, 0]
    if node["kind"] == "levels":
        known = block.levels.get(block.names[0], ())
        codes = [known.index(level) if level in known else -1 for level in node["levels"]]
        return np.asarray(column[:, None] == codes, np.float32)
    scores = normal_scores(node, block).values
    if node["kind"] == "bins":
        return np.asarray(np.floor(special.ndtr(scores) * _BINS) == range(_BINS), np.float32)
    if node["kind"] == "pair":
        return scores
    # Ramps over parts of the range let one weight speak for "very low" without bending the rest.
    return np.hstack([scores, np.clip(scores / _RAMP_WIDTH - _RAMPS, -0.5, 0.5)])


def _screen(group: Block, labels: Ints, subsets: Sequence[Ints], most: int) -> Iterator[set[int]]:
    """For each subset, the columns with the smallest p by analysis of variance that pass Benjamini-Hochberg."""
    encoding = fit_encoding(group)
    coded = encode(encoding, group)
    squares = coded**2
    covered = np.count_nonzero(np.isfinite(group.values), axis=1) > 0
    for subset in subsets:
        rows = subset[covered[subset]]
        classes = np.unique(labels[rows])
        between_df, within_df = len(classes) - 1, len(rows) - len(classes)
        if min(between_df, within_df, coded.shape[1]) < 1:
            yield set()
            continue
        in_class = np.zeros((len(classes), len(coded)), coded.dtype)
        in_class[:, rows] = classes[:, None] == labels[rows]
        sums = (in_class @ coded).astype(float)
        correction = sums.sum(axis=0) ** 2 / len(rows)
        between = (sums**2 / in_class.sum(axis=1)[:, None]).sum(axis=0) - correction
        total = in_class.sum(axis=0) @ squares - correction
        explained = np.clip(between / np.maximum(total, 1e-3), 0, 1)
        order = np.argsort(-explained, kind="stable")
        p = special.betainc(within_df / 2, between_df / 2, 1 - explained[order])
        passing = np.flatnonzero(p <= _FALSE_DISCOVERY_RATE * np.arange(1, len(p) + 1) / len(p))
        columns = encoding["origins"][order[: passing.max(initial=-1) + 1]]
        yield set(list(dict.fromkeys(columns.tolist()))[:most])
