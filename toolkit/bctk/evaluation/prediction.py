"""Applies a saved model to other patients, after making sure that their inputs mean the same."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from bctk.arrays import Array
from bctk.errors import BctError, some_of
from bctk.evaluation.saved_model import RootInput, SavedModel
from bctk.evaluation.shift import far_rows, standardised
from bctk.evaluation.validation import output_columns
from bctk.extraction.cohort import read_context
from bctk.extraction.facts import Facts
from bctk.extraction.origins import settings_of
from bctk.extraction.replay import NOBODY, Replay, select_names
from bctk.plugin.contracts import Learner
from bctk.plugin.features import Block
from bctk.readers.levels import level_key
from bctk.readers.patterns import loosely
from bctk.store.manifest import Manifest
from bctk.store.reading import Rows
from bctk.store.rows import value_type

log = logging.getLogger(__name__)

_MOST_MISSING = 0.2
_ALWAYS_THERE = 0.9


def check_same_making(root: RootInput, view: Manifest) -> None:
    """Features that were computed with other options are other features, though their names are the same."""
    if view.learned or view.kind != root.kind:
        kind = "learned" if view.learned else view.kind
        raise BctError(f"{view.label} ({kind}) cannot stand in for {root.name} ({root.kind}).")
    if root.origin.plugin.startswith("import") or view.origin.plugin.startswith("import"):
        return
    if root.origin.basis != view.origin.basis and root.origin.options == view.origin.options:
        raise BctError(
            f"These cases cannot be compared with those of the model's {root.name}. Here: {view.origin.basis} In "
            f"training: {root.origin.basis} Give the case sheet the same sequences."
        )
    trained, given = settings_of(root.origin), settings_of(view.origin)
    if differing := sorted(name for name in trained | given if trained.get(name) != given.get(name)):
        raise BctError(
            f"{view.label} was made with other options than the model's {root.name}: "
            f"{some_of(f'{name} is {given.get(name)}, was {trained.get(name)}' for name in differing)}. Extract with "
            f"the model's own options by passing --cases, or name the right version with --use {root.name}=VIEW@N."
        )


def predict_rows(
    model: SavedModel, rows: Mapping[str, Rows], facts: Facts, standardise: Collection[str], extrapolate: bool
) -> pd.DataFrame:
    """`patient_id`, the model's output and `predicted`. A patient far outside the training range gets blanks."""
    spec = model.spec
    patients = np.unique(np.concatenate([one.keys["patient_id"].to_numpy(str) for one in rows.values()]))
    if not len(patients):
        raise BctError("No patient has any of the model's features. Check --where and --as-of.")
    far = np.zeros(len(patients), dtype=bool)
    roots, lacks = {}, np.full(len(patients), "", dtype=object)
    for label, root in spec.roots.items():
        block = _aligned(rows[label].block(patients), root, rows[label].manifest)
        if not len(block.values) and root.coverage >= _ALWAYS_THERE:
            raise BctError(
                f"None of these {len(patients)} patients ({some_of(patients, 3)}) is in {rows[label].manifest.label}, "
                f"which the model needs. Import theirs, and name it with --use {root.name}=VIEW."
            )
        if root.coverage >= _ALWAYS_THERE and len(absent := np.setdiff1d(np.arange(len(patients)), block.owners)):
            lacks[absent] += f" {root.name}"
        used = select_names(block, root.needed)
        if root.name in standardise:
            used = standardised(used, model.states[label])
            block.values[:, pd.Index(block.names).get_indexer(used.names)] = used.values
        elif not extrapolate:
            far[used.owners[far_rows(used, model.states[label], rows[label].manifest.label)]] = True
        roots[label] = block

    steps = {
        label: replace(step, context=_context(facts, step.plugin, patients)) for label, step in model.steps.items()
    }
    replay = Replay(patients, roots, steps)
    for label in steps:
        replay.set_state(label, model.states[label])
    fitted = model.fitted
    output = fitted.predict(replay.source(spec.inputs, _context(facts, fitted.modeller, patients)).cohort(NOBODY))
    classes = spec.classes if fitted.modeller.task == "classes" else []
    table = pd.DataFrame({"patient_id": patients.astype(object), **output_columns(output, classes, fitted.threshold)})
    if classes and "predicted" not in table:
        table["predicted"] = np.array(classes, dtype=object)[output.argmax(axis=1)]
    if any(lacks):
        table["missing_views"] = [names.strip() or None for names in lacks]
        log.warning(
            "%d patients lack a view that nearly every training patient had, so their predictions rest on less. "
            "See the column `missing_views`.",
            table["missing_views"].notna().sum(),
        )
    if far.any():
        log.warning(
            "No prediction for %s, whose values are far outside the training range. Check them, or pass --extrapolate.",
            some_of(patients[far], 10),
        )
        table.loc[far, table.columns[1:]] = None
    return table


def _context(facts: Facts, plugin: Learner, patients: Array) -> dict[str, Array]:
    return read_context(facts, {name: name for name in plugin.context_columns()}, patients)


def _aligned(block: Block, root: RootInput, view: Manifest) -> Block:
    """The training view's columns, in its order and with its level codes."""
    source, blank = view.label, set(map(loosely, view.empty))
    places = {loosely(name): column for column, name in enumerate(block.names)} if root.kind == "table" else {}
    places |= {name: column for column, name in enumerate(block.names)}
    found = {name: column for name in root.names if (column := places.get(name, places.get(loosely(name)))) is not None}

    # A mutation file has no column for a gene in which nobody has a variant.
    absent_is_zero = root.kind == "mutations"
    if not absent_is_zero and (
        lacking := [name for name in root.needed if name not in found and loosely(name) not in blank]
    ):
        share = len(lacking) / len(root.needed)
        text = f"{source} lacks {share:.0%} of the model's {len(root.needed)} columns: {some_of(lacking)}."
        if share > _MOST_MISSING:
            raise BctError(f"{text} Fit the model on those that both cohorts have, with --shared-with.")
        log.warning("%s They count as missing values.", text)

    values = np.full((len(block.values), len(root.names)), 0 if absent_is_zero else np.nan, value_type(root.kind))
    columns = pd.Index(root.names).get_indexer(list(found))
    values[:, columns] = block.values[:, list(found.values())]
    for (name, theirs), column in zip(found.items(), columns, strict=True):
        levels = block.levels.get(block.names[theirs])
        if levels is not None or name in root.levels:
            values[:, column] = _recoded(values[:, column], levels, root.levels.get(name), f"{source}:{name}")
    return replace(
        block,
        view=root.name,
        values=values,
        names=tuple(root.names),
        modalities=tuple(root.modalities),
        levels={name: tuple(levels) for name, levels in root.levels.items()},
    )


def _recoded(values: Array, levels: tuple[str, ...] | None, trained: list[str] | None, column: str) -> Array:
    codes, inverse = np.unique(values, return_inverse=True)
    texts = [None if np.isnan(code) else f"{code:g}" if levels is None else levels[int(code)] for code in codes]
    if trained is None:
        recoded = pd.to_numeric(pd.Series(texts, dtype=object), errors="coerce").to_numpy(float)
    else:
        known = {level_key(level): code for code, level in enumerate(trained)}
        recoded = np.array([np.nan if text is None else known.get(level_key(text), np.nan) for text in texts])
    if new := [text for text, code in zip(texts, recoded, strict=True) if text is not None and np.isnan(code)]:
        text = f"{column} has {some_of(new)}, but the model knows {some_of(trained) if trained else 'numbers'}."
        if np.isnan(recoded).all() and len(new) > 1:
            raise BctError(f"{text} Import it again with --recode.")
        log.warning("%s They count as missing values.", text)
    return np.asarray(recoded[inverse])
