"""The sigmoid layer that turns a backbone's features into an embedding, and fine-tuning through it."""

from collections.abc import Sequence

import numpy as np
import timm
import torch
from scipy.special import expit
from torch import Tensor, nn

from bctk.arrays import Array, Floats, Ints
from bctk.neural.image_training import shuffled_passes, training_steps
from bctk.neural.stack import Member, Tensors
from bctk.neural.weights import dense, dense_weights, to_state
from bctk.plugin import State
from bctk_plugins.cnn.backbone import AUGMENTATION, Backbone, augmented, sized, with_weights

DROPOUT = 0.5


def head_member(
    features: Sequence[Floats], labels: Ints, weights: Floats, units: int, seed: int
) -> tuple[Member, Floats, Floats]:
    """A head to train on each lesion's views, with the mean and scale by which they were standardised."""
    counts = np.array([len(views) for views in features])
    x = np.concatenate(features)
    mean, spread = x.mean(axis=0), x.std(axis=0)
    # A feature that is all but silent in training must not be amplified in a new patient.
    scale = np.maximum(spread, spread.mean() / 10 + 1e-12) * np.sqrt(x.shape[1], dtype=np.float32)
    random = np.random.default_rng(seed)
    start = dense_weights(random, "embed", x.shape[1], units) | dense_weights(
        random, "classify", units, labels.max() + 1
    )
    samples = {"x": (x - mean) / scale, "y": np.repeat(labels, counts), "weight": view_weights(weights, counts)}
    member = Member(start, samples, seed, dropout={"kept": (x.shape[1], DROPOUT)}, activations=x.shape[1])
    return member, mean, scale


def view_weights(weights: Floats, counts: Ints) -> Floats:
    """Each lesion's weight, shared among its views; they average 1."""
    shares: Floats = np.repeat(weights / counts, counts)
    return shares / float(shares.mean())


def head_loss(weights: Tensors, batch: Tensors) -> Tensor:
    embedding = dense(weights, "embed", batch["x"] * batch["kept"] / (1 - DROPOUT)).sigmoid()
    logits = dense(weights, "classify", embedding)
    return nn.functional.cross_entropy(logits.transpose(1, 2), batch["y"], reduction="none") * batch["weight"]


def embed(head: State, features: Floats) -> Floats:
    standard = (features.astype(float) - head["mean"]) / head["scale"]
    embedding: Floats = expit(standard @ head["embed.weight"] + head["embed.bias"])
    return embedding


class Classifier(nn.Module):
    """The backbone and its trained head as one network, with the head and the last stages open to training."""

    def __init__(self, state: State, stages: int, device: torch.device) -> None:
        super().__init__()
        self.backbone = Backbone(state["backbone"], device).requires_grad_(False)
        head = {name: torch.tensor(array, device=device) for name, array in state["head"].items()}
        self.mean, self.scale = head.pop("mean"), head.pop("scale")
        self.names, self.head = list(head), nn.ParameterList(head.values())
        network = self.backbone.network
        groups = timm.models.group_parameters(network, network.group_matcher(coarse=True), return_values=True)
        for stage in sorted(groups)[-stages:]:
            for parameter in groups[stage]:
                parameter.requires_grad_(True)

    def forward(self, images: Tensor) -> Tensor:
        weights = {name: tensor[None] for name, tensor in zip(self.names, self.head, strict=True)}
        x = nn.functional.dropout((self.backbone(images) - self.mean) / self.scale, DROPOUT)
        return dense(weights, "classify", dense(weights, "embed", x[None]).sigmoid())[0]


def fine_tune(
    state: State,
    patches: Sequence[Array],
    labels: Ints,
    weights: Floats,
    *,
    stages: int,
    epochs: int,
    batch_size: int,
    learning_rate: float,
    augment: bool,
    seed: int,
    device: torch.device,
) -> State:
    """Train the head and the backbone's last stages together, on all slices, freshly augmented in each pass.

    Batch normalisation keeps its pretrained statistics, which small batches would only blur.
    """
    network = Classifier(state, stages, device)
    counts = np.array([patch.shape[1] for patch in patches])
    slices = torch.cat([sized(patch[0], state["backbone"]["side"], device).half() for patch in patches])
    random = np.random.default_rng(seed)
    order = shuffled_passes(random, np.arange(len(slices)), epochs, batch_size)
    rows, matrices, tones = (torch.tensor(a, device=device) for a in (order, *AUGMENTATION.draw(random, len(order))))

    def inputs(part: slice) -> Tensor:
        images = slices[rows[part]].float()
        return augmented(images, matrices[part], tones[part]) if augment else images

    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(trainable, learning_rate, foreach=True, capturable=device.type == "cuda")
    targets = np.repeat(labels, counts)[order], view_weights(weights, counts)[order]
    for _ in training_steps(network, optimiser, inputs, *targets, batch_size):
        pass
    return {
        "backbone": with_weights(state["backbone"], network.backbone.network),
        "head": state["head"] | to_state(dict(zip(network.names, network.head, strict=True))),
    }
