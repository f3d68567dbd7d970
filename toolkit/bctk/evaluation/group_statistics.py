"""How each feature, by itself, differs between the classes of the whole cohort."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from bctk.arrays import Bools, Floats
from bctk.evaluation.ranking import ratio
from bctk.evaluation.results import Results
from bctk.plugin.features import Block
from bctk.plugin.target import Target

_SPARSE = 0.9  # With this share of patients at its lowest value, a column is too tied for a rank test.
_UNMUTATED = 0.25  # With this share, a column of a mutation view is a gene, and not a total.
_MOST_CLASSES_PAIRED = 5
_COLUMNS_AT_ONCE = 512


def root_blocks(results: Results) -> list[Block]:
    """The model's inputs that were fitted to nothing. Learned ones saw the labels, so no test of them is valid."""
    names: dict[bool, set[str]] = {True: set(), False: set()}
    for view in results.record.views:
        names[view.origin.recipe is None] |= {view.label, view.label.partition("@")[0]}
    return [b for b in results.features.blocks if b.view in names[True] - names[False] and b.kind != "images"]


def group_statistics(blocks: Sequence[Block], target: Target) -> pd.DataFrame:
    """One row per number or level, the clearest difference first.

    Numbers have a mean and its standard error in each class, a Kruskal-Wallis `p` and Welch's t-test of each
    pair of classes. Levels, and numbers that are in effect present or absent, have the share of each class as
    their mean, and an exact test. `fdr` is Benjamini-Hochberg's over all rows.
    """
    parts = []
    for block in blocks:
        values = block.per_patient(len(target.values))
        for start in range(0, len(block.names), _COLUMNS_AT_ONCE):
            some = slice(start, start + _COLUMNS_AT_ONCE)
            columns = _columns(values[:, some], block.names[some], block)
            parts.append(_tested(columns, target, block.view))
    if not parts:
        return pd.DataFrame()
    table = pd.concat(parts, ignore_index=True)
    tested = table["p"].dropna()
    table.insert(table.columns.get_loc("p") + 1, "fdr", pd.Series(stats.false_discovery_control(tested), tested.index))
    return table.sort_values("p", kind="stable", ignore_index=True)


class _Columns(NamedTuple):
    values: Floats
    features: list[str]
    levels: list[str]
    """Empty for a number; otherwise the condition that the 0 or 1 in `values` stands for."""


def _columns(values: Floats, names: Sequence[str], block: Block) -> _Columns:
    values = np.where(np.isfinite(values), values, np.nan)
    lowest, highest = np.fmin.reduce(values), np.fmax.reduce(values)
    n_known, n_lowest = (~np.isnan(values)).sum(axis=0), (values == lowest).sum(axis=0)
    two_valued = n_lowest + (values == highest).sum(axis=0) == n_known
    sparse = (n_lowest >= (_UNMUTATED if block.kind == "mutations" else _SPARSE) * n_known) & (highest > lowest)
    rows = []
    for index, (name, column) in enumerate(zip(names, values.T, strict=True)):
        if name in block.levels:
            codes = np.unique(column[~np.isnan(column)]).astype(int)
            # The second of two levels says all that the first would.
            conditions = {block.levels[name][code]: column == code for code in codes[len(codes) == 2 :]}
        elif two_valued[index] and highest[index] > lowest[index]:
            conditions = {f"{highest[index]:g}": column == highest[index]}
        elif sparse[index]:
            conditions = {f"> {lowest[index]:g}": column > lowest[index]}
        else:
            rows.append((column, name, ""))
            continue
        rows += [(np.where(np.isnan(column), np.nan, met), name, level) for level, met in conditions.items()]
    stacked = np.array([row[0] for row in rows], dtype=float).reshape(len(rows), len(values))
    return _Columns(stacked, [row[1] for row in rows], [row[2] for row in rows])


def _tested(columns: _Columns, target: Target, view: str) -> pd.DataFrame:
    """`columns.values` is columns × patients; the other arrays are columns × classes."""
    values, is_share = columns.values, np.array(columns.levels, dtype=str) != ""
    member = np.eye(len(target.classes))[target.values]
    known = ~np.isnan(values)
    filled = np.where(known, values, 0)
    counts, totals = known @ member, filled @ member
    means = ratio(totals, counts)
    deviations = np.where(known, filled - means[:, target.values], 0)
    errors = np.sqrt(ratio(deviations**2 @ member, counts * (counts - 1)))

    p = np.empty(len(values))
    p[~is_share] = _rank_test(values[~is_share], known[~is_share], member)
    p[is_share] = _exact_test(totals[is_share], counts[is_share])
    table = {"view": view, "feature": columns.features, "level": columns.levels, "missing": (~known).sum(axis=1)}
    for code, name in enumerate(target.classes):
        table |= {f"n {name}": counts[:, code].astype(int), f"mean {name}": means[:, code]}
        table[f"sem {name}"] = errors[:, code]
    table["p"] = np.where((counts > 0).sum(axis=1) > 1, p, np.nan)
    if len(target.classes) <= _MOST_CLASSES_PAIRED:
        for a, b in combinations(range(len(target.classes)), 2):
            welch = _welch(means[:, [a, b]], errors[:, [a, b]] ** 2, counts[:, [a, b]])
            table[f"t-test p {target.classes[a]} vs {target.classes[b]}"] = np.where(is_share, np.nan, welch)
    return pd.DataFrame(table)


def _rank_test(values: Floats, known: Bools, member: Floats) -> Floats:
    """Kruskal-Wallis with ties; for two classes, the rank-sum test."""
    n_known, counts = known.sum(axis=1), known @ member
    ranks = stats.rankdata(np.where(known, values, np.inf), axis=1)
    centred = np.where(known, ranks - (n_known[:, None] + 1) / 2, 0)
    between = np.nansum(ratio((centred @ member) ** 2, counts), axis=1)
    p: Floats = stats.chi2.sf((n_known - 1) * ratio(between, (centred**2).sum(axis=1)), (counts > 0).sum(axis=1) - 1)
    return p


def _exact_test(hits: Floats, counts: Floats) -> Floats:
    """Fisher's test (the smaller tail, doubled) of each class against the rest, with Bonferroni's correction."""
    all_hits, all_counts = hits.sum(axis=1, keepdims=True), counts.sum(axis=1, keepdims=True)
    tables = np.stack(np.broadcast_arrays(hits, all_counts, all_hits, counts), axis=-1).reshape(-1, 4)
    distinct, which = np.unique(tables, axis=0, return_inverse=True)  # Rare mutations share a few tables.
    seen, *margins = distinct.T
    tails = np.minimum(stats.hypergeom.cdf(seen, *margins), stats.hypergeom.sf(seen - 1, *margins))
    n_classes = (counts > 0).sum(axis=1)
    p = 2 * tails[which].reshape(hits.shape).min(axis=1) * np.where(n_classes > 2, n_classes, 1)
    return np.where(((all_hits > 0) & (all_hits < all_counts))[:, 0], np.minimum(p, 1), np.nan)


def _welch(means: Floats, variances: Floats, counts: Floats) -> Floats:
    """From two classes' means, the variances of those means, and their sizes."""
    variance = variances.sum(axis=1)
    freedom = ratio(variance**2, ratio(variances**2, counts - 1).sum(axis=1))
    p: Floats = 2 * stats.t.sf(ratio(np.abs(means[:, 0] - means[:, 1]), np.sqrt(variance)), freedom)
    return p
