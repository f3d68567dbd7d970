"""`bct extract`: case extractors on a case sheet, and learned extractors on views."""

import logging
import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from bctk.api.export import as_table, check_table, save_table
from bctk.api.provenance import command_line, plugin_flags
from bctk.errors import BctError
from bctk.extraction.cases import CaseExtraction
from bctk.extraction.cohort import CohortOptions, assemble
from bctk.extraction.learned import LEARNED_NOTE, learned_origin, publish_learned
from bctk.extraction.one_case import MapOutput
from bctk.extraction.workers import Limits, Workers
from bctk.outputs import new_folder
from bctk.plugin.contracts import CaseExtractor, LearnedExtractor, Options, Runtime
from bctk.plugin.lookup import create, find
from bctk.readers.cases import CaseSheet, read_cases
from bctk.readers.roles import recognise
from bctk.store.manifest import Manifest
from bctk.store.reading import Reader
from bctk.store.repo import Repo, open_repo, view_name

log = logging.getLogger(__name__)


class CaseOptions(Options):
    """How any case extractor is run."""

    date_format: str | None = None
    """How the sheet's dates are written, such as %d/%m/%Y, where that is not plain."""
    maps: Path | None = None
    """A folder for voxel-wise maps."""
    map_format: Literal["nii.gz", "nii", "nrrd"] = "nii.gz"
    """The maps' file type."""
    timeout: float | None = None
    """Seconds after which a case fails; half an hour if left out."""
    memory: float | None = None
    """Gigabytes above which a case fails; a worker's share of free memory if left out."""

    @property
    def limits(self) -> Limits:
        return Limits(self.timeout, self.memory and self.memory * 1e9)


def extract(
    extractor: str,
    cases: str | Path | pd.DataFrame | None = None,
    *,
    name: str | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    repo: str | Path | None = None,
    jobs: int | None = None,
    seed: int = 0,
    device: str = "auto",
    scheduler: str | None = None,
    options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Run an extractor, store its features as a version of the view `name`, and return them.

    `settings` are the command's other flags: `features=`, `target=` and `where=` for a learned extractor,
    and the plugin's own options, which may also be given as `options`. The result's `attrs` have the `view`
    and the `failed` cases with their reasons.
    """
    running: dict[str, Any] = {"repo": repo, "jobs": jobs, "seed": seed, "device": device, "scheduler": scheduler}
    view = extract_view(extractor, cases, name, out, overwrite, options=options, **running, **settings)
    return stored_table(view, repo, out, overwrite)


def extract_view(
    extractor: str,
    cases: str | Path | pd.DataFrame | None = None,
    name: str | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    repo: str | Path | None = None,
    jobs: int | None = None,
    seed: int = 0,
    device: str = "auto",
    scheduler: str | None = None,
    options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Manifest:
    """`extract` without reading the result back."""
    on_cases = find(extractor, "case extractor", "learned extractor").kind == "case extractor"
    store, view, workers = open_repo(repo), view_name(name or extractor), Workers(jobs, scheduler)
    check_table(out, overwrite)
    host = CaseOptions if on_cases else CohortOptions
    chosen, own = host.take_from(settings)
    own |= options or {}
    shown = {"name": name, **chosen.model_dump(exclude_unset=True, exclude={"timeout", "memory", "maps"})}

    if isinstance(chosen, CaseOptions):
        plugin = create(CaseExtractor, extractor, Runtime(device), **own)
        cases = Path("cases.csv") if cases is None else cases if isinstance(cases, pd.DataFrame) else Path(cases)
        sheet, source = read_cases(cases, chosen.date_format), sheet_name(cases)
        command = command_line(["extract", extractor, cases], **shown, **plugin_flags(extractor, plugin, host))
        with ExitStack() as stack:
            folder = stack.enter_context(new_folder(chosen.maps, overwrite)) if chosen.maps else None
            maps = MapOutput(folder, chosen.map_format) if folder else None
            extraction = CaseExtraction(extractor, plugin, workers, chosen.limits, maps, command, source)
            made = extraction.publish(sheet, store, view)
        import_sheet_labels(sheet, store, source)
        return made

    assert isinstance(chosen, CohortOptions)
    if cases is not None:
        raise BctError(f"{extractor} learns from views, not from a case sheet. Name them with features=.")
    learner = create(LearnedExtractor, extractor, Runtime(device), **own)
    cohort = assemble(store, chosen, [learner], Runtime(device), keep_unlabelled=True)
    command = command_line(["extract", extractor], **shown, **plugin_flags(extractor, learner, host), seed=seed or None)
    origin = learned_origin(extractor, learner, cohort, seed, command)
    if same := store.find_same(view, origin):
        log.info("%s already holds this recipe.", same.label)
        return same

    def write_report(sections: Any, folder: Path) -> None:
        from bctk.report.run_report import write_sections

        folder.mkdir()
        write_sections(f"{view}, fitted on the whole cohort", sections, folder)

    return publish_learned(view, learner, origin, cohort, workers, write_report)


def sheet_name(cases: Path | pd.DataFrame) -> str:
    """A name for a sheet that other folders' `cases.csv` do not share."""
    if isinstance(cases, pd.DataFrame):
        return "dataframe"
    folder = cases.resolve().parent
    words = [cases.stem] if folder == Path.cwd() else [folder.name, cases.stem]
    return "_".join(re.findall("[a-z0-9]+", " ".join(words).lower()))[-60:].strip("_") or "cases"


def import_sheet_labels(sheet: CaseSheet, repo: Repo, name: str) -> None:
    """Keep a sheet's well-known outcome and site columns, such as `diagnosis`, so that a fit can follow at once."""
    wanted = [
        column
        for column in sheet.extra
        if (known := recognise(column)).role == "outcome" or known.concept in ("site", "acquisition")
    ]
    keys = sheet.keys()
    table = pd.concat([keys, sheet.extra[wanted].set_axis(keys.index)], axis=1).dropna(how="all", subset=wanted)
    if not wanted or table.empty:
        return
    from bctk.api.import_files import import_table

    columns = {option: key for option, key in (("lesion", "lesion_id"), ("time", "date")) if key in keys}
    try:
        import_table(table, f"{name}_labels", id="patient_id", visits="none", repo=repo.root, **columns)
    except BctError as error:
        log.warning("The sheet's %s could not be kept as labels: %s", ", ".join(wanted), error)


def stored_table(view: Manifest, repo: str | Path | None, out: str | Path | None, overwrite: bool) -> pd.DataFrame:
    table = as_table(Reader(open_repo(repo)).read_history(view))
    table.attrs = {"view": view.label, "failed": {failure.case: failure.text for failure in view.failed}}
    if view.learned:
        table.attrs["note"] = f"{view.label}: {LEARNED_NOTE}"
    if out:
        save_table(table, out, overwrite)
    return table
