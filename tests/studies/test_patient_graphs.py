"""TCGA-BRCA and I-SPY2."""

import os
from pathlib import Path

import pandas as pd
import pytest

import bctk
from tests.studies.pages import metrics

PAGE = "patient-graphs"
QUICKER = {
    "variant-ae": "--epochs 3 --pretrain-epochs 1",
    "--out (paper|routine|arrays)": "--epochs 5 --networks 1 --no-early-stopping",
    "--out baselines": "--folds 2 --set mlp.epochs=2 --set cnn1d.epochs=2 --set forest.trees=20 --set logistic.cost=1",
}
ONCE = "--repeats 1 --importance none --jobs 1"
PAM50_INPUTS = {
    *("age_at_diagnosis", "menopause_status", "race", "ajcc_pathologic_tumor_stage", "histological_type"),
    *("er_status_by_ihc", "er_status_ihc_Percent_Positive", "pr_status_by_ihc", "pr_status_ihc_percent_positive"),
    *("her2_status_by_ihc", "her2_ihc_score", "her2_fish_status"),
}


def test_pam50_with_default_options_with_and_without_mri(aucs, bct):
    os.chdir("tcga")
    assert set(bctk.export("biotab").columns) - {"patient_id"} == PAM50_INPUTS
    bct(f"fit rgcn gbdt --features biotab,mutations --out without-mri {ONCE}")
    for inputs in ("default", "without-mri"):
        for modeller, least in (("rgcn", 0.82), ("gbdt", 0.85)):
            run = metrics(f"{inputs}/{modeller}")
            assert run["n_patients"] == 981
            assert least <= run["auc_macro"] < 0.9


def test_the_papers_model_leans_on_pathology_and_is_scored_by_mri(aucs):
    run = metrics("tcga/paper")
    without = {modality: found["auc_macro"] for modality, found in run["ablation"].items()}
    assert set(without) == {"clinical", "pathology", "genomic", "radiology"}
    assert min(without, key=without.get) == "pathology"
    assert sorted(group["n_patients"] for group in run["subgroups"]["mri"].values()) == [88, 893]
    assert all(0.6 < aucs[f"baselines/{name}"] < 0.9 for name in ("mlp", "cnn1d", "logistic", "forest"))


def test_ispy2s_subtype_and_response(aucs):
    assert 0.75 < aucs["routine"] < 0.9
    assert aucs["routine"] < aucs["arrays"]
    assert metrics("ispy2/before")["n_patients"] == 384
    assert 0.6 < aucs["before"] < aucs["after"] < 0.88


@pytest.mark.parametrize(("run", "as_of", "unchanged"), [("before", "baseline", True), ("after", "latest", False)])
def test_later_visits_change_only_a_later_prediction(aucs, bct, data, run, as_of, unchanged):
    os.chdir("ispy2")
    visits = pd.read_excel(data / "ispy2/Multi-feature-MRI-NACT-Data.xlsx")
    later = visits.filter(regex="_(T[123]|V[234]0)$").columns
    assert len(later) == 24
    visits[later] = visits[later].sample(frac=1, random_state=0).to_numpy()
    visits.to_csv("changed.csv", index=False)
    bct("import table changed.csv --name changed")
    bct(f"fit logistic --target pCR --features clinical,changed --where mri --as-of {as_of} --out {as_of} {ONCE}")
    assert (Path(as_of, "predictions.csv").read_text() == Path(run, "predictions.csv").read_text()) == unchanged


def test_a_fit_on_several_visits_must_say_when(aucs, bct):
    assert "--as-of" in bct("fit logistic --repo ispy2/feature_repo --target pCR --features mri", status=2).stderr
