"""The public cohorts as plugin inputs, read with plain pandas."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from bctk.plugin import Features, Target

TCGA_COLUMNS = [
    "age_at_diagnosis",
    "menopause_status",
    "race",
    "ajcc_pathologic_tumor_stage",
    "histological_type",
    "er_status_by_ihc",
    "er_status_ihc_Percent_Positive",
    "pr_status_by_ihc",
    "pr_status_ihc_percent_positive",
    "her2_status_by_ihc",
    "her2_ihc_score",
    "her2_fish_status",
]
_NOT_KNOWN = ["[Not Available]", "[Not Evaluated]", "[Unknown]", "[Not Applicable]", "[Discrepancy]"]
_SILENT = ["Silent", "Intron", "3'UTR", "5'UTR", "3'Flank", "5'Flank", "RNA", "IGR"]


def _cohort(frame, labels):
    labels = labels.dropna()
    patients = frame.index.intersection(labels.index).sort_values()
    return Features.from_frame(frame.loc[patients]), Target.from_labels(labels[patients].to_numpy())


def tcga_pam50(data):
    folder = data / "tcga_brca"
    biotab = folder / "nationwidechildrens.org_clinical_patient_brca.txt"
    clinical = pd.read_csv(biotab, sep="\t", skiprows=[1, 2], index_col=1, na_values=_NOT_KNOWN)
    patients = pd.read_csv(folder / "cbioportal_pancan/data_clinical_patient.txt", sep="\t", skiprows=4, index_col=0)
    features, target = _cohort(clinical[TCGA_COLUMNS], patients["SUBTYPE"])
    maf = pd.read_csv(folder / "mc3_brca.maf.gz", sep="\t", usecols=[0, 6, 15])
    maf = maf[~maf["Variant_Classification"].isin(_SILENT)]
    counts = maf.groupby([maf["Tumor_Sample_Barcode"].str[:12], "Hugo_Symbol"]).size().unstack(fill_value=0)
    counts = counts.assign(mutation_count=counts.sum(axis=1)).reindex(features.patients)
    mutations = Features.from_frame(counts, "mutations", "genomic", "mutations")
    return Features(features.patients, features.blocks + mutations.blocks), target


def ispy2_pam50(data):
    folder = data / "ispy2"
    clinical = pd.read_excel(folder / "ISPY2-Imaging-Cohort-1-Clinical-Data.xlsx", index_col=0)
    subtypes = pd.read_csv(folder / "combined_clin_radiogenomic.csv", index_col=0)["PAM50.Subtype"]
    return _cohort(clinical[["HR", "HER2", "MP", "Age_at_Screening"]], subtypes)


def _duke(data):
    files = sorted((data / "duke/imaging_features").glob("*.csv"))
    frame = pd.concat([pd.read_csv(file, index_col=0).set_index("Patient.ID") for file in files], axis=1)
    clinical = pd.read_excel(data / "duke/Clinical_and_Other_Features.xlsx", header=1, skiprows=[2], index_col=0)
    return frame, clinical


def duke_subtype(data):
    frame, clinical = _duke(data)
    return _cohort(frame, clinical["Mol Subtype"])


def duke_luminal(data):
    frame, clinical = _duke(data)
    return _cohort(frame, clinical["Mol Subtype"] == 0)


def duke_oncotype(data):
    frame, clinical = _duke(data)
    return _cohort(frame, pd.to_numeric(clinical["Oncotype score"], errors="coerce").dropna() < 18)


def metabric_relapse(data):
    clinical = pd.read_csv(data / "metabric/brca_metabric_clinical_data.tsv", sep="\t", index_col="Patient ID")
    genes = pd.read_csv(data / "metabric/METABRIC_RNA_Mutation.csv.gz", index_col=0, usecols=[0, *range(31, 520)])
    genes.index = [f"MB-{number:04d}" for number in genes.index]
    irradiated = clinical.query("`Radio Therapy` == 'YES' and Chemotherapy == 'NO' and `Tumor Stage` in [1, 2]")
    return _cohort(genes.astype(np.float32), irradiated["Relapse Free Status"])


COHORTS: dict[str, Callable[[Path], tuple[Features, Target]]] = {
    "TCGA PAM50": tcga_pam50,
    "I-SPY2 PAM50": ispy2_pam50,
    "Duke luminal-like": duke_luminal,
    "Duke Oncotype below 18": duke_oncotype,
    "METABRIC relapse": metabric_relapse,
}
