"""Several tables side by side, joined by their keys."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bctk.errors import BctError, some_of
from bctk.readers.cells import Cells, Decimal, as_numbers, as_text
from bctk.readers.table_keys import Keyed


def side_by_side(tables: Sequence[Keyed], wanted: set[str]) -> Keyed:
    """One row for every patient, lesion and time of any table, with each table's latest values by then."""
    if len(tables) == 1:
        return tables[0]
    _check_joinable(tables)
    entity = ["patient_id", *(["lesion_id"] if any("lesion_id" in table.keys for table in tables) else [])]
    known = (table.keys.drop(columns="time", errors="ignore").drop_duplicates() for table in tables)
    keys = reduce(lambda left, right: left.merge(right, how="outer"), sorted(known, key=lambda k: -k.shape[1]))
    if "lesion_id" in keys:
        keys["lesion_id"] = keys["lesion_id"].fillna(keys["patient_id"])
    axis = next((table.time_axis for table in tables if table.time_axis), None)
    if axis:
        times = pd.concat(keys.merge(table.keys) for table in tables).drop_duplicates()
        keys = times.sort_values([*entity, "time"], na_position="first", ignore_index=True)

    cells: dict[str, Cells] = {}
    decimals: dict[str, Decimal | None] = {}
    for table in tables:
        found = keys.merge(table.keys.assign(row=np.arange(len(table.keys))), how="left")
        rows = found.groupby(entity)["row"].ffill() if table.time_axis else found["row"]
        for name, column in table.cells.items():
            taken = column.take(pa.array(rows, pa.int64(), from_pandas=True))
            if name not in cells:
                cells[name], decimals[name] = taken, table.decimals[name]
            elif name in wanted:
                both = (_canonical(cells[name], decimals[name], name), _canonical(taken, table.decimals[name], name))
                cells[name], decimals[name] = _agreed(*both, keys, f"{table.label} and an earlier file", name), None
    return Keyed(", ".join(table.label for table in tables), keys, cells, decimals, axis)


def _check_joinable(tables: Sequence[Keyed]) -> None:
    if len(axes := {table.time_axis for table in tables} - {None}) > 1:
        raise BctError(f"The files count time differently ({' and '.join(sorted(map(str, axes)))}). Import each alone.")
    patients = [set(table.keys["patient_id"]) for table in tables]
    for at, table in enumerate(tables):
        others = [other for other in range(len(tables)) if other != at]
        same_columns = any(table.cells.keys() == tables[other].cells.keys() for other in others)
        if not same_columns and all(patients[at].isdisjoint(patients[other]) for other in others):
            other = tables[others[0]]
            raise BctError(
                f"{table.label} shares no patient with the other files. Its ids look like "
                f"{some_of(table.keys['patient_id'], 3)}; those of {other.label} like "
                f"{some_of(other.keys['patient_id'], 3)}. See --id and --id-format."
            )


def _canonical(cells: Cells, decimal: Decimal | None, name: str) -> Cells:
    numbers = as_numbers(cells, decimal, name)
    return as_text(cells if numbers is None else pa.array(numbers))


def _agreed(old: Cells, new: Cells, keys: pd.DataFrame, files: str, name: str) -> Cells:
    if (at := pc.index(pc.equal(pc.utf8_lower(old), pc.utf8_lower(new)), False).as_py()) >= 0:
        raise BctError(
            f"{files} disagree on {name!r} for {keys['patient_id'].iloc[at]} ({new[at].as_py()!r} and "
            f"{old[at].as_py()!r}). Use --exclude, or import them as separate views."
        )
    return pc.coalesce(old, new)
