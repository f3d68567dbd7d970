"""What an import understood, from the version's manifest."""

import logging
from collections import Counter

import pandas as pd

from bctk.errors import some_of
from bctk.store.manifest import Manifest

log = logging.getLogger(__name__)


def describe(manifest: Manifest, again: bool = False) -> pd.DataFrame:
    """One row for each column. Counts and the reader's notes go to the log."""
    columns = [manifest.column(name) for name in manifest.names]
    mixed = any(column.role != "feature" for column in columns)
    summary = pd.DataFrame(
        {
            "view": manifest.label,
            "column": manifest.names,
            "type": [_type(manifest, name) for name in manifest.names],
            "role": [column.role for column in columns],
            "modality": [column.modality or manifest.modality for column in columns],
            "default_fit": [column.role == "feature" and (column.at_diagnosis or not mixed) for column in columns],
            "visit": pd.Series([column.time for column in columns], dtype=float),
            "detail": [_detail(manifest, name) for name in manifest.names],
        }
    )
    roles = ", ".join(f"{count:,} {role}" for role, count in Counter(summary["role"]).most_common())
    rows = f" in {manifest.n_rows:,} rows" if manifest.n_rows != manifest.n_patients else ""
    by = " by " + " and ".join(["lesion"] * manifest.by_lesion + [str(manifest.time_axis)] * bool(manifest.time_axis))
    log.info(
        "%s %s: %s patients%s; columns: %s.",
        "Already stored as" if again else "Stored",
        manifest.label,
        f"{manifest.n_patients:,}",
        rows + (by if manifest.by_lesion or manifest.time_axis else ""),
        roles,
    )
    for note in manifest.notes:
        log.info("  %s", note)
    skipped = summary["column"][(summary["role"] == "feature") & ~summary["default_fit"]]
    if len(skipped):
        log.info(
            "  A default fit skips %s features not recognised as known at diagnosis (%s). If they were, say so "
            "with --known.",
            f"{len(skipped):,}",
            some_of(skipped, 3),
        )
    return summary


def _type(manifest: Manifest, name: str) -> str:
    column = manifest.column(name)
    return "text" if name in manifest.levels else "date" if column.is_date else "status" if column.event else "number"


def _detail(manifest: Manifest, name: str) -> str:
    column = manifest.column(name)
    levels = manifest.levels.get(name, [])
    parts = [
        f"event (1) = {column.event}" if column.event else "",
        f"{len(levels):,} levels" if len(levels) > 6 else ", ".join(level[:20] for level in levels),
        f"made from {some_of(column.sources, 6)}" if column.sources else "",
    ]
    return "; ".join(filter(None, parts))
