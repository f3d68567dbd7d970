"""Region growing from a radiologist's measurement line."""

import numpy as np
from pydantic import Field

from bctk.arrays import Bools, Floats, Ints
from bctk.imaging.growing import GrowingRule
from bctk.plugin import BctError, Lesion, Options, Segmenter, Volume


class LineGrowOptions(GrowingRule, Options):
    tolerance: float = Field(default=0.5, gt=0)
    """How far from the region's mean a voxel may be, in SDs of the square around the line."""
    max_growth: float = Field(default=2, ge=1, le=10)
    """Stop when the region's diagonal in the line's slice reaches this many times the line's length."""
    min_slice_voxels: int = Field(default=6, ge=1)
    """Leave out the slices at either end that have fewer voxels than this."""


class LineGrow(Segmenter):
    """Region growing from a measurement line.

    The seed is the bright point nearest the middle of the sheet's `line`. Each round adds every neighbour whose
    value is near enough the region's, until none is left or the region is twice as long as the line.
    """

    options: LineGrowOptions
    packages = ("scipy",)

    def segment(self, lesion: Lesion) -> Volume:
        grid, options = lesion.series().grid, self.options
        ends, spacing = lesion.line_points[[0, -1]], np.array(grid.spacing[::-1])
        length = float(np.linalg.norm((ends[1] - ends[0]) * spacing))
        # The slice is across the axis on which the line does not move: the thickest, if there are two.
        across = int(np.lexsort((-spacing, np.array(grid.array.shape) > 1, np.ptp(ends, axis=0)))[0])
        region = _around(ends.mean(axis=0), options.max_growth * length / spacing)
        signal = options.signal(lesion, region)

        points = lesion.line_points - [part.start for part in region]
        middle = points[[0, -1]].mean(axis=0)
        values = signal[tuple(points.T)]
        bright = points[values >= np.percentile(values, 75)]
        seed = bright[np.linalg.norm((bright - middle) * spacing, axis=1).argmin()]

        square = _around(middle, np.where(np.arange(3) == across, 0, length / 2 / spacing))
        grown, stopped = self._grow(signal, seed, options.tolerance * signal[square].std(), across, spacing, length)
        if stopped:
            lesion.note(f"Growth was stopped at {options.max_growth:g} times the line's length: contrast is low.")
        slices = np.moveaxis(grown, across, 0)
        kept = np.flatnonzero(slices.sum(axis=(1, 2)) >= options.min_slice_voxels)
        if not kept.size:
            raise BctError("Nothing grew from the line. Check it, or try a larger --tolerance or --smooth-mm.")
        slices[: kept[0]] = slices[kept[-1] + 1 :] = False
        return options.as_mask(lesion, region, grown)

    def _grow(
        self, signal: Floats, seed: Ints, tolerance: float, across: int, spacing: Floats, length: float
    ) -> tuple[Bools, bool]:
        """The region, and whether it was stopped for its size."""
        padded = np.pad(signal, 1, constant_values=np.nan)
        values, grown, seen = padded.ravel(), np.zeros(padded.size, bool), np.zeros(padded.size, bool)
        steps = (np.indices((3, 3, 3)).reshape(3, -1).T - 1) @ [padded[0].size, padded.shape[2], 1]
        added = np.array([np.ravel_multi_index(tuple(seed + 1), padded.shape)])
        boundary, total, count = added[:0], 0.0, 0
        seen[added], low, high, stopped = True, seed + 1, seed + 1, False
        while added.size and not stopped:
            grown[added] = True
            total, count = total + values[added].sum(dtype=float), count + added.size
            places = np.transpose(np.unravel_index(added, padded.shape))
            in_slice = np.vstack([low, high, places[places[:, across] == seed[across] + 1]])
            low, high = in_slice.min(axis=0), in_slice.max(axis=0)
            stopped = bool(np.linalg.norm((high - low) * spacing) >= self.options.max_growth * length)
            neighbours = (added[:, None] + steps).ravel()
            fresh = np.unique(neighbours[~seen[neighbours]])
            seen[fresh] = True
            boundary = np.concatenate([boundary, fresh])
            near = np.abs(values[boundary] - total / count) <= tolerance
            added, boundary = boundary[near], boundary[~near]
        return grown.reshape(padded.shape)[1:-1, 1:-1, 1:-1], stopped

    def method(self) -> str:
        options = self.options
        return (
            f"Lesions were segmented on {options.describe_signal()}, by region growing from the point nearest the "
            "middle of the radiologist's measurement line whose value was in the line's upper quartile. Neighbours "
            f"were added if within {options.tolerance:g} SD of the "
            f"region's mean, until none was left or the region's diagonal reached {options.max_growth:g} times the "
            f"line's length. End slices with fewer than {options.min_slice_voxels} voxels were removed."
        )


def _around(centre: Floats, reach: Floats) -> tuple[slice, slice, slice]:
    low, high = np.maximum(centre - reach, 0).round().astype(int), (centre + reach).round().astype(int) + 1
    z, y, x = map(slice, low.tolist(), high.tolist())
    return z, y, x
