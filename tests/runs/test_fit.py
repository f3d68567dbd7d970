import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_curve

import bctk
from bctk.evaluation.calibration import calibrate, choose_threshold, fit_calibration
from bctk.evaluation.guard import class_aucs
from bctk.plugin import Block
from bctk.plugin.folds import assign_folds
from tests.cohorts import QUICK, ids, install_probes, measured_cohort, publish


@pytest.fixture
def cohort(repo, site):
    install_probes(site)
    return measured_cohort()


def test_run_folder_and_printed_summary(cohort, bct):
    result = bct("fit centroid --folds 3 --repeats 2 --subgroups site --centroid-folds 7 --jobs 1")
    run = Path("runs/centroid")
    metrics = json.loads((run / "metrics.json").read_text())
    assert {"n_patients", "auc_macro", "auc_pooled", "ap_macro", "accuracy"} <= metrics.keys()
    assert f"{metrics['auc_macro']:.3f}" in result.stdout
    assert "healthy (45), sick (45)" in result.stderr
    predictions = pd.read_csv(run / "predictions.csv")
    assert list(predictions) == ["patient_id", "repeat", "fold", "truth", "p_healthy", "p_sick"]
    assert (predictions.groupby(["repeat", "patient_id"]).size() == 1).all()
    assert "north" in (run / "report.html").read_text()

    modeller = json.loads((run / "run.json").read_text())["modeller"]
    assert modeller["options"]["folds"] == 7
    bct(modeller["command"].removeprefix("bct "))
    assert Path("runs/centroid-2/predictions.csv").read_text() == (run / "predictions.csv").read_text()


def test_a_run_is_replaced_only_on_request_and_other_folders_never(cohort, bct):
    line = "fit centroid --folds 2 --repeats 1 --importance none --jobs 1 --out"
    bct(f"{line} run")
    assert "--overwrite" in bct(f"{line} run", status=2).stderr
    bct(f"{line} run --overwrite --seed 3")
    assert json.loads(Path("run/run.json").read_text())["seed"] == 3
    assert "other files" in bct(f"{line} feature_repo --overwrite", status=2).stderr


def test_several_modellers_share_folds(cohort, bct):
    result = bct("fit centroid logistic --folds 3 --repeats 1 --set centroid.columns=1 --out both --jobs 1")
    first, second = (pd.read_csv(f"both/{name}/predictions.csv") for name in ("centroid", "logistic"))
    pd.testing.assert_frame_equal(first.iloc[:, :4], second.iloc[:, :4])
    assert json.loads(Path("both/centroid/run.json").read_text())["modeller"]["options"]["columns"] == 1
    assert result.stdout.count("Report:") == 2


def test_results_do_not_depend_on_jobs(cohort):
    bctk.extract("best", features="measures", target="outcome", pause=0.2)
    one, two = (bctk.fit("centroid", features="best", repeats=2, jobs=jobs, inner=True, folds=2) for jobs in (1, 2))
    pd.testing.assert_frame_equal(one.predictions, two.predictions)


def test_schemes_hold_out_whom_they_say(cohort):
    labels = cohort[1].set_index("patient_id")

    def held_out(**settings):
        predictions = bctk.fit("centroid", jobs=1, importance="none", **settings).predictions
        return predictions.join(labels, on="patient_id")

    by_site = held_out(by="site")
    assert list(by_site.groupby("fold")["site"].unique().map(list)) == [["north"], ["south"], ["west"]]
    assert set(held_out(by="year", split_at="2007")["year"]) == {2007, 2008}
    assert set(held_out(scheme="by-date", by="year", test_size=10)["year"]) == {2008}
    balanced = held_out(target="site = 'west'", test_size=20, balanced_test=True)
    assert list(balanced["truth"].value_counts()) == [10, 10]
    assert list(held_out(target="site = 'west'", test_size=0.2)["truth"].value_counts()) == [12, 6]
    assert held_out(scheme="leave-one-out")["fold"].nunique() == 90


def test_rare_classes_need_a_choice_and_unlabelled_patients_are_counted(cohort):
    labels = cohort[1]
    labels.loc[:5, "outcome"] = ["odd", "odd", "rare", "rare", None, None]
    publish("labels", labels, outcomes=["outcome"], context=["site", "year"])
    with pytest.raises(bctk.BctError, match=r"odd \(2\), rare \(2\).*--rare-classes"):
        bctk.fit("centroid", **QUICK)
    assert bctk.fit("centroid", rare_classes="drop", **QUICK).metrics["n_patients"] == 84
    merged = bctk.fit("centroid", rare_classes="merge", **QUICK)
    assert merged.predictions["truth"].value_counts().to_dict() == {"healthy": 42, "sick": 42, "other": 4}
    steps = bctk.fit("centroid", rare_classes="drop", where="site <> 'west'", dry_run=True).attrs["cohort"]
    assert list(steps.values()) == [90, 60, 59, 56, 56]


def test_horizon_drops_or_keeps_the_censored(cohort):
    event, months = np.tile([1.0, 1, 0, 0, 0, 1], 15), np.tile([5.0, 70, 5, 70, 60, 60], 15)
    publish(
        "follow_up",
        pd.DataFrame({"patient_id": ids(90), "event": event, "months": months}),
        outcomes=["event", "months"],
    )
    settings = {"target": "event", "duration": "months", "horizon": 60, **QUICK}
    dropped = bctk.fit("centroid", **settings).predictions.set_index("patient_id")["truth"]
    assert list(dropped.reindex(ids(6)).fillna("gone")) == ["1", "0", "gone", "0", "0", "1"]
    assert bctk.fit("centroid", censored="no-event", **settings).metrics["n_patients"] == 90


def test_importance_ablation_permutation_and_tuning_find_the_signal(cohort):
    noise = pd.DataFrame(np.random.default_rng(5).normal(size=(90, 50))).add_prefix("n").assign(patient_id=ids(90))
    publish("noise", noise, modality="genomic")
    run = bctk.fit("centroid", ablate=True, permutations=19, **QUICK | {"importance": "auto"})
    tables = {path.stem: pd.read_csv(path) for path in run.folder.glob("tables/*.csv")}
    assert tables["importance-by-feature"].iloc[0]["feature"] == "a"
    assert run.metrics["permutation"]["p"] == pytest.approx(0.05)
    assert run.metrics["ablation"]["radiology"]["auc_macro"] < 0.65 < run.metrics["ablation"]["genomic"]["auc_macro"]
    tuned = bctk.fit("centroid", tune=4, **QUICK)
    assert json.loads((tuned.folder / "run.json").read_text())["tuned_options"]["columns"] <= 3
    assert tuned.metrics["auc_macro"] > run.metrics["auc_macro"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target outcom", "Did you mean 'outcome'"),
        ("--target measures:b", "is a score"),
        ("--where \"site = 'west' and outcome = 'sick'\"", "nothing to predict"),
        ("--where 'year > 3000'", "No patient is left"),
        ("--where year", "not a condition"),
        ("--features others", "share no patient"),
        ("--folds 1", "--folds"),
        ("--scheme by-group", "needs --by"),
        ("--operating-point best", "youden"),
        ("--as-of yesterday", "--as-of takes"),
        ("--horizon 5", "needs follow-up"),
    ],
)
def test_mistakes_are_explained_before_any_training(cohort, bct, flags, message):
    publish("others", pd.DataFrame({"patient_id": ids(5, "Q"), "z": 1.0}))
    assert message in bct(f"fit centroid {flags}", status=2).stderr
    assert not Path("runs").exists()


@given(st.lists(st.integers(0, 3), min_size=5, max_size=60), st.integers(2, 5), st.integers(0, 99))
def test_folds_are_stratified_whatever_the_row_order(classes, n_folds, seed):
    classes, patients = np.array(classes), np.array(ids(len(classes)))
    folds = assign_folds(patients, classes, n_folds, seed)
    for members in [folds, *(folds[classes == code] for code in range(4))]:
        assert np.ptp(np.bincount(members, minlength=n_folds)) <= 1
    assert list(assign_folds(patients[::-1], classes[::-1], n_folds, seed)) == list(folds[::-1])


@given(st.lists(st.integers(0, 3), min_size=1, max_size=8), st.integers(0, 99))
def test_lesions_pool_as_pandas_does(counts, seed):
    random = np.random.default_rng(seed)
    owners = np.repeat(np.arange(len(counts)), counts)
    values = random.choice([0, 1, 2, np.nan], (len(owners), 2))
    block = Block("v", values, ("x", "t"), ("clinical",) * 2, owners, levels={"t": ("a", "b", "c")})
    groups = pd.DataFrame(values).groupby(owners)
    expected = pd.concat([groups[0].mean(), groups[1].agg(lambda t: t.mode().min())], axis=1).reindex(
        range(len(counts))
    )
    order = random.permutation(len(counts))
    np.testing.assert_allclose(block.take(order).per_patient(len(counts)), expected.to_numpy(float)[order])


def test_guard_statistics_equal_scipy():
    random = np.random.default_rng(0)
    truth, values = random.integers(0, 2, 80), random.choice([0, 1, 2, 3, np.nan], (80, 4))
    auc, p = class_aucs(values, truth)
    for column in range(4):
        cases, controls = (values[(truth == side) & ~np.isnan(values[:, column]), column] for side in (1, 0))
        test = mannwhitneyu(cases, controls, use_continuity=False, method="asymptotic")
        assert (auc[1, column], p[1, column]) == pytest.approx(
            (test.statistic / len(cases) / len(controls), test.pvalue)
        )


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_calibration_recovers_the_true_probabilities(method):
    random = np.random.default_rng(0)
    logit = random.normal(-1, 1.5, 20_000)
    truth = (random.random(20_000) < 1 / (1 + np.exp(-logit))).astype(int)
    overconfident = 1 / (1 + np.exp(-3 * logit - 2))
    raw = np.column_stack([1 - overconfident, overconfident])
    reference = LogisticRegression(C=1e6).fit(logit[:, None], truth).predict_proba(logit[:, None])
    error = np.abs(calibrate(fit_calibration(method, raw, truth), raw) - reference).mean()
    assert error < (0.001 if method == "sigmoid" else 0.015)


@given(st.integers(0, 999))
def test_thresholds_are_the_best_of_all_cuts(seed):
    random = np.random.default_rng(seed)
    event = np.arange(40) % 2
    risk = np.round(np.clip(random.normal(0.4 + 0.2 * event, 0.2), 0, 1), 1)
    false_rate, true_rate, cuts = roc_curve(event, risk, drop_intermediate=False)

    def rates(rule):
        called = risk >= choose_threshold(rule, risk, event)
        return called[event == 1].mean(), called[event == 0].mean(), f1_score(event, called)

    assert rates("youden")[0] - rates("youden")[1] == pytest.approx((true_rate - false_rate).max())
    assert rates("f1")[2] == pytest.approx(max(f1_score(event, risk >= cut) for cut in cuts))
    assert rates("sensitivity=0.9")[1] == pytest.approx(false_rate[true_rate >= 0.9].min())
    assert rates("specificity=0.75")[0] == pytest.approx(true_rate[false_rate <= 0.25].max())
