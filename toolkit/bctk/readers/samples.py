"""Whose each sample of a genomic file is, when it was taken, and whether it is tumour."""

import pandas as pd

from bctk.arrays import Array
from bctk.errors import BctError
from bctk.readers.columns import TimeAxis
from bctk.readers.ids import ids_in_paths, is_metastasis, is_normal_tissue, normalise_ids, normalise_samples
from bctk.readers.import_options import FileOptions
from bctk.readers.patterns import match_column
from bctk.readers.sheets import Sheet, Source, read_sheet
from bctk.readers.table_keys import (
    find_date_column,
    find_id_column,
    find_patient_column,
    find_sample_column,
    find_visit_column,
    later_rows,
    normal_rows,
    required_text,
    without_later,
)
from bctk.readers.times import parse_times


def sample_columns(sheet: Sheet, options: FileOptions | None = None) -> dict[str, str]:
    """The columns that hold each row's `sample` and, where there are any, its `patient`, `visit` and `date`."""
    names = sheet.names
    chosen = match_column(options.id, names) if options and options.id else None
    sample = chosen or find_sample_column(names) or find_id_column(sheet)
    patient = None if chosen else find_patient_column(names)
    found = {"sample": sample, "visit": find_visit_column(names), "date": find_date_column(names)}
    # A bare "id" beside a sample column need not be the patient's.
    found["patient"] = patient if patient and patient != sample and patient.lower() != "id" else None
    return {part: name for part, name in found.items() if name}


def describe_samples(sheet: Sheet, columns: dict[str, str]) -> pd.DataFrame:
    """Those columns' cells under their parts' names, and whether each row is `normal` tissue or a `later` sample."""
    samples = pd.DataFrame({part: sheet.text(name) for part, name in columns.items()})
    samples["sample"] = normalise_samples(ids_in_paths(required_text(sheet, columns["sample"])))
    return samples.assign(normal=normal_rows(sheet, columns["sample"]), later=later_rows(sheet, columns["sample"]))


def read_sample_sheet(source: Source, encoding: str | None = None) -> pd.DataFrame:
    return as_sample_sheet(read_sheet(source, encoding=encoding))


def as_sample_sheet(sheet: Sheet) -> pd.DataFrame:
    return describe_samples(sheet, sample_columns(sheet)).drop_duplicates("sample")


def with_details(samples: pd.DataFrame, sample_sheet: pd.DataFrame | None) -> pd.DataFrame:
    """The samples, with what their barcodes and a sample sheet add."""
    samples = samples.reset_index(drop=True)
    marks = pd.DataFrame({"normal": is_normal_tissue(samples["sample"]), "later": is_metastasis(samples["sample"])})
    marks |= samples.reindex(columns=marks.columns).eq(True)
    if sample_sheet is not None:
        listed = samples[["sample"]].merge(sample_sheet, how="left")
        marks |= listed.reindex(columns=marks.columns).eq(True)
        samples = samples.assign(**{part: listed[part] for part in listed if part not in samples})
    return samples.assign(normal=marks["normal"], later=marks["later"])


def samples_to_keep(samples: pd.DataFrame, options: FileOptions, notes: list[str]) -> Array:
    """All tumour samples that have times; else those that do not follow a patient's primary."""
    keys, axis = sample_keys(samples, options.id_format)
    later = samples["later"].to_numpy(bool) & (axis is None and not options.all_samples)
    return without_later(keys["patient_id"], later, notes)


def sample_keys(samples: pd.DataFrame, id_format: str | None) -> tuple[pd.DataFrame, TimeAxis | None]:
    """Snapshot keys. A patient's samples are time points if their visits or dates differ, and else lesions."""
    samples = samples.reset_index(drop=True)
    owners = samples["sample"]
    if "patient" in samples:
        # A barcode names its own patient. Beside it, GDC's case_id is a UUID that joins nothing.
        owners = samples["patient"].where(samples["patient"].notna() & (normalise_ids(owners) == owners), owners)
    keys, axis = pd.DataFrame({"patient_id": normalise_ids(owners, id_format)}), None
    timed = "visit" if "visit" in samples else "date" if "date" in samples and keys.duplicated().any() else None
    if timed and samples[timed].nunique() > 1:
        labels = [f"of {sample}" for sample in samples["sample"]]
        keys["time"], axis = parse_times(samples[timed].set_axis(labels))
    if keys.duplicated().any():
        keys.insert(1, "lesion_id", samples["sample"])
    if (repeated := keys.duplicated()).any():
        raise BctError(f"There are two different profiles for {samples['sample'][repeated].iloc[0]}. Remove one.")
    return keys, axis
