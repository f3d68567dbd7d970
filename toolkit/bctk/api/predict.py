"""`bct predict`: a saved run's model on new patients, scored where they have labels."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from bctk.api.export import check_table, save_table
from bctk.api.extract import import_sheet_labels
from bctk.errors import BctError, some_of, suggest
from bctk.evaluation.metrics import summarise
from bctk.evaluation.prediction import check_same_making, predict_rows
from bctk.evaluation.saved_model import ModelSpec, SavedModel
from bctk.extraction.cases import CaseExtraction
from bctk.extraction.facts import Facts
from bctk.extraction.labels import read_labels
from bctk.extraction.origins import rebuild
from bctk.extraction.workers import Workers
from bctk.plugin.contracts import CaseExtractor, Runtime, split_list
from bctk.readers.cases import read_cases
from bctk.readers.times import looks_like_date
from bctk.store.as_of import AsOf
from bctk.store.manifest import Label, Manifest
from bctk.store.reading import Reader
from bctk.store.repo import Repo, open_repo, view_name

log = logging.getLogger(__name__)

Sheet: TypeAlias = str | Path | pd.DataFrame


def predict(
    run: Any,
    *,
    out: str | Path | None = None,
    cases: Sheet | Mapping[str, Sheet] | None = None,
    use: Mapping[str, str] | None = None,
    where: str | None = None,
    as_of: str | None = None,
    target: str | None = None,
    duration: str | None = None,
    standardise: str | Sequence[str] | bool = (),
    extrapolate: bool = False,
    new_patients: bool = False,
    date_format: str | None = None,
    overwrite: bool = False,
    repo: str | Path | None = None,
    jobs: int | None = None,
    device: str = "auto",
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Each patient's probabilities (or risk), her `predicted` class, and whether she was `seen` in training.

    Inputs are the newest versions of the run's root views, those that `use` puts in their place, or what
    the run's extractors find in `cases` (a sheet, or one for each view). Where labels exist, `truth` is added
    and `attrs["metrics"]` scores the patients that the model has not seen. `attrs["failed"]` has the cases
    that got no prediction.
    """
    check_table(out, overwrite)
    workers = Workers(jobs, scheduler)
    model = SavedModel.load(Path(getattr(run, "folder", run)), Runtime(device, workers.jobs))
    spec, store = model.spec, open_repo(repo)
    use = {view_name(name.partition("@")[0]): other for name, other in (use or {}).items()}
    names = [root.name for root in spec.roots.values()]
    if isinstance(standardise, bool):
        standardise = [root.name for root in spec.roots.values() if standardise and root.kind == "expression"]
    scaled = {next((n for n, other in use.items() if other == name), name) for name in split_list(standardise)}
    for name in scaled.union(use, cases if isinstance(cases, Mapping) else ()).difference(names):
        raise BctError(f"The model reads no view named {name!r}. {suggest(name, names)}")

    with TemporaryDirectory() as folder:
        # New cases pass through a repo of their own, so that they never replace a view of the user's.
        own = Repo(Path(folder))
        own.cache = store.cache if store.data.exists() else own.cache
        extracted = (
            {}
            if cases is None
            else _extract(model, _sheets(model, cases, use), date_format, own, workers, Runtime(device))
        )
        reader = Reader(store, dict.fromkeys((view.label for view in own.versions()), own))
        views = {
            label: extracted.get(label) or store.manifest(use.get(r.name, r.name)) for label, r in spec.roots.items()
        }
        for label, view in views.items():
            check_same_making(spec.roots[label], view)

        swapped = [view for view in map(store.manifest, use.values()) if view.name in use]
        facts = Facts(reader, [*(view for view in store.newest() if view.name not in use), *own.newest(), *swapped])
        facts.aliases = {name: store.manifest(other) for name, other in use.items()}
        time = _as_of(facts, spec, as_of, list(views.values()))
        # Other views of the run's may hold the training cohort, who were not asked about.
        leading = [views[label] for label, root in spec.roots.items() if label in extracted or root.name in use]
        patients = pd.Index(np.concatenate([reader.patients(view) for view in leading or views.values()])).unique()
        if where:
            patients = patients.intersection(facts.satisfying(where))
        rows = {label: reader.read(view, time, None, patients.to_numpy()) for label, view in views.items()}
        table = predict_rows(model, rows, facts, scaled, extrapolate)
        table["seen"] = table["patient_id"].isin(() if new_patients else spec.trained_on)
        labelling = spec.label.model_copy(
            update={k: v for k, v in {"target": target, "duration": duration}.items() if v}
        )
        metrics = _score(table, model, facts, labelling, required=bool(target or duration))

    failed = {failure.case: failure.text for view in extracted.values() for failure in view.failed}
    failed |= dict.fromkeys(table["patient_id"][table.iloc[:, 1].isna()], "far outside the training range")
    table.attrs = {"metrics": metrics, "failed": failed}
    log.info("Predicted %d patients; the model was trained on %d of them.", len(table), table["seen"].sum())
    if out:
        save_table(table, out, overwrite)
    return table


def _as_of(facts: Facts, spec: ModelSpec, given: str | None, views: Sequence[Manifest]) -> AsOf:
    if given is not None:
        return facts.resolve_as_of(str(given), views)
    time = facts.resolve_as_of(None if looks_like_date(spec.as_of or "") else spec.as_of, views)
    # The new cohort's first visit may be later than the one that the model was trained at.
    facts.as_of = time if spec.visit is None else AsOf(time.times | {"visit": spec.visit})
    return facts.as_of


def _sheets(model: SavedModel, cases: Sheet | Mapping[str, Sheet], use: Mapping[str, str]) -> dict[str, Sheet]:
    """The sheet for each root view that is to be extracted."""
    roots = {label: root for label, root in model.spec.roots.items() if root.origin.sheet and root.name not in use}
    if isinstance(cases, Mapping):
        roots = {label: root for label, root in roots.items() if root.name in cases}
    if not roots:
        raise BctError("None of those views of the model comes from a case sheet. Leave out --cases, and see --use.")
    if isinstance(cases, Mapping):
        return {label: cases[root.name] for label, root in roots.items()}
    if len({root.origin.sheet for root in roots.values()}) > 1:
        flags = " ".join(f"--cases {root.name}=SHEET" for root in roots.values())
        raise BctError(f"The model's views came from different case sheets. Give each its own: {flags}")
    return dict.fromkeys(roots, cases)


def _extract(
    model: SavedModel,
    sheets: Mapping[str, Sheet],
    date_format: str | None,
    repo: Repo,
    workers: Workers,
    runtime: Runtime,
) -> dict[str, Manifest]:
    views = {}
    for label, cases in sheets.items():
        root, sheet = model.spec.roots[label], read_cases(cases, date_format)
        plugin = rebuild(CaseExtractor, root.origin, model.folders[label], runtime)
        views[label] = CaseExtraction(root.origin.plugin, plugin, workers).publish(sheet, repo, f"{root.name}_of_cases")
        import_sheet_labels(sheet, repo, f"predicted_{root.origin.sheet}")
    return views


def _score(table: pd.DataFrame, model: SavedModel, facts: Facts, label: Label, required: bool) -> dict[str, Any] | None:
    """Add `truth`, and score the patients who have it and were not trained on."""
    spec = model.spec
    try:
        labels = read_labels(facts, label, table["patient_id"].to_numpy())
    except BctError as error:
        if required:
            raise
        log.info("Not scored: %s", error)
        return None
    labels = labels.in_terms_of(spec.classes, spec.merged_classes)
    truth = labels.values.reindex(table["patient_id"])
    if truth.isna().all():
        return None
    table["truth"] = truth.to_numpy()
    if "risk" in table and labels.duration is not None:
        table["duration"] = labels.duration.reindex(table["patient_id"]).to_numpy()
    if strange := sorted(set(truth.dropna()) - set(spec.classes), key=str):
        log.warning("Patients of classes that the model does not know are not scored: %s.", some_of(strange))
    scored = table[table["truth"].isin(spec.classes) & ~table["seen"] & table.iloc[:, 1].notna()]
    if scored["truth"].nunique() < 2:
        log.info("Not scored: the labelled patients that the model has not seen do not include two classes.")
        return None
    return summarise(scored, spec.classes)
