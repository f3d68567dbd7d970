"""What a trained network has made of the cohort, and of one patient."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from scipy import special

from bctk.arrays import Floats
from bctk.neural.classifier import Inputs, NodeClassifier
from bctk.neural.nodes import encode_nodes
from bctk.neural.stack import stacked
from bctk.plugin import Features, Section, State, Target
from bctk.plugin.folds import assign_folds
from bctk_plugins.rgcn.figures import graph_figure, tsne_figure
from bctk_plugins.rgcn.network import node_states

_TSNE_PATIENTS = 400


def states_section(model: NodeClassifier, state: State, features: Features, target: Target) -> Section:
    """t-SNE of the patient's and the disciplines' nodes after the last layer."""
    n_parts = -(-len(features) // _TSNE_PATIENTS)
    shown = np.flatnonzero(assign_folds(features.patients, target.values, n_parts, 0) == 0)
    shown = shown[np.argsort(features.patients[shown])]
    inputs = model.arrange(state, encode_nodes(state["coding"], features.take(shown)))
    figure = tsne_figure(hub_states(state, inputs), target.values[shown], target.classes)
    text = (
        f"Each point is one of {len(shown):,} patients, placed by t-SNE of a node's state in the final model's "
        "networks. That model was trained on these patients, so the groups look cleaner than they would for new ones."
    )
    return Section("What the network's nodes hold", text, figures={"Node states by t-SNE": figure})


@torch.no_grad()
def hub_states(state: State, inputs: Sequence[Inputs]) -> dict[str, Floats]:
    """Patients × all networks' channels, for the patient's node and each discipline's; NaN where it is missing."""
    parts: dict[str, list[Floats]] = {}
    for network, own in zip(state["networks"], inputs, strict=True):
        states, shares = node_states(stacked([network["weights"]]), stacked([{"values": own.values, **own.constants}]))
        names = ["patient", *dict.fromkeys(state["coding"]["nodes"][node]["modality"] for node in network["nodes"])]
        for name, values in zip(names, states[0].where(shares[0, ..., None] > 0, torch.nan).numpy(), strict=False):
            parts.setdefault(name, []).append(values)
    return {name: np.hstack(values) for name, values in parts.items()}


def patient_section(
    model: NodeClassifier, state: State, features: Features, target: Target, patient: str | None
) -> Section:
    """One patient's graph, with what each node adds to her prediction."""
    title = "One patient's graph"
    # Reports are passed around, so a patient is named only when she was asked for.
    who = "the patient with the most nodes" if patient is None else f"patient {patient}"
    if patient is None:
        counts = sum(node[..., 0].sum(axis=1) for node in encode_nodes(state["coding"], features))
        patient = str(features.patients[np.lexsort((features.patients, -np.asarray(counts)))[0]])
    row = np.flatnonzero(features.patients == patient)
    if not len(row):
        return Section(title, f"--explain names {patient!r}, who is not in this run's cohort.")
    one = features.take(row)
    table, best, probability = node_contributions(model, state, one)
    if table.empty:
        return Section(title, f"The model uses no feature of {who}.")
    text = (
        f"The final model, which was trained on her, gives {who} a probability of {probability:.0%} of "
        f"{target.classes[best]}; her label is {target.classes[target.values[row[0]]]}. A node's contribution is the "
        "log-odds of that class with the node, less the log-odds without it; a discipline's is the same for all its "
        "nodes. Tests that say the same thing stand in for each other, so contributions do not add up."
    )
    figure = graph_figure(table, target.classes[best])
    return Section(title, text, {"Node contributions": table}, {"Graph and contributions": figure})


def node_contributions(model: NodeClassifier, state: State, patient: Features) -> tuple[pd.DataFrame, int, float]:
    """`discipline`, `node`, `value` and `contribution` for one patient, her likeliest class, and its probability."""
    nodes, encoded = state["coding"]["nodes"], encode_nodes(state["coding"], patient)
    places = [(index, copy) for index, node in enumerate(encoded) for copy in np.flatnonzero(node[0, :, 0]).tolist()]
    disciplines = list(dict.fromkeys(nodes[index]["modality"] for index, _ in places))
    removals = [[place for place in places if nodes[place[0]]["modality"] == own] for own in disciplines]
    removals += [[place] for place in places]

    graphs = [np.repeat(node, len(removals) + 1, axis=0) for node in encoded]
    for graph, removed in enumerate(removals, start=1):
        for index, copy in removed:
            graphs[index][graph, copy] = 0
    logs = model.log_probabilities(state, graphs)
    best = int(logs[0].argmax())
    odds = logs[:, best] - special.logsumexp(np.delete(logs, best, axis=1), axis=1)

    rows = [(own, "", "") for own in disciplines]
    rows += [
        (nodes[index]["modality"], nodes[index]["name"], _value(nodes[index], copy, patient)) for index, copy in places
    ]
    table = pd.DataFrame(rows, columns=["discipline", "node", "value"]).assign(contribution=odds[0] - odds[1:])
    return table, best, float(np.exp(logs[0, best]))


def _value(node: State, copy: int, patient: Features) -> str:
    block = next(block for block in patient.blocks if block.view == node["view"])
    if node["kind"] == "summary":
        return ""
    if node["kind"] == "lesions":
        known = np.isfinite(block.values).any(axis=1)
        return "" if block.lesions is None or known.sum() < 2 else f"lesion {block.lesions[known][copy]}"
    name = node["columns"][0]
    value = block.per_patient(1)[0, block.names.index(name)]
    return block.levels[name][int(value)] if name in block.levels else f"{value:.4g}"
