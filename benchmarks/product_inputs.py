"""Simulated files and views for `bench_product`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import SimpleITK as sitk
from scipy.ndimage import gaussian_filter

import bctk
from benchmarks.bench_import import write_csv

VARIANTS_EACH, MUTATED_GENES, CLINICAL_COLUMNS = 50, 500, 100
_B_VALUES = (0, 200, 800)


class Size(NamedTuple):
    imported: int
    """Patients in each imported file."""
    genes: int
    exams: int
    shape: tuple[int, int, int]
    patients: int
    """In the cohort that is modelled."""
    features: int
    patches: int


SMALL = Size(imported=200, genes=1_000, exams=4, shape=(20, 64, 64), patients=120, features=20, patches=12)
LARGER = Size(imported=2_000, genes=5_000, exams=12, shape=(48, 192, 192), patients=500, features=100, patches=36)


def write_study(folder: Path, size: Size) -> None:
    """`clinical.csv` and `expression.csv`, and the cBioPortal folder `study`, whose MAF is also imported alone."""
    random, patients = np.random.default_rng(0), [f"P{number}" for number in range(size.imported)]
    (study := folder / "study").mkdir(parents=True)
    header = ["PATIENT_ID", *(f"x{number}" for number in range(CLINICAL_COLUMNS))]
    genes = [f"GENE{number}" for number in range(size.genes)]
    clinical = write_csv(folder / "clinical.csv", header, patients)
    expression = write_csv(folder / "expression.csv", ["Hugo_Symbol", *patients], genes)
    for name, path in {"data_clinical_patient.txt": clinical, "data_mrna_illumina_microarray.txt": expression}.items():
        (study / name).write_text(path.read_text().replace(",", "\t"))
    variants = pd.DataFrame({"Tumor_Sample_Barcode": np.repeat(patients, VARIANTS_EACH)})
    variants["Hugo_Symbol"] = random.choice(genes, len(variants))
    variants["Variant_Classification"] = random.choice(["Missense_Mutation", "Silent"], len(variants), p=[0.8, 0.2])
    variants.to_csv(study / "data_mutations.txt", sep="\t", index=False)


def write_exams(folder: Path, count: int, shape: tuple[int, int, int]) -> Path:
    """A sheet of exams with three DCE phases, DWI, a mask, a box and a line. The lesion is a third of the depth."""
    random, rows = np.random.default_rng(0), []
    folder.mkdir(parents=True)
    (z, y, x), radius = np.array(shape) // 2, shape[0] // 3
    texture = gaussian_filter(random.normal(size=shape), 1.5)
    distance = np.linalg.norm(np.indices(shape).T - (z, y, x), axis=-1).T
    reach = radius + 2
    for number in range(count):
        field = np.roll(texture, 7 * number + 1, axis=2)
        mask, before = distance + 10 * field < radius, 300 + 300 * field
        images = {
            "image": [before * (1 + gain * mask) for gain in (0, 1.5, 1.2)],
            "image_dwi": [before * np.exp(-b * np.where(mask, 1e-3, 1.8e-3)) for b in _B_VALUES],
            "mask": [mask],
        }
        row = {"patient_id": f"P{number}"}
        for column, arrays in images.items():
            volumes = [sitk.GetImageFromArray(array.astype(np.int16)) for array in arrays]
            row[column] = f"P{number}_{column}.nii"
            sitk.WriteImage(sitk.JoinSeries(volumes) if len(volumes) > 1 else volumes[0], folder / row[column])
        rows.append(row)
    pd.DataFrame(rows).assign(
        phase_times="-60 120 450",
        b_values=" ".join(map(str, _B_VALUES)),
        box=f"{x - reach} {y - reach} {z - reach} {x + reach} {y + reach} {z + reach}",
        line=f"{x - radius + 1} {y} {z} {x + radius - 1} {y} {z}",
    ).to_csv(sheet := folder / "cases.csv", index=False)
    return sheet


def store_cohort(folder: Path, size: Size) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A repo of `measures`, `labels`, `mutations` and `patches`; returns the first two."""
    random, repo = np.random.default_rng(1), folder / "repo"
    patients = pd.Index([f"P{number}" for number in range(size.patients)], name="patient_id")
    event = np.arange(size.patients) % 2
    values = random.normal(size=(size.patients, size.features))
    values[:, :6] += 0.7 * event[:, None]
    measures = pd.DataFrame(values, index=patients).add_prefix("x")
    months = 1 + random.exponential(60, size.patients).round(1)
    labels = pd.DataFrame({"relapse": event, "months": months, "site": random.choice([*"ABC"], len(event))}, patients)
    variants = pd.DataFrame({"Tumor_Sample_Barcode": np.repeat(patients, 10)})
    variants["Hugo_Symbol"] = [f"GENE{gene}" for gene in random.integers(MUTATED_GENES, size=len(variants))]
    bctk.import_table(measures, "measures", repo=repo)
    bctk.import_table(labels, "labels", outcomes="relapse,months", repo=repo)
    bctk.import_mutations(variants.assign(Variant_Classification="Missense_Mutation"), repo=repo)
    bctk.extract("patches", write_exams(folder / "exams", size.patches, (9, 48, 48)), repo=repo)
    return measures, labels
