"""What the autoencoder reads: shares of variants over a gene panel, or standardised expression."""

from collections.abc import Sequence

import numpy as np

from bctk.arrays import Floats
from bctk.neural.nodes import pooled
from bctk.plugin import BctError, Block, Features, State, encode
from bctk.plugin.recurrent import MUTATION_COUNT


def mutation_table(features: Features) -> Block | None:
    """Variant counts with one row per patient, if the input is a mutation view."""
    if all(block.kind != "mutations" for block in features.blocks):
        return None
    if len(features.blocks) > 1:
        views = ", ".join(block.view for block in features.blocks)
        raise BctError(f"variant-ae embeds a mutation view by itself, but --features gives {views}. Name only one.")
    return pooled(features.blocks[0], len(features))


def variant_shares(counts: Block, genes: Sequence[str]) -> Floats:
    """Rows × genes: each gene's share of the row's variants on the panel. NaN for a row never sequenced.

    A gene that the view lacks was mutated in nobody, and a row without a variant on the panel is all zeros.
    """
    columns = {name.upper(): column for column, name in enumerate(counts.names) if name != MUTATION_COUNT}
    found = [position for position, gene in enumerate(genes) if gene in columns]
    shares = np.zeros((len(counts.values), len(genes)), np.float32)
    shares[:, found] = np.nan_to_num(counts.values[:, [columns[genes[position]] for position in found]]).clip(min=0)
    totals = shares.sum(axis=1, keepdims=True)
    np.divide(shares, totals, out=shares, where=totals > 0)
    shares[np.isnan(counts.values).all(axis=1)] = np.nan
    return shares


def model_inputs(state: State, features: Features) -> Floats:
    """Patients × inputs of a fitted autoencoder, with NaN where unknown."""
    if "genes" in state:
        return variant_shares(pooled(features.blocks[0], len(features)), state["genes"])
    table = features.table
    positions = {name: column for column, name in enumerate(table.names)}
    return encode(state["encoding"], table.select([positions[name] for name in state["columns"]]), keep_missing=True)
