"""What an acquisition shows, judged from its tags, and which acquisitions make one sequence."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import isclose
from typing import Literal

import numpy as np

from bctk.readers.dicom.acquisitions import Acquisition, components, pixel_spacing
from bctk.readers.dicom.headers import Frame, seconds_between

Kind = Literal["dce", "t2", "dwi", "adc", "structures", "localiser", "derived", "other"]

_LOCALISER = re.compile(r"\b(loc|locali[sz]er|locator|scout|survey|cal|calibration|3 ?pl(ane)?)\b")
_DERIVED = re.compile(
    r"\b(sub|subtract\w*|mip|mpr|ser|pe ?\d|map|reformat\w*|projection|screen ?save|eadc|exp|exponential|calc|ttp)\b"
    r"|\b(dti|diffusion) fa\b"
)


@dataclass(frozen=True, eq=False)
class Profile:
    """What choosing needs to know of an acquisition; far smaller than its frames."""

    kind: Kind
    first: Frame
    selectors: tuple[str, str]
    volumes: int
    slices: int
    extent_mm: tuple[float, float]
    """Its reach along its own normal."""


def profile(acquisition: Acquisition) -> Profile:
    frames = acquisition.frames
    first = min(frames, key=lambda frame: (frame.number("InstanceNumber") or 0, frame.index))
    cosines = first.vector("ImageOrientationPatient", 6) or (1, 0, 0, 0, 1, 0)
    positions = np.array([frame.vector("ImagePositionPatient", 3) or (0, 0, frame.index) for frame in frames])
    depths = positions @ np.cross(cosines[:3], cosines[3:])
    slices = 1 + int((np.diff(np.sort(depths)) > 0.05).sum())
    kind = _kind(acquisition, first, slices)
    return Profile(
        kind, first, acquisition.selectors, round(len(frames) / slices), slices, (depths.min(), depths.max())
    )


def _kind(acquisition: Acquisition, first: Frame, slices: int) -> Kind:
    if first.text("Modality") in {"SEG", "RTSTRUCT"}:
        return "structures"
    # What follows a series' own name, as in "dyn_SUB_MIP", is split off at any mark.
    words = re.sub(r"[^a-z0-9]+", " ", f"{first.text('SeriesDescription')} {first.text('ImageType')}".lower())
    if _LOCALISER.search(words) or (acquisition.part and slices == 1):
        return "localiser"
    if first.text("Modality") != "MR":
        return "other"
    if re.search(r"\b(d?adc|apparent diff\w*)\b", words) and not re.search(r"\b(eadc|exp|exponential)\b", words):
        return "adc"
    if _DERIVED.search(words) or components(first) & {"P", "PHASE", "R", "REAL", "I", "IMAGINARY", "F", "FAT"}:
        return "derived"
    if any(frame.b_value for frame in acquisition.frames) or re.search(r"\b(dwi?|dti|diff\w*|tracew?)\b", words):
        return "dwi"
    repetition, echo = first.number("RepetitionTime") or 0, first.number("EchoTime") or 0
    # In the name of a fast sequence, T2 is a visit or a phase.
    named_t2 = re.search(r"\b(t2\w*|stir|tirm)\b", words) and not 0 < repetition < 100
    if named_t2 or (repetition >= 1000 and echo >= 40):
        return "t2"
    return "dce"


def choose(profiles: Sequence[Profile], kind: str) -> list[Profile]:
    """The acquisitions of one exam that make its sequence of this kind, in time order; none if it has none."""
    groups: list[list[Profile]] = []
    for one in in_time_order([one for one in profiles if one.kind == kind]):
        partners = (group for group in groups if kind in {"dce", "dwi"} and _repeats(group[0], one))
        if group := next(partners, None):
            group.append(one)
        else:
            groups.append([one])

    def merit(group: list[Profile]) -> tuple[bool, bool, bool, int, int]:
        first, volumes = group[0].first, sum(one.volumes for one in group)
        water, original = bool(components(first) & {"W", "WATER"}), "DERIVED" not in first.text("ImageType")
        return volumes > 1, water, original, volumes, group[0].slices

    return max(groups, key=merit, default=[])


def in_time_order(profiles: Sequence[Profile]) -> list[Profile]:
    clocks = [clock for one in profiles if (clock := one.first.clock_s) is not None]
    times = [seconds_between(clocks[0], clock) for clock in clocks] if len(clocks) == len(profiles) else []
    keys = [(times[at] if times else 0, one.first.number("SeriesNumber") or 0) for at, one in enumerate(profiles)]
    return [profiles[at] for at in sorted(range(len(keys)), key=keys.__getitem__)]


def _repeats(a: Profile, b: Profile) -> bool:
    """The same protocol over the same anatomy. Slice counts may differ: a gap must be found, not hidden."""
    first, second = a.first, b.first
    settings = ("RepetitionTime", "EchoTime", "FlipAngle", "SliceThickness")
    cosines = [frame.vector("ImageOrientationPatient", 6) or (0,) * 6 for frame in (first, second)]
    (a_low, a_high), (b_low, b_high) = a.extent_mm, b.extent_mm
    return bool(
        all(first.text(key) == second.text(key) for key in ("Rows", "Columns", "ImageType"))
        and components(first) == components(second)
        and _suppresses_fat(first) == _suppresses_fat(second)
        and all(isclose(first.number(key) or 0, second.number(key) or 0, rel_tol=0.1) for key in settings)
        and np.allclose(pixel_spacing(first), pixel_spacing(second), rtol=0.1)
        and np.allclose(cosines[0], cosines[1], atol=0.05)
        and min(a_high, b_high) - max(a_low, b_low) >= min(a_high - a_low, b_high - b_low) / 2 - 0.1
    )


def _suppresses_fat(frame: Frame) -> bool:
    """The other scan options differ between a mask scan and the dynamic series that follows it."""
    return bool({"FS", "SFS", "WE"} & set(frame.text("ScanOptions").split()))
