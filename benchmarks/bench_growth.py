"""Time and memory at a usual size and at ten times it. Each step runs in a new process, after its imports."""

import importlib
import multiprocessing
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil

import bctk
from bctk.readers.snapshot import Snapshot
from bctk.store.manifest import Origin
from bctk.store.repo import open_repo
from benchmarks.timing import Row, seconds

GENES = 24_368
IMPORTS = ("bctk.store.registry", "bctk.store.offline", "bctk.api.fit", "bctk.api.extract", "bctk.report.run_report")


def _measured(function, args, kwargs):
    for module in IMPORTS:
        importlib.import_module(module)
    process, done = psutil.Process(), threading.Event()
    memory = [process.memory_info().rss]

    def watch():
        while not done.wait(0.01):
            memory.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    getattr(bctk, function)(*args, **kwargs)
    done.set()
    return time.perf_counter() - start, max(memory) - memory[0]


def measure(function, *args, **kwargs):
    """The seconds of one call of the Python API, and the most memory that it added to its process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, function, args, kwargs).result()


def growth_row(work, small, large, factor=10, most_bytes=None):
    texts = [f"{seconds(taken)}, {memory / 1e6:,.0f} MB" for taken, memory in (large, small)]
    # Below 100 MB, memory is the allocator's noise and not the data's.
    ratios = large[0] / small[0], large[1] / max(small[1], 1e8)
    met = max(ratios) <= factor and (most_bytes is None or large[1] < most_bytes)
    target = f"{factor}×" + (f", under {most_bytes / 1e6:,.0f} MB" if most_bytes else "")
    result = f"time {ratios[0]:.1f}×, memory {large[1] / max(small[1], 1e6):.1f}×"
    return Row(work, texts[0], f"usual size {texts[1]}", result, f"{target}: {'met' if met else 'missed'}")


def publish(repo, name, keys, values, **fields):
    snapshot = Snapshot(pd.DataFrame(keys), values, "genomic", **fields)
    open_repo(repo).publish(name, snapshot, Origin(plugin="import table", options={"first": float(values.iloc[0, 0])}))


def lesions(folder, count, size=16):
    import SimpleITK as sitk

    folder.mkdir()
    random = np.random.default_rng(count)
    mask = np.pad(np.ones((size - 4,) * 3, np.uint8), 2)
    sitk.WriteImage(sitk.GetImageFromArray(mask), folder / "mask.nii")
    for number in range(count):
        sitk.WriteImage(sitk.GetImageFromArray(random.integers(0, 999, mask.shape, np.int16)), folder / f"{number}.nii")
    cases = {"patient_id": range(count), "image": [f"{number}.nii" for number in range(count)], "mask": "mask.nii"}
    pd.DataFrame(cases).to_csv(folder / "cases.csv", index=False)
    return folder / "cases.csv"


def expression(folder, count):
    random = np.random.default_rng(count)
    keys = {"patient_id": [f"P{number:06}" for number in range(count)]}
    genes = pd.DataFrame(random.standard_normal((count, GENES), np.float32), columns=[f"G{n}" for n in range(GENES)])
    publish(folder, "genes", keys, genes, kind="expression")
    del genes
    labels = {"relapse": random.integers(0, 2, count), "months": random.exponential(60, count)}
    bctk.import_table(pd.DataFrame(keys | labels), "labels", outcomes="relapse,months", repo=folder)
    screen = measure(
        "extract", "wilcoxon-cox", features="genes", target="relapse", duration="months", top=100, repo=folder
    )
    fit = {"features": "wilcoxon_cox", "target": "relapse", "repeats": 1, "out": folder / "run", "jobs": 1}
    return measure("export", "genes", repo=folder), screen, measure("fit", "logistic", repo=folder, **fit)


def visits(folder, count):
    keys = {"patient_id": np.repeat([f"P{n:06}" for n in range(count)], 10), "time": np.tile(np.arange(10.0), count)}
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(count * 10, 100))).add_prefix("f")
    publish(folder, "visits", keys, values, time_axis="visit")
    return measure("export", "visits", as_of="4", repo=folder)


def versions(folder, count):
    repo = open_repo(folder)
    # Registering them all at the end is far quicker than after each.
    for number in range(count):
        snapshot = Snapshot(pd.DataFrame({"patient_id": ["a"]}), pd.DataFrame({"x": [float(number)]}), "clinical")
        repo.store("view", snapshot, Origin(plugin="import table", options={"number": number}))
    bctk.feast_store(folder)
    table = pd.DataFrame({"patient_id": ["a"], "age": [50]})
    return measure("import_table", table, "view", repo=folder), measure("export", "view", repo=folder)


def run() -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        bctk.extract("radiomics", lesions(folder / "warm", 2), repo=folder / "warm/repo")
        sheets = [lesions(folder / f"lesions{count}", count) for count in (1000, 10_000)]
        small, large = (measure("extract", "radiomics", sheet, repo=sheet.with_name("repo")) for sheet in sheets)
        yield growth_row("Extract 10,000 lesions", small, large)

        heavy = {"filters": "wavelet,log", "cases": lesions(folder / "heavy", 600, size=56)}
        one, two = (
            measure("extract", "radiomics", **heavy, jobs=jobs, repo=folder / f"jobs{jobs}")[0] for jobs in (1, 2)
        )
        verdict = "met" if one / two >= 1.8 else "missed"
        yield Row(
            "Filter bank on 600 lesions, two workers, start-up included",
            seconds(two),
            f"one worker {seconds(one)}",
            f"{one / two:.2f}×",
            f"1.8×: {verdict}",
        )

        sizes = [expression(folder / f"genes{count}", count) for count in (2000, 20_000)]
        for work, small, large in zip(("Read", "`wilcoxon-cox` on", "5-fold fit through it on"), *sizes, strict=True):
            yield growth_row(f"{work} 20,000 × {GENES:,} genes", small, large, most_bytes=3 * 4 * 20_000 * GENES)

        small, large = (visits(folder / f"visits{count}", count) for count in (10_000, 100_000))
        yield growth_row("Read 100,000 patients × 10 visits × 100 as of one", small, large)

        sizes = [versions(folder / f"versions{count}", count) for count in (10, 1000)]
        for work, small, large in zip(("Import", "Read"), *sizes, strict=True):
            yield growth_row(f"{work} among 1,000 versions", small, large, factor=100)
