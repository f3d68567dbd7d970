"""What the neural modellers of tables share: nodes in, an ensemble trained as a stack, calibrated odds out."""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, model_validator
from scipy import optimize, special
from torch import Tensor

from bctk.arrays import Array, Floats, Ints
from bctk.neural.device import running_on
from bctk.neural.nodes import Numbers, encode_nodes, fit_nodes, node_gains
from bctk.neural.stack import Member, Schedule, Tensors, stacked, train, whole_batch
from bctk.plugin import Features, Modeller, Options, Runtime, State, Training, inner_folds
from bctk.plugin.folds import assign_folds
from bctk.plugin.weights import ClassWeights, class_weights
from bctk.readers.columns import Modality

if TYPE_CHECKING:
    import optuna

_EPOCHS, _MIN_STEPS = 30, 200
_AVERAGING = 0.1
_MIN_FOLDS = 5
_PREDICTED_AT_ONCE = 1024
_SLOPE_PRIOR = 2.0


class NetworkOptions(Options):
    """The options that every network on nodes has."""

    paper: ClassVar[dict[str, Any]] = {
        "networks": 1,
        "early_stopping": False,
        "epochs": 35,
        "batch_size": 50,
        "learning_rate": 0.01,
        "weight_decay": 0.0,
        "class_weights": "none",
        "focus": 0.0,
        "numbers": "bins",
    }

    preset: Literal["default", "paper"] = "default"
    """`paper` takes the patient-graph paper's settings for every option that is not given."""
    networks: int = Field(5, ge=1, le=100)
    """Networks whose log-odds are averaged, each with its own seed and validation patients."""
    early_stopping: bool = True
    """Each network holds back a share of its training patients, to stop on and to calibrate with."""
    epochs: int | None = Field(None, ge=1, le=10_000)
    """The most passes over the training patients. By default 30, or 200 batches if that is more."""
    batch_size: int = Field(64, ge=2, le=65_536)
    """Patients in each step."""
    learning_rate: float = Field(0.01, gt=0, le=1)
    """AdamW's step size."""
    weight_decay: float = Field(0.3, ge=0, le=10)
    """AdamW's decoupled weight decay."""
    class_weights: ClassWeights = "sqrt"
    """Weigh rare classes up in the loss. Probabilities are put back to the real prevalence."""
    max_nodes: int = Field(16, ge=1, le=256)
    """A view with more columns of one modality gets a summary node, and nodes for up to this many of them."""
    focus: float = Field(0.25, ge=0, le=1)
    """Each node's input is scaled by this power of its association with the label; 0 treats all nodes alike."""
    numbers: Numbers = "ranks"
    """Code a number as the normal score of its rank, or as one of five quantile bins."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {**cls.paper, **given} if given.get("preset") == "paper" else given


@dataclass(frozen=True, eq=False)
class Inputs:
    """Some patients as one network reads them."""

    values: Floats
    """Patients × slots × ..., the batch's `values`."""
    origins: Ints
    """Each slot's position among the network's nodes, or -1. The batch's `gain` is by slot."""
    constants: dict[str, Array] = field(default_factory=dict)

    def with_gains(self, gains: Floats) -> "Inputs":
        return replace(self, constants={**self.constants, "gain": np.append(gains, 1)[self.origins]})


class NodeClassifier(Modeller):
    """A subclass gives the network: `inputs`, `build` and `logits`."""

    options: NetworkOptions
    fits_together = True
    packages: ClassVar[tuple[str, ...]] = ("torch",)

    @abstractmethod
    def inputs(self, nodes: Sequence[Floats], modalities: Sequence[Modality]) -> Inputs:
        """Arrange the output of `encode_nodes` for the network."""

    @abstractmethod
    def build(self, inputs: Inputs, n_classes: int, random: np.random.Generator) -> Member:
        """An untrained network's weights, dropout and size; its samples and seed are filled in afterwards."""

    @abstractmethod
    def logits(self, weights: Tensors, batch: Tensors) -> Tensor:
        """Models × patients × classes: what the features add to the log of each class's prevalence."""

    def finish(self, member: Member, weights: dict[str, Floats]) -> dict[str, Floats]:
        """The weights to keep, with anything else that is read off the training samples."""
        return weights

    def fit(self, training: Training) -> State:
        return self.fit_many([training])[0]

    def fit_many(self, trainings: Sequence[Training]) -> list[State]:
        states, validated = self._train(trainings, self.options.networks)
        if not self.options.early_stopping:
            return states
        # A learned view has seen the validation patients' labels, so they would flatter the networks.
        # Such a fit is calibrated on inner folds instead, in which the view is learned again.
        refitted = [
            (index, fold)
            for index, folds in enumerate(inner_folds(trainings))
            for fold in folds
            if len(fold.training.rows) > _MIN_FOLDS and fold.training.cohort is not trainings[index].cohort
        ]
        for index, _ in refitted:
            validated[index] = []
        inner_states, _ = self._train([fold.training for _, fold in refitted], 1)
        for (index, fold), state in zip(refitted, inner_states, strict=True):
            logits = self._ensemble_logits(state, encode_nodes(state["coding"], fold.features))
            validated[index].append((logits, fold.target.values))
        for state, pairs in zip(states, validated, strict=True):
            if pairs:
                state["slope"] = _calibration_slope(state["log_prior"], *map(np.concatenate, zip(*pairs, strict=True)))
        return states

    def predict(self, state: State, features: Features) -> Floats:
        return np.exp(self.log_probabilities(state, encode_nodes(state["coding"], features)))

    def log_probabilities(self, state: State, encoded: Sequence[Floats]) -> Floats:
        """Patients × classes, from the output of `encode_nodes`."""
        odds = state["log_prior"] + state["slope"] * self._ensemble_logits(state, encoded)
        logs: Floats = special.log_softmax(odds, axis=1)
        return logs

    def suggest(self, trial: "optuna.Trial") -> dict[str, Any]:
        return {
            "learning_rate": trial.suggest_float("learning_rate", 1e-3, 3e-2, log=True),
            "weight_decay": trial.suggest_float("weight_decay", 0.01, 3, log=True),
        }

    def training_method(self) -> str:
        """The part of `method` that is the same for every network."""
        options = self.options
        optimiser = f"AdamW (learning rate {options.learning_rate:g}, batches of {options.batch_size})"
        if options.networks > 1:
            text = f"The log-odds of {options.networks} networks were averaged, each trained with {optimiser}"
        else:
            text = f"It was trained with {optimiser}"
        if options.class_weights != "none":
            text += f" and {options.class_weights} class weights"
        if options.early_stopping:
            return f"{text}, with early stopping and temperature scaling on held-back training patients."
        return f"{text} for {'at least 30' if options.epochs is None else options.epochs} epochs."

    def arrange(self, state: State, encoded: Sequence[Floats]) -> list[Inputs]:
        """The output of `encode_nodes` as each of the state's networks reads it."""
        nodes, networks = state["coding"]["nodes"], state["networks"]
        arranged = {
            own: self.inputs([encoded[i] for i in own], [nodes[i]["modality"] for i in own])
            for own in {tuple(network["nodes"]) for network in networks}
        }
        return [arranged[tuple(network["nodes"])].with_gains(network["gains"]) for network in networks]

    def _train(
        self, trainings: Sequence[Training], n_networks: int
    ) -> tuple[list[State], list[list[tuple[Floats, Ints]]]]:
        """Each training's uncalibrated state, and its networks' logits and labels on their validation patients."""
        options = self.options
        states: list[State] = []
        validated: list[list[tuple[Floats, Ints]]] = [[] for _ in trainings]
        waiting: deque[tuple[int, State]] = deque()

        def members() -> Iterator[Member]:
            for index, training in enumerate(trainings):
                state, own = self._prepare(training, n_networks)
                states.append(state)
                waiting.extend((index, network) for network in state["networks"])
                yield from own

        schedule = Schedule(
            options.epochs or _EPOCHS,
            options.batch_size,
            options.learning_rate,
            options.weight_decay,
            min_steps=1 if options.epochs else _MIN_STEPS,
            averaging=_AVERAGING if options.early_stopping else 0,
        )
        for member, weights in train(members(), self._loss, schedule, self.runtime):
            index, network = waiting.popleft()
            network["weights"] = self.finish(member, weights)
            if held := member.validation:
                logits = self._mean_logits([network], [held["values"]], [member.constants])
                validated[index].append((logits, held["label"]))
        return states, validated

    def _prepare(self, training: Training, n_networks: int) -> tuple[State, list[Member]]:
        options, features, target = self.options, training.features, training.target
        labels = target.values.astype(np.int64)
        folds = assign_folds(features.patients, labels, max(n_networks, _MIN_FOLDS), training.seed)
        stops = options.early_stopping and len(features) >= _MIN_FOLDS
        held_back = [(folds == fold) & stops for fold in np.resize(np.unique(folds), n_networks)]
        subsets = [np.flatnonzero(~held) for held in held_back]

        coding, chosen = fit_nodes(features, labels, subsets, options.max_nodes, options.numbers)
        encoded = encode_nodes(coding, features)
        gains = node_gains(encoded, labels, subsets, chosen, options.focus)
        # A class that these patients lack gets half a patient: unlikely, but not impossible.
        counts = np.maximum(target.counts, 0.5)
        state: State = {
            "coding": coding,
            "log_prior": np.log(counts / counts.sum()),
            "slope": 1.0,
            "networks": [{"nodes": own, "gains": gain} for own, gain in zip(chosen, gains, strict=True)],
        }
        weights = class_weights(target.counts, options.class_weights)
        # Weights only shift the prior that the loss starts from, so predicting from the real one undoes them.
        offset = state["log_prior"] + np.log(weights)

        members = []
        for k, inputs in enumerate(self.arrange(state, encoded)):
            random = np.random.default_rng([training.seed, k])
            samples = {"values": inputs.values, "label": labels, "weight": weights[labels]}
            members.append(
                replace(
                    self.build(inputs, len(counts), random),
                    samples={name: array[subsets[k]] for name, array in samples.items()},
                    validation={name: array[held_back[k]] for name, array in samples.items()} if stops else None,
                    constants={**inputs.constants, "offset": offset},
                    seed=int(random.integers(2**63)),
                )
            )
        return state, members

    def _loss(self, weights: Tensors, batch: Tensors) -> Tensor:
        log_p = (self.logits(weights, batch) + batch["offset"].unsqueeze(1)).mT.log_softmax(dim=1)
        return -log_p.gather(1, batch["label"].unsqueeze(1)).squeeze(1) * batch["weight"]

    def _ensemble_logits(self, state: State, encoded: Sequence[Floats]) -> Floats:
        inputs = self.arrange(state, encoded)
        return self._mean_logits(state["networks"], [one.values for one in inputs], [one.constants for one in inputs])

    def _mean_logits(
        self, networks: Sequence[State], values: Sequence[Floats], constants: Sequence[Mapping[str, Array]]
    ) -> Floats:
        """Patients × classes. Prediction is too little work for a GPU, so it is the same on every machine."""
        weights, fixed = stacked([network["weights"] for network in networks]), stacked(constants)
        parts = []
        with running_on(Runtime("cpu")), torch.no_grad():
            for start in range(0, len(values[0]), _PREDICTED_AT_ONCE):
                batch = whole_batch([{"values": one[start : start + _PREDICTED_AT_ONCE]} for one in values])
                parts.append(self.logits(weights, {**fixed, **batch}).double().mean(dim=0).numpy())
        return np.concatenate(parts)


def _calibration_slope(log_prior: Floats, logits: Floats, labels: Ints) -> float:
    """The inverse temperature of the evidence. It is positive, and near 1 when patients are too few to tell."""

    def loss(log_slope: float) -> float:
        log_p = special.log_softmax(log_prior + np.exp(log_slope) * logits, axis=1)
        return float(log_slope**2 / (2 * _SLOPE_PRIOR**2) - log_p[np.arange(len(labels)), labels].sum())

    return float(np.exp(optimize.minimize_scalar(loss, bounds=(-5, np.log(2)), method="bounded").x))
