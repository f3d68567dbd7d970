"""Class weights, and probabilities that are true to the cohort in spite of them."""

from typing import Literal, TypeAlias

import numpy as np

from bctk.arrays import Floats, Ints

ClassWeights: TypeAlias = Literal["none", "balanced", "sqrt"]

_EXPONENTS: dict[ClassWeights, float] = {"none": 0.0, "balanced": 1.0, "sqrt": 0.5}


def class_weights(counts: Ints, rule: ClassWeights) -> Floats:
    """Each class's weight: equal, or inverse to its count or to that count's root. Patients average 1."""
    weights: Floats = np.maximum(counts, 1) ** -_EXPONENTS[rule]
    weights *= counts.sum() / (weights @ counts)
    return weights


def unweight(probabilities: Floats, weights: Floats) -> Floats:
    """Patients × classes probabilities of a model trained with these class weights, at the real prevalence."""
    odds = probabilities / weights
    corrected: Floats = odds / odds.sum(axis=-1, keepdims=True)
    return corrected


def with_absent_classes(probabilities: Floats, counts: Ints) -> Floats:
    """Widen probabilities of the classes that a fit saw to all classes.

    A class that no training patient had gets the share of half a patient: unlikely, but not impossible.
    """
    seen = counts > 0
    share = 0.5 / (counts.sum() + 0.5 * (~seen).sum())
    widened = np.full((len(probabilities), len(counts)), share)
    widened[:, seen] = probabilities * (1 - share * (~seen).sum())
    return widened
