"""Frames sorted into acquisitions, and an acquisition into volumes by position and time."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from bctk.errors import BctError, some_of
from bctk.imaging.volume import Volume
from bctk.readers.dicom.headers import Frame, seconds_between
from bctk.readers.dicom.pixels import read_voxels
from bctk.readers.phase import Note, empty_grid

SAME_POSITION_MM = 0.02
# Words of ImageType that tell apart the kinds of image that one series can mix.
_COMPONENTS = {"P", "PHASE", "R", "REAL", "I", "IMAGINARY", "W", "WATER", "F", "FAT", "IP", "IN_PHASE", "OP"}
_COMPONENTS |= {
    "OUT_PHASE",
    "OPP_PHASE",
    "INPHASE",
    "OUTPHASE",
    "ADC",
    "EADC",
    "SUB",
    "SUBTRACTION",
    "MIP",
    "LOCALIZER",
}


@dataclass(frozen=True, eq=False)
class Acquisition:
    """A series' parallel frames of one size and kind. A series' largest has no `part`; then come b, c, ..."""

    frames: Sequence[Frame]
    part: str = ""

    @property
    def selectors(self) -> tuple[str, str]:
        """What names it after a folder's `#`: the series number, or a digest where numbers repeat."""
        first = self.frames[0]
        digest = hashlib.sha256(first.text("SeriesInstanceUID").encode()).hexdigest()[:10]
        return (first.text("SeriesNumber") or digest) + self.part, digest + self.part

    @property
    def name(self) -> str:
        return f"series {self.selectors[0]}"


@dataclass(frozen=True, eq=False)
class Stack:
    """The frames of one volume, in instance order."""

    frames: Sequence[Frame]
    grid: Volume
    placed: bool = True


def components(frame: Frame) -> frozenset[str]:
    # GE names the parts of a Dixon scan only at the start of the description, as in "WATER: Ph1/Vibrant".
    prefix = frame.text("SeriesDescription").partition(":")[0].upper() if ":" in frame.text("SeriesDescription") else ""
    return frozenset([*frame.text("ImageType").upper().split(), prefix]) & _COMPONENTS


def group_frames(frames: Iterable[Frame]) -> list[Acquisition]:
    """Localisers, echoes and derived maps that share a series become acquisitions of their own."""
    by_series: dict[str, dict[Any, list[Frame]]] = defaultdict(lambda: defaultdict(list))
    orientations: dict[Any, Any] = {None: None}
    for frame in frames:
        cosines = frame.vector("ImageOrientationPatient", 6)
        if cosines not in orientations:
            near = (known for known in orientations.values() if known and np.allclose(known, cosines or 0, atol=2e-3))
            orientations[cosines] = next(near, cosines)
        size = (frame.tags.get("Rows"), frame.tags.get("Columns"))
        echo = frame.tags.get("EchoNumbers") or round(frame.number("EchoTime") or 0, 1)
        key = (orientations[cosines], size, sorted(components(frame)), echo)
        own_file = frame.path if frame.text("Modality") in {"SEG", "RTSTRUCT"} else None
        by_series[frame.text("SeriesInstanceUID")][str(key), own_file].append(frame)
    found = []
    for parts in by_series.values():
        ordered = sorted(parts.values(), key=lambda part: (-len(part), min(map(_instance, part))))
        found += [Acquisition(part, _letters(rank)) for rank, part in enumerate(ordered)]
    return found


def _letters(rank: int) -> str:
    return "z" * (rank // 26) + chr(ord("a") + rank % 26) if rank else ""


def _instance(frame: Frame) -> tuple[float, int]:
    return frame.number("InstanceNumber") or 0, frame.index


def split_volumes(acquisition: Acquisition, note: Note) -> list[Stack]:
    """The acquisition's volumes by b-value or time. The n-th frame at each position belongs to the n-th volume."""
    frames = list({(f.text("SOPInstanceUID") or f.path, _instance(f)): f for f in acquisition.frames}.values())
    first = frames[0]
    empty_grid(acquisition.name, _shape(first, 1), phases=max(len(frames), first.tags.get("NumberOfFrames", 1)))
    cosines = first.vector("ImageOrientationPatient", 6)
    if cosines and all(frame.vector("ImagePositionPatient", 3) for frame in frames):
        columns = _by_position(frames, np.cross(cosines[:3], cosines[3:]), acquisition.name)
        grid = _grid([column[0] for column in columns], cosines, acquisition.name)
        stacks = [Stack(slices, grid) for slices in zip(*columns, strict=True)]
    elif len({frame.path for frame in frames}) == 1:
        spacing = (*pixel_spacing(first), slice_spacing(first))
        stacks = [Stack(frames, empty_grid(acquisition.name, _shape(first, len(frames)), spacing), placed=False)]
    else:
        raise BctError(f"The {len(frames)} images of {acquisition.name} have no position. Name one file in the sheet.")
    if copies := len(acquisition.frames) - sum(len(stack.frames) for stack in stacks):
        note(f"Skipped {copies} exact copies of slices in {acquisition.name}.")
    return stacks


def _by_position(frames: Sequence[Frame], normal: Any, name: str) -> list[list[Frame]]:
    depths = np.array([frame.tags["ImagePositionPatient"] for frame in frames]) @ normal
    order = np.argsort(depths, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(depths[order]) > SAME_POSITION_MM) + 1)
    start = next((clock for frame in frames if (clock := frame.clock_s) is not None), 0.0)

    def when(frame: Frame) -> tuple[Any, ...]:
        clock = frame.clock_s
        counters = (
            frame.number(key) or 0 for key in ("TemporalPositionIdentifier", "TriggerTime", "AcquisitionNumber")
        )
        return frame.b_value or 0, 0 if clock is None else seconds_between(start, clock), *counters, _instance(frame)

    columns = [[frames[at] for at in group] for group in groups]
    if len(columns) < len(frames):
        usual = _usual_length(columns)
        for at, column in enumerate(columns):
            column.sort(key=when)
            if len(column) > usual or len(set(map(when, column))) < len(column):
                columns[at] = column = list({read_voxels([frame]).tobytes(): frame for frame in column}.values())
            if len(set(map(when, column))) < len(column):
                raise BctError(
                    f"In {name}, a slice is doubled: {some_of(frame.path.name for frame in column)} differ, yet "
                    "nothing in their tags tells them apart. Remove the files that do not belong."
                )
    usual = _usual_length(columns)
    for column in columns:
        if len(column) != usual:
            raise BctError(
                f"In {name}, a slice is {'missing' if len(column) < usual else 'doubled'} at {_place(column[0])}: "
                f"it has {len(column)} image(s) there ({some_of(frame.path.name for frame in column)}) and {usual} "
                "elsewhere. Export the series again."
            )
    rising = sum(1 if _instance(b[0]) >= _instance(a[0]) else -1 for a, b in pairwise(columns))
    if len(columns) > 2 and abs(rising) < len(columns) - 1:
        # Interleaved numbering has no one order; the direction is that from the first instance to the last.
        ranks = [_instance(column[0]) for column in columns]
        rising = ranks.index(max(ranks)) - ranks.index(min(ranks))
    return columns if rising >= 0 else columns[::-1]


def _usual_length(columns: Sequence[Sequence[Frame]]) -> int:
    return Counter(map(len, columns)).most_common(1)[0][0]


def _grid(slices: Sequence[Frame], cosines: Sequence[float], name: str) -> Volume:
    normal = np.cross(cosines[:3], cosines[3:])
    positions = np.array([frame.tags["ImagePositionPatient"] for frame in slices])
    step = slice_spacing(slices[0])
    if len(slices) > 1:
        normal = normal * np.sign((positions[-1] - positions[0]) @ normal)
        depths = (positions - positions[0]) @ normal
        gaps = np.diff(depths)
        usual, step = np.sort(gaps)[(len(gaps) - 1) // 2], depths[-1] / len(gaps)
        at = int(np.abs(gaps - usual).argmax())
        if abs(gaps[at] - usual) > 0.25 * usual or np.abs(depths - step * np.arange(len(slices))).max() > step / 2:
            cause = "a slice is missing" if gaps[at] > 1.5 * usual else "the slices are uneven"
            raise BctError(
                f"In {name}, {cause} between {_place(slices[at])} and {_place(slices[at + 1])}: they are "
                f"{gaps[at]:.3g} mm apart, and the others {usual:.3g} mm. Export the series again."
            )
        drift = np.linalg.norm(positions - positions[0] - np.outer(depths, normal), axis=1).max()
        if drift > max(pixel_spacing(slices[0])):
            raise BctError(f"The slices of {name} shift sideways by {drift:.1f} mm. Resample it to a NIfTI file.")
    direction = np.column_stack([cosines[:3], cosines[3:], normal]).ravel().tolist()
    spacing = (*pixel_spacing(slices[0]), step)
    return empty_grid(name, _shape(slices[0], len(slices)), spacing, positions[0], direction)


def _shape(frame: Frame, slices: int) -> tuple[int, int, int]:
    return slices, frame.tags["Rows"], frame.tags["Columns"]


def _place(frame: Frame) -> str:
    position = ", ".join(f"{value:.1f}" for value in frame.tags["ImagePositionPatient"])
    counter = f"frame {frame.index + 1}" if frame.index else f"instance {frame.text('InstanceNumber')}"
    return f"{counter} ({position} mm)"


def pixel_spacing(frame: Frame) -> tuple[float, float]:
    """In x and y. DICOM gives the distance between rows first."""
    between_rows, between_columns = frame.vector("PixelSpacing", 2) or frame.vector("ImagerPixelSpacing", 2) or (1, 1)
    return between_columns, between_rows


def slice_spacing(frame: Frame) -> float:
    return abs(frame.number("SpacingBetweenSlices") or frame.number("SliceThickness") or 1.0)
