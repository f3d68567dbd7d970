"""Small simulated inputs for the conformance checks, and for plugin authors' own tests."""

from collections.abc import Sequence

import numpy as np

from bctk.imaging.lesion import Lesion
from bctk.imaging.volume import Series, Volume
from bctk.plugin.features import Block, Features
from bctk.plugin.target import Target
from bctk.readers.columns import Kind


def example_cohort(
    kinds: Sequence[Kind] = ("table",), n_classes: int = 2, context: Sequence[str] = (), n: int = 60, seed: int = 0
) -> tuple[Features, Target]:
    """A view of each kind with a strong signal, gaps, a patient without a row and patients with two lesions."""
    random = np.random.default_rng(seed)
    classes = np.arange(n) % n_classes
    owners = np.sort(np.concatenate([np.arange(1, n), [5, 6, n - 1]]))
    lesions = np.array([f"lesion {row}" for row in range(len(owners))])
    blocks = []
    for kind in kinds:
        names = tuple(f"{'x' if kind == 'table' else 'GENE'}{column}" for column in range(12))
        signal = classes[owners, None] == np.arange(12) % (2 * n_classes)
        values = random.normal(size=signal.shape) + 3.0 * signal
        if kind == "images":
            pixels = random.normal(80, 20, (len(owners), 2, 32, 32)) + 40 * classes[owners, None, None, None]
            arrays = list(pixels.clip(0, 255).astype(np.uint8))
            blocks.append(Block(kind, np.empty((len(owners), 0)), (), (), owners, kind, lesions=lesions, arrays=arrays))
            continue
        if kind == "mutations":
            values = (values > 1.2).astype(float)
        values[random.random(values.shape) < 0.03] = np.nan
        if kind == "table":
            blocks.append(Block("radiomics", values, names, ("radiology",) * 12, owners, lesions=lesions))
            clinical = np.column_stack([random.normal(55, 10, n), random.choice([0, 1, 2, np.nan], n)])
            levels = {"grade": ("high", "low", "middle")}
            blocks.append(
                Block("clinical", clinical, ("age", "grade"), ("clinical", "pathology"), np.arange(n), levels=levels)
            )
        else:
            blocks.append(
                Block(kind, values.astype(np.float32), names, ("genomic",) * 12, owners, kind, lesions=lesions)
            )
    sites = {name: random.permutation(np.array(["north", "south"], dtype=object).repeat(n)[::2]) for name in context}
    patients = np.array([f"P{number:03}" for number in range(n)])
    duration = random.exponential(np.where(classes == 1, 20, 80)) + 1
    return Features(patients, tuple(blocks), sites), Target("outcome", classes, tuple("ABCDE"[:n_classes]), duration)


def example_lesion(seed: int = 0) -> Lesion:
    """An enhancing ellipsoid in a four-phase DCE series, with T2 and diffusion images and normal tissue."""
    random = np.random.default_rng(seed)
    z, y, x = np.ogrid[:12, :40, :40]
    inside = ((z - 6) / 3.5) ** 2 + ((y - 20) / 8) ** 2 + ((x - 19) / 10) ** 2 <= 1
    grid = Volume(inside, spacing=(0.8, 0.8, 2.0))

    def image(background: float, lesion: float) -> Volume:
        noise = random.normal(1, 0.03, inside.shape)
        return grid.with_array((np.where(inside, lesion, background) * noise).astype(np.float32))

    b_values = (0.0, 400.0, 800.0)
    diffusion = [image(900 * np.exp(-b * 1.8e-3), 900 * np.exp(-b * 1e-3)) for b in b_values]
    sequences = {
        "image": Series([image(200, level) for level in (200, 480, 460, 420)], times_s=(-60.0, 120.0, 270.0, 450.0)),
        "image_t2": Series([image(300, 450)]),
        "image_dwi": Series(diffusion, b_values=b_values),
    }
    gland = grid.with_array(np.broadcast_to(y < 6, inside.shape).copy())
    return Lesion(sequences, {"mask": grid, "mask_gland": gland}, (6, 9, 1, 32, 31, 11), (9, 20, 6, 29, 20, 6))
