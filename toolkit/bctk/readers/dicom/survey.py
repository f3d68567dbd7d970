"""From a tree of DICOM files to exams: each one's sequences and masks, and what fits nowhere."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from bctk.errors import BctError
from bctk.readers.case import Source
from bctk.readers.dicom.acquisitions import Acquisition, group_frames, split_volumes
from bctk.readers.dicom.headers import read_frames
from bctk.readers.dicom.kinds import Profile, choose, profile
from bctk.readers.dicom.structures import structure_names

_COLUMNS = {"dce": "image", "t2": "image_t2", "dwi": "image_dwi", "adc": "image_adc"}
_TUMOUR = re.compile(r"tumou?r|lesion|mass\b|gtv|neoplas|cancer|carcinoma|\bftv", re.I)
_GLAND = re.compile(r"fibro.?gland|\bfgt\b|\bgland|dense|parenchym", re.I)
_ANATOMY = re.compile(
    r"breast|tissue|fat|skin|vessel|body|external|organ|lung|heart|chest|muscle|nipple|[cp]tv|air\b|background", re.I
)
_UNUSED = {"localiser": "a localiser", "derived": "a subtraction, projection or map", "other": "not MRI"}


@dataclass(frozen=True, eq=False)
class Found:
    """One acquisition on disk. `instances` are its first volume's instance numbers, slice by slice."""

    profile: Profile
    folders: frozenset[Path]
    problem: str | None = None
    instances: tuple[int, ...] = ()
    structures: dict[int, tuple[str, str]] = field(default_factory=dict)

    def tag(self, keyword: str) -> str:
        return self.profile.first.text(keyword)

    @property
    def folder(self) -> Path:
        return Path(os.path.commonpath(list(self.folders)))


@dataclass(eq=False)
class Exam:
    """`sequences` is keyed by sheet column. Masks are a structure file and the label in it."""

    patient_id: str
    day: date | None
    sequences: dict[str, list[Found]]
    lesions: list[tuple[Found, str]] = field(default_factory=list)
    gland: tuple[Found, str] | None = None

    @property
    def volumes(self) -> int:
        return sum(one.profile.volumes for one in self.sequences["image"])


def survey(files: Sequence[Path]) -> tuple[list[Found], int]:
    """The acquisitions among these files, and how many files are not DICOM images."""
    frames, strays = read_frames(files)
    return [_examine(one) for one in group_frames(frames)], len(strays)


def _examine(acquisition: Acquisition) -> Found:
    seen, folders = profile(acquisition), frozenset(frame.path.parent for frame in acquisition.frames)
    try:
        if seen.kind == "structures":
            return Found(seen, folders, structures=structure_names(seen.first.path))
        slices = split_volumes(acquisition, lambda text: None)[0].frames
    except BctError as error:
        return Found(seen, folders, str(error))
    multi_frame = len({frame.path for frame in slices}) < len(slices)
    numbers = (frame.index + 1 if multi_frame else int(frame.number("InstanceNumber") or 0) for frame in slices)
    return Found(seen, folders, instances=tuple(numbers))


class Sources:
    """The shortest way for a sheet to name each acquisition."""

    def __init__(self, found: Sequence[Found]) -> None:
        self.numbers: dict[Path, Counter[str]] = defaultdict(Counter)
        for one in found:
            for folder in {above for own in one.folders for above in (own, *own.parents)}:
                self.numbers[folder][one.profile.selectors[0]] += 1

    def of(self, one: Found) -> Source:
        if one.profile.kind == "structures":
            return Source(one.profile.first.path)
        within, (number, digest) = self.numbers[one.folder], one.profile.selectors
        return Source(one.folder, None if within.total() == 1 else number if within[number] == 1 else digest)


def assemble(by_patient: dict[str, list[Found]]) -> tuple[list[Exam], list[tuple[Found, str]]]:
    """Every exam, by patient and date, and the reason why each other acquisition is in none."""
    unplaced: list[tuple[Found, str]] = []
    has_mri = any(one.tag("Modality") == "MR" for found in by_patient.values() for one in found)
    kinds = {one.profile.kind for found in by_patient.values() for one in found}
    main = next((kind for kind in _COLUMNS if kind in kinds), "dce" if has_mri else "other")
    exams = []
    for patient, found in sorted(by_patient.items()):
        studies: dict[str, list[Found]] = defaultdict(list)
        for one in found:
            if one.profile.kind != "structures":
                studies[one.tag("StudyInstanceUID") or one.tag("StudyDate")].append(one)
        candidates = [exam for study in studies.values() for exam in _exam(patient, study, main, unplaced)]
        by_day: dict[date | None, Exam] = {}
        for exam in sorted(candidates, key=lambda exam: (exam.day is None, -exam.volumes)):
            if exam.day in by_day or (exam.day is None and by_day):
                reason = "in a further exam of the patient's without a date of its own"
                unplaced += [(one, reason) for chosen in exam.sequences.values() for one in chosen]
            else:
                by_day[exam.day] = exam
        own = sorted(by_day.values(), key=lambda exam: exam.day or date.min)
        for one in found:
            if one.profile.kind == "structures" and (problem := _attach(one, own, len(studies))):
                unplaced.append((one, problem))
        exams += own
    return exams, unplaced


def _exam(patient: str, study: Sequence[Found], main: str, unplaced: list[tuple[Found, str]]) -> Iterator[Exam]:
    """`main` is the kind of series that the whole cohort has as its `image`."""
    has_mri = main != "other"
    by_profile = {one.profile: one for one in study}
    sequences = {
        "image" if kind == main else column: [by_profile[one] for one in chosen]
        for kind, column in _COLUMNS.items()
        if (chosen := choose(list(by_profile), kind))
    }
    if main == "adc" and sequences:
        sequences["image_adc"] = sequences["image"]  # Nothing else would tell `diffusion` that it is a map.
    others = [one for one in study if one.profile.kind == "other"]
    if not has_mri and len(others) == 1:
        sequences["image"] = others
    used = [one for chosen in sequences.values() for one in chosen] if "image" in sequences else []
    for one in study:
        if one.profile.kind == "other" and not has_mri:
            reason = "one of several images in an exam"
        else:
            lacking = f"in an exam with no {'T1' if main == 'dce' else main.upper()} series"
            fallback = "not part of the exam's fullest sequence of its kind" if used else lacking
            reason = _UNUSED.get(one.profile.kind, fallback)
        unplaced += [] if one in used else [(one, reason)]
    if used:
        yield Exam(patient, _day(sequences["image"][0].tag("StudyDate")), sequences)


def _day(text: str) -> date | None:
    try:
        return date.fromisoformat(text.replace(".", ""))
    except ValueError:
        return None


def _attach(mask: Found, exams: Sequence[Exam], studies: int) -> str | None:
    """Give a structure file's lesions and gland to its exam, or say why not."""
    if mask.problem:
        return mask.problem
    for key in ("StudyInstanceUID", "FrameOfReferenceUID"):
        fitting = [exam for exam in exams if mask.tag(key) and exam.sequences["image"][0].tag(key) == mask.tag(key)]
        if len(fitting) == 1:
            break
    else:
        fitting = list(exams) if studies == 1 else []
    if not fitting:
        return "a mask whose exam was not found"
    exam, words = fitting[0], {number: " ".join(names).replace("_", " ") for number, names in mask.structures.items()}
    lesions = [number for number, text in words.items() if _TUMOUR.search(text) and not _is_margin(text)]
    glands = [number for number, text in words.items() if _GLAND.search(text) and number not in lesions]
    # Editors code a segment as "tissue" unless told otherwise, so only its own name can rule it out.
    unnamed = [n for n, (name, code) in mask.structures.items() if not _ANATOMY.search(f"{name} {_specific(code)}")]
    if not lesions and len(unnamed) == 1 and unnamed[0] not in glands:
        lesions = unnamed
    exam.lesions += [(mask, str(number)) for number in lesions]
    if glands and not exam.gland:
        exam.gland = (mask, "+".join(map(str, glands)))
    elif not lesions:
        return "a mask with no structure named as a tumour; if it has one, fill in `mask` and `label`"
    return None


def _is_margin(text: str) -> bool:
    return bool(re.search(r"[cp]tv|\bbed\b|\bperi|non.?tumou?r", text, re.I))


def _specific(code: str) -> str:
    return "" if code.casefold() in {"tissue", "organ"} else code
