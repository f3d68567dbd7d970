"""One row of a case sheet, small enough to send to a worker."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from bctk.imaging.lesion import Corners


class Source(NamedTuple):
    """A file or a DICOM folder. `series` picks one of a folder's several; a sheet writes it `folder#4`."""

    path: Path
    series: str | None = None


@dataclass(frozen=True)
class Case:
    """One lesion in one exam. `sources` and `labels` are keyed by the image or mask column."""

    patient_id: str
    lesion_id: str | None = None
    time: float | None = None
    name: str = ""
    sources: Mapping[str, tuple[Source, ...]] = field(default_factory=dict, hash=False)
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    box: Corners | None = None
    line: Corners | None = None
    spacing: tuple[float, ...] | None = None
    phase_times: tuple[float, ...] | None = None
    b_values: tuple[float, ...] | None = None
    t10: float | None = None
    lacks: tuple[str, ...] = ()
    """The `image_<name>` columns that other rows of the sheet fill and this one does not."""
    problem: str | None = None
    """Why the row cannot be used. It fails this case when it is opened, and no other."""

    def files(self) -> dict[str, list[Path]]:
        """Every file and folder whose content affects the lesion, by column."""
        return {
            column: [path for source in sources for path in (source.path, *_detached_voxels(source.path))]
            for column, sources in self.sources.items()
        }

    def settings(self) -> dict[str, Any]:
        """All else that affects the lesion, as JSON."""
        series = {column: [source.series for source in sources] for column, sources in self.sources.items()}
        values = {
            "series": {column: chosen for column, chosen in series.items() if any(chosen)} or None,
            "labels": dict(self.labels) or None,
            "t10": self.t10,
            "problem": self.problem,
        }
        lists = {key: getattr(self, key) for key in ("box", "line", "spacing", "phase_times", "b_values", "lacks")}
        settings = values | {key: list(numbers) for key, numbers in lists.items() if numbers}
        return {key: value for key, value in settings.items() if value is not None}


def _detached_voxels(header: Path) -> list[Path]:
    suffix = header.suffix.lower()
    if suffix in {".hdr", ".img"}:
        others = [header.with_suffix(other) for other in (".hdr", ".img", ".img.gz") if other != suffix]
        return [path for path in others if path.is_file()]
    if suffix not in {".mhd", ".nhdr"} or not header.is_file():
        return []
    with header.open(errors="replace") as file:
        named = re.search(r"^(?:ElementDataFile\s*=|data ?file:)\s*(.+?)\s*$", file.read(1 << 20), re.MULTILINE)
    voxels = header.parent / named[1] if named else header
    # A list or pattern of slice files is covered by the folder that holds them.
    return [voxels if voxels.is_file() else header.parent]
