"""Many columns as one node's few values: their leading principal components."""

import numpy as np
from scipy import linalg

from bctk.arrays import Floats
from bctk.plugin.encoding import encode, fit_encoding
from bctk.plugin.features import Block
from bctk.plugin.state import State

COMPONENTS = 16
# Of a whole transcriptome, the most variable genes carry the leading components.
_MAX_COLUMNS = 2000
_TOTAL_VARIANCE = 4.0


def fit_summary(block: Block) -> State | None:
    """The projection of these rows' standardised columns, or None if nothing varies."""
    present = np.flatnonzero(np.isfinite(block.values).any(axis=1))
    if len(present) < 2:
        return None
    block = Block(block.view, block.values[present], block.names, block.modalities, present, levels=block.levels)
    block, encoding = variable_columns(block, _MAX_COLUMNS)
    coded = encode(encoding, block).astype(float)
    centre = coded.mean(axis=0)
    coded -= centre
    if not coded.any():
        return None
    axes = np.eye(len(centre)) if len(centre) <= COMPONENTS else principal_axes(coded, COMPONENTS)
    axes *= np.sqrt(_TOTAL_VARIANCE / (coded @ axes).var(axis=0).sum())
    return {"columns": list(block.names), "encoding": encoding, "centre": centre, "axes": axes}


def summarise(summary: State, block: Block) -> Floats:
    """Rows × components, for a block of the summary's `columns`."""
    components: Floats = (encode(summary["encoding"], block) - summary["centre"]) @ summary["axes"]
    return components


def variable_columns(block: Block, most: int) -> tuple[Block, State]:
    """The block, cut to its most variable numbers if it has too many, and its encoding."""
    encoding = fit_encoding(block)
    if len(encoding["scale"]) > most:
        block = block.select(np.sort(encoding["origins"][np.argsort(-encoding["scale"], kind="stable")[:most]]))
        encoding = fit_encoding(block)
    return block, encoding


def principal_axes(centred: Floats, most: int) -> Floats:
    """Columns × components, from the smaller of the two Gram matrices. Fewer components if the rank is lower."""
    centred = centred.astype(float, copy=False)
    wide = centred.shape[1] > len(centred)
    gram = centred @ centred.T if wide else centred.T @ centred
    variances, vectors = linalg.eigh(gram, subset_by_index=(max(len(gram) - most, 0), len(gram) - 1))
    real = np.flatnonzero(variances > variances[-1] * 1e-9)[::-1]
    axes: Floats = centred.T @ vectors[:, real] / np.sqrt(variances[real]) if wide else vectors[:, real]
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), range(len(real))])
    return axes
