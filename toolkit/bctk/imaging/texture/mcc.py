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
_DENSE_SHARE = 16  # A cell of a full matrix is multiplied this many times faster than a listed one.

MccRoom = tuple[Array, Floats, Floats, Floats, Array]


def mcc_workspace(top_level: int, distinct: int) -> MccRoom:
    """Room for each level's rank, the vectors, S and its transpose in full, and S as a list of values and places."""
    side = distinct + -distinct % _BLOCK
    listed = side * side // _DENSE_SHARE
    vectors, full = np.empty((7, 4 * side)), np.empty((2, side, side))
    return np.empty(top_level + 1, np.uint16), vectors, full, np.empty(listed), np.empty((2, listed), np.uint16)


@inner
def maximal_correlation(
    matrix: Floats, cells: Array, symmetric: bool, rows: Floats, columns: Floats, low: int, high: int, room: MccRoom
) -> float:
    """From a tally, its margins and the range of its levels."""
    rank, vectors, full, values, places = room
    known, size, total = vectors[0], 0, 0.0
    for level in range(low, high):
        if rows[level] or columns[level]:
            rank[level], known[size] = size, math.sqrt(columns[level])
            size, total = size + 1, total + columns[level]
    side = size + -size % _BLOCK
    clear(known[size:side])
    listed = len(cells) if len(cells) * _DENSE_SHARE <= side * side else 0
    scaled, transposed = full[0], full[0 if symmetric else 1]
    for row in range(0 if listed else side):
        clear(scaled[row][:side])
        clear(transposed[row][:side])
    for index in range(len(cells)):
        i, j = place(cells[index])
        value = matrix[i, j] / math.sqrt(rows[i] * columns[j] + _EPSILON * total * total)
        if listed:
            values[index], places[0, index], places[1, index] = value, rank[i], rank[j]
        else:
            scaled[rank[i], rank[j]] += value
            transposed[rank[j], rank[i]] += value
    return math.sqrt(_second_eigenvalue(room, side, listed, symmetric))


@inner
def _second_eigenvalue(room: MccRoom, side: int, listed: int, symmetric: bool) -> float:
    _, vectors, full, values, places = room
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
        if listed:
            _multiply_listed(values[:listed], places[0], places[1], symmetric, current, image)
            _multiply_listed(values[:listed], places[1], places[0], symmetric, image, following)
        else:
            _combine_rows(full[0 if symmetric else 1], current, image)
            _combine_rows(full[0], image, following)
        diagonal[step] = dot(image, image)
        _add_multiple(following, current, -diagonal[step])
        _add_multiple(following, previous, -math.sqrt(beside_squared[step]))
        previous, current, following = current, following, previous
        if step >= 3 and step % 2:
            before, estimate = estimate, _largest_root(diagonal[: step + 1], beside_squared)
            if estimate - before <= 1e-10 * estimate or estimate > 1 - 1e-9:
                break
    return min(max(estimate, 0.0), 1.0)


@inner_sum
def _multiply_listed(values: Floats, rows: Array, columns: Array, mirror: bool, vector: Floats, result: Floats) -> None:
    clear(result)
    for index in range(len(values)):
        value, row, column = values[index], rows[index], columns[index]
        result[row] += value * vector[column]
        if mirror:
            result[column] += value * vector[row]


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
