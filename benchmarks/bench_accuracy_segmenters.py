"""The segmenters' Dice on public data. Each line, and each ultrasound box, is derived from the reference mask."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.ndimage import binary_erosion
from scipy.spatial.distance import cdist

from bctk.imaging.volume import bounding_region
from bctk.plugin import BctError, Lesion, Segmenter, create
from bctk.readers.cases import open_lesion, read_cases
from benchmarks.timing import Row, public_data
from tests.images.build import dice, lesion_of, unpack_exams


def run() -> Iterator[Row]:
    data = public_data()
    if data is None:
        return
    with tempfile.TemporaryDirectory() as folder:
        exam = unpack_exams(data, Path(folder)) / "UCSF-BR-06"
        files = {"image": exam / "image_dce_3dfgre_orig", "mask": exam / "image_dce_ser"}
        lesion = lesion_of(**files, label="all", box="40 72 9 147 195 50")
        for name in ("ftv", "otsu-grow", "line-grow"):
            yield Row(f"{name}, UCSF-BR-06 against its SER map", f"Dice {_score(name, _marked(lesion)):.3f}")
    lesions = [_marked(open_lesion(case)) for case in read_cases(data / "ultrasound/cases.csv").cases]
    for name in ("otsu-grow", "line-grow"):
        median = np.median([_score(name, lesion, dark=True) for lesion in lesions])
        yield Row(f"{name} --dark, {len(lesions)} ultrasound lesions", f"median Dice {median:.3f}")


def _marked(lesion: Lesion) -> Lesion:
    """With the longest chord of the largest slice and, if it has no box, the mask's extent plus five voxels."""
    mask = lesion.mask.array
    at = mask.sum(axis=(1, 2)).argmax()
    edge = np.argwhere(mask[at] & ~binary_erosion(mask[at]))[:, ::-1]
    start, end = np.unravel_index(cdist(edge, edge).argmax(), (len(edge), len(edge)))
    z, y, x = bounding_region(mask, 5)
    box = lesion.box or (x.start, y.start, z.start, x.stop - 1, y.stop - 1, z.stop - 1)
    return replace(lesion, box=box, line=(*edge[start], at, *edge[end], at))


def _score(name: str, lesion: Lesion, **options: bool) -> float:
    try:
        return dice(create(Segmenter, name, **options).segment(lesion).array, lesion.mask.array)
    except BctError:
        return 0.0
