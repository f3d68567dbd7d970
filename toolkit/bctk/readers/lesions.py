"""A case as a `Lesion` that reads its files only when a plugin asks for them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Generic, TypeVar, cast

import numpy as np

from bctk.errors import BctError
from bctk.imaging.lesion import Lesion
from bctk.imaging.resample import resample
from bctk.imaging.volume import Series, Volume
from bctk.readers.case import Case
from bctk.readers.images import Phases, read_series
from bctk.readers.masks import read_mask
from bctk.readers.phase import Note

T = TypeVar("T")

# No tissue has a T1 of 20 s, and none of 20 ms.
_SURELY_MILLISECONDS = 20


class _OnDemand(Mapping[str, T], Generic[T]):
    def __init__(self, columns: Sequence[str], load: Callable[[str], T]) -> None:
        self._columns, self._load = columns, load
        self._loaded: dict[str, T] = {}

    def __getitem__(self, column: str) -> T:
        if column not in self._columns:
            raise KeyError(column)
        if column not in self._loaded:
            self._loaded[column] = self._load(column)
        return self._loaded[column]

    def __contains__(self, column: object) -> bool:
        return column in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def open_lesion(case: Case, default_label: int | None = None) -> Lesion:
    """The case's images and masks. What is wrong with a file is raised as a BctError when that file is used."""
    if case.problem:
        raise BctError(case.problem)
    # A stand-in takes the notes: a lesion that referred to itself would hold its voxels until garbage collection.
    notes: list[str] = []
    note = Lesion({}, notes=notes).note
    # A sheet's b-values are often filled down, also in the rows that have no such image.
    columns = [*case.sources, *case.lacks]
    diffusion = [one for one in columns if re.match(r"image_(dwi|dti|diff)(?!.*adc)", one)]
    diffusion = ["image_dwi"] if "image_dwi" in diffusion else diffusion or ["image"]

    def sequence(column: str) -> Series:
        return read_series(
            case.sources[column],
            spacing=case.spacing,
            times_s=case.phase_times if column == "image" else None,
            b_values=case.b_values if column in diffusion else None,
            kind="dce" if column == "image" else column.removeprefix("image_"),
            note=note if column == "image" else lambda text: note(f"{column}: {text}"),
        )

    def mask(column: str) -> Volume:
        image = cast(Phases, sequences["image"].phases)
        default = default_label if column == "mask" else None
        return read_mask(case.sources[column], case.labels.get(column), image, note, column, default)

    sequences = _OnDemand([column for column in case.sources if column.startswith("image")], sequence)
    masks = _OnDemand([column for column in case.sources if column.startswith("mask")], mask)
    return Lesion(sequences, masks, case.box, case.line, _t10_s(case, sequences, note), notes, case.lacks)


def _t10_s(case: Case, sequences: Mapping[str, Series], note: Note) -> float | Volume | None:
    if "t10" not in case.sources:
        return None if case.t10 is None else case.t10 * _to_seconds(case.t10, note)
    stored = read_series(case.sources["t10"], spacing=case.spacing).phases[0]
    measured = stored.array[stored.array > 0]
    if not measured.size:
        raise BctError("The `t10` map has no value above zero. Give pre-contrast T1 in seconds.")
    t10 = resample(stored, sequences["image"].grid)
    return t10.with_array(np.multiply(t10.array, _to_seconds(float(np.median(measured)), note), dtype=np.float32))


def _to_seconds(typical: float, note: Note) -> float:
    if typical < _SURELY_MILLISECONDS:
        return 1.0
    note("`t10` was read as milliseconds.")
    return 0.001
