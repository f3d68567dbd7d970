"""Any image source as a `Series` whose voxels are read on first use, and volumes back to files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np

from bctk.errors import BctError
from bctk.imaging.resample import describe_grid, resample, same_lattice
from bctk.imaging.volume import Series, Volume
from bctk.readers.case import Source
from bctk.readers.image_files import PICTURES, VOLUMES, open_image_file
from bctk.readers.phase import Note, Phase, empty_grid

# Enough for eight 16-bit phases of 512 × 512 × 200. Phases past it are read again when they are needed again.
_KEPT_BYTES = 850_000_000


class Phases(Sequence[Volume]):
    """Volumes on one grid. `grid` has the geometry, with any spacing from the sheet, and costs no reading."""

    def __init__(self, stored: Sequence[Phase], grid: Volume) -> None:
        self.stored, self.grid = stored, grid
        self._kept: dict[int, Volume] = {}

    def __len__(self) -> int:
        return len(self.stored)

    @overload
    def __getitem__(self, index: int) -> Volume: ...
    @overload
    def __getitem__(self, index: slice) -> list[Volume]: ...
    def __getitem__(self, index: int | slice) -> Volume | list[Volume]:
        if isinstance(index, slice):
            return [self[one] for one in range(len(self))[index]]
        index = range(len(self))[index]
        if index not in self._kept:
            # The newest goes, so that a second pass over a long series still finds its first phases.
            if sum(volume.array.nbytes for volume in self._kept.values()) > _KEPT_BYTES:
                self._kept.popitem()
            phase, first = self.stored[index], self.stored[0]
            volume = phase.grid.with_array(phase.read())
            if phase.placed and first.placed:
                volume = resample(volume, first.grid)
            self._kept[index] = self.grid.with_array(volume.array)
        return self._kept[index]


def is_dicom(path: Path) -> bool:
    """DICOM files bear any name, so whatever is not a known image file is taken for one."""
    return path.is_dir() or not path.name.lower().endswith(PICTURES + VOLUMES)


def require(sources: Sequence[Source]) -> None:
    for source in sources:
        if not source.path.exists():
            raise BctError(f"{source.path} does not exist. Paths in a case sheet are relative to the sheet.")


def read_series(
    sources: str | Path | Sequence[Source],
    *,
    spacing: Sequence[float] | None = None,
    times_s: Sequence[float] | None = None,
    b_values: Sequence[float] | None = None,
    kind: str = "dce",
    note: Note = lambda text: None,
) -> Series:
    """Open a 2D, 3D or 4D file, a DICOM folder, or several of them as the phases of one sequence.

    `kind` (`dce`, `t2`, `dwi`, `adc`) says which sequence to take from a folder that holds a whole exam.
    """
    sources = [Source(Path(sources))] if isinstance(sources, str | Path) else sources
    require(sources)
    if all(is_dicom(source.path) for source in sources):
        from bctk.readers.dicom.exam import open_dicom

        # Times that do not rise can only mean the order of the cell; otherwise the tags know the order best.
        as_listed = times_s is not None and list(times_s) != sorted(times_s)
        groups = [[source] for source in sources] if as_listed else [sources]
        stored = [phase for group in groups for phase in open_dicom(group, kind, note, timed=times_s is None)]
    elif any(is_dicom(source.path) for source in sources):
        raise BctError("One cell mixes DICOM with other image files. Give all the phases in one format.")
    else:
        stored = [phase for source in sources for phase in open_image_file(source.path)]
    if times_s is not None:
        stored = _with_values(stored, "time_s", times_s, "phase_times")
        if len(set(times_s)) < len(times_s):
            raise BctError("`phase_times` repeats a time. Give each phase its own, in seconds after injection.")
    if b_values is not None and any(phase.b_value is None for phase in stored):
        stored = _with_values(stored, "b_value", b_values, "b_values")
    _check_grids(stored, sources[0].path.name, note)
    return Series(
        Phases(stored, _spaced(stored[0].grid, spacing, note)),
        _known(stored, "time_s"),
        _known(stored, "b_value"),
        stored[-1].flip_angle_deg,
        stored[-1].repetition_time_s,
    )


def _with_values(stored: list[Phase], field: str, values: Sequence[float], column: str) -> list[Phase]:
    if len(values) != len(stored):
        raise BctError(f"`{column}` has {len(values)} values for {len(stored)} volume(s). Give one for each.")
    changes: list[dict[str, Any]] = [{field: value} for value in values]
    return [replace(stored[index], **changes[index]) for index in np.argsort(values, kind="stable")]


def _known(stored: Sequence[Phase], field: str) -> tuple[float, ...] | None:
    values = tuple(getattr(phase, field) for phase in stored)
    return None if None in values else values


def _check_grids(stored: Sequence[Phase], name: str, note: Note) -> None:
    first = stored[0].grid
    empty_grid(name, first.array.shape, phases=len(stored))
    for index, phase in enumerate(stored[1:], 1):
        placed = phase.placed and stored[0].placed
        if not placed and phase.grid.array.shape != first.array.shape:
            raise BctError(
                f"Phase {index} has {describe_grid(phase.grid)}, but phase 0 has {describe_grid(first)}. "
                "Pictures carry no position, so they must be of one size."
            )
        if placed and not same_lattice(phase.grid, first):
            note(f"Phase {index} was resampled onto the grid of phase 0.")


def _spaced(grid: Volume, spacing: Sequence[float] | None, note: Note) -> Volume:
    if spacing is None:
        return grid
    x, y, z = spacing if len(spacing) == 3 else (spacing[0], spacing[-1], 1.0)
    if grid.spacing == (1, 1, 1):
        if len(spacing) < 3 and grid.array.shape[0] > 1:
            raise BctError("`spacing` lacks the distance between slices. Give three numbers: x y z.")
        return replace(grid, spacing=(x, y, z))
    if not np.allclose((x, y), grid.spacing[:2], rtol=0.01):
        note(f"The file's own spacing was used, not the sheet's: {describe_grid(grid)}.")
    return grid


def write_volume(volume: Volume, path: str | Path) -> None:
    """Save in the format that the suffix names, such as .nii.gz, .nrrd or .mha. A mask becomes 0 and 1."""
    import SimpleITK as sitk

    try:
        sitk.WriteImage(volume.to_itk(), str(path), useCompression=True, compressionLevel=1)
    except RuntimeError as error:
        raise BctError(f"{path} cannot be written: {str(error).strip().splitlines()[-1]}") from error
