"""The triangles that marching cubes draws in each of its 256 cases, derived from three rules.

Bit 4z + 2y + x of a case says whether corner (z, y, x) of the cube is inside. The rules give the same
surface as the classic table that pyradiomics uses:

1. On each face, a segment cuts off every stretch of inside corners. The segments join into loops.
2. A loop becomes the largest fan of triangles that has no spoke lying in a face; but a loop of
   seven takes the smallest, which is the symmetric one.
3. A case with corner (1, 1, 0) inside is its complement, turned inside out.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from bctk.arrays import Floats

_Point = tuple[float, ...]
_MOST_TRIANGLES = 5
_COMPLEMENTED = 1 << 6


@cache
def case_geometry() -> tuple[Floats, Floats]:
    """For a unit cube at the origin: each case's triangles as area vectors, and the signed volume under them."""
    triangles = np.zeros((256, _MOST_TRIANGLES, 3, 3))
    for case in range(256):
        if not case & _COMPLEMENTED:
            for index, triangle in enumerate(one for loop in _loops(case) for one in _fan(loop)):
                triangles[case, index], triangles[255 - case, index] = triangle, triangle[::-1]
    a, b, c = np.moveaxis(triangles, 2, 0)
    areas = np.cross(b - a, c - a) / 2
    return areas, (a * areas).sum(axis=(1, 2)) / 3


def _faces() -> Iterator[list[int]]:
    """Each face's corners, anticlockwise as seen from outside."""
    for axis in range(3):
        far, u, v = (4 >> (axis + turn) % 3 for turn in range(3))
        yield [0, v, u + v, u]
        yield [far, far + u, far + u + v, far + v]


@cache
def _midpoint(corner: int, other: int) -> _Point:
    return tuple(((corner >> bit & 1) + (other >> bit & 1)) / 2 for bit in (2, 1, 0))


def _loops(case: int) -> Iterator[list[_Point]]:
    following = {}
    for face in _faces():
        inside = [case >> corner & 1 for corner in face]
        for first in range(4):
            if inside[first] and not inside[first - 1]:
                after = next(turn % 4 for turn in range(first, first + 4) if not inside[turn % 4])
                following[_midpoint(face[first - 1], face[first])] = _midpoint(face[after - 1], face[after])
    while following:
        loop = [min(following)]
        while (point := following.pop(loop[-1])) != loop[0]:
            loop.append(point)
        yield loop


def _fan(loop: list[_Point]) -> list[tuple[_Point, _Point, _Point]]:
    fans = []
    for start, hub in enumerate(loop):
        rim = loop[start + 1 :] + loop[:start]
        if not any(mine == theirs != 0.5 for end in rim[1:-1] for mine, theirs in zip(hub, end, strict=True)):
            fans.append([(hub, rim[index], rim[index + 1]) for index in range(len(rim) - 1)])
    choose = min if len(loop) == 7 else max
    return choose(fans, key=lambda fan: sum(_double_area(*triangle) for triangle in fan))


def _double_area(a: _Point, b: _Point, c: _Point) -> float:
    u, v = [q - p for p, q in zip(a, b, strict=True)], [q - p for p, q in zip(a, c, strict=True)]
    return float(sum((u[axis - 2] * v[axis - 1] - u[axis - 1] * v[axis - 2]) ** 2 for axis in range(3)) ** 0.5)
