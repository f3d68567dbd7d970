"""The one image type. Arrays are indexed [z, y, x]; geometry is in x, y, z order and LPS millimetres."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bctk.arrays import Array, Floats

Triple = tuple[float, float, float]
Region = tuple[slice, slice, slice]
IDENTITY = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)


@dataclass(frozen=True, eq=False)
class Volume:
    """Voxels and their place in the patient. A 2D image is a volume of one slice."""

    array: Array
    spacing: Triple = (1.0, 1.0, 1.0)
    origin: Triple = (0.0, 0.0, 0.0)
    direction: tuple[float, ...] = IDENTITY

    def __post_init__(self) -> None:
        if self.array.ndim != 3:
            raise ValueError(f"A volume has three axes, [z, y, x]; got shape {self.array.shape}.")

    @property
    def affine(self) -> Floats:
        """The 4 × 4 matrix from an (x, y, z) voxel index to millimetres."""
        affine = np.eye(4)
        affine[:3, :3] = np.reshape(self.direction, (3, 3)) * self.spacing
        affine[:3, 3] = self.origin
        return affine

    def with_array(self, array: Array) -> "Volume":
        """Other voxels on the same grid."""
        return replace(self, array=array)

    def crop(self, region: Region) -> "Volume":
        """A view of part of the volume, still in its place."""
        z, y, x = (part.indices(size)[0] for part, size in zip(region, self.array.shape, strict=True))
        left, back, up, _ = (self.affine @ (x, y, z, 1)).tolist()
        return replace(self, array=self.array[region], origin=(left, back, up))

    @classmethod
    def from_itk(cls, image: Any) -> "Volume":
        """Copy a 2D or 3D scalar SimpleITK image."""
        import SimpleITK as sitk

        if image.GetDimension() == 2:
            image = sitk.JoinSeries(image)
        return cls(sitk.GetArrayFromImage(image), image.GetSpacing(), image.GetOrigin(), image.GetDirection())

    def to_itk(self) -> Any:
        """Copy to a 3D SimpleITK image."""
        import SimpleITK as sitk

        image = sitk.GetImageFromArray(self.array.astype(np.uint8) if self.array.dtype == bool else self.array)
        image.SetSpacing(self.spacing)
        image.SetOrigin(self.origin)
        image.SetDirection(self.direction)
        return image


@dataclass(frozen=True, eq=False)
class Series:
    """The volumes of one sequence on one grid: DCE phases in time order, b-values, or a single image."""

    phases: Sequence[Volume]
    times_s: tuple[float, ...] | None = None
    b_values: tuple[float, ...] | None = None
    flip_angle_deg: float | None = None
    repetition_time_s: float | None = None

    @property
    def grid(self) -> Volume:
        """The phases' shape and geometry, without reading any voxels. Its values mean nothing."""
        return getattr(self.phases, "grid", None) or self.phases[0]

    @property
    def first_post_contrast(self) -> int:
        """The first phase from the injection on; without times, the second. A single image is its own."""
        before = sum(time < 0 for time in self.times_s or ())
        return min(max(before, 1), len(self.phases) - 1)


def bounding_region(mask: Array, margin: int | Sequence[int] = 0) -> Region:
    """The smallest box around a non-empty mask, widened by `margin` voxels (z, y, x) within the image."""
    box = [slice(None)] * 3
    for axis in range(3):
        # Each axis searches only what the earlier ones left, which is far less than the whole image.
        others = tuple(other for other in range(3) if other != axis)
        filled = np.flatnonzero(mask[tuple(box)].any(axis=others))
        box[axis] = slice(int(filled[0]), int(filled[-1]) + 1)
    z, y, x = (
        slice(max(part.start - extra, 0), min(part.stop + extra, size))
        for part, extra, size in zip(box, np.broadcast_to(margin, 3).tolist(), mask.shape, strict=True)
    )
    return z, y, x
