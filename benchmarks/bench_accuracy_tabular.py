"""Macro AUC of the tabular modellers on the public cohorts, with default options and seed."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import bctk
from benchmarks.timing import Row, public_data
from tests.classical import cohorts

# Each task, the AUCs of untuned scikit-learn logistic regression and LightGBM, and what our modellers aim for.
TASKS = [
    ("TCGA PAM50", cohorts.tcga_pam50, (0.842, 0.858), {"gbdt": 0.85, "ensemble": 0.87}),
    ("I-SPY2 PAM50", cohorts.ispy2_pam50, (0.860, 0.859), {}),
    ("Duke luminal-like", cohorts.duke_luminal, (0.663, 0.659), {"ensemble": 0.70}),
    ("Duke Oncotype below 18", cohorts.duke_oncotype, (0.566, 0.498), {}),
    ("METABRIC relapse", cohorts.metabric_relapse, (0.566, 0.552), {}),
]


def score(modeller: str, task: dict[str, Any]) -> tuple[float, int]:
    run = bctk.fit(modeller, out=task["repo"].parent / "run", overwrite=True, importance="none", **task)
    return run.metrics["auc_macro"], run.metrics["n_patients"]


def run() -> Iterator[Row]:
    if not (data := public_data()):
        yield Row("Tabular accuracy", "skipped: BCT_TEST_DATA is not set")
        return
    for name, load, peers, targets in TASKS:
        with TemporaryDirectory() as folder:
            task = load(data, Path(folder) / "repo")
            untuned = dict(zip(("logistic", "gbdt"), peers, strict=True))
            for modeller in ("logistic", "gbdt", "ensemble"):
                auc, n = score(modeller, task)
                peer = f"untuned, 1 × 5 folds: {untuned[modeller]:.3f}" if modeller in untuned else ""
                target = targets.get(modeller)
                verdict = f"{target}: {'met' if auc >= target else 'missed'}" if target else ""
                yield Row(f"{name} ({n}), `{modeller}`, 5 × 5 folds", f"AUC {auc:.3f}", peer, "", verdict)
