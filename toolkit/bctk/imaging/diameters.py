"""The largest distances between points of a grid, found among the corners of their convex hulls."""

import math

import numpy as np

from bctk.arrays import Array, Floats, Ints
from bctk.imaging.compiled import compiled, inner, inner_sum

COORDINATE_BITS = 20


def diameters(keys: Ints, unit: Floats) -> list[float]:
    """The diameter within any plane of one z, of one y and of one x, and then in space.

    Each key packs a point's z, y and x, in that order, at `COORDINATE_BITS` bits each and in steps of `unit`.
    """
    keys = np.sort(keys)
    points = np.empty((3, len(keys)), np.int32)
    for axis in range(3):
        points[axis] = (keys >> (2 - axis) * COORDINATE_BITS) & ((1 << COORDINATE_BITS) - 1)
    found = np.zeros(4)
    chains = np.empty((2, len(keys)), np.int32), np.empty((2, int(points.max()) + 1), np.int32)
    _diameters(points, unit, *chains, np.zeros(len(keys), np.uint8), np.empty((3, 2 * len(keys))), found)
    return [math.sqrt(square) for square in found.tolist()]


@compiled
def _diameters(
    points: Array, unit: Floats, below: Array, tops: Array, on_hulls: Array, corners: Floats, squares: Floats
) -> None:
    for axis in range(3):
        u, v = points[1 if axis == 0 else 0], points[1 if axis == 2 else 2]
        for side in range(2):
            _chain(points[axis], u, v, 2 * side - 1, below[side], tops[side])
        for plane in range(tops.shape[1]):
            count = np.int64(0)
            for side in range(2):
                point = np.int64(tops[side, plane])
                while point >= 0:
                    on_hulls[point] |= 1 << axis
                    count = _append(corners, count, points, point, unit)
                    point = np.int64(below[side, point])
            squares[axis] = max(squares[axis], _farthest(corners, count))
    # A corner of the solid hull is a corner in all three of its planes.
    count = np.int64(0)
    for point in range(len(on_hulls)):
        if on_hulls[point] == 0b111:
            count = _append(corners, count, points, point, unit)
    squares[3] = _farthest(corners, count)


@inner
def _chain(planes: Array, u: Array, v: Array, side: int, below: Array, tops: Array) -> None:
    """Andrew's monotone chain, in all planes at once. Each plane's half hull is a stack linked through `below`."""
    for plane in range(len(tops)):
        tops[plane] = -1
    for point in range(len(planes)):
        last = tops[planes[point]]
        while last >= 0 and below[last] >= 0:
            base = below[last]
            turn = (u[last] - u[base]) * (v[point] - v[base]) - (v[last] - v[base]) * (u[point] - u[base])
            if side * turn > 0:
                break
            last = base
        below[point], tops[planes[point]] = last, point


@inner
def _append(corners: Floats, count: int, points: Array, point: int, unit: Floats) -> int:
    for axis in range(3):
        corners[axis, count] = points[axis, point] * unit[axis]
    return count + 1


@inner_sum
def _farthest(corners: Floats, count: int) -> float:
    """The largest squared distance among the first `count` corners."""
    z, y, x, best = corners[0], corners[1], corners[2], 0.0
    for a in range(count):
        # Counting is vectorised and a running maximum is not, so look for one only where it can be found.
        farther = 0
        for b in range(a):
            farther += (z[a] - z[b]) ** 2 + (y[a] - y[b]) ** 2 + (x[a] - x[b]) ** 2 > best
        for b in range(a if farther else 0):
            best = max(best, (z[a] - z[b]) ** 2 + (y[a] - y[b]) ** 2 + (x[a] - x[b]) ** 2)
    return best
