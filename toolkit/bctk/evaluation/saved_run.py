"""Reading a run's folder."""

from collections import defaultdict
from pathlib import Path

import pandas as pd

from bctk.errors import BctError
from bctk.evaluation.results import RUN_FORMAT, RunRecord
from bctk.readers.delimited import FORMULA_START


def read_record(folder: Path) -> RunRecord:
    """What the run was asked for and what it used."""
    path = _file(folder, "run.json")
    try:
        return RunRecord.read(path, "run", RUN_FORMAT)
    except ValueError as error:
        raise BctError(f"{path} is damaged, or is not a record of `bct fit`. Fit the model again.") from error


def read_predictions(folder: Path) -> pd.DataFrame:
    """The held-out predictions. Ids and class names, even `001` and `NA`, stay text."""
    record, path = read_record(folder), _file(folder, "predictions.csv")
    scores = ["duration", "risk"] if record.task == "survival" else [f"p_{name}" for name in record.classes]
    types = defaultdict(lambda: "str", dict.fromkeys(scores, "float") | {"repeat": "int", "fold": "int"})
    keys = ["patient_id", "repeat", "fold", *(["group"] if record.scheme == "by-group" else [])]
    try:
        table = pd.read_csv(path, dtype=types, keep_default_na=False, float_precision="round_trip")
        if lacking := [name for name in [*keys, "truth", *scores] if name not in table]:
            raise ValueError(f"it has no column {lacking[0]}")
    except ValueError as error:
        raise BctError(f"{path} is not as `bct fit` wrote it ({error}). Fit the model again.") from error
    for name in table.select_dtypes(object):
        # `write_table` puts an apostrophe before what a spreadsheet would take for a formula.
        table[name] = table[name].str.replace(f"^'(?={FORMULA_START})", "", regex=True)
    return table


def _file(folder: Path, name: str) -> Path:
    if not Path(folder).is_dir():
        raise BctError(f"There is no folder {folder}. Give the folder that `bct fit` wrote.")
    if not (path := Path(folder) / name).is_file():
        raise BctError(f"{folder} is not a run: it has no {name}. Give the folder that `bct fit` wrote.")
    return path
