"""Every gene's statistics on the whole cohort, as tables and a figure."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from bctk.arrays import Bools, Floats, Ints
from bctk.plugin import Section, Training
from bctk.plugin.survival import risk_sets
from bctk_plugins.wilcoxon_cox.enrichment import enrichment
from bctk_plugins.wilcoxon_cox.hazards import univariate_cox
from bctk_plugins.wilcoxon_cox.ranks import RankTest

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def gene_statistics(
    values: Floats,
    n_known: Ints,
    training: Training,
    names: Sequence[str],
    eligible: Bools,
    ranks: RankTest,
    chosen: Sequence[str],
) -> pd.DataFrame:
    """One row per gene, the chosen ones first. Unlike the screen, this fits a Cox model to all of them."""
    genes, target = np.flatnonzero(eligible), training.target
    table = pd.DataFrame({"gene": np.array(names)[genes]})
    table["chosen"] = table.gene.isin(chosen)
    table["patients"] = n_known[genes]
    table["kruskal_h" if np.count_nonzero(target.counts) > 2 else "wilcoxon_z"] = ranks.statistic[genes]
    table["wilcoxon_p"] = ranks.p[genes]
    tested = np.isfinite(ranks.p[genes])
    table["wilcoxon_fdr"] = _false_discovery_rate(ranks.p[genes], tested)
    flag = np.where(tested, "", "constant or missing")
    if target.duration is not None and len(target.classes) == 2:
        fits = univariate_cox(values, training.rows, genes, risk_sets(target))
        with np.errstate(over="ignore"):
            hazard_ratio = np.exp(fits.coefficient)
        table = table.assign(
            hazard_ratio=hazard_ratio,
            cox_coefficient=fits.coefficient,
            cox_se=fits.error,
            cox_p=fits.p,
            cox_fdr=_false_discovery_rate(fits.p, tested),
        )
        flag = np.where(tested & np.isnan(fits.p), "Cox fit diverges", flag)
    table["flag"] = flag
    return table.sort_values(["chosen", "wilcoxon_p"], ascending=[False, True], ignore_index=True)


def _false_discovery_rate(p: Floats, tested: Bools) -> Floats:
    rates = np.full(len(p), np.nan)
    rates[tested] = false_discovery_control(np.nan_to_num(p[tested], nan=1))
    return np.where(np.isnan(p), np.nan, rates)


def summarise(statistics: pd.DataFrame, fell_back: bool, gene_sets: Path | None) -> Section:
    screened = statistics[statistics.wilcoxon_p.notna()]
    chosen = statistics[statistics.chosen]
    sentences = [
        f"No gene of {len(screened):,} passed on the whole cohort, so the best {len(chosen):,} were kept."
        if fell_back
        else f"{len(chosen):,} of {len(screened):,} genes were chosen on the whole cohort.",
        f"{(screened.wilcoxon_p <= 0.05).sum():,} have a rank-sum p of at most 0.05, where chance alone would give "
        f"about {0.05 * len(screened):,.0f}; {(screened.wilcoxon_fdr <= 0.05).sum():,} hold at a false discovery "
        "rate of 5%.",
        *(f"Flagged “{flag}”: {count:,}." for flag, count in statistics.flag.value_counts().items() if flag),
    ]
    tables = {"Gene statistics": statistics}
    if gene_sets is not None:
        from bctk.readers.gene_sets import read_gmt

        tables["Gene-set enrichment"] = sets = enrichment(chosen.gene, screened.gene, read_gmt(gene_sets))
        if sets.empty:
            sentences.append(f"No set in {gene_sets.name} has enough of the screened genes to be tested.")
    return Section("Gene selection", " ".join(sentences), tables, {"Rank-sum p-values": _histogram(screened)})


def _histogram(screened: pd.DataFrame) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5, 3.2), layout="constrained")
    axes = figure.subplots()
    groups = [screened.wilcoxon_p[screened.chosen], screened.wilcoxon_p[~screened.chosen]]
    colours, labels = ["#0072b2", "#c4c9d0"], ["Chosen", "Not chosen"]
    axes.hist(groups, bins=20, range=(0, 1), stacked=True, color=colours, label=labels, edgecolor="white")
    axes.axhline(len(screened) / 20, color="black", linestyle="--", linewidth=1, label="Expected by chance")
    axes.set(xlabel="p", ylabel="Genes", xlim=(0, 1))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure
