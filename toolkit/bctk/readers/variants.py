"""The variants in a MAF, or in a table with a column for each gene."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from bctk.errors import BctError, some_of
from bctk.readers.cells import numbers_and_strays
from bctk.readers.import_options import MutationOptions
from bctk.readers.roles import words_of
from bctk.readers.sheets import Sheet
from bctk.readers.table_keys import select_columns

# The classes of the MAF format, and the like terms of VEP and ANNOVAR, without case or punctuation.
_NON_SILENT = re.compile(
    r"missense|nonsense|nonstop|frameshift|inframe|splicesite|translationstartsite|stop(gain|los)|startlos"
    r"|splice(acceptor|donor)(variant)?$|splicing|proteinaltering|nonsynonymous|startcodon|truncating"
)
_SILENT = re.compile(
    r"silent|synonymous|intron|utr|flank|igr|rna|intergenic|(up|down)stream|splice|targetedregion|noncoding|fusion"
    r"|retained|regulatory|denovostart|codingsequence|nmdtranscript|bindingsite"
)
_CLASS_HEADINGS = ("variant classification", "consequence", "effect", "mutation type", "exonic func ref gene")
_LOCUS_HEADINGS = ("chromosome", "chrom", "chr", "start position", "start pos", "start", "pos", "position")
_ALLELE_HEADINGS = ("reference allele", "ref", "tumor seq allele2", "variant allele", "alt")
_GENE_SUFFIX = re.compile(r"[_. ](mut|mutation|mutated)$", re.I)


def read_variant_rows(
    sheet: Sheet, samples: pd.Series, gene_column: str, options: MutationOptions, notes: list[str]
) -> pd.DataFrame:
    """Each distinct variant's `sample`, `gene` and `count`, which is 0 if it is silent."""
    headings = {words_of(name): name for name in reversed(sheet.names)}
    variants = pd.DataFrame({"sample": samples, "gene": sheet.text(gene_column)})

    locus = [headings[heading] for heading in _LOCUS_HEADINGS if heading in headings]
    alleles = [headings[heading] for heading in _ALLELE_HEADINGS if heading in headings]
    identity = [sheet.text(name) for name in locus + alleles]
    # A row without a position is told apart by its other cells.
    unplaced = np.any([cells.isna() for cells in identity[: len(locus)]] or [np.ones(len(samples))], axis=0)
    if unplaced.any():
        rest = sheet.keep(unplaced)
        identity += [rest.text(name).reindex(sheet.rows) for name in sheet.names]
    cells = pd.concat([variants["gene"], *identity], axis=1, ignore_index=True).apply(_comparable)
    counted = _is_counted(sheet, headings, options, notes) & variants["gene"].notna()
    repeated = cells.assign(sample=samples, counted=counted).duplicated()
    notes.append(
        f"Of {len(variants):,} rows, counted {(counted & ~repeated).sum():,}; left out {repeated.sum():,} duplicates "
        f"and {(~counted & ~repeated).sum():,} that are silent, non-coding or without a gene."
    )
    variants["count"] = counted.astype(np.float32)
    return variants[~repeated].dropna(subset="gene")


def _comparable(cells: pd.Series) -> pd.Series:
    """Codes that are equal for `chr17` and `17`, or `t` and `T`."""
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    folded = pd.factorize(np.array([str(cell).lower().removeprefix("chr") for cell in distinct], dtype=object))[0]
    return pd.Series(folded[codes], index=cells.index)


def _is_counted(sheet: Sheet, headings: Mapping[str, str], options: MutationOptions, notes: list[str]) -> pd.Series:
    counted = pd.Series(True, index=sheet.rows)
    if "mutation status" in headings:
        counted = ~sheet.text(headings["mutation status"]).str.lower().isin(["none", "wildtype", "loh"])
    column = next((headings[heading] for heading in _CLASS_HEADINGS if heading in headings), None)
    if column is None:
        if options.classes:
            raise BctError(f"{sheet.label} has no Variant_Classification column, so --classes cannot apply.")
        notes.append("The file has no Variant_Classification column, so every variant is taken to be non-silent.")
        return counted

    def terms(text: str) -> list[str]:
        return [re.sub(r"[\W_]", "", term.lower()) for term in re.split(r"[,&;]", text)]

    classes = sheet.text(column).fillna("")
    found = {name: terms(name) for name in classes.unique() if name}
    if wanted := {term for name in options.classes for term in terms(name)}:
        if not any(map(wanted.intersection, found.values())):
            raise BctError(f"{sheet.label} has none of those classes. It has {some_of(found, 20)}.")
        return counted & classes.isin([name for name in found if wanted.intersection(found[name])])
    changing = [name for name in found if any(map(_NON_SILENT.search, found[name]))]
    if unknown := [name for name in found if name not in changing and not any(map(_SILENT.search, found[name]))]:
        raise BctError(
            f"{sheet.label}, row {classes.index[classes.isin(unknown)][0]}: cannot tell whether the class "
            f"{unknown[0]!r} is silent. Name those to count with --classes; it has {some_of(found, 20)}."
        )
    return counted & classes.isin(changing)


def read_gene_columns(sheet: Sheet, samples: pd.Series, options: MutationOptions, notes: list[str]) -> pd.DataFrame:
    """The same from a column for each gene, whose cells are counts or protein changes."""
    chosen = [name for name in select_columns(sheet.names, options) if name != samples.name]
    chosen = chosen if options.columns else [name for name in chosen if _GENE_SUFFIX.search(name)]
    if not chosen:
        raise BctError(
            f"{sheet.label} has no Hugo_Symbol column; its columns are {some_of(sheet.names)}. "
            "If it has a column for each gene, name them with --columns."
        )
    if samples.duplicated().any():
        raise BctError(f"{sheet.label} has several rows for {some_of(samples[samples.duplicated()])}. Keep one each.")
    parts = []
    for name in chosen:
        numbers, changes = numbers_and_strays(sheet.cells(name), sheet.header.decimal, name)
        if ((numbers < 0) | (numbers % 1 > 0)).any():
            raise BctError(f"{sheet.label}: column {name!r} holds neither counts nor protein changes. Exclude it.")
        listed = changes.to_pandas().map(_count_changes, na_action="ignore").to_numpy(float)
        parts.append(
            pd.DataFrame({"sample": samples, "gene": _GENE_SUFFIX.sub("", name), "count": np.fmax(numbers, listed)})
        )
    notes.append(f"Read a column for each of {len(chosen):,} genes.")
    return pd.concat(parts, ignore_index=True)


def _count_changes(cell: str) -> int:
    if re.fullmatch(r"wt|wild.?type|no|false|neg(ative)?|not mutated", cell, re.I):
        return 0
    return len(set(re.split(r"[\s,;]+", cell)))
