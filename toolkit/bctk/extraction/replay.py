"""Refits learned views on each training set. Their stored values are never read."""

import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from safetensors import SafetensorError

from bctk.arrays import Array, Bools, Ints
from bctk.errors import BctError
from bctk.extraction.workers import Workers
from bctk.plugin.contracts import LearnedExtractor, Section
from bctk.plugin.features import Block, Features
from bctk.plugin.state import State, load_state, save_state
from bctk.plugin.target import Target
from bctk.plugin.training import Training
from bctk.store.hashing import hash_data
from bctk.store.manifest import Inputs, Origin

NOBODY = np.empty(0, dtype=np.intp)
# A quicker fit is redone sooner than it is saved and loaded, and a large one must earn its disk space.
_WORTH_SAVING_S = 0.25
_WORTH_SAVING_BYTES_PER_S = 1e6
_KEPT_BLOCK_BYTES = 2**29


@dataclass(frozen=True, eq=False)
class Step:
    """One learned view's recipe, bound to a cohort."""

    view: str
    origin: Origin
    plugin: LearnedExtractor
    inputs: Inputs
    context: Mapping[str, Array] = field(default_factory=dict)
    target: Target | None = None
    labelled: Bools | None = None
    seed: int = 0


class Replay:
    """A cohort's root views, and the recipes of the learned views built on them, all keyed by `view@N`."""

    def __init__(
        self, patients: Array, roots: Mapping[str, Block], steps: Mapping[str, Step], cache: Path | None = None
    ) -> None:
        self.patients, self.roots, self.steps, self.cache = patients, roots, steps, cache
        self.states: dict[tuple[str, bytes], State] = {}
        self._blocks: OrderedDict[tuple[str, bytes], Block] = OrderedDict()
        self._step_sources: dict[tuple[str, bytes], ReplaySource] = {}
        self._data_hashes: dict[str, str] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"states": dict(self.states), "_blocks": OrderedDict(), "_step_sources": {}}

    def source(self, inputs: Inputs, context: Mapping[str, Array] | None = None) -> "ReplaySource":
        return ReplaySource(self, inputs, context or {})

    def roots_of(self, inputs: Inputs) -> list[str]:
        nested = (self.roots_of(self.steps[label].inputs) if label in self.steps else [label] for label in inputs)
        return list(dict.fromkeys(label for labels in nested for label in labels))

    def covered(self, inputs: Inputs) -> Bools:
        """Who has a row in any root view behind these inputs."""
        covered = np.zeros(len(self.patients), dtype=bool)
        for label in self.roots_of(inputs):
            covered[self.roots[label].owners] = True
        return covered

    def fit(self, inputs: Inputs, training_sets: Sequence[Ints], workers: Workers | None = None) -> None:
        """Fit the learned views among these inputs, and those behind them, on each training set."""
        for label in inputs:
            if label not in self.steps:
                continue
            distinct = {_key(rows): rows for rows in training_sets}
            sets = [rows for key, rows in distinct.items() if (label, key) not in self.states]
            if not sets:
                continue
            step = self.steps[label]
            self.fit(step.inputs, sets, workers)
            sets = [rows for rows in sets if not self._load(label, rows)]
            if workers is None or not sets:
                states = self._fit_sets(label, 1, sets)
            else:
                together = step.plugin.fits_together
                batches = workers.batches(sets) if together else [[rows] for rows in sets]
                threads = workers.jobs if len(batches) == 1 else 1
                fitted = workers.map(partial(self._fit_sets, label, threads), batches, f"Fitting {step.view}")
                states = [state for batch in fitted for state in batch]
            self.states.update({(label, _key(rows)): state for rows, state in zip(sets, states, strict=True)})

    def _fit_sets(self, label: str, threads: int, sets: Sequence[Ints]) -> list[State]:
        if not sets:
            return []
        plugin = self.steps[label].plugin
        start, usual = time.perf_counter(), plugin.runtime
        plugin.runtime = replace(usual, threads=threads)
        try:
            states = plugin.fit_many([self.training(label, rows) for rows in sets])
        finally:
            plugin.runtime = usual
        seconds = (time.perf_counter() - start) / len(sets)
        for rows, state in zip(sets, states, strict=True):
            if seconds > _WORTH_SAVING_S + _array_bytes(state) / _WORTH_SAVING_BYTES_PER_S:
                self._save(label, rows, state)
        return states

    def training(self, label: str, rows: Ints) -> Training:
        """What one step learns from: those of these patients who have its inputs and its target."""
        step = self.steps[label]
        usable = self.covered(step.inputs) if step.labelled is None else self.covered(step.inputs) & step.labelled
        usable_rows, others = rows[usable[rows]], rows[~usable[rows]]
        if len(usable_rows) < 2 or (step.target and len(np.unique(step.target.values[usable_rows])) < 2):
            raise BctError(
                f"{step.view} cannot be fitted: a training fold has only {len(usable_rows)} patients with its "
                "inputs and target, or only one class among them. Use fewer folds, or leave the view out."
            )
        # Views further up still learn from the others, so that all steps of one fold see the same ones.
        others = others if self.steps.keys() & step.inputs.keys() else NOBODY
        source = self._step_sources.setdefault(
            (label, _key(others)), ReplaySource(self, step.inputs, step.context, others)
        )
        return Training(source, step.target, usable_rows, step.seed)

    def describe(self, label: str) -> Sequence[Section]:
        """What a step has to show about its fit on the whole cohort."""
        everyone = np.arange(len(self.patients))
        training = self.training(label, everyone)
        features = training.cohort if len(training.rows) == len(everyone) else training.features
        target = training.target if training.supervised else None
        return self.steps[label].plugin.describe(self.state(label, everyone), features, target)

    def state(self, label: str, rows: Ints) -> State:
        self.fit({label: None}, [rows])
        return self.states[label, _key(rows)]

    def set_state(self, label: str, state: State) -> None:
        """Use a saved model's state; ask for it with the training set `NOBODY`."""
        self.states[label, _key(NOBODY)] = state

    def block(self, label: str, rows: Ints) -> Block:
        """A learned view for the whole cohort, fitted on these patients."""
        key = (label, _key(rows))
        if key not in self._blocks:
            step = self.steps[label]
            inputs = self._step_sources.setdefault((label, b""), self.source(step.inputs, step.context))
            block = step.plugin.transform(self.state(label, rows), inputs.cohort(rows))
            while sum(kept.values.nbytes for kept in self._blocks.values()) > _KEPT_BLOCK_BYTES:
                self._blocks.popitem(last=False)
            self._blocks[key] = _only_owners(replace(block, view=step.view), self.covered(step.inputs))
        self._blocks.move_to_end(key)
        return self._blocks[key]

    def _folder(self, label: str, rows: Ints) -> Path | None:
        return self.cache and self.cache / "fits" / hash_data([self._data_hash(label), np.sort(rows)])[:32]

    def _data_hash(self, label: str) -> str:
        if label not in self._data_hashes:
            if step := self.steps.get(label):
                target = step.target and [step.target.values, step.target.classes, step.target.duration, step.labelled]
                inputs = [[self._data_hash(source), names] for source, names in step.inputs.items()]
                about = [step.origin.identity, step.origin.packages, step.plugin.runtime.device, step.seed]
                parts = [self.patients, about, inputs, target, dict(step.context)]
            else:
                block = self.roots[label]
                parts = [block.view, block.values, block.names, block.owners, dict(block.levels), block.arrays]
            self._data_hashes[label] = hash_data(parts)
        return self._data_hashes[label]

    def _load(self, label: str, rows: Ints) -> bool:
        # Looking costs a pass over the data, so look only where something was ever saved.
        if self.cache and (self.cache / "fits").exists() and (folder := self._folder(label, rows)):
            with suppress(OSError, ValueError, SafetensorError):
                self.states[label, _key(rows)] = load_state(folder)
                return True
        return False

    def _save(self, label: str, rows: Ints, state: State) -> None:
        if folder := self._folder(label, rows):
            # The cache is a convenience: another process may have won the race, or a worker may not see it.
            with suppress(OSError):
                folder.parent.mkdir(parents=True, exist_ok=True)
                with TemporaryDirectory(dir=folder.parent) as temporary:
                    save_state(state, Path(temporary) / "state")
                    (Path(temporary) / "state").rename(folder)


@dataclass(frozen=True, eq=False)
class ReplaySource:
    """The `Source` of one model's or step's inputs."""

    replay: Replay
    inputs: Inputs
    context: Mapping[str, Array]
    also_trained_on: Ints = field(default_factory=lambda: NOBODY)

    @property
    def patients(self) -> Array:
        return self.replay.patients

    def prepare(self, training_sets: Sequence[Ints]) -> None:
        self.replay.fit(self.inputs, [np.union1d(rows, self.also_trained_on) for rows in training_sets])

    def cohort(self, training_set: Ints) -> Features:
        if len(self._roots) == len(self.inputs):
            return self._fixed
        rows = np.union1d(training_set, self.also_trained_on)
        blocks = (
            self._roots[label] if label in self._roots else self.replay.block(label, rows) for label in self.inputs
        )
        return Features(self.patients, tuple(blocks), self.context)

    @cached_property
    def _fixed(self) -> Features:
        return Features(self.patients, tuple(self._roots.values()), self.context)

    @cached_property
    def _roots(self) -> dict[str, Block]:
        roots = self.replay.roots
        return {label: select_names(roots[label], names) for label, names in self.inputs.items() if label in roots}


def select_names(block: Block, names: Sequence[str] | None) -> Block:
    """Those of these columns that the block has; None is all."""
    wanted = set(block.names if names is None else names)
    columns = [column for column, name in enumerate(block.names) if name in wanted]
    return block if len(columns) == len(block.names) else block.select(columns)


def _only_owners(block: Block, covered: Bools) -> Block:
    """A patient without a view's inputs has no row in it, whatever a plugin imputed for her."""
    if covered[block.owners].all():
        return block
    kept = block.take(np.flatnonzero(covered))
    return replace(kept, owners=np.flatnonzero(covered)[kept.owners])


def _array_bytes(state: Any) -> int:
    if isinstance(state, dict | list | tuple):
        return sum(map(_array_bytes, state.values() if isinstance(state, dict) else state))
    return int(getattr(state, "nbytes", 0))


def _key(rows: Ints) -> bytes:
    return np.sort(rows).astype(np.int32).tobytes()
