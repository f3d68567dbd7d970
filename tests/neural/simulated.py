"""Simulated cohorts for the networks."""

import numpy as np
from sklearn.metrics import roc_auc_score

from bctk.plugin import Block, Features, Target, Training
from bctk.plugin.folds import assign_folds
from bctk.plugin.training import FixedSource


def patients(n):
    return np.array([f"P{number:05}" for number in range(n)])


def view(name, values, modality="clinical", kind="table", owners=None, names=None, **fields):
    names = tuple(names or (f"{name}{column}" for column in range(values.shape[1])))
    owners = np.arange(len(values)) if owners is None else owners
    return Block(name, values, names, (modality,) * len(names), owners, kind, **fields)


def one_view(values, **fields):
    return Features(patients(len(values)), (view("x", values, **fields),))


def patient_cohort(n=120, n_classes=3, signal=1.0, seed=0):
    """About 19 nodes a patient: numbers, levels, genes, and none to two lesions' embeddings, with gaps."""
    random = np.random.default_rng(seed)
    labels = random.permutation(np.arange(n) % n_classes)
    owners = np.repeat(np.arange(n), random.choice(3, n, p=(0.7, 0.2, 0.1)))

    def measured(width, rows=slice(None)):
        shifts = signal * (labels[rows, None] == np.arange(width) % n_classes)
        return random.normal(size=shifts.shape) + shifts

    def with_gaps(values):
        return np.where(random.random(values.shape) < 0.1, np.nan, values)

    levels = {f"ihc{column}": ("negative", "weak", "strong") for column in range(8)}
    blocks = (
        view("clinical", with_gaps(measured(4))),
        view("ihc", with_gaps(np.digitize(measured(8), (0, 1))), "pathology", levels=levels),
        view("genes", with_gaps(measured(4) > 1), "genomic", "mutations"),
        view("cnn", measured(8, owners), "radiology", "embedding", owners, lesions=np.arange(len(owners)).astype(str)),
    )
    return Features(patients(n), blocks), Target("subtype", labels, tuple("ABCDE"[:n_classes]))


def variant_counts(n=400, n_genes=60, seed=0):
    """Four kinds of tumour, each with its own commonly mutated genes."""
    random = np.random.default_rng(seed)
    kinds = np.arange(n) % 4
    rates = np.where(np.arange(n_genes) % 4 == kinds[:, None], 2 / (3 + np.arange(n_genes)), 0.01)
    return random.poisson(rates).astype(np.float32), kinds


def fold_trainings(features, target, n_folds, repeats=1):
    """Each fold's training, and its held-out patients."""
    source = FixedSource(features)
    assigned = [assign_folds(features.patients, target.values, n_folds, repeat) for repeat in range(repeats)]
    held_out = [folds == fold for folds in assigned for fold in range(n_folds)]
    trainings = [Training(source, target, np.flatnonzero(~held), seed) for seed, held in enumerate(held_out)]
    return trainings, [np.flatnonzero(held) for held in held_out]


def macro_auc(labels, probabilities):
    return np.mean([roc_auc_score(labels == k, column) for k, column in enumerate(probabilities.T)])
