"""In-plane texture that needs no grey levels. Arrays are slices × rows × columns."""

import numpy as np

from bctk.arrays import Bools, Floats

# Bit 0 is the upper left neighbour; the others follow clockwise.
_NEIGHBOURS = ((-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1))
_LAGS = (1, 2, 4)


def lbp_histogram(image: Floats, inside: Bools) -> Floats:
    """The share of the lesion's voxels with each 3 × 3 local binary pattern."""
    _, rows, columns = image.shape
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1)), mode="edge")
    codes = np.zeros(image.shape, dtype=np.uint8)
    for bit, (down, right) in enumerate(_NEIGHBOURS):
        neighbour = padded[:, 1 + down : 1 + down + rows, 1 + right : 1 + right + columns]
        codes |= (neighbour > image).view(np.uint8) << bit
    shares: Floats = np.bincount(codes[inside], minlength=256) / inside.sum()
    return shares


def surface_dimension(image: Floats, inside: Bools) -> float:
    """The intensity surface's fractal dimension, 3 − H, where the mean difference grows as distance to the H."""
    known = np.where(inside, image, np.nan)
    differences = []
    for lag in _LAGS:
        steps = [np.abs(view[:, lag:] - view[:, :-lag]) for view in (known, known.swapaxes(1, 2))]
        if any(np.isnan(step).all() for step in steps):
            return np.nan
        differences.append(sum(np.nanmean(step) for step in steps))
    return 3 - float(np.polyfit(np.log(_LAGS), np.log(differences), 1)[0]) if min(differences) > 0 else np.nan
