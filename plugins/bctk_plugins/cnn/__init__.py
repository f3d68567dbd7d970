"""A pretrained convolutional network's embedding of each lesion."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field, FilePath

from bctk.arrays import Array, Floats, Ints
from bctk.errors import BctError
from bctk.neural.patch import patch_block
from bctk.plugin import Block, Features, LearnedExtractor, Options, State, Training
from bctk.plugin.weights import class_weights

if TYPE_CHECKING:
    from bctk.neural.stack import Member


class CnnOptions(Options):
    model: str = "efficientnet_b0.ra_in1k"
    """Any timm model. Its pretrained weights come from the Hugging Face hub, and are saved with a run."""
    weights: FilePath | None = None
    """A safetensors or PyTorch file of the model's weights, to use instead of the hub's."""
    size: int | None = Field(None, ge=32, le=1024)
    """The side of the network's input, in pixels. By default, the one that it was pretrained at."""
    units: int = Field(16, ge=1)
    """With --target, the width of the sigmoid layer, which is the embedding."""
    views: int = Field(8, ge=0)
    """The least number of augmented views of a lesion that the head learns from; 0 turns augmentation off."""
    steps: int = Field(300, ge=1)
    """The head's training steps, of 128 views each."""
    learning_rate: float = Field(0.01, gt=0)
    """The head's learning rate."""
    weight_decay: float = Field(1.0, ge=0)
    """The head's weight decay."""
    unfreeze: int = Field(0, ge=0)
    """Then fine-tune this many of the backbone's last stages too (EfficientNet-B0 has 8). It is slow on a CPU."""
    epochs: int = Field(5, ge=1)
    """Passes over all slices in fine-tuning."""
    batch_size: int = Field(32, ge=1)
    """Slices in each step of fine-tuning."""
    backbone_learning_rate: float = Field(1e-4, gt=0)
    """The learning rate of fine-tuning."""


class Cnn(LearnedExtractor):
    """Each lesion's key slice, embedded by a pretrained network. Its input is `bct extract patches`.

    Without --target, the embedding is the frozen network's pooled features. With one, it is a small sigmoid
    layer on top of them, trained to predict the target from all of the training lesions' slices.
    """

    options: CnnOptions
    packages = ("timm", "torch")
    fits_together = True
    takes_images = True

    def fit(self, training: Training) -> State:
        return self.fit_many([training])[0]

    def fit_many(self, trainings: Sequence[Training]) -> list[State]:
        from bctk_plugins.cnn.backbone import load_backbone

        options = self.options
        for training in trainings:
            patch_block(training.cohort, "cnn")
            if options.unfreeze and not training.supervised:
                raise BctError("--unfreeze trains the network on an outcome. Name one with --target.")
        backbone = load_backbone(options.model, options.weights, options.size)
        heads = self._train_heads(backbone, [training for training in trainings if training.supervised])
        states = [{"backbone": backbone, "head": next(heads) if t.supervised else None} for t in trainings]
        return list(map(self._fine_tune, states, trainings)) if options.unfreeze else states

    def _train_heads(self, backbone: State, trainings: Sequence[Training]) -> Iterator[State]:
        from bctk.neural.device import running_on
        from bctk.neural.stack import Schedule, train
        from bctk_plugins.cnn.backbone import Encoder
        from bctk_plugins.cnn.head import head_loss, head_member

        options = self.options
        scalings: list[State] = []

        def members() -> Iterator["Member"]:
            for training in trainings:
                patches, labels, weights = _lesions(training)
                with running_on(self.runtime) as device:
                    encoder = Encoder(backbone, device)
                    features = [encoder.training_features(patch, options.views) for patch in patches]
                member, mean, scale = head_member(features, labels, weights, options.units, training.seed)
                scalings.append({"mean": mean, "scale": scale})
                yield member

        schedule = Schedule(0, 128, options.learning_rate, options.weight_decay, options.steps, averaging=0.25)
        for index, (_, weights) in enumerate(train(members(), head_loss, schedule, self.runtime)):
            yield scalings[index] | weights

    def _fine_tune(self, state: State, training: Training) -> State:
        from bctk.neural.device import running_on
        from bctk_plugins.cnn.head import fine_tune

        options = self.options
        with running_on(self.runtime, training.seed) as device:
            return fine_tune(
                state,
                *_lesions(training),
                stages=options.unfreeze,
                epochs=options.epochs,
                batch_size=options.batch_size,
                learning_rate=options.backbone_learning_rate,
                augment=options.views > 0,
                seed=training.seed,
                device=device,
            )

    def transform(self, state: State, features: Features) -> Block:
        from bctk.neural.device import running_on
        from bctk_plugins.cnn.backbone import Encoder
        from bctk_plugins.cnn.head import embed

        block, patches = patch_block(features, "cnn")
        with running_on(self.runtime) as device:
            encoder = Encoder(state["backbone"], device)
            # Without any lesion, a blank one tells how many columns there are.
            rows = [encoder.key_features(patch) for patch in patches or [np.zeros((2, 1, 1, 1), np.uint8)]]
        values = np.vstack(rows)[: len(patches)]
        if state["head"] is not None:
            values = embed(state["head"], values)
        return block.with_values(values, [f"cnn_{unit}" for unit in range(values.shape[1])], "radiology", "embedding")

    def method(self) -> str:
        options = self.options
        source = f"weights from {options.weights.name}" if options.weights else "its published pretrained weights"
        tuning = (
            f"; the network's last {options.unfreeze} stages were then fine-tuned with it for {options.epochs} epochs"
            if options.unfreeze
            else ", with the network frozen"
        )
        return (
            f"Each lesion's key slice was embedded by {options.model} (timm), with {source}. Where a target was given, "
            f"the embedding was a {options.units}-unit sigmoid layer on its pooled features, trained on all "
            f"{'augmented ' if options.views else ''}slices of the training lesions{tuning}."
        )


def _lesions(training: Training) -> tuple[list[Array], Ints, Floats]:
    """Patches, labels and weights: classes count equally, and so do the patients of a class."""
    from bctk.neural.image_training import row_labels

    block, patches = patch_block(training.features, "cnn")
    labels = np.unique(row_labels(training.target, block.owners, "cnn"), return_inverse=True)[1]
    shares = 1 / np.bincount(block.owners)[block.owners]
    return patches, labels, shares * class_weights(np.bincount(labels, shares).round().astype(int), "balanced")[labels]
