"""The patient-graph network: node encoders, relational convolutions, and the sum of each type's mean."""

import numpy as np
import torch
from torch import Tensor

from bctk.arrays import Floats
from bctk.neural.classifier import Inputs
from bctk.neural.stack import Tensors
from bctk.neural.weights import dense, glorot, layer_names
from bctk_plugins.rgcn.layer import StackedRgcnConv
from bctk_plugins.rgcn.template import relations

_CONVOLVE = StackedRgcnConv()
# Adam moves every weight at one pace. Large encodings and a small output make that pace gentle at both ends,
# so that rare classes are learned before common ones are overfitted.
_ENCODER_SD, OUTPUT_SCALE = 1.5, 0.2


def initial_weights(
    inputs: Inputs, hidden: int, layers: int, n_classes: int, random: np.random.Generator
) -> dict[str, Floats]:
    """Random weights whose output is zero, so that training starts from the classes' prevalence."""
    types, encoders = inputs.constants["types"], inputs.constants["encoders"]
    sources = [source for source, _ in relations(len(types) // 2)]
    # Messages are summed, so a relation with many senders starts smaller.
    senders = np.maximum(types.sum(axis=1), 1)[sources, None, None]
    shape = encoders.shape[1], inputs.values.shape[2], hidden
    weights: dict[str, Floats] = {"encoder": random.normal(0, _ENCODER_SD, shape)}
    for layer in range(layers):
        weights[f"{layer}.weight"] = glorot(random, len(sources), hidden, hidden) / senders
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
    x = (values * (mask * batch["gain"][..., None, None])) @ encoder
    for layer in layer_names(weights):
        given = (weights[f"{layer}.{name}"] for name in ("weight", "root", "bias"))
        x = _CONVOLVE(x if layer == "0" else x * mask, types, *given).relu()
    return x, present / (types.mT @ (types @ present)).clamp(min=1)


def graph_logits(weights: Tensors, batch: Tensors) -> Tensor:
    """Models × patients × classes."""
    states, shares = node_states(weights, batch)
    return OUTPUT_SCALE * dense(weights, "head", (states * shares.unsqueeze(3)).sum(dim=1))


def _drop_tests(present: Tensor, kept: Tensor, types: Tensor) -> Tensor:
    """The graphs as if the dropped tests had not been done: a discipline left without any goes too."""
    tests, latents, patient = types[:, 2::2], types[:, 1::2], types[:, :1]
    left = present * kept * tests.sum(dim=1).unsqueeze(2)
    return left + latents.mT @ (tests @ left).clamp(max=1) + patient.mT
