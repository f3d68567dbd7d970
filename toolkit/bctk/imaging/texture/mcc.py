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
_SPARE_ROWS = 3


def mcc_workspace(top_level: int, distinct: int) -> tuple[Array, Floats, Floats]:
    """Room for each level's rank, for S, and for the Lanczos vectors."""
    return (
        np.empty(top_level + 1, np.uint16),
        np.empty((distinct, distinct)),
        np.empty((distinct + 1 + _SPARE_ROWS, distinct)),
    )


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
    rank, scaled, vectors = room
    known, size, total = vectors[_SPARE_ROWS], 0, 0.0
    for level in range(low, high):
        if rows[level] or columns[level]:
            rank[level], known[size] = size, math.sqrt(columns[level])
            size, total = size + 1, total + columns[level]
    for row in range(size):
        clear(scaled[row][:size])
    for cell in cells:
        i, j = place(cell)
        value = matrix[i, j] / math.sqrt(rows[i] * columns[j] + _EPSILON * total * total)
        scaled[rank[i], rank[j]] += value
        if symmetric:
            scaled[rank[j], rank[i]] += value
    return math.sqrt(_second_eigenvalue(scaled, size, vectors))


@inner
def _second_eigenvalue(scaled: Floats, size: int, vectors: Floats) -> float:
    diagonal, beside, image, basis = vectors[0], vectors[1], vectors[2], vectors[_SPARE_ROWS:]
    _normalise(basis[0][:size])
    for index in range(size):
        basis[1, index] = _START[index]
    estimate = 0.0
    for step in range(size - 1):
        current, following = basis[step + 1][:size], basis[step + 2][:size]
        for _ in range(2):  # Once is not enough when little of the vector is left.
            for earlier in range(step + 1):
                _add_multiple(current, basis[earlier], -dot(current, basis[earlier]))
            remaining = dot(current, current)
            if remaining > 1e-6:
                break
        if remaining < 1e-24:
            break
        beside[step] = remaining
        _normalise(current)
        for row in range(size):
            image[row] = dot(current, scaled[row])
        clear(following)
        for row in range(size):
            _add_multiple(following, scaled[row], image[row])
        diagonal[step] = dot(following, current)
        previous, estimate = estimate, _largest_root(diagonal[: step + 1], beside)
        if step > 1 and estimate - previous <= 1e-13 * estimate:
            break
    return min(max(estimate, 0.0), 1.0)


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
        if descent <= 1e-15 * guess:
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
