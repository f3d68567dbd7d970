"""A volume of which only the header has been read: what every image format is opened as."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from bctk.arrays import Array
from bctk.errors import BctError
from bctk.imaging.volume import IDENTITY, Volume

MAX_VOXELS = 1_000_000_000
MAX_SERIES_VOXELS = 4_000_000_000

Note = Callable[[str], None]


@dataclass(frozen=True, eq=False)
class Phase:
    """`grid` has the shape and geometry but no voxels. `placed` is false where the file gives no position."""

    grid: Volume
    read: Callable[[], Array]
    placed: bool = True
    time_s: float | None = None
    b_value: float | None = None
    flip_angle_deg: float | None = None
    repetition_time_s: float | None = None
    label_names: Mapping[float, str] = field(default_factory=dict)


def empty_grid(
    name: str,
    shape: Sequence[int],
    spacing: Sequence[float] = (1.0, 1.0, 1.0),
    origin: Sequence[float] = (0.0, 0.0, 0.0),
    direction: Sequence[float] = IDENTITY,
    phases: int = 1,
) -> Volume:
    """The grid that a header describes, with `shape` as z, y, x. Too large or impossible a one is refused."""
    voxels = math.prod(shape)
    if voxels > MAX_VOXELS or voxels * phases > MAX_SERIES_VOXELS:
        raise BctError(
            f"{name} declares {phases} volume(s) of {'×'.join(map(str, shape[::-1]))} voxels. The limit is "
            f"{MAX_VOXELS:,} voxels in a volume and {MAX_SERIES_VOXELS:,} in a series. Crop it, or repair its header."
        )
    (dx, dy, dz), (x, y, z) = map(float, spacing), map(float, origin)
    grid = Volume(np.broadcast_to(False, tuple(shape)), (dx, dy, dz), (x, y, z), tuple(map(float, direction)))
    usable = np.isfinite(grid.affine).all() and abs(np.linalg.det(np.reshape(direction, (3, 3)))) > 0.5
    if not (voxels and usable and min(grid.spacing) > 0):
        raise BctError(f"{name} has an impossible size, spacing or orientation in its header. Export it again.")
    return grid


def luminance(colours: Array) -> Array:
    """Grey levels (ITU-R BT.601) from red, green and blue on the last axis. Grey pixels keep their value."""
    grey: Array = (colours[..., :3] @ np.array([0.299, 0.587, 0.114], np.float32)).round().astype(colours.dtype)
    return grey
