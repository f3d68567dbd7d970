"""IsoSVM: Isomap, then a class-weighted linear support vector machine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field
from scipy.linalg import eigh
from scipy.spatial.distance import cdist, pdist, squareform

from bctk.arrays import Floats
from bctk.plugin.isomap import check_size, geodesics, geodesics_to, place
from bctk.plugin.linear import linear_path, linear_scores, squared_hinge
from bctk.plugin.state import State
from bctk.plugin.tabular import Problem, Setting, TabularModeller, TabularOptions
from bctk.plugin.weights import ClassWeights

if TYPE_CHECKING:
    import optuna

# The published 60 neighbours and 10 dimensions come first, so they stand unless inner folds clearly favour others.
_NEIGHBOURS = (60, 20, 7)
_DIMENSIONS = (10, 3, 30)
_COSTS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)


class IsoSvmOptions(TabularOptions):
    neighbours: int | None = Field(None, ge=1)
    """Each patient's neighbours in the graph, capped by the training set. Left out, inner folds choose 60, 20 or 7."""
    dimensions: int | None = Field(None, ge=1)
    """Dimensions of the embedding. Left out, inner folds choose 10, 3 or 30."""
    cost: float | None = Field(None, gt=0)
    """C, the cost of violating the margin. Left out, inner folds choose it."""
    class_weights: ClassWeights = "balanced"
    """Weigh classes inversely to their size (balanced) or to its root (sqrt). Probabilities are corrected after."""
    ratio: float | None = Field(None, gt=0)
    """In place of --class-weights: how many times more an error on the rarest class costs. The paper has 2."""


class IsoSvm(TabularModeller):
    """Isomap fitted on the training patients, then a class-weighted linear SVM on the embedding.

    The saved model holds the training patients' scaled values, by which new patients are placed.
    """

    options: IsoSvmOptions
    packages = ("numba", "scipy")
    recalibrates = True

    def paths(self, problem: Problem) -> Sequence[Sequence[Setting]]:
        options, n = self.options, len(problem.x)
        check_size(n)
        return [
            [{"neighbours": k, "dimensions": d, "cost": cost} for cost in ([options.cost] if options.cost else _COSTS)]
            for k in _capped(options.neighbours, _NEIGHBOURS, n - 1)
            for d in _capped(options.dimensions, _DIMENSIONS, n - 1)
        ]

    def learn(self, problem: Problem, setting: Setting) -> State:
        isomap, embedded = self._embed(problem, setting)
        return isomap | next(linear_path(embedded, squared_hinge, [setting["cost"]]))

    def trace(self, problem: Problem, path: Sequence[Setting], x: Floats) -> Iterator[Floats]:
        isomap, embedded = self._embed(problem, path[0])
        if ("to", id(x)) not in problem.memo:
            problem.memo["to", id(x)] = cdist(problem.x, x, "sqeuclidean")
        placed = _place(isomap, problem.memo["to", id(x)])
        for machine in linear_path(embedded, squared_hinge, [setting["cost"] for setting in path]):
            yield linear_scores(machine, placed)

    def scores(self, model: State, x: Floats) -> Floats:
        return linear_scores(model, _place(model, cdist(model["points"], x, "sqeuclidean")))

    def _embed(self, problem: Problem, setting: Setting) -> tuple[State, Problem]:
        """The map, and the problem in its coordinates, whose total variance is 1."""
        neighbours = setting["neighbours"]
        if "squared" not in problem.memo:
            problem.memo["squared"] = squareform(pdist(problem.x, "sqeuclidean"))
        if neighbours not in problem.memo:
            paths = geodesics(problem.memo["squared"], neighbours)
            problem.memo[neighbours] = (paths, *_leading_axes(paths, self.options.dimensions or max(_DIMENSIONS)))
        paths, energies, vectors = problem.memo[neighbours]
        energies, vectors = energies[: setting["dimensions"]], vectors[:, : setting["dimensions"]]
        spread = np.sqrt(energies.sum() / len(paths))

        weights = problem.class_weights
        if self.options.ratio:
            weights = np.where(np.arange(len(weights)) == np.bincount(problem.labels).argmin(), self.options.ratio, 1)
        axes = vectors / np.sqrt(energies) / spread
        isomap = {"points": problem.x, "paths": paths, "axes": axes, "neighbours": neighbours}
        return isomap, replace(problem, x=vectors * np.sqrt(energies) / spread, class_weights=weights)

    def suggest(self, trial: "optuna.Trial") -> dict[str, Any]:
        return {
            "neighbours": trial.suggest_int("neighbours", 3, 100, log=True),
            "dimensions": trial.suggest_int("dimensions", 1, 40, log=True),
            "cost": trial.suggest_float("cost", 0.003, 30, log=True),
            "ratio": trial.suggest_float("ratio", 1, 8, log=True),
        }

    def weighting(self) -> str:
        ratio = self.options.ratio
        return f" Errors on the rarest class cost {ratio:g} times more." if ratio else super().weighting()

    def method(self) -> str:
        options = self.options
        chosen = self.settings_text(neighbours=options.neighbours, dimensions=options.dimensions, C=options.cost)
        return (
            "Training patients were embedded by Isomap, and others placed by their geodesic distances to them; "
            f"a linear support vector machine (squared hinge loss) classified the embedding, with {chosen}. "
            f"{self.preparation()}"
        )


def _capped(given: int | None, choices: Sequence[int], most: int) -> list[int]:
    return list(dict.fromkeys(min(choice, most) for choice in ([given] if given else choices)))


def _leading_axes(paths: Floats, most: int) -> tuple[Floats, Floats]:
    """Classical scaling: the largest eigenvalues that are above zero, and their vectors."""
    n = len(paths)
    products = -(paths**2) / 2
    products -= products.mean(axis=0)
    products -= products.mean(axis=1, keepdims=True)
    energies, vectors = eigh(products, subset_by_index=(max(n - most, 0), n - 1))
    real = np.flatnonzero(energies > energies[-1] * 1e-9)[::-1]
    return energies[real], vectors[:, real]


def _place(isomap: State, squared: Floats) -> Floats:
    """Coordinates from training × new squared distances."""
    paths_to = geodesics_to(squared, isomap["paths"], isomap["neighbours"])
    return place(paths_to, isomap["paths"], isomap["axes"])
