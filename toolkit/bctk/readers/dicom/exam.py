"""A case sheet's DICOM cell as phases in time order."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from bctk.errors import BctError, some_of
from bctk.imaging.resample import same_lattice
from bctk.readers.case import Source
from bctk.readers.dicom.acquisitions import Acquisition, Stack, group_frames, split_volumes
from bctk.readers.dicom.headers import files_under, read_frames, seconds_between, time_of_day
from bctk.readers.dicom.kinds import choose, profile
from bctk.readers.dicom.pixels import read_voxels
from bctk.readers.phase import Note, Phase

# A phase is still baseline while the image's mean has made under this share of its rise to the last phase.
# A rise of less than the second share could be drift, and decides nothing.
_BASELINE_SHARE, _LEAST_RISE = 0.05, 0.03
_SAMPLED_SLICES = 8


def acquisitions_in(path: Path) -> list[Acquisition]:
    frames, _ = read_frames(files_under(path))
    if not frames and path.is_dir():
        raise BctError(f"The folder {path.name} holds no readable DICOM image. Unpack any archives, or name a file.")
    if not frames:
        raise BctError(f"{path.name} is not a readable DICOM, NIfTI, NRRD, MetaImage, PNG, JPEG, TIFF or BMP file.")
    return group_frames(frames)


def select(found: Sequence[Acquisition], source: Source) -> Acquisition:
    """The acquisition that follows the `#` of a cell."""
    chosen = [one for one in found if source.series in one.selectors]
    if len(chosen) != 1:
        choices = some_of(one.selectors[1] for one in chosen) or some_of((one.selectors[0] for one in found), 20)
        raise BctError(
            f"{source.path.name} has {len(chosen)} series {source.series}. After `#`, put one of: {choices}."
        )
    return chosen[0]


def open_dicom(sources: Sequence[Source], kind: str, note: Note, timed: bool = True) -> list[Phase]:
    """The volumes of these folders or files. Without `timed`, the caller knows the times better than the tags."""
    by_path = {path: acquisitions_in(path) for path in dict.fromkeys(source.path for source in sources)}
    acquisitions = [one for source in sources for one in _wanted(by_path[source.path], source, kind, note)]
    return as_phases(acquisitions, note, timed and kind == "dce")


def _wanted(found: Sequence[Acquisition], source: Source, kind: str, note: Note) -> list[Acquisition]:
    if source.series:
        return [select(found, source)]
    if len(found) == 1 and found[0].frames[0].text("Modality") not in {"SEG", "RTSTRUCT"}:
        return list(found)
    by_profile = {profile(one): one for one in found}
    images = [one for one in by_profile if one.kind not in {"structures", "localiser"}]
    exams = {(one.first.text("PatientID"), one.first.text("StudyInstanceUID")) for one in images}
    chosen = images if len(images) == 1 else choose(images, kind)
    # Among several still images there is no telling which is meant.
    doubtful = sum(one.volumes for one in chosen) == 1 and sum(one.kind == kind for one in images) > 1
    if len(exams) > 1 or not chosen or doubtful:
        raise BctError(
            f"{source.path.name} holds {len(images)} image series of {len(exams)} exam(s): "
            f"{some_of((one.selectors[0] for one in images), 20) or 'none'}. Pick one by writing `#` and its number "
            "after the folder, or let `bct scan` write the sheet."
        )
    if skipped := [one.selectors[0] for one in by_profile if one not in chosen]:
        note(f"Read series {', '.join(one.selectors[0] for one in chosen)}; skipped {some_of(skipped, 20)}.")
    return [by_profile[one] for one in chosen]


def as_phases(acquisitions: Sequence[Acquisition], note: Note, timed: bool) -> list[Phase]:
    """Sorted by b-value or acquisition time where the tags give them, and otherwise in the order given."""
    stacks: list[Stack] = []
    for acquisition in acquisitions:
        stacks += split_volumes(acquisition, note)
        if (count := len(stacks[-1].frames)) != len(stacks[0].frames):
            raise BctError(
                f"Slices are missing from one phase: {acquisition.name} has {count}, and {acquisitions[0].name} has "
                f"{len(stacks[0].frames)}. Export them again, or leave out the series that does not belong."
            )
    if len({stack.frames[0].text("PatientID") for stack in stacks}) > 1:
        raise BctError("The phases belong to different patients. Correct the cell's folders.")
    diffusion = any(stack.frames[0].b_value for stack in stacks)
    clocks = None if diffusion else _clocks(stacks)
    keys = [stack.frames[0].b_value or 0 for stack in stacks] if diffusion else clocks or range(len(stacks))
    order = sorted(range(len(stacks)), key=lambda at: keys[at])
    stacks = [stacks[at] for at in order]
    factors = _to_one_gain(stacks, note)
    timed = timed and len(stacks) > 1
    times = _since_injection(stacks, sorted(clocks), factors, note) if clocks and timed else None
    return [
        Phase(
            stack.grid,
            partial(read_voxels, stack.frames, factors[at]),
            stack.placed,
            times[at] if times else None,
            # Some scanners leave the tag off their b = 0 images.
            (stack.frames[0].b_value or 0.0) if diffusion else None,
            stack.frames[0].number("FlipAngle"),
            (stack.frames[0].number("RepetitionTime") or 0) / 1000 or None,
        )
        for at, stack in enumerate(stacks)
    ]


def _to_one_gain(stacks: Sequence[Stack], note: Note) -> list[float]:
    """What brings each volume to the last one's scale, without which a change of gain would pass for enhancement."""
    gains = [gain for stack in stacks if (gain := stack.frames[0].gain)]
    if len(gains) < len(stacks) or np.allclose(gains, gains[-1], rtol=1e-3, atol=0):
        return [1.0] * len(stacks)
    note("The volumes have different Philips scale slopes, and were brought to the last one's.")
    return [gains[-1] / gain for gain in gains]


def _clocks(stacks: Sequence[Stack]) -> list[float] | None:
    """When each volume's acquisition began, on one running clock; None unless every one has its own time."""
    times = [[frame.clock_s for frame in stack.frames] for stack in stacks]
    start = times[0][0]
    known = [[time for time in own if time is not None] for own in times]
    if start is not None and all(known):
        clocks = [start + min(seconds_between(start, time) for time in own) for own in known]
    elif any(known):
        return None
    else:
        clocks = [0.0] * len(stacks)
    if len(set(clocks)) < len(clocks):
        # GE gives a series one acquisition time, and each phase a delay in milliseconds.
        delays = [min(frame.number("TriggerTime") or 0 for frame in stack.frames) for stack in stacks]
        clocks = [clock + delay / 1000 for clock, delay in zip(clocks, delays, strict=True)]
    return clocks if all(b - a >= 0.5 for a, b in pairwise(sorted(clocks))) else None


def _since_injection(
    stacks: Sequence[Stack], clocks: Sequence[float], factors: Sequence[float], note: Note
) -> list[float]:
    for stack in stacks:
        injection = time_of_day(stack.frames[0].text("ContrastBolusStartTime"))
        if injection is not None:
            times = [round(seconds_between(injection, clock), 3) for clock in clocks]
            # Consoles fill this tag with midnight, or the series' start, when nobody typed it.
            if times[0] < 0 < times[-1]:
                return times
    agents = [stack.frames[0].text("ContrastBolusAgent").upper() not in {"", "NONE", "NO"} for stack in stacks]
    first = _first_enhanced(stacks, factors, max(agents.index(True), 1) if any(agents) else 1)
    note(f"The exam gives no injection time, so time is counted from the first post-contrast phase, phase {first}.")
    return [round(clock - clocks[first], 3) for clock in clocks]


def _first_enhanced(stacks: Sequence[Stack], factors: Sequence[float], first: int) -> int:
    """The first phase, from `first` on, in which the whole image has brightened. Tags rarely mark a second baseline."""
    if len(stacks) - first < 3 or not all(same_lattice(stack.grid, stacks[0].grid) for stack in stacks):
        return first

    def brightness(at: int) -> float:
        frames = sorted(stacks[at].frames, key=lambda frame: frame.vector("ImagePositionPatient", 3) or ())
        return float(read_voxels(frames[:: max(len(frames) // _SAMPLED_SLICES, 1)], factors[at]).mean(dtype=float))

    before = brightness(first - 1)
    rise = brightness(-1) - before
    if rise <= _LEAST_RISE * abs(before):
        return first
    later = range(first, len(stacks))
    return next(at for at in later if abs(brightness(at) - before) > _BASELINE_SHARE * rise)
