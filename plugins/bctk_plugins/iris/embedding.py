"""One-dimensional Isomap, compiled. `points` are features × patients; a subspace lists features, padded with −1."""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from bctk.arrays import Floats, Ints
from bctk.plugin.isomap import geodesics, geodesics_to, place

_BATCH = 256
_MOST_STEPS = 64
_TOLERANCE = 1e-9


def correlations(points: Floats, subspaces: Ints, neighbours: int, basis: Floats, threads: int) -> Floats:
    """Each subspace's embedding's correlation with the target that `basis` spans."""
    rows = np.ascontiguousarray(basis.T)

    def batch(start: int) -> Floats:
        return _correlations(points, subspaces[start : start + _BATCH], neighbours, rows)

    with ThreadPoolExecutor(threads) as pool:
        return np.concatenate(list(pool.map(batch, range(0, len(subspaces), _BATCH))))


def place_patients(points: Floats, new: Floats, subspace: Ints, neighbours: int, axis: Floats) -> Floats:
    """The `new` patients' coordinate in the embedding of the training `points`."""
    paths = geodesics(_squared_distances(points, points, subspace), neighbours)
    return place(geodesics_to(_squared_distances(points, new, subspace), paths, neighbours), paths, axis)


@numba.njit(cache=True, nogil=True, fastmath=True)
def embed(points: Floats, subspace: Ints, neighbours: int) -> tuple[Floats, float]:
    """A centred unit vector and its eigenvalue. The embedding is the vector times the eigenvalue's root."""
    return _leading_axis(geodesics(_squared_distances(points, points, subspace), neighbours))


@numba.njit(cache=True, nogil=True, fastmath=True)
def _correlations(points: Floats, subspaces: Ints, neighbours: int, basis: Floats) -> Floats:
    strengths = np.zeros(len(subspaces))
    for index in range(len(subspaces)):
        vector, _ = embed(points, subspaces[index], neighbours)
        for row in range(len(basis)):
            strengths[index] += _dot(basis[row], vector) ** 2
        strengths[index] = np.sqrt(strengths[index])
    return strengths


@numba.njit(cache=True, nogil=True)
def _squared_distances(points: Floats, others: Floats, subspace: Ints) -> Floats:
    squared = np.zeros((points.shape[1], others.shape[1]))
    for feature in subspace:
        for i in range(points.shape[1] if feature >= 0 else 0):
            value = points[feature, i]
            for j in range(others.shape[1]):
                squared[i, j] += (value - others[feature, j]) ** 2
    return squared


@numba.njit(cache=True, nogil=True, fastmath=True, inline="always")
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@numba.njit(cache=True, nogil=True, fastmath=True, inline="always")
def _add(total: Floats, other: Floats, factor: float) -> None:
    for i in range(len(total)):
        total[i] += factor * other[i]


@numba.njit(cache=True, nogil=True, fastmath=True)
def _leading_axis(paths: Floats) -> tuple[Floats, float]:
    """The top eigenpair of the doubly centred −paths²/2, by Lanczos' method. It overwrites `paths`."""
    n = len(paths)
    for i in range(n):
        for j in range(n):
            paths[i, j] *= -0.5 * paths[i, j]
    most = min(_MOST_STEPS, n - 1)
    # Row 0 is the constant vector: keeping the others orthogonal to it does the centring.
    basis = np.empty((most + 2, n))
    basis[0] = n**-0.5
    for i in range(n):
        basis[1, i] = (i * i * 7919 + i * 104729) % 1009
    _orthonormalise(basis, 1)
    diagonal, beside = np.zeros(most), np.zeros(most)
    vector = np.zeros(n)
    for step in range(most):
        for i in range(n):
            basis[step + 2, i] = _dot(paths[i], basis[step + 1])
        diagonal[step] = _dot(basis[step + 2], basis[step + 1])
        beside[step] = _orthonormalise(basis, step + 2)
        exhausted = step == most - 1 or beside[step] <= _TOLERANCE * beside[0]
        if exhausted or (step >= 8 and step % 2 == 1):
            energy, weights = _top_of_tridiagonal(diagonal[: step + 1], beside)
            if exhausted or abs(weights[step]) * beside[step] <= _TOLERANCE * energy:
                for k in range(step + 1 if energy > 0 else 0):
                    _add(vector, basis[k + 1], weights[k])
                return vector, energy
    return vector, 0.0


@numba.njit(cache=True, nogil=True, fastmath=True)
def _orthonormalise(basis: Floats, row: int) -> float:
    """Make a row orthogonal to those before it, and of unit length. Gives the length that was left."""
    for _ in range(2):  # Once is not enough where little is left, as with a single feature.
        for earlier in range(row):
            _add(basis[row], basis[earlier], -_dot(basis[row], basis[earlier]))
    length: float = np.sqrt(_dot(basis[row], basis[row]))
    for i in range(basis.shape[1] if length > 0 else 0):
        basis[row, i] /= length
    return length


@numba.njit(cache=True, nogil=True)
def _top_of_tridiagonal(diagonal: Floats, beside: Floats) -> tuple[float, Floats]:
    matrix = np.zeros((len(diagonal), len(diagonal)))
    for i in range(len(diagonal)):
        matrix[i, i] = diagonal[i]
        if i:
            matrix[i, i - 1] = matrix[i - 1, i] = beside[i - 1]
    energies, vectors = np.linalg.eigh(matrix)
    return energies[-1], vectors[:, -1]
