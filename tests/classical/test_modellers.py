"""What every tabular modeller must do."""

import numpy as np
import optuna
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from bctk.plugin import Features, Modeller, Runtime, Target, Training, create
from bctk.plugin.state import load_state, save_state
from tests.classical.simulated import cohort, fit_predict, training

OPTIONS = {
    "logistic": {},
    "linear-svm": {},
    "gbdt": {},
    "svm": {},
    "forest": {"trees": 25},
    "isosvm": {"neighbours": 20},
    "sklearn": {},
    "ensemble": {"members": "logistic,linear-svm", "combine": "stack"},
}
every_modeller = pytest.mark.parametrize("name", OPTIONS)


@every_modeller
def test_probabilities_rank_and_are_calibrated(name):
    frame, labels = cohort(3300, 4, classes=3)
    p = fit_predict(name, frame[:300], labels[:300], frame[300:], **OPTIONS[name])
    assert roc_auc_score(labels[300:], p, multi_class="ovr") > 0.78
    assert p.max(axis=1).mean() == pytest.approx((p.argmax(axis=1) == labels[300:]).mean(), abs=0.06)


@every_modeller
def test_noise_earns_no_confidence(name):
    frame, labels = cohort(600, 1500, strength=0)
    p = fit_predict(name, frame[:90], labels[:90], frame[90:], **OPTIONS[name])
    assert log_loss(labels[90:], p) < np.log(2) + 0.1


@pytest.mark.parametrize("name", [name for name in OPTIONS if name != "ensemble"])
def test_class_weights_leave_the_prevalence_true(name):
    frame, _ = cohort(1400, 3)
    labels = frame["f0"].to_numpy() + np.random.default_rng(1).normal(size=1400) > 1.5
    p = fit_predict(name, frame[:400], labels[:400], frame[400:], class_weights="balanced", **OPTIONS[name])
    assert p[:, 1].mean() == pytest.approx(labels.mean(), abs=0.05)


@every_modeller
def test_messy_input_survives_saving_and_threads(name, tmp_path):
    frame, labels = cohort(90, 4, strength=0.3)
    frame["text, $quoted$"] = np.where(labels, "high", np.where(frame["f2"] > 0, "low", "mid"))
    frame["constant"], frame["empty"] = 1.0, np.nan
    frame.iloc[::7, 0], frame.iloc[3, 1], frame.iloc[5, 4] = np.nan, np.inf, None
    new = frame[60:].copy()
    new.iloc[0, 4] = "unseen"
    one, two = (create(Modeller, name, Runtime(threads=threads), **OPTIONS[name]) for threads in (1, 2))
    state = one.fit(training(frame[:60], labels[:60]))
    p = one.predict(state, Features.from_frame(new))
    assert roc_auc_score(labels[61:], p[1:, 1]) > 0.8

    threaded = state if name == "ensemble" else two.fit(training(frame[:60][::-1], labels[:60][::-1]))
    save_state(threaded, tmp_path / "state")
    loaded = load_state(tmp_path / "state")
    np.testing.assert_allclose(two.predict(loaded, Features.from_frame(new)), p, atol=1e-12)
    for section in one.describe(loaded, Features.from_frame(frame[:60]), Target.from_labels(labels[:60])):
        assert all(len(table) for table in section.tables.values())


@every_modeller
@pytest.mark.parametrize("labels", [[0] * 8 + [2] * 8, [0] * 8 + [1] + [2] * 7, [0, 2], [0, 0, 2], [2] * 5], ids=str)
def test_absent_and_lone_classes(name, labels):
    frame, _ = cohort(len(labels), 3)
    features, target = Features.from_frame(frame), Target("y", np.array(labels), ("a", "b", "c"))
    modeller = create(Modeller, name, **OPTIONS[name] | ({"trees": 3} if name == "forest" else {}))
    p = modeller.predict(modeller.fit(Training.of(features, target)), features)
    assert p.shape == (len(labels), 3)
    assert (p > 0).all()
    np.testing.assert_allclose(p.sum(axis=1), 1)
    assert p[:, 1].mean() < p[:, 2].mean()


@every_modeller
def test_without_a_usable_column_everyone_gets_the_prevalence(name):
    frame = pd.DataFrame({"same": 3.0, "empty": np.nan, "site": "A"}, index=[f"p{i}" for i in range(20)])
    p = fit_predict(name, frame, np.arange(20) < 5, frame, **OPTIONS[name])
    np.testing.assert_allclose(p, [[0.75, 0.25]] * 20)


@every_modeller
def test_suggested_options_fit_and_are_described(name):
    modeller = create(Modeller, name, **OPTIONS[name])
    drawn = modeller.suggest(optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask())
    frame, labels = cohort(60)
    tuned = create(Modeller, name, **OPTIONS[name] | drawn)
    p = tuned.predict(tuned.fit(training(frame, labels)), Features.from_frame(frame))
    assert drawn
    assert np.isfinite(p).all()
    assert "None" not in tuned.method() + modeller.method()


@pytest.mark.parametrize("name", ["logistic", "linear-svm", "gbdt"])
def test_contributions_name_the_columns_that_matter(name):
    frame, labels = cohort(300, 5, classes=3, strength=3)
    frame.insert(0, "constant", 1.0)
    frame["f1"] = pd.cut(frame["f1"], 4).astype(str)
    modeller = create(Modeller, name)
    sizes = modeller.contributions(modeller.fit(training(frame, labels)), Features.from_frame(frame)).mean(axis=0)
    assert set(frame.columns[np.argsort(-sizes)[:2]]) == {"f0", "f1"}
    assert sizes[0] == 0


@pytest.mark.parametrize("name", ["logistic", "gbdt"])
def test_shap_values_add_up_to_the_score(name):
    modeller = create(Modeller, name)
    model = modeller.fit(training(*cohort(classes=3)))["model"]
    x = np.random.default_rng(0).normal(size=(10, 6))
    baseline = modeller.scores(model, x) - modeller.shap(model, x).sum(axis=2)
    np.testing.assert_allclose(baseline, np.tile(baseline[0], (10, 1)), atol=1e-9)


@pytest.mark.parametrize(("name", "options"), [("gbdt", {}), ("svm", {}), ("forest", {"trees": 40})])
def test_interactions_are_learned(name, options):
    frame, _ = cohort(700, 4)
    labels = (frame["f0"] * frame["f1"] > 0).to_numpy()
    assert roc_auc_score(labels[300:], fit_predict(name, frame[:300], labels[:300], frame[300:], **options)[:, 1]) > 0.9


@pytest.mark.parametrize("kernel", ["poly", "sigmoid", "linear"])
def test_every_kernel_learns(kernel):
    frame, labels = cohort(500)
    p = fit_predict("svm", frame[:150], labels[:150], frame[150:], kernel=kernel)
    assert roc_auc_score(labels[150:], p[:, 1]) > 0.85


def test_logistic_turns_sparse_when_few_of_many_genes_matter():
    frame, labels = cohort(150, 3000, strength=3)
    state = create(Modeller, "logistic").fit(training(frame, labels))
    assert state["setting"]["l1_ratio"] > 0
    assert set(np.argsort(-np.abs(state["model"]["coefficients"][:, 0]))[:2]) == {0, 1}


def test_a_screen_keeps_the_numbers_and_levels_that_matter():
    frame, labels = cohort(400, 300, strength=3)
    frame["f1"], frame["f9"] = np.where(frame["f1"] > 0, "up", "down"), np.where(frame["f9"] > 0, "a", "b")
    modeller, new = create(Modeller, "gbdt", screen=3), Features.from_frame(frame[200:])
    state = modeller.fit(training(frame[:200], labels[:200]))
    assert state["inputs"]["names"] == ["table:f0", "table:f1=down", "table:f1=up"]
    assert roc_auc_score(labels[200:], modeller.predict(state, new)[:, 1]) > 0.85
    assert np.flatnonzero(modeller.contributions(state, new).sum(axis=0)).tolist() == [0, 1]


def test_tuning_sees_a_learned_view_refitted_in_each_inner_fold():
    frame, labels = cohort(120, 2, strength=0)

    class Memoriser:
        """A view that is the label for the patients it was fitted on, and noise for the rest."""

        patients = frame.index.to_numpy(dtype=str)

        def prepare(self, training_sets):
            pass

        def cohort(self, rows):
            view = frame.copy()
            view.iloc[rows, 0] = labels[rows] * 2.0 - 1
            return Features.from_frame(view)

    leaky = Training(Memoriser(), Target.from_labels(labels), np.arange(90))
    for name in ("logistic", "linear-svm", "gbdt"):
        modeller = create(Modeller, name)
        p = modeller.predict(modeller.fit(leaky), leaky.cohort)[90:]
        assert np.abs(p - 0.5).mean() < 0.15, name
