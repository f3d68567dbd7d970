"""From intensities to grey levels."""

import math

import numpy as np

from bctk.arrays import Array, Floats
from bctk.errors import BctError
from bctk.imaging.compiled import compiled

MOST_LEVELS = 4096


def discretise(values: Array, bins: int | None = None, width: float | None = None) -> Array:
    """The level, from 1, of each finite value: in `bins` equal bins, or in bins at multiples of `width`."""
    flat = values.astype(exact_float(values), order="C", copy=not values.flags.writeable).reshape(-1)
    low, high = flat.min(), flat.max()
    if not math.isfinite(float(high) - float(low)):
        raise BctError("The region has NaN or infinite voxels, which have no grey level.")
    if values.dtype != np.float32:  # Single-precision images get single-precision edges, as in pyradiomics.
        low, high = float(low), float(high)
    if bins is not None:
        _check_count(bins, "Ask for fewer bins.")
        spare = 0.5 if low == high else 0.0
        start = low - spare
        edges = np.arange(bins, dtype=np.result_type(start)) * ((high + spare - start) / bins) + start
    elif width is not None:
        start = low - low % width
        _check_count((high - start) // width + 1, f"Widen the bins from {width:g}, or use a bin count.")
        edges = np.arange(start, high + 2 * width, width)
    else:
        raise ValueError("Give `bins` or `width`.")
    bounds = np.concatenate(([-np.inf], edges[1:], [np.inf]))
    step = float(edges[-1] - edges[0]) / max(len(edges) - 1, 1)
    levels = np.empty(values.shape, np.uint16)
    _bin(flat, bounds, float(edges[0]), 1 / step if step else 0.0, levels.reshape(-1))
    return levels


def exact_float(values: Array) -> np.dtype[np.floating]:
    """The narrower of the two float types that holds these values; the kernels are compiled for no others."""
    return np.dtype(np.float32 if np.can_cast(values.dtype, np.float32) else np.float64)


def _check_count(count: float, fix: str) -> None:
    if count > MOST_LEVELS:
        raise BctError(f"The binning gives {count:,.0f} grey levels, and the limit is {MOST_LEVELS:,}. {fix}")


@compiled
def _bin(values: Floats, bounds: Floats, start: float, per_unit: float, levels: Array) -> None:
    last = len(bounds) - 2.0
    for index in range(len(values)):
        levels[index] = int(min(max((values[index] - start) * per_unit, 0.0), last))
    # Arithmetic can miss by a bin at an edge; the edges themselves have the last word.
    uppers = bounds[1:]
    for index in range(len(values)):
        below = levels[index]
        while values[index] >= uppers[below]:
            below = np.uint16(below + 1)
        while values[index] < bounds[below]:
            below = np.uint16(below - 1)
        levels[index] = below + 1
