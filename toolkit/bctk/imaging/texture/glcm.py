"""The grey-level co-occurrence matrix: how often two levels lie a given offset apart."""

import math
from collections.abc import Collection
from functools import lru_cache

import numpy as np

from bctk.arrays import Array, Floats, Ints
from bctk.imaging.compiled import as_int, compiled, inner
from bctk.imaging.texture.mcc import MccRoom, maximal_correlation, mcc_workspace
from bctk.imaging.texture.regions import Regions, TextureSettings, directions, flat_steps, padded
from bctk.imaging.texture.tally import add, clear, count_log_count, divide, dot, new_tally, place

_FROM_CELLS = ("JointEnergy", "JointEntropy", "MaximumProbability")
_FROM_MARGINS = (
    "Autocorrelation", "ClusterProminence", "ClusterShade", "ClusterTendency", "Contrast", "Correlation",
    "DifferenceAverage", "DifferenceEntropy", "DifferenceVariance", "Id", "Idm", "Idmn", "Idn", "Imc1", "Imc2",
    "InverseVariance", "JointAverage", "SumAverage", "SumEntropy", "SumSquares",
)  # fmt: skip
NAMES = (*_FROM_CELLS, *_FROM_MARGINS, "MCC")

# How much of the work the wanted features need.
_CELLS, _MARGINS, _EIGENVALUES = range(3)

_Workspace = tuple[Floats, Array, Floats, Floats, MccRoom]


def cooccurrence(levels: Array, n_levels: int, offsets: Ints) -> Ints:
    """Counts [direction, i − 1, j − 1] of a voxel of level i with one of level j at each (z, y, x) offset."""
    if levels.max() > n_levels or levels.min() < 0:
        raise ValueError(f"Levels must lie between 0 and {n_levels}.")
    grid = padded(levels.astype(np.uint16), np.abs(offsets).max(axis=0).tolist())
    voxels = np.flatnonzero(grid)
    counts = np.zeros((len(offsets), n_levels + 1, n_levels + 1), np.uint32)
    for step, pairs in zip(flat_steps(offsets, grid.shape).tolist(), counts, strict=True):
        first = (voxels + min(step, 0)).astype(np.uint32)
        _count_pairs(grid.reshape(-1)[max(-step, 0) :], grid.reshape(-1)[max(step, 0) :], first, pairs)
    return counts[:, 1:, 1:].astype(np.int64)


def glcm_features(counts: Ints, symmetric: bool = True) -> dict[str, float]:
    """The features of `cooccurrence` counts, averaged over the directions that have any."""
    present = np.flatnonzero(counts.any(axis=(0, 1)) | counts.any(axis=(0, 2)))
    if not len(present):
        return dict.fromkeys(NAMES, math.nan)
    top = int(present[-1]) + 1
    pairs = np.zeros((len(counts), top + 1, top + 1), np.uint32)
    pairs[:, 1:, 1:] = counts[:, :top, :top]
    features = np.zeros(len(NAMES))
    _measure_counts(pairs, symmetric, _workspace(top, top), features)
    return dict(zip(NAMES, features.tolist(), strict=True)) | ({"MCC": 1.0} if len(present) == 1 else {})


def measure(regions: Regions, settings: TextureSettings, wanted: Collection[str]) -> Floats:
    steps, top = regions.steps(settings.distances), regions.top_level
    weights = np.ones(len(steps))
    if settings.weighting not in (None, "no_weighting"):
        weights = np.exp(-(settings.lengths(directions(settings.distances, regions.axes)) ** 2))
    depth = _EIGENVALUES if "MCC" in wanted else _CELLS if set(wanted) <= set(_FROM_CELLS) else _MARGINS
    features = np.zeros((len(regions), len(NAMES)))
    _measure(
        regions.grid, regions.voxels, regions.starts, steps, weights, settings.weighting is not None,
        settings.symmetric, depth, np.zeros((top + 1, top + 1), np.uint32),
        _workspace(top, min(top, regions.values.shape[1]) if depth == _EIGENVALUES else 0), features,
    )  # fmt: skip
    if regions.is_flat:
        features[:, -1] = 1
    return features


def _workspace(top: int, distinct: int) -> _Workspace:
    """A tally, its four margins, the weights of each difference in level, and room for MCC."""
    return *new_tally(top + 1, top + 1), np.zeros((4, 2 * top + 2)), _closeness(top), mcc_workspace(top, distinct)


@lru_cache(maxsize=16)
def _closeness(top: int) -> Floats:
    """What Id, Idm, Idmn, Idn and InverseVariance make of each |i − j|."""
    gap = np.arange(top + 1.0)
    distances = [1 + gap, 1 + gap**2, 1 + (gap / top) ** 2, 1 + gap / top, np.where(gap, gap**2, np.inf)]
    closeness: Floats = 1 / np.array(distances)
    return closeness


@compiled
def _measure(
    grid: Array,
    voxels: Array,
    starts: Ints,
    steps: Ints,
    weights: Floats,
    merge: bool,
    symmetric: bool,
    depth: int,
    pairs: Array,
    workspace: _Workspace,
    features: Floats,
) -> None:
    matrix, cells = workspace[0], workspace[1]
    for region in range(len(features)):
        members = voxels[starts[region] : starts[region + 1]]
        used = filled = as_int(0)
        for direction in range(len(steps)):
            ahead, weight = grid[steps[direction] :], weights[direction]
            if weight and len(members) > pairs.size * 2 // 3:  # Plain counting is faster, once it repays a scan.
                _count_pairs(grid, ahead, members, pairs)
                filled = _tally_counts(pairs, weight, symmetric, matrix, cells, filled)
            elif weight:
                filled = _tally_voxels(grid, ahead, members, weight, symmetric, matrix, cells, filled)
            if filled and (not merge or direction == len(steps) - 1):
                _add_features(workspace, filled, symmetric, depth, features[region])
                used, filled = used + 1, as_int(0)
        divide(features[region], used)


@compiled
def _measure_counts(pairs: Array, symmetric: bool, workspace: _Workspace, features: Floats) -> None:
    matrix, cells = workspace[0], workspace[1]
    used = as_int(0)
    for direction in range(len(pairs)):
        filled = _tally_counts(pairs[direction], 1.0, symmetric, matrix, cells, as_int(0))
        if filled:
            _add_features(workspace, filled, symmetric, as_int(_EIGENVALUES), features)
            used += 1
    divide(features, used)


@compiled
def _count_pairs(grid: Array, ahead: Array, voxels: Array, pairs: Array) -> None:
    """Neighbours outside the region fall into column 0, which nothing reads."""
    for index in range(len(voxels)):
        voxel = voxels[index]
        pairs[grid[voxel], ahead[voxel]] += 1


@inner
def _tally_pair(i: int, j: int, amount: float, symmetric: bool, matrix: Floats, cells: Array, filled: int) -> int:
    """A symmetric matrix is kept as its upper triangle: a cell there also stands for its mirror image."""
    return add(matrix, cells, filled, min(i, j) if symmetric else i, max(i, j) if symmetric else j, amount)


@inner
def _tally_counts(pairs: Array, weight: float, symmetric: bool, matrix: Floats, cells: Array, filled: int) -> int:
    for i in range(1, len(pairs)):
        for j in range(1, len(pairs)):
            if pairs[i, j]:
                filled = _tally_pair(i, j, weight * pairs[i, j], symmetric, matrix, cells, filled)
                pairs[i, j] = 0
    return filled


@inner
def _tally_voxels(
    grid: Array, ahead: Array, voxels: Array, weight: float, symmetric: bool, matrix: Floats, cells: Array, filled: int
) -> int:
    for voxel in voxels:
        if ahead[voxel]:
            filled = _tally_pair(as_int(grid[voxel]), as_int(ahead[voxel]), weight, symmetric, matrix, cells, filled)
    return filled


@inner
def _add_features(workspace: _Workspace, filled: int, symmetric: bool, depth: int, features: Floats) -> None:
    """Add the tally's features to `features`, and leave it empty."""
    matrix, listed, margins, closeness, room = workspace
    cells = listed[:filled]
    total = squares = logs = largest = 0.0
    for cell in cells:
        i, j = place(cell)
        count, mirrored = matrix[i, j], 1.0 * (symmetric & (i != j))
        each = count * (1 - mirrored / 2)
        total += count
        squares += count * each
        logs += count_log_count(count) - count * mirrored
        largest = max(largest, each)
    entropy = (count_log_count(total) - logs) / total
    features[0] += squares / total / total
    features[1] += entropy
    features[2] += largest / total
    if depth >= _MARGINS:
        low, high = _add_margin_features(matrix, cells, symmetric, total, entropy, margins, closeness, features[3:])
        if depth == _EIGENVALUES:
            features[-1] += maximal_correlation(matrix, cells, symmetric, margins[0], margins[1], low, high, room)
        for margin in range(2):
            clear(margins[margin][low:high])
        clear(margins[2][2 * low : 2 * high])
        clear(margins[3][: high - low])
    for cell in cells:
        matrix[place(cell)] = 0


@inner
def _add_margin_features(
    matrix: Floats,
    cells: Array,
    symmetric: bool,
    total: float,
    entropy: float,
    margins: Floats,
    closeness: Floats,
    features: Floats,
) -> tuple[int, int]:
    """The features that follow from the distributions of i, j, i + j and |i − j|. Returns the levels' range."""
    rows, columns, sums, gaps = margins[0], margins[1], margins[2], margins[3]
    low, high, product = len(matrix), 0, 0.0
    for cell in cells:
        i, j = place(cell)
        count = matrix[i, j]
        rows[i] += count
        columns[j] += count
        sums[np.uint16(i + j)] += count
        gaps[np.uint16(max(i, j) - min(i, j))] += count
        product += count * i * j
        low, high = min(low, as_int(min(i, j))), max(high, as_int(max(i, j)) + 1)
    if symmetric:
        for level in range(low, high):
            rows[level] = columns[level] = rows[level] + columns[level]

    mean_i, variance_i, _, _, entropy_i = _summary(rows[low:high], low)
    variance_j, entropy_j = variance_i, entropy_i
    if not symmetric:
        _, variance_j, _, _, entropy_j = _summary(columns[low:high], low)
    mean_sum, tendency, shade, prominence, entropy_sum = _summary(sums[2 * low : 2 * high], 2 * low)
    mean_gap, variance_gap, _, _, entropy_gap = _summary(gaps[: high - low], as_int(0))
    information = max(entropy_i + entropy_j - entropy, 0.0)
    varies = entropy_i > 0 and entropy_j > 0
    gaps = gaps[: high - low]
    row = (
        product / total,
        prominence,
        shade,
        tendency,
        variance_gap + mean_gap**2,
        (tendency - variance_i - variance_j) / 2 / math.sqrt(variance_i * variance_j) if varies else 1.0,
        mean_gap,
        entropy_gap,
        variance_gap,
        dot(gaps, closeness[0]) / total,
        dot(gaps, closeness[1]) / total,
        dot(gaps, closeness[2]) / total,
        dot(gaps, closeness[3]) / total,
        -information / max(entropy_i, entropy_j) if varies else 0.0,
        math.sqrt(1 - math.exp(-2 * information)) if varies else 0.0,
        dot(gaps, closeness[4]) / total,
        mean_i,
        mean_sum,
        entropy_sum,
        variance_i,
    )
    for index in range(len(row)):
        features[index] += row[index]
    return low, high


@inner
def _summary(counts: Floats, first: int) -> tuple[float, float, float, float, float]:
    """The mean, central moments 2 to 4, and entropy of the values `first`, `first` + 1, ... with these counts."""
    total = mean = logs = second = third = fourth = 0.0
    for index in range(len(counts)):
        total += counts[index]
        mean += counts[index] * index
        logs += count_log_count(counts[index])
    mean /= total
    for index in range(len(counts)):
        gap = index - mean
        square = counts[index] * gap * gap
        second += square
        third += square * gap
        fourth += square * gap * gap
    return first + mean, second / total, third / total, fourth / total, (count_log_count(total) - logs) / total
