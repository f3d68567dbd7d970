"""A timm network as plain data, and its output for each patch, computed once."""

import hashlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn

from bctk.arrays import Array, Floats
from bctk.errors import BctError, some_of, suggest
from bctk.neural.augment import Augmentation, resize, retone, warp_slices
from bctk.neural.patch import brightness, key_slice
from bctk.neural.weights import from_state, to_state
from bctk.plugin import State

AUGMENTATION = Augmentation((0, 0, 20), translation=0.05, crop=0.15, flip=True, contrast=0.15, brightness=0.1)
_IMAGES_AT_ONCE = {"cpu": 4, "cuda": 64}


def load_backbone(model: str, weights: Path | None, side: int | None) -> State:
    """The network's name, input format and weights: all that is needed to run it again, offline."""
    return _load(model.removeprefix("timm/"), weights, weights and weights.stat().st_mtime_ns, side)


@lru_cache(maxsize=2)
def _load(model: str, weights: Path | None, _modified: int | None, side: int | None) -> State:
    if not timm.is_model(model):
        raise BctError(f"timm has no model {model!r}. {suggest(model, timm.list_models())}")
    try:
        network = timm.create_model(model, pretrained=weights is None, num_classes=0)
    except Exception as error:
        raise BctError(
            f"The pretrained weights of {model} could not be had ({error}). Check the name and the connection to "
            f"the Hugging Face hub, or download them elsewhere and give the file to --weights."
        ) from error
    if weights is not None:
        _load_file(network, model, weights)
    form = timm.data.resolve_model_data_config(network)
    native = form["input_size"][-1]
    if network.pretrained_cfg.get("fixed_input_size") and side not in (None, native):
        raise BctError(f"{model} takes only images of {native} pixels. Leave out --size.")
    return with_weights({"model": model, "side": side or native, "mean": form["mean"], "sd": form["std"]}, network)


def _load_file(network: nn.Module, model: str, path: Path) -> None:
    """Every tensor must come from the file: timm's own loader would leave the missing ones random."""
    try:
        given = timm.models.load_state_dict(str(path), weights_only=True)
    except Exception as error:
        raise BctError(f"{path} is not a safetensors or PyTorch file of weights ({type(error).__name__}).") from error
    wanted = {name: tensor for name, tensor in network.state_dict().items() if tensor.is_floating_point()}
    if unfit := [name for name, tensor in wanted.items() if getattr(given.get(name), "shape", None) != tensor.shape]:
        raise BctError(
            f"{path} does not hold weights of {model}: {len(unfit)} of its {len(wanted)} tensors are missing or "
            f"of another shape ({some_of(unfit, 3)}). Name the file's architecture with --model."
        )
    network.load_state_dict({name: given[name] for name in wanted}, strict=False)


def with_weights(backbone: State, network: nn.Module) -> State:
    """The backbone with this network's weights, and their digest."""
    weights = to_state(network.state_dict())
    form = {"model": backbone["model"], "side": backbone["side"]}
    form |= {name: [float(value) for value in backbone[name]] for name in ("mean", "sd")}
    return {**form, "weights": weights, "digest": _digest(*weights.values(), about=form).hex()}


def _digest(*arrays: Array, about: object = None) -> bytes:
    digest = hashlib.sha256(repr(about).encode())
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


class Backbone(nn.Module):
    """Grey images × 1 × side × side in, pooled features out."""

    mean: Tensor
    sd: Tensor

    def __init__(self, state: State, device: torch.device) -> None:
        super().__init__()
        # A saved model names only an architecture, never a place to fetch one from.
        architecture = state["model"].partition(".")[0]
        if architecture not in timm.list_models(architecture):
            raise BctError(f"The installed timm has no model {architecture!r}. Install the version that made the run.")
        self.network: Any = timm.create_model(state["model"], num_classes=0)
        self.network.load_state_dict(from_state(state["weights"]))
        for name in ("mean", "sd"):
            self.register_buffer(name, torch.tensor(state[name])[:, None, None])
        self.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        coloured = ((images - self.mean) / self.sd).contiguous(memory_format=torch.channels_last)
        features: Tensor = self.network(coloured)
        return features


def sized(slices: Array, side: int, device: torch.device) -> Tensor:
    """Stored slices as images × 1 × side × side."""
    return resize(torch.from_numpy(brightness(slices)).to(device)[:, None], side)


def augmented(images: Tensor, matrices: Tensor, tones: Tensor) -> Tensor:
    return warp_slices(retone(images, tones), matrices)


@lru_cache(maxsize=2)
def _outputs(_digest: str, _device: torch.device) -> dict[bytes, Floats]:
    return {}


class Encoder:
    """A backbone's features of patches, remembered by content, so that folds and later calls share them.

    Each lesion is computed by itself, with augmentations seeded by its own pixels: its features are the same
    whoever else is in the cohort.
    """

    def __init__(self, backbone: State, device: torch.device) -> None:
        self.backbone, self.device = backbone, device
        self.known = _outputs(backbone["digest"], device)
        self.network: Backbone | None = None

    def key_features(self, patch: Array) -> Floats:
        """One row: the key slice as it is."""
        return self._remembered(patch[0, key_slice(patch)][None], None, lambda images, _: images)

    def training_features(self, patch: Array, n_views: int) -> Floats:
        """The key slice as it is, then every slice augmented, in turn, until there are at least `n_views`."""

        def views(images: Tensor, random: np.random.Generator) -> Tensor:
            rows = np.arange(max(n_views, len(images))) % len(images)
            changes = (torch.from_numpy(drawn).to(self.device) for drawn in AUGMENTATION.draw(random, len(rows)))
            return augmented(images[rows.tolist()], *changes) if n_views else images

        return np.vstack([self.key_features(patch), self._remembered(patch[0], n_views, views)])

    @torch.no_grad()
    def _remembered(
        self, slices: Array, variant: int | None, views: Callable[[Tensor, np.random.Generator], Tensor]
    ) -> Floats:
        key = _digest(slices, about=variant)
        if key not in self.known:
            self.network = self.network or Backbone(self.backbone, self.device)
            images = views(sized(slices, self.backbone["side"], self.device), np.random.default_rng(list(key)))
            parts: Sequence[Tensor] = [self.network(part) for part in images.split(_IMAGES_AT_ONCE[self.device.type])]
            self.known[key] = torch.cat(list(parts)).cpu().numpy()
        return self.known[key]
