"""Leaving out one group at a time: patients are ranked only against others of their group."""

import json
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import trapezoid
from scipy.special import expit, logit
from scipy.stats import chi2
from sklearn.metrics import average_precision_score, roc_auc_score

import bctk
from bctk.errors import BctError
from bctk.evaluation.curves import precision_recall, roc
from bctk.evaluation.findings import findings
from bctk.evaluation.metrics import headline, summarise
from bctk.evaluation.ranking import auc_and_ap
from bctk.evaluation.schemes import Split, shuffled_order
from bctk.evaluation.survival_metrics import auc_at, log_rank, weighted_concordance
from bctk.report.run_report import write_run
from tests.report.runs import predictions, results

TWO, THREE = ("no", "yes"), ("a", "b", "c")
BY_SITE = {"scheme": "by-group", "scheme_text": "cross-validation that left out each site in turn"}


def slow_share(first, scores, groups, weights=None):
    """Of the pairs in one group for which `first(i, j)`, the share where i scores higher."""
    scores, groups = np.asarray(scores), np.asarray(groups)
    weights = np.ones(len(scores)) if weights is None else weights
    won = pairs = 0
    for i, j in product(range(len(scores)), repeat=2):
        if groups[i] == groups[j] and first(i, j):
            pairs += weights[i] * weights[j]
            won += weights[i] * weights[j] * (1 + np.sign(scores[i] - scores[j])) / 2
    return won / pairs if pairs else np.nan


def slow_auc(case, scores, groups, weights=None):
    case = np.asarray(case)
    return slow_share(lambda i, j: case[i] and not case[j], scores, groups, weights)


def slow_c_index(event, time, risk, groups, weights=None):
    event, time = np.asarray(event), np.asarray(time)
    return slow_share(lambda i, j: event[i] and (time[i], 0) < (time[j], not event[j]), risk, groups, weights)


def in_groups(table, groups):
    return table.assign(fold=pd.factorize(np.asarray(groups))[0], group=np.asarray(groups).astype(str))


def shifted(table):
    """Each group's model has another intercept."""
    shift = 1.5 * table["fold"]
    if "risk" in table:
        return table.assign(risk=table["risk"] - shift)
    p = expit(logit(table["p_yes"]) - shift)
    return table.assign(p_no=1 - p, p_yes=p)


patients = st.lists(st.tuples(st.booleans(), *[st.integers(0, top) for top in (3, 4, 5, 3)]), min_size=1, max_size=24)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(patients)
def test_any_weighting_of_tied_and_tiny_groups_matches_counting_pairs(rows):
    case, scores, time, groups, weights = map(np.array, zip(*rows, strict=True))
    scores, time, column = scores.astype(float), time.astype(float), weights[:, None].astype(np.float32)
    auc = auc_and_ap(case, scores, column, groups=groups)[0][0]
    assert auc == pytest.approx(slow_auc(case, scores, groups, weights), nan_ok=True)
    c_index = weighted_concordance(case, time, scores, column, groups)[0]
    assert c_index == pytest.approx(slow_c_index(case, time, scores, groups, weights), nan_ok=True)
    uncensored = auc_at(2, np.ones(len(time)), time, scores, column, groups)[0]
    assert uncensored == pytest.approx(slow_auc(time <= 2, scores, groups, weights), nan_ok=True)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(patients)
def test_the_areas_under_the_curves_are_the_scores(rows):
    rows = [*rows, (True, 1, 0, 0, 0), (False, 2, 0, 0, 0)]
    case, scores, _, groups, _ = map(np.array, zip(*rows, strict=True))
    mixed = [own for own in groups == np.unique(groups)[:, None] if len(set(case[own])) == 2]
    aps = [average_precision_score(case[own], scores[own]) for own in mixed]
    ap = np.average(aps, weights=[case[own].sum() for own in mixed])
    assert auc_and_ap(case, scores, np.ones((len(case), 1)), groups=groups)[1][0] == pytest.approx(ap)
    for line, area in [
        (roc(case, scores, groups), slow_auc(case, scores, groups)),
        (precision_recall(case, scores, groups), ap),
        (roc(case, scores), roc_auc_score(case, scores)),
        (precision_recall(case, scores), average_precision_score(case, scores)),
    ]:
        assert trapezoid(*line[::-1]) == pytest.approx(area, abs=1e-7)


def test_a_class_with_a_group_to_itself_is_left_out_of_the_means():
    table = predictions((*THREE, "d"), n=70, repeats=1)
    table = in_groups(table, np.where(table["truth"] == "d", 9, np.arange(70) % 3))
    summary, classes = summarise(table, (*THREE, "d")), np.array([*THREE, "d"])
    aucs = [slow_auc(table["truth"] == name, table[f"p_{name}"], table["group"]) for name in THREE]
    sizes = table["truth"].value_counts()[list(THREE)]
    assert [summary["per_class"][name]["auc"] for name in classes] == pytest.approx([*aucs, None])
    assert [summary["auc_macro"], headline(table, classes)] == pytest.approx([np.mean(aucs)] * 2)
    assert summary["auc_weighted"] == pytest.approx(np.average(aucs, weights=sizes))
    is_class, scores = table[["truth"]].to_numpy() == classes, table.filter(like="p_").to_numpy()
    assert summary["auc_pooled"] == pytest.approx(slow_auc(is_class.ravel(), scores.ravel(), table["group"].repeat(4)))
    assert summary["within_groups"] == {"n_groups": 4, "n_groups_ranked": 3, "n_patients_ranked": sizes.sum()}
    assert summary["intervals"]["auc_macro"][0] < summary["auc_macro"] < summary["intervals"]["auc_macro"][1]
    assert summary["accuracy"] == summarise(table.drop(columns="group"), classes)["accuracy"]


@pytest.mark.parametrize(("survival", "key"), [(False, "auc_macro"), (True, "c_index")])
def test_a_groups_intercept_changes_no_ranking(survival, key):
    run = results(n=80, repeats=1, survival=survival, changes=BY_SITE)

    def found(change):
        tables = [change(in_groups(one, np.arange(80) % 4)) for one in (run.predictions, run.ablations["clinical"])]
        return findings(replace(run, predictions=tables[0], ablations={"clinical": tables[1]}))

    def rankings(metrics):
        parts = [metrics, metrics["ablation"]["clinical"], *metrics["subgroups"]["ER"].values()]
        numbers = [number for part in parts for number in (part[key], *part["intervals"][key])]
        others = ("time_auc", "risk_groups", "log_rank_p") if survival else ("ap_macro", "auc_weighted")
        return numbers, parts[1]["p"], metrics["permutation"]["p"], [metrics[name] for name in others]

    plain, pooled = found(lambda table: table), found(lambda table: shifted(table).drop(columns="group"))
    assert rankings(found(shifted)) == rankings(plain)
    assert plain["ablation"]["clinical"]["test"] == "paired bootstrap"
    assert pooled[key] < plain[key] - 0.03
    assert "within_groups" not in pooled


def test_the_log_rank_test_is_stratified():
    random = np.random.default_rng(0)
    event, high, site = random.random((3, 60)) < 0.6
    time = random.integers(1, 9, 60) * (1.0 + site)
    excess = variance = 0
    for own, at in product((site, ~site), np.unique(time)):
        followed, died = own & (time >= at), own & (time == at) & event
        if (n := followed.sum()) > 1:
            excess += (died & high).sum() - died.sum() * (share := high[followed].mean())
            variance += died.sum() * share * (1 - share) * (n - died.sum()) / (n - 1)
    assert log_rank(event, time, [~high, high], strata=site * 1) == pytest.approx(chi2.sf(excess**2 / variance, 1))


def test_patients_without_a_pair_do_not_narrow_a_perfect_scores_interval():
    table = predictions(n=200, repeats=1, signal=9)
    few = table.groupby("truth").head(3).index
    summary = summarise(in_groups(table, table["truth"].mask(table.index.isin(few), "mixed")), TWO)
    assert summary["within_groups"]["n_patients_ranked"] == 6
    assert summary["auc_macro"] == 1
    assert summary["intervals"]["auc_macro"][0] < 0.5
    assert summary["per_class"]["yes"]["intervals"]["auc"][0] < 0.5


@pytest.mark.parametrize(("survival", "key"), [(False, "auc_macro"), (True, "c_index")])
def test_groups_without_any_pair_have_no_score(tmp_path, survival, key):
    run = results(n=30, repeats=1, survival=survival, changes=BY_SITE)
    table = in_groups(run.predictions, np.arange(30))
    metrics = write_run(replace(run, predictions=table, ablations={}, subgroups=None), tmp_path)
    assert (metrics[key], metrics["intervals"][key]) == (None, [None, None])
    assert np.isnan(headline(table, TWO))
    assert "30 of the 30 groups had no pair" in (tmp_path / "report.html").read_text()


def test_shuffles_keep_each_left_out_groups_labels():
    sites = np.arange(30) % 3
    splits = [Split(0, k, np.flatnonzero(sites != k), np.flatnonzero(sites == k), 0, str(k)) for k in range(3)]
    order = shuffled_order(splits, 30, np.random.default_rng(0))
    assert (sites[order] == sites).all()
    assert sorted(order) == list(range(30)) != list(order)
    ungrouped = shuffled_order([replace(split, group=None) for split in splits], 30, np.random.default_rng(0))
    assert list(ungrouped) == list(np.random.default_rng(0).permutation(30))


def test_sites_of_unlike_prevalence_from_fit_to_compare(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random, site = np.random.default_rng(0), np.arange(200) % 5
    relapse = random.random(200) < np.array([0, 0.1, 0.25, 0.5, 0.7])[site]
    cohort = {"patient_id": [f"P{row}" for row in range(200)], "age": random.normal(50, 9, 200) + 5 * relapse}
    names = np.take(["001", "=north", "south", "east", "west"], site)
    pd.DataFrame(cohort | {"relapse": relapse * 1, "site": names}).to_csv("c.csv", index=False)
    bctk.import_table("c.csv", "clinical")
    quick = {"target": "relapse", "jobs": 1, "importance": "none"}
    run = bctk.fit("logistic", by="site", permutations=2, **quick)
    table = run.predictions
    case = table["truth"] == "1"
    expected = slow_auc(case, table["p_1"], table["group"])
    assert set(table["group"]) == set(names)
    assert json.loads((run.folder / "metrics.json").read_text())["auc_macro"] == pytest.approx(expected)
    assert roc_auc_score(case, table["p_1"]) < expected - 0.1
    page = (run.folder / "report.html").read_text()
    for words in ["AUC within groups", "1 of the 5 groups had no pair", "only pairs of patients from the same held"]:
        assert words in page

    ranking = bctk.compare(run, bctk.fit("svm", by="site", **quick), out="both.html").set_index("run")
    assert ranking.loc[run.folder.name, "auc_macro"] == pytest.approx(expected)
    assert "same held-out group" in (tmp_path / "both.html").read_text()
    with pytest.raises(BctError, match="No value of site has patients of two classes"):
        bctk.fit("logistic", by="site", where="relapse = (site IN ('east', 'west'))", **quick)
