"""Every built-in keeps its contract, and the checks catch plugins that do not."""

import numpy as np
import pytest

from bctk.plugin import CaseExtractor, LearnedExtractor, Modeller, check
from bctk.plugin.conformance import ConformanceError
from bctk.plugin.lookup import installed
from tests.image_models.backbones import tiny_backbone

BUILT_INS = [name for name, entry in installed().entries.items() if entry.package == "bctk"]
# Options that are required, or that only make the check quicker.
OPTIONS = {
    "cnn": {"steps": 20, "views": 1},
    "rescnn": {"epochs": 1},
    "forest": {"trees": 10},
    **{name: {"networks": 2, "epochs": 12} for name in ("rgcn", "mlp", "cnn1d")},
    "variant-ae": {"epochs": 30},
    "mmrfe": {"models": "logistic,gbdt"},
    "ensemble": {"members": "logistic,rgcn", "settings": "rgcn.networks=1, rgcn.epochs=2"},
}
KINDS = {"variant-ae": ["mutations"], "wilcoxon-cox": ["expression"]}


@pytest.mark.parametrize("name", BUILT_INS)
def test_built_in_conforms(name, tmp_path):
    offline = tiny_backbone(tmp_path) if name == "cnn" else {}
    plugin = installed().entries[name].load()(**OPTIONS.get(name, {}), **offline)
    check(plugin, kinds=KINDS.get(name))
    assert plugin.__doc__
    assert all(field.description for field in plugin.options_model().model_fields.values())


class Centred(LearnedExtractor):
    def fit(self, training):
        return {"mean": np.nanmean(training.features.table.values, axis=0)}

    def transform(self, state, features):
        table = features.table
        return table.with_values(table.values - state["mean"], table.names, "clinical", "table")


class PeeksAtValues(Centred):
    def fit(self, training):
        return {"mean": np.nanmean(training.cohort.table.values, axis=0)}


class PeeksAtLabels(Centred):
    def fit(self, training):
        return {"mean": np.dot(training.cohort_target.values, np.arange(len(training.cohort)))}


class CentresEachBatch(Centred):
    def transform(self, state, features):
        return super().transform({"mean": np.nan_to_num(features.table.values).mean(axis=0)}, features)


class Unseeded(Centred):
    def fit(self, training):
        return {"mean": np.random.default_rng().random()}


class KeepsStateOnItself(Centred):
    mean = 0

    def fit(self, training):
        self.mean = super().fit(training)["mean"]
        return {}

    def transform(self, state, features):
        return super().transform({"mean": self.mean}, features)


class OnlyTwoClasses(Modeller):
    def fit(self, training):
        return {}

    def predict(self, state, features):
        return np.full((len(features), 2), 0.5)


class Overwrites(CaseExtractor):
    def extract(self, lesion):
        lesion.image().array[~lesion.mask.array] = 0
        return {"total": lesion.image().array.sum()}


def test_a_sound_extractor_passes():
    assert check(Centred()) is None


@pytest.mark.parametrize(
    ("plugin", "rule"),
    [
        (PeeksAtValues, "held-out"),
        (PeeksAtLabels, "held-out"),
        (CentresEachBatch, "who else"),
        (Unseeded, "same fit"),
        (KeepsStateOnItself, "saved state"),
        (OnlyTwoClasses, "each class's probability"),
        (Overwrites, "as they were"),
    ],
)
def test_each_breach_is_named(plugin, rule):
    with pytest.raises(ConformanceError, match=rule):
        check(plugin())
