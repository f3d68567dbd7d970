import pytest

from bctk.readers.roles import recognise

EXPECTED = {
    "outcome subtype": "SUBTYPE; PAM50_Call; Mol Subtype; IntClust; 3-Gene classifier subtype; TNBCtype; HR/HER2 group",
    "outcome duration": "OS_MONTHS; Überleben (Monate); t.dmfs; "
    "Relapse Free Status (Months); days_to_death; SurvivalTime; time; RFS_days",
    "outcome death": "OS_STATUS; vital_status; Décès; verstorben; e.os; Dead; overall_survival",
    "outcome relapse": "DFS_STATUS; Recurrence event(s); DRFS; Rezidiv; Mets; relapsed; Progression Free Status",
    "outcome response": "pCR; RCB class; pathologic_response_pcr_rd; ypT; residual tumour size; Miller-Payne grade",
    "outcome oncotype": "Oncotype score; OncotypeDX; Recurrence Score",
    "outcome diagnosis": "diagnosis; Classification; malignant",
    "context treatment": "chemo; Hormone Therapy; Arm; RadioTherapy; mastectomy; margin_status; Anti-Her2 Neu Therapy",
    "context follow-up": "last_contact_days_to; nte_er_status; tumor_status; Age at death; site of recurrence; FU",
    "context site": "TISSUE_SOURCE_SITE; cohort; Centre; batch",
    "context id": "SAMPLE_ID; bcr_patient_uuid; MRN",
    "feature er": "ER; ERStatus; er_status_by_ihc; Oestrogen receptor (%); ERpos; ER_positivity; ER (0=neg, 1=pos)",
    "feature pr": "PR; PgR; pr_status_ihc_percent_positive",
    "feature her2": "HER2; Her-2/neu; her2_fish_status; HER2_SNP6; Her2MostPos",
    "feature age": "age; Age_at_Screening; Diagnosis Age; AgeAtDiagnosis; days_to_birth",
    "feature stage": "Tumour stage; cT; ajcc_nodes_pathologic_pn; Staging(Tumor Size)# [T]",
    "feature histology": "HISTOLOGICAL_SUBTYPE; Oncotree Code",
    "feature size": "Tumor size before treatment; pre_tx_size; tumor_size:ch1; Tumorgröße (mm); TumSize",
    "feature grade": "Grading; Grade (1-3); Elston grade",
    "feature race": "race_id; race___1; Race (choice=White)",
    "feature None": "radius_mean; BMI (kg/m2); ECOG; "
    "original_glcm_Id; original_shape_Flatness; Time to peak (K2); BMI; TP53_mut; Cluster_Shade_tumor",
}


@pytest.mark.parametrize("meaning", EXPECTED)
def test_well_known_names(meaning):
    columns = {name: recognise(name) for name in EXPECTED[meaning].split("; ")}
    assert {name: f"{column.role} {column.concept}" for name, column in columns.items()} == dict.fromkeys(
        columns, meaning
    )
    assert all(column.at_diagnosis == (column.role == "feature") for column in columns.values())


@pytest.mark.parametrize(
    "name",
    [
        "x17",
        "tumour size at week 12",
        "post ER",
        "final grade",
        "Ki67 change",
        "ADC after 2 cycles",
        "size_2",
        "ADC_6m",
        "ADC_mid",
        "FTV_2",
        "ER metastasis",
        "age at metastasis",
        "pre-treatment chemo",
        "size before treatment and after",
    ],
)
def test_what_may_be_late_is_not_known_at_diagnosis(name):
    assert not recognise(name).at_diagnosis


def test_only_a_surrogate_subtype_has_sources():
    assert (
        set(recognise("Mol Subtype").sources)
        == set(recognise("Receptor.Subtype").sources)
        == {"er", "pr", "hr", "her2"}
    )
    assert recognise("PAM50.Subtype").sources == recognise("SUBTYPE").sources == ()
    assert recognise("er_positivity_scale_other").concept == "er"


def test_modalities():
    found = [recognise(name).modality for name in ("age", "grade", "Mutation Count", "BIRADS", "MRI size")]
    assert found == ["clinical", "pathology", "genomic", "radiology", "radiology"]
