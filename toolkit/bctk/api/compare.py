"""`bct compare`: rank runs that were scored on the same patients and folds."""

import logging
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Protocol

import pandas as pd

from bctk.errors import BctError, some_of
from bctk.evaluation.comparison import Scored, check_paired, differences
from bctk.evaluation.results import RunRecord
from bctk.evaluation.saved_run import read_predictions, read_record
from bctk.outputs import check_free, new_file
from bctk.report.wording import as_columns, headline_of

log = logging.getLogger(__name__)


class Saved(Protocol):
    """What `bctk.fit` returns."""

    @property
    def folder(self) -> Path: ...


def compare(
    *runs: str | Path | Saved, out: str | Path | None = None, overwrite: bool = False, seed: int = 0
) -> pd.DataFrame:
    """Rank runs by macro AUC or C-index, and test each against the highest.

    `difference` is a run's score minus the highest. `p_holm` is corrected for every pair of runs, because
    which one is highest was not known beforehand. `out` names an HTML page that shows all the pairs.
    """
    folders = _named([Path(run) if isinstance(run, str | Path) else run.folder for run in runs])
    if out is not None:
        if Path(out).suffix.lower() not in (".html", ".htm"):
            raise BctError(f"The comparison is a web page, so --out must end in .html; got {out}.")
        check_free(out, overwrite)
    records = {name: read_record(folder) for name, folder in folders.items()}
    predictions = {name: read_predictions(folder) for name, folder in folders.items()}
    first, *rest = folders
    for name in rest:
        _check_same_task(records[first], records[name], (first, name))
        check_paired(predictions[first], predictions[name], (first, name))

    scored = {name: Scored.of(predictions[name], records[name].classes, seed) for name in folders}
    order = sorted(scored, key=lambda name: -round(scored[name].estimate.value, 12))
    pairs = pd.DataFrame(combinations(order, 2), columns=["other", "run"])
    pairs = pairs.join(differences([(scored[run], scored[other]) for other, run in pairs.to_numpy()]))
    ranking = pd.DataFrame(
        {
            "rank": rank,
            "run": name,
            "modeller": records[name].modeller.plugin,
            "views": ", ".join(view.label for view in records[name].views if view.direct),
            **as_columns({headline_of(records[name]).key: scored[name].estimate}),
        }
        for rank, name in enumerate(order, 1)
    ).merge(pairs[pairs["other"] == order[0]].drop(columns="other"), how="left", on="run")
    ranking.attrs = {"test": scored[first].test, "n_patients": len(scored[first].held_out.truth)}

    if out is not None:
        from bctk.report.comparison import write_comparison

        with new_file(out, overwrite) as path:
            write_comparison(path, ranking, pairs, records)
        log.info("Wrote %s.", out)
    return ranking


def _named(folders: Sequence[Path]) -> dict[str, Path]:
    """By their last part, unless two share it."""
    if len(folders) < 2:
        raise BctError(f"A comparison needs at least two runs; got {len(folders)}.")
    whole = [folder.resolve() for folder in folders]
    if twice := {path.name for path in whole if whole.count(path) > 1}:
        raise BctError(f"{some_of(sorted(twice))} is given twice. Name each run once.")
    by_name = {path.name: folder for path, folder in zip(whole, folders, strict=True)}
    return by_name if len(by_name) == len(folders) else {str(folder): folder for folder in folders}


def _check_same_task(first: RunRecord, second: RunRecord, names: tuple[str, str]) -> None:
    """One target can be written in several ways, so its values decide, not its name."""
    if (first.task, first.classes) != (second.task, second.classes):
        aims = [
            f"{name} predicts {'the time to ' * (record.task == 'survival')}{record.target} ({some_of(record.classes)})"
            for name, record in zip(names, (first, second), strict=True)
        ]
        raise BctError(f"These runs cannot be compared: {' and '.join(aims)}. Fit both on the same target.")
