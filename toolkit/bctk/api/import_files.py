"""`bct import`: files or DataFrames in, a stored view and an account of it out."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from bctk.api.import_summary import describe
from bctk.api.provenance import command_line
from bctk.errors import BctError, some_of
from bctk.readers.cbioportal import Study, open_study
from bctk.readers.clinical import read_clinical
from bctk.readers.expression import read_expression
from bctk.readers.import_options import ExpressionOptions, ImportOptions, MutationOptions, TableOptions
from bctk.readers.mutations import read_mutations
from bctk.readers.samples import read_sample_sheet
from bctk.readers.sheets import Source
from bctk.readers.snapshot import SIMULATED_NOTE, Snapshot
from bctk.store.hashing import hash_data, hash_frame, hash_path
from bctk.store.manifest import Manifest, Origin
from bctk.store.repo import Repo, open_repo, view_name

READER_VERSION = "1"
"""Raise this when the same files and options would be read differently."""
log = logging.getLogger(__name__)


def import_table(
    files: Source | Sequence[Source], name: str, *, repo: str | Path | None = None, **options: Any
) -> pd.DataFrame:
    """Store one or more tables, side by side by patient, as a view. Returns each column's type and role.

    The options are those of `bct import table`, with `_` for `-`.
    """
    sources = [files] if isinstance(files, str | Path | pd.DataFrame) else list(files)
    if not sources:
        raise BctError("Give at least one table to import.")
    checked = TableOptions.checked(**options)
    origin = _origin("table", sources, {}, checked, name)
    return _import(open_repo(repo), name, origin, checked, lambda: read_clinical(sources, checked))


def import_expression(
    file: Source,
    name: str = "expression",
    *,
    samples: Source | None = None,
    probes: Source | None = None,
    aliases: Source | None = None,
    repo: str | Path | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Store an expression matrix as a view of tumour samples by genes, on a log scale.

    `samples` is a table of each sample's patient, visit and type; `probes` and `aliases` give gene symbols.
    The options are those of `bct import expression`.
    """
    checked = ExpressionOptions.checked(**options)
    origin = _origin("expression", [file], {"samples": samples, "probes": probes, "aliases": aliases}, checked, name)

    def read() -> Snapshot:
        sample_sheet = None if samples is None else read_sample_sheet(samples)
        return read_expression(file, checked, probes=probes, aliases=aliases, sample_sheet=sample_sheet)

    return _import(open_repo(repo), name, origin, checked, read)


def import_mutations(
    file: Source,
    name: str = "mutations",
    *,
    samples: Source | None = None,
    panels: str | Path | Sequence[str | Path] = (),
    aliases: Source | None = None,
    repo: str | Path | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Store a MAF as a view of non-silent variant counts by gene, with their total in `mutation_count`.

    `samples` lists who was sequenced, and `panels` on which genes. The options are those of `bct import mutations`.
    """
    lists = [panels] if isinstance(panels, str | Path) else list(panels)
    checked = MutationOptions.checked(**options)
    origin = _origin("mutations", [file], {"samples": samples, "panels": lists, "aliases": aliases}, checked, name)

    def read() -> Snapshot:
        return read_mutations(file, checked, samples=samples, panels=lists, aliases=aliases)

    return _import(open_repo(repo), name, origin, checked, read)


def import_cbioportal(
    study: str | Path,
    name: str | None = None,
    *,
    aliases: Source | None = None,
    repo: str | Path | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Store a study's folder or archive as the views `clinical`, `mutations` and `expression`, where it has them.

    `name` goes before each view's name. The options are those of `bct import table`, for the clinical files.
    """
    checked = TableOptions.checked(**options)
    store = open_repo(repo)
    names = {view: view_name(f"{name}_{view}" if name else view) for view in ("mutations", "expression", "clinical")}
    whole = _origin("cbioportal", [study], {"aliases": aliases}, checked, name)
    common = {option: value for option, value in whole.options.items() if option in ImportOptions.model_fields}
    origins = {
        view: whole.model_copy(update={"options": (whole.options if view == "clinical" else common) | {"view": view}})
        for view in names
    }
    stored = {view: found for view in names if (found := store.find_same(names[view], origins[view]))}
    # An archive is slow to open. The clinical view is published last, and its notes list the study's views.
    if "clinical" in stored and _views_note(stored) in stored["clinical"].notes:
        return pd.concat([describe(stored[view], again=True) for view in reversed(stored)], ignore_index=True)

    with open_study(Path(study)) as files:
        readers = _study_readers(files, checked, aliases)
        snapshots = {view: read() for view, read in readers.items() if view not in stored}
    if files.unread:
        log.info("Not imported: %s.", some_of(files.unread, 12))
    if clinical := snapshots.get("clinical"):
        snapshots["clinical"] = replace(clinical, notes=[*clinical.notes, _views_note(readers)])
    made = stored | {view: _publish(store, names[view], snapshots[view], origins[view], checked) for view in snapshots}
    return pd.concat([describe(made[view], again=view in stored) for view in reversed(readers)], ignore_index=True)


def _views_note(views: Mapping[str, object]) -> str:
    return f"The study has {' and '.join(sorted(views))} data."


def _study_readers(study: Study, options: TableOptions, aliases: Source | None) -> dict[str, Callable[[], Snapshot]]:
    parts = study.parts
    common = options.model_dump(include=set(ImportOptions.model_fields))

    def mutations() -> Snapshot:
        sequenced = study.sequenced(options.encoding)
        counting = MutationOptions(**common)
        return read_mutations(parts["mutations"], counting, sequenced=sequenced, panels=study.panels, aliases=aliases)

    def expression() -> Snapshot:
        in_rows, samples = ExpressionOptions(**common, genes_in="rows"), study.sample_sheet(options.encoding)
        return read_expression(parts["expression"], in_rows, aliases=aliases, sample_sheet=samples)

    tables = [parts[part] for part in ("patients", "samples") if part in parts]
    readers = {view: read for view, read in (("mutations", mutations), ("expression", expression)) if view in parts}
    return readers | ({"clinical": lambda: read_clinical(tables, options)} if tables else {})


def _import(
    store: Repo, name: str, origin: Origin, options: ImportOptions, read: Callable[[], Snapshot]
) -> pd.DataFrame:
    if same := store.find_same(name, origin):
        return describe(same, again=True)
    return describe(_publish(store, name, read(), origin, options))


def _publish(store: Repo, name: str, snapshot: Snapshot, origin: Origin, options: ImportOptions) -> Manifest:
    if options.simulated:
        snapshot = replace(snapshot, notes=[SIMULATED_NOTE, *snapshot.notes])
    return store.publish(name, snapshot, origin)


def _origin(
    command: str, sources: Sequence[Source], tables: Mapping[str, Any], options: ImportOptions, name: str | None
) -> Origin:
    """Inputs are named by their part, not their file, so that a renamed file is still the same input."""
    inputs: dict[str, str] = {}
    for part, given in {"file": list(sources), **tables}.items():
        listed = given if isinstance(given, list) else [] if given is None else [given]
        inputs |= {f"{part} {number}": _hash(source) for number, source in enumerate(listed, start=1)}
    chosen = _joined(options.model_dump(mode="json", exclude_defaults=True))
    flags = chosen | {
        part: [*map(_shown, given)] if isinstance(given, list) else _shown(given) for part, given in tables.items()
    }
    if isinstance(visits := flags.get("visits"), dict):
        flags["visits"] = ",".join(f"{suffix}={visit:g}" for suffix, visit in visits.items())
    recodings = flags.get("recode", {}).items()
    flags["recode"] = {f"{column}:{old}": new for column, changes in recodings for old, new in changes.items()}
    words = ["import", command, *map(_shown, sources)]
    return Origin(
        plugin=f"import {command}",
        plugin_version=READER_VERSION,
        options=chosen,
        inputs=inputs,
        command=command_line(words, name=name, **flags),
    )


def _joined(value: Any) -> Any:
    """Lists of names as the command line has them, so that both ways of asking make the same version."""
    if isinstance(value, dict):
        return {key: _joined(item) for key, item in value.items()}
    return ",".join(value) if isinstance(value, list) else "" if value is None else value


def _shown(source: Source | None) -> object:
    return Path(source) if isinstance(source, str) else source


def _hash(source: Source) -> str:
    if isinstance(source, pd.DataFrame):
        # In slices, because hashing copies the values.
        slices = (source.iloc[:, start : start + 1000] for start in range(0, source.shape[1], 1000))
        return hash_data([*map(hash_frame, slices), *map(str, source.index.names)])
    if not Path(source).exists():
        raise BctError(f"There is no file {source}.")
    return hash_path(source)
