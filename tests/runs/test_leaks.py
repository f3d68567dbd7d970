"""What the host promises: nothing that a model learns from has seen its held-out patients or its answer."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import bctk
from bctk.readers.columns import Column
from tests.cohorts import QUICK, ids, install_probes, measured_cohort, publish


@pytest.fixture(autouse=True)
def _probes(repo, site):
    install_probes(site)


def noise(n=80, width=1500, seed=0):
    random = np.random.default_rng(seed)
    genes = pd.DataFrame(random.normal(size=(n, width))).add_prefix("G").assign(patient_id=ids(n))
    labels = pd.DataFrame({"patient_id": ids(n), "relapse": np.arange(n) % 2.0})
    publish("genes", genes, kind="expression", modality="genomic")
    publish("labels", labels, outcomes=["relapse"])
    return genes, labels


def entries(log):
    return [json.loads(line) for line in Path(log).read_text().splitlines()]


def used(**settings):
    table = bctk.fit("centroid", dry_run=True, **settings)
    return set(table["column"][table["use"].str.startswith("input")])


def test_stored_values_flatter_but_the_run_scores_chance():
    _, labels = noise()
    stored = bctk.extract("best", features="genes", target="relapse", keep=60)
    assert "fitted on the whole cohort" in stored.attrs["note"]
    publish("copied", stored, kind="expression")
    assert bctk.fit("centroid", features="copied", **QUICK).metrics["auc_macro"] > 0.95
    run = bctk.fit("centroid", features="best", **QUICK | {"repeats": 3})
    assert 0.3 < run.metrics["auc_macro"] < 0.68
    by_repeat = run.predictions.groupby("repeat")[["truth", "p_1"]].apply(
        lambda one: roc_auc_score(one["truth"], one["p_1"])
    )
    assert run.metrics["auc_macro"] == pytest.approx(by_repeat.mean())
    assert len(run.predictions) == 3 * len(labels)


def test_every_fit_of_a_chain_sees_only_its_training_patients(tmp_path):
    noise(width=30)
    log = str(tmp_path / "fits")
    bctk.extract("best", name="first", features="genes", target="relapse", keep=10, log=log)
    bctk.extract("best", name="second", features="first", target="relapse", keep=3, log=log)
    Path(log).unlink()
    held_out = bctk.fit("centroid", features="second", inner=True, **QUICK).predictions.groupby("fold")["patient_id"]
    seen = [frozenset(entry["patients"]) for entry in entries(log)]
    # Two steps, for three folds and the final model, each with three inner folds; none is done twice.
    assert (len(seen), len(set(seen))) == (2 * 4 * 4, 4 * 4)
    for _, patients in held_out:
        assert frozenset(ids(80)) - set(patients) in seen
        assert sum(one.isdisjoint(patients) for one in set(seen)) == 4


@pytest.mark.parametrize("extras", [{}, {"tune": 2, "calibration": "sigmoid", "operating_point": "youden"}])
def test_held_out_labels_and_neighbours_change_no_prediction(extras):
    def predictions(changed):
        genes, labels = noise(width=30)
        labels["part"] = np.where(np.arange(80) < 20, "test", "train")
        if changed:
            labels.loc[:19, "relapse"] = 1 - labels["relapse"][:20]
            genes.iloc[10:20, :-1] += 50
        publish("genes", genes, kind="expression")
        publish("labels", labels, outcomes=["relapse"], context=["part"])
        bctk.extract("best", name="first", features="genes", target="relapse", keep=10)
        bctk.extract("best", name="second", features="first", target="relapse")
        run = bctk.fit("centroid", features="second", test_where="part = 'test'", jobs=1, **extras)
        return run.predictions.drop(columns="truth")[:10]

    pd.testing.assert_frame_equal(predictions(False), predictions(True))


def test_slow_fits_are_cached_between_runs(tmp_path):
    noise(width=30)
    log = str(tmp_path / "fits")
    bctk.extract("best", features="genes", target="relapse", log=log, pause=0.3)
    first = bctk.fit("centroid", features="best", **QUICK)
    done = len(entries(log))
    second = bctk.fit("centroid", features="best", **QUICK)
    assert len(entries(log)) == done
    pd.testing.assert_frame_equal(first.predictions, second.predictions)
    bctk.fit("centroid", features="best", seed=1, **QUICK)
    assert len(entries(log)) == done + 3


@pytest.mark.parametrize("settings", [{"features": "best:G1"}, {"where": '"best:genes:G1" > 0'}])
def test_stored_learned_columns_cannot_be_picked_out(settings):
    noise(width=3)
    bctk.extract("best", features="genes", target="relapse")
    with pytest.raises(bctk.BctError, match=r"would leak|learned from the whole cohort"):
        bctk.fit("centroid", **settings)


def clinical():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(60, 6)), columns=["age", "er", "mystery", "chemo", "months", "size"])
    frame = frame.assign(patient_id=ids(60), subtype=np.arange(60) % 3.0, relapse=np.arange(60) % 2.0)
    columns = {
        "er": Column(concept="er"),
        "mystery": Column(at_diagnosis=False),
        "subtype": Column(role="outcome", sources=("er",)),
        "months": Column(role="outcome", concept="duration"),
    }
    publish("clinical", frame, outcomes=["relapse"], context=["chemo"], columns=columns)
    publish(
        "ihc", frame[["patient_id"]].assign(estrogen=random.normal(size=60)), columns={"estrogen": Column(concept="er")}
    )


def test_roles_decide_what_enters():
    clinical()
    assert used() == {"age", "size"}
    assert used(target="relapse") == {"age", "size", "er", "estrogen"}
    assert used(target="relapse", features="clinical") == {"age", "size", "er", "mystery"}
    assert used(target="relapse", features="clinical:*e*") == {"age", "size", "er", "mystery"}
    assert used(target="relapse", features="clinical:age,chemo,ihc") == {"age", "chemo", "estrogen"}
    assert used(target="size > 0", exclude="ihc,e*") == {"age"}
    assert used(target="er > 0") == {"age", "size"}


@pytest.mark.parametrize("column", ["clinical:subtype", "clinical:er", "ihc:estrogen", "clinical:months"])
def test_the_target_its_sources_and_durations_cannot_be_named(column):
    clinical()
    with pytest.raises(bctk.BctError, match="cannot be a feature"):
        used(features=column)


def test_a_source_of_the_target_is_kept_out_of_recipes_too(tmp_path):
    clinical()
    log = str(tmp_path / "fits")
    bctk.extract("best", features="clinical,ihc", target="relapse", log=log)
    Path(log).unlink()
    bctk.fit("centroid", features="best", exclude="age", **QUICK)
    assert {name for entry in entries(log) for name in entry["names"]} == {"clinical:mystery", "clinical:size"}


def test_a_misspelt_exclusion_is_an_error():
    clinical()
    with pytest.raises(bctk.BctError, match="Did you mean 'size'"):
        used(exclude="sise")


@pytest.mark.parametrize("kind", ["number", "missing", "text", "code", "one class", "gene"])
def test_a_giveaway_stops_the_run_until_dropped_or_affirmed(kind):
    random = np.random.default_rng(0)
    truth = np.arange(150) % (2 if kind in ("number", "missing", "gene") else 5)
    tell = {
        "number": truth + random.normal(0, 0.2, 150),
        "gene": truth + random.normal(0, 0.2, 150),
        "missing": np.where(truth, np.nan, random.normal(size=150)),
        "text": np.array(list("qwert"))[truth],
        "code": np.array([2.0, 0, 4, 1, 3])[truth],
        "one class": (truth == 2) * 1.0,
    }[kind]
    others = pd.DataFrame(random.normal(size=(150, 2500 if kind == "gene" else 3))).add_prefix("x")
    publish("labels", pd.DataFrame({"patient_id": ids(150), "y": truth * 1.0}), outcomes=["y"])
    publish("v", others.assign(patient_id=ids(150), tell=tell), kind="expression" if kind == "gene" else "table")
    with pytest.raises(bctk.BctError, match=r"one column alone: v:tell \([^)]*\)\. "):
        bctk.fit("centroid", **QUICK)
    assert bctk.fit("centroid", exclude="v:tell", **QUICK).metrics["auc_macro"] < 0.7
    assert "v:tell" in bctk.fit("centroid", affirm="tell", **QUICK).report.read_text()


def test_lucky_columns_in_a_small_cohort_stop_nothing():
    noise(n=12, width=1900)
    assert bctk.fit("centroid", **QUICK).metrics["n_patients"] == 12


def test_later_values_change_nothing_as_of_an_earlier_time():
    measures, labels = measured_cohort(signal=0)

    def predictions(as_of, strength):
        later = measures.assign(time=90.0, a=measures["a"] + strength * (labels["outcome"] == "sick"))
        publish("measures", pd.concat([measures.assign(time=0.0), later]))
        return bctk.fit("centroid", as_of=as_of, **QUICK)

    with pytest.raises(bctk.BctError, match="several time points in measures"):
        predictions(None, 2)
    pd.testing.assert_frame_equal(predictions("baseline", 2).predictions, predictions(89, -1).predictions)
    assert predictions(90, 2).metrics["auc_macro"] > 0.8
