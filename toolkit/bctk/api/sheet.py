"""`bct sheet`: a case sheet from a cohort's own table."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from bctk.errors import BctError, some_of
from bctk.outputs import check_free, new_file
from bctk.readers import sql
from bctk.readers.cases import read_cases, read_cells
from bctk.readers.patterns import match_column
from bctk.readers.tables import to_numbers, write_table

log = logging.getLogger(__name__)

_FIELD = re.compile(r"\{([^{}]+?)(?::0(\d\d?)d)?\}")


def sheet(
    table: str | Path | pd.DataFrame,
    columns: Mapping[str, str],
    out: str | Path | None = None,
    *,
    files: str | Path | None = None,
    where: str | None = None,
    date_format: str | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """A case sheet with paths relative to the working folder; `out` saves it.

    Each of `columns` is made from the table's column, a template such as `{id}/t1.nii.gz`, or SQL. Paths
    start from `files`, or else from the table's folder. `attrs["missing"]` lists those that do not exist.
    """
    if out is not None:
        check_free(out, overwrite)
    cells = read_cells(table)
    if where:
        passes = _evaluate(where, cells)
        if not pd.api.types.is_bool_dtype(passes):
            raise BctError(f"{where!r} is not a condition. Compare it with something, such as `age < 50`.")
        cells = cells[passes.fillna(False)]
        if cells.empty:
            raise BctError(f"No row of the table has {where}.")
    made = pd.DataFrame({name: _column(recipe, cells) for name, recipe in columns.items()})
    folder = files or (Path.cwd() if isinstance(table, pd.DataFrame) else Path(table).parent)
    cases = read_cases(made, date_format, Path(folder))
    if unfit := [case for case in cases.cases if case.problem]:
        raise BctError(f"{some_of(case.name for case in unfit)}: {unfit[0].problem} To leave rows out, use --where.")
    paths = (source.path for case in cases.cases for sources in case.sources.values() for source in sources)
    missing = [str(path) for path in dict.fromkeys(paths) if not path.exists()]
    if missing:
        log.warning("%d file(s) do not exist: %s. Check --files.", len(missing), some_of(missing, 3))
    if out is not None:
        with new_file(out, overwrite) as path:
            write_table(cases.to_frame(Path(out).absolute().parent), path)
    result = cases.to_frame(Path.cwd())
    result.attrs = {"missing": missing}
    return result


def _column(recipe: str, cells: pd.DataFrame) -> pd.Series:
    if _FIELD.search(recipe):
        return _fill_template(recipe, cells)
    try:
        return cells[match_column(recipe, list(cells.columns))]
    except BctError:
        return _evaluate(recipe, cells)


def _fill_template(template: str, cells: pd.DataFrame) -> pd.Series:
    """A row with a blank in any of the template's columns stays blank."""
    text, *rest = _FIELD.split(template)
    filled = pd.Series(text, cells.index, dtype=object)
    for name, width, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        filled = filled + cells[match_column(name, list(cells.columns))].str.zfill(int(width or 0)) + text
    return filled.where(filled.notna(), None)


def _evaluate(expression: str, cells: pd.DataFrame) -> pd.Series:
    used = {match_column(name, list(cells.columns)) for name in sql.columns_in(expression)}
    typed = {name: cells[name] if (numbers := to_numbers(cells[name])) is None else numbers for name in used}
    return sql.evaluate(expression, pd.DataFrame(typed, cells.index))
