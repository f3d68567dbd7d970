"""Rank-sum tests of every gene in many training sets, from one sort of the cohort.

A training set's order is the cohort's with the other patients skipped, so held-out values cannot matter.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr

from bctk.arrays import Array, Bools, Floats, Ints
from bctk.imaging.compiled import compiled

# One walk along a gene serves this many comparisons, one in each vector lane.
_LANES = 32
_GENES_AT_ONCE = 256


class SortedGenes(NamedTuple):
    """Genes × positions, from the lowest value to the highest and then the missing ones."""

    patients: Ints
    tied: Bools
    """The value equals the next one."""
    n_known: Ints


class RankTest(NamedTuple):
    """One value per gene; NaN where it is constant, or is known in only one class."""

    statistic: Floats
    """With two classes z, positive if the second is higher; with more, Kruskal and Wallis's H."""
    p: Floats


def sort_genes(values: Floats, pool: Executor) -> SortedGenes:
    """Sort each column of patients × genes."""
    n_patients, n_genes = values.shape
    genes = SortedGenes(
        np.empty((n_genes, n_patients), np.uint16 if n_patients <= 2**16 else np.uint32),
        np.zeros((n_genes, n_patients), np.bool_),
        np.empty(n_genes, np.intp),
    )

    def sort(part: slice) -> None:
        rows = values[:, part].T.copy()
        known = np.isfinite(rows)
        # Not NaN, with which NumPy gives up its vectorised sort.
        rows[~known] = np.inf
        genes.n_known[part] = np.count_nonzero(known, axis=1)
        genes.patients[part] = np.argsort(rows, axis=1)
        rows.sort(axis=1)
        np.equal(rows[:, :-1], rows[:, 1:], out=genes.tied[part, :-1])

    list(pool.map(sort, _parts(n_genes)))
    return genes


def rank_tests(genes: SortedGenes, groupings: Sequence[tuple[Ints, Ints]], pool: Executor) -> list[RankTest]:
    """Two-sided, tie-corrected tests for each pair of patients' positions and their classes."""
    contrasts = [_contrasts(rows, labels) for rows, labels in groupings]
    z, rest = _compare(genes, [contrast for some in contrasts for contrast in some], pool)
    tests, first = [], 0
    for some in contrasts:
        own = slice(first, first + len(some))
        first = own.stop
        if len(some) == 1:
            tests.append(RankTest(z[own.start], 2 * ndtr(-np.abs(z[own.start]))))
        else:
            # H is a weighted sum of the squared one-against-the-rest statistics.
            n_classes = np.isfinite(z[own]).sum(axis=0)
            h = np.where(n_classes > 1, np.nansum(z[own] ** 2 * rest[own], axis=0), np.nan)
            tests.append(RankTest(h, chdtrc(n_classes - 1, h)))
    return tests


def _contrasts(rows: Ints, labels: Ints) -> list[tuple[Ints, Ints]]:
    classes = np.unique(labels)
    return [(rows[labels == k], rows[labels != k]) for k in (classes if len(classes) > 2 else classes[-1:])]


def _compare(genes: SortedGenes, contrasts: Sequence[tuple[Ints, Ints]], pool: Executor) -> tuple[Floats, Floats]:
    """Contrasts × genes: z of the cases against the controls, and the controls' share of the two."""
    n_genes, n_patients = genes.patients.shape
    n_walks = -(-len(contrasts) // _LANES)
    # One cache line for each patient, as the walk visits them in no order.
    members = np.zeros((n_walks, n_patients, 2, _LANES), np.uint8)
    zeros: Ints = np.zeros(_LANES, np.int32 if n_patients < 2**16 else np.int64)
    for index, groups in enumerate(contrasts):
        for side, rows in enumerate(groups):
            members[index // _LANES, rows, side, index % _LANES] = 1
    z, rest = np.empty((2, n_walks, _LANES, n_genes))

    def walk(part: slice) -> None:
        for k in range(n_walks):
            z[k, :, part], rest[k, :, part] = _walk(
                genes.patients[part], genes.tied[part], genes.n_known[part], members[k], zeros
            )

    list(pool.map(walk, _parts(n_genes)))
    return z.reshape(-1, n_genes), rest.reshape(-1, n_genes)


def _parts(n_genes: int) -> list[slice]:
    return [slice(start, start + _GENES_AT_ONCE) for start in range(0, n_genes, _GENES_AT_ONCE)]


@compiled
def _walk(patients: Ints, tied: Bools, n_known: Ints, members: Ints, zeros: Ints) -> tuple[Array, Array]:
    z = np.full((_LANES, len(patients)), np.nan)
    rest = np.zeros((_LANES, len(patients)))
    # Whole numbers throughout (`u` is twice Mann and Whitney's U), so the sums are exact.
    cases, controls, u, tied_cases, tied_controls = zeros.copy(), zeros.copy(), zeros.copy(), zeros.copy(), zeros.copy()
    ties = np.empty(_LANES)
    for gene in range(len(patients)):
        cases[:], controls[:], u[:], ties[:] = 0, 0, 0, 0
        position, end = 0, n_known[gene]
        while position < end:
            if not tied[gene, position]:
                patient = patients[gene, position]
                position += 1
                for lane in range(_LANES):
                    u[lane] += 2 * members[patient, 0, lane] * controls[lane]
                    cases[lane] += members[patient, 0, lane]
                    controls[lane] += members[patient, 1, lane]
                continue
            more = True
            while more:
                patient, more = patients[gene, position], tied[gene, position]
                position += 1
                for lane in range(_LANES):
                    tied_cases[lane] += members[patient, 0, lane]
                    tied_controls[lane] += members[patient, 1, lane]
            for lane in range(_LANES):
                size = float(tied_cases[lane] + tied_controls[lane])
                u[lane] += tied_cases[lane] * (2 * controls[lane] + tied_controls[lane])
                ties[lane] += size * size * size - size
                cases[lane] += tied_cases[lane]
                controls[lane] += tied_controls[lane]
                tied_cases[lane] = tied_controls[lane] = 0
        for lane in range(_LANES):
            n, pairs = float(cases[lane] + controls[lane]), float(cases[lane]) * controls[lane]
            spread = n * n * n - n - ties[lane]
            if pairs > 0 and spread > 0:
                z[lane, gene] = (u[lane] - pairs) / 2 / np.sqrt(pairs * spread / (12 * n * (n - 1)))
                rest[lane, gene] = controls[lane] / n
    return z, rest
