"""What a cohort holds, told to the user before anything is trained."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from bctk.extraction.cohort import Cohort
from bctk.readers.times import format_times

log = logging.getLogger(__name__)


def describe(cohort: Cohort) -> None:
    target = cohort.target
    assert target is not None
    log.info("Patients: %s.", "; ".join(f"{patients:,} {text}" for text, patients in cohort.steps))
    if target.classes:
        classes = ", ".join(map("{} ({})".format, target.classes, target.counts))
        event = f"; the event is {target.classes[1]}" if len(target.classes) == 2 else ""
        log.info("Target %s: %s%s.", target.name, classes, event)
    for label, view in cohort.views.items():
        if block := cohort.replay.roots.get(label):
            size = "images" if view.kind == "images" else f"{len(block.names):,} columns"
            log.info("%s: %s, %s patients.", label, size, f"{len(np.unique(block.owners)):,}")
        else:
            log.info("%s: refitted in every fold.", label)
    if cohort.left_out:
        log.info("%d columns or views are left out; --dry-run lists them.", len(cohort.left_out))


def column_table(cohort: Cohort) -> pd.DataFrame:
    """Each column with its role, time and patients, and how it is used or why not."""
    rows: list[tuple[Any, ...]] = []
    for label, block in cohort.replay.roots.items():
        view = cohort.views[label]
        times = cohort.rows[label]["time"].dropna()
        span = "baseline"
        if len(times):
            span = " to ".join(dict.fromkeys(format_times(times.agg(["min", "max"]).to_numpy(), view.time_axis)))
        counts = (~np.isnan(block.per_patient(len(cohort.patients)))).sum(axis=0)
        visits = any(column.time is not None for column in view.columns.values())
        direct = cohort.inputs.get(label, ())
        if view.kind == "images":
            rows.append((label, "*", "feature", span, len(np.unique(block.owners)), "input"))
        for name, patients in zip(block.names, counts, strict=True):
            column = view.column(name)
            own_time = "baseline" if column.time is None else format_times(np.array([column.time]), view.time_axis)[0]
            use = "input" if direct is None or name in direct else "input of a learned view"
            rows.append((label, name, column.role, own_time if visits else span, int(patients), use))
    rows += [(label, "*", "feature", "", None, "refitted in every fold") for label in cohort.replay.steps]
    views = {view.name: view for view in [*cohort.facts.views, *cohort.views.values()]}
    for reference, reason in cohort.left_out.items():
        name, _, column_name = reference.partition(":")
        role = views[name].column(column_name).role if name in views else ""
        rows.append(
            (
                views[name].label if name in views else name,
                column_name.strip() or "*",
                role,
                "",
                None,
                f"left out: {reason}",
            )
        )
    table = pd.DataFrame(rows, columns=["view", "column", "role", "time", "patients", "use"])
    table.attrs["cohort"] = dict(cohort.steps)
    return table
