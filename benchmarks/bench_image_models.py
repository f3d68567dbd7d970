"""`rescnn` and fine-tuning of `cnn`, beside plain PyTorch DataLoader loops that train the same networks.

The 2× targets are for a GPU. Without one, a small version runs on the CPU and has no target.
"""

import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from bctk.arrays import Array
from bctk.neural.augment import Augmentation, resize, retone, warp_slices
from bctk.neural.patch import KEY, brightness
from bctk.plugin import Block, Features, Runtime, Target, Training
from bctk_plugins.cnn import Cnn
from bctk_plugins.cnn.backbone import AUGMENTATION
from bctk_plugins.rescnn import ResCnn
from bctk_plugins.rescnn.network import Lesions, residual_network
from benchmarks.timing import Row, best_time, print_table, ratio_row

BATCH, N_SLICES, N_CLASSES = 32, 8, 4


class _Augmented(Dataset[tuple[Tensor, int]]):
    """Augments one sample at a time on the CPU, as a DataLoader's workers do."""

    def __init__(self, n: int, changes: Augmentation, view: Callable[[int, Array], Tensor]) -> None:
        self.n, self.changes, self.view = n, changes, view

    def __len__(self) -> int:
        return self.n

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        matrices, tones = self.changes.draw(np.random.default_rng(int(torch.randint(2**31, ()))), 1)
        return retone(self.view(row, matrices), torch.from_numpy(tones))[0].expand(3, -1, -1), row % N_CLASSES


def _plain_loop(network: nn.Module, optimiser: torch.optim.Optimizer, samples: _Augmented, epochs: int) -> None:
    device = next(network.parameters()).device
    workers = min(os.cpu_count() or 1, 8) if device.type == "cuda" else 0
    loader = DataLoader(
        samples, BATCH, shuffle=True, num_workers=workers, pin_memory=workers > 0, persistent_workers=workers > 0
    )
    for _ in range(epochs):
        for images, labels in loader:
            optimiser.zero_grad()
            logits = network(images.to(device, non_blocking=True))
            nn.functional.cross_entropy(logits, labels.to(device, non_blocking=True)).backward()
            optimiser.step()
    next(network.parameters()).cpu()  # Waits for the GPU.


def _cohort(n_lesions: int) -> tuple[list[Array], Training]:
    patches = np.random.default_rng(0).integers(256, size=(n_lesions, 2, N_SLICES, 64, 64), dtype=np.uint8)
    patches[:, 1] = 0
    patches[:, 1, :, 15:49, 15:49] = np.where(np.arange(N_SLICES) == N_SLICES // 2, KEY, 1)[:, None, None]
    rows = np.arange(n_lesions)
    block = Block("patches", np.empty((n_lesions, 0)), (), (), rows, "images", arrays=list(patches))
    return list(patches), Training.of(Features(rows.astype(str), (block,)), Target.from_labels(rows % N_CLASSES))


def _rescnn(runtime: Runtime, n_lesions: int, epochs: int) -> tuple[float, float]:
    patches, training = _cohort(n_lesions)

    def plain() -> None:
        lesions = Lesions(patches, False, torch.device("cpu"))
        samples = _Augmented(
            n_lesions,
            Augmentation((90, 90, 30), shear=0.1, warped_share=0.5, contrast=0.2, brightness=0.1),
            lambda row, matrices: lesions.view(torch.tensor([row]), lesions.place(np.array([row]), matrices)),
        )
        network = residual_network(N_CLASSES, 0.5, torch.device(runtime.device))
        _plain_loop(network, torch.optim.NAdam(network.parameters(), weight_decay=1e-4), samples, epochs)

    plugin = ResCnn(runtime, epochs=epochs, batch_size=BATCH)
    return best_time(lambda: plugin.fit(training), 2), best_time(plain, 2)


def _fine_tuning(runtime: Runtime, n_lesions: int, epochs: int, side: int, folder: Path) -> tuple[float, float]:
    """All of EfficientNet-B0, from random weights, which cost the same as any.

    The better of two fits is a later fold's: the frozen features on which the head starts are already there.
    """
    patches, training = _cohort(n_lesions)
    slices = torch.from_numpy(brightness(np.concatenate([patch[0] for patch in patches])))[:, None, None]
    seeded = timm.create_model("efficientnet_b0")
    torch.optim.swa_utils.update_bn([torch.randn(4, 3, side, side)], seeded)
    save_file(seeded.state_dict(), weights := folder / "weights.safetensors")

    def plain() -> None:
        samples = _Augmented(
            len(slices),
            AUGMENTATION,
            lambda row, matrices: warp_slices(resize(slices[row], side), torch.from_numpy(matrices)),
        )
        backbone = timm.create_model("efficientnet_b0", num_classes=0).eval()
        backbone.load_state_dict(seeded.state_dict(), strict=False)
        head = nn.Dropout(), nn.Linear(1280, 16), nn.Sigmoid(), nn.Linear(16, N_CLASSES)
        network = nn.Sequential(backbone, *head).to(runtime.device)
        _plain_loop(network, torch.optim.AdamW(network.parameters(), 1e-4), samples, epochs)

    plugin = Cnn(runtime, model="efficientnet_b0", weights=weights, size=side, unfreeze=8, epochs=epochs)
    return best_time(lambda: plugin.fit(training), 2), best_time(plain, 2)


def run() -> Iterator[Row]:
    gpu = torch.cuda.is_available()
    runtime = Runtime("cuda" if gpu else "cpu")
    where, target = (torch.cuda.get_device_name(), 2.0) if gpu else ("one CPU thread", None)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        n_lesions, epochs = (736, 20) if gpu else (160, 10)
        ours, plain = _rescnn(runtime, n_lesions, epochs)
        yield ratio_row(f"rescnn, {n_lesions} volumes × {epochs} epochs, {where}", ours, "DataLoader", plain, target)

        n_lesions, epochs, side = (400, 5, 224) if gpu else (16, 3, 64)
        with tempfile.TemporaryDirectory() as folder:
            ours, plain = _fine_tuning(runtime, n_lesions, epochs, side, Path(folder))
        work = f"cnn fine-tuning, {n_lesions * N_SLICES:,} slices of {side} pixels × {epochs} epochs, {where}"
        yield ratio_row(work, ours, "DataLoader", plain, target)
    finally:
        torch.set_num_threads(threads)
    if not gpu:
        yield Row("rescnn and cnn fine-tuning on a GPU", "no GPU here", target="2×: unmeasured")


if __name__ == "__main__":
    print_table(run())
