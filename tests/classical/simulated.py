"""Small cohorts with a known signal."""

import numpy as np
import pandas as pd

from bctk.plugin import Features, Modeller, Target, Training, create


def cohort(n=120, p=6, classes=2, seed=0, strength=1.5):
    """A frame whose first two columns carry the signal, and labels drawn from a logistic model of them."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(n, p))
    angles = 2 * np.pi * np.arange(classes) / classes + np.pi / 4
    odds = strength * x[:, :2] @ np.array([np.cos(angles), np.sin(angles)])
    labels = (odds + random.gumbel(size=odds.shape)).argmax(axis=1)
    return pd.DataFrame(x, [f"p{i:04d}" for i in range(n)], [f"f{j}" for j in range(p)]), labels


def training(frame, labels, seed=0):
    return Training.of(Features.from_frame(frame), Target.from_labels(labels), seed)


def fit_predict(name, frame, labels, new, **options):
    modeller = create(Modeller, name, **options)
    return modeller.predict(modeller.fit(training(frame, labels)), Features.from_frame(new))
