"""The one layout that every texture kernel reads: a batch of regions in one flat array.

A whole lesion is a batch of one, and a voxel map is many batches of windows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product
from typing import Literal

import numpy as np

from bctk.arrays import Array, Bools, Floats, Ints
from bctk.imaging.compiled import as_bool, as_int, compiled
from bctk.imaging.texture.levels import exact_float
from bctk.imaging.texture.links import OVERRUN, find_links

Weighting = Literal["euclidean", "manhattan", "infinity", "no_weighting"]
_BATCH_CELLS = 1 << 17  # Small enough to stay in the processor's cache.

# Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise every family's scratch
# arrays go back to the system and are faulted in again, which takes half as long as the work itself.
np.empty(30 << 20, np.uint8)


@dataclass(frozen=True)
class TextureSettings:
    """Conventions that the families share. Axes and `spacing` are in z, y, x order."""

    axes: tuple[int, ...] = (0, 1, 2)
    """The axes along which voxels are neighbours."""
    distances: tuple[int, ...] = (1,)
    spacing: tuple[float, ...] = (1.0, 1.0, 1.0)
    symmetric: bool = True
    weighting: Weighting | None = None
    """Merge the directions' matrices with weights from this norm, rather than average their features."""
    dependence_tolerance: int = 0
    intensity_shift: float = 0.0

    def lengths(self, offsets: Ints) -> Floats:
        """Each offset's length in millimetres under the weighting's norm."""
        order = {"manhattan": 1, "infinity": np.inf}.get(self.weighting or "", 2)
        lengths: Floats = np.linalg.norm(offsets * self.spacing, order, axis=1)
        return lengths


@dataclass(frozen=True)
class Regions:
    """Each region lies in a block of `grid`, padded with zeros so that no neighbour needs a bounds check."""

    grid: Array
    block_shape: tuple[int, ...]
    axes: tuple[int, ...]
    voxels: Array
    """The ascending positions in `grid` of all regions' voxels."""
    starts: Ints
    """Region r owns `voxels[starts[r]:starts[r + 1]]`."""
    values: Floats
    """A row of intensities for each region, in any order, filled up with infinity."""
    top_level: int
    is_flat: bool
    """Whether the whole lesion has one grey level."""

    def __len__(self) -> int:
        return len(self.starts) - 1

    def steps(self, distances: tuple[int, ...] = (1,)) -> Ints:
        """How far along `grid` each of `directions(distances, self.axes)` leads; always forwards."""
        return _steps(distances, self.axes, self.block_shape)


@cache
def directions(distances: tuple[int, ...] = (1,), axes: tuple[int, ...] = (0, 1, 2)) -> Ints:
    """One of each opposite pair of (z, y, x) offsets whose longest component is among `distances`."""
    reach = max(distances)
    spans = [range(-reach, reach + 1) if axis in axes else range(1) for axis in range(3)]
    forward = [step for step in product(*spans) if step > (0, 0, 0) and max(map(abs, step)) in distances]
    offsets = np.array(forward, np.int64).reshape(-1, 3)
    offsets.flags.writeable = False
    return offsets


@lru_cache(maxsize=8)
def _steps(distances: tuple[int, ...], axes: tuple[int, ...], shape: tuple[int, ...]) -> Ints:
    return flat_steps(directions(distances, axes), shape)


def flat_steps(offsets: Ints, shape: Sequence[int]) -> Ints:
    steps: Ints = offsets @ (shape[1] * shape[2], shape[2], 1)
    return steps


def padded(array: Array, margins: Sequence[int], fill: float = 0) -> Array:
    """`np.pad` with a constant, without its overhead, which would show on a small lesion."""
    shape = [size + 2 * margin for size, margin in zip(array.shape, margins, strict=True)]
    result = np.full(shape, fill, array.dtype) if fill else np.zeros(shape, array.dtype)
    result[tuple(slice(margin, margin + size) for size, margin in zip(array.shape, margins, strict=True))] = array
    return result


def _layout(shape: Sequence[int], settings: TextureSettings) -> tuple[tuple[int, ...], list[int]]:
    """The axes along which a region of this shape has neighbours, and the padding that they need."""
    axes = tuple(axis for axis in settings.axes if shape[axis] > 1)
    return axes, [max(settings.distances) if axis in axes else 0 for axis in range(3)]


def whole_region(mask: Bools, values: Array, levels: Array, settings: TextureSettings) -> Regions:
    """One region, from the values and levels of its mask's voxels."""
    if not len(values) == len(levels) == np.count_nonzero(mask) or (lowest := levels.min()) < 1:
        raise ValueError("Each voxel of the mask needs a value, and a level of at least 1.")
    axes, margins = _layout(mask.shape, settings)
    inside = padded(mask, margins)
    grid = np.zeros(inside.size + OVERRUN, np.uint16)
    grid[: inside.size] = inside.reshape(-1)
    voxels = _filled(grid, len(levels))
    _scatter(levels.astype(np.uint16, copy=False), voxels, grid)
    top = int(levels.max())
    row = values.astype(exact_float(values), copy=False)[np.newaxis]
    return Regions(grid, inside.shape, axes, voxels, np.array([0, len(voxels)]), row, top, bool(lowest == top))


def windows(
    image: Array, levels: Array, centres: Bools, radius: Sequence[int], settings: TextureSettings
) -> Iterator[Regions]:
    """The window around each centre, a batch at a time."""
    radius = [min(reach, size - 1) for reach, size in zip(radius, levels.shape, strict=True)]
    window = np.ones([2 * reach + 1 for reach in radius], bool)
    axes, margins = _layout(window.shape, settings)
    block = padded(window, margins)
    in_block = np.flatnonzero(block)
    all_levels = padded(levels.astype(np.uint16, copy=False), radius)
    all_values = padded(np.where(levels > 0, image.astype(exact_float(image), copy=False), np.inf), radius, np.inf)
    in_image = flat_steps(np.argwhere(window) - radius, all_levels.shape)
    positions = np.flatnonzero(padded(centres, radius))
    top = int(levels.max())
    is_flat = bool(levels[levels > 0].min() == top)
    batch = max(_BATCH_CELLS // block.size, 1)
    for first in range(0, len(positions), batch):
        members = positions[first : first + batch, np.newaxis] + in_image
        grid = np.zeros(len(members) * block.size + OVERRUN, np.uint16)
        grid[:-OVERRUN].reshape(len(members), -1)[:, in_block] = all_levels.take(members)
        voxels = _filled(grid, members.size)
        starts = np.searchsorted(voxels, np.arange(len(members) + 1, dtype=np.uint32) * block.size)
        values = all_values.take(members)
        yield Regions(grid, block.shape, axes, voxels, starts, values, top, is_flat)


def _filled(grid: Array, most: int) -> Array:
    """The positions that have a level."""
    voxels = np.empty(most + OVERRUN, np.uint32)
    return voxels[: _list_filled(grid, voxels)]


@compiled
def _list_filled(grid: Array, voxels: Array) -> int:
    zero = as_int(0)  # With a step of zero, each voxel is its own equal.
    return find_links(grid, zero, len(grid) - OVERRUN - 1, zero, as_bool(False), voxels)


@compiled
def _scatter(levels: Array, voxels: Array, grid: Array) -> None:
    for index in range(len(voxels)):
        grid[voxels[index]] = levels[index]
