"""`bct fit`: validate modellers on a cohort, and save each as a run."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bctk.api.provenance import command_line, plugin_flags
from bctk.errors import BctError
from bctk.evaluation.options import EvaluationOptions
from bctk.evaluation.saved_model import save_model
from bctk.evaluation.saved_run import read_predictions
from bctk.evaluation.study import Study, study_cohort
from bctk.extraction.cohort import CohortOptions, assemble
from bctk.extraction.facts import Facts
from bctk.extraction.labels import default_target
from bctk.extraction.overview import column_table, describe
from bctk.extraction.workers import Workers
from bctk.outputs import check_free, new_folder
from bctk.plugin.contracts import Modeller, Runtime, split_list
from bctk.plugin.features import Features
from bctk.plugin.lookup import create
from bctk.readers.tables import write_table
from bctk.store import upkeep
from bctk.store.reading import Reader
from bctk.store.repo import Repo, open_repo

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A saved run. `predict` and `compare` take it, or its folder."""

    modeller: str
    folder: Path
    metrics: dict[str, Any]
    """The contents of `metrics.json`."""

    @property
    def predictions(self) -> pd.DataFrame:
        """Every held-out prediction."""
        return read_predictions(self.folder)

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    def __repr__(self) -> str:
        name = "c_index" if "c_index" in self.metrics else "auc_macro"
        return f"Run({str(self.folder)!r}, n_patients={self.metrics['n_patients']}, {name}={self.metrics[name]})"


def fit(
    modeller: str | Sequence[str],
    *,
    out: str | Path | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
    repo: str | Path | None = None,
    jobs: int | None = None,
    seed: int = 0,
    device: str = "auto",
    scheduler: str | None = None,
    options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Any:
    """Cross-validate a modeller, fit it on everyone, and return the saved `Run`.

    `settings` are the command's other flags (`target=`, `features=`, `where=`, `as_of=`, `folds=`, ...) and
    the modeller's own options, which may also be given as `options`. Several modellers share their folds and
    give a list of runs; their options are named `modeller.option`. `dry_run` returns a DataFrame of the
    columns that would be used, and trains nothing.
    """
    names = list(dict.fromkeys(split_list(modeller)))
    store, workers, runtime = open_repo(repo), Workers(jobs, scheduler), Runtime(device)
    choice, rest = CohortOptions.take_from(settings)
    evaluation, own = EvaluationOptions.take_from(rest)
    modellers = _modellers(names, own | dict(options or {}), runtime)
    if out and not dry_run:
        for name in names:
            check_free(_folder(out, name, len(names) > 1), overwrite)

    choice = _with_target(store, choice)
    if dry_run:
        return _rehearse(store, choice, evaluation, list(modellers.values()), seed)
    cohort = study_cohort(store, choice, evaluation, list(modellers.values()), runtime)
    describe(cohort)
    study = Study.plan(cohort, evaluation, seed)

    from bctk.report.run_report import write_run

    runs = []
    for name, plugin in modellers.items():
        command = command_line(
            ["fit", name],
            **cohort.options.model_dump(exclude_unset=True),
            **evaluation.model_dump(exclude_defaults=True),
            **plugin_flags(name, plugin, CohortOptions, EvaluationOptions),
            seed=seed or None,
        )
        results, final = study.evaluate(name, plugin, workers, command)
        destination = _folder(out, name, len(names) > 1)
        with new_folder(destination, overwrite) as folder:
            save_model(folder / "model", cohort, final, results.record.modeller)
            (folder / "run.json").write_text(results.record.model_dump_json(indent=1), encoding="utf-8")
            write_table(results.predictions, folder / "predictions.csv")
            metrics = write_run(results, folder)
            upkeep.pin(store, destination, [*cohort.views, *(view.label for view in cohort.consulted)])
        runs.append(Run(name, destination, metrics))
    return runs[0] if isinstance(modeller, str) and len(runs) == 1 else runs


def load_features(*, repo: str | Path | None = None, **settings: Any) -> Features:
    """The inputs that `fit` would give a modeller with these `features=`, `where=` and `as_of=`, for use in Python.

    Learned views are refused, because no fold is known here to refit them in.
    """
    cohort = assemble(open_repo(repo), CohortOptions.parse(settings), [], Runtime())
    if cohort.replay.steps:
        raise BctError(f"{', '.join(cohort.replay.steps)} is learned. Use `fit`, or `export` to look at it.")
    return cohort.replay.source(cohort.inputs).cohort(np.arange(len(cohort.patients)))


def _rehearse(
    repo: Repo, choice: CohortOptions, evaluation: EvaluationOptions, modellers: Sequence[Modeller], seed: int
) -> pd.DataFrame:
    """The list of columns is most needed when the run would stop, so that is only a warning here."""
    cohort = None
    try:
        cohort = study_cohort(repo, choice, evaluation, modellers, Runtime())
        Study.plan(cohort, evaluation, seed)
    except BctError as error:
        cohort = cohort or assemble(repo, choice, modellers, Runtime())
        log.warning("The run would stop: %s", error)
    describe(cohort)
    return column_table(cohort)


def _modellers(names: Sequence[str], options: Mapping[str, Any], runtime: Runtime) -> dict[str, Modeller]:
    own: dict[str, dict[str, Any]] = {name: {} for name in names}
    for key, value in options.items():
        name, _, option = key.rpartition(".")
        if name not in own and (name or len(names) > 1):
            raise BctError(f"{key!r} is no option of `fit`. Name a modeller's own as in {names[0]}.{option}.")
        own[name or names[0]][option.replace("-", "_")] = value
    return {name: create(Modeller, name, runtime, **own[name]) for name in names}


def _with_target(repo: Repo, choice: CohortOptions) -> CohortOptions:
    if choice.target or not repo.names():
        return choice
    return choice.model_copy(update={"target": default_target(Facts(Reader(repo)))})


def _folder(out: str | Path | None, name: str, several: bool) -> Path:
    if out:
        return Path(out) / name if several else Path(out)
    candidates = (Path("runs") / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(folder for folder in candidates if not folder.exists())
