"""Runs (GLRLM) and zones (GLSZM): connected voxels of one grey level.

Both are built from the links between equal neighbours, which are a small share of all pairs.
"""

import math
from collections.abc import Collection

import numpy as np

from bctk.arrays import Array, Floats, Ints
from bctk.imaging.compiled import as_bool, as_int, compiled, inner
from bctk.imaging.texture.links import OVERRUN, find_links
from bctk.imaging.texture.regions import Regions, TextureSettings, directions
from bctk.imaging.texture.sizes import FORMULAS, SizeTally, add_size_features, size_tally
from bctk.imaging.texture.tally import add, clear, count_levels, divide

_STRETCH = 8192  # Zones grow through the grid a stretch at a time, which keeps their trees in the processor's cache.


def measure_runs(regions: Regions, settings: TextureSettings, wanted: Collection[str]) -> Floats:
    offsets, rows, columns = directions((1,), regions.axes), regions.top_level + 1, max(regions.block_shape) + 2
    weights = np.ones(len(offsets)) if settings.weighting in (None, "no_weighting") else settings.lengths(offsets)
    features = np.zeros((len(regions), FORMULAS))
    _measure_runs(
        regions.grid, regions.voxels, regions.starts, regions.steps(), offsets, regions.block_shape, weights,
        settings.weighting is not None, _room_for_links(regions), np.zeros(len(regions.grid), np.uint16),
        np.zeros((columns, rows), np.uint32), size_tally(regions.top_level, columns), features,
    )  # fmt: skip
    return features


def measure_zones(regions: Regions, settings: TextureSettings, wanted: Collection[str]) -> Floats:
    most = regions.values.shape[1]
    distinct_sizes = math.isqrt(2 * most) + 2  # Zones of k different sizes hold at least k (k + 1) / 2 voxels.
    features = np.zeros((len(regions), FORMULAS))
    _measure_zones(
        regions.grid, regions.voxels, regions.starts, regions.steps(), _room_for_links(regions),
        _room_for_links(regions), np.empty(len(regions.grid), np.uint32), np.zeros(most + 1, np.uint16),
        size_tally(regions.top_level, distinct_sizes), features,
    )  # fmt: skip
    return features


def _room_for_links(regions: Regions) -> Array:
    return np.empty(regions.values.shape[1] + OVERRUN, np.uint32)


@compiled
def _measure_runs(
    grid: Array,
    voxels: Array,
    starts: Ints,
    steps: Ints,
    offsets: Ints,
    block_shape: tuple[int, ...],
    weights: Floats,
    merge: bool,
    links: Array,
    behind: Array,
    reaching: Array,
    tally: SizeTally,
    features: Floats,
) -> None:
    """`reaching[n, level]` counts voxels with n others of their run `behind` them, and so runs longer than n.

    Row 0 holds all voxels, whatever the direction; those that start a run are what the other rows leave.
    """
    for region in range(len(features)):
        members = voxels[starts[region] : starts[region + 1]]
        low, high = count_levels(grid, members, reaching[0])
        used = filled = as_int(0)
        for direction in range(len(steps)):
            step = steps[direction]
            found = find_links(grid, as_int(members[0]), as_int(members[-1]), step, as_bool(False), links)
            if found or _shares_a_line(grid, members, step, offsets[direction], block_shape):
                _follow_runs(grid, step, links[:found], behind, reaching)
                filled = _tally_runs(reaching, low, high, weights[direction], tally[0], tally[1], filled)
            if filled and (not merge or direction == len(steps) - 1):
                add_size_features(tally, filled, features[region])
                used, filled = used + 1, as_int(0)
        clear(reaching[0][low:high])
        divide(features[region], used)


@inner
def _follow_runs(grid: Array, step: int, links: Array, behind: Array, reaching: Array) -> None:
    ahead = behind[step:]
    for voxel in links:
        length = np.uint16(behind[voxel] + 1)
        ahead[voxel] = length
        reaching[length, grid[voxel]] += 1
    for voxel in links:
        ahead[voxel] = 0


@inner
def _tally_runs(reaching: Array, low: int, high: int, weight: float, matrix: Floats, cells: Array, filled: int) -> int:
    for level in range(low, high):
        length, at_least = 1, as_int(reaching[0, level])
        while reaching[length, level]:
            length, at_least = length + 1, at_least - reaching[length, level]
        length = 1
        while at_least:
            longer = as_int(reaching[length, level])
            reaching[length, level] = 0
            if at_least > longer:
                filled = add(matrix, cells, filled, level, length, weight * (at_least - longer))
            length, at_least = length + 1, longer
    return filled


@inner
def _shares_a_line(grid: Array, voxels: Array, step: int, offset: Ints, shape: tuple[int, ...]) -> bool:
    """Whether any line in this direction meets two voxels. pyradiomics leaves out the other directions."""
    for voxel in voxels:
        if grid[voxel + step]:
            return True
    for voxel in voxels:
        z, y, x = voxel // (shape[1] * shape[2]) % shape[0], voxel // shape[2] % shape[1], voxel % shape[2]
        position = as_int(voxel)
        while True:
            z, y, x, position = z + offset[0], y + offset[1], x + offset[2], position + step
            if not (0 <= z < shape[0] and 0 <= y < shape[1] and 0 <= x < shape[2]):
                break
            if grid[position]:
                return True
    return False


@compiled
def _measure_zones(
    grid: Array,
    voxels: Array,
    starts: Ints,
    steps: Ints,
    links: Array,
    partners: Array,
    parent: Array,
    column_of_size: Array,
    tally: SizeTally,
    features: Floats,
) -> None:
    matrix, cells, sizes, _, _ = tally
    for region in range(len(features)):
        members = voxels[starts[region] : starts[region + 1]]
        for voxel in members:
            parent[voxel] = voxel
        for first in range(members[0], members[-1] + 1, _STRETCH):
            for step in steps:
                # Once rows are joined, one link between two of their runs is as good as all.
                rows_joined = steps[0] == 1 and step != 1
                found = find_links(grid, first, min(first + _STRETCH - 1, members[-1]), step, rows_joined, links)
                _join(parent, links[:found], step, partners)
        columns = filled = as_int(0)
        for zone in range(_size_zones(parent, members, links, partners)):
            root, size = links[zone], partners[zone]
            if not column_of_size[size]:
                columns += 1
                column_of_size[size], sizes[columns] = columns, size
            filled = add(matrix, cells, filled, as_int(grid[root]), as_int(column_of_size[size]), 1.0)
        for column in range(1, columns + 1):
            column_of_size[int(sizes[column])] = 0
        add_size_features(tally, filled, features[region])


@inner
def _join(parent: Array, links: Array, step: int, partners: Array) -> None:
    """Rem's union-find, in which a voxel's parent never comes after it.

    Every pair takes one step up its trees in each round, and leaves the list once it is joined. Finishing one
    pair at a time would be the same work, but with branches that the processor cannot predict.
    """
    waiting = len(links)
    for index in range(waiting):
        partners[index] = links[index] + step
    while waiting:
        kept = 0
        for index in range(waiting):
            first, second = links[index], partners[index]
            above_first, above_second = parent[first], parent[second]
            lower, higher = min(above_first, above_second), max(above_first, above_second)
            parent[first] = parent[second] = lower
            links[np.uint64(kept)], partners[np.uint64(kept)] = lower, higher
            kept += (lower != higher) & (higher != first) & (higher != second)
        waiting = kept


@inner
def _size_zones(parent: Array, voxels: Array, roots: Array, zone_sizes: Array) -> int:
    """List each zone's first voxel and its size. Returns the number of zones."""
    zones = 0
    for voxel in voxels:
        # Earlier voxels hold their zone's number by now, in place of a parent.
        above, following = parent[voxel], np.uint64(zones)
        roots[following], zone_sizes[following], parent[voxel] = voxel, 0, zones
        zone = parent[above]
        parent[voxel] = zone
        zone_sizes[zone] += 1
        zones += above == voxel
    return zones
