"""What a worker does for one case. It imports little, so that workers start fast."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import numpy as np

from bctk.arrays import Array
from bctk.errors import BctError
from bctk.plugin.contracts import CaseExtractor
from bctk.readers.case import Case
from bctk.readers.lesions import open_lesion


@dataclass(frozen=True, eq=False)
class CaseResult:
    names: tuple[str, ...] | None
    """None when `values` is an image."""
    values: Array
    notes: tuple[str, ...]


@dataclass(frozen=True)
class MapOutput:
    """Where voxel-wise maps go: a folder for each case, a file for each map."""

    folder: Path
    suffix: str


@dataclass(frozen=True)
class CaseTask:
    plugin: CaseExtractor
    maps: MapOutput | None = None

    def __call__(self, case: Case) -> CaseResult:
        lesion = open_lesion(case, self.plugin.default_label)
        found = self.plugin.extract(lesion)
        if self.maps:
            from bctk.readers.images import write_volume

            folder = self.maps.folder / _file_name(case.name)
            for name, volume in self.plugin.maps(lesion):
                folder.mkdir(parents=True, exist_ok=True)
                write_volume(volume, folder / f"{_file_name(name)}.{self.maps.suffix}")
        if not isinstance(found, Mapping):
            return CaseResult(None, np.ascontiguousarray(found), tuple(lesion.notes))
        if not found:
            raise BctError("The extractor found no features.")
        values = np.array(list(found.values()), dtype=float)
        return CaseResult(tuple(found), np.where(np.isfinite(values), values, np.nan), tuple(lesion.notes))


def _file_name(text: str) -> str:
    """Any text as one file name, different for different texts."""
    name = quote(text, safe=" ,")
    return "%2E" + name[1:] if name.startswith(".") else name
