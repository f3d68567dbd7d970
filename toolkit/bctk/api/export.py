"""Stored values as tables."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bctk.errors import BctError, some_of
from bctk.extraction.facts import Facts
from bctk.extraction.learned import LEARNED_NOTE
from bctk.extraction.selection import regrouped
from bctk.outputs import check_free, new_file
from bctk.plugin.contracts import split_list
from bctk.readers.patterns import match_columns
from bctk.readers.tables import table_format, write_table
from bctk.readers.times import format_times
from bctk.store.manifest import Manifest
from bctk.store.reading import Reader, Rows, decode
from bctk.store.repo import open_repo

log = logging.getLogger(__name__)

_KEYS = ["patient_id", "lesion_id", "date"]


def export(
    views: str | Sequence[str],
    *,
    out: str | Path | None = None,
    as_of: str | None = None,
    overwrite: bool = False,
    repo: str | Path | None = None,
) -> pd.DataFrame:
    """The keys, then one column per feature, of some views or `view:column` patterns side by side.

    One view without `as_of` gives every row. A name that two views share becomes `view:column`.
    """
    check_table(out, overwrite)
    reader = Reader(open_repo(repo))
    references = [reference.partition(":") for reference in regrouped(split_list(views), reader.repo.names())]
    manifests = [reader.repo.manifest(view) for view, _, _ in references]
    wanted = [match_columns([p], m.names) if p else None for m, (_, _, p) in zip(manifests, references, strict=True)]
    if len(manifests) == 1 and as_of is None:
        table = as_table(reader.read_history(manifests[0], wanted[0]))
    else:
        time = Facts(reader).resolve_as_of(None if as_of is None else str(as_of), manifests)
        table = _side_by_side([reader.read(view, time, names) for view, names in zip(manifests, wanted, strict=True)])
    learned = [view.label for view in manifests if view.learned]
    if learned:
        table.attrs["note"] = f"{some_of(learned)}: {LEARNED_NOTE}"
        log.warning("%s", table.attrs["note"])
    if out:
        save_table(table, out, overwrite)
    return table


def check_table(out: str | Path | None, overwrite: bool) -> None:
    """Refuse before the work what could not be written after it."""
    if out:
        table_format(out)
        check_free(out, overwrite)


def save_table(table: pd.DataFrame, out: str | Path, overwrite: bool) -> None:
    """A table's note goes in a file beside it, so that it travels with it."""
    with new_file(out, overwrite) as temporary:
        write_table(table, temporary)
    if note := table.attrs.get("note"):
        Path(f"{out}.note.txt").write_text(note + "\n", encoding="utf-8")


def as_table(rows: Rows) -> pd.DataFrame:
    view = rows.manifest
    keys = rows.keys.drop(columns="time")
    if view.time_axis:
        keys["date"] = format_times(rows.keys["time"].to_numpy(), view.time_axis)
    if rows.arrays is not None:
        return keys.assign(shape=[" × ".join(map(str, array.shape)) for array in rows.arrays])
    table = decode(rows.values, rows.names, view)
    taken = set(keys)
    table.columns = [f"{view.name}:{name}" if name in taken else name for name in rows.names]
    return pd.concat([keys, table], axis=1, copy=False)


def _side_by_side(parts: Sequence[Rows]) -> pd.DataFrame:
    if len(parts) == 1:
        return as_table(parts[0])
    tables = [as_table(rows).drop(columns="date", errors="ignore") for rows in parts]
    shared = {name for name, n in Counter(name for table in tables for name in table).items() if n > 1} - set(_KEYS)
    names = Counter(rows.manifest.name for rows in parts)
    for table, rows in zip(tables, parts, strict=True):
        prefix = rows.manifest.label if names[rows.manifest.name] > 1 else rows.manifest.name
        table.columns = [f"{prefix}:{name}" if name in shared else name for name in table]
    joined = tables[0]
    for table in tables[1:]:
        joined = joined.merge(table, how="outer", on=[key for key in _KEYS if key in joined and key in table])
    keys = [key for key in _KEYS if key in joined]
    return joined[keys + [name for name in joined if name not in keys]]


def diff(first: str, second: str, *, repo: str | Path | None = None) -> pd.DataFrame:
    """What differs between two versions: `what`, `first` and `second`. It is empty if nothing does."""
    reader = Reader(open_repo(repo))
    views = reader.repo.manifest(first), reader.repo.manifest(second)
    old, new = map(_settings, views)
    changes = [(name, old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)]
    if views[0].kind == "images" or views[1].kind == "images":
        return pd.DataFrame(changes, columns=["what", "first", "second"])
    tables = [as_table(reader.read_history(view)) for view in views]
    keys = [[key for key in _KEYS if key in table] for table in tables]
    if keys[0] != keys[1]:
        raise BctError(
            f"{views[0].label} is keyed by {', '.join(keys[0])} and {views[1].label} by {', '.join(keys[1])}."
        )
    a, b = (table.set_index(table[keys[0]].fillna("").agg(" ".join, axis=1)).drop(columns=keys[0]) for table in tables)
    for what, ours, theirs in (("rows", a.index, b.index), ("columns", a.columns, b.columns)):
        if len(ours.symmetric_difference(theirs)):
            changes.append((f"{what} only here", _counted(ours.difference(theirs)), _counted(theirs.difference(ours))))
    a, b = a.align(b, join="inner")
    differs = (a.to_numpy() != b.to_numpy()) & ~(a.isna().to_numpy() & b.isna().to_numpy())
    for column in np.flatnonzero(differs.any(axis=0)):
        row = differs[:, column].argmax()
        what = f"{a.columns[column]}: {differs[:, column].sum()} of {len(a)} rows, such as {a.index[row]}"
        changes.append((what, a.iloc[row, column], b.iloc[row, column]))
    return pd.DataFrame(changes, columns=["what", "first", "second"])


def _settings(view: Manifest) -> dict[str, object]:
    origin = view.origin
    return {
        "plugin": f"{origin.plugin} {origin.plugin_version}",
        **{f"option {name}": value for name, value in origin.options.items()},
        **{f"input {name}": digest[:12] for name, digest in origin.inputs.items()},
        **{f"recipe {name}": value for name, value in origin.recipe or ()},
        **{f"package {name}": version for name, version in origin.packages.items()},
        **{f"role of {name}": column.role for name, column in view.columns.items() if column.role != "feature"},
    }


def _counted(items: pd.Index) -> str:
    return f"{len(items)}: {some_of(items, 3)}" if len(items) else ""
