"""How closely columns follow a target, be it a score or classes."""

import numpy as np

from bctk.arrays import Floats
from bctk.plugin.target import Target


def target_basis(target: Target) -> Floats:
    """Orthonormal, centred columns that span the target: none if it is constant."""
    values = np.eye(len(target.classes))[target.values] if target.classes else target.values[:, None].astype(float)
    vectors, sizes, _ = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    basis: Floats = vectors[:, sizes > 1e-9 * np.abs(values).max()]
    return basis


def association(x: Floats, target: Target) -> Floats:
    """Each column's |Pearson r| with a score or two classes; with more classes, its correlation ratio."""
    centred = x - x.mean(axis=0)
    explained = np.linalg.norm(target_basis(target).T @ centred, axis=0)
    strength: Floats = explained / np.maximum(np.linalg.norm(centred, axis=0), 1e-12)
    return strength
