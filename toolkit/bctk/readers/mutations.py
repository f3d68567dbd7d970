"""Somatic mutations as counts of non-silent variants, patients by genes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bctk.arrays import Floats, Ints
from bctk.errors import BctError, some_of
from bctk.readers.cells import numbers_and_strays
from bctk.readers.genes import GeneNamer, symbol_column
from bctk.readers.ids import impact_assay, is_normal_tissue, normalise_samples, sample_keys
from bctk.readers.import_options import MutationOptions
from bctk.readers.patterns import match_column
from bctk.readers.roles import words_of
from bctk.readers.sequencing import WHOLE_EXOME, read_panels, read_sequenced, sample_list
from bctk.readers.sheets import Sheet, Source, read_sheet
from bctk.readers.snapshot import Snapshot
from bctk.readers.table_keys import find_id_column, find_sample_column, required_text, select_columns
from bctk.readers.table_limits import check_shape

MUTATION_COUNT = "mutation_count"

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
_IMPACT_PANELS = {"IM3": "IMPACT341", "IM5": "IMPACT410", "IM6": "IMPACT468", "IM7": "IMPACT505"}
_GENE_SUFFIX = re.compile(r"[_. ](mut|mutation|mutated)$", re.I)


def read_mutations(
    path: Source,
    options: MutationOptions | None = None,
    *,
    samples: Source | None = None,
    panels: Sequence[str | Path] = (),
    aliases: Source | None = None,
    patient_of: Mapping[str, str] | None = None,
    sequenced: Iterable[str] = (),
    panel_of: Mapping[str, str | None] | None = None,
) -> Snapshot:
    """A MAF, or a table with a column for each gene, as float32 counts and a `mutation_count` column.

    A sequenced sample without a variant has zeros; a gene that is off its panel has NaN. `samples` is a file
    that says who was sequenced, and on which of the `panels`; `sequenced` and `panel_of` say the same directly.
    """
    options = options or MutationOptions()
    sheet = read_sheet(path, options.sheet, options.encoding)
    namer = GeneNamer.from_tables(aliases=aliases)
    notes: list[str] = []
    if gene_column := symbol_column(sheet.names):
        variants, in_file = _read_variants(sheet, gene_column, options, notes)
    else:
        variants, in_file = _read_gene_columns(sheet, options, notes)
    names = variants["gene"].unique().tolist()
    variants["gene"] = variants["gene"].map(dict(zip(names, namer.symbols(names), strict=True)))

    declared = {sample: (panel_of or {}).get(sample) for sample in sequenced}
    declared |= read_sequenced(samples) if samples is not None else {}
    for comment in sheet.header.comments:
        if listed := re.match(r"#\s*sequenced_samples:(.*)", comment, re.I):
            declared = declared or dict.fromkeys(sample_list(listed[1]))
    panel_of = _match_samples(in_file, declared, patient_of, notes)
    genes_of = {name: set(filter(None, namer.symbols(genes))) for name, genes in read_panels(panels).items()}
    if len(genes_of) == 1 and not any(panel_of.values()):
        panel_of = dict.fromkeys(panel_of, next(iter(genes_of)))

    tumours = pd.Series(sorted(panel_of), dtype=object)
    if (normal := is_normal_tissue(tumours)).any():
        notes.append(f"Left out {normal.sum():,} samples of normal tissue.")
        tumours = tumours[~normal]
    variants = variants[variants["sample"].isin(tumours)]
    called = variants["gene"][variants["count"] > 0] if gene_column else variants["gene"]
    genes = sorted(set(called).union(*genes_of.values()))
    if not genes:
        raise BctError(f"{sheet.label} has no non-silent variant in a tumour sample. {' '.join(notes)}")
    check_shape(sheet.label, len(tumours), len(genes))

    counts = np.zeros((len(tumours), len(genes) + 1), dtype=np.float32)
    rows, columns = pd.Index(tumours).get_indexer(variants["sample"]), pd.Index(genes).get_indexer(variants["gene"])
    np.add.at(counts, (rows[columns >= 0], columns[columns >= 0]), variants["count"].to_numpy()[columns >= 0])
    counts[:, -1] = np.bincount(rows, variants["count"].fillna(0), len(tumours))
    counts[np.isnan(counts[:, :-1]).all(axis=1), -1] = np.nan
    _blank_unsequenced(counts, genes, [panel_of[sample] for sample in tumours], genes_of, (rows, columns), notes)

    keys = sample_keys(tumours, options.id_format, patient_of)
    values = pd.DataFrame(counts, columns=[*genes, MUTATION_COUNT], copy=False)
    return Snapshot(keys, values, "genomic", "mutations", notes=notes)


def _read_variants(
    sheet: Sheet, gene_column: str, options: MutationOptions, notes: list[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Each distinct variant's sample, gene and count (0 if it is silent), and every sample in the file."""
    headings = {words_of(name): name for name in reversed(sheet.names)}
    ids = match_column(options.id, sheet.names) if options.id else find_sample_column(sheet.names)
    samples = normalise_samples(required_text(sheet, ids or find_id_column(sheet)))
    variants = pd.DataFrame({"sample": samples, "gene": sheet.text(gene_column)})

    locus = [headings[heading] for heading in _LOCUS_HEADINGS if heading in headings]
    alleles = [headings[heading] for heading in _ALLELE_HEADINGS if heading in headings]
    identity = [sheet.text(name) for name in (locus + alleles if locus else sheet.names)]
    if locus:
        # A row without a position is told apart by its other cells.
        unplaced = pd.concat(identity[: len(locus)], axis=1).isna().any(axis=1)
        identity += [sheet.text(name).where(unplaced) for name in sheet.names] if unplaced.any() else []
    cells = pd.concat([variants["gene"], *identity], axis=1, ignore_index=True).apply(_comparable)
    counted = _is_counted(sheet, headings, options, notes) & variants["gene"].notna()
    repeated = cells.assign(sample=samples, counted=counted).duplicated()
    notes.append(
        f"Of {len(variants):,} rows, counted {(counted & ~repeated).sum():,}; left out {repeated.sum():,} duplicates "
        f"and {(~counted & ~repeated).sum():,} that are silent, non-coding or without a gene."
    )
    variants["count"] = counted.astype(np.float32)
    return variants[~repeated].dropna(subset="gene"), samples.unique().tolist()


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


def _read_gene_columns(sheet: Sheet, options: MutationOptions, notes: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """The same from a column for each gene, whose cells are counts or protein changes."""
    ids = match_column(options.id, sheet.names) if options.id else find_id_column(sheet)
    chosen = [name for name in select_columns(sheet.names, options) if name != ids]
    chosen = chosen if options.columns else [name for name in chosen if _GENE_SUFFIX.search(name)]
    if not chosen:
        raise BctError(
            f"{sheet.label} has no Hugo_Symbol column; its columns are {some_of(sheet.names)}. "
            "If it has a column for each gene, name them with --columns."
        )
    samples = normalise_samples(required_text(sheet, ids))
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
    return pd.concat(parts, ignore_index=True), samples.tolist()


def _count_changes(cell: str) -> int:
    if re.fullmatch(r"wt|wild.?type|no|false|neg(ative)?|not mutated", cell, re.I):
        return 0
    return len(set(re.split(r"[\s,;]+", cell)))


def _match_samples(
    in_file: list[str], declared: Mapping[str, str | None], patient_of: Mapping[str, str] | None, notes: list[str]
) -> dict[str, str | None]:
    """Every sequenced sample's panel. A list may name a sample by the start of its barcode, or by its patient."""
    panel_of: dict[str, str | None] = {}
    matched = set()
    for sample in in_file:
        assay = impact_assay(sample)
        shorter = [sample[:16], sample[:15], sample[:12]] if sample.startswith("TCGA-") else []
        shorter += [sample.rsplit("-", 2)[0]] if assay else []
        listed = next((name for name in (sample, *shorter, (patient_of or {}).get(sample)) if name in declared), "")
        matched.add(listed)
        panel_of[sample] = declared.get(listed) or _IMPACT_PANELS.get(assay or "", assay)
    if declared and in_file and matched == {""}:
        raise BctError(
            f"The sequenced samples ({some_of(declared)}) include none of those with variants ({some_of(in_file)})."
        )
    silent = {sample: panel for sample, panel in declared.items() if sample not in matched}
    notes.append(
        f"{len(silent):,} sequenced samples have no variant, and get zeros."
        if declared
        else "Only samples in the file count as sequenced; a list of samples would add those without a variant."
    )
    return panel_of | silent


def _blank_unsequenced(
    counts: Floats,
    genes: list[str],
    panels: list[str | None],
    genes_of: Mapping[str, set[str]],
    called: tuple[Ints, Ints],
    notes: list[str],
) -> None:
    """A gene is on a panel if the panel's file lists it, or any sample of that panel has a variant in it."""
    rows, columns = called
    for panel in sorted(set(filter(None, panels))):
        if WHOLE_EXOME.fullmatch(panel):
            continue
        members = np.array([name == panel for name in panels])
        covered = np.isin(genes, list(genes_of.get(panel, ())))
        covered[columns[members[rows] & (columns >= 0)]] = True
        counts[np.ix_(members, np.flatnonzero(~covered))] = np.nan
        if panel not in genes_of and not covered.all():
            notes.append(f"Panel {panel} has no gene list, so genes in which it found no variant are missing.")
