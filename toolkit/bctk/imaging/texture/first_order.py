"""First-order statistics: the distribution of intensities, wherever they lie."""

import math
from collections.abc import Collection

import numpy as np

from bctk.arrays import Array, Floats, Ints
from bctk.imaging.compiled import compiled, inner, inner_sum
from bctk.imaging.texture.regions import Regions, TextureSettings, whole_region
from bctk.imaging.texture.tally import count_levels, count_log_count

NAMES = (
    "10Percentile", "90Percentile", "Energy", "Entropy", "InterquartileRange", "Kurtosis", "Maximum",
    "MeanAbsoluteDeviation", "Mean", "Median", "Minimum", "Range", "RobustMeanAbsoluteDeviation",
    "RootMeanSquared", "Skewness", "TotalEnergy", "Uniformity", "Variance", "StandardDeviation",
)  # fmt: skip


def first_order_features(values: Array, levels: Array, voxel_volume: float = 1.0) -> dict[str, float]:
    """The statistics of any set of values. Their `levels` give Entropy and Uniformity."""
    settings = TextureSettings(axes=(), spacing=(voxel_volume, 1.0, 1.0))
    region = whole_region(np.ones((1, 1, values.size), bool), values.reshape(-1), levels.reshape(-1), settings)
    return dict(zip(NAMES, measure(region, settings, NAMES)[0].tolist(), strict=True))


def measure(regions: Regions, settings: TextureSettings, wanted: Collection[str]) -> Floats:
    features = np.empty((len(regions), len(NAMES)))
    ordered = np.sort(regions.values, axis=1).astype(np.float64, copy=False)
    histogram = np.zeros(regions.top_level + 1, np.uint32)
    shift, volume = float(settings.intensity_shift), float(math.prod(settings.spacing))
    _measure(regions.grid, regions.voxels, regions.starts, ordered, shift, volume, histogram, features)
    return features


@compiled
def _measure(
    grid: Array,
    voxels: Array,
    starts: Ints,
    ordered: Floats,
    shift: float,
    voxel_volume: float,
    histogram: Array,
    features: Floats,
) -> None:
    for region in range(len(features)):
        count = starts[region + 1] - starts[region]
        values = ordered[region][:count]
        low, high = count_levels(grid, voxels[starts[region] : starts[region + 1]], histogram)
        entropy, uniformity = count_log_count(float(count)), 0.0
        for level in range(low, high):
            entropy -= count_log_count(float(histogram[level]))
            uniformity += float(histogram[level]) ** 2
            histogram[level] = 0

        mean, deviation, variance, third, fourth = _moments(values)
        energy = count * (variance + (mean + shift) ** 2)
        tenth, ninetieth = _quantile(values, 0.1), _quantile(values, 0.9)
        first, stop = _span(values, tenth, ninetieth)
        row = (
            tenth,
            ninetieth,
            energy,
            entropy / count,
            _quantile(values, 0.75) - _quantile(values, 0.25),
            fourth / variance**2 if variance else 0.0,
            values[-1],
            deviation,
            mean,
            _quantile(values, 0.5),
            values[0],
            values[-1] - values[0],
            _moments(values[first:stop])[1],
            math.sqrt(energy / count),
            third / (variance * math.sqrt(variance)) if variance else 0.0,
            energy * voxel_volume,
            uniformity / count / count,
            variance,
            math.sqrt(variance),
        )
        for index in range(len(row)):
            features[region, index] = row[index]


@inner_sum
def _moments(values: Floats) -> tuple[float, float, float, float, float]:
    """The mean, the mean absolute deviation, and central moments 2 to 4, of ordered values."""
    count = len(values)
    total = absolute = second = third = fourth = 0.0
    for index in range(count):
        total += values[index]
    # A sum's rounding must not give a constant region a spread.
    mean = values[0] if count and values[0] == values[-1] else total / count
    for index in range(count):
        gap = values[index] - mean
        absolute += abs(gap)
        second += gap * gap
        third += gap * gap * gap
        fourth += gap * gap * gap * gap
    return mean, absolute / count, second / count, third / count, fourth / count


@inner
def _quantile(ordered: Floats, share: float) -> float:
    position = (len(ordered) - 1) * share
    below = int(position)
    low, high, part = ordered[below], ordered[min(below + 1, len(ordered) - 1)], position - below
    return float(low + (high - low) * part if part < 0.5 else high - (high - low) * (1 - part))


@inner
def _span(ordered: Floats, low: float, high: float) -> tuple[int, int]:
    first, stop = 0, len(ordered)
    while ordered[first] < low:
        first += 1
    while ordered[stop - 1] > high:
        stop -= 1
    return first, stop
