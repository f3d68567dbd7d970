"""Our solvers against scikit-learn, SciPy and LightGBM themselves."""

import lightgbm
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import csgraph_from_dense, shortest_path
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import Isomap
from sklearn.svm import SVC, LinearSVC

from bctk.errors import BctError
from bctk.plugin import Modeller, Runtime, Target, create
from bctk.plugin.isomap import MAX_PATIENTS, geodesics
from bctk.plugin.linear import linear_path, linear_scores, log_loss, squared_hinge
from bctk.plugin.tabular import Problem, vote_scores
from bctk_plugins.gbdt import lightgbm_device
from tests.classical.simulated import cohort, fit_predict, training

pytestmark = pytest.mark.filterwarnings("ignore:The number of connected components", "ignore:Changing the sparsity")


def problem_of(n=60, p=8, classes=2, weights="balanced"):
    frame, labels = cohort(n, p, classes)
    return Problem.of(frame.to_numpy(), Target.from_labels(labels), weights, 0)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize(("p", "classes"), [(8, 2), (8, 3), (150, 2), (150, 3)])
def test_logistic_coefficients_match_scikit_learn(p, classes, l1_ratio):
    problem = problem_of(p=p, classes=classes)
    *_, ours = linear_path(problem, log_loss, [0.05, 0.3], l1_ratio)
    theirs = LogisticRegression(C=0.3, l1_ratio=l1_ratio, solver="saga", tol=1e-7, max_iter=20_000, random_state=0)
    theirs.fit(problem.x, problem.labels, sample_weight=problem.weights)
    np.testing.assert_allclose(ours["coefficients"].T, theirs.coef_, atol=2e-3)
    # Several classes' intercepts are fixed only up to a constant.
    gaps = ours["intercepts"] - theirs.intercept_
    np.testing.assert_allclose(gaps, gaps.mean() if classes > 2 else 0, atol=2e-3)


@pytest.mark.parametrize(("p", "classes"), [(8, 2), (100, 3)])
def test_linear_svm_matches_scikit_learn(p, classes):
    problem = problem_of(p=p, classes=classes)
    ours = next(linear_path(problem, squared_hinge, [0.05]))
    theirs = LinearSVC(C=0.05, dual=False, intercept_scaling=100, tol=1e-10)
    theirs.fit(problem.x, problem.labels, sample_weight=problem.weights)
    np.testing.assert_allclose(ours["coefficients"].T, theirs.coef_, atol=1e-3)


def test_kernel_margins_match_scikit_learn():
    problem, svm = problem_of(), create(Modeller, "svm")
    ours = svm.scores(svm.learn(problem, {"gamma": 0.1, "cost": 2}), problem.x)[:, 0]
    theirs = SVC(C=2, gamma=0.1, class_weight="balanced").fit(problem.x, problem.labels).decision_function(problem.x)
    np.testing.assert_allclose(ours, theirs - theirs.mean(), atol=5e-3)


@pytest.mark.parametrize("classes", [2, 3])
def test_boosting_in_steps_equals_lightgbm_in_one_go(classes):
    problem, gbdt = problem_of(classes=classes), create(Modeller, "gbdt")
    *_, ours = gbdt.trace(problem, [{"leaves": 3, "rounds": rounds} for rounds in (5, 12, 30)], problem.x)
    data = lightgbm.Dataset(problem.x, problem.labels, weight=problem.weights)
    theirs = lightgbm.train(gbdt.parameters(problem, 3), data, 30).predict(problem.x, raw_score=True)
    np.testing.assert_allclose(ours, theirs, atol=1e-12)


def has_lightgbm_gpu():
    try:
        return bool(lightgbm_device("cuda"))
    except BctError:
        return False


def test_gbdt_refuses_a_gpu_that_it_cannot_have():
    if has_lightgbm_gpu():
        pytest.skip("LightGBM has a GPU here")
    with pytest.raises(BctError, match="Use --device cpu"):
        create(Modeller, "gbdt", Runtime("cuda")).fit(training(*cohort()))


def test_gbdt_trained_on_a_gpu_predicts_on_the_cpu():
    if not has_lightgbm_gpu():
        pytest.skip("LightGBM has no GPU here")
    frame, labels = cohort(600)
    state = create(Modeller, "gbdt", Runtime("cuda")).fit(training(frame, labels))
    p = create(Modeller, "gbdt", Runtime("cpu")).predict(state, training(frame, labels).features)
    assert np.abs(p - fit_predict("gbdt", frame, labels, frame)).mean() < 0.08


@given(st.integers(0, 999), st.integers(2, 50), st.integers(1, 12), st.integers(1, 3))
def test_geodesics_match_scikit_learn_whether_or_not_the_graph_is_connected(seed, n, neighbours, dimensions):
    x = np.random.default_rng(seed).normal(size=(n, dimensions))
    x[: n // 3] += 20
    theirs = Isomap(n_neighbors=min(neighbours, n - 1), n_components=1).fit(x).dist_matrix_
    np.testing.assert_allclose(geodesics(cdist(x, x, "sqeuclidean"), neighbours), theirs, atol=1e-6)


def test_all_tied_patients_are_neighbours():
    x = np.array([(i, j) for i in range(5) for j in range(4)] + [(0, 0)], dtype=float)
    distances = cdist(x, x)
    graph = csgraph_from_dense(np.where(distances <= 1, distances, np.inf), null_value=np.inf)
    np.testing.assert_allclose(geodesics(cdist(x, x, "sqeuclidean"), 2), shortest_path(graph))


@pytest.mark.parametrize("neighbours", [2, 15])
def test_isosvm_is_isomap_then_a_weighted_svm(neighbours):
    problem, new = problem_of(80, 5), np.random.default_rng(1).normal(size=(20, 5))
    isosvm = create(Modeller, "isosvm", ratio=2, dimensions=3)
    ours = isosvm.scores(isosvm.learn(problem, {"neighbours": neighbours, "dimensions": 3, "cost": 1}), new)

    isomap = Isomap(n_neighbors=neighbours, n_components=3).fit(problem.x)
    spread = np.sqrt(isomap.embedding_.var(axis=0).sum())
    rarest = np.bincount(problem.labels).argmin()
    machine = LinearSVC(dual=False, intercept_scaling=100, tol=1e-10)
    machine.fit(isomap.embedding_ / spread, problem.labels, sample_weight=1 + (problem.labels == rarest))
    np.testing.assert_allclose(ours[:, 0], machine.decision_function(isomap.transform(new) / spread), atol=1e-3)


def test_isosvm_caps_its_neighbours_and_refuses_a_huge_cohort():
    assert create(Modeller, "isosvm", neighbours=60).fit(training(*cohort(25)))["setting"]["neighbours"] == 24
    with pytest.raises(BctError, match="3,000 training patients"):
        create(Modeller, "isosvm").fit(training(*cohort(MAX_PATIENTS + 1, 2)))


def test_a_wide_ridge_reproduces_its_training_scores():
    problem = problem_of(30, 5000)
    model = next(linear_path(problem, log_loss, [1.0]))
    assert ((linear_scores(model, problem.x)[:, 0] > 0) == problem.labels).all()


@pytest.mark.parametrize("random_splits", [False, True])
def test_the_forests_votes_are_scikit_learns(random_splits):
    random = np.random.default_rng(0)
    x, labels = random.normal(size=(90, 6)), np.arange(90) % 3
    x[random.random(x.shape) < 0.1] = np.nan
    forest = create(Modeller, "forest", trees=20, random_splits=random_splits, class_weights="balanced")
    model = forest.learn(Problem(x, labels, np.array([1.0, 2.0, 0.5]), 0), {})
    assert np.array_equal(forest.scores(model, x), vote_scores(model["forest"].predict_proba(x)))
