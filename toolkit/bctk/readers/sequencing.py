"""Who was sequenced, and for which genes. This is what tells a zero from a missing value."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from bctk.errors import BctError
from bctk.readers.gene_sets import plain_text, portal_field, read_gene_list
from bctk.readers.ids import normalise_samples
from bctk.readers.samples import as_sample_sheet
from bctk.readers.sheets import Source, read_sheet

WHOLE_EXOME = re.compile(r"w[exg]s|wxs/wgs|whole.*", re.I)


@dataclass(frozen=True, eq=False)
class Sequenced:
    panel_of: Mapping[str, str | None]
    """Every sequenced sample, with its panel's name if that is known."""
    sample_sheet: pd.DataFrame | None = None


def read_sequenced(source: Source) -> Sequenced:
    """From a list of samples, a table of them, or cBioPortal's case list or gene matrix."""
    text = "" if isinstance(source, pd.DataFrame) else plain_text(Path(source))
    if (listed := portal_field(text, "case_list_ids")) is not None:
        return Sequenced(dict.fromkeys(sample_list(listed)))
    if re.match(r"\s*[^\s,;#]*\d[^\s,;]*\s*$", text, re.M):
        return Sequenced(dict.fromkeys(sample_list(text)))
    sheet = read_sheet(source)
    samples = as_sample_sheet(sheet)
    panel = next((name for name in sheet.names if re.search(r"mutations$|panel|assay", name, re.I)), None)
    if panel is None:
        return Sequenced(dict.fromkeys(samples["sample"]), samples)
    panels = sheet.text(panel)[samples.index].dropna()
    return Sequenced(dict(zip(samples["sample"][panels.index], panels, strict=True)), samples)


def sample_list(text: str) -> list[str]:
    return list(normalise_samples(pd.Series(text.split(), dtype=object)).dropna())


def read_panels(paths: Sequence[str | Path]) -> dict[str, list[str]]:
    """Each panel's genes, under its `stable_id` or else its file's name."""
    panels: dict[str, list[str]] = {}
    for path in map(Path, paths):
        name, genes = portal_field(plain_text(path), "stable_id") or path.stem, read_gene_list(path)
        if panels.setdefault(name, genes) != genes:
            raise BctError(f"Two different panel files are both named {name!r}. Correct the stable_id in {path.name}.")
    return panels
