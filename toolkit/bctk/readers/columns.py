"""What the store knows about a column. Light enough for listings to import."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Role = Literal["feature", "outcome", "context"]
Modality = Literal["clinical", "pathology", "genomic", "radiology"]
Kind = Literal["table", "expression", "mutations", "embedding", "images"]
TimeAxis = Literal["date", "days", "visit"]


class Column(BaseModel):
    """A column's meaning. The defaults describe a plain measured feature."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    role: Role = "feature"
    modality: Modality | None = None
    """Where it differs from the view's."""
    at_diagnosis: bool = True
    """Recognised, or declared, as known at diagnosis."""
    concept: str | None = None
    """What a well-known name stands for (`er`, `her2`, `subtype`), the same however a table spells it."""
    sources: tuple[str, ...] = ()
    """For a label: the column names or concepts that it was made from, which must never predict it."""
    time: float | None = None
    """For a column that belongs to one visit: when it becomes known."""
    event: str | None = None
    """For a status stored as 0 and 1: the file's value that became 1."""
    is_date: bool = False
    """The values are days since 1970-01-01."""
