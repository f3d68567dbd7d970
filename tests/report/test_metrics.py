import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import expit, logit
from scipy.stats import binomtest
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

from bctk.errors import BctError
from bctk.evaluation.bootstrap import wilson
from bctk.evaluation.curves import confusion, net_benefit, reliability
from bctk.evaluation.held_out import HeldOut
from bctk.evaluation.metrics import headline, macro_auc, permutation_p, summarise
from bctk.evaluation.ranking import auc_and_ap
from benchmarks.bench_accuracy_intervals import Design, auc_coverage, difference_coverage
from tests.report.runs import predictions

TWO, FOUR = ("no", "yes"), ("LumA", "LumB", "Basal", "Her2")


def arrays(table, classes):
    return pd.Index(classes).get_indexer(table["truth"]), table[[f"p_{name}" for name in classes]].to_numpy()


def single_pass(truth, p):
    return pd.DataFrame({"patient_id": range(len(p)), "truth": np.take(TWO, truth), "p_no": 1 - p, "p_yes": p})


@pytest.mark.parametrize("classes", [TWO, FOUR])
def test_overall_metrics_are_scikit_learns_averaged_over_repeats(classes):
    table = predictions(classes, repeats=3).round(2)  # Rounding makes ties.
    expected = []
    for _, repeat in table.groupby("repeat"):
        truth, p = arrays(repeat, classes)
        hot, called = np.eye(len(classes))[truth], p.argmax(axis=1)
        expected.append(
            {f"auc_{name}": sk.roc_auc_score(hot, p, average=name) for name in ("macro", "weighted")}
            | {
                "auc_pooled": sk.roc_auc_score(hot, p, average="micro"),
                "ap_macro": sk.average_precision_score(hot, p),
                "ap_weighted": sk.average_precision_score(hot, p, average="weighted"),
                "ap_pooled": sk.average_precision_score(hot, p, average="micro"),
                "accuracy": sk.accuracy_score(truth, called),
                "balanced_accuracy": sk.balanced_accuracy_score(truth, called),
                "specificity_macro": np.mean([sk.recall_score(truth != c, called != c) for c in range(len(classes))]),
                "f1_macro": sk.f1_score(truth, called, average="macro"),
                "brier": sk.mean_squared_error(hot, p) * (1 if classes is TWO else len(classes)),
            }
        )
    summary = summarise(table, classes)
    for name, value in pd.DataFrame(expected).mean().items():
        assert summary[name] == pytest.approx(value, abs=1e-6), name
        assert summary["intervals"][name][0] < value < summary["intervals"][name][1]
    assert headline(table, classes) == pytest.approx(summary["auc_macro"])
    assert summary["n_patients"] == 120


def test_metrics_by_class_follow_the_calls_of_a_chosen_threshold():
    table = predictions(FOUR, repeats=1)
    table["predicted"] = np.random.default_rng(0).choice(FOUR, len(table))
    found = pd.DataFrame(summarise(table, FOUR)["per_class"]).T
    precision, recall, f1, sizes = sk.precision_recall_fscore_support(table["truth"], table["predicted"], labels=FOUR)
    tn, fp, fn, _ = sk.multilabel_confusion_matrix(table["truth"], table["predicted"], labels=FOUR).reshape(4, 4).T
    expected = {"precision": precision, "recall": recall, "sensitivity": recall, "f1": f1, "n_patients": sizes}
    for name, values in (expected | {"specificity": tn / (tn + fp), "npv": tn / (tn + fn)}).items():
        assert found[name].tolist() == pytest.approx(values), name
    matrix = sk.confusion_matrix(table["truth"], table["predicted"], labels=FOUR)
    assert (confusion(HeldOut.of(table, FOUR)) == matrix).all()


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 6), st.integers(0, 3)), max_size=30))
def test_a_weighted_area_is_that_of_the_repeated_patients(rows):
    case, scores, weights = map(np.array, zip(*rows, (True, 3, 1), (False, 2, 1), strict=True))
    auc, ap = auc_and_ap(case, scores.astype(float), weights[:, None].astype(np.float32))
    assert auc[0] == pytest.approx(sk.roc_auc_score(case.repeat(weights), scores.repeat(weights)))
    assert ap[0] == pytest.approx(sk.average_precision_score(case.repeat(weights), scores.repeat(weights)), abs=1e-6)


@pytest.mark.parametrize("confidence", [0.05, 1, 3])
def test_calibration_is_a_logistic_regression_on_the_log_odds(confidence):
    random = np.random.default_rng(0)
    log_odds = random.uniform(-3, 3, size=600)
    truth, p = (random.random(600) < expit(log_odds)).astype(int), expit(confidence * log_odds + 1)
    found = summarise(single_pass(truth, p), TWO)["per_class"]["yes"]
    model = LogisticRegression(C=np.inf, tol=1e-10).fit(logit(p)[:, None], truth)
    assert found["calibration_slope"] == pytest.approx(model.coef_[0, 0], rel=1e-4)
    assert found["calibration_intercept"] == pytest.approx(brentq(lambda a: (truth - expit(logit(p) + a)).sum(), -9, 9))
    low, high = found["intervals"]["calibration_slope"]
    assert low < 1 / confidence < high


def test_the_baseline_knows_only_the_prevalence():
    table = predictions(FOUR)
    shares, baseline = table["truth"].value_counts(normalize=True), summarise(table, FOUR)["baseline"]
    assert (baseline["auc_macro"], baseline["ap_macro"]) == pytest.approx((0.5, 0.25))
    assert (baseline["accuracy"], baseline["brier"]) == pytest.approx((shares.max(), 1 - (shares**2).sum()))
    hot = pd.get_dummies(table["truth"])[shares.index]
    assert baseline["auc_pooled"] == pytest.approx(sk.roc_auc_score(hot, 0 * hot + shares, average="micro"))


def test_another_cohort_may_lack_folds_classes_and_labels():
    table = predictions(FOUR, repeats=1).drop(columns=["repeat", "fold"])
    table["truth"] = table["truth"].replace("Basal", None)
    summary, known = summarise(table, FOUR), table.dropna()
    aucs = [sk.roc_auc_score(known["truth"] == name, known[f"p_{name}"]) for name in ("LumA", "LumB", "Her2")]
    assert summary["auc_macro"] == pytest.approx(np.mean(aucs)) == macro_auc(*arrays(known, FOUR))
    assert (summary["n_patients"], summary["interval_widening"]) == (len(known), 1)
    assert summary["per_class"]["Basal"]["auc"] is None


@pytest.mark.parametrize("n", [1, 2, 30])
def test_a_cohort_of_one_class_has_accuracy_and_no_auc(n):
    table = single_pass(np.ones(n, int), np.full(n, 0.8))
    summary = json.loads(json.dumps(summarise(table, TWO), allow_nan=False))
    assert (summary["auc_macro"], summary["accuracy"]) == (None, 1)
    assert np.isnan(headline(table, TWO))


def test_a_perfect_score_on_few_patients_is_not_certain():
    truth = np.repeat([0, 1], [20, 6])
    summary = summarise(single_pass(truth, truth.astype(float)), TWO)
    assert summary["auc_macro"] == 1
    assert summary["intervals"]["auc_macro"][0] < 0.9
    assert summary["calibration_slope"] is None
    reference = binomtest(6, 6).proportion_ci(method="wilson")
    assert summary["per_class"]["yes"]["intervals"]["sensitivity"] == pytest.approx(tuple(reference))
    assert wilson(7 / 20, 20) == pytest.approx(tuple(binomtest(7, 20).proportion_ci(method="wilson")))


def test_repeats_do_not_pass_for_more_patients_and_row_order_is_nothing():
    once = predictions(repeats=1).assign(fold=0)
    often = pd.concat([once.assign(repeat=repeat) for repeat in range(5)]).sample(frac=1, random_state=0)
    for name, interval in summarise(once, TWO)["intervals"].items():
        assert summarise(often, TWO)["intervals"][name] == pytest.approx(interval)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"truth": "maybe"}, "but not maybe"),
        ({"truth": None}, "nothing to score"),
        ({"p_no": np.nan}, "for 0000"),
        ({"repeat": 0}, "two predictions in one repeat: 0000"),
    ],
)
def test_what_cannot_be_scored_is_named(change, message):
    with pytest.raises(BctError, match=message):
        summarise(predictions().assign(**change), TWO)


def test_the_permutation_p_counts_ties_and_the_true_labels():
    assert permutation_p(0.7, [0.5, 0.6, 0.7, 0.8]) == 3 / 5
    assert permutation_p(0.9, [0.5] * 99) == 0.01


def test_net_benefit_and_reliability_by_hand():
    case, p = np.array([True, True, False, False, False]), np.array([0.9, 0.2, 0.6, 0.2, 0.1])
    assert net_benefit(case, p, np.array([0.2, 0.5, 0.7])) == pytest.approx([(2 - 2 / 4) / 5, 0, 1 / 5])
    bins = reliability(np.tile(case, 4), np.repeat([0.1, 0.7], 10), n_patients=20)
    assert bins.predicted == pytest.approx([0.1, 0.7])
    assert bins.observed == pytest.approx([0.4, 0.4])


def test_intervals_cover_on_a_held_out_cohort():
    assert 0.92 <= auc_coverage(Design(80, 5, 1.2, folds=1, repeats=1), 300)[0] <= 0.985


def test_intervals_cover_in_cross_validation_where_plain_ones_do_not():
    ours, plain = auc_coverage(Design(60, 16, 0, repeats=3), 250)
    assert 0.91 <= ours <= 0.985
    assert plain < 0.9


def test_differences_between_models_of_noise_cover_far_better_than_plain_delong():
    # The hardest case: about 92% in the long run, and 250 cohorts measure it to within 3.5 points.
    ours, plain = difference_coverage(Design(60, 16, 0, repeats=3), 250)
    assert ours >= max(0.885, plain + 0.05)
