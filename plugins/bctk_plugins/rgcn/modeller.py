"""The `rgcn` modeller, after "Patient Graph Deep Learning to Predict Breast Cancer Molecular Subtype"."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import Field
from torch import Tensor

from bctk.arrays import Floats
from bctk.neural.classifier import Inputs, NetworkOptions, NodeClassifier
from bctk.neural.stack import Member, Tensors
from bctk.plugin import Features, Section, State, Target
from bctk.readers.columns import Modality
from bctk_plugins.rgcn.network import graph_logits, initial_weights
from bctk_plugins.rgcn.template import arrange

if TYPE_CHECKING:
    import optuna


class RgcnOptions(NetworkOptions):
    paper: ClassVar[dict[str, Any]] = {**NetworkOptions.paper, "hidden": 64, "node_dropout": 0.0}

    hidden: int = Field(32, ge=2, le=512)
    """Channels of every node."""
    layers: int = Field(2, ge=1, le=6)
    """Relational convolutions. With two, every test reaches the patient's node."""
    node_dropout: float = Field(0.3, ge=0, le=0.9)
    """The share of tests left out of each training graph, as if they had not been done."""
    explain: str | None = None
    """The patient whose graph the report draws. By default, the one with the most nodes."""


class Rgcn(NodeClassifier):
    """A relational graph network on each patient's graph.

    Every test, gene and lesion is a node, joined through a node for its discipline (the column's modality) to a
    node for the patient. A missing value is a missing node, so nothing is imputed. All folds train as one stack.
    """

    options: RgcnOptions
    packages = ("torch", "torch-geometric")

    def inputs(self, nodes: Sequence[Floats], modalities: Sequence[Modality]) -> Inputs:
        return arrange(nodes, modalities)

    def build(self, inputs: Inputs, n_classes: int, random: np.random.Generator) -> Member:
        options, slots = self.options, inputs.values.shape[1]
        return Member(
            initial_weights(inputs, options.hidden, options.layers, n_classes, random),
            dropout={"kept": (slots, options.node_dropout)} if options.node_dropout else {},
            activations=slots * options.hidden,
        )

    def logits(self, weights: Tensors, batch: Tensors) -> Tensor:
        return graph_logits(weights, batch)

    def suggest(self, trial: "optuna.Trial") -> dict[str, Any]:
        return {
            **super().suggest(trial),
            "hidden": trial.suggest_int("hidden", 16, 64, step=16),
            "layers": trial.suggest_int("layers", 2, 3),
            "node_dropout": trial.suggest_float("node_dropout", 0, 0.5),
        }

    def describe(self, state: State, features: Features, target: Target | None) -> Sequence[Section]:
        from bctk_plugins.rgcn.explain import patient_section, states_section

        if target is None:
            return ()
        return [
            states_section(self, state, features, target),
            patient_section(self, state, features, target, self.options.explain),
        ]

    def method(self) -> str:
        options = self.options
        dropout = f", and {options.node_dropout:.0%} of test nodes dropped in training" if options.node_dropout else ""
        return (
            "Each patient was a graph of her tests, joined through one node per discipline to a patient node; missing "
            f"tests had no node. A relational graph convolutional network ({options.layers} layers of {options.hidden} "
            f"channels, summed messages{dropout}) classified the sum of the node types' means. {self.training_method()}"
        )
