"""Simulated patches whose classes differ in texture."""

import numpy as np

from bctk.neural.patch import KEY
from bctk.plugin import Block, Features, Target


def patch(label, random, n_slices=1):
    """Class 0 is smooth, class 1 has horizontal stripes and class 2 vertical ones."""
    side = int(random.integers(28, 40))
    y, x = np.mgrid[:side, :side]
    stripes = [0 * x, np.sin(y + random.uniform(0, 6)), np.sin(x + random.uniform(0, 6))][label]
    image = 120 + 60 * stripes + random.normal(0, 12, (n_slices, side, side))
    outline = np.repeat([np.hypot(x - side / 2, y - side / 2) < side / 3], n_slices, axis=0).astype(np.uint8)
    outline[n_slices // 2] *= KEY
    return np.stack([image.clip(0, 255).astype(np.uint8), outline])


def patch_features(patches, owners=None, n_patients=None):
    owners = np.arange(len(patches)) if owners is None else np.asarray(owners, dtype=int)
    block = Block("patches", np.empty((len(patches), 0)), (), (), owners, "images", arrays=patches)
    return Features(np.array([f"P{i:03}" for i in range(n_patients or owners[-1] + 1)]), (block,))


def cohort(n_patients=40, n_classes=2, n_slices=1, seed=0):
    random, labels = np.random.default_rng(seed), np.arange(n_patients) % n_classes
    return patch_features([patch(label, random, n_slices) for label in labels]), Target.from_labels(labels)
