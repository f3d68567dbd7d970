"""The training loop of image networks: the images stay on the device, and a GPU replays one recorded step."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from bctk.arrays import Floats, Ints
from bctk.errors import BctError
from bctk.neural.device import replayed
from bctk.plugin.target import Target

# On a GPU, this many batches are augmented in one go, so that launching the kernels costs little.
_BATCHES_AT_ONCE = 8


def row_labels(target: Target, owners: Ints, plugin: str) -> Ints:
    """The class of each image's patient."""
    if not target.classes:
        raise BctError(f"{plugin} learns classes, but {target.name!r} is a score. Give --target a condition.")
    labels: Ints = target.values[owners]
    if len(np.unique(labels)) < 2:
        raise BctError(
            f"{plugin} needs images of two classes of {target.name!r}, but the training patients' {len(owners)} "
            "lesions are not. Check --target and --where, and that the ids of the patches match."
        )
    return labels


def shuffled_passes(random: np.random.Generator, samples: Ints, epochs: int, batch_size: int) -> Ints:
    """Samples in training order: whole batches, of at least this many passes."""
    n_drawn = math.ceil(epochs * len(samples) / batch_size) * batch_size
    passes = np.tile(samples, (math.ceil(n_drawn / len(samples)), 1))
    return random.permuted(passes, axis=1).ravel()[:n_drawn]


def training_steps(
    network: nn.Module,
    optimiser: torch.optim.Optimizer,
    images: Callable[[slice], Tensor],
    labels: Ints,
    weights: Floats,
    batch_size: int,
) -> Iterator[int]:
    """Minimise weighted cross-entropy, yielding the number of steps after each.

    `labels` and `weights` are in training order, and `images` makes the inputs for a slice of that order.
    On a GPU the optimiser must be capturable.
    """
    device = next(network.parameters()).device
    on_gpu = device.type == "cuda"
    reduced = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
    targets = torch.tensor(labels, dtype=torch.int64, device=device), torch.tensor(weights, device=device).float()
    batch: list[Tensor] = []

    def step() -> None:
        inputs, truth, weight = batch
        optimiser.zero_grad()
        with torch.enable_grad(), torch.autocast(device.type, torch.bfloat16, reduced, cache_enabled=False):
            loss = (nn.functional.cross_entropy(network(inputs), truth, reduction="none") * weight).mean()
        loss.backward()
        optimiser.step()

    replay = replayed(step, device)
    at_once = batch_size * (_BATCHES_AT_ONCE if on_gpu else 1)
    done = 0
    try:
        for start in range(0, len(labels), at_once):
            part = slice(start, start + at_once)
            ready = [images(part), *(tensor[part] for tensor in targets)]
            for tensors in zip(*(tensor.split(batch_size) for tensor in ready), strict=True):
                if not batch:
                    batch += [torch.empty_like(tensors[0], memory_format=torch.channels_last)]
                    batch += map(torch.empty_like, tensors[1:])
                for fixed, tensor in zip(batch, tensors, strict=True):
                    fixed.copy_(tensor)
                replay()
                done += 1
                yield done
    except torch.OutOfMemoryError:
        raise BctError(f"A batch does not fit in the memory of {device}. Lower --batch-size.") from None
    if not all(parameter.isfinite().all() for parameter in network.parameters()):
        raise BctError("Training diverged. Lower the learning rate.")
