"""Random warps and intensity changes, applied to whole batches on the device."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from bctk.arrays import Floats


@dataclass(frozen=True)
class Augmentation:
    """The limits of each change, which is drawn uniformly between plus and minus its limit."""

    rotation_deg: tuple[float, float, float] = (0, 0, 0)
    """About x, y and z; only the last stays in the slice's plane."""
    shear: float = 0.0
    translation: float = 0.0
    """As a share of the side."""
    crop: float = 0.0
    """The largest share of the side to cut away."""
    flip: bool = False
    """Mirror left and right in half of the images."""
    warped_share: float = 1.0
    contrast: float = 0.0
    brightness: float = 0.0

    def draw(self, random: np.random.Generator, n: int) -> tuple[Floats, Floats]:
        """Matrices, n × 3 × 4, from an output's (x, y, z) in [-1, 1] to the input's; and n × (gain, offset)."""

        def within(limit: float | tuple[float, ...], *shape: int) -> Floats:
            return random.uniform(-1, 1, (n, *shape)) * limit

        linear = Rotation.from_euler("xyz", within(self.rotation_deg, 3), degrees=True).as_matrix()
        linear = linear @ (np.eye(3) + within(self.shear, 3, 3) * (1 - np.eye(3)))
        linear *= 1 - np.abs(within(self.crop, 1, 1))
        if self.flip:
            linear[:, :, 0] *= np.sign(within(1, 1))
        matrices = np.concatenate([linear, within(2 * self.translation, 3, 1)], axis=2)
        matrices[random.random(n) >= self.warped_share] = np.eye(3, 4)
        tones = np.column_stack([1 + within(self.contrast), within(self.brightness)])
        return matrices.astype(np.float32), tones.astype(np.float32)


def resize(images: Tensor, side: int) -> Tensor:
    """Images × channels × height × width, as squares of this side."""
    return functional.interpolate(images, (side, side), mode="bilinear", antialias=True)


def warp_slices(images: Tensor, matrices: Tensor) -> Tensor:
    """Warp images × channels × side × side by the in-plane part of each matrix. Outside is 0."""
    in_plane = torch.cat([matrices[:, :2, :2], matrices[:, :2, 3:]], dim=2)
    return functional.grid_sample(images, _grid(in_plane, images.shape[-1]), align_corners=False)


def cut_planes(volumes: Tensor, matrices: Tensor, depths: Tensor) -> Tensor:
    """Warp volumes × channels × slices × side × side, computing only the planes at these z. Outside is 0."""
    plane = _grid(torch.cat([matrices[:, :, :2], matrices[:, :, 3:]], dim=2), volumes.shape[-1])
    offsets = depths[:, None] * matrices[:, None, :, 2]
    return functional.grid_sample(volumes, plane[:, None] + offsets[:, :, None, None], align_corners=False)


def retone(images: Tensor, tones: Tensor) -> Tensor:
    """Scale each image's contrast about its mean, and shift its brightness."""
    gain, offset = tones.T[..., None, None, None]
    mean = images.mean(dim=(1, 2, 3), keepdim=True)
    return torch.addcmul(mean * (1 - gain) + offset, images, gain)


def _grid(matrices: Tensor, side: int) -> Tensor:
    """Where each pixel's centre comes from, given matrices × coordinates × (x, y, 1)."""
    centres = torch.linspace(1 / side - 1, 1 - 1 / side, side, device=matrices.device)
    per_x, per_y, offset = matrices[:, None, None].unbind(dim=-1)
    return (per_x * centres[:, None] + offset) + per_y * centres[:, None, None]
