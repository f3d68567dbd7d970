"""`bct check`: every problem of a cohort's images, before any computing."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bctk.errors import some_of
from bctk.extraction.workers import Failure, Workers
from bctk.imaging.quality import Findings
from bctk.outputs import check_free, new_file
from bctk.readers.cases import Case, CaseSheet, read_cases
from bctk.report.contact_sheet import Entry, contact_sheet
from bctk.report.inspection import check_case

log = logging.getLogger(__name__)

_LEAST_COHORT = 5
# What is compared across the cohort, and the least factor from the median that makes a value stand out.
_MEASURES: dict[str, tuple[Callable[[Findings], float | None], float]] = {
    "pixel spacing (mm)": (lambda found: found.spacing and max(found.spacing[:2]), 1.5),
    "slice spacing (mm)": (lambda found: found.spacing[2] if found.spacing and _axes(found) == 3 else None, 1.5),
    "lesion volume (mm³)": (lambda found: found.volume_mm3, 10),
    "mean signal": (lambda found: found.signal, 10),
}


def check(
    cases: str | Path | pd.DataFrame = "cases.csv",
    out: str | Path | None = None,
    *,
    date_format: str | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """One row per lesion, with its `status` (ok, warning or failed) and findings. `out` saves the contact sheet."""
    if out is not None:
        check_free(out, overwrite)
    sheet = read_cases(cases, date_format)
    results = dict(Workers(jobs, scheduler).attempt(check_case, sheet.cases, "Checking"))
    entries = [entry_of(case, results[at]) for at, case in enumerate(sheet.cases)]
    findings = [entry.findings for entry in entries]
    _flag_outliers(findings)
    _flag_copies(sheet.cases, findings)
    if out is not None:
        legend = "Masks are outlined in yellow; a case without one shows its box or line in blue."
        with new_file(out, overwrite) as path:
            path.write_text(contact_sheet("Image check", legend, entries), encoding="utf-8")
        log.info("Wrote %s.", out)
    return findings_table(sheet, findings)


def entry_of(case: Case, result: Entry | Failure) -> Entry:
    return Entry(case.name, Findings([result.reason])) if isinstance(result, Failure) else result


def findings_table(sheet: CaseSheet, findings: Sequence[Findings]) -> pd.DataFrame:
    rows = [
        {
            "status": found.status,
            "size": found.size and "×".join(map(str, found.size)),
            "spacing": found.spacing and " ".join(f"{step:.4g}" for step in found.spacing),
            **{name: getattr(found, name) for name in ("phases", "voxels", "volume_mm3", "grey_levels")},
            **{name: " ".join(getattr(found, name)) for name in ("problems", "warnings", "notes")},
        }
        for found in findings
    ]
    return pd.concat([sheet.keys(), pd.DataFrame(rows)], axis=1)


def _axes(found: Findings) -> int | None:
    return (found.size and sum(size > 1 for size in found.size)) or None


def _flag_outliers(findings: Sequence[Findings]) -> None:
    for name, (measure, factor) in _MEASURES.items():
        known = [(found, value) for found in findings if (value := measure(found))]
        if len(known) < _LEAST_COHORT:
            continue
        logs = np.log([value for _, value in known])
        distances = np.abs(logs - np.median(logs))
        # 1.48 median absolute deviations estimate one SD.
        for at in np.flatnonzero(distances > max(np.log(factor), 3.5 * 1.48 * np.median(distances))):
            found, value = known[at]
            found.warnings.append(f"Its {name} is {value:.3g}; the cohort's median is {np.exp(np.median(logs)):.3g}.")
    counts: dict[str, Callable[[Findings], int | None]] = {"phase(s)": lambda found: found.phases, "axes": _axes}
    for name, count in counts.items():
        usual, times = (Counter(filter(None, map(count, findings))).most_common(1) or [(0, 0)])[0]
        for found in findings:
            if count(found) not in {None, usual} and times > max(len(findings) / 2, 1):
                found.warnings.append(f"Its image has {count(found)} {name}; most have {usual}.")


def _flag_copies(cases: Sequence[Case], findings: Sequence[Findings]) -> None:
    """One lesion under two patients' ids would be in the training and the test folds at once."""
    alike = defaultdict(list)
    for case, found in zip(cases, findings, strict=True):
        if found.fingerprint:
            alike[found.fingerprint].append((case, found))
    for group in alike.values():
        for case, found in group if len(group) > 1 else ():
            twins = some_of(other.name for other, _ in group if other is not case)
            found.warnings.append(f"Its voxels are the very same as those of {twins}. Is a row or file repeated?")
