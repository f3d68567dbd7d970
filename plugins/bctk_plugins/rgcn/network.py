"""The patient-graph network: node encoders, relational convolutions, and the sum of each type's mean."""

from itertools import count, takewhile

import numpy as np
import torch
from torch import Tensor

from bctk.arrays import Floats
from bctk.neural.classifier import Inputs
from bctk.neural.stack import Tensors
from bctk.neural.weights import dense, glorot
from bctk_plugins.rgcn.layer import StackedRgcnConv
from bctk_plugins.rgcn.template import relations

_CONVOLVE = StackedRgcnConv()
X = {"enc": 0.5, "rel": 1.0, "relu": True, "pow": 1.0}


def initial_weights(
    inputs: Inputs, hidden: int, layers: int, n_classes: int, random: np.random.Generator
) -> dict[str, Floats]:
    """Random weights whose output is zero, so that training starts from the classes' prevalence."""
    types, encoders = inputs.constants["types"], inputs.constants["encoders"]
    sources = [source for source, _ in relations(len(types) // 2)]
    # Messages are summed, so a relation with many senders starts smaller.
    senders = np.maximum(types.sum(axis=1), 1)[sources, None, None]
    weights = {"encoder": random.normal(0, X["enc"], (encoders.shape[1], inputs.samples["values"].shape[2], hidden))}
    for layer in range(layers):
        weights[f"{layer}.weight"] = X["rel"] * glorot(random, len(sources), hidden, hidden) / senders ** X["pow"]
        weights[f"{layer}.root"] = glorot(random, hidden, hidden)
        weights[f"{layer}.bias"] = np.zeros(hidden)
    return {**weights, "head.weight": np.zeros((hidden, n_classes)), "head.bias": np.zeros(n_classes)}


def node_states(weights: Tensors, batch: Tensors) -> tuple[Tensor, Tensor]:
    """The last layer's models × slots × patients × channels, and each node's share of the read-out."""
    values, types = batch["values"].transpose(1, 2), batch["types"]
    present = values[..., 0].contiguous()
    if "kept" in batch:
        present = _drop_tests(present, batch["kept"].mT, types)
    encoder = torch.bmm(batch["encoders"], weights["encoder"].flatten(2)).unflatten(2, weights["encoder"].shape[2:])
    mask = present.unsqueeze(3)
    x = (values * mask) @ encoder
    if X["relu"]:
        x = x.relu_()
    for layer in takewhile(lambda layer: f"{layer}.root" in weights, count()):
        given = (weights[f"{layer}.{name}"] for name in ("weight", "root", "bias"))
        x = _CONVOLVE(x * mask if layer else x, types, *given).relu()
    return x, present / (types.mT @ (types @ present)).clamp(min=1)


def graph_logits(weights: Tensors, batch: Tensors) -> Tensor:
    """Models × patients × classes."""
    states, shares = node_states(weights, batch)
    return dense(weights, "head", (states * shares.unsqueeze(3)).sum(dim=1))


def _drop_tests(present: Tensor, kept: Tensor, types: Tensor) -> Tensor:
    """The graphs as if the dropped tests had not been done: a discipline left without any goes too."""
    tests, latents, patient = types[:, 2::2], types[:, 1::2], types[:, :1]
    left = present * kept * tests.sum(dim=1).unsqueeze(2)
    return left + latents.mT @ (tests @ left).clamp(max=1) + patient.mT
