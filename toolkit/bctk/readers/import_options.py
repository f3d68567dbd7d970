"""The options of each import. Flags, help and a version's identity derive from them."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from bctk.errors import BctError, suggest
from bctk.readers.columns import Modality


def _assignments(value: Any) -> Any:
    """`a=1,b=2` as a mapping. A comma may stand in a name, and the last `=` of each part is the sign."""
    if not isinstance(value, str):
        return value
    if not re.search(r"=[^,]*$", value):
        raise ValueError("expected OLD=NEW,OLD=NEW")
    return {old.strip(): new.strip() for old, new in re.findall(r"(.+?)=([^,=]*)(?:,|$)", value)}


def _listed(value: Any) -> Any:
    return (value,) if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Recoding = Annotated[dict[str, str | None], BeforeValidator(_assignments)]


class ImportOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True)

    id_format: str | None = None
    """Rewrite patient ids: 'MB-{:04d}' turns 5 into MB-0005."""
    encoding: str | None = None
    """Of a text file that is not UTF-8, such as cp1252 or utf-16."""
    all_samples: bool = False
    """Keep undated metastases and recurrences, as lesions beside a patient's primary."""
    simulated: bool = False
    """Label the data as simulated, in the store and in reports."""

    @classmethod
    def checked(cls, **given: Any) -> Self:
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            if first["type"] == "extra_forbidden":
                raise BctError(f"There is no option {name!r}. {suggest(name, cls.model_fields)}") from None
            raise BctError(f"--{name.replace('_', '-')}: {first['msg']}; got {first['input']!r}.") from None


class FileOptions(ImportOptions):
    id: str | None = None
    """The column of patient or sample ids.  [default: found by its name]"""
    sheet: str | None = None
    """A workbook's sheet, by name or number.  [default: the first with data]"""
    columns: Names = ()
    """Keep only these: names, patterns (er_*) and ranges (age..stage, 32..520)."""
    exclude: Names = ()
    """Leave these columns out."""


class TableOptions(FileOptions):
    time: str | None = None
    """The column that says when each row was measured: dates, days or visits."""
    lesion: str | None = None
    """The column that tells a patient's lesions or samples apart."""
    date_format: str | None = None
    """For dates that could be read two ways, such as %d/%m/%Y."""
    visits: Literal["auto", "none"] | Annotated[dict[str, float], BeforeValidator(_assignments)] = "auto"
    """Column suffixes and their visits, as in 'pre=0,post=1'; or 'none' if no suffix is a visit."""
    modality: Modality | None = None
    """Of the columns whose names do not say.  [default: judged from the others]"""
    column_modality: dict[str, Modality] = {}
    """COLUMNS=MODALITY, for columns that differ from the rest."""
    outcomes: Names = ()
    """Columns that are targets, and never inputs by default."""
    context: Names = ()
    """Columns for filters and subgroups, and never inputs by default."""
    features: Names = ()
    """Columns wrongly taken for outcomes or context."""
    known: Names = ()
    """Features that were known at diagnosis, so that a default fit uses them."""
    categorical: Names = ()
    """Columns whose numbers are only codes."""
    missing: Names = ()
    """Further ways in which this file says 'missing', such as -999."""
    event: dict[str, str] = {}
    """COLUMN=VALUE: the value that is the event. It becomes 1 and the others 0."""
    recode: dict[str, Recoding] = {}
    """'COLUMN:OLD=NEW,OLD=NEW': rename or merge levels. An empty NEW is missing."""
    derive: dict[str, str] = {}
    """NAME=SQL: add an outcome. In place of SQL: surrogate, surrogate(ER,PR,HER2,FISH) or oncotype_risk."""
    sources: dict[str, Names] = {}
    """LABEL=COLUMNS: what a ready-made label was made from, so that they never predict it."""


class ExpressionOptions(FileOptions):
    genes_in: Literal["rows", "columns"] | None = None
    """Where the genes are.  [default: judged from the names]"""
    scale: Literal["log", "linear", "counts"] | None = None
    """log is kept; linear becomes log2(x + 1); counts become log2(CPM + 1).  [default: judged from the values]"""


class MutationOptions(FileOptions):
    classes: Names = ()
    """The variant classes to count.  [default: those that change the protein]"""
