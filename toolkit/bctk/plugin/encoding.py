"""Imputing, scaling and one-hot coding, learned from training patients: a table that any model can take."""

import numpy as np

from bctk.arrays import Floats
from bctk.plugin.features import Block
from bctk.plugin.state import State
from bctk.plugin.strips import by_columns

# One wild value, as radiomics often gives, must not decide a prediction.
_CLIP_SD = 6.0
# Free text has a level for every patient.
_MAX_LEVELS = 100


def fit_encoding(table: Block) -> State:
    """Learn the coding of `Features.table`.

    Numbers are centred and scaled, and a missing one takes the mean; constant columns are dropped. Each
    level seen here (up to 100) gets a 0/1 column, so a missing or new level is all zeros. In the state, `names` labels
    the coded columns and `origins` gives each one's column in `table`.
    """
    values = table.values
    mean, scale = by_columns(_mean_and_sd, values).T
    varies = scale > np.abs(mean) * np.finfo(values.dtype).eps * 4

    level_columns, level_names = [], []
    for column, name in enumerate(table.names if table.levels else ()):
        if name in table.levels:
            varies[column] = False
            known = np.isfinite(values[:, column])
            codes, uses = np.unique(values[known, column].astype(int), return_counts=True)
            commonest = np.lexsort((np.array(table.levels[name])[codes], -uses))[:_MAX_LEVELS]
            seen = codes[np.sort(commonest)]
            if len(seen) > 1 or not known.all():
                level_columns += [column] * len(seen)
                level_names += [table.levels[name][code] for code in seen]

    numeric = np.flatnonzero(varies)
    coded = [f"{table.names[column]}={level}" for column, level in zip(level_columns, level_names, strict=True)]
    return {
        "mean": mean[numeric],
        "scale": scale[numeric],
        "levels": level_names,
        "origins": np.concatenate([numeric, np.array(level_columns, dtype=np.intp)]),
        "names": [table.names[column] for column in numeric] + coded,
    }


def _mean_and_sd(values: Floats) -> Floats:
    known = np.isfinite(values)
    complete = bool(known.all())
    counts = np.maximum(known.sum(axis=0), 1)
    mean = (values if complete else np.where(known, values, 0)).sum(axis=0, dtype=np.float64) / counts
    deviations = values - mean.astype(values.dtype)
    if not complete:
        deviations[~known] = 0
    return np.column_stack([mean, np.sqrt(np.einsum("ij,ij->j", deviations, deviations, dtype=np.float64) / counts)])


def encode(encoding: State, table: Block, *, keep_missing: bool = False) -> Floats:
    """Patients × coded columns. With `keep_missing`, gaps stay NaN, for models that handle them."""
    n_numeric = len(encoding["mean"])
    coded: Floats = table.values.take(np.asarray(encoding["origins"]), axis=1)
    missing = ~np.isfinite(coded)
    numbers = coded[:, :n_numeric]
    numbers -= encoding["mean"].astype(coded.dtype)
    numbers /= encoding["scale"].astype(coded.dtype)
    np.clip(numbers, -_CLIP_SD, _CLIP_SD, out=numbers)
    levels = [table.levels[table.names[column]] for column in encoding["origins"][n_numeric:]]
    codes = [
        known.index(level) if level in known else -1 for known, level in zip(levels, encoding["levels"], strict=True)
    ]
    coded[:, n_numeric:] = coded[:, n_numeric:] == codes
    coded[missing] = np.nan if keep_missing else 0
    return coded
