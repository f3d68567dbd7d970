"""The maximal correlation coefficient of a co-occurrence matrix p.

It is the second singular value of S = p(i, j) / √(p(i) p(j)). The first is 1 and its vector is known, so
Lanczos iteration on SᵀS, kept orthogonal to that vector, finds it in a few steps and without the others.
"""

import math

import numpy as np

from bctk.arrays import Array, Floats
from bctk.imaging.compiled import inner, inner_sum
from bctk.imaging.texture.tally import clear, dot, place

_EPSILON = float(np.spacing(1))  # pyradiomics adds it to p(i) p(j), which shows on rare levels of large lesions.
_START = np.random.default_rng(0).uniform(-1, 1, 4096)
_BLOCK = 8


def mcc_workspace(top_level: int, distinct: int) -> tuple[Array, Floats, Floats]:
    """Room for each level's rank, for S and its transpose, and for the vectors and the tridiagonal matrix."""
    side = distinct + -distinct % _BLOCK
    return np.empty(top_level + 1, np.uint16), np.empty((2, side, side)), np.empty((7, 4 * side))


@inner
def maximal_correlation(
    matrix: Floats,
    cells: Array,
    symmetric: bool,
    rows: Floats,
    columns: Floats,
    low: int,
    high: int,
    room: tuple[Array, Floats, Floats],
) -> float:
    """From a tally, its margins and the range of its levels."""
    rank, both, vectors = room
    known, size, total = vectors[0], 0, 0.0
    for level in range(low, high):
        if rows[level] or columns[level]:
            rank[level], known[size] = size, math.sqrt(columns[level])
            size, total = size + 1, total + columns[level]
    side = size + -size % _BLOCK
    clear(known[size:side])
    scaled, transposed = both[0], both[0 if symmetric else 1]
    for row in range(side):
        clear(scaled[row][:side])
        clear(transposed[row][:side])
    for cell in cells:
        i, j = place(cell)
        value = matrix[i, j] / math.sqrt(rows[i] * columns[j] + _EPSILON * total * total)
        scaled[rank[i], rank[j]] += value
        transposed[rank[j], rank[i]] += value
    return math.sqrt(_second_eigenvalue(scaled, transposed, side, vectors))


@inner
def _second_eigenvalue(scaled: Floats, transposed: Floats, side: int, vectors: Floats) -> float:
    known, image, diagonal, beside_squared = vectors[0][:side], vectors[1][:side], vectors[2], vectors[3]
    previous, current, following = vectors[4][:side], vectors[5][:side], vectors[6][:side]
    _normalise(known)
    for index in range(side):
        previous[index], current[index] = 0, _START[index]
    estimate = 0.0
    for step in range(4 * side):
        _add_multiple(current, known, -dot(current, known))
        beside_squared[step] = dot(current, current)
        if beside_squared[step] < 1e-26:  # The vectors so far span all that the start can reach.
            estimate = _largest_root(diagonal[:step], beside_squared)
            break
        _normalise(current)
        _combine_rows(transposed, current, image)
        _combine_rows(scaled, image, following)
        diagonal[step] = dot(image, image)
        _add_multiple(following, current, -diagonal[step])
        _add_multiple(following, previous, -math.sqrt(beside_squared[step]))
        previous, current, following = current, following, previous
        if step >= 3 and step % 2:
            before, estimate = estimate, _largest_root(diagonal[: step + 1], beside_squared)
            if estimate - before <= 1e-11 * estimate or estimate > 1 - 1e-9:
                break
    return min(max(estimate, 0.0), 1.0)


@inner_sum
def _combine_rows(matrix: Floats, weights: Floats, result: Floats) -> None:
    """weights @ matrix. Taking several rows at once spares most of the loops, which are short."""
    clear(result)
    for first in range(0, len(weights), _BLOCK):
        rows, some = matrix[first : first + _BLOCK], weights[first : first + _BLOCK]
        for column in range(len(result)):
            total = result[column]
            for row in range(_BLOCK):
                total += some[row] * rows[row, column]
            result[column] = total


@inner
def _largest_root(diagonal: Floats, beside_squared: Floats) -> float:
    """A tridiagonal matrix's largest eigenvalue, by Laguerre's method, which descends to it from above."""
    degree, guess = len(diagonal), 1.000001
    for _ in range(100):
        # The characteristic polynomial is the product of the pivots; these sum its logarithm's derivatives.
        first = second = inverse = slope = curve = 0.0
        for index in range(degree):
            coupling = beside_squared[index] * inverse
            pivot = guess - diagonal[index] - coupling
            if pivot <= 0:
                return guess
            inverse = 1 / pivot
            slope, curve = (1 + coupling * slope) * inverse, coupling * (curve - 2 * slope * slope) * inverse
            first += slope
            second += slope * slope - curve
        descent = degree / (first + math.sqrt(max((degree - 1) * (degree * second - first * first), 0.0)))
        guess -= descent
        if descent <= 1e-14 * guess:
            break
    return guess


@inner_sum
def _add_multiple(vector: Floats, other: Floats, factor: float) -> None:
    for index in range(len(vector)):
        vector[index] += factor * other[index]


@inner
def _normalise(vector: Floats) -> None:
    factor = 1 / math.sqrt(dot(vector, vector))
    for index in range(len(vector)):
        vector[index] *= factor
