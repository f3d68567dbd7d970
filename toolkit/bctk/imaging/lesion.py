"""What a case extractor or segmenter is given: one lesion in one exam."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from bctk.arrays import Ints
from bctk.errors import BctError
from bctk.imaging.volume import Region, Series, Volume

Corners = tuple[float, float, float, float, float, float]


@dataclass(frozen=True, eq=False)
class Lesion:
    """Images and masks, keyed by their case-sheet column. Those from files are read on first use.

    `sequences` has `image` and any `image_<name>`. `masks` has `mask` and any `mask_<name>`, as boolean
    volumes on the grid of `image`. `box` and `line` are x0 y0 z0 x1 y1 z1 in voxels, both ends included.
    """

    sequences: Mapping[str, Series]
    masks: Mapping[str, Volume] = field(default_factory=dict)
    box: Corners | None = None
    line: Corners | None = None
    t10_s: float | Volume | None = None
    notes: list[str] = field(default_factory=list)
    lacks: tuple[str, ...] = ()
    """The sequences that other cases of the cohort have and this one does not."""

    def note(self, text: str) -> None:
        """Record, with this case's result, something that was done to it or found in it."""
        if text not in self.notes:
            self.notes.append(text)

    @property
    def mask(self) -> Volume:
        """The lesion's voxels; never empty."""
        if "mask" not in self.masks:
            raise BctError("The case has no mask. Fill the sheet's `mask` column, or run `bct segment`.")
        return self.masks["mask"]

    @property
    def box_region(self) -> Region:
        """The slices of the image that `box` covers."""
        if self.box is None:
            raise BctError("The case has no box. Fill the sheet's `box` column, or give `bct scan` a --boxes table.")
        corners = np.reshape(self.box, (2, 3)).round().astype(int)[:, ::-1]
        low, high, shape = corners.min(axis=0), corners.max(axis=0), self.series().grid.array.shape
        # One past the end is what counting from 1 gives; any further, and the box belongs to another image.
        if (low < 0).any() or (low >= shape).any() or (high > shape).any():
            raise BctError(
                f"The box {' '.join(f'{value:g}' for value in self.box)} does not fit in the image of "
                f"{'×'.join(map(str, shape[::-1]))} voxels. Write x0 y0 z0 x1 y1 z1 as voxel indices counted from 0."
            )
        z, y, x = map(slice, low.tolist(), np.minimum(high + 1, shape).tolist())
        return z, y, x

    @property
    def line_points(self) -> Ints:
        """The voxels along `line`, from end to end, each as z, y, x."""
        if self.line is None:
            raise BctError("The case has no line. Fill the sheet's `line` column with x0 y0 z0 x1 y1 z1.")
        ends, shape = np.reshape(self.line, (2, 3))[:, ::-1].round(), self.series().grid.array.shape
        if (ends < 0).any() or (ends >= shape).any() or (ends[0] == ends[1]).all():
            raise BctError(
                f"The line {' '.join(f'{value:g}' for value in self.line)} needs two different ends inside the image "
                f"of {'×'.join(map(str, shape[::-1]))} voxels. Write x0 y0 z0 x1 y1 z1 as voxel indices counted from 0."
            )
        return np.linspace(ends[0], ends[1], int(np.ptp(ends, axis=0).max()) + 1).round().astype(int)

    def series(self, name: str = "image") -> Series:
        """A sequence by its column, with or without the `image_` prefix."""
        column = name if name.startswith("image") else f"image_{name}"
        if column not in self.sequences:
            raise BctError(f"The case has no `{column}`; it has {', '.join(self.sequences)}.")
        return self.sequences[column]

    def image(self, phase: str = "auto", sequence: str = "image") -> Volume:
        """One volume: `auto` (the first after contrast, or the only one), `2`, or a subtraction, `2-0`."""
        series = self.series(sequence)
        phases = series.phases
        if phase == "auto":
            return phases[series.first_post_contrast]
        numbers = [int(part) for part in phase.split("-")] if re.fullmatch(r"\d+(-\d+)?", phase) else []
        if not numbers or max(numbers) >= len(phases):
            raise BctError(
                f"There is no phase {phase!r}. Use auto, a number from 0 to {len(phases) - 1}, "
                "or a subtraction such as 1-0."
            )
        chosen = phases[numbers[0]]
        if len(numbers) == 1:
            return chosen
        return chosen.with_array(np.subtract(chosen.array, phases[numbers[1]].array, dtype=np.float32))
