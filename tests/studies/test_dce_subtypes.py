"""Duke's subtypes, from its published features and from one exam's DICOM files."""

from pathlib import Path

import pandas as pd

from tests.studies.pages import metrics

PAGE = "dce-subtypes"
QUICKER = {
    "extract mmrfe": "--keep 30 --step 0.8",
    "^bct fit ": "--folds 2",
    "--out selected": "--set forest.trees=30 --set svm.cost=1 --set logistic.cost=0.1",
    "--out ensemble": "--settings forest.trees=30,svm.cost=1,logistic.cost=0.1,gbdt.rounds=30,gbdt.leaves=3",
    "--out all": "--rounds 50 --leaves 3",
}


def test_mmrfe_and_its_classifiers_predict_subtype_no_better_than_they_should(aucs):
    assert metrics("selected/gbdt")["n_patients"] == 922
    assert len(aucs) == 6
    assert all(0.52 < auc < 0.7 for auc in aucs.values())
    assert "Kept features" in Path("selected/gbdt/report.html").read_text(encoding="utf-8")


def test_the_exam_gives_a_lesion_that_enhances(aucs):
    (lesion,) = pd.read_csv("phenotype.csv").to_dict("records")
    assert lesion["patient_id"] == "Breast_MRI_153"
    assert 10 < lesion["shape_diameter_mm"] < 40
    assert lesion["s1_firstorder_Mean"] > 1.5 * lesion["s0_firstorder_Mean"]
