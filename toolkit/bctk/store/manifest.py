"""The record of one version. Manifests are the truth; the Feast registry is derived from them."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from bctk.errors import BctError
from bctk.readers.columns import Column, Kind, Modality, TimeAxis

STORE_FORMAT = 1
_PLAIN = Column()


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    @classmethod
    def read(cls, path: Path, kind: str, newest_format: int) -> Self:
        """A newer format is refused before its fields are looked at. A damaged file raises ValueError."""
        fields = json.loads(path.read_bytes())
        number = fields.get("format") if isinstance(fields, dict) else None
        if not isinstance(number, int | float):
            raise ValueError("it has no format number")
        if number > newest_format:
            raise BctError(
                f"{path} is in {kind} format {number}; this bct reads up to format {newest_format}. Upgrade bct."
            )
        return cls.model_validate(fields)


MixedLesions = Literal["stop", "drop", "any"]
Inputs = dict[str, list[str] | None]
"""Pinned views, such as `expression@2`, and their columns; None is all of them."""


class Label(Record):
    """How a target is read from columns."""

    target: str | None = None
    duration: str | None = None
    event: str | None = None
    horizon: float | None = None
    censored: Literal["drop", "no-event"] = "drop"
    mixed_lesions: MixedLesions = "stop"


class Recipe(Label):
    """What a learned view was fitted to. A run replays this and never reads the stored values."""

    inputs: Inputs
    context: dict[str, str] = {}
    """The `view:column` behind each column that the plugin asked for by name."""
    label_views: list[str] = []
    """The versions that the target and duration were read from. A run reads their newest, if those have them."""
    exclude: list[str] = []
    shared_with: str | None = None
    where: str | None = None
    as_of: str | None = None
    seed: int = 0


class Origin(Record):
    """What made a version. Two versions with equal `identity` are the same version."""

    plugin: str
    """An extractor's name, or `import table` and the like."""
    plugin_version: str = "1"
    options: dict[str, Any] = {}
    inputs: dict[str, str] = {}
    """The content hash of each input, by a name that holds no folder."""
    recipe: Recipe | None = None
    packages: dict[str, str] = {}
    method: str = ""
    """How the values were made, in a sentence or two for a manuscript."""
    command: str = ""
    sheet: str = ""
    """The case sheet, as it was named."""
    basis: str = ""
    """What every case's values were made from, where the cases decide that and not the options."""

    @property
    def identity(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"packages", "method", "command", "sheet", "basis"})


class CaseReport(Record):
    """Why one case failed, or what was done to it."""

    case: str
    text: str
    patient_id: str
    time: float | None = None


class Manifest(Record):
    """One immutable version of a view."""

    format: int = STORE_FORMAT
    name: str
    version: int
    created: datetime
    fingerprint: str
    origin: Origin
    kind: Kind
    modality: Modality
    by_lesion: bool
    time_axis: TimeAxis | None
    most_times: int
    """The most dated time points that one patient has; on the visit axis, that the cohort has."""
    first_time: float | None
    n_rows: int
    n_patients: int
    names: list[str]
    """Every column, in order."""
    columns: dict[str, Column]
    """Those that are not plain features."""
    levels: dict[str, list[str]]
    """Text columns are stored as positions in these lists."""
    files: dict[str, str]
    """The content hash of each file in the version's folder."""
    empty: list[str] = []
    """Columns of the file that had no value, and so are not stored."""
    notes: list[str] = []
    failed: list[CaseReport] = []
    case_notes: list[CaseReport] = []

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def learned(self) -> bool:
        return self.origin.recipe is not None

    def modality_of(self, name: str) -> Modality:
        return self.column(name).modality or self.modality

    def column(self, name: str) -> Column:
        return self.columns.get(name, _PLAIN)
