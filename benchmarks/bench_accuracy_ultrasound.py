"""Malignancy in the BrEaST ultrasound cohort from image models, through the same calls that a user makes."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bctk
from benchmarks.timing import Row, print_table, public_data


def run() -> Iterator[Row]:
    if (data := public_data()) is None:
        yield Row("Ultrasound malignancy", "skipped: BCT_TEST_DATA is not set")
        return
    cases = data / "ultrasound" / "cases.csv"
    labels = pd.read_csv(cases, usecols=["patient_id", "diagnosis"])
    labels["shuffled"] = np.random.default_rng(0).permutation(labels.diagnosis)
    diagnosis, shuffled = "labels:diagnosis", "labels:shuffled"

    with tempfile.TemporaryDirectory() as folder:
        # One process, so that every study shares the frozen backbone's work.
        shared: dict[str, Any] = {"repo": Path(folder) / "repo", "jobs": 1}

        def study(work: str, modeller: str, goal: str = "", **settings: Any) -> Row:
            metrics = bctk.fit(modeller, out=Path(folder) / "run", overwrite=True, **shared, **settings).metrics
            auc, (low, high) = metrics["auc_macro"], metrics["intervals"]["auc_macro"]
            goals = {"0.85": auc >= 0.85, "above chance": low > 0.5, "at chance": low <= 0.5 <= high}
            verdict = goal and f"{goal}: {'met' if goals[goal] else 'missed'}"
            return Row(
                f"Ultrasound: {work}", f"AUC {auc:.3f}", result=f"95% CI {low:.3f} to {high:.3f}", target=verdict
            )

        bctk.import_table(labels, "labels", outcomes=("diagnosis", "shuffled"), repo=shared["repo"])
        bctk.extract("radiomics", cases, **shared)
        bctk.extract("patches", cases, **shared)
        bctk.extract("cnn", features="patches", name="frozen", **shared)
        bctk.extract("cnn", features="patches", target=diagnosis, **shared)
        for work, features, goal in [
            ("radiomics", "radiomics", ""),
            ("frozen cnn", "frozen", ""),
            ("frozen cnn and radiomics", "frozen,radiomics", "0.85"),
            ("cnn with its head, and radiomics", "cnn,radiomics", "0.85"),
        ]:
            yield study(f"{work}, logistic, 5 × 5 folds", "logistic", goal, features=features, target=diagnosis)

        yield study("rescnn, 5 folds", "rescnn", "above chance", features="patches", target=diagnosis, repeats=1)

        # Small images and a fixed penalty, which needs no inner folds, keep fine-tuning short on a CPU.
        bctk.extract("cnn", features="patches", target=shuffled, name="tuned", unfreeze=2, size=96, **shared)
        work = "cnn fine-tuned on shuffled labels at 96 pixels, logistic, 5 folds"
        yield study(
            work, "logistic", "at chance", features="tuned", target=shuffled, repeats=1, penalty="ridge", cost=1
        )


if __name__ == "__main__":
    print_table(run())
