"""A matrix that lists its filled cells, so that reading and clearing it cost only what was counted.

That is what lets one formula serve both a large lesion and a window of 27 voxels.
"""

import math

import numpy as np

from bctk.arrays import Array, Floats
from bctk.imaging.compiled import inner, inner_sum

_SMALL_COUNTS = np.array([count * math.log2(max(count, 1)) for count in range(1024)])


def new_tally(rows: int, columns: int) -> tuple[Floats, Array]:
    """The matrix, and room for the list of its cells."""
    return np.zeros((rows, columns)), np.empty(rows * columns + 1, np.uint32)


@inner
def add(matrix: Floats, cells: Array, filled: int, row: int, column: int, amount: float) -> int:
    """Add a positive amount to a cell. Returns the new number of filled cells."""
    i, j = np.uint32(row), np.uint32(column)
    before = matrix[i, j]
    matrix[i, j] = before + amount
    cells[np.uint64(filled)] = (i << 16) | j
    return filled + (1 if before == 0 else 0)


@inner
def place(cell: int) -> tuple[np.uint16, np.uint16]:
    """The row and column of a listed cell."""
    return np.uint16(cell >> 16), np.uint16(cell & 0xFFFF)


@inner
def count_log_count(count: float) -> float:
    """c log2 c. The entropy of counts is (T log2 T − Σ c log2 c) / T, where T is their total."""
    whole = np.uint64(count)
    if whole < len(_SMALL_COUNTS) and whole == count:
        return float(_SMALL_COUNTS[whole])
    return count * math.log2(count)


@inner
def clear(array: Array) -> None:
    for index in range(len(array)):
        array[index] = 0


@inner
def divide(features: Floats, count: int) -> None:
    """Turn sums over directions into means; NaN if no direction had anything to count."""
    for index in range(len(features)):
        features[index] /= count


@inner
def count_levels(grid: Array, voxels: Array, histogram: Array) -> tuple[int, int]:
    """Add the voxels to a histogram. Returns their lowest level, and one more than their highest."""
    low, high = len(histogram), 0
    for voxel in voxels:
        level = grid[voxel]
        histogram[level] += 1
        low, high = min(low, level), max(high, level)
    return low, high + 1


@inner_sum
def dot(first: Floats, second: Floats) -> float:
    """Over the length of `first`."""
    total = 0.0
    for index in range(len(first)):
        total += first[index] * second[index]
    return total
