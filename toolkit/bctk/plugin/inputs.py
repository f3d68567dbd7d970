"""From views to the matrix that a tabular model takes: recurrent genes, scaling, imputing and one-hot coding."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from pydantic import Field

from bctk.arrays import Floats, Ints
from bctk.plugin.contracts import Options
from bctk.plugin.encoding import encode, fit_encoding
from bctk.plugin.features import Features
from bctk.plugin.normal_scores import fit_normal_scores, normal_scores
from bctk.plugin.recurrent import MAX_GENES, MIN_SHARE, fit_recurrent, keep_recurrent
from bctk.plugin.state import State


class InputOptions(Options):
    """How a plugin prepares its columns, from its training patients alone."""

    scaling: Literal["rank", "standard"] = "rank"
    """Use each number's normal score of rank, which skew and outliers cannot distort, or standardise it."""
    gene_share: float = Field(MIN_SHARE, ge=0, le=1)
    """Of a mutation view, use the genes mutated in at least this share of the training patients."""
    max_genes: int = Field(MAX_GENES, ge=0)
    """Use no more than this many of those genes, commonest first. A view with fewer genes is used whole."""


def fit_inputs(features: Features, options: InputOptions, *, keep_missing: bool = False) -> tuple[State, Floats]:
    """The preparation, and these patients' matrix. `names` labels its columns; `sources` gives their `view:column`."""
    genes = fit_recurrent(features, options.gene_share, options.max_genes)
    table = keep_recurrent(genes, features).table
    del features  # Usually a copy made for this call, which can then go once its normal scores exist.
    ranks = fit_normal_scores(table) if options.scaling == "rank" else None
    table = normal_scores(ranks, table) if ranks else table
    encoding = fit_encoding(table)
    if ranks:
        # Normal scores are on one scale already. Standardising them would inflate rare 0/1 columns.
        encoding["scale"].fill(1)
    sources = [table.names[column] for column in encoding["origins"]]
    state = {"genes": genes, "ranks": ranks, "sources": sources, **encoding}
    return state, encode(state, table, keep_missing=keep_missing)


def model_inputs(state: State, features: Features, *, keep_missing: bool = False) -> Floats:
    """Any patients' matrix."""
    table = keep_recurrent(state["genes"], features).table
    return encode(state, normal_scores(state["ranks"], table) if state["ranks"] else table, keep_missing=keep_missing)


def narrow_inputs(state: State, columns: Ints) -> State:
    """A preparation that makes only these columns of the matrix, given in rising order."""
    n_numeric = len(state["mean"])
    numeric = columns[columns < n_numeric]
    return state | {
        "mean": state["mean"][numeric],
        "scale": state["scale"][numeric],
        "levels": [state["levels"][column - n_numeric] for column in columns[len(numeric) :]],
        "origins": state["origins"][columns],
        "names": [state["names"][column] for column in columns],
        "sources": [state["sources"][column] for column in columns],
    }


def only_columns(features: Features, sources: Sequence[str]) -> Features:
    """Just these `view:column`s, whatever else `features` holds and in whatever order."""
    wanted: dict[str, list[str]] = {}
    for source in sources:
        view, _, column = source.partition(":")
        wanted.setdefault(view, []).append(column)
    blocks = {block.view: block for block in features.blocks}
    picked = [blocks[view].select([blocks[view].names.index(name) for name in wanted[view]]) for view in wanted]
    return replace(features, blocks=tuple(picked))


def short_names(sources: Sequence[str]) -> list[str]:
    """`view:column` names without their view, except where two views share a column's name."""
    columns = [source.partition(":")[2] for source in sources]
    uses = Counter(column.casefold() for column in columns)
    return [
        column if uses[column.casefold()] == 1 else source.replace(":", ".", 1)
        for source, column in zip(sources, columns, strict=True)
    ]
