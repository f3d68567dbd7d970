"""Lesions built in memory."""

import numpy as np

from bctk.imaging.lesion import Lesion
from bctk.imaging.volume import Series, Volume


def ball(shape=(12, 24, 24), radius=8.0, spacing=(1.0, 1.0, 1.0)):
    axes = np.ogrid[tuple(map(slice, shape))]
    steps = spacing[::-1]
    return (
        sum(((axis - (size - 1) / 2) * step) ** 2 for axis, size, step in zip(axes, shape, steps, strict=True))
        <= radius**2
    )


def series(arrays, spacing=(1.0, 1.0, 1.0), **about):
    return Series([Volume(np.asarray(array), spacing) for array in arrays], **about)


def exam(arrays, mask, spacing=(1.0, 1.0, 1.0), **about):
    return Lesion({"image": series(arrays, spacing, **about)}, {"mask": Volume(mask, spacing)})


def from_curves(curves, **about):
    """A line of voxels with these signal curves, one to a row."""
    phases = np.asarray(curves, dtype=float).T[:, None, None, :]
    return exam(phases, np.ones(phases.shape[1:], dtype=bool), **about)


def textured(n_phases=3, shape=(12, 24, 24), seed=0):
    """Whole-number phases that enhance unevenly."""
    from scipy.ndimage import gaussian_filter

    random = np.random.default_rng(seed)
    fields = gaussian_filter(random.normal(size=(n_phases, *shape)), (0, 1, 1, 1))
    return [np.rint(300 + 250 * bool(n) + 300 * field).astype(np.int16) for n, field in enumerate(fields)]


def grey_levels(image, mask, bins):
    """Equal bins over the mask's range, from 1; 0 outside."""
    edges = np.linspace(float(image[mask].min()), float(image[mask].max()), bins + 1)[:-1]
    return np.where(mask, np.digitize(image, edges), 0)


def masked_cooccurrence(levels, bins):
    """scikit-image's symmetric counts in four directions, summed over slices, without level 0."""
    from skimage.feature import graycomatrix

    angles = np.arange(4) * np.pi / 4
    return sum(graycomatrix(plane.astype(np.uint8), [1], angles, bins + 1, symmetric=True) for plane in levels)[1:, 1:]
