"""Putting expression values on a log scale. Each sample is changed by its own values alone."""

from typing import Literal

import numpy as np

from bctk.arrays import Floats
from bctk.errors import BctError

Scale = Literal["log", "linear", "counts"]

# No log2 value of any platform comes near the first; z-scores can have a few outliers beyond both.
_HIGHEST_LOG, _HIGHEST_OUTLIER = 25, 100
_WHOLE_TRANSCRIPTOME = 5000
_CELLS_AT_ONCE = 2_000_000
_DONE = {
    "log": "The values are logged or standardised already, and are kept as they are.",
    "linear": "The values are on a linear scale; stored log2(value + 1).",
    "counts": "The values are read counts; stored log2(counts per million + 1).",
}


def to_log_scale(matrix: Floats, scale: Scale | None, label: str) -> str:
    """Change samples by genes in place, and say what was done."""
    scale = scale or _judge_scale(matrix, label)
    if scale == "log":
        return _DONE[scale]
    if (lowest := np.fmin.reduce(matrix, axis=None)) <= -1:
        raise BctError(f"{label} has values down to {lowest:g}, so they are not {scale}. If logged, give --scale log.")
    step = max(1, _CELLS_AT_ONCE // matrix.shape[1])
    for start in range(0, len(matrix), step):
        rows = matrix[start : start + step]
        np.maximum(rows, 0, out=rows)  # Batch correction leaves small negative values.
        if scale == "counts":
            totals = np.nansum(rows, axis=1, dtype=float, keepdims=True)
            rows *= 1e6 / np.where(totals > 0, totals, np.nan)
        np.log2(rows + 1, out=rows)
    return _DONE[scale]


def _judge_scale(matrix: Floats, label: str) -> Scale:
    some = matrix[:: max(1, matrix.size // _CELLS_AT_ONCE)]
    known = some[~np.isnan(some)]
    if not len(known) or (highest := known.max()) <= _HIGHEST_LOG:
        return "log"
    often_high = np.mean(known > _HIGHEST_LOG) > 0.01
    if known.min() <= -1:
        if often_high:
            raise BctError(
                f"{label} has values from {known.min():g} to {highest:g}: too wide for logs, yet negative. Import "
                "normalised values, or give --scale log to keep these as they are."
            )
        return "log"
    if (known % 1 == 0).all():
        return "counts"
    if not often_high and highest <= _HIGHEST_OUTLIER and np.median(known) > 2:
        return "log"
    # Estimated counts have fractions, but unlike TPM their totals follow sequencing depth.
    totals = np.nansum(some, axis=1, dtype=float)
    uneven = matrix.shape[1] >= _WHOLE_TRANSCRIPTOME and totals.max() > 1.5 * totals.min()
    return "counts" if uneven else "linear"
