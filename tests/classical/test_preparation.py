"""Inputs, class weights and calibration."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, ndtri
from scipy.stats import f_oneway, rankdata
from sklearn.utils.class_weight import compute_class_weight

from bctk.plugin import Features, Modeller, Target, Training, create
from bctk.plugin.association import association
from bctk.plugin.inputs import InputOptions, fit_inputs, model_inputs, short_names
from bctk.plugin.normal_scores import fit_normal_scores, normal_scores
from bctk.plugin.platt import fit_platt, platt_logs
from bctk.plugin.recurrent import fit_recurrent, keep_recurrent
from bctk.plugin.settings import parse_settings
from bctk.plugin.tuning import choose_setting
from bctk.plugin.weights import class_weights, unweight


def scores_of(values):
    table = Features.from_frame(pd.DataFrame({"x": values}, dtype=float)).table
    return normal_scores(fit_normal_scores(table), table).values[:, 0]


def test_normal_scores_follow_the_ranks_of_a_skewed_column():
    values = np.random.default_rng(0).lognormal(sigma=2, size=500)
    exact = ndtri((rankdata(values) - 0.5) / 500)
    assert np.abs(scores_of(values) - exact)[np.abs(exact) < 2.2].max() < 0.15


@given(st.lists(st.sampled_from([np.nan, 0, 0, 0, 1, 2.5, -7, 1e30]), min_size=1, max_size=60))
def test_normal_scores_keep_order_ties_and_gaps(values):
    values, scores = np.array(values, dtype=float), scores_of(values)
    known = np.isfinite(values)
    np.testing.assert_array_equal(np.isfinite(scores), known)
    assert (np.diff(scores[known][np.argsort(values[known])]) >= 0).all()
    assert len(set(zip(values[known], scores[known], strict=True))) == len(set(values[known]))


def test_new_patients_are_coded_by_the_training_patients_alone():
    train = pd.DataFrame({"age": [40.0, 50, 60], "grade": ["b", "c", "c"]})
    new = pd.DataFrame({"age": [50, 1e9, np.nan], "grade": ["c", "a", None]})
    state, x = fit_inputs(Features.from_frame(train), InputOptions())
    assert state["names"] == ["table:age", "table:grade=b", "table:grade=c"]
    np.testing.assert_allclose(
        model_inputs(state, Features.from_frame(new)), [x[1], [x[2, 0], 0, 0], [0, 0, 0]], atol=1e-12
    )


def test_free_text_keeps_only_its_commonest_levels():
    notes = pd.DataFrame({"note": [f"note {i}" for i in range(500)] + ["usual"] * 2})
    state, x = fit_inputs(Features.from_frame(notes), InputOptions())
    assert x.shape == (502, 100)
    assert "table:note=usual" in state["names"]


def mutations(n_rare=60):
    counts = pd.DataFrame(0.0, [f"p{i:03d}" for i in range(200)], ["TP53", "GATA3", *(f"G{i}" for i in range(n_rare))])
    counts.iloc[:100:2, 0], counts.iloc[10:30, 1], counts.iloc[:2, 2:], counts.iloc[150:, 2] = 2, 1, 1, 1
    counts["mutation_count"] = counts.sum(axis=1)
    counts.iloc[1] = np.nan
    return Features.from_frame(counts, "maf", "genomic", "mutations")


def test_recurrent_genes_come_from_the_training_patients():
    features = mutations()
    kept = fit_recurrent(features.take(np.arange(150)))
    assert kept == {"maf": ["TP53", "GATA3", "mutation_count"]}
    assert "G0" in fit_recurrent(features)["maf"]
    values = keep_recurrent(kept, features).table.values
    np.testing.assert_allclose(values[[10, 1, 11]], [[1, 1, np.log(4)], [np.nan] * 3, [0, 1, np.log(2)]])


def test_a_short_list_of_genes_is_kept_whole():
    assert len(fit_recurrent(mutations(5))["maf"]) == 8


def test_modellers_see_only_recurrent_genes_and_report_on_all():
    features = mutations().take(np.arange(150))
    target = Target.from_labels(features.table.values[:, 1] > 0)
    modeller = create(Modeller, "logistic")
    state = modeller.fit(Training.of(features, target))
    sizes = pd.Series(modeller.contributions(state, features).mean(axis=0), features.table.names)
    assert set(sizes[sizes > 0].index) <= {"maf:TP53", "maf:GATA3", "maf:mutation_count"}
    assert sizes.idxmax() == "maf:GATA3"


@given(st.lists(st.integers(1, 50), min_size=2, max_size=5))
def test_balanced_weights_match_scikit_learn_and_can_be_undone(counts):
    counts, classes = np.array(counts), np.arange(len(counts))
    weights = class_weights(counts, "balanced")
    np.testing.assert_allclose(weights, compute_class_weight("balanced", classes=classes, y=np.repeat(classes, counts)))
    np.testing.assert_allclose(unweight(np.full(len(counts), 1 / len(counts)), weights), counts / counts.sum())


def test_platt_recovers_the_true_odds_and_never_reverses_a_ranking():
    random = np.random.default_rng(0)
    margins = random.normal(size=20_000)
    labels = (random.random(20_000) < expit(2 * margins - 1)).astype(int)
    scores = np.column_stack([np.zeros(20_000), margins / 100])
    calibrated = np.exp(platt_logs(fit_platt(scores, labels), scores))
    np.testing.assert_allclose(calibrated[:, 1], expit(2 * margins - 1), atol=0.02)
    assert fit_platt(-scores, labels)["slope"] > 0


def test_a_path_is_left_once_it_stops_improving_and_a_rival_must_win_clearly():
    def logs(path):
        return (np.log(np.column_stack([setting["p"], 1 - np.array(setting["p"])])) for setting in path)

    first = [{"p": [p] * 4} for p in (0.5, 0.6, 0.55, 0.5, 0.4, 0.99)]
    lucky, better = [{"p": [0.95, 0.4, 0.95, 0.4]}], [{"p": [0.7] * 4}]
    chosen = choose_setting([first, lucky], logs, np.zeros(4, dtype=int), calibrate=False)
    assert (chosen["setting"], len(chosen["tried"])) == (first[1], 6)
    assert choose_setting([first, better], logs, np.zeros(4, dtype=int), calibrate=False)["setting"] == better[0]


def test_association_is_pearson_or_the_correlation_ratio():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=60)
    x = random.normal(size=(60, 1)) + labels[:, None] % 2
    assert association(x, Target("score", -labels * 1.0)) == pytest.approx(abs(np.corrcoef(x[:, 0], labels)[0, 1]))
    f = f_oneway(*(x[labels == k, 0] for k in range(3))).statistic
    assert association(x, Target.from_labels(labels)) ** 2 == pytest.approx(2 * f / (2 * f + 57))


def test_names_keep_their_view_only_where_they_would_clash():
    assert short_names(["a:age", "b:Age", "b:ratio:1"]) == ["a.age", "b.Age", "ratio:1"]


def test_settings_are_read_as_users_type_them():
    assert parse_settings(" sizes=(64, 32),alpha = 1e-3, weights=distance, early-stop=true, f=exit(1),") == {
        "sizes": (64, 32),
        "alpha": 0.001,
        "weights": "distance",
        "early_stop": True,
        "f": "exit(1)",
    }
    for text in ("alpha", "a=1, a=2", "a="):
        with pytest.raises(ValueError, match=r"cannot read|twice"):
            parse_settings(text)
