"""Runs a case extractor over a case sheet. Each finished case is cached, so a rerun resumes."""

import json
import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np
import pandas as pd
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from bctk.arrays import Array
from bctk.errors import BctError
from bctk.extraction.one_case import CaseResult, CaseTask, MapOutput
from bctk.extraction.origins import keep_option_files, origin_of
from bctk.extraction.workers import Failure, Limits, Workers
from bctk.plugin.contracts import CaseExtractor
from bctk.readers.case import Case
from bctk.readers.cases import CaseSheet
from bctk.readers.snapshot import Snapshot
from bctk.store.hashing import hash_data, hash_path
from bctk.store.manifest import CaseReport, Manifest, Origin
from bctk.store.repo import Repo

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CaseExtraction:
    """One extractor, and where and how it runs."""

    name: str
    plugin: CaseExtractor
    workers: Workers
    limits: Limits | None = None
    maps: MapOutput | None = None
    command: str = ""
    sheet_name: str = ""

    def publish(self, sheet: CaseSheet, repo: Repo, view: str) -> Manifest:
        """Store the cases that succeed, and record the others with their reasons."""
        cases = sheet.cases
        contents = _content_hashes(cases, self.workers.jobs)
        origin = origin_of(self.name, self.plugin, self.command).model_copy(update={"sheet": self.sheet_name})
        if not self.maps and (same := repo.find_same(view, _with_cases(origin, sheet, contents))):
            log.info("%s already holds these cases with these options.", same.label)
            return same

        repo.create()
        cache = _Cache(repo.cache / "cases" / hash_data(origin.identity)[:24])
        results: dict[int, CaseResult | Failure] = {}
        for index, content in enumerate(contents):
            if not self.maps and (cached := cache.get(content)):
                results[index] = cached
        if results:
            log.info("%d of %d cases were done before.", len(results), len(cases))
        if waiting := [index for index in range(len(cases)) if index not in results]:
            self.workers.require([self.name])
            self.plugin.warm_up()
            task, items = CaseTask(self.plugin, self.maps), [cases[index] for index in waiting]
            # Publishing needs Feast, which is slow to import.
            load_feast = partial(import_module, "bctk.store.registry")
            for position, result in self.workers.attempt(task, items, self.name, self.limits, meanwhile=load_feast):
                index = waiting[position]
                if isinstance(result, Failure):
                    log.warning("%s failed: %s", cases[index].name, result.reason)
                else:
                    result = cache.put(contents[index], result)
                results[index] = result

        origin = origin.model_copy(update={"basis": self._keep_one_basis(cases, results)})
        ordered = [(cases[index], results[index]) for index in range(len(cases))]
        done = [(case, result) for case, result in ordered if isinstance(result, CaseResult)]
        failed = [_report(case, r.reason) for case, r in ordered if isinstance(r, Failure)]
        if not done:
            raise BctError(f"Every case failed, so nothing was stored. {failed[0].case}: {failed[0].text}")
        kept = [None if isinstance(results[index], Failure) else content for index, content in enumerate(contents)]
        return repo.publish(
            view,
            self._snapshot(sheet, done),
            _with_cases(origin, sheet, kept),
            add_files=lambda folder: keep_option_files(self.plugin, folder),
            failed=failed,
            case_notes=[_report(case, note) for case, result in done for note in result.notes],
        )

    def _keep_one_basis(self, cases: Sequence[Case], results: dict[int, CaseResult | Failure]) -> str:
        """The commonest basis. Cases with another become failures: their features would share only the names."""
        start = self.plugin.basis_note
        done = {index: one.notes for index, one in results.items() if start and isinstance(one, CaseResult)}
        bases = {index: note for index, notes in done.items() for note in notes if note.startswith(start)}
        usual = max(sorted(set(bases.values())), key=list(bases.values()).count, default="")
        for index in sorted(index for index, basis in bases.items() if basis != usual):
            reason = f"{bases[index]} In most cases: {usual} Name in the options what all the cases have."
            log.warning("%s failed: %s", cases[index].name, reason)
            results[index] = Failure(reason)
        return usual

    def _snapshot(self, sheet: CaseSheet, done: Sequence[tuple[Case, CaseResult]]) -> Snapshot:
        keys = pd.DataFrame(
            [(case.patient_id, case.lesion_id, case.time) for case, _ in done],
            columns=["patient_id", "lesion_id", "time"],
        )
        keys = keys if sheet.by_lesion else keys.drop(columns="lesion_id")
        results = [result for _, result in done]
        if results[0].names is None:
            arrays = [result.values for result in results]
            empty = pd.DataFrame(index=keys.index)
            return Snapshot(keys, empty, self.plugin.modality, "images", sheet.time_axis, arrays=arrays)
        layouts = dict.fromkeys(result.names or () for result in results)
        names = pd.Index(dict.fromkeys(name for layout in layouts for name in layout).keys())
        places = {layout: names.get_indexer(layout) for layout in layouts}
        values = np.full((len(results), len(names)), np.nan)
        for row, result in zip(values, results, strict=True):
            row[places[result.names or ()]] = result.values
        return Snapshot(keys, pd.DataFrame(values, columns=names), self.plugin.modality, time_axis=sheet.time_axis)


def _report(case: Case, text: str) -> CaseReport:
    return CaseReport(case=case.name, text=text, patient_id=case.patient_id, time=case.time)


def _content_hashes(cases: Sequence[Case], threads: int) -> list[str]:
    """A hash of each case's files and settings."""

    def hash_or_none(path: Path) -> str | None:
        try:
            return hash_path(path)
        except OSError:
            return None

    files: list[Mapping[str, Sequence[Path]]] = [case.files() for case in cases]
    paths = list({path for columns in files for column in columns.values() for path in column})
    with ThreadPoolExecutor(threads) as pool:
        digests = dict(zip(paths, pool.map(hash_or_none, paths), strict=True))
    # A file that this extractor never opens may be missing, so a missing one is part of the content too.
    return [
        hash_data([{name: [digests[path] for path in column] for name, column in columns.items()}, case.settings()])
        for case, columns in zip(cases, files, strict=True)
    ]


def _with_cases(origin: Origin, sheet: CaseSheet, contents: Sequence[str | None]) -> Origin:
    rows = [[case.patient_id, case.lesion_id, case.time, x] for case, x in zip(sheet.cases, contents, strict=True)]
    digest = hash_data([sheet.time_axis, sorted(rows, key=str)])
    return origin.model_copy(update={"inputs": origin.inputs | {"cases": digest}})


class _Cache:
    """One file for each case's content, under one extractor's options."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._layouts: dict[tuple[str, ...], tuple[str, ...]] = {}

    def get(self, content: str) -> CaseResult | None:
        try:
            with safe_open(self.folder / content, "numpy") as file:
                about = json.loads(file.metadata()["about"])
                return self._result(about["names"], file.get_tensor("values"), about["notes"])
        except (FileNotFoundError, SafetensorError):
            return None

    def put(self, content: str, result: CaseResult) -> CaseResult:
        self.folder.mkdir(parents=True, exist_ok=True)
        about = json.dumps({"names": result.names, "notes": result.notes})
        with NamedTemporaryFile(dir=self.folder, suffix=".part", delete=False) as file:
            file.write(safetensors.numpy.save({"values": result.values}, {"about": about}))
        Path(file.name).replace(self.folder / content)
        return self._result(result.names, result.values, result.notes)

    def _result(self, names: Sequence[str] | None, values: Array, notes: Sequence[str]) -> CaseResult:
        # Cases share one copy of the names, which would otherwise outweigh the values.
        shared = None if names is None else self._layouts.setdefault(tuple(names), tuple(names))
        return CaseResult(shared, values, tuple(notes))
