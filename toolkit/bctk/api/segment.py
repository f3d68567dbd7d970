"""`bct segment`: masks, a case sheet that uses them, and overlays."""

import hashlib
import logging
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from bctk.api.check import entry_of, findings_table
from bctk.errors import BctError
from bctk.extraction.workers import Failure, Workers
from bctk.outputs import new_folder
from bctk.plugin import Segmenter, create
from bctk.readers.case import Case, Source
from bctk.readers.cases import read_cases
from bctk.readers.tables import write_table
from bctk.report.contact_sheet import contact_sheet
from bctk.report.inspection import segment_case

log = logging.getLogger(__name__)


def segment(
    segmenter: str,
    cases: str | Path | pd.DataFrame = "cases.csv",
    *,
    out: str | Path,
    date_format: str | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    options: dict[str, Any] | None = None,
    **more_options: Any,
) -> pd.DataFrame:
    """Segment every case into the folder `out`, whose `cases.csv` is ready for extraction.

    Returns one row per lesion, with `dice` where the sheet had a mask. A case that fails keeps its row, without a mask.
    """
    plugin = create(Segmenter, segmenter, **(options or {}), **more_options)
    sheet, workers, final = read_cases(cases, date_format), Workers(jobs, scheduler), Path(out).resolve()
    if any(
        one.path.resolve().is_relative_to(final) for case in sheet.cases for own in case.sources.values() for one in own
    ):
        raise BctError(f"The sheet's files lie in {out}, which would be replaced. Choose another --out.")
    workers.require([segmenter])
    entries, updated = {}, [_with_mask(case, None) for case in sheet.cases]
    with new_folder(out, overwrite) as folder:
        (folder / "masks").mkdir()
        (folder / "overlays").mkdir()
        for at, result in workers.attempt(partial(segment_case, plugin), sheet.cases, "Segmenting"):
            case = sheet.cases[at]
            if isinstance(result, Failure):
                entries[at] = entry_of(case, result)
                continue
            stem = _file_stem(case)
            (folder / "masks" / f"{stem}.nii.gz").write_bytes(result.mask_file)
            (folder / "overlays" / f"{stem}.png").write_bytes(result.overlay_file)
            entries[at], updated[at] = result.entry, _with_mask(case, final / "masks" / f"{stem}.nii.gz")
        ordered = [entries[at] for at in range(len(entries))]
        if not any(entry.picture for entry in ordered):
            raise BctError(f"No case could be segmented. {ordered[0].name}: {ordered[0].findings.problems[0]}")
        table = findings_table(sheet, [entry.findings for entry in ordered])
        table.insert(table.columns.get_loc("problems"), "dice", pd.Series([one.dice for one in ordered], dtype=float))
        write_table(table, folder / "segmentation.csv")
        write_table(replace(sheet, cases=updated).to_frame(final), folder / "cases.csv")
        legend = f"New masks are yellow, reference masks cyan, boxes and lines blue. {plugin.method()}"
        (folder / "overlays.html").write_text(contact_sheet(f"Masks from {segmenter}", legend, ordered), "utf-8")
    log.info("Look at %s, then extract from %s.", Path(out, "overlays.html"), Path(out, "cases.csv"))
    return table


def _with_mask(case: Case, mask: Path | None) -> Case:
    """The case's own mask becomes `mask_reference`, so that it is never taken for the new one."""
    sources, labels = dict(case.sources), dict(case.labels)
    if "mask" in sources:
        sources["mask_reference"] = sources.pop("mask")
        labels.pop("mask_reference", None)
    if "mask" in labels:
        labels["mask_reference"] = labels.pop("mask")
    return replace(case, sources=sources | ({"mask": (Source(mask),)} if mask else {}), labels=labels)


def _file_stem(case: Case) -> str:
    """Safe on any file system. The digest keeps apart names that differ only in case or punctuation."""
    digest = hashlib.sha256(repr((case.patient_id, case.lesion_id, case.time)).encode()).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9-]+', '_', case.name).strip('_-')[:60] or 'case'}_{digest}"
