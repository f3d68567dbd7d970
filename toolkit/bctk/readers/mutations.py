"""Somatic mutations as counts of non-silent variants, patients by genes."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bctk.arrays import Floats, Ints
from bctk.errors import BctError, some_of
from bctk.readers.genes import GeneNamer, symbol_column
from bctk.readers.ids import impact_assay
from bctk.readers.import_options import MutationOptions
from bctk.readers.samples import describe_samples, sample_columns, sample_keys, samples_to_keep, with_details
from bctk.readers.sequencing import WHOLE_EXOME, Sequenced, read_panels, read_sequenced, sample_list
from bctk.readers.sheets import Source, read_sheet
from bctk.readers.snapshot import Snapshot
from bctk.readers.table_limits import check_shape
from bctk.readers.variants import read_gene_columns, read_variant_rows

MUTATION_COUNT = "mutation_count"

_IMPACT_PANELS = {"IM3": "IMPACT341", "IM5": "IMPACT410", "IM6": "IMPACT468", "IM7": "IMPACT505"}


def read_mutations(
    path: Source,
    options: MutationOptions | None = None,
    *,
    samples: Source | None = None,
    panels: Sequence[str | Path] = (),
    aliases: Source | None = None,
    sequenced: Sequenced | None = None,
) -> Snapshot:
    """A MAF, or a table with a column for each gene, as float32 counts and a `mutation_count` column.

    A sequenced sample without a variant has zeros; a gene that is off its panel has NaN. `samples` is a file
    that says who was sequenced, and on which of the `panels`; `sequenced` is the same, already read.
    """
    options = options or MutationOptions()
    sequenced = read_sequenced(samples) if samples is not None else sequenced or Sequenced({})
    sheet = read_sheet(path, options.sheet, options.encoding)
    columns = sample_columns(sheet, options)
    in_file = describe_samples(sheet, columns)
    owners = in_file["sample"].rename(columns["sample"])
    notes: list[str] = []
    if gene_column := symbol_column(sheet.names):
        variants = read_variant_rows(sheet, owners, gene_column, options, notes)
    else:
        variants = read_gene_columns(sheet, owners, options, notes)
    namer, names = GeneNamer.from_tables(aliases=aliases), variants["gene"].unique().tolist()
    variants["gene"] = variants["gene"].map(dict(zip(names, namer.symbols(names), strict=True)))
    genes_of = {name: set(filter(None, namer.symbols(genes))) for name, genes in read_panels(panels).items()}

    tumours = _sequenced_tumours(in_file, sequenced, sheet.header.comments, notes)
    tumours = tumours[samples_to_keep(tumours, options, notes)].reset_index(drop=True)
    if len(genes_of) == 1 and tumours["panel"].isna().all():
        tumours["panel"] = next(iter(genes_of))
    variants = variants[variants["sample"].isin(tumours["sample"])]
    called = variants["gene"][variants["count"] > 0] if gene_column else variants["gene"]
    genes = sorted(set(called).union(*genes_of.values()))
    if not genes or tumours.empty:
        raise BctError(f"{sheet.label} has no non-silent variant in a tumour sample. {' '.join(notes)}")
    check_shape(sheet.label, len(tumours), len(genes))

    counts = np.zeros((len(tumours), len(genes) + 1), dtype=np.float32)
    variants = variants[variants["gene"].isin(genes)]
    places = (
        pd.Index(tumours["sample"]).get_indexer(variants["sample"]),
        pd.Index(genes).get_indexer(variants["gene"]),
    )
    np.add.at(counts, places, variants["count"].to_numpy(np.float32))
    counts[:, -1] = np.bincount(places[0], variants["count"].fillna(0), len(tumours))
    counts[np.isnan(counts[:, :-1]).all(axis=1), -1] = np.nan
    _blank_unsequenced(counts, genes, tumours["panel"], genes_of, places, notes)

    keys, axis = sample_keys(tumours, options.id_format)
    values = pd.DataFrame(counts, columns=[*genes, MUTATION_COUNT], copy=False)
    return Snapshot(keys, values, "genomic", "mutations", axis, notes=notes)


def _sequenced_tumours(
    in_file: pd.DataFrame, sequenced: Sequenced, comments: list[str], notes: list[str]
) -> pd.DataFrame:
    """The tumour samples that the file or a list names, each with its `panel`."""
    details = [part for part in in_file if part not in ("normal", "later")]
    if (changing := in_file.drop_duplicates(details)["sample"].duplicated()).any():
        raise BctError(
            f"Sample {in_file['sample'][changing.idxmax()]} has rows for different patients or times. "
            "Give each biopsy a Tumor_Sample_Barcode of its own."
        )
    declared = sequenced.panel_of
    for comment in comments:
        if listed := re.match(r"#\s*sequenced_samples:(.*)", comment, re.I):
            declared = declared or dict.fromkeys(sample_list(listed[1]))
    in_file = with_details(in_file.drop_duplicates("sample"), sequenced.sample_sheet)
    panel_of = _match_samples(in_file, declared, notes)
    others = pd.DataFrame({"sample": sorted(panel_of.keys() - set(in_file["sample"]))}, dtype=object)
    samples = pd.concat([in_file, with_details(others, sequenced.sample_sheet)]) if len(others) else in_file
    if (normal := samples["normal"]).any():
        notes.append(f"Left out {normal.sum():,} samples of normal tissue.")
    tumours = samples[~normal].sort_values("sample", ignore_index=True)
    return tumours.assign(panel=tumours["sample"].map(panel_of))


def _match_samples(
    in_file: pd.DataFrame, declared: Mapping[str, str | None], notes: list[str]
) -> dict[str, str | None]:
    """Every sequenced sample's panel. A list may name a sample by the start of its barcode, or by its patient."""
    panel_of: dict[str, str | None] = {}
    matched = set()
    for sample, patient in zip(in_file["sample"], in_file.get("patient", in_file["sample"]), strict=True):
        assay = impact_assay(sample)
        shorter = [sample[:16], sample[:15], sample[:12]] if sample.startswith("TCGA-") else []
        shorter += [sample.rsplit("-", 2)[0]] if assay else []
        listed = next((name for name in (sample, *shorter, patient) if name in declared), "")
        matched.add(listed)
        panel_of[sample] = declared.get(listed) or _IMPACT_PANELS.get(assay or "", assay)
    if declared and matched == {""}:
        raise BctError(
            f"The sequenced samples ({some_of(declared)}) include none of those in the file: "
            f"{some_of(in_file['sample'])}."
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
    panels: pd.Series,
    genes_of: Mapping[str, set[str]],
    called: tuple[Ints, Ints],
    notes: list[str],
) -> None:
    """A gene is on a panel if the panel's file lists it, or any sample of that panel has a variant in it."""
    rows, columns = called
    for panel in sorted(panels.dropna().unique()):
        if WHOLE_EXOME.fullmatch(panel):
            continue
        members = (panels == panel).to_numpy()
        covered = np.isin(genes, list(genes_of.get(panel, ())))
        covered[columns[members[rows]]] = True
        counts[np.ix_(members, np.flatnonzero(~covered))] = np.nan
        if panel not in genes_of and not covered.all():
            notes.append(f"Panel {panel} has no gene list, so genes in which it found no variant are missing.")
