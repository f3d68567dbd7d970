"""What a 5 × 5 `gbdt` run costs beyond the LightGBM fits in it, at the size of Duke's cohort. One core each."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import lightgbm
import numpy as np
import pandas as pd

import bctk
from bctk.report import run_report
from bctk_plugins.gbdt import Gbdt
from benchmarks.timing import Row, best_time, seconds

_MOST_OVERHEAD, _MOST_REPORT_S = 1.3, 5


def simulated_table(n: int = 922, p: int = 507) -> pd.DataFrame:
    random = np.random.default_rng(0)
    factors = random.normal(size=(n, 20))
    values = factors @ random.normal(size=(20, p)) / 4 + random.normal(size=(n, p))
    odds = np.log([0.65, 0.11, 0.06, 0.18]) + 0.6 * factors[:, :4] + random.gumbel(size=(n, 4))
    return pd.DataFrame(values).add_prefix("texture_").assign(patient_id=range(n), subtype=odds.argmax(axis=1))


def recorded_fits(arguments: dict[str, Any]) -> list[list[Any]]:
    """Every booster of a run: its parameters, training data, rounds, and the rows that it scored while tuning."""
    fits: list[list[Any]] = []
    learn, trace = Gbdt.learn, Gbdt.trace

    def record_learn(self: Gbdt, problem: Any, setting: Any) -> Any:
        fits.append([self.parameters(problem, setting["leaves"]), problem, setting["rounds"], problem.x[::4]])
        return learn(self, problem, setting)

    def record_trace(self: Gbdt, problem: Any, path: Any, x: Any) -> Iterator[Any]:
        fits.append(fit := [self.parameters(problem, path[0]["leaves"]), problem, 0, x])
        for setting, scores in zip(path, trace(self, problem, path, x), strict=True):
            fit[2] = setting["rounds"]
            yield scores

    with patch.multiple(Gbdt, learn=record_learn, trace=record_trace):
        bctk.fit("gbdt", **arguments)
    return fits


def run() -> Iterator[Row]:
    write_run, report_times = run_report.write_run, []

    def timed_report(*arguments: Any) -> Any:
        start = time.perf_counter()
        metrics = write_run(*arguments)
        report_times.append(time.perf_counter() - start)
        return metrics

    with TemporaryDirectory() as folder:
        repo = Path(folder) / "repo"
        bctk.import_table(simulated_table(), "mri", repo=repo)
        arguments = {"features": "mri", "repo": repo, "out": Path(folder) / "run", "overwrite": True, "jobs": 1}
        fits = recorded_fits(arguments)
        with patch.object(run_report, "write_run", timed_report):
            ours = best_time(lambda: bctk.fit("gbdt", **arguments), 1) - report_times[0]

    def bare_loop() -> None:
        binned: dict[Any, lightgbm.Dataset] = {}
        for parameters, problem, rounds, held_out in fits:
            data = binned.setdefault(problem, lightgbm.Dataset(problem.x, problem.labels))
            lightgbm.train(parameters, data, rounds, keep_training_booster=True).predict(held_out, num_threads=1)

    bare = best_time(bare_loop, 1)
    yield Row(
        "`bctk.fit('gbdt')`, 922 × 507, 5 × 5 folds, one core, after imports: store, tuning, SHAP and saving",
        seconds(ours),
        f"the same {len(fits)} LightGBM fits {seconds(bare)}",
        f"{ours / bare:.2f}× the cost",
        f"at most {_MOST_OVERHEAD}×: {'met' if ours / bare <= _MOST_OVERHEAD else 'missed'}",
    )
    verdict = f"under {_MOST_REPORT_S} s: {'met' if report_times[0] < _MOST_REPORT_S else 'missed'}"
    yield Row("Its metrics and report", seconds(report_times[0]), target=verdict)
