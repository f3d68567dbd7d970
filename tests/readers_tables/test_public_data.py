"""The public cohorts, whole and without options. Counts come from their publishers or from plain pandas."""

import re

import numpy as np
import pandas as pd
import pytest

from bctk.readers.clinical import read_clinical
from bctk.readers.expression import read_expression
from bctk.readers.gene_sets import read_gene_list, read_gmt
from bctk.readers.import_options import ExpressionOptions, MutationOptions, TableOptions
from bctk.readers.mutations import read_mutations

AFTER_THE_FACT = re.compile(
    r"therap|treat|surg|chemo(?!k)|adjuvant|radiat|follow|contact|nte_|new.(tumor|neo)|recur|relapse|surviv|death|vital"
    r"|months|respon|pcr|\barm|_arm|(?<!ic.)(?<!ical_)subtype|clust|bp\.|rps\.|tnbc|3.?gene|oncotype|[od][fs]+_status"
    r"|^[et]\.|ovar|tumor_status|cancer.status|margin_status|^diagnosis$|classification$|verification|interpretation",
    re.I,
)
# A file, its patients, and some columns that a default fit must be able to use.
TABLES = [
    ("tcga_brca/cbioportal_pancan/data_clinical_*.txt", 1084, ["AGE", "RACE", "AJCC_PATHOLOGIC_TUMOR_STAGE"]),
    ("tcga_brca/brca_tcga_pan_can_atlas_2018_clinical_data.tsv", 1084, ["Diagnosis Age", "Mutation Count"]),
    ("tcga_brca/nationwide*", 1097, ["er_status_by_ihc", "pr_status_ihc_percent_positive", "her2_fish_status"]),
    ("metabric/cbioportal_2018/data_clinical_*.txt", 2509, ["NPI", "ER_IHC", "TUMOR_SIZE"]),
    ("metabric/brca_metabric_clinical_data.tsv", 2509, ["Tumor Stage", "Lymph nodes examined positive"]),
    ("metabric/METABRIC_RNA_Mutation.csv.gz", 1904, ["age_at_diagnosis", "tp53_mut"]),
    ("duke/Clinical_and_Other_Features.xlsx", 922, ["ER", "Menopause (at diagnosis)", "Nottingham grade"]),
    ("ispy2/ISPY2-Imaging-Cohort-1-Clinical-Data.xlsx", 985, ["HR", "HER2", "MP", "Age_at_Screening"]),
    ("ispy2/combined_clin_radiogenomic.csv", 982, ["HR", "MP2"]),
    ("ultrasound/BrEaST*.xlsx", 256, ["Age", "Shape", "BIRADS"]),
    ("relapse/nki_clinical.tsv.gz", 150, ["er", "grade", "node", "size", "age"]),
    ("relapse/vdx_gse2034_clinical.tsv.gz", 150, ["er", "age"]),
]


def read(data, pattern, **options):
    return read_clinical(sorted(data.glob(pattern)), TableOptions.checked(**options))


@pytest.mark.parametrize(("pattern", "patients", "usable"), TABLES)
def test_nothing_recorded_after_the_fact_is_known_at_diagnosis(data, pattern, patients, usable):
    table = read(data, pattern)
    known = [name for name, column in table.columns.items() if column.role == "feature" and column.at_diagnosis]
    assert len(table.keys) == patients
    assert set(usable) <= set(known)
    assert [name for name in known if AFTER_THE_FACT.search(name)] == []
    assert any(column.role == "outcome" for column in table.columns.values())


@pytest.mark.parametrize(
    ("pattern", "shape"), [("duke/imaging_features/*.csv", (922, 507)), ("tcga_brca/mri_features.csv", (91, 36))]
)
def test_imaging_features_are_all_features(data, pattern, shape):
    table = read(data, pattern)
    assert (table.values.shape, table.modality, table.time_axis) == (shape, "radiology", None)
    assert {(column.role, column.modality) for column in table.columns.values()} == {("feature", None)}


def test_dukes_subtype_is_the_surrogate(data):
    table = read(data, "duke/Clinical*", derive={"subtype": "surrogate", "risk": "oncotype_risk"})
    published = table.values["Mol Subtype"].map({0: "luminal A", 1: "luminal B", 2: "HER2", 3: "triple negative"})
    assert (table.values["subtype"] == published).all()
    assert {"er", "pr", "her2"} <= set(table.columns["Mol Subtype"].sources)
    assert table.values["risk"].count() == 261


def test_pam50_is_no_surrogate(data):
    table = read_clinical(
        [data / "tcga_brca/cbioportal_pancan/data_clinical_patient.txt", *data.glob("tcga_brca/nationwide*")],
        TableOptions(),
    )
    assert (table.values["SUBTYPE"].count(), table.columns["SUBTYPE"].sources) == (981, ())


def test_the_four_visits_of_ispy2(data):
    table = read(data, "ispy2/Multi-feature*")
    first = table.values[table.keys["time"] == 0].dropna(axis=1, how="all")
    assert list(first) == ["VOLUME_TUM_BLU_V10", "SPHERICITY_T0", "LD_T0", "BPE_5slice_mean_T0"]
    original = pd.read_excel(data / "ispy2/Multi-feature-MRI-NACT-Data.xlsx", index_col=0, engine="calamine")
    np.testing.assert_array_equal(table.values[table.keys["time"] == 3], original)
    assert table.keys["time"].notna().all()


def test_the_metabric_gene_table(data):
    path = data / "metabric/METABRIC_RNA_Mutation.csv.gz"
    original = pd.read_csv(path, low_memory=False)
    snapshot = read_expression(path, ExpressionOptions(id_format="MB-{:04d}"))
    np.testing.assert_array_equal(snapshot.values, original.iloc[:, 31:520].astype(np.float32))
    died = read(data, "metabric/METABRIC_RNA*", columns="overall_survival").values["overall_survival"]
    portal = read(data, "metabric/brca_metabric*")
    status = portal.values["Overall Survival Status"].set_axis(portal.keys["patient_id"])
    assert (status[snapshot.keys["patient_id"]].to_numpy() == died).all()


def test_expression_files(data):
    assert read_expression(data / "tcga_brca/divergence_260genes_log2tpm.tsv.gz").values.shape == (776, 260)
    assert read_expression(data / "relapse/biospear_breast_drfs.tsv.gz").values.shape == (614, 1689)
    nki = read_expression(data / "relapse/nki_expression.tsv.gz", probes=data / "relapse/nki_probes.tsv.gz")
    assert nki.values["ESR1"][0] == np.float32(0.195)


def test_no_gene_is_taken_for_a_clinical_column(data):
    symbols = pd.read_csv(data / "genes/hgnc_symbol_alias.tsv.gz", sep="\t")["Approved.Symbol"].dropna().unique()
    frame = pd.DataFrame({"gene": symbols, "S1": 1.5})
    assert [note for note in read_expression(frame).notes if "not expression" in note] == []


def test_mc3_against_plain_pandas(data):
    path = data / "tcga_brca/mc3_brca.maf.gz"
    maf = pd.read_csv(path, sep="\t", low_memory=False)
    maf = maf[~maf["Variant_Classification"].str.contains("Silent|Intron|UTR|Flank|RNA")]
    maf = maf.drop_duplicates(["Tumor_Sample_Barcode", *maf.columns[:6]])
    snapshot = read_mutations(path, MutationOptions(all_samples=True))
    found = snapshot.values.set_axis(snapshot.keys["lesion_id"])
    for column, variants in (("mutation_count", maf), ("TP53", maf[maf["Hugo_Symbol"] == "TP53"])):
        assert found[column][found[column] > 0].to_dict() == variants["Tumor_Sample_Barcode"].value_counts().to_dict()


def test_gene_lists(data):
    for genes in (341, 410, 468):
        assert len(read_gene_list(data / f"genes/panels/data_gene_panel_impact{genes}.txt")) == genes
    assert len(read_gmt(data / "genes/hallmark.gmt")) == 50
