from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import RFE
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from bctk.errors import BctError
from bctk.plugin import Features, LearnedExtractor, Target, Training, create
from bctk.plugin.inputs import only_columns
from bctk.plugin.state import load_state, save_state
from tests.classical.simulated import cohort, training


def test_four_models_find_the_signal_and_inner_folds_keep_little_else(tmp_path):
    frame, labels = cohort(200, 24, classes=3, strength=2.5)
    mmrfe = create(LearnedExtractor, "mmrfe")
    save_state(mmrfe.fit(training(frame, labels)), tmp_path / "state")
    state = load_state(tmp_path / "state")
    assert set(mmrfe.chosen(state)[:2]) == {"f0", "f1"}
    assert len(mmrfe.chosen(state)) <= 6

    (section,) = mmrfe.describe(state, Features.from_frame(frame), Target.from_labels(labels))
    kept, curve = section.tables.values()
    assert kept["summed rank"].is_monotonic_increasing
    assert kept.filter(like="rank by").shape[1] == 4
    assert curve["features"].tolist() == [24, 12, 6, 3]
    section.figures["Choosing the subset's size"].savefig(tmp_path / "curve.svg")


def test_one_model_dropping_one_at_a_time_is_scikit_learns_rfe():
    frame, labels = cohort(80, 12, strength=0.5)
    mmrfe = create(LearnedExtractor, "mmrfe", models="logistic", step=0, keep=5, scaling="standard")

    class Ranker(LogisticRegression):
        def fit(self, x, y):
            self.C = 2 / x.shape[1]
            return super().fit(x, y)

    theirs = RFE(Ranker(class_weight="balanced", tol=1e-8), n_features_to_select=5).fit(scale(frame), labels)
    assert set(mmrfe.chosen(mmrfe.fit(training(frame, labels)))) == set(frame.columns[theirs.support_])


def test_the_view_holds_the_inputs_own_values_and_needs_no_others():
    frame, labels = cohort(150, 8, strength=3)
    frame["f1"] = pd.cut(frame["f1"], 3, labels=["low", "mid", "high"]).astype(str)
    frame.iloc[::9, 0] = np.nan
    clinical = Features.from_frame(frame.iloc[:, 1:], "clinical")
    imaging = Features.from_frame(frame[["f0"]], "mri", "radiology")
    features = replace(clinical, blocks=clinical.blocks + imaging.blocks)
    mmrfe = create(LearnedExtractor, "mmrfe", keep=2, models="logistic,gbdt")
    state = mmrfe.fit(Training.of(features, Target.from_labels(labels)))
    assert set(mmrfe.needed(state)) == {"mri:f0", "clinical:f1"}

    block = mmrfe.transform(state, only_columns(features, mmrfe.needed(state)[::-1]))
    f0, f1 = block.names.index("f0"), block.names.index("f1")
    np.testing.assert_array_equal(block.values[:, f0], frame["f0"])
    assert [block.levels["f1"][int(code)] for code in block.values[:, f1]] == frame["f1"].tolist()
    assert (block.modalities[f0], block.modalities[f1]) == ("radiology", "clinical")


def test_thousands_of_genes_are_screened_first():
    mmrfe = create(LearnedExtractor, "mmrfe", screen=40, models="linear-svm")
    state = mmrfe.fit(training(*cohort(150, 5000, strength=3)))
    assert state["sizes"][0] == 40
    assert set(mmrfe.chosen(state)[:2]) == {"f0", "f1"}


def test_a_tiny_cohort_with_a_lone_class_still_gets_a_subset():
    mmrfe = create(LearnedExtractor, "mmrfe", models="logistic,gbdt")
    assert len(mmrfe.chosen(mmrfe.fit(training(cohort(4, 7)[0], np.array([0, 0, 0, 1]))))) >= 3


def test_what_cannot_be_ranked_is_explained():
    frame, labels = cohort()
    with pytest.raises(BctError, match="svm does not rank"):
        create(LearnedExtractor, "mmrfe", models="svm").fit(training(frame, labels))
    with pytest.raises(BctError, match="is a score"):
        create(LearnedExtractor, "mmrfe").fit(Training.of(Features.from_frame(frame), Target("odx", labels * 9.0)))
    with pytest.raises(BctError, match="no feature varies"):
        create(LearnedExtractor, "mmrfe").fit(training(frame * 0, labels))
