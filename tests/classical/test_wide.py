"""Tens of thousands of genes are worked on in strips."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bctk.plugin import Features, Modeller, Target, Training, strips
from bctk.plugin.lookup import create


def cohort(n_patients, n_genes, survival=False):
    random, labels = np.random.default_rng(0), np.arange(n_patients) % 2
    values = random.standard_normal((n_patients, n_genes), dtype=np.float32)
    values[:, :10] += labels[:, None]
    values[random.random(values.shape) < 0.01] = np.nan
    features = Features.from_frame(pd.DataFrame(values))
    features = replace(features, blocks=(replace(features.blocks[0], values=values),))
    return features, Target.from_labels(labels, duration=random.exponential(size=n_patients) if survival else None)


@pytest.mark.parametrize(
    ("name", "options"),
    [("logistic", {}), ("logistic", {"penalty": "lasso", "screen": 50}), ("cox", {}), ("cox", {"l1_ratio": 0.5})],
)
def test_the_size_of_a_strip_changes_no_prediction(monkeypatch, name, options):
    modeller, (features, target) = create(Modeller, name, **options), cohort(60, 300, name == "cox")
    whole = modeller.predict(modeller.fit(Training.of(features, target)), features)
    monkeypatch.setattr(strips, "STRIP_VALUES", 2000)
    assert modeller.predict(modeller.fit(Training.of(features, target)), features) == pytest.approx(whole, abs=1e-6)


@pytest.mark.parametrize("options", [{"screen": 100}, {"penalty": "ridge", "cost": 0.01}])
def test_a_fit_holds_under_three_copies_of_the_genes(monkeypatch, options):
    modeller, (features, target) = create(Modeller, "logistic", **options), cohort(500, 8000)
    modeller.fit(Training.of(*cohort(30, 20)))
    monkeypatch.setattr(strips, "STRIP_VALUES", 2**16)
    tracemalloc.start()
    modeller.fit(Training.of(features, target))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * features.blocks[0].values.nbytes
