"""A dense autoencoder whose decoder mirrors its encoder. The embedding and the output are linear."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
from scipy import special
from torch import Tensor

from bctk.arrays import Floats
from bctk.neural.stack import Tensors, stacked
from bctk.neural.summary import principal_axes
from bctk.neural.weights import dense, dense_weights, layer_names

# Shares are small; this brings them near the unit scale that the initial weights assume.
_SHARE_SCALE = 8.0
_CROSS_ENTROPY = 0.1


def random_weights(n_inputs: int, widths: Sequence[int], random: np.random.Generator) -> dict[str, Floats]:
    sizes = [n_inputs, *widths, *widths[-2::-1], n_inputs]
    layers = [dense_weights(random, str(layer), *ends) for layer, ends in enumerate(pairwise(sizes))]
    return {name: array for layer in layers for name, array in layer.items()}


def pca_weights(values: Floats, widths: Sequence[int], random: np.random.Generator) -> dict[str, Floats]:
    """Weights under which the network is PCA of these rows, so that training has only to improve on it.

    Two rectified units carry one component, as its positive and negative parts. The other units start at
    random, and nothing yet listens to them.
    """
    weights = random_weights(values.shape[1], widths, random)
    mean = values.mean(axis=0)
    carried = min([widths[-1], *(width // 2 for width in widths[:-1])])
    if not carried:
        return weights
    axes = principal_axes(values - mean, carried)
    identity = np.eye(axes.shape[1])
    last, embedding = 2 * len(widths) - 1, len(widths) - 1
    for layer in range(last + 1):
        block = axes if layer == 0 else axes.T if layer == last else identity
        if layer not in (0, embedding + 1):
            block = np.vstack([block, -block])
        if layer not in (embedding, last):
            block = np.hstack([block, -block])
        weight = weights[f"{layer}.weight"]
        weight[:, : block.shape[1]] = 0
        weight[: len(block), : block.shape[1]] = block
    weights["0.bias"] = -mean @ weights["0.weight"]
    weights[f"{last}.bias"] = mean
    return weights


def variant_loss(weights: Tensors, batch: Tensors) -> Tensor:
    """Squared error of the softmax's shares, with a little cross-entropy, whose gradient never vanishes."""
    shares = batch["values"]
    output = _forward(weights, shares * _SHARE_SCALE)[1]
    # A stack-mate with more genes widens the output, and those columns must stay out of the softmax.
    logs = output.masked_fill(batch["own"].unsqueeze(1) == 0, -1e9).log_softmax(dim=2)
    return ((logs.exp() - shares).square() - _CROSS_ENTROPY * shares * logs).sum(dim=2)


def expression_loss(weights: Tensors, batch: Tensors) -> Tensor:
    """Squared error, of the values that are known."""
    values = batch["values"].nan_to_num()
    errors = _forward(weights, values)[1] - values
    return errors.square().where(~batch["values"].isnan(), 0).sum(dim=2)


@torch.no_grad()
def embed(weights: Mapping[str, Floats], values: Floats, *, variants: bool) -> tuple[Floats, Floats]:
    """Each row's embedding and reconstruction."""
    scaled = np.nan_to_num(values) * (_SHARE_SCALE if variants else 1)
    outputs = _forward(stacked([weights]), stacked([{"values": scaled}])["values"])
    embedding, output = (tensor[0].double().numpy() for tensor in outputs)
    return embedding, special.softmax(output, axis=1) if variants else output


def _forward(weights: Tensors, x: Tensor) -> tuple[Tensor, Tensor]:
    names = layer_names(weights)
    halves = []
    for half in (names[: len(names) // 2], names[len(names) // 2 :]):
        for name in half[:-1]:
            x = dense(weights, name, x).relu()
        x = dense(weights, half[-1], x)
        halves.append(x)
    return halves[0], halves[1]
