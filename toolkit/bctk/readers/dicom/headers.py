"""The few tags that are ever read. Names, birth dates and accession numbers are not among them."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import pydicom
from pydicom.datadict import keyword_for_tag
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag, Tag

from bctk.readers.phase import MAX_VOXELS

_PUBLIC = """
    SOPInstanceUID Modality Manufacturer PatientID StudyInstanceUID StudyDate SeriesInstanceUID SeriesNumber
    SeriesDescription FrameOfReferenceUID ImageType InstanceNumber AcquisitionNumber AcquisitionTime
    AcquisitionDateTime TriggerTime TemporalPositionIdentifier ContrastBolusAgent ContrastBolusStartTime
    RepetitionTime EchoTime EchoNumbers FlipAngle ScanOptions DiffusionBValue ImagePositionPatient
    ImageOrientationPatient PixelSpacing ImagerPixelSpacing SliceThickness SpacingBetweenSlices Rows Columns
    NumberOfFrames SamplesPerPixel PhotometricInterpretation
    BitsAllocated BitsStored PixelRepresentation RescaleSlope RescaleIntercept
    SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence SequenceOfUltrasoundRegions
"""
_NAMES: dict[int, str] = {int(Tag(keyword)): keyword for keyword in _PUBLIC.split()}
_NAMES |= {0x0019100C: "SiemensBValue", 0x00431039: "GeBValue", 0x20011003: "PhilipsBValue"}
_NAMES |= {0x2005100E: "PhilipsScaleSlope"}
_WANTED: list[BaseTag | int] = [BaseTag(tag) for tag in _NAMES]
_PRIVATE_TYPES = {0x0019100C: "IS", 0x00431039: "IS", 0x20011003: "FL", 0x2005100E: "FL"}
# What enhanced multi-frame files call the same things.
_CLASSIC = {
    "FrameType": "ImageType",
    "FrameAcquisitionDateTime": "AcquisitionDateTime",
    "TemporalPositionIndex": "TemporalPositionIdentifier",
    "EffectiveEchoTime": "EchoTime",
}
_LITTLE_ENDIAN = {"1.2.840.10008.1.2": 8, "1.2.840.10008.1.2.1": 12}


@dataclass(frozen=True, eq=False, slots=True)
class Frame:
    """One 2D image of a file. `offset` is where the file's pixels start, if they are stored plainly."""

    path: Path
    index: int
    tags: dict[str, Any]
    offset: int | None

    def text(self, keyword: str) -> str:
        value = self.tags.get(keyword, "")
        return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)

    def number(self, keyword: str) -> float | None:
        value = self.tags.get(keyword)
        value = value[0] if isinstance(value, tuple) else value
        return value if isinstance(value, int | float) else None

    def vector(self, keyword: str, length: int) -> tuple[float, ...] | None:
        value = self.tags.get(keyword)
        fits = isinstance(value, tuple) and len(value) == length and all(type(part) is float for part in value)
        return value if fits else None

    @property
    def clock_s(self) -> float | None:
        """The time of day at which it was acquired. Dates are left out: de-identification rewrites them."""
        return time_of_day(self.text("AcquisitionDateTime")[8:] or self.text("AcquisitionTime"))

    @property
    def b_value(self) -> float | None:
        if (standard := self.number("DiffusionBValue")) is not None:
            return float(standard)
        # Sequences with echoes too short for diffusion keep other things in the makers' own tags.
        if (self.number("EchoTime") or 100) < 20:
            return None
        maker = self.text("Manufacturer").split(" ")[0].capitalize()
        private = self.number(f"{maker}BValue")
        # GE adds a billion to some.
        return None if private is None else float(private % 1_000_000)

    @property
    def gain(self) -> float | None:
        """Rescaled values per unit of signal. Only Philips records it, and sets it anew for each series."""
        slope = self.number("PhilipsScaleSlope") if self.text("Manufacturer").upper().startswith("PHILIPS") else None
        return slope * (self.number("RescaleSlope") or 1) if slope and slope > 0 else None


@lru_cache(maxsize=4096)
def time_of_day(text: str) -> float | None:
    parts = re.match(r"(\d\d):?(\d\d):?(\d\d(?:\.\d+)?)?", text)
    return int(parts[1]) * 3600 + int(parts[2]) * 60 + float(parts[3] or 0) if parts else None


def seconds_between(start: float, end: float) -> float:
    """From one time of day to another, across midnight if that is nearer."""
    return (end - start + 43_200) % 86_400 - 43_200


def walk(folder: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder with its visible files, in order. Links are followed, once."""
    seen = set()
    for parent, children, names in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        children[:] = [] if real in seen else sorted(child for child in children if not child.startswith("."))
        if real not in seen:
            yield Path(parent), [Path(parent, name) for name in sorted(names) if not name.startswith(".")]
        seen.add(real)


def files_under(path: Path) -> list[Path]:
    return [file for _, files in walk(path) for file in files] if path.is_dir() else [path]


def read_frames(files: Iterable[Path]) -> tuple[list[Frame], list[Path]]:
    """The frames of the images and structure sets among these files, and the files that are neither."""
    frames, strays = [], []
    # Scanners break the standard's rules on lengths and spelling all the time, harmlessly.
    with warnings.catch_warnings(action="ignore"):
        for path in files:
            found: list[Frame] = []
            # A damaged header can fail in any way. Where it leaves a gap, the gap is named later.
            with suppress(Exception):
                found = _read_file(path)
            frames += found
            strays += [] if found else [path]
    return frames, strays


def _read_file(path: Path) -> list[Frame]:
    if not path.is_file():
        return []
    with path.open("rb") as file:
        start = file.read(132)
        if start[128:] != b"DICM" and start[:2] not in {b"\x02\x00", b"\x08\x00"}:
            return []
        file.seek(0)
        dataset = pydicom.dcmread(file, stop_before_pixels=True, force=True, specific_tags=_WANTED)
        pixels_at, at_pixels = file.tell(), file.read(4) == b"\xe0\x7f\x10\x00"
    prefix = _LITTLE_ENDIAN.get(dataset.file_meta.get("TransferSyntaxUID", "1.2.840.10008.1.2"))
    offset = pixels_at + prefix if prefix and at_pixels else None
    tags = {}
    for element in dataset.values():
        name = _NAMES.get(int(element.tag))
        if name and not name.endswith("Sequence") and name != "SequenceOfUltrasoundRegions":
            value = _parse(element._replace(value_tell=0)) if element.is_raw else _plain(element.value)  # type: ignore[union-attr]
            if value is not None:
                tags[name] = value
    if tags.get("Modality") in {"SEG", "RTSTRUCT"}:
        return [Frame(path, 0, tags, None)]
    if "Rows" not in tags or "Columns" not in tags:
        return []
    for region in dataset.get("SequenceOfUltrasoundRegions", ()):
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == 3:  # Centimetres
            tags.setdefault("PixelSpacing", (abs(region.PhysicalDeltaY) * 10, abs(region.PhysicalDeltaX) * 10))
    count = int(tags.get("NumberOfFrames", 1))
    if count * max(tags["Rows"] * tags["Columns"], 4096) > 4 * MAX_VOXELS:
        count = 1  # Enough for the size to be refused by name, without listing a billion frames first.
    per_frame = frame_tags(dataset) or [{}] * count
    return [Frame(path, index, tags | own, offset) for index, own in enumerate(per_frame)]


def frame_tags(dataset: pydicom.Dataset) -> list[dict[str, Any]]:
    """Each frame's functional groups, shared ones included, under the names that single-frame files use."""
    if "PerFrameFunctionalGroupsSequence" not in dataset:
        return []
    shared = _flatten(dataset.get("SharedFunctionalGroupsSequence") or ())
    return [shared | _flatten([groups]) for groups in dataset.PerFrameFunctionalGroupsSequence]


def _flatten(items: Iterable[pydicom.Dataset]) -> dict[str, Any]:
    tags: dict[str, Any] = {}
    for item in items:
        for tag in item.keys():  # noqa: SIM118 - iterating the dataset would parse its private elements too
            keyword = keyword_for_tag(tag)
            name = _CLASSIC.get(keyword, keyword)
            if keyword.endswith("Sequence") and not keyword.startswith(("Referenced", "Derivation")):
                tags |= _flatten(item[tag].value)
            elif (tag in _NAMES or name != keyword or name == "ReferencedSegmentNumber") and (
                value := _plain(item[tag].value)
            ) is not None:
                tags[name] = value
    return tags


@lru_cache(maxsize=4096)
def _parse(raw: RawDataElement) -> Any:
    """Most values repeat in every file of a series, so each is parsed once."""
    if raw.VR in {None, "UN"} and raw.tag in _PRIVATE_TYPES:
        raw = raw._replace(VR=_PRIVATE_TYPES[raw.tag])
    try:
        return _plain(convert_raw_data_element(raw).value)
    except Exception:
        return None


def _plain(value: Any) -> Any:
    if isinstance(value, MultiValue | list):
        return tuple(map(_plain, value)) or None
    for kind in (int, float):
        if isinstance(value, kind):
            return kind(value)
    return value.strip() or None if isinstance(value, str) else None
