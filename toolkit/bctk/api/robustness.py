"""`bct robustness`: how much each feature depends on where exactly the outline was drawn."""

import logging
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from pydantic import Field

from bctk.api.export import save_table
from bctk.errors import BctError, suggest
from bctk.evaluation.agreement import intraclass_correlation
from bctk.extraction.workers import Failure, Workers
from bctk.imaging.morphology import perturbed
from bctk.outputs import check_free
from bctk.plugin import CaseExtractor, Lesion, Options, Volume, create
from bctk.readers.cases import Case, open_lesion, read_cases
from bctk.store.hashing import hash_data

log = logging.getLogger(__name__)

_FEWEST_LESIONS = 3


class RobustnessOptions(Options):
    """Which outlines are compared."""

    readers: tuple[str, ...] = ()
    """Sheet columns with other readers' masks, such as mask_reader2. Without any, the mask is perturbed."""
    perturbations: int = Field(5, ge=1, le=100)
    """Perturbed outlines for each lesion, besides its own."""
    amount_mm: float = Field(1.0, gt=0, le=20)
    """How far a perturbed outline moves, as a root mean square."""
    least_icc: float = Field(0.75, ge=0, le=1)
    """A feature is robust if the lower end of its 95% interval reaches this."""
    date_format: str | None = None
    """How the sheet's dates are written, such as %d/%m/%Y, where that is not plain."""


def robustness(
    extractor: str,
    cases: str | Path | pd.DataFrame = "cases.csv",
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    seed: int = 0,
    scheduler: str | None = None,
    options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Each feature's intraclass correlation over several outlines of every lesion, with its 95% interval.

    `settings` are `readers=`, `perturbations=`, `amount_mm=`, `least_icc=` and the plugin's own options. The result's
    `attrs` have the `model` of ICC, the other outlines' median `dice`, and the `failed` cases with their reasons.
    """
    chosen, own = RobustnessOptions.take_from(settings)
    if chosen.readers and chosen.model_fields_set & {"perturbations", "amount_mm"}:
        raise BctError("--readers compares drawn masks, so --perturbations and --amount-mm do not apply.")
    plugin = create(CaseExtractor, extractor, **own, **(options or {}))
    sheet, workers = read_cases(cases, chosen.date_format).cases, Workers(jobs, scheduler)
    columns = _reader_columns(chosen.readers, sheet)
    if out:
        check_free(out, overwrite)
    if len(twice := [case for case in sheet if set(columns) <= case.sources.keys()]) < len(sheet):
        log.info("%d of %d lesions have every reader's mask.", len(twice), len(sheet))
    if len(twice) < _FEWEST_LESIONS:
        raise BctError(f"An ICC compares lesions with each other and needs {_FEWEST_LESIONS}; there are {len(twice)}.")

    workers.require([extractor])
    plugin.warm_up()
    task = _Outlines(plugin, columns, chosen.perturbations, chosen.amount_mm, seed)
    results = dict(workers.attempt(task, twice, f"{extractor} on each outline"))
    failed = {twice[at].name: one.reason for at, one in sorted(results.items()) if isinstance(one, Failure)}
    rated = [one for _, one in sorted(results.items()) if not isinstance(one, Failure)]
    for name, reason in failed.items():
        log.warning("%s failed: %s", name, reason)
    if len(rated) < _FEWEST_LESIONS:
        raise BctError(f"Too few lesions are left for an ICC. {next(iter(failed))}: {next(iter(failed.values()))}")

    names = pd.concat([features.head(0) for features, _ in rated]).columns
    ratings = np.array([features.reindex(columns=names) for features, _ in rated], float)
    icc, low, high = intraclass_correlation(ratings, same_raters=bool(columns))
    table = pd.DataFrame({"feature": names, "icc": icc, "icc_low": low, "icc_high": high})
    table["lesions"], table["robust"] = np.isfinite(ratings).all(axis=1).sum(axis=0), low >= chosen.least_icc
    if out:
        save_table(table, out, overwrite)
    overlap = float(np.median([dice for _, dice in rated]))
    table.attrs = {"model": "ICC(2,1)" if columns else "ICC(1,1)", "dice": overlap, "failed": failed}
    return table


def _reader_columns(readers: Sequence[str], cases: Sequence[Case]) -> tuple[str, ...]:
    known = sorted({column for case in cases for column in case.sources if column.startswith("mask_")})
    columns = tuple(dict.fromkeys(f"mask_{name.lower().removeprefix('mask_')}" for name in readers))
    for column in columns:
        if column not in known:
            raise BctError(f"The case sheet has no mask column {column!r}. {suggest(column, known)}")
    return columns


@dataclass(frozen=True)
class _Outlines:
    """Measures one case under each outline: its features, a row per outline, and the others' Dice with its own."""

    plugin: CaseExtractor
    columns: tuple[str, ...]
    perturbations: int
    amount_mm: float
    seed: int

    def __call__(self, case: Case) -> tuple[pd.DataFrame, list[float]]:
        lesion = open_lesion(case, self.plugin.default_label)
        rows, dice = [self.plugin.extract(lesion)], []
        if not isinstance(rows[0], Mapping):
            raise BctError("This extractor gives an image, not named features, so it has no ICC.")
        own = lesion.mask.array
        for mask in self._others(case, lesion):
            masks = ChainMap({"mask": mask}, cast(MutableMapping[str, Volume], lesion.masks))
            rows.append(self.plugin.extract(replace(lesion, masks=masks)))
            dice.append(2 * np.count_nonzero(own & mask.array) / (np.count_nonzero(own) + np.count_nonzero(mask.array)))
        return pd.DataFrame(rows), list(map(float, dice))

    def _others(self, case: Case, lesion: Lesion) -> Iterator[Volume]:
        if self.columns:
            yield from (lesion.masks[column] for column in self.columns)
            return
        # Seeded by the lesion's keys, so that the sheet's order and the number of jobs change nothing.
        rng = np.random.default_rng([self.seed, int(hash_data([case.patient_id, case.lesion_id, case.time]), 16)])
        yield from (perturbed(lesion.mask, self.amount_mm, rng) for _ in range(self.perturbations))
