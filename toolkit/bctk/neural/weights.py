"""Weights as plain arrays, which a plugin's state can hold and any device can load."""

from collections.abc import Mapping

import numpy as np
import torch

from bctk.arrays import Array, Floats


def to_state(tensors: Mapping[str, torch.Tensor]) -> dict[str, Array]:
    """Copies on the CPU, as in `to_state(module.state_dict())`."""
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def from_state(arrays: Mapping[str, Array], device: torch.device | str = "cpu") -> dict[str, torch.Tensor]:
    """Copies on the device, as in `module.load_state_dict(from_state(arrays))`."""
    return {name: torch.tensor(array, device=device) for name, array in arrays.items()}


def glorot(random: np.random.Generator, *shape: int) -> Floats:
    """Glorot's uniform initialisation of matrices whose last two axes are inputs and outputs."""
    limit = np.sqrt(6 / (shape[-2] + shape[-1]))
    return random.uniform(-limit, limit, shape).astype(np.float32)


def dense_weights(random: np.random.Generator, name: str, inputs: int, outputs: int) -> dict[str, Floats]:
    """The starting weights of the layer that `dense` applies."""
    return {f"{name}.weight": glorot(random, inputs, outputs), f"{name}.bias": np.zeros(outputs, np.float32)}


def dense(weights: Mapping[str, torch.Tensor], name: str, values: torch.Tensor) -> torch.Tensor:
    """Each stacked model's linear layer: models × samples × inputs to models × samples × outputs."""
    return torch.baddbmm(weights[f"{name}.bias"].unsqueeze(1), values, weights[f"{name}.weight"])


def layer_names(weights: Mapping[str, object]) -> list[str]:
    """The numbered layers, "0", "1" and so on, that have a weight."""
    return [str(layer) for layer in range(len(weights)) if f"{layer}.weight" in weights]
