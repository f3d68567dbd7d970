"""Looking at and looking after the store. Listing imports nothing heavy."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bctk.store import upkeep
from bctk.store.manifest import Manifest
from bctk.store.repo import open_repo

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)


def init(folder: str | Path | None = None) -> Path:
    """Make a feature repo, or complete one that is there. Returns its folder."""
    repo = open_repo(folder)
    feast_store(repo.root)
    return repo.root


def feast_store(repo: str | Path | None = None) -> Any:
    """The repo as a `feast.FeatureStore`, usable from any working folder."""
    from bctk.store.registry import open_feast

    return open_feast(open_repo(repo))


def list_features(*, repo: str | Path | None = None) -> "pd.DataFrame":
    """One row for each version of each view."""
    import pandas as pd

    return pd.DataFrame(version_rows(repo))


def version_rows(repo: str | Path | None) -> list[dict[str, Any]]:
    store = open_repo(repo)
    newest = {view.label for view in store.newest()}
    return [
        {
            "view": view.label,
            "newest": "yes" if view.label in newest else "",
            "kind": f"learned {view.kind}" if view.learned else view.kind,
            "modality": view.modality,
            "patients": view.n_patients,
            "rows": view.n_rows,
            "columns": len(view.names),
            "time": view.time_axis or "",
            "failed": len(view.failed),
            "made_by": view.origin.plugin,
            "created": f"{view.created:%Y-%m-%d %H:%M}",
        }
        for view in store.versions()
    ]


def manifest(view: str, *, repo: str | Path | None = None) -> Manifest:
    """All that is recorded about a version: options, inputs, packages, failed cases."""
    return open_repo(repo).manifest(view)


def show_features(view: str, *, repo: str | Path | None = None) -> "pd.DataFrame":
    """One row for each of a version's columns."""
    import pandas as pd

    return pd.DataFrame(column_rows(manifest(view, repo=repo)))


def column_rows(view: Manifest) -> list[dict[str, Any]]:
    return [
        {
            "column": name,
            "role": (column := view.column(name)).role,
            "type": "text" if name in view.levels else "date" if column.is_date else "number",
            "modality": view.modality_of(name),
            "known": f"{view.time_axis} {column.time:g}"
            if column.time is not None
            else "at diagnosis" * column.at_diagnosis,
            "values": f"1 = {column.event}" if column.event else _few(view.levels.get(name, ())),
        }
        for name in view.names
    ]


def _few(levels: Sequence[str]) -> str:
    return " | ".join(levels[:6]) + (f" | ... ({len(levels)})" if len(levels) > 6 else "")


def verify(*, repo: str | Path | None = None) -> "pd.DataFrame":
    """Check every file against its recorded hash: each `view` and its `problem`, None if it is whole.

    Feast's registry is rebuilt too if it has gone or fallen behind.
    """
    import pandas as pd

    store = open_repo(repo)
    found = pd.DataFrame(list(upkeep.damage(store)), columns=["view", "problem"])
    if len(found) and found["problem"].isna().all():
        feast_store(store.root)
    return found


def prune(*, yes: bool | Callable[["pd.DataFrame"], bool] = False, repo: str | Path | None = None) -> "pd.DataFrame":
    """List the caches and older versions that no run uses. They are removed only if `yes`.

    `yes` may be a function, which is shown the list and decides.
    """
    import pandas as pd

    store = open_repo(repo)
    found = upkeep.surplus(store)
    rows = [(one.item, round(one.bytes / 1e6, 2), one.reason) for one in found]
    table = pd.DataFrame(rows, columns=["item", "megabytes", "reason"])
    if found and (yes(table) if callable(yes) else yes):
        upkeep.remove(store, [one.path for one in found])
        log.info("Removed %d items (%.1f MB).", len(found), table["megabytes"].sum())
    return table
