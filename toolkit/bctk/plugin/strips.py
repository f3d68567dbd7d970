"""Work on a wide matrix a strip at a time, so that its temporary copies stay small."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bctk.arrays import Array, Floats, Ints

STRIP_VALUES = 2**20


def strips(count: int, length: int) -> list[slice]:
    """`count` rows or columns of this `length`, in runs. There is always at least one run."""
    step = max(1, STRIP_VALUES // max(length, 1))
    return [slice(start, start + step) for start in range(0, max(count, 1), step)]


def by_columns(function: Callable[[Floats], Array], x: Floats) -> Array:
    """`function(x)`, for a function that gives one result for each column from that column alone."""
    return np.concatenate([function(x[:, strip]) for strip in strips(x.shape[1], len(x))])


def total_variance(x: Floats) -> float:
    return float(by_columns(lambda part: part.var(axis=0), x).sum())


def product(x: Floats, coefficients: Floats) -> Floats:
    """`x @ coefficients`, which on its own would copy all of a single-precision `x` to double precision."""
    return np.concatenate([x[strip] @ coefficients for strip in strips(*x.shape)])


@dataclass(frozen=True, eq=False)
class Centred:
    """`x - means` in double precision, which is never made whole."""

    x: Floats
    means: Floats

    def columns(self, chosen: slice | Ints = slice(None)) -> Floats:
        values: Floats = np.subtract(self.x[:, chosen], self.means[chosen], dtype=np.float64)
        return values

    def project(self, vectors: Floats) -> Floats:
        """Each column's inner product with these vectors, which have a row for each patient."""
        return np.concatenate([self.columns(strip).T @ vectors for strip in strips(*self.x.shape[::-1])])

    def components(self) -> tuple[Floats, Floats]:
        """The eigenvalues and vectors of the products between patients if it is `wide`, else between columns."""
        if not self.wide:
            whole = self.columns()
            return np.linalg.eigh(whole.T @ whole)
        products = np.zeros((len(self.x),) * 2)
        for part in map(self.columns, strips(*self.x.shape[::-1])):
            products += part @ part.T
        return np.linalg.eigh(products)

    @property
    def wide(self) -> bool:
        return len(self.means) > len(self.x)
