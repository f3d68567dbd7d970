"""Who was sequenced, and for which genes. This is what tells a zero from a missing value."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bctk.errors import BctError
from bctk.readers.delimited import text_blocks
from bctk.readers.gene_sets import portal_field, read_gene_list
from bctk.readers.ids import normalise_samples
from bctk.readers.sheets import Source, read_sheet
from bctk.readers.table_keys import find_id_column, find_sample_column
from bctk.readers.workbooks import WORKBOOK_SUFFIXES

WHOLE_EXOME = re.compile(r"w[exg]s|wxs/wgs|whole.*", re.I)


def read_sequenced(source: Source) -> dict[str, str | None]:
    """Sequenced samples and their panels' names, from a list, a table, or cBioPortal's case list or gene matrix."""
    if not isinstance(source, pd.DataFrame) and Path(source).suffix.lower() not in (*WORKBOOK_SUFFIXES, ".parquet"):
        text = "".join(text_blocks(Path(source)))
        if (listed := portal_field(text, "case_list_ids")) is not None:
            return dict.fromkeys(sample_list(listed))
        first = text.lstrip().partition("\n")[0]
        if re.search(r"\d", first) and not re.search(r"[\t,;#]", first):
            return dict.fromkeys(sample_list(text))
    sheet = read_sheet(source)
    ids = sheet.names[0] if len(sheet.names) == 1 else find_sample_column(sheet.names) or find_id_column(sheet)
    samples = normalise_samples(sheet.text(ids)).dropna()
    panel = next((name for name in sheet.names if re.search(r"mutations$|panel|assay", name, re.I)), None)
    if panel is None:
        return dict.fromkeys(samples)
    panels = sheet.text(panel)[samples.index]
    return dict(zip(samples[panels.notna()], panels.dropna(), strict=True))


def sample_list(text: str) -> list[str]:
    return list(normalise_samples(pd.Series(text.split(), dtype=object)).dropna())


def read_panels(paths: Sequence[str | Path]) -> dict[str, list[str]]:
    """Each panel's genes, under its `stable_id` or else its file's name."""
    panels: dict[str, list[str]] = {}
    for path in map(Path, paths):
        text = "" if path.suffix.lower() in (*WORKBOOK_SUFFIXES, ".parquet") else "".join(text_blocks(path))
        name, genes = portal_field(text, "stable_id") or path.stem, read_gene_list(path)
        if panels.setdefault(name, genes) != genes:
            raise BctError(f"Two different panel files are both named {name!r}. Correct the stable_id in {path.name}.")
    return panels
