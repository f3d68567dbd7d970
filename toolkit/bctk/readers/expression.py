"""Gene expression as samples by genes, in single precision, whichever way the file lies."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bctk.arrays import Array, Floats
from bctk.errors import BctError, some_of
from bctk.readers.cells import is_numeric, is_word, numbers_and_strays
from bctk.readers.expression_scale import to_log_scale
from bctk.readers.genes import PROBE, GeneNamer, normalise_genes, symbol_column
from bctk.readers.ids import is_normal_tissue, normalise_samples, sample_keys
from bctk.readers.import_options import ExpressionOptions
from bctk.readers.patterns import match_column
from bctk.readers.roles import UNRECOGNISED, recognise, words_of
from bctk.readers.sheets import Sheet, Source, read_blocks
from bctk.readers.snapshot import Snapshot
from bctk.readers.table_keys import (
    find_id_column,
    find_patient_column,
    find_sample_column,
    required_text,
    select_columns,
)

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
_AMBIGUOUS_SYMBOLS = re.compile(r"HR|PGR|MIB1|RPS\d+\w*")
_NAMES_JUDGED = 500


def read_expression(
    source: Source,
    options: ExpressionOptions | None = None,
    *,
    probes: Source | None = None,
    aliases: Source | None = None,
    patient_of: Mapping[str, str] | None = None,
) -> Snapshot:
    """Tumour samples by genes, on a log scale. Names that stand for one gene are averaged within each sample."""
    options = options or ExpressionOptions()
    namer = GeneNamer.from_tables(probes, aliases)
    notes: list[str] = []
    blocks = read_blocks(source, options.sheet, options.encoding)
    first = next(blocks)
    if not len(first.rows):
        raise BctError(f"{first.label} has a header but no rows.")
    in_rows = _genes_are_rows(first) if options.genes_in is None else options.genes_in == "rows"
    keys = _label_columns(first, options, in_rows, by_probe=probes is not None)
    chosen = _value_columns(first, keys, options, in_rows, notes)

    parts: list[Floats] = []
    labels = []
    for block in chain([first], blocks):
        if len(block.rows):
            parts.append(_numbers(block, chosen))
            labels.append(pd.concat([block.text(k) if in_rows else required_text(block, k) for k in keys], axis=1))
    label, row_names = first.label, pd.concat(labels)
    written = dict(zip(first.names, first.header.written, strict=True))
    column_names = pd.Series([written[name] for name in chosen], dtype=object)
    del first, block
    if in_rows:
        # A gene without a symbol goes by its other id.
        names, samples = row_names.iloc[:, 0].fillna(row_names.iloc[:, -1]).fillna("__unnamed"), column_names
    else:
        names, samples = column_names, row_names.iloc[:, 0]
        if len(keys) > 1:
            patient_of = dict(zip(normalise_samples(samples), row_names.iloc[:, 1], strict=True))
    matrix = _stack(parts, transposed=in_rows)

    if names.str.fullmatch(r"-?\d*\.\d*[1-9]\d*").any():
        raise BctError(f"{label} has measurements where gene names should be: {some_of(names)}. See --id.")
    if not (real := _are_genes(names.tolist(), in_rows and not options.columns, notes)).all():
        matrix, names = matrix[:, real], names[real]
    matrix, samples = _tumour_samples(matrix, samples, label, notes)
    notes.append(to_log_scale(matrix, options.scale, label))
    matrix, genes = _merge_genes(matrix, namer.symbols(names.tolist()), notes)
    values = pd.DataFrame(matrix, columns=genes, copy=False)
    notes.insert(0, f"{label} has genes in {'rows' if in_rows else 'columns'}.")
    return Snapshot(sample_keys(samples, options.id_format, patient_of), values, "genomic", "expression", notes=notes)


def _genes_are_rows(sheet: Sheet) -> bool:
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
    return float(min(1.0, 10 * genes) - max(samples, 0.5 * serial))


def _label_columns(sheet: Sheet, options: ExpressionOptions, in_rows: bool, by_probe: bool) -> list[str]:
    """The column that names each row; then one of other gene ids, or of the samples' patients."""
    if options.id:
        return [match_column(options.id, sheet.names)]
    if not in_rows:
        sample, patient = find_sample_column(sheet.names), find_patient_column(sheet.names)
        return [sample, patient] if sample and patient else [find_id_column(sheet)]
    symbols = None if by_probe else symbol_column(sheet.names[:10])
    other = next((name for name in sheet.names[:3] if name != symbols and _ANNOTATION.fullmatch(words_of(name))), None)
    return [symbols, other or symbols] if symbols else sheet.names[:1]


def _is_clinical(name: str) -> bool:
    if PROBE.fullmatch(name) or _AMBIGUOUS_SYMBOLS.fullmatch(name.upper()):
        return False
    return recognise(name) is not UNRECOGNISED


def _value_columns(
    sheet: Sheet, keys: list[str], options: ExpressionOptions, in_rows: bool, notes: list[str]
) -> list[str]:
    """Without `columns`, all but annotation, text and well-known clinical names: an outcome is no gene."""
    chosen = [name for name in select_columns(sheet.names, options) if name not in keys]
    written = dict(zip(sheet.names, sheet.header.written, strict=True))
    chosen = [name for name in chosen if written[name]]
    if options.columns:
        others = [name for name in chosen if not in_rows and _is_clinical(name) and recognise(name).role != "feature"]
    elif in_rows:
        others = [name for name in chosen[:12] if _ANNOTATION.fullmatch(words_of(name))]
        others += [name for name in chosen[:12] + chosen[12:][-12:] if name not in others and _is_text(sheet, name)]
    else:
        others = [name for name in chosen if _is_clinical(name) or _is_text(sheet, name)]
    if others:
        notes.append(f"Left out {len(others):,} columns that are not expression: {some_of(others, 8)}.")
    unwanted = set(others)
    if not (chosen := [name for name in chosen if name not in unwanted]):
        raise BctError(f"{sheet.label} has no columns of expression values. Its columns are {some_of(sheet.names)}.")
    return chosen


def _is_text(sheet: Sheet, name: str) -> bool:
    cells = sheet.cells(name)
    if is_numeric(cells):
        return False
    start = cells[0].as_py()
    if start is not None and not is_word(start.strip()):
        return False
    numbers, strays = numbers_and_strays(cells, sheet.header.decimal or ".", name)
    return bool(len(strays) - strays.null_count > np.count_nonzero(~np.isnan(numbers)))


def _numbers(sheet: Sheet, names: list[str]) -> Floats:
    """The block's rows by these columns. Text is converted in one piece, since columns are many and short."""
    columns = sheet.table.select(names).columns
    block = np.empty((len(names), len(sheet.rows)), dtype=np.float32)
    texts = []
    for at, cells in enumerate(columns):
        if is_numeric(cells):
            block[at] = cells.to_numpy()
        else:
            texts.append(at)
    if texts:
        joined = pa.concat_arrays([chunk for at in texts for chunk in columns[at].chunks])
        numbers, strays = numbers_and_strays(joined, sheet.header.decimal, sheet.label)
        if strays.null_count < len(strays):
            column, row = divmod(stray := pc.index(strays.is_valid(), True).as_py(), len(sheet.rows))
            raise BctError(
                f"{sheet.label}, row {sheet.rows[row]}, column {names[texts[column]]!r}: {strays[stray].as_py()!r} "
                "is not a number. Correct it, or pick the expression values with --columns or --exclude."
            )
        block[texts] = numbers.reshape(len(texts), -1)
    block[np.isinf(block)] = np.nan
    return block.T


def _stack(parts: list[Floats], transposed: bool) -> Floats:
    """The blocks as samples by genes. Each is let go as soon as it is copied."""
    shape = (sum(map(len, parts)), parts[0].shape[1])
    matrix = np.empty(shape[::-1] if transposed else shape, dtype=np.float32)
    as_filed, end = matrix.T if transposed else matrix, shape[0]
    while parts:
        part = parts.pop()
        as_filed[end - len(part) : end] = part
        end -= len(part)
    return matrix


def _are_genes(names: list[str], check_clinical: bool, notes: list[str]) -> Array:
    real = np.array([not (_NOT_GENES.fullmatch(name) or (check_clinical and _is_clinical(name))) for name in names])
    if not real.all():
        others = [name for name, gene in zip(names, real, strict=True) if not gene]
        notes.append(f"Left out {len(others):,} rows that are not genes: {some_of(others)}.")
    return real


def _tumour_samples(matrix: Floats, written: pd.Series, label: str, notes: list[str]) -> tuple[Floats, pd.Series]:
    if written.str.fullmatch(r"X\d[\w.]*").all():
        written = written.str[1:]
        notes.append("Removed the X that R puts before ids that start with a digit.")
    samples = normalise_samples(written).reset_index(drop=True)
    normal = is_normal_tissue(samples).to_numpy()
    empty = np.isnan(np.fmax.reduce(matrix, axis=1, initial=np.nan))
    repeated = samples.duplicated().to_numpy()
    for at in np.flatnonzero(repeated):
        if not np.array_equal(matrix[at], matrix[np.argmax(samples == samples[at])], equal_nan=True):
            raise BctError(f"{label} has two different profiles for {samples[at]}. Remove one, or rename it.")
    for dropped, why in ((normal, "of normal tissue"), (empty, "with no value"), (repeated, "that repeat another")):
        notes += [f"Left out {dropped.sum():,} samples {why}."] if dropped.any() else []
    if not (kept := ~(normal | empty | repeated)).any():
        raise BctError(f"{label} has no tumour sample with values. {' '.join(notes)}")
    return (matrix, samples) if kept.all() else (matrix[kept], samples[kept])


def _merge_genes(matrix: Floats, symbols: list[str | None], notes: list[str]) -> tuple[Floats, list[str]]:
    codes, genes = pd.factorize(np.array(symbols, dtype=object))
    if unmapped := np.count_nonzero(codes < 0):
        notes.append(f"Left out {unmapped:,} probes that stand for no single gene.")
    if len(genes) < len(symbols):
        members = pd.Series(codes).groupby(codes).indices
        merged = matrix.take([members[code][0] for code in range(len(genes))], axis=1)
        repeated = [code for code in range(len(genes)) if len(members[code]) > 1]
        for code in repeated:
            rows = matrix[:, members[code]]
            with np.errstate(invalid="ignore"):
                merged[:, code] = np.nansum(rows, axis=1) / np.count_nonzero(~np.isnan(rows), axis=1)
        notes += [f"{len(repeated):,} genes occur more than once; took each sample's mean."] if repeated else []
        matrix = merged
    if len(matrix) > 1 and (flat := ~(np.fmax.reduce(matrix) > np.fmin.reduce(matrix))).any():
        notes.append(f"{flat.sum():,} genes are constant or empty: {some_of(genes[flat])}.")
    return matrix, list(genes)
