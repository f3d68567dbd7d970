"""A small residual network, trained from scratch on lesions' patches."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from bctk.arrays import Array, Floats, Ints
from bctk.neural.patch import patch_block
from bctk.plugin import Features, Modeller, Options, State, Training
from bctk.plugin.weights import ClassWeights, class_weights, unweight, with_absent_classes

if TYPE_CHECKING:
    import optuna
    from torch import Tensor, nn

    from bctk_plugins.rescnn.network import Lesions

_LESIONS_AT_ONCE = 64


class ResCnnOptions(Options):
    epochs: int = Field(40, ge=1)
    """Passes over the training lesions."""
    batch_size: int = Field(32, ge=2)
    """Lesions in each step."""
    learning_rate: float = Field(1e-3, gt=0)
    """Nadam's learning rate."""
    l2: float = Field(1e-4, ge=0)
    """The weight of half the kernels' summed squares in the loss."""
    dropout: float = Field(0.5, ge=0, lt=1)
    """The share of the first dense layer's inputs dropped in training."""
    averaging: float = Field(0.999, ge=0, lt=1)
    """The decay of the moving average of the weights, which is the model that predicts; 0 keeps the latest."""
    oversample: bool = True
    """Show twice in each pass the classes that are less than half as common as the commonest."""
    class_weights: ClassWeights = "balanced"
    """Weigh the loss by each class's rarity. Probabilities are corrected back to the real prevalence."""
    augment: bool = True
    """Warp half of the lesions in 3D, and vary the contrast, brightness and noise of all."""
    masked: bool = False
    """Blank everything outside the lesion's outline."""


class ResCnn(Modeller):
    """A residual convolutional network on three 64 × 64 planes through each lesion, from `bct extract patches`.

    A patient's probabilities are the mean over her lesions; without any, they are the training prevalence.
    """

    options: ResCnnOptions
    packages = ("torch",)
    takes_images = True

    def fit(self, training: Training) -> State:
        from bctk.neural.device import running_on
        from bctk.neural.image_training import row_labels
        from bctk.neural.weights import to_state
        from bctk_plugins.rescnn.network import Lesions, residual_network

        options = self.options
        block, patches = patch_block(training.features, "rescnn")
        labels = row_labels(training.target, block.owners, "rescnn")
        counts = np.bincount(
            labels[np.unique(block.owners, return_index=True)[1]], minlength=len(training.target.classes)
        )
        seen = counts[counts > 0]
        labels = np.searchsorted(np.flatnonzero(counts), labels)
        copies = np.where(options.oversample & (2 * seen < seen.max()), 2, 1)
        class_weight = class_weights(seen * copies, options.class_weights)
        # A patient counts once, however many lesions she has.
        weights = class_weight[labels] / np.bincount(block.owners)[block.owners]
        samples = np.repeat(np.arange(len(labels)), copies[labels])

        # One thread: more gain little on so small a network, and would change the order of its sums.
        with running_on(replace(self.runtime, threads=1), training.seed) as device:
            lesions = Lesions(patches, options.masked, device)
            images = lesions.voxels
            state: State = {"mean": images.mean().item(), "scale": images.std().item() or 1.0, "counts": counts}
            network = residual_network(len(seen), options.dropout, device)
            self._train(network, state, lesions, samples, labels, weights, training.seed)
            return {**state, "emphasis": class_weight * copies, "weights": to_state(network.state_dict())}

    def _train(
        self,
        network: "nn.Module",
        state: State,
        lesions: "Lesions",
        samples: Ints,
        labels: Ints,
        weights: Floats,
        seed: int,
    ) -> None:
        import torch

        from bctk.neural.augment import Augmentation, retone
        from bctk.neural.image_training import shuffled_passes, training_steps

        options, random, device = self.options, np.random.default_rng(seed), lesions.voxels.device
        order = shuffled_passes(random, samples, options.epochs, options.batch_size)
        changes = Augmentation((90, 90, 30), shear=0.1, warped_share=0.5, contrast=0.2, brightness=0.1)
        if not options.augment:
            changes = Augmentation()
        matrices, tones = changes.draw(random, len(order))
        # A single slice has nothing to show out of its plane.
        in_plane, _ = replace(changes, rotation_deg=(0, 0, changes.rotation_deg[2])).draw(random, len(order))
        matrices = np.where(lesions.flat[order, None, None], in_plane, matrices)
        placed = lesions.place(order, matrices)
        rows, toning = torch.tensor(order, device=device), torch.tensor(tones, device=device)

        def inputs(part: slice) -> "Tensor":
            images = lesions.view(rows[part], placed[part])
            if options.augment:
                images = retone(images, toning[part]).add_(torch.randn_like(images), alpha=0.02)
            return images.sub(state["mean"]).div_(state["scale"])

        kernels, others = ([p for p in network.parameters() if (p.ndim > 1) == wanted] for wanted in (True, False))
        groups: list[dict[str, Any]] = [{"params": kernels, "weight_decay": options.l2}, {"params": others}]
        optimiser = torch.optim.NAdam(groups, options.learning_rate, foreach=True, capturable=device.type == "cuda")
        latest = [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
        average = [tensor.clone() for tensor in latest]
        for done in training_steps(network, optimiser, inputs, labels[order], weights[order], options.batch_size):
            # The decay starts low, or a short run's average would be mostly its random start.
            torch._foreach_lerp_(average, latest, 1 - min(options.averaging, (1 + done) / (10 + done)))
        torch._foreach_copy_(latest, average)

    def predict(self, state: State, features: Features) -> Floats:
        block, patches = patch_block(features, "rescnn")
        counts = state["counts"]
        seen = counts[counts > 0]
        per_lesion = unweight(self._probabilities(state, patches), state["emphasis"])
        pooled = block.with_values(per_lesion, [""] * len(seen), "radiology", "table").per_patient(len(features))
        return with_absent_classes(np.where(np.isnan(pooled), seen / seen.sum(), pooled), counts)

    def _probabilities(self, state: State, patches: Sequence[Array]) -> Floats:
        import torch

        from bctk.neural.device import running_on
        from bctk.neural.weights import from_state
        from bctk_plugins.rescnn.network import Lesions, residual_network

        probabilities = np.empty((len(patches), len(state["emphasis"])))
        with running_on(self.runtime) as device, torch.no_grad():
            network = residual_network(probabilities.shape[1], 0, device).eval()
            network.load_state_dict(from_state(state["weights"]))
            for start in range(0, len(patches), _LESIONS_AT_ONCE):
                lesions = Lesions(patches[start : start + _LESIONS_AT_ONCE], self.options.masked, device)
                rows = np.arange(len(lesions.flat))
                placed = lesions.place(rows, np.tile(np.eye(3, 4, dtype=np.float32), (len(rows), 1, 1)))
                inputs = (lesions.view(torch.tensor(rows, device=device), placed) - state["mean"]) / state["scale"]
                probabilities[start + rows] = network(inputs).double().softmax(dim=1).cpu().numpy()
        return probabilities

    def needs_calibration(self) -> bool:
        # It learns its training lesions by heart, and is far too sure of new ones.
        return True

    def suggest(self, trial: "optuna.Trial") -> dict[str, Any]:
        return {
            "learning_rate": trial.suggest_float("learning_rate", 2e-4, 5e-3, log=True),
            "l2": trial.suggest_float("l2", 1e-5, 1e-2, log=True),
            "dropout": trial.suggest_float("dropout", 0.1, 0.7),
        }

    def method(self) -> str:
        options = self.options
        outline = ", masked to its outline" if options.masked else ""
        aids = {
            f"L2 regularisation ({options.l2:g})": options.l2,
            f"dropout ({options.dropout:g})": options.dropout,
            f"a moving average of the weights (decay {options.averaging:g})": options.averaging,
            "affine and intensity augmentation": options.augment,
            "doubling of rare classes": options.oversample,
            "a class-weighted loss": options.class_weights != "none",
        }
        used = ", ".join(text for text, on in aids.items() if on)
        return (
            f"A convolutional network with six residual blocks took three 64 × 64 planes through each lesion{outline}. "
            f"It was trained from random weights for {options.epochs} epochs with Nadam (learning rate "
            f"{options.learning_rate:g}){', using ' if used else ''}{used}."
        )
