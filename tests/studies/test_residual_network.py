"""BrEaST's ultrasound."""

from pathlib import Path

import pandas as pd

from bctk.evaluation.metrics import headline
from bctk.readers.cases import read_cases
from tests.studies.pages import metrics

PAGE = "residual-network"
QUICKER = {"fit rescnn": "--epochs 2 --calibration none"}


def test_the_workbook_gives_the_same_cases_as_a_sheet_written_for_it(aucs, data):
    made, written = (read_cases(path).to_frame(data) for path in ("cases.csv", data / "ultrasound/cases.csv"))
    made, written = (sheet.drop(columns="patient_id").astype({"spacing": float}) for sheet in (made, written))
    pd.testing.assert_frame_equal(made, written, rtol=1e-4)


def test_the_balanced_test_set_and_radiomics_in_folds(aucs):
    assert [found["n_patients"] for found in metrics("rescnn")["per_class"].values()] == [20, 20]
    assert metrics("folds")["n_patients"] == 252
    assert 0.75 < aucs["folds"] < 0.9


def test_radiomics_and_gbdt_with_default_options(bct, data):
    bct(["extract", "radiomics", str(data / "ultrasound/cases.csv"), "--jobs", "1"])
    bct("fit gbdt --target diagnosis --importance none --jobs 1")
    assert 0.79 <= metrics("runs/gbdt")["auc_macro"] < 0.9


def test_held_back_cases_are_predicted_from_their_image_files(bct, data):
    sheet = read_cases(data / "ultrasound/cases.csv").to_frame(Path.cwd())
    held_back = sheet[::4]
    sheet.drop(held_back.index).to_csv("cases.csv", index=False)
    held_back.drop(columns="diagnosis").to_csv("new.csv", index=False)
    bct("extract radiomics --jobs 1")
    bct("fit gbdt --target diagnosis --folds 2 --repeats 1 --importance none --jobs 1")
    bct("predict runs/gbdt --cases new.csv --out predicted.csv --jobs 1")
    predicted = pd.read_csv("predicted.csv").merge(held_back.rename(columns={"diagnosis": "truth"}))
    assert (len(predicted), predicted["seen"].sum()) == (63, 0)
    assert headline(predicted, ["benign", "malignant"]) > 0.7
