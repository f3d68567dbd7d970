"""Of the thousands of genes in a mutation view, the few that enough training patients have mutated."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bctk.plugin.features import Block, Features

MUTATION_COUNT = "mutation_count"
MIN_SHARE = 0.03
MAX_GENES = 30
_MIN_PATIENTS = 3


def recurrent_genes(block: Block, min_share: float = MIN_SHARE, max_genes: int = MAX_GENES) -> list[str]:
    """The genes mutated in at least `min_share` of the rows where they were sequenced, commonest first.

    A view of no more than `max_genes` genes is somebody's choice, so all its mutated genes are kept.
    """
    genes = np.flatnonzero([name != MUTATION_COUNT for name in block.names])
    mutated = (block.values > 0).sum(axis=0)[genes]
    sequenced = len(block.values) - np.isnan(block.values).sum(axis=0)[genes]
    needed = 1 if len(genes) <= max_genes else np.maximum(min_share * sequenced, _MIN_PATIENTS)
    ranked = sorted((-mutated[gene], block.names[genes[gene]]) for gene in np.flatnonzero(mutated >= needed))
    return [name for _, name in ranked[:max_genes]]


def fit_recurrent(features: Features, min_share: float = MIN_SHARE, max_genes: int = MAX_GENES) -> dict[str, list[str]]:
    """For each mutation view, the columns to keep: these patients' recurrent genes, then the count."""
    return {
        block.view: recurrent_genes(block, min_share, max_genes) + [MUTATION_COUNT] * (MUTATION_COUNT in block.names)
        for block in features.blocks
        if block.kind == "mutations"
    }


def keep_recurrent(kept: Mapping[str, Sequence[str]], features: Features) -> Features:
    """Mutation views cut to the kept columns, with genes as 0 or 1 and the count as log(1 + count)."""
    if not kept:
        return features
    blocks = tuple(_cut(block, kept[block.view]) if block.view in kept else block for block in features.blocks)
    return replace(features, blocks=blocks)


def _cut(block: Block, names: Sequence[str]) -> Block:
    block = block.select([block.names.index(name) for name in names])
    is_count = np.array([name == MUTATION_COUNT for name in names], dtype=bool)
    counts = np.maximum(block.values, 0)
    return replace(block, values=np.where(is_count, np.log1p(counts), np.minimum(counts, 1)))
