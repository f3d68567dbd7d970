"""Fits a learned extractor on a whole cohort, and stores its recipe with the values to look at."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bctk.arrays import Array
from bctk.errors import BctError
from bctk.extraction.cohort import Cohort
from bctk.extraction.origins import keep_option_files, origin_of
from bctk.extraction.replay import Replay, Step
from bctk.extraction.workers import Workers
from bctk.plugin.contracts import LearnedExtractor, Section
from bctk.plugin.features import Block
from bctk.plugin.state import save_state
from bctk.readers.columns import Column
from bctk.readers.snapshot import Snapshot
from bctk.store.manifest import Manifest, Origin, Recipe
from bctk.store.repo import view_name

LEARNED_NOTE = (
    "These values were fitted on the whole cohort. They are for looking at: a model validated on them would "
    "be flattered. `bct fit` refits the view inside each fold."
)
_NEW = "new"


def learned_origin(name: str, plugin: LearnedExtractor, cohort: Cohort, seed: int, command: str) -> Origin:
    options, facts = cohort.options, cohort.facts
    recipe = Recipe(
        **options.label.model_dump(),
        inputs=cohort.inputs,
        context={
            column: str(found[0]) if len(found := facts.require(column)) == 1 else column
            for column in plugin.context_columns()
        },
        label_views=sorted({found.view.label for found in cohort.labels.columns}) if cohort.labels else [],
        exclude=list(options.exclude),
        shared_with=facts.reader.repo.manifest(options.shared_with).label if options.shared_with else None,
        where=options.where,
        as_of=options.as_of,
        seed=seed,
    )
    views = [*cohort.views.values(), *cohort.consulted]
    return origin_of(name, plugin, command, {view.label: view.fingerprint for view in views}, recipe)


def publish_learned(
    view: str,
    plugin: LearnedExtractor,
    origin: Origin,
    cohort: Cohort,
    workers: Workers,
    write_report: Callable[[Sequence[Section], Path], object],
) -> Manifest:
    """`cohort` includes unlabelled patients: they are transformed, though not learned from."""
    assert origin.recipe is not None
    view = view_name(view)
    if view in {source.name for source in cohort.views.values() if not source.learned}:
        raise BctError(f"{view} is one of this extractor's inputs. Choose another --name.")
    target, labelled = cohort.labels.target(cohort.patients) if cohort.labels else (None, None)
    step = Step(view, origin, plugin, cohort.inputs, cohort.context, target, labelled, origin.recipe.seed)
    replay = Replay(cohort.patients, cohort.replay.roots, {**cohort.replay.steps, _NEW: step}, cohort.replay.cache)
    everyone = np.arange(len(cohort.patients))
    workers.require([one.origin.plugin for one in replay.steps.values()])
    replay.fit({_NEW: None}, [everyone], workers)
    state, sections = replay.state(_NEW, everyone), replay.describe(_NEW)

    def add_files(folder: Path) -> None:
        keep_option_files(plugin, folder)
        save_state(state, folder / "state")
        if sections:
            write_report(sections, folder / "report")

    snapshot = _snapshot(replay.block(_NEW, everyone), cohort.patients)
    return cohort.facts.reader.repo.publish(view, snapshot, origin, add_files=add_files)


def _snapshot(block: Block, patients: Array) -> Snapshot:
    keys = pd.DataFrame({"patient_id": patients[block.owners]})
    if block.lesions is not None:
        keys["lesion_id"] = block.lesions
    values = pd.DataFrame(block.values, columns=list(block.names))
    for name, levels in block.levels.items():
        values[name] = pd.Categorical.from_codes(values[name].fillna(-1).astype(int), list(levels))
    modality = Counter(block.modalities).most_common(1)[0][0] if block.modalities else "clinical"
    columns = {
        name: Column(modality=own) for name, own in zip(block.names, block.modalities, strict=True) if own != modality
    }
    return Snapshot(keys, values, modality, block.kind, columns=columns, notes=[LEARNED_NOTE])
