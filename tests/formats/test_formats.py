"""Stores and models of every format still open, and give what they gave when they were saved."""

import zipfile
from pathlib import Path

import pandas as pd
import pytest

import bctk
from bctk.evaluation.results import RUN_FORMAT
from bctk.store.manifest import STORE_FORMAT


@pytest.mark.parametrize("number", range(1, max(STORE_FORMAT, RUN_FORMAT) + 1))
def test_saved_store_and_models(repo, number):
    with zipfile.ZipFile(Path(__file__).with_name(f"format-{number}.zip")) as archive:
        archive.extractall()
    views, runs = (sorted(Path("expected").glob(pattern)) for pattern in ("*.view", "*.run"))
    assert list(bctk.list_features()["view"]) == [path.stem for path in views]
    for path in views:
        pd.testing.assert_frame_equal(bctk.export(path.stem), pd.read_parquet(path))
    for path in runs:
        pd.testing.assert_frame_equal(bctk.predict(f"runs/{path.stem}"), pd.read_parquet(path), atol=1e-5)
    assert len(bctk.compare("runs/logistic", "runs/gbdt")) == 2
    refitted = bctk.fit("logistic", features="wilcoxon_cox", target="relapse", folds=2, repeats=1, jobs=1)
    assert refitted.metrics["n_patients"] == 40
