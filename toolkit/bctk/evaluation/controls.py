"""Reruns of the whole chain with something taken away: a modality, or the link between patients and labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bctk.evaluation.metrics import headline
from bctk.evaluation.schemes import Split
from bctk.evaluation.validation import Validation
from bctk.extraction.replay import Replay, Step
from bctk.extraction.workers import Workers
from bctk.plugin.features import Block
from bctk.store.manifest import Inputs


def ablate(validation: Validation, splits: Sequence[Split], workers: Workers) -> dict[str, pd.DataFrame]:
    """Predictions without each modality. It is taken from the root views, so no learned view can carry it in."""
    source = validation.source
    replay = source.replay
    # A view of images has no columns to carry a modality.
    modalities = {label: set(block.modalities) or {"radiology"} for label, block in replay.roots.items()}
    predictions: dict[str, pd.DataFrame] = {}
    for modality in sorted(set().union(*modalities.values())):
        roots = {
            label: block.select([column for column, own in enumerate(block.modalities) if own != modality])
            if modality in modalities[label]
            else block
            for label, block in replay.roots.items()
            if modalities[label] != {modality}
        }
        steps: dict[str, Step] = {}
        for label, step in replay.steps.items():
            if inputs := _remaining(step.inputs, roots, steps):
                steps[label] = replace(step, inputs=inputs)
        reduced = Replay(replay.patients, roots, steps, replay.cache)
        _share_unchanged_fits(replay, reduced, {label for label in replay.roots if modality in modalities[label]})
        if inputs := _remaining(source.inputs, roots, steps):
            without = replace(validation, source=reduced.source(inputs, source.context), importance="none")
            predictions[modality] = without.table(splits, without.run(splits, workers, f"Without {modality}"))
    return predictions


def _remaining(inputs: Inputs, roots: Mapping[str, Block], steps: Mapping[str, Step]) -> Inputs:
    def has_any(label: str, names: list[str] | None) -> bool:
        return label in roots and (names is None or not set(names).isdisjoint(roots[label].names))

    return {label: names for label, names in inputs.items() if label in steps or has_any(label, names)}


def _share_unchanged_fits(original: Replay, other: Replay, changed: set[str]) -> None:
    changed = set(changed)
    for label, step in original.steps.items():
        if not changed.isdisjoint(step.inputs):
            changed.add(label)
    other.states.update({key: state for key, state in original.states.items() if key[0] not in changed})


def _shuffled_score(validation: Validation, job: tuple[np.ndarray, Sequence[Split]]) -> float:
    order, splits = job
    source = validation.source
    replay = source.replay
    supervised = {
        label: replace(step, target=step.target.take(order), labelled=step.labelled[order])
        for label, step in replay.steps.items()
        if step.target is not None and step.labelled is not None
    }
    shuffled = Replay(replay.patients, replay.roots, {**replay.steps, **supervised})
    _share_unchanged_fits(replay, shuffled, set(supervised))
    target = validation.target.take(order)
    run = Validation(validation.procedure, shuffled.source(source.inputs, source.context), target)
    return headline(run.table(splits, run.run(splits, Workers(1), "")), target.classes)


def permuted_scores(
    validation: Validation, shuffles: Sequence[tuple[np.ndarray, Sequence[Split]]], workers: Workers
) -> list[float]:
    """The headline metric under each order of the labels. Every recipe's labels are shuffled the same way."""
    return workers.map(partial(_shuffled_score, validation), shuffles, "Shuffling labels")
