"""Dependence (GLDM) and grey-tone difference (NGTDM): each voxel against all its neighbours.

Neighbours are compared a stretch of the grid at a time, which the processor does with vector instructions.
"""

from collections.abc import Collection

import numpy as np

from bctk.arrays import Array, Floats, Ints
from bctk.imaging.compiled import as_int, compiled, inner, inner_sum
from bctk.imaging.texture.regions import Regions, TextureSettings
from bctk.imaging.texture.sizes import FORMULAS, SizeTally, add_size_features, size_tally
from bctk.imaging.texture.tally import add, clear, count_levels

TONE_NAMES = ("Busyness", "Coarseness", "Complexity", "Contrast", "Strength")
_STRETCH = 1024


def measure_dependence(regions: Regions, settings: TextureSettings, wanted: Collection[str]) -> Floats:
    steps, features = regions.steps(settings.distances), np.zeros((len(regions), FORMULAS))
    _measure_dependence(
        regions.grid, regions.voxels, regions.starts, steps, min(settings.dependence_tolerance, regions.top_level),
        np.empty(_STRETCH, np.uint16), size_tally(regions.top_level, 2 * len(steps) + 2), features,
    )  # fmt: skip
    return features


def measure_tone(regions: Regions, settings: TextureSettings, wanted: Collection[str]) -> Floats:
    features, rows = np.empty((len(regions), len(TONE_NAMES))), regions.top_level + 1
    _measure_tone(
        regions.grid, regions.voxels, regions.starts, regions.steps(settings.distances),
        np.empty(_STRETCH, np.uint32), np.empty(_STRETCH, np.uint16), np.zeros(rows, np.uint32), np.zeros((4, rows)),
        features,
    )  # fmt: skip
    return features


@compiled
def _measure_dependence(
    grid: Array,
    voxels: Array,
    starts: Ints,
    steps: Ints,
    tolerance: int,
    alike: Array,
    tally: SizeTally,
    features: Floats,
) -> None:
    matrix, cells = tally[0], tally[1]
    first = stop = 0
    for region in range(len(features)):
        filled = as_int(0)
        for voxel in voxels[starts[region] : starts[region + 1]]:
            if voxel >= stop:
                first, stop = as_int(voxel), min(voxel + _STRETCH, voxels[-1] + 1)
                _count_alike(grid, first, steps, tolerance, alike[: stop - first])
            filled = add(matrix, cells, filled, as_int(grid[voxel]), alike[np.uint64(voxel - first)] + 1, 1.0)
        add_size_features(tally, filled, features[region])


@inner
def _count_alike(grid: Array, first: int, steps: Ints, tolerance: int, alike: Array) -> None:
    clear(alike)
    here, most = grid[first:], np.uint16(tolerance)
    for step in steps:
        ahead, behind = grid[first + step :], grid[first - step :]
        for index in range(len(alike)):
            alike[index] += _depends(here[index], ahead[index], most) + _depends(here[index], behind[index], most)


@inner
def _depends(level: int, other: int, tolerance: np.uint16) -> np.uint16:
    return np.uint16((other != 0) & (np.uint16(max(level, other) - min(level, other)) <= tolerance))


@compiled
def _measure_tone(
    grid: Array,
    voxels: Array,
    starts: Ints,
    steps: Ints,
    sums: Array,
    neighbours: Array,
    histogram: Array,
    room: Floats,
    features: Floats,
) -> None:
    gaps, levels, shares, present_gaps = room[0], room[1], room[2], room[3]
    first = stop = 0
    for region in range(len(features)):
        members = voxels[starts[region] : starts[region + 1]]
        for voxel in members:
            if voxel >= stop:
                first, stop = as_int(voxel), min(voxel + _STRETCH, voxels[-1] + 1)
                _sum_neighbours(grid, first, steps, sums[: stop - first], neighbours[: stop - first])
            index = np.uint64(voxel - first)
            if neighbours[index]:
                gaps[grid[voxel]] += abs(grid[voxel] - sums[index] / neighbours[index])
        low, high = count_levels(grid, members, histogram)
        present = 0
        for level in range(low, high):
            if histogram[level]:
                levels[present], shares[present] = level, histogram[level] / len(members)
                present_gaps[present] = gaps[level]
                histogram[level] = gaps[level] = 0
                present += 1
        row = _tone_features(levels[:present], shares, present_gaps, len(members))
        for feature in range(len(row)):
            features[region, feature] = row[feature]


@inner
def _sum_neighbours(grid: Array, first: int, steps: Ints, sums: Array, neighbours: Array) -> None:
    clear(sums)
    clear(neighbours)
    for step in steps:
        ahead, behind = grid[first + step :], grid[first - step :]
        for index in range(len(sums)):
            sums[index] += ahead[index] + behind[index]
            neighbours[index] += np.uint16(ahead[index] != 0) + np.uint16(behind[index] != 0)


@inner_sum
def _tone_features(levels: Floats, shares: Floats, gaps: Floats, voxels: int) -> tuple[float, ...]:
    """From each present level's share p of the voxels and their summed gaps s to their neighbours' mean."""
    present = len(levels)
    all_gaps = weighted_gaps = imbalance = complexity = contrast = strength = 0.0
    for a in range(present):
        i, p, s = levels[a], shares[a], gaps[a]
        all_gaps += s
        weighted_gaps += p * s
        for b in range(present):
            j, q = levels[b], shares[b]
            imbalance += abs(i * p - j * q)
            complexity += abs(i - j) * (p * s + q * gaps[b]) / (p + q)
            contrast += p * q * (i - j) ** 2
            strength += (p + q) * (i - j) ** 2
    return (
        weighted_gaps / imbalance if imbalance * voxels > 0.5 else 0.0,  # It is a multiple of 1 / voxels.
        1 / weighted_gaps if weighted_gaps else 1e6,
        complexity / voxels,
        contrast * all_gaps / voxels / (present * (present - 1)) if present > 1 else 0.0,
        strength / all_gaps if all_gaps else 0.0,
    )
