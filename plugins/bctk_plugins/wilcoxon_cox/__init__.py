"""Gene selection by a rank-sum test and then a univariate Cox model."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Literal, Self
from weakref import WeakKeyDictionary

import numpy as np
from pydantic import Field, FilePath, model_validator

from bctk.arrays import Bools, Floats, Ints
from bctk.errors import BctError, some_of
from bctk.plugin import Block, Features, LearnedExtractor, Options, Section, State, Target, Training
from bctk.plugin.inputs import short_names
from bctk.plugin.survival import risk_sets
from bctk_plugins.wilcoxon_cox.hazards import univariate_cox
from bctk_plugins.wilcoxon_cox.ranks import RankTest, SortedGenes, rank_tests, sort_genes

logger = logging.getLogger(__name__)

# Inner folds come in later calls, on the same cohort.
_SORTED: WeakKeyDictionary[Features, SortedGenes] = WeakKeyDictionary()


class WilcoxonCoxOptions(Options):
    stages: Literal["both", "wilcoxon", "cox"] = "both"
    """The tests that a gene must pass. Only `wilcoxon` works without --duration, or with more than two classes."""
    wilcoxon_p: float = Field(0.05, gt=0, le=1)
    """The threshold of the rank-sum test."""
    cox_p: float = Field(0.05, gt=0, le=1)
    """The threshold of the Cox model's Wald test."""
    fdr: bool = False
    """Apply the thresholds to Benjamini-Hochberg false discovery rates instead of p-values."""
    top: int | None = Field(None, ge=1)
    """Of the genes that pass, keep at most this many: those with the smallest p in the last test."""
    fallback: int = Field(10, ge=0)
    """If no gene passes, keep this many with the smallest p in the first test; 0 makes it an error."""
    among: FilePath | None = None
    """Screen only the genes in this list, such as those that a second platform also measures."""
    genes: FilePath | None = None
    """A control: keep the genes in this list, whatever the tests say."""
    random: int | None = Field(None, ge=1)
    """A control: keep this many genes drawn at random."""
    random_from: Literal["all", "rejected"] = "all"
    """Draw the random genes from all, or from those that fail the tests."""
    gene_sets: FilePath | None = None
    """A GMT file of gene sets, to test the chosen genes for enrichment."""

    @model_validator(mode="after")
    def _one_way_of_choosing(self) -> Self:
        if sum(way is not None for way in (self.top, self.genes, self.random)) > 1:
            raise ValueError("Give only one of --top, --genes and --random")
        return self


class WilcoxonCox(LearnedExtractor):
    """Genes that differ between patients with and without the event, and also predict the time to it.

    A two-sided, tie-corrected Wilcoxon rank-sum test is followed by a univariate Cox model (Efron's ties) on
    the genes that pass. The view holds the chosen genes' own values, under their own names.
    """

    options: WilcoxonCoxOptions
    packages = ("numba", "numpy", "scipy")
    fits_together = True

    def fit(self, training: Training) -> State:
        return self.fit_many([training])[0]

    def fit_many(self, trainings: Sequence[Training]) -> list[State]:
        states: list[State] = []
        for cohort, sharing in groupby(trainings, key=lambda training: training.cohort):
            states += self._fit_cohort(cohort, list(sharing))
        if n_empty := sum(state["fell_back"] for state in states):
            logger.warning(
                f"No gene passed the Wilcoxon-Cox screen in {n_empty} of {len(states)} fits, "
                f"which keep their best {self.options.fallback} instead."
            )
        return states

    def _fit_cohort(self, cohort: Features, trainings: Sequence[Training]) -> list[State]:
        table, names = cohort.table, short_names(cohort.table.names)
        eligible = self._eligible(table, names)
        values = np.ascontiguousarray(table.values)
        listed = None if self.options.genes is None else _in_list(self.options.genes, names, eligible)

        def choose(training: Training, ranks: RankTest) -> State:
            screen = partial(self._screen, values, training, ranks, eligible)
            kept: Ints
            fell_back = False
            if listed is not None:
                kept = np.flatnonzero(listed)
            elif self.options.random:
                genes = np.flatnonzero(eligible & np.isfinite(ranks.p))
                if self.options.random_from == "rejected":
                    genes = np.setdiff1d(genes, screen()[0])
                kept = self._draw(genes, training.seed)
            else:
                passed, first_p = screen()
                fell_back = len(passed) == 0
                kept = self._best_anyway(first_p, training.target) if fell_back else passed[: self.options.top]
            return {
                "inputs": [table.names[gene] for gene in kept],
                "names": [names[gene] for gene in kept],
                "fell_back": fell_back,
            }

        with ThreadPoolExecutor(self.runtime.threads) as pool:
            return list(pool.map(choose, trainings, _rank_tests(cohort, trainings, pool)))

    def _eligible(self, table: Block, names: Sequence[str]) -> Bools:
        numeric = np.array([name not in table.levels for name in table.names], dtype=np.bool_)
        if not numeric.any():
            raise BctError("wilcoxon-cox found no numeric column. Give --features an expression view.")
        return numeric if self.options.among is None else _in_list(self.options.among, names, numeric)

    def _screen(self, values: Floats, training: Training, ranks: RankTest, eligible: Bools) -> tuple[Ints, Floats]:
        """The genes that pass, best first, and every gene's p in the first test."""
        options = self.options
        # A gene that varies has a rank-sum test, unless it is known in one class only.
        genes = np.flatnonzero(eligible & np.isfinite(ranks.p))
        n_screened = len(genes)
        first_p = np.where(eligible, ranks.p, np.nan)
        if options.stages != "cox":
            genes = genes[self._passing(ranks.p[genes], options.wilcoxon_p, n_screened)]
        if options.stages != "wilcoxon":
            p = univariate_cox(values, training.rows, genes, risk_sets(training.target)).p
            if options.stages == "cox":
                first_p[genes] = p
            genes = genes[self._passing(p, options.cox_p, n_screened)]
        return genes, first_p

    def _passing(self, p: Floats, threshold: float, n_screened: int) -> Ints:
        """Positions that pass, best first.

        The two tests largely agree, so a rate over the first one's survivors would pass nearly all of them,
        even in noise. Both rates are therefore over all the genes screened.
        """
        small = np.flatnonzero(p <= threshold)
        ranked = small[np.argsort(p[small], kind="stable")]
        if not self.options.fdr:
            return ranked
        under_line = np.flatnonzero(p[ranked] * n_screened <= threshold * np.arange(1, len(ranked) + 1))
        return ranked[: under_line.max(initial=-1) + 1]

    def _draw(self, genes: Ints, seed: int) -> Ints:
        if len(genes) < (self.options.random or 0):
            raise BctError(f"--random asks for {self.options.random} genes, but there are {len(genes)} to draw from.")
        return np.random.default_rng(seed).permutation(genes)[: self.options.random]

    def _best_anyway(self, p: Floats, target: Target) -> Ints:
        n_tested = np.count_nonzero(np.isfinite(p))
        if not n_tested:
            raise BctError(
                f"No gene can be tested against {target.name!r}: the {len(target.values)} training patients "
                "are of one class, or no gene varies among them. Check --target, --where and --features."
            )
        if not self.options.fallback:
            raise BctError("No gene passed the screen. Raise --wilcoxon-p and --cox-p, or set --fallback above 0.")
        return np.argsort(p, kind="stable")[: min(self.options.fallback, self.options.top or n_tested, n_tested)]

    def transform(self, state: State, features: Features) -> Block:
        table = features.table
        positions = {name: position for position, name in enumerate(table.names)}
        if absent := [name for name in state["inputs"] if name not in positions]:
            raise BctError(f"The features lack {len(absent)} of the chosen genes: {some_of(absent)}.")
        chosen = table.select([positions[name] for name in state["inputs"]])
        measured = np.unique(np.concatenate([block.owners for block in features.blocks]))
        return replace(chosen, values=chosen.values[measured], names=tuple(state["names"]), owners=measured)

    def chosen(self, state: State) -> Sequence[str]:
        return list(state["names"])

    def needed(self, state: State) -> Sequence[str]:
        return list(state["inputs"])

    def describe(self, state: State, features: Features, target: Target | None) -> Sequence[Section]:
        from bctk_plugins.wilcoxon_cox.summary import gene_statistics, summarise

        training = Training.of(features, target)
        names = short_names(features.table.names)
        eligible = self._eligible(features.table, names)
        with ThreadPoolExecutor(self.runtime.threads) as pool:
            [ranks] = _rank_tests(features, [training], pool)
        statistics = gene_statistics(
            features.table.values, _SORTED[features].n_known, training, names, eligible, ranks, state["names"]
        )
        return [summarise(statistics, state["fell_back"], self.options.gene_sets)]

    def method(self) -> str:
        options = self.options
        if options.genes:
            return f"The genes listed in {options.genes.name} were used, without selection."
        measure = "Benjamini-Hochberg false discovery rate" if options.fdr else "p"
        tests = {
            "wilcoxon": "a two-sided, tie-corrected Wilcoxon rank-sum test (Kruskal-Wallis for more than two "
            f"classes; {measure} ≤ {options.wilcoxon_p:g})",
            "cox": f"a univariate Cox model with Efron's ties (Wald {measure} ≤ {options.cox_p:g})",
        }
        screen = " and then ".join(text for stage, text in tests.items() if options.stages in ("both", stage))
        if options.random:
            source = f" from those that failed {screen}" if options.random_from == "rejected" else ""
            return f"As a control, {options.random} genes were drawn at random{source}."
        among = f" listed in {options.among.name}" if options.among else ""
        top = f", keeping at most the best {options.top}" if options.top else ""
        fallback = f" Where none passed, the best {options.fallback} were kept." if options.fallback else ""
        return f"Genes{among} were selected by {screen}{top}.{fallback}"


def _rank_tests(cohort: Features, trainings: Sequence[Training], pool: ThreadPoolExecutor) -> list[RankTest]:
    target = trainings[0].target
    if not target.classes:
        raise BctError(f"wilcoxon-cox compares classes, but {target.name!r} is a score. Give --target a condition.")
    if cohort not in _SORTED:
        _SORTED[cohort] = sort_genes(cohort.table.values, pool)
    return rank_tests(_SORTED[cohort], [(training.rows, training.target.values) for training in trainings], pool)


def _in_list(path: Path, names: Sequence[str], eligible: Bools) -> Bools:
    from bctk.readers.gene_sets import read_gene_list

    wanted = {gene.upper() for gene in read_gene_list(path)}
    found: Bools = eligible & np.array([name.upper() in wanted for name in names])
    if not found.any():
        raise BctError(
            f"None of the genes in {path.name} ({some_of(sorted(wanted))}) is among the features "
            f"({some_of(names)}). Use the same kind of name in both."
        )
    return found
