from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.decomposition import PCA

from bctk.neural.nodes import encode_nodes, fit_nodes, node_gains
from bctk.neural.summary import principal_axes
from bctk.plugin import Features
from tests.neural.simulated import one_view


def coded(features, labels=None, numbers="ranks"):
    labels = np.zeros(len(features), int) if labels is None else labels
    return fit_nodes(features, labels, [np.arange(len(features))], 16, numbers)[0]


def names(coding):
    return [node["name"] for node in coding["nodes"]]


def test_a_wide_view_keeps_the_columns_that_anova_and_benjamini_hochberg_pick():
    random = np.random.default_rng(0)
    labels, values = np.arange(150) % 3, random.normal(size=(150, 3000))
    values[:, :12] += np.linspace(0.3, 1.5, 12) * (labels == 1)[:, None]
    subsets = [np.arange(100), np.arange(30, 150)]
    coding, chosen = fit_nodes(one_view(values), labels, subsets, 16, "ranks")
    for rows, own in zip(subsets, chosen, strict=True):
        p = stats.f_oneway(*(values[rows][labels[rows] == k] for k in range(3))).pvalue
        expected = [f"x{column}" for column in np.flatnonzero(stats.false_discovery_control(p) <= 0.2)]
        assert len(expected) > 2
        assert [names(coding)[node] for node in own] == ["x (summary)", *expected]


def test_labels_outside_a_subset_change_neither_its_nodes_nor_their_gains():
    values = np.random.default_rng(0).normal(size=(80, 40))
    features, subset, results = one_view(values), np.arange(60), []
    for outside in (values[60:, 0] > 0, values[60:, 7] > 0):
        labels = np.append(values[:60, 0] > 0, outside).astype(int)
        coding, chosen = fit_nodes(features, labels, [subset], 16, "ranks")
        [gains] = node_gains(encode_nodes(coding, features), labels, [subset], chosen, 0.25)
        results.append(dict(zip(names(coding), gains, strict=True)))
    assert results[0] == pytest.approx(results[1])
    assert results[0]["x0"] == 1 > results[0]["x (summary)"]


def test_rare_genes_get_no_node():
    counts = np.zeros((100, 500))
    counts[:30, 0] = counts[20:28, 1] = 2
    counts[np.arange(100), 100 + np.arange(100)] = 1
    counts[:, -1] = counts.sum(axis=1)
    genes = ["TP53", "CDH1", *(f"G{number}" for number in range(497)), "mutation_count"]
    assert names(coded(one_view(counts, kind="mutations", names=genes))) == ["TP53", "CDH1", "mutation_count"]


def test_levels_are_matched_by_name_and_gaps_are_missing_nodes():
    frame = pd.DataFrame({"er": ["neg", "pos", "pos", None], "age": [40, 50, np.nan, 70], "sex": "F", "none": np.nan})
    coding = coded(Features.from_frame(frame))
    assert names(coding) == ["er", "age"]
    new = pd.DataFrame({"age": [np.inf, 1e9, 70.0], "er": ["equivocal", None, "pos"]})
    er, age = (node[:, 0] for node in encode_nodes(coding, Features.from_frame(new)))
    assert er.tolist() == [[1, 0, 0], [0, 0, 0], [1, 1, 0]]
    assert not age[0].any()
    assert (age[1] == age[2]).all()


def test_the_papers_bins_hold_a_fifth_each():
    features = one_view(np.random.default_rng(0).lognormal(size=(500, 1)))
    [node] = encode_nodes(coded(features, numbers="bins"), features)
    assert (node[:, 0, 1:].sum(axis=1) == 1).all()
    assert node[:, 0, 1:].mean(axis=0) == pytest.approx([0.2] * 5, abs=0.01)


def test_only_an_embedding_keeps_its_lesions_apart():
    features = one_view(np.random.default_rng(0).normal(size=(5, 1)), owners=np.array([0, 0, 0, 2, 3]))
    embedded = replace(features, blocks=(replace(features.blocks[0], kind="embedding"),))
    for cohort, copies in ((features, [1, 0, 1, 1, 0]), (embedded, [3, 0, 1, 1, 0])):
        [node] = encode_nodes(coded(cohort), cohort)
        assert node[..., 0].sum(axis=1).tolist() == copies


@given(st.integers(3, 30), st.integers(2, 30), st.integers(1, 8))
def test_principal_axes_are_scikit_learns(rows, columns, most):
    values = np.random.default_rng(rows).normal(size=(rows, columns))
    expected = PCA(min(most, rows - 1, columns), svd_solver="full").fit(values).components_.T
    np.testing.assert_allclose(principal_axes(values - values.mean(axis=0), most), expected, atol=1e-6)
