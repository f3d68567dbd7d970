"""Voxel-wise Tofts, mpRad, feature maps, and the memory that a large exam takes."""

import multiprocessing
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.optimize import curve_fit
from scipy.stats import entropy
from skimage.feature import graycomatrix, graycoprops

from bctk.imaging.lesion import Lesion
from bctk.imaging.volume import Series, Volume
from bctk.plugin import CaseExtractor
from bctk.plugin.lookup import create
from bctk_plugins.kinetics.models import Tofts, parker_blood
from benchmarks.timing import Row, best_time, ratio_row

PEER_SAMPLE = 300
LARGE_EXAM = (200, 512, 512)


def run() -> Iterator[Row]:
    yield tofts()
    for radius in (11, 23):
        yield mprad(radius)
    yield feature_maps()
    yield memory()


def tofts(voxels: int = 50_000) -> Row:
    random, minutes = np.random.default_rng(0), np.arange(60) / 12
    plasma = parker_blood(minutes) / 0.58

    def model(t, ktrans, kep):
        decay = np.exp(-kep * t)
        return ktrans * t[1] * (np.convolve(plasma, decay)[: len(t)] - (plasma[0] * decay + plasma) / 2)

    truth = random.uniform([0.05, 0.2], [0.8, 0.8], (voxels, 2))
    curves = np.array([model(minutes, ktrans, ktrans / ve) for ktrans, ve in truth])
    curves += random.normal(0, 0.02, curves.shape)
    ours = best_time(lambda: Tofts(minutes, plasma).fit(minutes, curves, extended=False))
    peer = best_time(lambda: [curve_fit(model, minutes, curve, (0.2, 0.5)) for curve in curves[:PEER_SAMPLE]])
    name = f"SciPy `curve_fit` loop, unbounded (scaled from {PEER_SAMPLE} voxels)"
    return ratio_row(f"Tofts on {voxels:,} voxels × 60 phases", ours, name, peer * voxels / PEER_SAMPLE, 100)


def lesion_of(radius: int, phases: int) -> Lesion:
    shape = (2 * radius + 12,) * 3
    fields = gaussian_filter(np.random.default_rng(0).normal(size=(phases + 1, *shape)), (0, 1.5, 1.5, 1.5))
    distance = np.linalg.norm(np.indices(shape) - shape[0] / 2, axis=0)
    images = [Volume((800 + 2000 * field).astype(np.int16)) for field in fields[1:]]
    return Lesion({"image": Series(images)}, {"mask": Volume(distance + 15 * fields[0] < radius)})


def mprad(radius: int) -> Row:
    lesion = lesion_of(radius, 4)
    joint, single = create(CaseExtractor, "mprad", channels=["image"]), create(CaseExtractor, "radiomics")
    channels = [Lesion({"image": Series([phase])}, lesion.masks) for phase in lesion.series().phases]
    ours = best_time(lambda: joint.extract(lesion), 10)
    peer = best_time(lambda: [single.extract(channel) for channel in channels], 10)
    work = f"`mprad` on 4 channels of {lesion.mask.array.sum():,} voxels"
    return ratio_row(work, ours, "bct's 107 radiomics features on each", peer, 1)


def feature_maps() -> Row:
    lesion, phenotype = lesion_of(11, 1), create(CaseExtractor, "phenotype")
    image, centres = lesion.image().array, np.argwhere(lesion.mask.array)
    levels = np.digitize(image, np.linspace(image.min(), image.max(), 65)[1:-1]).astype(np.uint8)

    def window_loop():
        for z, y, x in centres[:PEER_SAMPLE]:
            window = levels[z, y - 2 : y + 3, x - 2 : x + 3]
            counts = graycomatrix(window, [1], np.arange(4) * np.pi / 4, 64, symmetric=True)
            entropy(np.bincount(window.ravel()), base=2)
            for name in ("contrast", "homogeneity", "ASM", "correlation"):
                graycoprops(counts, name).mean()

    count = len(list(phenotype.maps(lesion)))
    ours, peer = best_time(lambda: list(phenotype.maps(lesion))), best_time(window_loop)
    name = f"scikit-image window loop, 5 maps (scaled from {PEER_SAMPLE} voxels)"
    return ratio_row(
        f"{count} feature maps of {len(centres):,} voxels", ours, name, peer * len(centres) / PEER_SAMPLE, 50
    )


def memory() -> Row:
    import SimpleITK as sitk

    with tempfile.TemporaryDirectory() as folder:
        random, tumour = np.random.default_rng(0), np.s_[80:120, 200:260, 200:260]
        image = np.zeros(LARGE_EXAM, dtype=np.int16)
        image[tumour] = 1
        sitk.WriteImage(sitk.GetImageFromArray(image.astype(np.uint8)), f"{folder}/mask.mha")
        for phase in range(8):
            image[:] = random.integers(200, 300, LARGE_EXAM[1:])
            image[tumour] += 300 * bool(phase)
            sitk.WriteImage(sitk.GetImageFromArray(image), f"{folder}/{phase}.mha")
        phases = ";".join(f"{phase}.mha" for phase in range(8))
        sheet = Path(folder, "cases.csv")
        sheet.write_text(f"patient_id,image,mask,phase_times\nA,{phases},mask.mha,-60 60 120 180 240 300 360 420\n")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            peak = fresh.submit(peak_gigabytes, sheet).result()
    work = "Peak memory of `kinetics`, `phenotype` and `mprad` on 8 phases of 512×512×200, from files"
    return Row(work, f"{peak:.2f} GB", target=f"2 GB: {'met' if peak < 2 else 'missed'}")


def peak_gigabytes(sheet: Path) -> float:
    import resource

    from bctk.readers.cases import open_lesion, read_cases

    (case,) = read_cases(sheet).cases
    for name in ("kinetics", "phenotype", "mprad"):
        create(CaseExtractor, name).extract(open_lesion(case))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
