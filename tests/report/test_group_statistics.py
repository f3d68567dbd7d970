import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bctk.evaluation.group_statistics import group_statistics, root_blocks
from bctk.plugin.features import Features
from bctk.plugin.target import Target
from tests.report.runs import results


def statistics(frame, labels):
    return group_statistics(Features.from_frame(frame).blocks, Target.from_labels(labels))


@pytest.mark.parametrize("classes", ["ab", "abc"])
def test_numbers_agree_with_scipy(classes):
    random = np.random.default_rng(0)
    labels = random.choice(list(classes), 90)
    frame = pd.DataFrame(random.normal(size=(90, 600)).round(1) + 0.3 * (labels == "a")[:, None]).rename(columns=str)
    frame = frame.mask(random.random(frame.shape) < 0.1)
    table = statistics(frame, labels)
    assert table["p"].is_monotonic_increasing
    assert table["fdr"].tolist() == pytest.approx(stats.false_discovery_control(table["p"]))
    for name, row in table.set_index("feature").loc[["0", "1", "599"]].iterrows():
        groups = [frame[name][labels == label].dropna() for label in classes]
        assert row["p"] == pytest.approx(stats.kruskal(*groups).pvalue)
        assert row["t-test p a vs b"] == pytest.approx(stats.ttest_ind(*groups[:2], equal_var=False).pvalue)
        assert (row["mean b"], row["sem b"]) == pytest.approx((groups[1].mean(), groups[1].sem()))
        assert (row["n b"], row["missing"]) == (len(groups[1]), frame[name].isna().sum())


def test_levels_get_shares_and_an_exact_test():
    labels = np.repeat(["a", "b"], [20, 10])
    frame = pd.DataFrame({"er": np.repeat(["pos", "neg", "pos", "neg", None], [16, 4, 2, 7, 1])})
    (row,) = statistics(frame, labels).to_dict("records")
    assert (row["level"], row["mean a"], row["mean b"], row["missing"]) == ("pos", 0.8, 2 / 9, 1)
    assert row["p"] == pytest.approx(2 * stats.fisher_exact([[16, 4], [2, 7]], alternative="greater").pvalue)


def test_a_mutated_gene_is_a_share_and_the_total_is_a_number():
    frame = pd.DataFrame({"TP53": [0, 0, 0, 1, 2, 1, 0, 1], "total": [0, 3, 5, 9, 20, 8, 4, 7]})
    blocks = Features.from_frame(frame, kind="mutations").blocks
    table = group_statistics(blocks, Target.from_labels(np.repeat(["a", "b"], 4))).set_index("feature")
    assert table.loc[["TP53", "total"], ["level", "mean b"]].to_numpy().tolist() == [["> 0", 0.75], ["", 9.75]]


def test_rare_mutations_in_a_rare_class_are_no_discovery():
    random = np.random.default_rng(0)
    labels = np.repeat(list("abcd"), [300, 150, 100, 10])
    table = statistics(pd.DataFrame(random.poisson(0.004, (560, 1000))), labels)
    assert table["p"].count() > 800
    assert table["fdr"].min() > 0.05


def test_columns_that_cannot_be_tested_have_no_p():
    labels = np.repeat(["a", "b"], 4)
    frame = pd.DataFrame({"constant": 1.0, "empty": np.nan, "one class": [1, 2, 3, 4] + [np.nan] * 4, "text": "x"})
    table = statistics(frame.assign(fine=[1, 2, 3, np.inf, 5, 6, 7, 8]), labels).set_index("feature")
    assert table["fdr"].dropna().index.tolist() == ["fine"]
    assert table.loc["fine", "mean a"] == 2


def test_learned_views_are_never_tested():
    run = results()
    assert [block.view for block in run.features.blocks] == ["clinical", "screen"]
    assert [block.view for block in root_blocks(run)] == ["clinical"]
