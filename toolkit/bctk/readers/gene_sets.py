"""Lists of genes: panels and pathway collections."""

import re
from pathlib import Path

from bctk.errors import BctError
from bctk.readers.cells import is_number
from bctk.readers.delimited import text_blocks
from bctk.readers.genes import normalise_genes, symbol_column
from bctk.readers.sheets import read_sheet
from bctk.readers.workbooks import WORKBOOK_SUFFIXES


def read_gene_list(path: str | Path) -> list[str]:
    """Each gene once, from a plain list, a table with a column of symbols, or a cBioPortal panel file."""
    path = Path(path)
    text = plain_text(path)
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    rows = [[cell.strip(' "') for cell in re.split(r"[\t,;]", line)] for line in lines]
    if (listed := portal_field(text, "gene_list")) is not None:
        names = listed.split()
    elif not text or any(len(row) > 1 and symbol_column(row) for row in rows[:5]):
        sheet = read_sheet(path)
        column = symbol_column(sheet.names)
        names = sheet.text(column or sheet.names[0]).dropna().tolist()
        names += sheet.names if column is None and len(sheet.names) == 1 else []
    else:
        names = [name for row in rows for cell in row for name in cell.split()]
        # Numbers beside symbols are their Entrez ids or scores.
        names = [name for name in names if not is_number(name)] or names
    if not (names := [name for name in names if not symbol_column([name])]):
        raise BctError(f"{path.name} lists no genes. Give one symbol a line.")
    return list(dict.fromkeys(normalise_genes(names)))


def read_gmt(path: str | Path) -> dict[str, list[str]]:
    """Gene sets by name. Each line has a name, a description and the genes, with tabs between."""
    path = Path(path)
    sets: dict[str, list[str]] = {}
    for number, line in enumerate(plain_text(path).splitlines(), start=1):
        if not line.strip() or line.startswith("#"):
            continue
        name, *rest = (cell.strip(' "') for cell in line.split("\t"))
        if len(rest) < 2:
            raise BctError(f"{path.name}, line {number}: a gene set needs a name, a description and genes, tabbed.")
        genes = normalise_genes([gene for gene in rest[1:] if gene])
        sets[name] = list(dict.fromkeys([*sets.get(name, []), *genes]))
    if not sets:
        raise BctError(f"{path.name} holds no gene sets.")
    return sets


def plain_text(path: Path) -> str:
    """A file's text; none for a workbook or Parquet."""
    return "" if path.suffix.lower() in (*WORKBOOK_SUFFIXES, ".parquet") else "".join(text_blocks(path))


def portal_field(text: str, key: str) -> str | None:
    """The value of `key: value` in one of cBioPortal's meta, panel or case-list files."""
    found = re.search(rf"(?:^|\t){key}:(.*?)(?=\t\w+:|$)", text, re.M)
    return found[1].strip() if found else None
