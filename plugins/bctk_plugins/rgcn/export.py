"""Patients' graphs as torch-geometric `Data`, for use with any other graph network."""

from typing import Any

import numpy as np
import torch

from bctk.neural.nodes import MODALITIES, encode_nodes, fit_nodes
from bctk.plugin import Features, State, Target
from bctk_plugins.rgcn.geometric import Data
from bctk_plugins.rgcn.template import arrange, relations, slot_names

NODE_TYPES = ("patient", *(name for modality in MODALITIES for name in (modality, f"{modality} test")))
"""What each `node_type` stands for."""
RELATIONS = tuple((NODE_TYPES[source], NODE_TYPES[target]) for source, target in relations(len(MODALITIES)))
"""The source and target of each `edge_type`."""


def patient_graphs(
    features: Features, target: Target | None = None, *, fitted_on: Features | None = None, max_nodes: int = 16
) -> list[Any]:
    """One `torch_geometric.data.Data` per patient, in the order of `features`.

    Each has `x`, `edge_index`, `edge_type`, `node_type`, `node_kind` (which test a node is, for choosing its
    encoder), `node_name`, `patient_id` and, with a target, `y`. The coding of values is learned from `fitted_on`,
    by default these patients: pass your training patients. It never reads the target, so a view with more than
    `max_nodes` columns becomes one node of principal components.
    """
    known = features if fitted_on is None else fitted_on
    coding, _ = fit_nodes(known, np.zeros(len(known), int), [np.arange(len(known))], max_nodes, "ranks")
    graphs = coded_graphs(coding, features)
    if target is not None:
        for graph, label in zip(graphs, target.values, strict=True):
            graph.y = torch.tensor([label])
    return graphs


def coded_graphs(coding: State, features: Features) -> list[Any]:
    """The graphs under a coding of nodes that is already fitted, such as a trained `rgcn`'s."""
    nodes = coding["nodes"]
    modalities = [node["modality"] for node in nodes]
    inputs = arrange(encode_nodes(coding, features), modalities)
    names = np.array(slot_names(inputs, nodes))
    kinds = inputs.constants["encoders"].argmax(axis=1)
    # The template numbers only the disciplines that it has; exported types mean the same in every cohort.
    latents = [NODE_TYPES.index(modality) for modality in dict.fromkeys(modalities)]
    types = np.array([0, *(latent + test for latent in latents for test in (0, 1))])
    types = types[inputs.constants["types"].argmax(axis=0)]
    relation_of = np.full((len(NODE_TYPES),) * 2, -1)
    relation_of[*np.transpose(relations(len(MODALITIES)))] = range(len(RELATIONS))

    graphs = []
    for patient, values in zip(features.patients, inputs.values, strict=True):
        slots = np.flatnonzero(values[:, 0])
        between = relation_of[np.ix_(types[slots], types[slots])]
        graphs.append(
            Data(
                x=torch.tensor(values[slots]),
                edge_index=torch.tensor(np.array(np.nonzero(between >= 0))),
                edge_type=torch.tensor(between[between >= 0]),
                node_type=torch.tensor(types[slots]),
                node_kind=torch.tensor(kinds[slots]),
                node_name=names[slots].tolist(),
                patient_id=str(patient),
            )
        )
    return graphs
