"""IRIS at its paper's size, 80 patients × 60 features, beside a loop over scikit-learn's Isomap. One thread each."""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.manifold import Isomap
from threadpoolctl import threadpool_limits

from bctk.plugin import Features, LearnedExtractor, Target, Training, create
from bctk_plugins.iris import all_subspaces
from benchmarks.timing import Row, best_time, ratio_row

SAMPLE = 1000


def run() -> Iterator[Row]:
    random = np.random.default_rng(0)
    factors = random.normal(size=(80, 6))
    x = factors @ random.normal(size=(6, 60)) / 2 + random.normal(size=(80, 60))
    score = factors[:, 0] + random.normal(size=80)
    training = Training.of(Features.from_frame(pd.DataFrame(x)), Target("score", score))
    iris = create(LearnedExtractor, "iris")
    subspaces = all_subspaces(60, 3)
    assert iris.fit(training)["counts"]["subspaces"] == len(subspaces)

    def loop() -> None:
        for subspace in random.choice(subspaces, SAMPLE):
            embedding = Isomap(n_neighbors=10, n_components=1).fit_transform(x[:, subspace[subspace >= 0]])
            np.corrcoef(embedding[:, 0], score)

    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        ours, peer = best_time(lambda: iris.fit(training)), best_time(loop) * len(subspaces) / SAMPLE
    name = f"scikit-learn Isomap loop (scaled from {SAMPLE:,})"
    yield ratio_row(f"`iris`, 80 × 60, {len(subspaces):,} subspaces, one thread", ours, name, peer, 20)
