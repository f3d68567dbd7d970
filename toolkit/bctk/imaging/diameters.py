"""The largest distances between a mesh's vertices, found among the few that could be corners of their hull."""

import math

import numpy as np

from bctk.arrays import Array, Floats
from bctk.imaging.compiled import as_int, compiled, inner, inner_sum

_NONE = -(1 << 29)
_VOXEL = 2  # Vertices lie on a grid of half voxels.


def diameters(vertices: Array, extent: tuple[int, int, int], unit: Floats) -> list[float]:
    """The diameter within any plane of one z, of one y and of one x, and then in space.

    `vertices` has rows of z, y, x, in steps of `unit` and below `extent`.
    """
    z, y, x = (size + 2 * _VOXEL for size in extent)
    ends = np.full((2, z * y + y * z + x * z), _NONE, np.int32)
    room = min(2 * len(vertices), 2 * max(z * y, y, z)) + 1
    squares = np.zeros(4)
    _diameters(vertices, (z, y, x), unit, ends, np.empty((4, room)), squares)
    return [math.sqrt(square) for square in squares.tolist()]


@compiled
def _diameters(
    vertices: Array, extent: tuple[int, int, int], unit: Floats, ends: Array, points: Floats, squares: Floats
) -> None:
    """In each plane, only the two ends of a row of vertices can matter. `ends` holds the last, and minus the first."""
    start = 0
    for axis, across, along in ((0, 1, 2), (1, 0, 2), (2, 0, 1)):
        planes, rows = extent[axis], extent[across]
        table = ends[:, start : start + planes * rows]
        start += planes * rows
        for vertex in range(len(vertices)):
            cell = np.uint64((vertices[vertex, axis] + _VOXEL) * rows + vertices[vertex, across] + _VOXEL)
            position = np.int32(vertices[vertex, along])
            table[0, cell], table[1, cell] = max(table[0, cell], position), max(table[1, cell], -position)

        steps = unit[axis], unit[across], unit[along]
        inner_planes = planes - 2 * _VOXEL
        for turn in range(inner_planes):
            # From the middle out: a wide plane found early rules out most others at a glance.
            plane = _VOXEL + (inner_planes // 2 + turn) % inner_planes
            count = _corners(table, rows, plane, plane + 1, steps, points)
            squares[axis] = _widest(points, count, squares[axis])
        if axis == 0:
            squares[3] = _widest(points, _corners(table, rows, as_int(_VOXEL), planes - _VOXEL, steps, points), 0.0)


@inner
def _corners(table: Array, rows: int, first: int, stop: int, steps: tuple[float, float, float], points: Floats) -> int:
    """List the row ends of some planes, less those that do not stand out from the ends on either side."""
    count, over = 0, _VOXEL * rows * (stop - first > 1)
    for plane in range(first, stop):
        for side in range(2):
            for row in range(_VOXEL, rows - _VOXEL):
                cell = plane * rows + row
                end = table[side, np.uint64(cell)]
                if end != _NONE:
                    at = np.uint64(count)
                    points[0, at], points[1, at] = plane * steps[0], row * steps[1]
                    points[2, at] = end * steps[2] * (1 - 2 * side)
                    beside = table[side, np.uint64(cell - _VOXEL)] + table[side, np.uint64(cell + _VOXEL)]
                    beyond = table[side, np.uint64(cell - over)] + table[side, np.uint64(cell + over)]
                    count += (2 * end > beside) & ((2 * end > beyond) | (over == 0))
    return count


@inner
def _widest(points: Floats, count: int, best: float) -> float:
    """The largest squared distance among the first `count` points, if it is above `best`."""
    if not count:
        return best
    z, y, x, squares = points[0][:count], points[1][:count], points[2][:count], points[3][:count]
    centre = _middle(z), _middle(y), _middle(x)
    outermost = _farthest(z, y, x, centre, squares)
    radius = math.sqrt(squares[outermost])
    if 4 * radius**2 <= best:
        return best
    for _ in range(2):
        outermost = _farthest(z, y, x, (z[outermost], y[outermost], x[outermost]), squares)
        best = max(best, squares[outermost])

    # Both ends of a wider pair must be far from the centre.
    _farthest(z, y, x, centre, squares)
    least, kept = max(math.sqrt(best) - radius, 0.0) ** 2, 0
    for point in range(count):
        z[kept], y[kept], x[kept] = z[point], y[point], x[point]
        kept += squares[point] >= least
    for point in range(1, kept):
        if _any_beyond(z[:point], y, x, (z[point], y[point], x[point]), best):
            best = squares[_farthest(z[:point], y, x, (z[point], y[point], x[point]), squares)]
    return best


@inner
def _middle(values: Floats) -> float:
    low = high = values[0]
    for index in range(len(values)):
        low, high = min(low, values[index]), max(high, values[index])
    return float(low + high) / 2


@inner
def _farthest(z: Floats, y: Floats, x: Floats, origin: tuple[float, float, float], squares: Floats) -> int:
    """Which point is farthest from `origin`. All squared distances are left in `squares`."""
    farthest, largest = 0, 0.0
    for point in range(len(z)):
        square = (z[point] - origin[0]) ** 2 + (y[point] - origin[1]) ** 2 + (x[point] - origin[2]) ** 2
        squares[point] = square
        if square > largest:
            farthest, largest = point, square
    return farthest


@inner_sum
def _any_beyond(z: Floats, y: Floats, x: Floats, origin: tuple[float, float, float], square: float) -> bool:
    """Unlike a search for the farthest, this count is vectorised."""
    beyond = 0
    for point in range(len(z)):
        beyond += (z[point] - origin[0]) ** 2 + (y[point] - origin[1]) ** 2 + (x[point] - origin[2]) ** 2 > square
    return beyond > 0
