"""Isomap's geodesic distances, and the placing of new patients. Without ties, it gives scikit-learn's values."""

import numba
import numpy as np

from bctk.arrays import Floats, Ints
from bctk.errors import BctError

MAX_PATIENTS = 3000
_NO_EDGE = 1e300  # Finite, because fast maths assumes that there are no infinities.


def check_size(n_patients: int) -> None:
    if n_patients > MAX_PATIENTS:
        raise BctError(
            f"Isomap takes up to {MAX_PATIENTS:,} training patients, and there are {n_patients:,}. "
            "Narrow the cohort with --where, or use another method."
        )


@numba.njit(cache=True, nogil=True, fastmath=True)
def geodesics(squared: Floats, neighbours: int) -> Floats:
    """Shortest paths in the neighbour graph of these squared distances.

    All who tie with a patient's last neighbour are neighbours too. If the graph falls apart, every two
    pieces are joined where they are closest.
    """
    n = len(squared)
    reach = _kth_smallest(squared, min(neighbours + 1, n))
    edges = np.empty((n, n))
    for i in range(n):
        for j in range(n):
            edges[i, j] = np.sqrt(squared[i, j]) if squared[i, j] <= max(reach[i], reach[j]) else _NO_EDGE
    _join_pieces(edges, squared)
    return _shortest_paths(edges)


@numba.njit(cache=True, nogil=True, fastmath=True)
def geodesics_to(squared: Floats, paths: Floats, neighbours: int) -> Floats:
    """New × training patients' geodesics, from training × new squared distances and the training `paths`."""
    n, n_new = squared.shape
    reach = _kth_smallest(squared, min(neighbours, n))
    found = np.full((n_new, n), _NO_EDGE)
    for new in range(n_new):
        for i in range(n):
            if squared[i, new] <= reach[new]:
                _relax(found[new], paths[i], np.sqrt(squared[i, new]), n)
    return found


def place(paths_to: Floats, paths: Floats, axes: Floats) -> Floats:
    """New patients' coordinates. `axes` are the training eigenvectors, each over the root of its eigenvalue."""
    coordinates: Floats = ((paths**2).mean(axis=0) - paths_to**2) @ axes / 2
    return coordinates


@numba.njit(cache=True, nogil=True, fastmath=True)
def _kth_smallest(values: Floats, k: int) -> Floats:
    # An insertion sort of every column at once, which has no branch to mispredict.
    width = values.shape[1]
    least = np.full((k, width), _NO_EDGE)
    carried = np.empty(width)
    for row in range(len(values)):
        for j in range(width):
            carried[j] = values[row, j]
        for rank in range(min(k, row + 1)):
            for j in range(width):
                held, new = least[rank, j], carried[j]
                least[rank, j], carried[j] = min(held, new), max(held, new)
    kth: Floats = least[k - 1]
    return kth


@numba.njit(cache=True, nogil=True, fastmath=True)
def _pieces(edges: Floats) -> Ints:
    n = len(edges)
    piece = np.full(n, -1)
    queue = np.empty(n, dtype=np.intp)
    found = done = n_pieces = 0
    for start in range(n):
        if piece[start] < 0:
            piece[start], queue[found] = n_pieces, start
            found += 1
            while done < found < n:
                for j in range(n):
                    if (edges[queue[done], j] < _NO_EDGE) & (piece[j] < 0):
                        piece[j], queue[found] = n_pieces, j
                        found += 1
                done += 1
            n_pieces += 1
    return piece


@numba.njit(cache=True, nogil=True, fastmath=True)
def _join_pieces(edges: Floats, squared: Floats) -> None:
    piece = _pieces(edges)
    n, n_pieces = len(edges), piece.max() + 1
    if n_pieces == 1:
        return
    gaps = np.full((n_pieces, n_pieces), _NO_EDGE)
    ends = np.zeros((n_pieces, n_pieces), dtype=np.intp)
    for i in range(n):
        for j in range(n):
            if squared[i, j] < gaps[piece[i], piece[j]]:
                gaps[piece[i], piece[j]], ends[piece[i], piece[j]] = squared[i, j], i * n + j
    for a in range(n_pieces):
        for b in range(a):
            i, j = ends[a, b] // n, ends[a, b] % n
            edges[i, j] = edges[j, i] = np.sqrt(gaps[a, b])


@numba.njit(cache=True, nogil=True, fastmath=True, inline="always")
def _relax(lengths: Floats, onward: Floats, step: float, count: int) -> None:
    for j in range(count):
        lengths[j] = min(lengths[j], step + onward[j])


@numba.njit(cache=True, nogil=True, fastmath=True)
def _shortest_paths(edges: Floats) -> Floats:
    """All pairs, by elimination. It overwrites `edges`.

    Take out the patient with the fewest edges, linking her neighbours to each other, until none is left.
    Put them back in reverse: each one's paths lead through the neighbours that she had when she left.
    Neighbour graphs stay sparse throughout, so this costs a few n² where Floyd-Warshall costs n³.
    """
    n = len(edges)
    degrees = np.zeros(n, dtype=np.intp)
    for i in range(n):
        for j in range(n):
            degrees[i] += edges[i, j] < _NO_EDGE
    gone = 4 * n
    order, counts = np.empty(n, dtype=np.intp), np.empty(n, dtype=np.intp)
    links, lengths = np.empty((n, n), dtype=np.uint32), np.empty((n, n))
    for slot in range(n - 1, -1, -1):
        patient = np.argmin(degrees)
        order[slot], degrees[patient] = patient, gone
        count = 0
        for j in range(n):
            links[slot, count], lengths[slot, count] = j, edges[patient, j]
            count += (edges[patient, j] < _NO_EDGE) & (degrees[j] < gone)
        counts[slot] = count
        for a in range(count):
            i, step, added = links[slot, a], lengths[slot, a], -1
            for b in range(count):
                old = edges[i, links[slot, b]]
                added += old == _NO_EDGE
                edges[i, links[slot, b]] = min(old, step + lengths[slot, b])
            degrees[i] += added

    slots = np.empty(n, dtype=np.uint32)
    paths, row = np.zeros((n, n)), np.empty(n)
    for slot in range(n):
        slots[order[slot]] = slot
        row[:] = _NO_EDGE
        for a in range(counts[slot]):
            _relax(row, paths[slots[links[slot, a]]], lengths[slot, a], min((slot + 15) // 16 * 16, n))
        for j in range(slot):
            paths[slot, j] = paths[j, slot] = row[j]
    for i in range(n):
        for j in range(n):
            edges[i, j] = paths[slots[i], slots[j]]
    return edges
