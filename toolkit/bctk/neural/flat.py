"""The base of networks that read a patient's nodes as one vector, with batch normalisation and dropout."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from bctk.arrays import Floats
from bctk.neural.classifier import Inputs, NetworkOptions, NodeClassifier
from bctk.neural.nodes import mean_copy
from bctk.neural.stack import Member, Tensors, stacked, whole_batch
from bctk.neural.weights import dense, dense_weights, layer_names, to_state
from bctk.readers.columns import Modality

if TYPE_CHECKING:
    import optuna

Width = Annotated[int, Field(ge=1, le=4096)]
# A unit that is nearly silent in training must not be magnified when a new patient wakes it.
_VARIANCE_FLOOR = 0.05


class FlatOptions(NetworkOptions):
    hidden: tuple[Width, ...]
    """The widths of the fully connected layers."""
    dropout: float = Field(0.5, ge=0, le=0.9)
    """The share of each hidden layer's units left out in training."""


class FlatClassifier(NodeClassifier):
    """Nodes end to end in order of modality, zeros where missing; then a subclass's `front`, then dense layers."""

    options: FlatOptions

    def front_weights(self, length: int, random: np.random.Generator) -> tuple[dict[str, Floats], int]:
        """The starting weights of `front`, and the width of its output."""
        return {}, length

    def front(self, weights: Tensors, values: Tensor) -> Tensor:
        """What is done to models × patients × values before the dense layers."""
        return values

    def inputs(self, nodes: Sequence[Floats], modalities: Sequence[Modality]) -> Inputs:
        origins = np.repeat(range(len(nodes)), [node.shape[2] for node in nodes])
        return Inputs(np.hstack([mean_copy(node) for node in nodes]), origins)

    def build(self, inputs: Inputs, n_classes: int, random: np.random.Generator) -> Member:
        options = self.options
        weights, width = self.front_weights(inputs.values.shape[1], random)
        widest = max(width, *options.hidden)
        for layer, units in enumerate(options.hidden):
            weights |= dense_weights(random, str(layer), width, units)
            width = units
        weights |= {"head.weight": np.zeros((width, n_classes)), "head.bias": np.zeros(n_classes)}
        dropout = {f"{layer}.kept": (units, options.dropout) for layer, units in enumerate(options.hidden)}
        return Member(weights, dropout=dropout if options.dropout else {}, activations=widest)

    def logits(self, weights: Tensors, batch: Tensors) -> Tensor:
        return dense(weights, "head", self._hidden(weights, batch)[0])

    @torch.no_grad()
    def finish(self, member: Member, weights: dict[str, Floats]) -> dict[str, Floats]:
        """Batch normalisation's moments come from all training patients, so predictions do not depend on the batch."""
        _, moments = self._hidden(stacked([weights]), {**stacked([member.constants]), **whole_batch([member.samples])})
        return weights | to_state({name: moment[0] for name, moment in moments.items()})

    def suggest(self, trial: "optuna.Trial") -> dict[str, Any]:
        return {**super().suggest(trial), "dropout": trial.suggest_float("dropout", 0.1, 0.7)}

    def _hidden(self, weights: Tensors, batch: Tensors) -> tuple[Tensor, Tensors]:
        x = self.front(weights, batch["values"] * batch["gain"].unsqueeze(1))
        shares = (batch["real"] / batch["real"].sum(dim=1, keepdim=True)).unsqueeze(1)
        moments = {}
        for layer in layer_names(weights):
            x = dense(weights, layer, x).relu()
            mean, variance = f"{layer}.mean", f"{layer}.variance"
            moments[mean] = weights[mean] if mean in weights else shares @ x
            x = x - moments[mean]
            moments[variance] = weights[variance] if variance in weights else shares @ x.square()
            # No scale or shift is learned: the next linear layer can express both.
            scale = (moments[variance] + _VARIANCE_FLOOR).rsqrt()
            kept = batch.get(f"{layer}.kept")
            x = x * scale if kept is None else x * (scale / (1 - self.options.dropout)) * kept
        return x, moments
