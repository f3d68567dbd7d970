"""Which way an expression file lies, and which of its rows and columns are genes. An outcome is no gene."""

import re
from collections.abc import Sequence
from itertools import compress

import numpy as np

from bctk.arrays import Array, Floats
from bctk.errors import BctError, some_of
from bctk.readers.cells import is_numeric, is_word, numbers_and_strays
from bctk.readers.genes import PROBE, normalise_genes, symbol_column
from bctk.readers.import_options import ExpressionOptions
from bctk.readers.patterns import match_column
from bctk.readers.roles import UNRECOGNISED, recognise, words_of
from bctk.readers.sheets import Sheet
from bctk.readers.table_keys import find_patient_column, find_sample_column, select_columns

_ANNOTATION = re.compile(
    r"entrez.*|gene ?(id|name|type|symbol|length|biotype)s?|(hugo|hgnc).*|ensembl.*|probe.*|id ref|symbol|description"
    r"|name|chr(om(osome)?)?|start|end|strand|length|cytoband|locus.*|transcript.*|composite element ref"
)
_GENE_HEADING = re.compile(r"(gene|probe|ensembl|entrez|hugo|hgnc|symbol|transcript|feature).*|id ref")
_GENE_LIKE = re.compile(
    r"(GENE|G|PROBE)_?\d+|C\d+orf\d+|(ABC|SLC|ZNF|KRT|COL|CYP|CDK|CCN|MMP|FOX|HOX|RP[LS]|IL|CD|MAP|FGF|BCL|KIF)[A-Z]?\d.*"
    r"|ESR1|PGR|ERBB\d|MKI67|TP53|BRCA\d|GATA\d|EGFR|MYC|PIK3.*|PTEN|AURK.|BIRC\d|GAPDH|ACTB|A1BG|A2M.*|TOP2A|GRB7"
)
_SAMPLE_LIKE = re.compile(r"TCGA\W.*|GSM\d+|[SED]RR\d+|(SAMPLE|PATIENT|CASE|TUMOU?R|MB|PT|[SPT])[\W_]?\d+", re.I)
_NOT_GENES = re.compile(r"__\w+|N_(unmapped|multimapping|noFeature|ambiguous)|(?i:(grand )?totals?|sum|mean|average)")
# Genes whose symbols are also names of clinical columns.
_GENES_ALWAYS = re.compile(r"HR|PGR(-AS1)?|MIB1|FGA|FH|IDS|LBP|NODAL|STIL|HLA-DOB|TRT-.*")
_GENES_OR_OUTCOMES = frozenset({"EFS", "TTR"})
_NAMES_JUDGED = 500
_FEWEST_SAMPLES_JUDGED = 10


def genes_are_rows(sheet: Sheet) -> bool:
    down = sheet.text(sheet.names[0]).dropna().tolist()[:_NAMES_JUDGED]
    across = sheet.names[1:_NAMES_JUDGED]
    evidence = _gene_likeness(down) - _gene_likeness(across)
    named = find_patient_column(sheet.names[:5]) or find_sample_column(sheet.names[:5]) or "id"
    headings = [words_of(name) for name in sheet.names[:3]]
    headed = bool(_GENE_HEADING.fullmatch(headings[0]) or symbol_column(sheet.names[:3])) - (named.lower() != "id")
    # R and Xena put "sample" over a column of genes, so the names themselves outweigh the heading.
    if score := evidence + 0.2 * headed:
        return score > 0
    raise BctError(
        f"Cannot tell whether {sheet.label} has genes in its rows ({some_of(down, 3)}) or its columns "
        f"({some_of(across, 3)}). Say which with --genes-in."
    )


def _gene_likeness(names: Sequence[str]) -> float:
    """Above zero for genes and probes, below it for samples."""
    if not names:
        return 0.0
    genes = np.mean([bool(_GENE_LIKE.fullmatch(name) or PROBE.fullmatch(name)) for name in normalise_genes(names)])
    samples = np.mean([bool(_SAMPLE_LIKE.fullmatch(name)) for name in names])
    # Ids share a stem and differ in a number; symbols do not.
    stems = {re.sub(r"\d+", "", name) for name in names}
    serial = not genes and len(names) > 2 and len(stems) == 1 and stems != {""}
    return min(1.0, 10 * float(genes)) - max(float(samples), 0.5 * serial)


def gene_columns(sheet: Sheet, options: ExpressionOptions, by_probe: bool) -> list[str]:
    """For genes in rows: the column that names them, and any other id for those without a symbol."""
    if options.id:
        return [match_column(options.id, sheet.names)]
    if by_probe or not (symbols := symbol_column(sheet.names[:10])):
        return sheet.names[:1]
    return [symbols, *(name for name in sheet.names[:3] if name != symbols and _ANNOTATION.fullmatch(words_of(name)))]


def value_columns(sheet: Sheet, keys: Sequence[str], options: ExpressionOptions, in_rows: bool) -> dict[str, bool]:
    """The columns that the options leave, and whether each holds expression values."""
    written = dict(zip(sheet.names, sheet.header.written, strict=True))
    chosen = [name for name in select_columns(sheet.names, options) if name not in keys and written[name]]
    if options.columns:
        others = [name for name in chosen if not in_rows and is_other(name) and recognise(name).role != "feature"]
    elif in_rows:
        others = [name for name in chosen[:12] if _ANNOTATION.fullmatch(words_of(name))]
        others += [name for name in chosen[:12] + chosen[12:][-12:] if _is_text(sheet, name)]
    else:
        others = [name for name in chosen if is_other(name) or _is_text(sheet, name)]
    return dict.fromkeys(chosen, True) | dict.fromkeys(others, False)


def is_other(name: str) -> bool:
    """Whether the name is that of a clinical variable, a total or a counter's tally."""
    if _NOT_GENES.fullmatch(name):
        return True
    if recognise(name) is UNRECOGNISED:
        return False
    symbol = re.sub(r"[_|]\d+$| \(\d+\)$", "", name.upper())
    return not (PROBE.fullmatch(name) or _GENES_ALWAYS.fullmatch(symbol) or symbol in _GENES_OR_OUTCOMES)


def misfits(matrix: Floats, names: Sequence[str], mixed: bool) -> Array:
    """The columns of samples by genes that are unlike genes: worded names, or codes among measurements.

    `mixed` says that the file is known to hold clinical variables.
    """
    worded = np.array([" " in name and " " in re.sub(r" \(\d+\)$| /// ", "", name) for name in names])
    some = matrix[:: max(1, len(matrix) // 100)]
    whole = ((some % 1 == 0) | np.isnan(some)).all(axis=0) & (np.fmax.reduce(some) > np.fmin.reduce(some))
    unlike_symbols = np.array([name != name.upper() or bool(_GENES_ALWAYS.fullmatch(name)) for name in names])
    coded = whole & unlike_symbols & (whole.mean() < 0.5) & (len(some) >= _FEWEST_SAMPLES_JUDGED)
    coded[coded] = [not PROBE.fullmatch(name) and "orf" not in name for name in compress(names, coded)]
    outcomes = np.array([mixed and name.upper() in _GENES_OR_OUTCOMES for name in names])
    found: Array = (worded & (worded.mean() < 0.5)) | coded | outcomes
    return found


def _is_text(sheet: Sheet, name: str) -> bool:
    cells = sheet.cells(name)
    if is_numeric(cells):
        return False
    start = cells[0].as_py()
    if start is not None and not is_word(start.strip()):
        return False
    numbers, strays = numbers_and_strays(cells, sheet.header.decimal or ".", name)
    return bool(len(strays) - strays.null_count > np.count_nonzero(~np.isnan(numbers)))
