"""`bct extract radiomics` as a whole process, on breast-MRI-sized files and 2 cores; first run; memory."""

import json
import os
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Iterator
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import SimpleITK as sitk

from bctk.imaging.volume import Volume, bounding_region
from bctk_plugins.radiomics import extract_features
from benchmarks.bench_radiomics import BANK, BREAST_MRI, PLAIN, lesion
from benchmarks.radiomics_peers import ONE_THREAD
from benchmarks.timing import Row, best_time, ratio_row, seconds

JOBS = 2
PROGRAMS = Path(sys.executable).parent


def write_cohort(folder, count):
    """One exam under `count` names. Each is still read, hashed and measured; the peer's sheet has one per job."""
    image, mask, spacing = lesion(20_000, 2, BREAST_MRI)
    for name, array in {"image": image, "mask": mask}.items():
        sitk.WriteImage(Volume(array, spacing[::-1]).to_itk(), folder / f"{name}.nii.gz")
        for number in range(count):
            os.link(folder / f"{name}.nii.gz", folder / f"{name}{number}.nii.gz")
    rows = ["ID,Image,Mask", *(f"p{n},{folder}/image{n}.nii.gz,{folder}/mask{n}.nii.gz" for n in range(count))]
    (folder / "cases.csv").write_text("\n".join(rows))
    (folder / "few.csv").write_text("\n".join(rows[: JOBS + 1]))
    for name, params in {"plain": PLAIN, "bank": BANK}.items():
        (folder / f"{name}.json").write_text(json.dumps(params))


def command_time(folder, *command, **environment):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return best_time(lambda: subprocess.run(command, cwd=folder, env=os.environ | environment, check=True, **quiet), 1)


def read_case(stem):
    for name in ("image", "mask"):
        sitk.ReadImage(stem.with_name(f"{name}{stem.name}.nii.gz"))


def reading_time(folder, count):
    with get_context("spawn").Pool(JOBS) as pool:
        pool.map(read_case, [folder / "0"] * JOBS, 1)  # Leaves the imports out.
        start = time.perf_counter()
        pool.map(read_case, [folder / str(number) for number in range(count)], 1)
        return time.perf_counter() - start


def first_run(folder):
    warm_up = sys.executable, "-c", "from bctk_plugins.radiomics import Radiomics; Radiomics().warm_up()"
    cold, cached = (command_time(folder, *warm_up, NUMBA_CACHE_DIR=str(folder / "numba")) for _ in range(2))
    command_time(folder, *warm_up)
    verdict = f"under 30 s: {'met' if cold < 30 else 'missed'}"
    return Row("First run: importing and compiling", seconds(cold), result=f"then {seconds(cached)}", target=verdict)


def memory():
    image, mask, spacing = lesion(20_000, 2, BREAST_MRI)
    box = mask[bounding_region(mask)].size * np.dtype(float).itemsize
    for name, params in {"107 features": PLAIN, "filter bank": BANK}.items():
        extract_features(image, mask, params, spacing=spacing)
        tracemalloc.start()
        extract_features(image, mask, params, spacing=spacing)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        result = f"{peak / box:.0f}× the lesion's box as doubles; {peak / image.nbytes:.0%} of the image"
        yield Row(f"Peak memory beyond the image, {name}", f"{peak / 1e6:.1f} MB", result=result)
    sizes = []
    for number in range(1000):
        extract_features(*lesion(1000 + 37 * (number % 100), number)[:2])
        sizes.append(psutil.Process().memory_info().rss)
    yield Row("Growth in memory from case 100 to case 1,000", f"{(sizes[-1] - sizes[99]) / 1e6:.1f} MB")


def run(count=200) -> Iterator[Row]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        yield first_run(folder)
        write_cohort(folder, count)
        extract = PROGRAMS / "bct", "extract", "radiomics", "--jobs", str(JOBS), "--repo", folder / "repo", "--params"
        work = f"{count} files of 512×512×100"

        sample = max(count // 5, JOBS)
        reading = reading_time(folder, sample) * count / sample
        plain = command_time(folder, *extract, "plain.json")
        peer = f"only reading them with SimpleITK (scaled from {sample}) {seconds(reading)}"
        verdict = f"within 1.3×: {'met' if plain <= 1.3 * reading else 'missed'}"
        yield Row(f"{work}, 107 features", seconds(plain), peer, f"{plain / reading:.2f}× the time", verdict)

        batch = PROGRAMS / "pyradiomics", "few.csv", "--param", "bank.json", "--jobs", str(JOBS), "-o", "peer.csv"
        start_up = command_time(folder, PROGRAMS / "pyradiomics", "--version")
        theirs = (command_time(folder, *batch, **ONE_THREAD) - start_up) * count / JOBS
        bank = command_time(folder, *extract, "bank.json")
        yield ratio_row(f"{work}, filter bank", bank, f"pyradiomics (scaled from {JOBS})", theirs, 40)
    yield from memory()
