"""Gene names, written one way whatever the file did to them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from bctk.errors import BctError, some_of
from bctk.readers.roles import words_of
from bctk.readers.sheets import Sheet, Source, read_sheet

PROBE = re.compile(r"\S+_[as]t|AFFX-\S+|ILMN_\d+|A_\d\d_P\d+|Contig\d+(_RC)?|[NX][MR]_\d+|ENS[GT]\d+\S*", re.I)
_SYMBOL_HEADINGS = (
    r"approved (gene )?symbol",
    r"(hugo|hgnc)( gene)?( symbol)?",
    r"(ncbi |official )?gene ?(symbol|name)s?",
    r"symbols?",
    r"genes?",
)
_SPREADSHEET_DATE = re.compile(
    r"0?(?P<day>\d\d?)[-. ]+(?P<month>MAR|SEP|DEC)T?|(?P<month2>MAR|SEP|DEC)-0?(?P<day2>\d\d?)"
    r"|\d{4}-(?P<month3>03|09|12)-0?(?P<day3>\d\d?)"
)
_DATE_GENES = {"MAR": "MARCH", "03": "MARCH", "SEP": "SEPT", "09": "SEPT", "DEC": "DEC", "12": "DEC"}


def symbol_column(names: Sequence[str]) -> str | None:
    """The column whose heading says that it holds gene symbols."""
    headings = ((heading, name) for heading in _SYMBOL_HEADINGS for name in names[:200])
    return next((name for heading, name in headings if re.fullmatch(heading, words_of(name))), None)


def normalise_genes(names: Sequence[str]) -> list[str]:
    """Symbols in upper case, without an Entrez or version suffix, and restored where a spreadsheet made a date."""
    # `ESR1_2099` has a suffix, but `ILMN_1343291` and `gene_7` do not: there, every name has the same stem.
    stems = [
        found[1]
        for name in names
        if "_" in name and not PROBE.fullmatch(name) and (found := re.fullmatch(r"(.+)_\d+", name))
    ]
    suffixed = len(set(stems)) > max(1, len(stems) / 2) or len(stems) == 1
    genes = [_normalise(name, suffixed) for name in names]
    for number in "12":
        # MARC1 and MARCH1 both become 1-Mar. Files list them in that order.
        dated = [at for at, gene in enumerate(genes) if gene == f"MARCH{number}" and names[at].upper() != gene]
        if len(dated) == 2:
            genes[dated[0]] = f"MARC{number}"
    return genes


def _normalise(name: str, suffixed: bool) -> str:
    gene = name.strip().upper()
    if gene.isalnum() and "ORF" not in gene:
        return gene
    if ensembl := re.fullmatch(r"(ENS[GT]\d+)(\.\d+)?(_PAR_Y)?", gene):
        return ensembl[1]
    if pair := re.fullmatch(r"ENS[GT][\d.]+[|_](.+)", gene) or re.fullmatch(r"\?\|(\d+)", gene):
        gene = pair[1]
    elif PROBE.fullmatch(gene):
        return gene.lower() if gene.endswith(("_AT", "_ST")) else gene
    gene = re.sub(r"\|.*| \(\d+\)$|_\d+$" if suffixed else r"\|.*| \(\d+\)$", "", gene)
    if date := _SPREADSHEET_DATE.fullmatch(gene):
        month, day = (date[part] or date[f"{part}2"] or date[f"{part}3"] for part in ("month", "day"))
        return (_DATE_GENES[month] + day).replace("SEPT15", "SEP15")
    return re.sub(r"^(C[\dXY]+)ORF", r"\1orf", gene)


@dataclass(frozen=True)
class GeneNamer:
    """Turns a file's names into symbols, through a probe table and then an alias table if there are any."""

    probes: dict[str, str] | None = None
    aliases: dict[str, str] | None = None

    @classmethod
    def from_tables(cls, probes: Source | None = None, aliases: Source | None = None) -> "GeneNamer":
        return cls(
            None if probes is None else _read_mapping(read_sheet(probes), r"^id( ref)?$|probe|ensembl|entrez|ilmn"),
            None if aliases is None else _read_mapping(read_sheet(aliases), r"alias|prev|synonym|alternative|^symbol$"),
        )

    def symbols(self, names: Sequence[str]) -> list[str | None]:
        """None for a probe that the table gives no single gene."""
        genes: list[str | None] = list(normalise_genes(names))
        if self.probes is not None:
            genes = [self.probes.get(gene or "") for gene in genes]
            if not any(genes):
                raise BctError(
                    f"The probe table lists none of the file's names. The file has {some_of(names)}; "
                    f"the table has {some_of(self.probes)}."
                )
        return [(self.aliases or {}).get(gene or "", gene) for gene in genes]


def _read_mapping(sheet: Sheet, source_heading: str) -> dict[str, str]:
    """Other names to symbols. A symbol stands for itself, and a name that several genes share maps to none."""
    target = symbol_column(sheet.names) or (sheet.names[1] if len(sheet.names) == 2 else None)
    others = [name for name in sheet.names if name != target]
    if target is None or not others:
        raise BctError(f"{sheet.label} needs a column of probes or aliases, and one headed 'symbol'.")
    sources = [name for name in others if re.search(source_heading, words_of(name))] or others[:1]
    written = sheet.text(target).dropna()
    written = written[~written.str.contains("///", regex=False)]
    symbols = dict(zip(written.index, normalise_genes(written.tolist()), strict=True))
    pairs: set[tuple[str, str]] = set()
    for source in sources:
        names = sheet.text(source)[written.index].dropna().str.split(r"\s*[|,]\s*").explode()
        pairs.update(zip(normalise_genes(names.tolist()), map(symbols.__getitem__, names.index), strict=True))
    counts = Counter(name for name, _ in pairs)
    return {name: symbol for name, symbol in sorted(pairs) if counts[name] == 1} | {s: s for s in symbols.values()}
