"""Trains many small networks as one, with a leading axis of models on every tensor.

Models in a stack share nothing. Each brings its own weights, samples and seed; arrays that differ in shape
are padded with zeros at the end of each axis, and padded weights stay zero.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import TypeAlias

import numpy as np
import psutil
import torch
from torch import Tensor

from bctk.arrays import Array, Floats
from bctk.errors import BctError
from bctk.neural.device import choose_device, replayed, running_on
from bctk.plugin.contracts import Runtime

Tensors: TypeAlias = dict[str, Tensor]
Loss: TypeAlias = Callable[[Tensors, Tensors], Tensor]
"""From stacked weights and a batch to models × samples losses.

The batch holds the members' samples (models × samples × ...), their constants, `real` (0 for a sample that
is padding) and, in training only, their dropout masks.
"""

# Each sample of each batch draws one of this many ready masks, so that a step needs no random generator.
_MASKS = 1024
# Past this, a CPU thread's widest tensors leave its cache and a larger stack is slower.
_CACHED_FLOATS = 350_000
_STACKS_PER_THREAD = 8


@dataclass(frozen=True, eq=False)
class Member:
    """One model of a stack. All members of a call use the same names."""

    weights: Mapping[str, Floats]
    """Where training starts."""
    samples: Mapping[str, Array] = field(default_factory=dict)
    """Inputs and targets, with samples on the first axis."""
    seed: int = 0
    constants: Mapping[str, Array] = field(default_factory=dict)
    validation: Mapping[str, Array] | None = None
    """Samples on which to stop: the weights with the lowest loss on them are kept."""
    dropout: Mapping[str, tuple[int, float]] = field(default_factory=dict)
    """Masks of 0 and 1 to put in each batch: their width, and the share of zeros."""
    activations: int = 64
    """Floats per sample in the widest layer, by which stacks are sized."""

    @property
    def n_samples(self) -> int:
        return _length(self.samples)


@dataclass(frozen=True)
class Schedule:
    """AdamW at a constant rate, on a stream of shuffled passes over each member's samples."""

    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.0
    min_steps: int = 1
    averaging: float = 0.0
    """The share of the run over which a moving average of the weights is taken; 0 keeps the latest."""
    patience: float = 0.25
    """The share of the run that a member with validation samples waits for a lower loss."""

    def steps(self, member: Member) -> int:
        return max(math.ceil(self.epochs * member.n_samples / self.batch_size), self.min_steps)


def train(
    members: Iterable[Member], loss: Loss, schedule: Schedule, runtime: Runtime
) -> Iterator[tuple[Member, dict[str, Floats]]]:
    """Each member with its trained weights, in order. Members are drawn a few stacks at a time.

    On a CPU each thread trains whole stacks: operations this small gain little from being shared, threads that
    wait for each other crawl on a busy machine, and this way the number of threads cannot change a result.
    """
    device = choose_device(runtime.device)
    threads = max(runtime.threads, 1) if device.type == "cpu" else 1
    at_once = _STACKS_PER_THREAD * threads if threads > 1 else 1
    stacks = _stacks(members, schedule, device, _free_bytes(device) / 4 / at_once)
    fit = partial(_train_or_split, loss=loss, schedule=schedule, device=device)
    while drawn := list(islice(stacks, at_once)):
        with running_on(replace(runtime, threads=1)), torch.enable_grad():
            if len(drawn) == 1:
                trained = [fit(drawn[0])]
            else:
                with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
                    trained = list(pool.map(fit, drawn))
        yield from zip(chain(*drawn), chain(*trained), strict=True)


def _corner(model: int, array: Array) -> tuple[int | slice, ...]:
    """Where one model's array lies in a padded stack."""
    return model, *(slice(size) for size in array.shape)


def stacked(arrays: Sequence[Mapping[str, Array]], device: torch.device | str = "cpu") -> Tensors:
    """Each name's arrays on a new first axis, padded with zeros. Floats become float32."""
    tensors = {}
    for name, first in arrays[0].items():
        shape = map(max, zip(*(one[name].shape for one in arrays), strict=True))
        padded = np.zeros((len(arrays), *shape), np.float32 if first.dtype.kind == "f" else first.dtype)
        for model, one in enumerate(arrays):
            padded[_corner(model, one[name])] = one[name]
        tensors[name] = torch.from_numpy(padded).to(device)
    return tensors


def whole_batch(samples: Sequence[Mapping[str, Array]], device: torch.device | str = "cpu") -> Tensors:
    """All of each model's samples as one batch."""
    return stacked([{**one, "real": np.ones(_length(one), np.float32)} for one in samples], device)


def _length(samples: Mapping[str, Array]) -> int:
    return len(next(iter(samples.values())))


def _free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return int(psutil.virtual_memory().available)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return min(torch.cuda.mem_get_info(device)[0] + cached, _free_bytes(torch.device("cpu")))


def _stacks(
    members: Iterable[Member], schedule: Schedule, device: torch.device, memory: float
) -> Iterator[list[Member]]:
    """Runs of members that fit in this many bytes and, on a CPU, in a core's cache."""
    cache = _CACHED_FLOATS if device.type == "cpu" else math.inf
    stack: list[Member] = []
    held = busy = 0
    for member in members:
        n_weights = sum(array.size for array in member.weights.values())
        widest = max(schedule.batch_size, _length(member.validation) if member.validation else 0)
        floats = 10 * n_weights + 12 * widest * member.activations + 4 * schedule.steps(member) * schedule.batch_size
        size = 4 * floats + 2 * sum(array.nbytes for array in member.samples.values())
        held, busy = max(held, size), max(busy, n_weights, schedule.batch_size * member.activations)
        if stack and ((len(stack) + 1) * held > memory or (len(stack) + 1) * busy > cache):
            yield stack
            stack = []
        stack.append(member)
    if stack:
        yield stack


def _train_or_split(
    members: Sequence[Member], loss: Loss, schedule: Schedule, device: torch.device
) -> list[dict[str, Floats]]:
    try:
        return _Stack(members, loss, schedule, device).run()
    except (torch.OutOfMemoryError, MemoryError):
        if len(members) == 1:
            raise BctError(
                f"One model does not fit in the memory of {device}. Lower --batch-size, or use another --device."
            ) from None
    # Outside the handler, whose traceback keeps the failed stack's tensors alive.
    half = len(members) // 2
    return [one for part in (members[:half], members[half:]) for one in _train_or_split(part, loss, schedule, device)]


class _Stack:
    """The tensors of one stack in training. Each model's weights are one row of a matrix."""

    def __init__(self, members: Sequence[Member], loss: Loss, schedule: Schedule, device: torch.device) -> None:
        self.members, self.loss, self.schedule, self.device = members, loss, schedule, device
        start = stacked([member.weights for member in members], device)
        self.shapes = {name: tensor.shape for name, tensor in start.items()}
        self.weights = _flatten(start.values())
        self.average = self.weights.clone()
        ones = [{name: np.ones_like(array) for name, array in member.weights.items()} for member in members]
        trainable = _flatten(stacked(ones, device).values())
        self.trainable = None if trainable.all() else trainable
        self.optimiser = torch.optim.AdamW(
            [self.weights],
            schedule.learning_rate,
            weight_decay=schedule.weight_decay,
            fused=True,
            capturable=device.type == "cuda",
        )

        self.steps = np.array([schedule.steps(member) for member in members])
        spans = np.maximum(self.steps * schedule.averaging, 1)
        self.rates = torch.tensor(1 / spans[:, None], dtype=torch.float32, device=device)
        self.constants = stacked([member.constants for member in members], device)
        self.real = torch.ones(len(members), schedule.batch_size, device=device)

        draws, masks = zip(*(self._draw(member) for member in members), strict=True)
        samples = stacked([member.samples for member in members], device)
        self.tables = [
            {name: tensor.flatten(0, 1) for name, tensor in table.items()}
            for table in (samples, stacked(masks, device))
        ]
        lengths = torch.tensor([max(member.n_samples for member in members), _MASKS])
        offsets = (lengths[:, None] * torch.arange(len(members)))[..., None].int().to(device)
        # Steps × (sample, mask) × models × batch, as rows of the tables.
        self.draws = stacked(draws, device)["rows"].permute(2, 1, 0, 3) + offsets
        self.drawn = self.draws[0].contiguous().clone()

    def _draw(self, member: Member) -> tuple[dict[str, Array], dict[str, Array]]:
        """A member's every batch and its masks, from its seed alone, so that they are the same on any device."""
        random = np.random.default_rng(member.seed)
        shape = self.schedule.steps(member), self.schedule.batch_size
        n_drawn = math.prod(shape)
        passes = np.tile(np.arange(member.n_samples, dtype=np.int32), (math.ceil(n_drawn / member.n_samples), 1))
        order = random.permuted(passes, axis=1).ravel()[:n_drawn].reshape(shape)
        masks = {
            name: (random.random((_MASKS, width), np.float32) >= rate).astype(np.float32)
            for name, (width, rate) in member.dropout.items()
        }
        return {"rows": np.stack([order, random.integers(_MASKS, size=shape, dtype=np.int32)])}, masks

    def _named(self, flat: Tensor) -> Tensors:
        parts = flat.split([shape[1:].numel() for shape in self.shapes.values()], dim=1)
        return {name: part.view(shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)}

    def _step(self) -> None:
        batch = {**self.constants, "real": self.real}
        for rows, table in zip(self.drawn, self.tables, strict=True):
            for name, tensor in table.items():
                batch[name] = tensor.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        weights = {name: tensor.detach().requires_grad_() for name, tensor in self._named(self.weights).items()}
        total = self.loss(weights, batch).sum() / self.schedule.batch_size
        gradient = _flatten(torch.autograd.grad(total, list(weights.values())))
        self.weights.grad = gradient if self.trainable is None else gradient.mul_(self.trainable)
        self.optimiser.step()
        self.average.lerp_(self.weights, self.rates)

    def run(self) -> list[dict[str, Floats]]:
        validated = np.array([member.validation is not None for member in self.members])
        if validated.any():
            held = [
                member.validation or {name: array[:0] for name, array in member.samples.items()}
                for member in self.members
            ]
            validation = whole_batch(held, self.device)
        # 16 to 32 checks a run, at powers of two so that members of like size are checked together.
        intervals = 2 ** np.log2(np.maximum(self.steps / 16, 1)).astype(int)
        lowest = np.full(len(self.members), np.inf)
        last_steps = self.steps.copy()
        kept = torch.full_like(self.weights, math.nan)
        step = replayed(self._step, self.device)

        for done, rows in enumerate(self.draws, start=1):
            self.drawn.copy_(rows)
            step()
            due = (done <= last_steps) & ((done == self.steps) | (validated & (done % intervals == 0)))
            if (due & validated).any():
                losses = self._validate(validation)
                due &= ~validated | (losses < lowest)
                lowest[due] = losses[due]
                patient_until = done + np.ceil(self.steps * self.schedule.patience).astype(int)
                last_steps[due] = np.minimum(self.steps, patient_until)[due]
            if due.any():
                kept = torch.where(torch.from_numpy(due[:, None]).to(self.device), self.average, kept)
            if done >= last_steps.max():
                break

        if not kept.isfinite().all():
            raise BctError(f"Training diverged at --learning-rate {self.schedule.learning_rate:g}. Lower it.")
        arrays = {name: tensor.numpy() for name, tensor in self._named(kept.cpu()).items()}
        return [
            {name: arrays[name][_corner(model, start)].copy() for name, start in member.weights.items()}
            for model, member in enumerate(self.members)
        ]

    @torch.no_grad()
    def _validate(self, validation: Tensors) -> Floats:
        losses = self.loss(self._named(self.average), {**self.constants, **validation})
        return losses.where(validation["real"] > 0, 0).sum(dim=1).cpu().numpy()


def _flatten(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(len(tensor), -1) for tensor in tensors], dim=1)
