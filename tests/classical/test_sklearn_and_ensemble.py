import sys

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from bctk.errors import BctError
from bctk.plugin import Features, Modeller, Runtime, create
from bctk.plugin.state import load_state, save_state
from bctk_plugins.ensemble import stacking_weights
from tests.classical.simulated import cohort, fit_predict, training


@pytest.mark.parametrize(
    ("estimator", "params"),
    [
        ("KNeighborsClassifier", "n_neighbors=15, weights=distance"),
        ("sklearn.tree.DecisionTreeClassifier", "max_depth=3"),
        ("sklearn.neural_network:MLPClassifier", "hidden_layer_sizes=(8, 4), learning_rate_init=0.05, tol=0.01"),
        ("LinearDiscriminantAnalysis", ""),
        ("GradientBoostingClassifier", "n_estimators=10"),
        ("HistGradientBoostingClassifier", "max_iter=10"),
        ("AdaBoostClassifier", "n_estimators=10"),
        ("SVC", ""),
    ],
)
def test_classifiers_by_path_learn_and_reload(estimator, params, tmp_path):
    frame, labels = cohort(400, 4, classes=3, strength=3)
    modeller = create(Modeller, "sklearn", estimator=estimator, params=params)
    save_state(modeller.fit(training(frame[:150], labels[:150])), tmp_path / "state")
    p = modeller.predict(load_state(tmp_path / "state"), Features.from_frame(frame[150:]))
    assert roc_auc_score(labels[150:], p, multi_class="ovr") > 0.8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": "sklearn.neighbors.KNeighboursClassifier"}, "Did you mean 'KNeighborsClassifier'"),
        ({"estimator": "sklearn.linear_model.Ridge"}, "not a scikit-learn classifier"),
        ({"estimator": "math.sqrt"}, "not a scikit-learn classifier"),
        ({"params": "depth=3"}, "--params does not suit"),
        ({"params": "depth"}, "cannot read 'depth'"),
        ({"estimator": "KNeighborsClassifier", "params": "n_neighbors=500"}, "failed on 80 training patients"),
        ({"estimator": "KNeighborsClassifier", "class_weights": "balanced"}, "cannot weigh"),
        ({"estimator": "lightgbm.LGBMClassifier", "params": "n_estimators=2, verbose=-1"}, "safe to load"),
    ],
)
def test_unusable_classifiers_are_explained(options, message):
    with pytest.raises(BctError, match=message):
        create(Modeller, "sklearn", **options).fit(training(*cohort()))


def test_predicting_never_imports_the_path(tmp_path, monkeypatch):
    (tmp_path / "named_in_options.py").write_text("Classifier = None\n")
    monkeypatch.syspath_prepend(tmp_path)
    frame, labels = cohort()
    state = create(Modeller, "sklearn").fit(training(frame, labels))
    loaded = create(Modeller, "sklearn", estimator="named_in_options.Classifier")
    assert loaded.predict(state, Features.from_frame(frame)).shape == (120, 2)
    assert "named_in_options" in loaded.method()
    assert "named_in_options" not in sys.modules


def test_an_average_is_the_weighted_mean_of_members_with_their_own_options():
    frame, labels = cohort()
    settings = "linear-svm.cost=0.1, sklearn.estimator=KNeighborsClassifier, sklearn.params=n_neighbors=9, p=1"
    p = fit_predict("ensemble", frame, labels, frame, members="linear-svm,sklearn", weights="3,1", settings=settings)
    svm = fit_predict("linear-svm", frame, labels, frame, cost=0.1)
    neighbours = fit_predict(
        "sklearn", frame, labels, frame, estimator="KNeighborsClassifier", params="n_neighbors=9,p=1"
    )
    np.testing.assert_allclose(p, 0.75 * svm + 0.25 * neighbours)


def test_stacking_finds_the_mixture_that_made_the_labels():
    random = np.random.default_rng(0)
    members = random.dirichlet([0.3] * 3, size=(3, 20_000))
    mixed = 0.7 * members[0] + 0.3 * members[1]
    truth = (mixed.cumsum(axis=1) < random.random((20_000, 1))).sum(axis=1)
    np.testing.assert_allclose(stacking_weights(members, truth), [0.7, 0.3, 0], atol=0.03)


def test_stacking_favours_the_member_that_sees_the_signal():
    frame, _ = cohort(200, 3)
    labels = (frame["f0"] * frame["f1"] > 0).to_numpy()
    state = create(Modeller, "ensemble", members="logistic,svm", combine="stack").fit(training(frame, labels))
    assert state["weights"][1] > 0.9


def test_folds_fitted_together_and_in_parallel_equal_folds_fitted_alone():
    options = {"members": "logistic,rgcn", "settings": "rgcn.networks=1, rgcn.epochs=2"}
    together, alone = (create(Modeller, "ensemble", Runtime("cpu", threads), **options) for threads in (2, 1))
    trainings = [training(*cohort(60, seed=seed), seed) for seed in range(3)]
    assert together.fits_together
    for state, one in zip(together.fit_many(trainings), trainings, strict=True):
        expected = alone.predict(alone.fit(one), one.features)
        np.testing.assert_allclose(together.predict(state, one.features), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"members": "gbdt,logistc"}, "Did you mean 'logistic'"),
        ({"members": "gbdt,cox"}, "predicts survival"),
        ({"members": "gbdt,gbdt"}, "each modeller once"),
        ({"members": "gbdt,logistic", "weights": "1"}, "a positive number for each"),
        ({"members": "gbdt", "weights": "1", "combine": "stack"}, "learns the weights"),
        ({"members": "gbdt", "settings": "forest.trees=5"}, "not among --members"),
        ({"members": "gbdt", "settings": "gbdt.leafs=5"}, "Did you mean 'leaves'"),
        ({"members": "gbdt", "settings": "leaves=5"}, "cannot read"),
    ],
)
def test_a_wrong_ensemble_is_refused_before_training(options, message):
    with pytest.raises(BctError, match=message):
        create(Modeller, "ensemble", **options)
