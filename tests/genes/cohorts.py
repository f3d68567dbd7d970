"""Simulated expression with censored outcomes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bctk.plugin import Features, Target, Training
from bctk.plugin.folds import assign_folds


def cohort(n_patients=120, n_genes=30, planted=0, effect=0.8, seed=0):
    """Genes, events and tied whole months; the first `planted` genes raise the hazard."""
    random = np.random.default_rng(seed)
    genes = pd.DataFrame(
        random.standard_normal((n_patients, n_genes)),
        index=[f"P{i:04}" for i in range(n_patients)],
        columns=[f"G{i}" for i in range(n_genes)],
    )
    relapse = random.exponential(40 / np.exp(effect * genes.to_numpy()[:, :planted].sum(axis=1)))
    censoring = random.uniform(10, 70, n_patients)
    return genes, relapse < censoring, np.ceil(np.minimum(relapse, censoring))


def expression(genes):
    return Features.from_frame(genes, "expression", "genomic", "expression")


def training(genes, event, months=None, seed=0):
    return Training.of(expression(genes), Target.from_labels(event, "relapse", months), seed)


def folds(whole, n_folds=5, n_repeats=1):
    assigned = [assign_folds(whole.source.patients, whole.target.values, n_folds, seed) for seed in range(n_repeats)]
    return [replace(whole, rows=np.flatnonzero(repeat != k)) for repeat in assigned for k in range(n_folds)]
