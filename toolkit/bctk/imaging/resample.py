"""Comparing grids, and moving voxels from one to another, in the patient's space."""

from itertools import product

import numpy as np

from bctk.arrays import Array, Floats
from bctk.imaging.volume import Volume

# Headers round their geometry. Grids whose voxels are all this near, in voxels, are the same.
_ROUNDING = 0.02


def index_map(source: Volume, target: Volume) -> Floats:
    """The 4 × 4 matrix from an (x, y, z) index of `source` to the index of the same point in `target`."""
    return np.linalg.solve(target.affine, source.affine)


def same_grid(a: Volume, b: Volume) -> bool:
    """Whether equal indices are the same point in the patient."""
    return a.array.shape == b.array.shape and _maps_alike(index_map(a, b), np.eye(4), a)


def same_lattice(a: Volume, b: Volume) -> bool:
    """Whether the grids differ only in axis order, flips and extent, so that no value need be interpolated."""
    exact = index_map(a, b)
    whole = exact.round()
    return np.array_equal(whole[:3, :3] @ whole[:3, :3].T, np.eye(3)) and _maps_alike(exact, whole, a)


def resample(volume: Volume, onto: Volume, nearest: bool = False) -> Volume:
    """The volume on another's grid, of which only the geometry is used. Crop `onto` first to save work.

    Interpolation is linear, with NaN where the volume does not reach. With `nearest`, and for masks,
    values keep their type and the outside is zero. The result may share memory with `volume`.
    """
    if same_grid(volume, onto):
        return onto.with_array(volume.array)
    nearest = nearest or volume.array.dtype == bool
    move = _rearrange if same_lattice(onto, volume) else _interpolate
    return onto.with_array(move(volume, onto, nearest))


def describe_grid(volume: Volume) -> str:
    """Size, spacing and extent, for a message."""
    points = (volume.affine @ _corners(volume))[:3]
    extent = ", ".join(f"{axis} {row.min():.1f} to {row.max():.1f}" for axis, row in zip("xyz", points, strict=True))
    size = "×".join(map(str, volume.array.shape[::-1]))
    return f"{size} voxels of {'×'.join(f'{step:.4g}' for step in volume.spacing)} mm, {extent} mm"


def _corners(volume: Volume) -> Floats:
    ends = [(0, size - 1) for size in volume.array.shape[::-1]]
    return np.array(list(product(*ends, [1])), dtype=float).T


def _maps_alike(first: Floats, second: Floats, source: Volume) -> bool:
    return bool(np.abs((first - second) @ _corners(source)).max() < _ROUNDING)


def _blank(volume: Volume, onto: Volume, nearest: bool) -> Array:
    if nearest:
        return np.zeros(onto.array.shape, volume.array.dtype)
    return np.full(onto.array.shape, np.nan, np.result_type(volume.array.dtype, np.float32))


def _rearrange(volume: Volume, onto: Volume, nearest: bool) -> Array:
    whole = index_map(onto, volume).round().astype(int)
    steps, starts = whole[2::-1, 2::-1], whole[2::-1, 3]
    axes = np.abs(steps).argmax(axis=0)
    array = volume.array.transpose(axes)
    taken, filled = [], []
    for axis, source in enumerate(axes):
        start, size = starts[source], array.shape[axis]
        if steps[source, axis] < 0:
            array, start = np.flip(array, axis), size - 1 - start
        low, high = np.clip([start, start + onto.array.shape[axis]], 0, size)
        taken.append(slice(low, high))
        filled.append(slice(low - start, high - start))
    shared = array[tuple(taken)]
    if shared.shape == onto.array.shape:
        return np.ascontiguousarray(shared)
    result = _blank(volume, onto, nearest)
    result[tuple(filled)] = shared
    return result


def _interpolate(volume: Volume, onto: Volume, nearest: bool) -> Array:
    import SimpleITK as sitk

    matrix = index_map(onto, volume)
    reach = (matrix @ _corners(onto))[:3]
    low = np.maximum(np.floor(reach.min(axis=1)), 0).astype(int)
    high = np.maximum(np.ceil(reach.max(axis=1)) + 1, 0).astype(int)
    needed = volume.array[low[2] : high[2], low[1] : high[1], low[0] : high[0]]
    if not needed.size:
        return _blank(volume, onto, nearest)
    if not nearest:
        needed = needed.astype(np.result_type(needed.dtype, np.float32), copy=False)
    # A point midway between two voxels must go the same way everywhere, whatever the header's rounding.
    shift = matrix[:3, 3] - low + (1e-3 if nearest else 0)
    image = sitk.Resample(
        Volume(needed).to_itk(),
        onto.array.shape[::-1],
        sitk.AffineTransform(matrix[:3, :3].ravel().tolist(), shift.tolist()),
        sitk.sitkNearestNeighbor if nearest else sitk.sitkLinear,
        defaultPixelValue=0.0 if nearest else np.nan,
    )
    result: Array = sitk.GetArrayFromImage(image).astype(needed.dtype, copy=False)
    return result
