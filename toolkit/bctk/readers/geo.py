"""The samples' characteristics that head a GEO series matrix."""

import csv
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bctk.errors import BctError
from bctk.readers.delimited import text_blocks
from bctk.readers.sheets import Sheet, Source, read_sheet


def read_characteristics(source: Source, encoding: str | None = None) -> Sheet | None:
    """A row for each sample, if the source is a series matrix."""
    if isinstance(source, pd.DataFrame) or "series_matrix" not in (path := Path(source)).name.lower():
        return None
    head = ""
    for block in text_blocks(path, encoding):
        head += block
        if not head.startswith("!") or "!series_matrix_table_begin" in block:
            break
    rows = list(csv.reader((line for line in head.split("\n") if line.startswith("!Sample_")), delimiter="\t"))
    accessions = next((row[1:] for row in rows if row[0] == "!Sample_geo_accession"), None)
    if not accessions:
        return None
    samples = [{"geo_accession": accession} for accession in accessions]
    for heading, *cells in rows:
        if heading == "!Sample_characteristics_ch1":
            if len(cells) != len(samples):
                raise BctError(f"{path.name} has {len(samples)} samples, but {len(cells)} characteristics.")
            # A sample that lacks one has the rest moved up, so each cell is read by its own label.
            for sample, (label, colon, value) in zip(samples, (cell.partition(": ") for cell in cells), strict=True):
                sample |= {label: value} if colon else {}
    return replace(read_sheet(pd.DataFrame(samples)), label=path.name)
