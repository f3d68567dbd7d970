"""Over-representation of the chosen genes in gene sets."""

from collections.abc import Collection, Mapping

import pandas as pd
from scipy.stats import false_discovery_control, hypergeom

# Smaller sets cannot reach significance, and would only add to the correction.
_LEAST_GENES = 5


def enrichment(
    chosen: Collection[str], screened: Collection[str], gene_sets: Mapping[str, Collection[str]]
) -> pd.DataFrame:
    """One-sided hypergeometric tests, with the screened genes as the background; the best set first."""
    background, picked = {gene.upper() for gene in screened}, {gene.upper() for gene in chosen}
    picked &= background
    members = {name: {gene.upper() for gene in genes} & background for name, genes in gene_sets.items()}
    table = pd.DataFrame(
        [
            (name, len(genes), len(genes & picked), " ".join(sorted(genes & picked)))
            for name, genes in members.items()
            if len(genes) >= _LEAST_GENES
        ],
        columns=["gene_set", "screened", "chosen", "genes"],
    )
    if table.empty or not picked:
        return table.iloc[:0]
    p = hypergeom.sf(table.chosen - 1, len(background), table.screened, len(picked))
    table.insert(3, "fold_enrichment", table.chosen / table.screened * len(background) / len(picked))
    table.insert(4, "p", p)
    table.insert(5, "fdr", false_discovery_control(p.clip(0, 1)))
    return table.sort_values(["p", "gene_set"], ignore_index=True)
