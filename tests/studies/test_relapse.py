"""METABRIC's irradiated patients, and NKI's model on VDX."""

import pandas as pd

from tests.studies.pages import metrics

PAGE = "relapse"
QUICKER = {}


def test_the_irradiated_cohort_by_er_status(aucs):
    run = metrics("metabric/svm")
    groups = run["subgroups"]["ER Status"]
    assert set(groups) == {"Negative", "Positive"}
    assert run["n_patients"] == sum(group["n_patients"] for group in groups.values()) == 463
    assert 0.45 < aucs["svm"] < 0.68
    assert metrics("metabric/complete")["n_patients"] < 463
    assert not pd.read_csv("metabric/untreated.csv")["seen"].any()


def test_another_platform_is_scored_only_when_standardised(aucs, bct):
    predicted = pd.read_csv("nki/vdx.csv")
    assert (len(predicted), predicted["seen"].sum()) == (150, 0)
    assert predicted["p_1"].std() > 0.03
    assert 0.45 < aucs["vdx.csv"] < 0.8
    assert "--standardise" in bct("predict nki/nki --repo nki/feature_repo --use nki=vdx", status=2).stderr
