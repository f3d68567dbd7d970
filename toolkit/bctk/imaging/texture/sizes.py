"""The formulas that the run-length, size-zone and dependence matrices share.

Each counts things by grey level i and by a size j: a run's length, a zone's voxels, or a voxel's dependence.
"""

import numpy as np

from bctk.arrays import Array, Floats
from bctk.imaging.compiled import inner
from bctk.imaging.texture.tally import count_log_count, new_tally, place

# The formulas in the order computed, under their names in GLRLM, GLSZM and GLDM.
_NAMES = (
    ("ShortRunEmphasis", "SmallAreaEmphasis", "SmallDependenceEmphasis"),
    ("LongRunEmphasis", "LargeAreaEmphasis", "LargeDependenceEmphasis"),
    ("LowGrayLevelRunEmphasis", "LowGrayLevelZoneEmphasis", "LowGrayLevelEmphasis"),
    ("HighGrayLevelRunEmphasis", "HighGrayLevelZoneEmphasis", "HighGrayLevelEmphasis"),
    ("ShortRunLowGrayLevelEmphasis", "SmallAreaLowGrayLevelEmphasis", "SmallDependenceLowGrayLevelEmphasis"),
    ("ShortRunHighGrayLevelEmphasis", "SmallAreaHighGrayLevelEmphasis", "SmallDependenceHighGrayLevelEmphasis"),
    ("LongRunLowGrayLevelEmphasis", "LargeAreaLowGrayLevelEmphasis", "LargeDependenceLowGrayLevelEmphasis"),
    ("LongRunHighGrayLevelEmphasis", "LargeAreaHighGrayLevelEmphasis", "LargeDependenceHighGrayLevelEmphasis"),
    ("GrayLevelVariance", "GrayLevelVariance", "GrayLevelVariance"),
    ("RunVariance", "ZoneVariance", "DependenceVariance"),
    ("RunEntropy", "ZoneEntropy", "DependenceEntropy"),
    ("GrayLevelNonUniformity", "GrayLevelNonUniformity", "GrayLevelNonUniformity"),
    ("RunLengthNonUniformity", "SizeZoneNonUniformity", "DependenceNonUniformity"),
    ("RunLengthNonUniformityNormalized", "SizeZoneNonUniformityNormalized", "DependenceNonUniformityNormalized"),
    ("GrayLevelNonUniformityNormalized", "GrayLevelNonUniformityNormalized", ""),
    ("RunPercentage", "ZonePercentage", ""),
)
FORMULAS = len(_NAMES)
RUN_NAMES, ZONE_NAMES, DEPENDENCE_NAMES = (tuple(filter(None, names)) for names in zip(*_NAMES, strict=True))

SizeTally = tuple[Floats, Array, Floats, Floats, Floats]


def size_tally(top_level: int, columns: int) -> SizeTally:
    """A tally, the size that each of its columns stands for, and its two margins."""
    return *new_tally(top_level + 1, columns), np.arange(float(columns)), np.zeros(top_level + 1), np.zeros(columns)


@inner
def add_size_features(tally: SizeTally, filled: int, features: Floats) -> None:
    """Add one matrix's features to `features`, and leave the tally empty."""
    matrix, cells, sizes, by_level, by_size = tally
    total = levels = voxels = logs = 0.0
    for cell in cells[:filled]:
        level, column = place(cell)
        count = matrix[level, column]
        by_level[level] += count
        by_size[column] += count
        total += count
        levels += count * level
        voxels += count * sizes[column]
        logs += count_log_count(count)

    small = large = low = high = small_low = small_high = large_low = large_high = 0.0
    level_spread = size_spread = level_squares = size_squares = 0.0
    mean_level, mean_size = levels / total, voxels / total
    for cell in cells[:filled]:
        level, column = place(cell)
        count, i2, j2 = matrix[level, column], float(level) ** 2, sizes[column] ** 2
        per_i2, per_j2 = count / i2, count / j2
        small += per_j2
        large += count * j2
        low += per_i2
        high += count * i2
        small_low += per_i2 / j2
        small_high += per_j2 * i2
        large_low += per_i2 * j2
        large_high += count * i2 * j2
        level_spread += count * (level - mean_level) ** 2
        size_spread += count * (sizes[column] - mean_size) ** 2
        level_squares += by_level[level] ** 2
        size_squares += by_size[column] ** 2
        matrix[level, column] = by_level[level] = by_size[column] = 0

    sums = (
        small, large, low, high, small_low, small_high, large_low, large_high, level_spread, size_spread,
        count_log_count(total) - logs, level_squares, size_squares, size_squares / total, level_squares / total,
        total / mean_size,
    )  # fmt: skip
    for index in range(len(sums)):
        features[index] += sums[index] / total
