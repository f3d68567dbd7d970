"""The `variant-ae` extractor, after "Patient Graph Deep Learning to Predict Breast Cancer Molecular Subtype"."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field, FilePath, model_validator

from bctk.arrays import Array, Bools, Floats
from bctk.errors import some_of
from bctk.neural.device import choose_device, running_on
from bctk.neural.stack import Member, Schedule, train
from bctk.neural.summary import principal_axes, variable_columns
from bctk.plugin import BctError, Block, Features, LearnedExtractor, Options, Runtime, Section, State, Target, Training
from bctk.plugin.recurrent import recurrent_genes
from bctk.readers.gene_sets import read_gene_list
from bctk_plugins.variant_ae.inputs import model_inputs, mutation_table, variant_shares
from bctk_plugins.variant_ae.network import embed, expression_loss, pca_weights, random_weights, variant_loss
from bctk_plugins.variant_ae.pretraining import cached_weights, outside_patients

_PAPER = {"epochs": 4000, "pretrain_epochs": 4000, "learning_rate": 1e-5, "early_stopping": False}
_VARIANT_GENES, _EXPRESSION_GENES = 158, 1000
_EPOCHS, _MIN_STEPS = 30, 600
_HELD_BACK_EVERY = 10


class VariantOptions(Options):
    preset: Literal["default", "paper"] = "default"
    """`paper` trains for 4,000 epochs at a learning rate of 0.00001, unless those options are given."""
    genes: tuple[FilePath, ...] = ()
    """Gene lists or cBioPortal panel files; the genes that are in all of them are used."""
    gene_share: float = Field(0.01, ge=0, le=1)
    """Without --genes, use the genes mutated in at least this share of the training (or pretraining) patients."""
    max_genes: int | None = Field(None, ge=2, le=100_000)
    """Without --genes, use no more than this many: by default 158 mutated genes, or the 1,000 most variable."""
    pretrain: FilePath | None = None
    """A MAF to learn from first, such as a pan-cancer one. Patients of the cohort are left out of it."""
    pretrain_epochs: int = Field(60, ge=1, le=100_000)
    """The most passes over the pretraining patients."""
    layers: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field((64, 32, 16), min_length=1)
    """The encoder's widths, of which the last is the embedding's. The decoder mirrors them."""
    epochs: int | None = Field(None, ge=0, le=100_000)
    """The most passes over the training patients: by default 30, or 600 batches if more. 0 keeps pretrained weights."""
    early_stopping: bool = True
    """Hold back a tenth of the patients, and keep the weights that reconstruct them best."""
    batch_size: int = Field(64, ge=1, le=65_536)
    """Patients in each step."""
    learning_rate: float | None = Field(None, gt=0, le=1)
    """Adam's step size: by default 0.005 for variants and 0.001 for expression."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {**_PAPER, **given} if given.get("preset") == "paper" else given

    @model_validator(mode="after")
    def _something_is_trained(self) -> "VariantOptions":
        if self.epochs == 0 and self.pretrain is None:
            raise ValueError("--epochs 0 would leave random weights; add --pretrain, or raise it")
        return self


class VariantAutoencoder(LearnedExtractor):
    """An autoencoder's embedding of each patient's variants or expression.

    Of a mutation view it reconstructs the shares of a patient's non-silent variants over a gene panel, through
    a softmax. Of any other view it reconstructs the standardised values. It never reads the target.
    """

    options: VariantOptions
    fits_together = True
    packages = ("torch",)

    def fit(self, training: Training) -> State:
        return self.fit_many([training])[0]

    def fit_many(self, trainings: Sequence[Training]) -> list[State]:
        if not trainings:
            return []
        variants = mutation_table(trainings[0].features) is not None
        if self.options.pretrain and not variants:
            raise BctError("--pretrain takes a MAF, so --features must be a mutation view. Leave it out for others.")
        panel = self._panel()
        sources = {id(training.source): training.source for training in trainings}
        pretrained = {key: self._pretrain(panel, source.patients) for key, source in sources.items()}
        states: list[State] = []

        def members() -> Iterator[Member]:
            for training in trainings:
                features, start = training.features, pretrained[id(training.source)]
                states.append({**(start or self._choose_inputs(features, panel)), "seed": training.seed})
                values = model_inputs(states[-1], features)
                yield self._member(values, training.seed, start.get("weights"), variants=variants)

        if self.options.epochs == 0:
            return [{**pretrained[id(training.source)], "seed": training.seed} for training in trainings]
        trained = self._train(members(), self.options.epochs, variants=variants)
        return [{**state, "weights": weights} for state, weights in zip(states, trained, strict=True)]

    def transform(self, state: State, features: Features) -> Block:
        values = model_inputs(state, features)
        embedding, _ = self._embed(state, values)
        known = np.flatnonzero(~np.isnan(values).all(axis=1))
        names = tuple(f"embedding_{unit + 1}" for unit in range(embedding.shape[1]))
        modalities = (features.blocks[0].modalities[0],) * len(names)
        return Block("variant_ae", embedding[known], names, modalities, known, "embedding")

    def needed(self, state: State) -> Sequence[str] | None:
        return state.get("columns")

    def describe(self, state: State, features: Features, target: Target | None) -> Sequence[Section]:
        variants = "genes" in state
        values = model_inputs(state, features.take(np.argsort(features.patients)))
        usable = _usable(values, variants=variants)
        text = f"{values.shape[1]:,} inputs became {self.options.layers[-1]} values."
        if variants:
            blank = (~usable & ~np.isnan(values[:, 0])).sum()
            text += f" {blank:,} sequenced patients have no variant on the panel, and share one embedding."
        if "pretraining" in state:
            text += " It was pretrained on {:,} samples, after {:,} patients of this cohort were left out.".format(
                *state["pretraining"]
            )
        values = values[usable]
        held = self._held_back(len(values), state["seed"])
        if not held.any():
            return [Section("Autoencoder", text)]
        mean = np.nan_to_num(values[~held]).mean(axis=0)
        axes = principal_axes(np.nan_to_num(values[~held]) - mean, self.options.layers[-1])
        rebuilt = {
            "Autoencoder": self._embed(state, values[held])[1],
            "PCA of the same width": (np.nan_to_num(values[held]) - mean) @ axes @ axes.T + mean,
            "The training mean": mean,
        }
        errors = [(name, np.nanmean((guess - values[held]) ** 2)) for name, guess in rebuilt.items()]
        caption = f"Reconstruction of the {held.sum():,} patients held back for early stopping"
        return [Section("Autoencoder", text, {caption: pd.DataFrame(errors, columns=["model", "mean squared error"])})]

    def method(self) -> str:
        options = self.options
        pretrained = ", pretrained on an outside mutation file without this cohort's patients" * bool(options.pretrain)
        return (
            f"An autoencoder with encoder layers of {', '.join(map(str, options.layers))} units and a mirrored "
            f"decoder{pretrained}{',' if pretrained else ''} embedded each patient's shares of variants by gene "
            "(or, for other inputs, standardised values)."
        )

    def _panel(self) -> list[str]:
        lists = [{gene.upper() for gene in read_gene_list(path)} for path in self.options.genes]
        panel = sorted(set.intersection(*lists)) if lists else []
        if lists and len(panel) < 2:
            raise BctError(f"--genes leaves {len(panel)} genes that are in every file. Give panels that overlap.")
        return panel

    def _choose_inputs(self, features: Features, panel: list[str]) -> State:
        if (counts := mutation_table(features)) is not None:
            return {"genes": self._genes(counts, panel)}
        table = features.table
        if panel:
            listed = set(panel)
            table = table.select([i for i, name in enumerate(table.names) if name.partition(":")[2].upper() in listed])
        table, encoding = variable_columns(table, len(panel) or self.options.max_genes or _EXPRESSION_GENES)
        if not encoding["names"]:
            which = f"of --genes ({some_of(panel)}) is in the view and" if panel else "of the view"
            raise BctError(f"No column {which} varies among the training patients. Check --features and --genes.")
        return {"columns": list(table.names), "encoding": encoding}

    def _genes(self, counts: Block, panel: list[str]) -> list[str]:
        genes = panel or recurrent_genes(counts, self.options.gene_share, self.options.max_genes or _VARIANT_GENES)
        if len(genes) < 2:
            raise BctError(
                f"{counts.view} has {len(genes)} recurrently mutated genes. Lower --gene-share, or give --genes."
            )
        return sorted({gene.upper() for gene in genes})

    def _pretrain(self, panel: list[str], cohort: Array) -> State:
        options = self.options
        if options.pretrain is None:
            return {}
        counts, shared = outside_patients(options.pretrain, cohort)
        if len(counts.values) < _HELD_BACK_EVERY:
            raise BctError(
                f"{options.pretrain.name} has only {len(counts.values)} samples from outside the cohort, whose "
                f"{shared:,} patients in it may not be pretrained on. Give --pretrain another study's file."
            )
        genes = self._genes(counts, panel)
        values = variant_shares(counts, genes)
        used = {"layers", "pretrain_epochs", "early_stopping", "batch_size", "learning_rate"}
        settings = [self.version, options.model_dump(include=used), choose_device(self.runtime.device).type]

        def fit() -> State:
            member = self._member(values, 0, None, variants=True)
            return self._train([member], options.pretrain_epochs, variants=True)[0]

        return {"genes": genes, "weights": cached_weights(values, settings, fit), "pretraining": [len(values), shared]}

    def _held_back(self, n_patients: int, seed: int) -> Bools:
        order = np.random.default_rng(seed).permutation(n_patients)
        return (order < n_patients // _HELD_BACK_EVERY) & self.options.early_stopping

    def _member(self, values: Floats, seed: int, weights: State | None, *, variants: bool) -> Member:
        values = values[_usable(values, variants=variants)]
        if not len(values):
            raise BctError("No training patient has a variant in any gene of the panel. Check --genes and --features.")
        held, random, layers = self._held_back(len(values), seed), np.random.default_rng([seed, 1]), self.options.layers
        if weights is None and variants:
            weights = random_weights(values.shape[1], layers, random)
        elif weights is None:
            weights = pca_weights(np.nan_to_num(values[~held]), layers, random)
        validation = {"values": values[held]} if held.any() else None
        constants, widest = {"own": np.ones(values.shape[1])}, max(values.shape[1], *layers)
        return Member(weights, {"values": values[~held]}, seed, constants, validation, activations=widest)

    def _train(self, members: Iterable[Member], epochs: int | None, *, variants: bool) -> list[State]:
        options = self.options
        schedule = Schedule(
            epochs or _EPOCHS,
            options.batch_size,
            options.learning_rate or (0.005 if variants else 0.001),
            min_steps=1 if epochs else _MIN_STEPS,
            averaging=0.03 if options.early_stopping else 0,
        )
        loss = variant_loss if variants else expression_loss
        return [weights for _, weights in train(members, loss, schedule, self.runtime)]

    def _embed(self, state: State, values: Floats) -> tuple[Floats, Floats]:
        with running_on(Runtime("cpu")):
            return embed(state["weights"], values, variants="genes" in state)


def _usable(values: Floats, *, variants: bool) -> Bools:
    """The rows that there is something to reconstruct of."""
    usable: Bools = np.any(values > 0 if variants else ~np.isnan(values), axis=1)
    return usable
