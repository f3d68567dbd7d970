"""Duke's Oncotype scores."""

from pathlib import Path

from tests.studies.pages import metrics

PAGE = "oncotype"
QUICKER = {"extract iris": "--max-features 8", "^bct fit ": "--folds 3", "isosvm": "--neighbours 20 --dimensions 3"}


def test_iris_and_isosvm_score_the_four_contrasts(aucs):
    sizes = [metrics(run)["n_patients"] for run in ("low", "low-mid", "low-high", "mid-high")]
    assert sizes[0] == 261
    assert sum(sizes[1:]) == 2 * 261
    assert "IRIS: feature network" in Path("low/report.html").read_text(encoding="utf-8")


def test_the_signal_is_in_the_clinical_table(aucs):
    assert 0.4 < aucs["mri-only"] < 0.65
    assert aucs["mri-only"] < aucs["clinical-only"] < 0.85
