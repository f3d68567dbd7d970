"""The residual network, and the lesions as it sees them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bctk.arrays import Array, Floats, Ints
from bctk.neural.augment import cut_planes, resize, warp_slices
from bctk.neural.patch import brightness, key_slice

SIDE = 64
_DEPTH = 24
# The three input planes lie this far apart, where the patch's side is 2.
_PLANE_GAP = 0.125


def _convolution(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False), nn.BatchNorm2d(outputs)]


class _Residual(nn.Module):
    """Two convolutions around a shortcut. To halve the side, average and maximum pooling double the channels."""

    def __init__(self, channels: int, *, halve: bool) -> None:
        super().__init__()
        self.halve = halve
        self.layers = nn.Sequential(*_convolution(channels, channels), nn.ReLU(True), *_convolution(channels, channels))

    def forward(self, maps: Tensor) -> Tensor:
        if self.halve:
            maps = torch.cat([functional.avg_pool2d(maps, 2), functional.max_pool2d(maps, 2)], dim=1)
        return functional.relu(maps + self.layers(maps), inplace=True)


def residual_network(n_classes: int, dropout: float, device: torch.device) -> nn.Module:
    """One convolution, six residual blocks and three dense layers, with Glorot's initialisation."""
    blocks = [(16, True), (32, True), (32, False), (64, True), (64, False), (64, False)]
    network = nn.Sequential(
        *_convolution(3, 8, stride=2),
        nn.ReLU(True),
        *(_Residual(channels, halve=halve) for channels, halve in blocks),
        nn.Flatten(),
        nn.Dropout(dropout),
        nn.Linear(4 * 4 * 64, 16),
        nn.ReLU(True),
        nn.Linear(16, 8),
        nn.ReLU(True),
        nn.Linear(8, n_classes),
    )
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network


class Lesions:
    """Size-normalised lesions on a device: each is as deep as it is wide, and is viewed from its key slice."""

    def __init__(self, patches: Sequence[Array], masked: bool, device: torch.device) -> None:
        self.flat = np.array([patch.shape[1] == 1 for patch in patches])
        depth = 1 if self.flat.all() else _DEPTH
        self.voxels = torch.empty(len(patches), depth, SIDE, SIDE, device=device)
        self.centres, self.widths = np.empty((2, len(patches)), np.float32)
        for row, patch in enumerate(patches):
            image = brightness(np.where(patch[1], patch[0], 0) if masked else patch[0])
            stack = resize(torch.from_numpy(image).to(device)[None], SIDE).flatten(2)[None]
            resampled = functional.interpolate(stack, (depth, SIDE * SIDE), mode="bilinear", antialias=True)
            self.voxels[row] = resampled.view(depth, SIDE, SIDE)
            self.centres[row] = (2 * key_slice(patch) + 1) / patch.shape[1] - 1
            spans = [np.ptp(indices) + 1 for indices in np.nonzero(patch[1].any(axis=0)) if len(indices)]
            self.widths[row] = max(spans, default=max(patch.shape[2:])) / max(patch.shape[2:])
        self.depths = torch.tensor([-_PLANE_GAP, 0, _PLANE_GAP], device=device)

    def place(self, rows: Ints, matrices: Floats) -> Tensor:
        """Warps about these lesions' key slices, as warps of their voxels."""
        placed = matrices.copy()
        placed[:, 2] /= self.widths[rows, None]
        placed[:, 2, 3] += self.centres[rows]
        placed[self.flat[rows], 2] = 0
        placed[self.flat[rows], :, 2] = 0
        return torch.from_numpy(placed).to(self.voxels.device)

    def view(self, rows: Tensor, placed: Tensor) -> Tensor:
        """Lesions × 3 planes × side × side."""
        voxels = self.voxels.index_select(0, rows)
        if voxels.shape[1] == 1:
            return warp_slices(voxels, placed).expand(-1, 3, -1, -1)
        return cut_planes(voxels[:, None], placed, self.depths)[:, 0]
