"""Gene expression as samples by genes, in single precision, whichever way the file lies."""

import re
from functools import reduce
from itertools import chain, compress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bctk.arrays import Floats
from bctk.errors import BctError, some_of
from bctk.readers.cells import is_numeric, numbers_and_strays
from bctk.readers.expression_layout import gene_columns, genes_are_rows, is_other, misfits, value_columns
from bctk.readers.expression_scale import to_log_scale
from bctk.readers.genes import GeneNamer
from bctk.readers.geo import read_characteristics
from bctk.readers.ids import ids_in_paths, normalise_samples
from bctk.readers.import_options import ExpressionOptions
from bctk.readers.roles import recognise
from bctk.readers.samples import (
    as_sample_sheet,
    describe_samples,
    sample_columns,
    sample_keys,
    samples_to_keep,
    with_details,
)
from bctk.readers.sheets import Sheet, Source, read_blocks
from bctk.readers.snapshot import Snapshot


def read_expression(
    source: Source,
    options: ExpressionOptions | None = None,
    *,
    probes: Source | None = None,
    aliases: Source | None = None,
    sample_sheet: pd.DataFrame | None = None,
) -> Snapshot:
    """Tumour samples by genes, on a log scale. Names that stand for one gene are averaged within each sample."""
    options = options or ExpressionOptions()
    namer = GeneNamer.from_tables(probes, aliases)
    if sample_sheet is None and (characteristics := read_characteristics(source, options.encoding)):
        sample_sheet = as_sample_sheet(characteristics)
    notes: list[str] = []
    label, matrix, samples, names = _read_matrix(source, options, probes is not None, notes)
    if any(re.fullmatch(r"-?\d*\.\d*[1-9]\d*", name) for name in names[:10]):
        raise BctError(f"{label} has measurements where gene names should be: {some_of(names)}. See --id.")
    matrix, samples = _tumour_samples(matrix, samples, sample_sheet, label, notes)
    if not (kept := samples_to_keep(samples, options, notes)).all():
        matrix, samples = matrix[kept], samples[kept]
    notes.append(to_log_scale(matrix, options.scale, label))
    matrix, genes = _merge_genes(matrix, namer.symbols(names), notes)
    keys, axis = sample_keys(samples, options.id_format)
    return Snapshot(keys, pd.DataFrame(matrix, columns=genes, copy=False), "genomic", "expression", axis, notes=notes)


def _read_matrix(
    source: Source, options: ExpressionOptions, by_probe: bool, notes: list[str]
) -> tuple[str, Floats, pd.DataFrame, list[str]]:
    """The file's name, its values as samples by genes, the samples, and the genes as the file names them."""
    numbers_from = None
    blocks = read_blocks(source, options.sheet, options.encoding, lambda: numbers_from)
    first = next(blocks)
    label, written = first.label, dict(zip(first.names, first.header.written, strict=True))
    if not len(first.rows):
        raise BctError(f"{label} has a header but no rows.")
    in_rows = genes_are_rows(first) if options.genes_in is None else options.genes_in == "rows"
    about_samples = {} if in_rows else sample_columns(first, options)
    keys = gene_columns(first, options, by_probe) if in_rows else list(about_samples.values())
    is_value = value_columns(first, keys, options, in_rows)
    chosen, others = ([name for name in is_value if is_value[name] == wanted] for wanted in (True, False))
    if not chosen:
        raise BctError(f"{label} has no columns of expression values. Its columns are {some_of(first.names)}.")
    if {"unstranded", "stranded_first"} <= set(chosen):
        raise BctError(f"{label} has several measures of one sample. Join the samples' files, with a column for each.")
    if chosen == first.names[-len(chosen) :]:
        numbers_from = len(first.names) - len(chosen)
    mixed = bool(others) and not in_rows

    parts: list[Floats] = []
    names, samples = [], []
    for block in filter(lambda block: len(block.rows), chain([first], blocks)):
        if in_rows:
            genes = reduce(lambda a, b: np.where(pd.isna(a), b, a), (block.text(key).to_numpy() for key in keys))
            real = np.array([pd.notna(gene) and not is_other(gene) for gene in genes])
            others += [gene if pd.notna(gene) else "a blank name" for gene in genes[~real]]
            mixed |= any(pd.notna(gene) and recognise(gene).role == "outcome" for gene in genes[~real])
            block = block.keep(real)
            names += list(genes[real])
        else:
            samples.append(describe_samples(block, about_samples))
        parts.append(_numbers(block, chosen) if block.numbers is None else block.numbers)
    del first, block
    matrix, across = _stack(parts, transposed=in_rows), [written[name] for name in chosen]
    if not in_rows:
        names = across
    if not names:
        raise BctError(f"{label} has no genes, only {some_of(others)}.")
    if not options.columns and (odd := misfits(matrix, names, mixed)).any():
        others += list(compress(names, odd))
        matrix, names = matrix.compress(~odd, axis=1), list(compress(names, ~odd))

    notes.append(f"{label} has genes in {'rows' if in_rows else 'columns'}.")
    if others:
        notes.append(f"Left out {len(others):,} rows or columns that are not expression: {some_of(others, 8)}.")
    return label, matrix, pd.DataFrame({"sample": across}) if in_rows else pd.concat(samples), names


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
    if texts and len(sheet.rows):
        joined = pa.concat_arrays([chunk for at in texts for chunk in columns[at].chunks])
        numbers, strays = numbers_and_strays(joined, sheet.header.decimal, sheet.label)
        if strays.null_count < len(strays):
            column, row = divmod(stray := pc.index(strays.is_valid(), True).as_py(), len(sheet.rows))
            raise BctError(
                f"{sheet.label}, row {sheet.rows[row]}, column {names[texts[column]]!r}: {strays[stray].as_py()!r} "
                "is not a number. Correct it, or pick the expression values with --columns or --exclude."
            )
        block[texts] = numbers.reshape(len(texts), len(sheet.rows))
    block[np.isinf(block)] = np.nan
    return block.T


def _stack(parts: list[Floats], transposed: bool) -> Floats:
    """The blocks as samples by genes. Each is let go as soon as it is copied."""
    if len(parts) == 1:
        return parts.pop().T if transposed else parts.pop()
    shape = (sum(map(len, parts)), parts[0].shape[1])
    matrix = np.empty(shape[::-1] if transposed else shape, dtype=np.float32)
    as_filed, end = matrix.T if transposed else matrix, shape[0]
    while parts:
        part = parts.pop()
        as_filed[end - len(part) : end] = part
        end -= len(part)
    return matrix


def _tumour_samples(
    matrix: Floats, samples: pd.DataFrame, sample_sheet: pd.DataFrame | None, label: str, notes: list[str]
) -> tuple[Floats, pd.DataFrame]:
    ids = ids_in_paths(samples["sample"])
    listed = set() if sample_sheet is None else set(sample_sheet["sample"])
    if ids.str.fullmatch(r"X\d[\w.]*").all() and listed.isdisjoint(ids):
        ids = ids.str[1:]
        notes.append("Removed the X that R puts before ids that start with a digit.")
    if (ids := normalise_samples(ids)).isna().any():
        raise BctError(f"{label} has a sample without an id. Name it, or remove it.")
    if listed and listed.isdisjoint(ids):
        raise BctError(f"{label} has the samples {some_of(ids)}, but the table of samples {some_of(sorted(listed))}.")
    samples = with_details(samples.assign(sample=ids), sample_sheet)
    normal = samples["normal"].to_numpy()
    empty = np.isnan(np.fmax.reduce(matrix, axis=1))
    repeated = samples.duplicated().to_numpy()
    for at in np.flatnonzero(repeated):
        original = np.argmax(samples["sample"] == samples["sample"][at])
        repeated[at] = np.array_equal(matrix[at], matrix[original], equal_nan=True)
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
