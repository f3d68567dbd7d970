import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import bctk
from bctk.plugin.state import load_state, save_state
from tests.cohorts import QUICK, ids, install_probes, labels_of, measured_cohort, publish, write_cases


@pytest.fixture(autouse=True)
def _probes(repo, site):
    install_probes(site)


def test_predictions_equal_the_model_by_hand_and_only_unseen_patients_are_scored():
    measures, labels = measured_cohort()
    run = bctk.fit("centroid", where="site <> 'west'", **QUICK)
    table = bctk.predict(run)
    trained, values = (labels["site"] != "west").to_numpy(), measures[list("abcdef")].to_numpy()
    healthy, sick = (values[trained & (labels["outcome"] == name)].mean(axis=0) for name in ("healthy", "sick"))
    logit = (((values - healthy) ** 2).sum(axis=1) - ((values - sick) ** 2).sum(axis=1)) / 2
    np.testing.assert_allclose(table["p_sick"], 1 / (1 + np.exp(-logit)))
    assert list(table["seen"]) == list(trained)
    assert table.attrs["metrics"]["n_patients"] == 30
    assert table.attrs["metrics"]["auc_macro"] == pytest.approx(
        roc_auc_score(labels["outcome"][~trained], logit[~trained])
    )
    assert len(bctk.predict(run, where="site = 'west'")) == 30


def test_another_cohort_with_other_column_order_levels_and_no_original_repo(bct, repo):
    measures, labels = measured_cohort()
    measures["grade"] = np.array(["high", "low", "mid"])[np.arange(90) % 3]
    publish("measures", measures)
    bctk.extract("best", features="measures", target="outcome", keep=7)
    run = bctk.fit("centroid", features="best", **QUICK)
    expected = bctk.predict(run)["p_sick"][measures["grade"] != "high"]
    shutil.rmtree(repo)

    renamed = {"patient_id": ids(90, "Q")}
    other = measures.assign(grade=measures["grade"].str.upper(), **renamed)[measures["grade"] != "high"]
    publish("external", other.iloc[:, ::-1])
    publish("their_labels", labels.assign(**renamed), outcomes=["outcome"])
    result = bct(f"predict {run.folder} --use measures=external --out new.csv")
    np.testing.assert_allclose(pd.read_csv("new.csv")["p_sick"], expected)
    assert "Scored on 60 labelled patients" in result.stdout


def genes(name, scale=1.0, shift=0.0, width=40, seed=0, n=60):
    values = np.random.default_rng(seed).normal(size=(n, 40)) + 0.6 * (np.arange(n) % 2)[:, None]
    frame = pd.DataFrame(values[:, :width] * scale + shift).add_prefix("G").assign(patient_id=ids(n, name))
    publish(name, frame, kind="expression")
    publish(f"{name}_labels", frame[["patient_id"]].assign(y=np.arange(n) % 2.0), outcomes=["y"])
    return frame


@pytest.mark.parametrize(("scale", "shift"), [(1, 10), (0.1, 0), (5, 0)])
def test_another_platform_is_refused_unless_standardised(scale, shift):
    genes("home")
    run = bctk.fit("centroid", **QUICK)
    genes("same", seed=1)
    genes("away", scale, shift, seed=1)
    assert bctk.predict(run, use={"home": "same"}).attrs["failed"] == {}
    with pytest.raises(bctk.BctError, match=r"far from the range.*--standardise"):
        bctk.predict(run, use={"home": "away"})
    same, away = (bctk.predict(run, use={"home": name}, standardise=True) for name in ("same", "away"))
    np.testing.assert_allclose(same["p_1"], away["p_1"], atol=1e-4)
    assert away.attrs["metrics"]["auc_macro"] > 0.9


def test_one_wild_patient_gets_no_prediction(bct):
    frame = genes("home")
    bctk.fit("centroid", out="run", **QUICK)
    frame.iloc[3, :-1] *= 100
    publish("home", frame, kind="expression")
    assert "home0003" in bct("predict run --out some.csv", status=1).stderr
    assert list(np.flatnonzero(pd.read_csv("some.csv")["p_1"].isna())) == [3]
    assert bctk.predict("run", extrapolate=True)["p_1"].notna().all()


def test_missing_genes_are_reported_and_too_many_refused(caplog):
    genes("home")
    genes("most", width=36, seed=1)
    genes("half", width=20, seed=1)
    run = bctk.fit("centroid", features="home", target="home_labels:y", **QUICK)
    bctk.predict(run, use={"home": "most"})
    assert "lacks 10%" in caplog.text
    with pytest.raises(bctk.BctError, match=r"lacks 50%.*--shared-with"):
        bctk.predict(run, use={"home": "half"})
    shared = bctk.fit("centroid", features="home", shared_with="half", **QUICK)
    assert bctk.predict(shared, use={"home": "half"}).attrs["metrics"]["n_patients"] == 60


def test_cases_are_extracted_with_the_stored_options_and_files():
    Path("offset.txt").write_text("7")
    bctk.extract("mean", write_cases("train", n=24), offset_file="offset.txt")
    run = bctk.fit("centroid", columns=1, sharpness=0.02, **QUICK)
    new = write_cases("new", n=8, seed=1)
    bctk.extract("mean", new, name="by_hand", offset_file="offset.txt")
    expected = bctk.predict(run, use={"mean": "by_hand"})

    Path("offset.txt").write_text("9")
    bctk.extract("mean", new, offset_file="offset.txt")
    with pytest.raises(bctk.BctError, match="made with other options"):
        bctk.predict(run)
    before = labels_of()
    pd.testing.assert_frame_equal(bctk.predict(run, cases=new), expected)
    assert labels_of() == before
    assert list(expected["truth"][:2]) == ["benign", "malignant"]


def test_a_newer_or_damaged_model_is_refused():
    measured_cohort()
    run = bctk.fit("centroid", **QUICK)
    (run.folder / "model/modeller/arrays.safetensors").write_bytes(b"short")
    with pytest.raises(bctk.BctError, match="damaged"):
        bctk.predict(run)
    record = run.folder / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 2}))
    with pytest.raises(bctk.BctError, match="format 2"):
        bctk.predict(run)


def test_a_state_that_names_code_is_neither_saved_nor_loaded(tmp_path):
    import skops.io
    from sklearn.preprocessing import FunctionTransformer

    with pytest.raises(bctk.BctError, match="safe to load"):
        save_state({"step": FunctionTransformer(shutil.rmtree)}, tmp_path / "refused")
    save_state({"step": FunctionTransformer()}, tmp_path / "swapped")
    skops.io.dump(FunctionTransformer(shutil.rmtree), tmp_path / "swapped/0.skops")
    with pytest.raises(bctk.BctError, match=r"shutil\.rmtree"):
        load_state(tmp_path / "swapped")
