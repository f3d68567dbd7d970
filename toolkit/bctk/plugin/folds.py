"""The fold splitter. It splits patients, never rows."""

import numpy as np

from bctk.arrays import Array, Ints


def assign_folds(patients: Array, strata: Array, n_folds: int, seed: int) -> Ints:
    """Each patient's fold, balanced over classes or over a score, whatever order the patients come in."""
    random = np.random.default_rng(seed)
    shuffled = random.permutation(np.argsort(patients))
    dealt = shuffled[np.argsort(strata[shuffled], kind="stable")]
    folds = np.empty(len(patients), dtype=np.intp)
    folds[dealt] = random.permutation(n_folds)[np.arange(len(patients)) % n_folds]
    return folds
