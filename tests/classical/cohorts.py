"""The public cohorts, imported into a repo. Each function returns the arguments of `bctk.fit` for one task."""

import bctk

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


def tcga_pam50(data, repo):
    folder = data / "tcga_brca"
    biotab = folder / "nationwidechildrens.org_clinical_patient_brca.txt"
    bctk.import_table(biotab, "clinical", columns=TCGA_COLUMNS, repo=repo)
    bctk.import_table(folder / "cbioportal_pancan/data_clinical_patient.txt", "pam50", columns="SUBTYPE", repo=repo)
    bctk.import_mutations(folder / "mc3_brca.maf.gz", repo=repo)
    return {"repo": repo, "features": "clinical,mutations", "target": "SUBTYPE"}


def ispy2_pam50(data, repo):
    clinical = data / "ispy2/ISPY2-Imaging-Cohort-1-Clinical-Data.xlsx"
    bctk.import_table(clinical, "clinical", columns="HR,HER2,MP,Age_at_Screening", repo=repo)
    bctk.import_table(data / "ispy2/combined_clin_radiogenomic.csv", "pam50", columns="PAM50.Subtype", repo=repo)
    return {"repo": repo, "features": "clinical", "target": "PAM50.Subtype"}


def duke_subtype(data, repo):
    bctk.import_table(sorted((data / "duke/imaging_features").glob("*.csv")), "mri", repo=repo)
    labels = {"subtype": "surrogate", "risk": "oncotype_risk"}
    bctk.import_table(data / "duke/Clinical_and_Other_Features.xlsx", "clinical", derive=labels, repo=repo)
    return {"repo": repo, "features": "mri", "target": "subtype"}


def duke_luminal(data, repo):
    return duke_subtype(data, repo) | {"event": "luminal A"}


def duke_oncotype(data, repo):
    return duke_subtype(data, repo) | {"target": "risk", "event": "low"}


def metabric_relapse(data, repo):
    bctk.import_table(data / "metabric/brca_metabric_clinical_data.tsv", "clinical", repo=repo)
    genes = data / "metabric/METABRIC_RNA_Mutation.csv.gz"
    bctk.import_table(genes, "genes", columns="32..520", id_format="MB-{:04d}", repo=repo)
    irradiated = """ "Radio Therapy" = 'YES' and Chemotherapy = 'NO' and "Tumor Stage" in (1, 2)"""
    return {"repo": repo, "features": "genes", "target": "Relapse Free Status", "where": irradiated}
