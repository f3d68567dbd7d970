"""What can be wrong with one lesion's images, found without computing any feature."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage

from bctk.errors import BctError
from bctk.imaging.lesion import Lesion
from bctk.imaging.resample import resample
from bctk.imaging.roi import Roi
from bctk.imaging.volume import Series, Triple, Volume, bounding_region

_FEW_VOXELS = 16
_FEW_GREY_LEVELS = 8
_LEAST_ENHANCEMENT = 0.1


@dataclass
class Findings:
    """`problems` make extraction fail. `warnings` let it run, on something that deserves a look."""

    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    size: tuple[int, ...] | None = None
    spacing: Triple | None = None
    phases: int | None = None
    times_s: tuple[float, ...] | None = None
    voxels: int | None = None
    volume_mm3: float | None = None
    grey_levels: int | None = None
    signal: float | None = None
    curve: tuple[float, ...] = ()
    """The mean of each phase inside the mask, or else the box."""
    fingerprint: str | None = None
    """The same for lesions with the very same voxels."""

    @property
    def status(self) -> str:
        return "failed" if self.problems else "warning" if self.warnings else "ok"

    @contextmanager
    def collecting(self, column: str = "") -> Iterator[None]:
        """Keep a BctError as a problem, and go on to the next check."""
        try:
            yield
        except BctError as error:
            if not any(problem.endswith(str(error)) for problem in self.problems):
                self.problems.append(f"{column}: {error}" if column else str(error))


def inspect(lesion: Lesion) -> tuple[Findings, Volume | None]:
    """Reads every file of the case. The volume is the lesion's mask, else its box or line, if one is usable."""
    found, outline = Findings(notes=lesion.notes), None
    with found.collecting():
        _inspect_grid(lesion.series(), found)
    if lesion.line:
        with found.collecting():
            outline = marked_line(lesion)
    if lesion.box:
        with found.collecting():
            outline = marked_box(lesion)
    if "mask" in lesion.masks:
        with found.collecting():
            _inspect_mask(lesion, found)
            outline = lesion.mask
    else:
        next_step = "Run `bct segment`." if lesion.box or lesion.line else "Fill in `mask`, or `box` to segment from."
        found.warnings.append(f"It has no mask yet. {next_step}")
    for column in lesion.masks:
        with found.collecting(column):
            lesion.masks[column]
    roi = Roi.around(outline) if outline else None
    with found.collecting():
        if roi:
            _inspect_values(lesion, roi, found)
    for column in lesion.sequences:
        with found.collecting(column if column != "image" else ""):
            _inspect_coverage(lesion.sequences[column], column, roi, found)
    if lesion.lacks:
        found.warnings.append(f"It lacks {', '.join(lesion.lacks)}, which other cases have.")
    return found, outline


def inspect_mask(lesion: Lesion) -> Findings:
    """Only what concerns `image` and a mask that was just made. Nothing here fails the case."""
    found = Findings(notes=lesion.notes)
    _inspect_grid(lesion.series(), found)
    _inspect_mask(lesion, found)
    with found.collecting():
        _inspect_values(lesion, Roi.around(lesion.mask), found)
    return replace(found, problems=[], warnings=found.problems + found.warnings)


def marked_box(lesion: Lesion) -> Volume:
    grid = lesion.series().grid
    inside = np.zeros(grid.array.shape, bool)
    inside[lesion.box_region] = True
    return grid.with_array(inside)


def marked_line(lesion: Lesion) -> Volume:
    grid = lesion.series().grid
    inside = np.zeros(grid.array.shape, bool)
    inside[tuple(lesion.line_points.T)] = True
    return grid.with_array(inside)


def _inspect_grid(series: Series, found: Findings) -> None:
    found.size, found.spacing = series.grid.array.shape[::-1], series.grid.spacing
    found.phases, found.times_s = len(series.phases), series.times_s
    if found.spacing == (1, 1, 1) and not any(series.grid.origin):
        found.warnings.append("The image gives no spacing, so sizes are in voxels. Fill in `spacing`.")
    if len(series.phases) > 1 and series.times_s is None and series.b_values is None:
        found.notes.append("The phases have no times; `phase_times` can give them.")


def _inspect_mask(lesion: Lesion, found: Findings) -> None:
    mask = lesion.mask
    region = bounding_region(mask.array)
    inside = mask.array[region]
    found.voxels = voxels = int(np.count_nonzero(inside))
    found.volume_mm3 = voxels * float(np.prod(mask.spacing))
    if sum(size > 1 for size in inside.shape) < 2:
        found.problems.append(f"The mask is {'one voxel' if voxels == 1 else 'a line of voxels'}: it has no texture.")
    elif voxels < _FEW_VOXELS:
        found.warnings.append(f"The mask has only {voxels} voxels, too few for stable texture.")
    sides = zip(region, mask.array.shape, strict=True)
    ends = [end for part, size in sides if size > 1 for end in (part.start == 0, part.stop == size)]
    if all(ends) and voxels > mask.array.size / 2:
        found.warnings.append("The mask covers most of the image. Is it inverted, or is `label` the background?")
    elif any(ends):
        found.warnings.append("The mask touches the edge of the image, so the lesion may be cut off.")
    pieces, count = ndimage.label(inside, np.ones((3, 3, 3)))
    if count > 1:
        largest = np.bincount(pieces.ravel())[1:].max() / voxels
        text = f"The mask is in {count} pieces; the largest holds {largest:.0%} of it."
        (found.warnings if largest < 0.9 else found.notes).append(text)
    if lesion.box and not found.problems and np.count_nonzero(mask.array[lesion.box_region]) < voxels / 2:
        found.warnings.append("Most of the mask lies outside the box. Check the box's axes and slice order.")


def _inspect_values(lesion: Lesion, roi: Roi, found: Findings) -> None:
    series, values = lesion.series(), roi.values(lesion.image())
    known = values[np.isfinite(values)]
    if not known.size:
        raise BctError("Every voxel of the lesion is NaN or infinite.")
    if known.size < values.size:
        found.warnings.append(f"{values.size - known.size:,} of the lesion's voxels are NaN or infinite.")
    found.grey_levels, found.signal = len(np.unique(known)), float(np.abs(known).mean())
    if found.grey_levels == 1 and known.size > 1:
        found.problems.append(f"The lesion has the one value {known[0]:g}. Are `image` and `mask` swapped?")
    elif found.grey_levels < min(_FEW_GREY_LEVELS, known.size / 2):
        found.warnings.append(f"The lesion has only {found.grey_levels} grey levels.")
    else:
        found.fingerprint = hashlib.sha256(np.sort(known).data).hexdigest()
    if len(series.phases) == 1 or series.b_values:
        return
    phases = [roi.values(phase) for phase in series.phases]
    found.curve = tuple(float(np.mean(one[np.isfinite(one)])) if np.isfinite(one).any() else np.nan for one in phases)
    for index in range(1, len(phases)):
        if np.array_equal(phases[index], phases[index - 1]):
            found.warnings.append(f"Phases {index - 1} and {index} are identical in the lesion.")
    first = series.first_post_contrast
    before = found.curve[first - 1]
    if found.voxels and before > 0 and not found.curve[first] > (1 + _LEAST_ENHANCEMENT) * before:
        found.warnings.append(
            f"The lesion changes by {found.curve[first] / before - 1:+.0%} at phase {first}, the first after contrast. "
            "Check the mask, the order of the phases and `phase_times`."
        )


def _inspect_coverage(series: Series, column: str, roi: Roi | None, found: Findings) -> None:
    for _ in series.phases:
        pass  # Only reading a phase shows that its file is whole.
    if column == "image_dwi" and len(set(series.b_values or ())) < 2:
        found.warnings.append("image_dwi does not have two known b-values. Fill in `b_values`.")
    if roi and column != "image":
        everywhere = series.grid.with_array(np.broadcast_to(True, series.grid.array.shape))
        covered = resample(everywhere, roi.whole.crop(roi.region)).array[roi.inside].mean()
        if covered < 1:
            (found.warnings if covered else found.problems).append(f"{column} covers {covered:.0%} of the lesion.")
