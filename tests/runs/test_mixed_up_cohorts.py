"""Repos as they come to be: several cohorts, corrected labels, failed scans, several sheets."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bctk
from bctk.store.repo import open_repo
from tests.cohorts import QUICK, ids, install_probes, measured_cohort, publish, write_cases
from tests.runs.test_leaks import entries, used


@pytest.fixture(autouse=True)
def _probes(repo, site):
    install_probes(site)


def clinical(name, prefix="P", seed=0, n=40, **columns):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"patient_id": ids(n, prefix), "age": random.integers(25, 90, n), "size": random.random(n)})
    table = table.assign(relapse=np.where(np.arange(n) % 2, "Yes", "No")).assign(**columns)
    bctk.import_table(table, name)
    return table


def test_two_cohorts_are_not_pooled_by_default():
    clinical("home")
    clinical("away", "Q", seed=1)
    with pytest.raises(bctk.BctError, match="label different cohorts"):
        bctk.fit("centroid")
    assert bctk.fit("centroid", target="home:relapse", dry_run=True).attrs["cohort"]["with features"] == 40
    publish("both", pd.DataFrame({"patient_id": ids(40) + ids(40, "Q"), "x": np.arange(80.0)}))
    assert bctk.fit("centroid", features="both", dry_run=True).attrs["cohort"]["with features"] == 80


def test_two_cohorts_with_the_same_ids():
    clinical("home")
    clinical("away", seed=1, relapse=np.where(np.arange(40) % 3, "Yes", "No"))
    with pytest.raises(bctk.BctError, match="other ages"):
        bctk.fit("centroid", target="home:relapse")
    run = bctk.fit("centroid", target="home:relapse", features="home", **QUICK)
    table = bctk.predict(run, use={"home": "away"}, new_patients=True)
    assert (table.attrs["metrics"]["n_patients"], (table["truth"] == "1").sum()) == (40, 26)


def test_a_failed_first_scan_does_not_make_the_second_the_baseline():
    sheet = pd.read_csv(write_cases(".", n=4)).assign(patient_id=list("aabb"), date=["2020-01-05", "2020-06-05"] * 2)
    Path("0.nrrd").write_text("damaged")
    bctk.extract("mean", sheet.drop(columns="diagnosis"))
    assert list(bctk.export("mean", as_of="baseline")["patient_id"]) == ["b"]


def test_parts_and_wholes_do_not_predict_each_other():
    random = np.random.default_rng(0)
    signs = {name: random.choice(["Positive", "Negative"], 40) for name in ("er_status", "pr_status", "hr_status")}
    clinical("clinical", **signs, lymph_nodes_positive=np.arange(40) % 3, npi=random.random(40))
    assert used(target="hr_status") == {"age", "size", "lymph_nodes_positive", "npi"}
    assert used(target="lymph_nodes_positive > 0") == {"age", "size", *signs}


def test_corrected_labels_reach_learned_views():
    _, labels = measured_cohort(signal=2.2)
    publish("labels", labels.assign(outcome=np.where(np.arange(90) % 4 < 2, "sick", "healthy")), outcomes=["outcome"])
    bctk.extract("best", features="measures", target="outcome", keep=1)
    publish("labels", labels, outcomes=["outcome"])
    assert bctk.fit("centroid", features="best", **QUICK).metrics["auc_macro"] > 0.8


def test_a_recipes_exclusions_hold_up_its_chain(tmp_path):
    measured_cohort()
    log = tmp_path / "fits"
    bctk.extract("best", name="first", features="measures", target="outcome", log=str(log))
    bctk.extract("best", name="second", features="first", target="outcome", exclude="a")
    log.unlink()
    bctk.fit("centroid", features="second", **QUICK)
    assert {name for entry in entries(log) for name in entry["names"]} == {f"measures:{name}" for name in "bcdef"}


def test_a_recipe_is_not_replayed_on_other_data_of_the_same_number():
    measured_cohort()
    bctk.extract("best", features="measures", target="outcome")
    shutil.rmtree(open_repo().folders("measures")[1])
    measured_cohort(seed=1)
    with pytest.raises(bctk.BctError, match="no longer the data"):
        used(features="best")


def test_a_view_that_the_as_of_time_empties(caplog):
    measures, _ = measured_cohort()
    publish("early", measures.assign(time=0.0)[["patient_id", "time", "a"]])
    publish("measures", measures.assign(time=7.0).drop(columns="a"))
    with pytest.raises(bctk.BctError, match="measures@2 has no values for these patients as of baseline"):
        used(features="early,measures", as_of="baseline")
    assert used(as_of="baseline") == {"a"}
    assert "90 patients have values in measures@2, but none as of baseline" in caplog.text


def test_a_first_visit_model_is_not_applied_to_later_visits():
    measures, _ = measured_cohort()
    publish("measures", pd.concat([measures.assign(time=0.0), measures.assign(time=2.0)]), time_axis="visit")
    run = bctk.fit("centroid", as_of="baseline", **QUICK)
    publish("later", measures.assign(time=2.0), time_axis="visit")
    with pytest.raises(bctk.BctError, match="--as-of"):
        bctk.predict(run, use={"measures": "later"})
    assert len(bctk.predict(run, use={"measures": "later"}, as_of="2")) == 90


def test_the_event_is_the_disease_or_must_be_named():
    _, labels = measured_cohort()

    def event(first, second, **settings):
        publish("labels", labels.assign(outcome=np.where(labels.index % 2, first, second)), outcomes=["outcome"])
        run = bctk.fit("centroid", operating_point="youden", **settings, **QUICK)
        return json.loads((run.folder / "run.json").read_text())["classes"][1]

    assert event("cancer", "normal") == "cancer"
    assert event("apple", "pear", event="APPLE") == "apple"
    with pytest.raises(bctk.BctError, match="which of apple, pear to detect"):
        event("apple", "pear")


def test_a_status_answers_to_its_own_words(caplog):
    clinical("clinical")
    caplog.set_level("INFO", "bctk")
    used(event="Yes"), used(event="no")
    assert [line[-2] for line in caplog.messages if line.startswith("Target")] == ["1", "0"]


def test_labels_in_other_spellings_are_scored():
    _, labels = measured_cohort()
    publish(
        "labels", labels.assign(outcome=np.array(["LumA", "Basal", "LumB", "Basal"] * 23)[:90]), outcomes=["outcome"]
    )
    run = bctk.fit("centroid", event="Basal", features="measures", **QUICK)
    _, theirs = measured_cohort(prefix="Q", name="external", labels="their_labels")
    publish("their_labels", theirs.assign(outcome=["luma", "BASAL"] * 45), outcomes=["outcome"])
    table = bctk.predict(run, use={"measures": "external"})
    assert list(table["truth"][:2]) == ["not Basal", "Basal"]
    assert table.attrs["metrics"]["auc_macro"] > 0.7


def test_one_new_patient_with_blanks_and_others_without_a_view():
    table = clinical("clinical")
    measured_cohort(n=40)
    run = bctk.fit("centroid", target="relapse", **QUICK)
    bctk.import_table(table[:1].assign(size=None), "one")
    assert bctk.predict(run, use={"clinical": "one"})["p_1"].notna().all()
    clinical("clinical", n=42)
    assert list(bctk.predict(run)["missing_views"].fillna("")[-3:]) == ["", "measures", "measures"]


def test_views_from_different_sheets_each_need_their_own(bct):
    bctk.extract("mean", write_cases("dce", n=12), name="dce")
    bctk.extract("mean", write_cases("t2", n=12, size=10), name="t2")
    bctk.fit("centroid", out="run", sharpness=0.01, **QUICK)
    assert "--cases dce=SHEET --cases t2=SHEET" in bct("predict run --cases dce/cases.csv", status=2).stderr
    bct("predict run --cases dce=dce/cases.csv --cases t2=t2/cases.csv --out again.csv")
    np.testing.assert_allclose(pd.read_csv("again.csv")["p_malignant"], bctk.predict("run")["p_malignant"])


def test_a_sheets_labels_by_lesion_with_its_sites_and_corrections():
    sheet = pd.read_csv(write_cases(".", n=14)).assign(
        lesion_id="a", site=["x", "x", "y", "y"] * 3 + ["x", "x"], name="Jo"
    )
    sheet.loc[1, ["patient_id", "lesion_id"]] = sheet["patient_id"][0], "b"
    sheet.to_csv("cases.csv", index=False)
    bctk.extract("mean", name="first")
    assert list(bctk.export("cases_labels")) == ["patient_id", "lesion_id", "diagnosis", "site"]
    with pytest.raises(bctk.BctError, match=r"lesions of S0_0000.*--mixed-lesions"):
        used()
    assert bctk.fit("centroid", mixed_lesions="drop", affirm="mean", **QUICK).metrics["n_patients"] == 12

    sheet.loc[2, "diagnosis"] = "malignant"
    sheet.to_csv("cases.csv", index=False)
    bctk.extract("mean", name="second")
    truth = bctk.fit("centroid", mixed_lesions="any", by="site", affirm="mean", jobs=1).predictions.set_index(
        "patient_id"
    )["truth"]
    assert list(truth[["S0_0000", "S0_0002", "S0_0004"]]) == ["malignant", "malignant", "benign"]


def test_overwriting_spares_what_the_user_added(bct):
    measured_cohort()
    bctk.fit("centroid", out="run", **QUICK)
    Path("run/notes.txt").write_text("for the reviewer")
    assert "notes.txt" in bct("fit centroid --out run --overwrite", status=2).stderr


def test_replacing_a_view_with_another_cohort_is_pointed_out(caplog):
    clinical("clinical")
    clinical("clinical", n=50)
    assert "--name" not in caplog.text
    clinical("clinical", "Q")
    assert "lacks 50 of the 50 patients" in caplog.text


def test_a_flipped_bit_is_not_read():
    view = publish("v", pd.DataFrame({"patient_id": ["a"], "x": [-0.1285]}))
    path = open_repo().folder(view) / "rows.parquet"
    path.write_bytes(path.read_bytes().replace(np.float64(-0.1285).tobytes(), np.float64(0.1285).tobytes()))
    with pytest.raises(bctk.BctError, match="features verify"):
        bctk.export("v")


def test_lists_arguments_and_dry_runs(bct):
    measured_cohort()
    run = bctk.fit("centroid", subgroups="site IN ('north','west'),year", by="year", split_at=2006, jobs=1)
    assert list(run.metrics["subgroups"]) == ["site IN ('north','west')", "year"]
    assert list(bctk.export("measures:a,c")) == ["patient_id", "a", "c"]
    assert "Name it as measures:a" in bct("fit centroid --features a", status=2).stderr
    assert "End it in .csv" in bct("extract mean --out table.json", status=2).stderr
    assert "would stop: No view has a column named 'nosuch'" in bct("fit centroid --by nosuch --dry-run").stderr
    assert "Fit them apart" in bct("fit centroid rescnn", status=2).stderr


def test_a_views_name_is_a_condition_and_wide_views_are_abridged(bct):
    measured_cohort()
    publish("genes", pd.DataFrame(np.zeros((30, 2000))).add_prefix("G").assign(patient_id=ids(30)), kind="expression")
    for where, patients in (("genes", 30), ("not genes and site = 'west'", 20)):
        assert (
            bctk.fit("centroid", features="measures", where=where, dry_run=True).attrs["cohort"]["with features"]
            == patients
        )
    assert "G0 and 1,999 more" in bct("fit centroid --dry-run").stdout


def test_an_unrecognised_target_marks_its_table_as_holding_outcomes():
    table = pd.DataFrame({"patient_id": ids(20), "age": range(40, 60), "zorb": [0, 1] * 10, "zorb_b": range(20)})
    bctk.import_table(table, "clinical")
    assert used(target="zorb") == {"age"}


def test_a_number_for_an_event_that_import_turned_round_is_refused():
    bctk.import_table(
        pd.DataFrame({"patient_id": ids(20), "age": range(40, 60), "status": [0, 1] * 10}),
        "clinical",
        event={"status": "0"},
    )
    with pytest.raises(bctk.BctError, match="already made the file's 0 the event"):
        used(target="status", event="0")
