"""Import at the usual size and ten times it, and reading beside pandas."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from bctk.readers.clinical import read_clinical
from bctk.readers.expression import read_expression
from bctk.readers.import_options import TableOptions
from benchmarks.timing import Row, best_time, ratio_row, seconds

GENES, VISITS, FEATURES = 24_368, 10, 100
DISTINCT_ROWS = 97

# A first small import loads the libraries, so that what is measured is the data's own cost.
_MEASURE = """
import json, re, sys, time
import pandas as pd, psutil, bctk
command, path, repo = sys.argv[1:]
bctk.import_table(pd.DataFrame({"id": ["a"], "x": [1]}), "first", repo=repo)
before, start = psutil.Process().memory_info().rss, time.perf_counter()
getattr(bctk, f"import_{command}")(path, "view", repo=repo)
took = time.perf_counter() - start
peak = 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(json.dumps([took, peak - before]))
"""


def write_csv(path: Path, header: list[str], keys: list[str]) -> Path:
    """Rows of random values after their keys. They repeat, because formatting is slower than reading."""
    values = np.random.default_rng(0).normal(size=(DISTINCT_ROWS, len(header) - 1 - keys[0].count(",")))
    rows = [",".join(f"{value:.4f}" for value in row) for row in values]
    with path.open("w") as file:
        file.write(",".join(header) + "\n")
        file.writelines(f"{key},{rows[at % DISTINCT_ROWS]}\n" for at, key in enumerate(keys))
    return path


def expression_file(folder: Path, patients: int) -> Path:
    """Genes in rows, as cBioPortal and GEO have them."""
    header = ["gene", *(f"P{patient}" for patient in range(patients))]
    return write_csv(folder / "expression.csv", header, [f"GENE{gene}" for gene in range(GENES)])


def visits_file(folder: Path, patients: int) -> Path:
    header = ["patient_id", "visit", *(f"x{feature}" for feature in range(FEATURES))]
    keys = [f"P{patient},{visit}" for patient in range(patients) for visit in range(VISITS)]
    return write_csv(folder / "visits.csv", header, keys)


def measure(command: str, path: Path) -> tuple[float, int]:
    """Seconds and peak bytes of a whole import, from hashing the file to the published version."""
    words = [sys.executable, "-c", _MEASURE, command, str(path), str(path.with_name("repo"))]
    took, peak = json.loads(subprocess.run(words, capture_output=True, text=True, check=True).stdout)
    return took, peak


def growth(work: str, usual: tuple[float, int], large: tuple[float, int]) -> Row:
    time, memory = large[0] / usual[0], large[1] / usual[1]
    verdict = f"10×: {'met' if max(time, memory) <= 10 else 'missed'}"
    result = f"time {time:.1f}×, memory {memory:.1f}×"
    return Row(work, f"{seconds(usual[0])}, then {seconds(large[0])}", "", result, verdict)


def run() -> Iterator[Row]:
    costs = []
    for patients in (2_000, 20_000):
        with TemporaryDirectory() as folder:
            path = expression_file(Path(folder), patients)
            if not costs:
                ours = best_time(lambda: read_expression(path), 1)  # noqa: B023
                peer = best_time(lambda: pd.read_csv(path, index_col=0).T.astype(np.float32), 1)  # noqa: B023
                yield ratio_row(f"Read {patients:,} patients × {GENES:,} genes (CSV)", ours, "pandas", peer)
            costs.append(measure("expression", path))
        share = costs[-1][1] / (patients * GENES * 4)
        yield Row(
            f"Peak memory to import {patients:,} patients × {GENES:,} genes",
            f"{costs[-1][1] / 1e9:.2f} GB",
            result=f"{share:.1f}× the float32 values",
            target=f"under 3×: {'met' if share < 3 else 'missed'}",
        )
    yield growth(f"Import 2,000, then 20,000 patients × {GENES:,} genes", *costs)

    costs = []
    for patients in (10_000, 100_000):
        with TemporaryDirectory() as folder:
            path = visits_file(Path(folder), patients)
            if not costs:
                ours = best_time(lambda: read_clinical([path], TableOptions()), 2)  # noqa: B023
                peer = best_time(lambda: pd.read_csv(path), 2)  # noqa: B023
                yield ratio_row(
                    f"Read {patients:,} patients × {VISITS} visits × {FEATURES} features", ours, "pandas", peer
                )
            costs.append(measure("table", path))
    yield growth(f"Import 10,000, then 100,000 patients × {VISITS} visits × {FEATURES} features", *costs)
