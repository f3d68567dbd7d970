"""The plugin contracts as checks that anyone can run: `check(MyPlugin())` in a test."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from bctk.arrays import Floats
from bctk.errors import BctError
from bctk.imaging.lesion import Lesion
from bctk.plugin.contracts import CaseExtractor, LearnedExtractor, Learner, Modeller, Plugin, Segmenter
from bctk.plugin.examples import example_cohort, example_lesion
from bctk.plugin.features import Features
from bctk.plugin.state import State, load_state, save_state
from bctk.plugin.target import Target
from bctk.plugin.training import FixedSource, Training
from bctk.readers.columns import Kind

# Stacked and lone networks round differently, and training magnifies that.
_ROUNDING = 5e-3


class ConformanceError(AssertionError):
    """A plugin breaks its contract."""


def check(plugin: Plugin, *, kinds: Sequence[Kind] | None = None, lesion: Lesion | None = None) -> None:
    """Raise ConformanceError, naming the rule, unless the plugin keeps its contract on small simulated inputs.

    `kinds` are the kinds of view that a learner is given, if it cannot take tables; `lesion` is the case for
    an extractor or segmenter that needs more than `example_lesion` has.
    """
    options = plugin.options
    _require(type(options).parse(options.model_dump(mode="json")) == options, "its options survive being saved")
    copy = pickle.loads(pickle.dumps(plugin)) if "<locals>" not in type(plugin).__qualname__ else plugin
    if isinstance(copy, CaseExtractor):
        _check_case(copy.extract, lesion or example_lesion())
    elif isinstance(copy, Segmenter):
        lesion = lesion or example_lesion()
        _check_case(lambda one: copy.segment(one).array, lesion)
        mask, image = copy.segment(lesion), lesion.image()
        on_grid = mask.array.shape == image.array.shape and np.allclose(mask.affine, image.affine)
        _require(
            on_grid and mask.array.dtype == bool and mask.array.any(), "it gives a boolean mask on the image's grid"
        )
    elif isinstance(copy, Learner):
        kinds = kinds or (["images"] if copy.takes_images else ["table"])
        _check_learner(copy, *example_cohort(kinds, 2, copy.context_columns()))
        _check_several_classes(copy, *example_cohort(kinds, 3, copy.context_columns()))


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise ConformanceError(f"A plugin must keep this rule, and this one does not: {rule}.")


def _same(first: Any, second: Any, tolerance: float = 1e-6) -> bool:
    first, second = np.asarray(first, dtype=float), np.asarray(second, dtype=float)
    return first.shape == second.shape and np.allclose(first, second, tolerance, tolerance, equal_nan=True)


def _check_case(compute: Callable[[Lesion], Any], lesion: Lesion) -> None:
    def voxels() -> list[Any]:
        volumes = [*lesion.masks.values(), *(phase for series in lesion.sequences.values() for phase in series.phases)]
        return [volume.array.tobytes() for volume in volumes]

    before, first = voxels(), compute(lesion)
    _require(voxels() == before, "it leaves the lesion's images and masks as they were")
    compute(example_lesion(seed=1))
    second = compute(lesion)
    if isinstance(first, Mapping):
        _require(first and all(isinstance(name, str) for name in first), "it gives at least one value, named by text")
        _require(list(first) == list(second), "it gives the same names each time")
        first, second = list(first.values()), list(second.values())
    _require(_same(first, second, 0), "its result depends on the lesion alone, not on chance or earlier calls")


def _output(plugin: Learner, state: State, features: Features) -> Floats:
    """One row per patient."""
    if isinstance(plugin, Modeller):
        return np.reshape(plugin.predict(state, features), (len(features), -1))
    assert isinstance(plugin, LearnedExtractor)
    block = plugin.transform(state, features)
    _require(block.values.shape == (len(block.owners), len(set(block.names))), "it names each column, and only once")
    _require((np.diff(block.owners) >= 0).all(), "its rows are sorted by patient")
    return block.per_patient(len(features))


def _check_learner(plugin: Learner, features: Features, target: Target) -> None:
    everyone = np.arange(len(features))
    rows, held_out = everyone[everyone % 5 != 2], everyone[everyone % 5 == 2]
    training = Training(FixedSource(features), target, rows, seed=1)
    before = [block.values.tobytes() for block in features.blocks]
    state = plugin.fit(training)
    output = _output(plugin, state, features)
    _require([block.values.tobytes() for block in features.blocks] == before, "it leaves its inputs as they were")
    if isinstance(plugin, Modeller):
        _check_predictions(plugin, output, target)

    def refitted(other: Training) -> Floats:
        return _output(plugin, plugin.fit_many([other])[0], features)

    _require(_same(refitted(training), output), "the same patients and seed give the same fit")
    changed, changed_target = _with_other_values(features, target, held_out)
    _require(
        _same(refitted(Training(FixedSource(changed), changed_target, rows, seed=1)), output),
        "held-out patients' values and labels change nothing that is fitted",
    )
    shuffled = np.random.default_rng(0).permutation(rows)
    _require(
        _same(refitted(Training.of(features.take(shuffled), target.take(shuffled), seed=1)), output),
        "the order of the rows does not matter",
    )
    for some in (held_out[::-1], held_out[:1]):
        _require(
            _same(_output(plugin, state, features.take(some)), output[some], 1e-4),
            "a patient's result does not depend on who else is given",
        )
    if type(plugin).fit_many is not Learner.fit_many:
        other = replace(training, rows=everyone[everyone % 3 != 0], seed=2)
        together = _output(plugin, plugin.fit_many([other, training])[1], features)
        _require(_same(together, output, _ROUNDING), "`fit_many` gives each fold what `fit` would")

    with TemporaryDirectory() as folder:
        save_state(state, Path(folder) / "state")
        loaded = load_state(Path(folder) / "state")
    fresh = type(plugin)(plugin.runtime, **plugin.options.model_dump())
    _require(_same(_output(fresh, loaded, features), output), "its saved state, with its options, is all that it needs")


def _check_several_classes(plugin: Learner, features: Features, target: Target) -> None:
    classifier = isinstance(plugin, Modeller) and plugin.task == "classes"
    try:
        output = _output(plugin, plugin.fit(Training.of(features, target)), features)
    except BctError:
        _require(not classifier, "a classifier takes more than two classes")
        return
    if isinstance(plugin, Modeller) and classifier:
        _check_predictions(plugin, output, target)


def _check_predictions(plugin: Modeller, output: Floats, target: Target) -> None:
    _require(np.isfinite(output).all(), "it predicts for patients with missing values, or with no row in a view")
    if plugin.task == "survival":
        _require(output.shape[1] == 1, "it predicts one risk for each patient")
    else:
        are_probabilities = (output >= 0).all() and np.allclose(output.sum(axis=1), 1, atol=1e-4)
        _require(are_probabilities and output.shape[1] == len(target.classes), "it predicts each class's probability")


def _with_other_values(features: Features, target: Target, patients: Any) -> tuple[Features, Target]:
    random = np.random.default_rng(0)
    blocks = []
    for block in features.blocks:
        theirs = np.isin(block.owners, patients)
        values = block.values.copy()
        values[theirs] = random.integers(0, 2, values[theirs].shape) * [
            1 if n in block.levels else 50 for n in block.names
        ]
        arrays = block.arrays and [255 - one if mine else one for one, mine in zip(block.arrays, theirs, strict=True)]
        blocks.append(replace(block, values=values, arrays=arrays))
    context = {name: values.copy() for name, values in features.context.items()}
    for values in context.values():
        values[patients] = values[0]
    theirs = np.isin(np.arange(len(features)), patients)
    labels = np.where(theirs, (target.values + 1) % len(target.classes), target.values)
    duration = None if target.duration is None else np.where(theirs, 0.5, target.duration)
    return Features(features.patients, tuple(blocks), context), replace(target, values=labels, duration=duration)
