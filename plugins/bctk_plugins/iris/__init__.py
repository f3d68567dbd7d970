"""IRIS: one-dimensional Isomap embeddings of small feature subspaces, kept by their correlation with the target."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from math import comb

import numpy as np
from pydantic import Field

from bctk.arrays import Floats, Ints
from bctk.errors import BctError
from bctk.plugin.association import association, target_basis
from bctk.plugin.contracts import LearnedExtractor, Section
from bctk.plugin.features import Block, Features
from bctk.plugin.inputs import InputOptions, fit_inputs, model_inputs, only_columns, short_names
from bctk.plugin.isomap import check_size
from bctk.plugin.state import State
from bctk.plugin.tabular import one_blas_thread
from bctk.plugin.target import Target
from bctk.plugin.training import Training
from bctk_plugins.iris.embedding import correlations, embed, place_patients

MAX_FEATURES = 150
# Work grows with subspaces × patients². By default it is held to that of 60 features and 85 patients.
_WORK = 36_050 * 85**2
_REDUNDANT = 0.95


class IrisOptions(InputOptions):
    threshold: float = Field(0.5, ge=0, le=1)
    """Keep the embeddings whose absolute correlation with the target reaches this."""
    min_kept: int = Field(20, ge=1)
    """If fewer reach the threshold, keep this many of the best."""
    max_kept: int = Field(200, ge=1)
    """The most embeddings in the view. The feature ranking counts all that reach the threshold."""
    neighbours: int = Field(10, ge=1)
    """Each patient's neighbours in Isomap's graph."""
    subspace_size: int = Field(3, ge=1, le=3)
    """The most features in a subspace."""
    max_features: int | None = Field(None, ge=1, le=MAX_FEATURES)
    """Of more features than this, screen first. Left out: 60 for up to 85 patients, and fewer for more."""


class Iris(LearnedExtractor):
    """Isomap embeddings of every subspace of one to three features, kept by correlation with a class or a score.

    It also ranks the features, clusters the patients and draws the features' network. The saved state holds
    the training patients' scaled values, by which new patients are placed.
    """

    options: IrisOptions
    packages = ("numba", "networkx", "scipy")

    def fit(self, training: Training) -> State:
        options, features, target = self.options, training.features, training.target
        check_size(len(features))
        with one_blas_thread():
            inputs, x = fit_inputs(features, options)
            basis = target_basis(target)
            if not x.shape[1] or not basis.shape[1]:
                raise BctError(
                    f"iris has nothing to embed: among {len(features)} training patients, "
                    f"{'the target is constant' if x.shape[1] else 'no feature varies'}. "
                    "Check --features, --target and --where."
                )
            screened = _screen(x, target, self._feature_limit(len(x)))
            points = np.ascontiguousarray(x[:, screened].T, dtype=float)
            subspaces = all_subspaces(len(screened), options.subspace_size)
            strengths = correlations(points, subspaces, options.neighbours, basis, self.runtime.threads)

            # Rounding lets the smaller subspace win where an added feature changes nothing.
            order = np.argsort(-strengths.round(9), kind="stable")
            n_passed = int((strengths >= options.threshold).sum())
            ranked = order[: max(n_passed, options.min_kept)]
            kept = ranked[: options.max_kept]
            axes = np.array([_axis(points, subspace, options.neighbours, target) for subspace in subspaces[kept]])

        used = np.unique(subspaces[kept][subspaces[kept] >= 0])
        needed = list(dict.fromkeys(inputs["sources"][column] for column in screened[used]))
        return {
            "needed": needed,
            "inputs": fit_inputs(only_columns(features, needed), options)[0],
            "candidates": [inputs["names"][column] for column in screened],
            "used": used,
            "points": points[used],
            "subspaces": subspaces[kept],
            "axes": axes,
            "strengths": strengths[kept],
            "uses": np.bincount(subspaces[ranked].ravel() + 1, minlength=len(screened) + 1)[1:],
            "counts": {"features": x.shape[1], "subspaces": len(order), "passed": n_passed, "ranked": len(ranked)},
        }

    def transform(self, state: State, features: Features) -> Block:
        features = only_columns(features, state["needed"])
        columns = [state["inputs"]["names"].index(state["candidates"][feature]) for feature in state["used"]]
        new = np.ascontiguousarray(model_inputs(state["inputs"], features)[:, columns].T, dtype=float)
        subspaces = np.where(state["subspaces"] < 0, -1, np.searchsorted(state["used"], state["subspaces"]))
        values = np.column_stack(
            [
                place_patients(state["points"], new, subspace, self.options.neighbours, axis)
                for subspace, axis in zip(subspaces, state["axes"], strict=True)
            ]
        )
        table, labels = features.table, short_names(state["candidates"])
        # A patient with none of the inputs is missing, not average.
        values[~np.isfinite(table.values).any(axis=1)] = np.nan
        names = [" + ".join(labels[feature] for feature in subspace if feature >= 0) for subspace in state["subspaces"]]
        return table.with_values(values, names, Counter(table.modalities).most_common(1)[0][0], "embedding")

    def chosen(self, state: State) -> Sequence[str]:
        return short_names(state["needed"])

    def needed(self, state: State) -> Sequence[str]:
        return list(state["needed"])

    def describe(self, state: State, features: Features, target: Target | None) -> Sequence[Section]:
        from bctk_plugins.iris import sections

        embeddings = self.transform(state, features)
        found = [sections.ranking(state, embeddings, self.options.threshold)]
        if target is not None:
            inputs, x = fit_inputs(features, self.options)
            position = {name: column for column, name in enumerate(inputs["names"])}
            names = [name for name in state["candidates"] if name in position]
            found += sections.heatmap(embeddings, features.patients, target)
            found += sections.network(x[:, [position[name] for name in names]], short_names(names), target)
        return found

    def method(self) -> str:
        options = self.options
        limit = f"{options.max_features} features" if options.max_features else "60 features (fewer above 85 patients)"
        return (
            f"IRIS embedded every subspace of up to {options.subspace_size} of at most {limit}, screened by "
            f"correlation with the target, in one dimension by Isomap ({options.neighbours} neighbours). Embeddings "
            f"with |R| ≥ {options.threshold:g} were kept: at most the best {options.max_kept}, and at least the best "
            f"{min(options.min_kept, options.max_kept)}."
        )

    def _feature_limit(self, n_patients: int) -> int:
        sizes = range(1, self.options.subspace_size + 1)
        affordable = [p for p in range(6, 61) if sum(comb(p, size) for size in sizes) * n_patients**2 <= _WORK]
        return self.options.max_features or max(affordable, default=6)


def all_subspaces(n_features: int, largest: int) -> Ints:
    """A row of three feature numbers for each subspace, padded with −1, smallest subspaces first."""
    sizes = range(1, largest + 1)
    return np.array([(*group, -1, -1)[:3] for size in sizes for group in combinations(range(n_features), size)])


def _screen(x: Floats, target: Target, limit: int) -> Ints:
    """All columns if they fit; else those closest to the target, passing over near copies of one already taken."""
    if x.shape[1] <= limit:
        return np.arange(x.shape[1])
    taken: list[int] = []
    units = np.zeros((limit, len(x)))
    for column in np.argsort(-association(x, target), kind="stable"):
        centred = x[:, column] - x[:, column].mean()
        unit = centred / max(float(np.linalg.norm(centred)), 1e-12)
        if np.abs(units @ unit).max() < _REDUNDANT:
            units[len(taken)] = unit
            taken.append(column)
            if len(taken) == limit:
                break
    return np.sort(taken)


def _axis(points: Floats, subspace: Ints, neighbours: int, target: Target) -> Floats:
    """The axis that places patients, turned so that the embedding rises with the score or the class's position."""
    vector, energy = embed(points, subspace, neighbours)
    return vector * np.copysign(energy**-0.5 if energy > 0 else 0, vector @ target.values)
