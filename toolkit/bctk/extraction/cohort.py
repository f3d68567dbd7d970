"""Assembles what a fit works on: the patients, their target, and the views behind its inputs."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, PositiveFloat

from bctk.arrays import Array
from bctk.errors import BctError
from bctk.extraction.checks import check_inputs, check_left_by_as_of, check_one_cohort, check_overlap, check_same_people
from bctk.extraction.facts import Facts
from bctk.extraction.labels import Labels, read_labels
from bctk.extraction.origins import rebuild
from bctk.extraction.replay import Replay, Step
from bctk.extraction.selection import Selection
from bctk.plugin.contracts import LearnedExtractor, Learner, Options, Runtime
from bctk.plugin.target import Target
from bctk.store.as_of import AsOf
from bctk.store.manifest import Inputs, Label, Manifest, MixedLesions
from bctk.store.reading import Reader, Rows
from bctk.store.repo import Repo

log = logging.getLogger(__name__)


class CohortOptions(Options):
    """Who is studied, what is predicted, and from what."""

    target: str | None = None
    """A column, `view:column`, or SQL such as "oncotype < 18"."""
    duration: str | None = None
    """The column of follow-up times, for an event target."""
    event: Annotated[str, BeforeValidator(str)] | None = None
    """The target's value that counts as the event; all others are pooled against it."""
    horizon: PositiveFloat | None = None
    """Predict an event by this time, in the units of --duration."""
    censored: Literal["drop", "no-event"] = "drop"
    """What becomes of patients whose follow-up ends before --horizon."""
    mixed_lesions: MixedLesions = "stop"
    """If a patient's lesions differ in the target: drop her, or count the event (or the highest value) in any."""
    features: tuple[str, ...] = ()
    """Views and `view:column` patterns. Left out: every view that is not learned, as known at diagnosis."""
    exclude: tuple[str, ...] = ()
    """Views or columns to keep out, of learned views' inputs too."""
    shared_with: str | None = None
    """Use only the columns that this view of another cohort also has."""
    where: str | None = None
    """A SQL condition that patients must meet."""
    as_of: Annotated[str, BeforeValidator(str)] | None = None
    """When features are read: baseline, latest, a date or time, or a column with each patient's own."""

    @property
    def label(self) -> Label:
        return Label(**self.model_dump(include=set(Label.model_fields)))


@dataclass(frozen=True, eq=False)
class Cohort:
    """Patients in id order, and all that was read about them."""

    options: CohortOptions
    facts: Facts
    replay: Replay
    inputs: Inputs
    views: Mapping[str, Manifest]
    """Every version behind the inputs, each after those that it is made from."""
    rows: Mapping[str, pd.DataFrame]
    """The keys and times of the rows read from each root view."""
    labels: Labels | None
    target: Target | None
    context: Mapping[str, Array]
    steps: list[tuple[str, int]]
    left_out: dict[str, str]

    @property
    def patients(self) -> Array:
        return self.replay.patients

    @property
    def consulted(self) -> list[Manifest]:
        """The versions that targets, filters, groups and times have been read from."""
        return list(self.facts.consulted.values())


def assemble(
    repo: Repo,
    options: CohortOptions,
    learners: Sequence[Learner],
    runtime: Runtime,
    *,
    keep_unlabelled: bool = False,
    without_classes: Sequence[str] = (),
) -> Cohort:
    """Read the root views once, at the as-of time, for the patients who pass every filter."""
    reader = Reader(repo)
    facts = Facts(reader)
    if not facts.views:
        raise BctError(f"There are no views in {repo.root}. Start with `bct import` or `bct extract`.")
    label_columns = [one for text in (options.target, options.duration) if text for one in facts.used_by(text)]
    shared_with = repo.manifest(options.shared_with) if options.shared_with else None
    selection = Selection(reader, label_columns, options.exclude, shared_with)
    everyone = _union([reader.patients(found.view) for found in label_columns]) if label_columns else None

    images = any(learner.takes_images for learner in learners)
    inputs = (
        selection.named(options.features) if options.features else selection.by_default(facts.views, everyone, images)
    )
    inputs, recipes, views = _expand(repo, selection, inputs)
    selection.check_exclusions()
    check_inputs(inputs, views, learners, selection.left_out)
    roots = [view for view in views.values() if not view.learned]
    for view in views.values():
        if (recipe := view.origin.recipe) and recipe.where and not options.where:
            log.warning(
                "%s was made where %s, but is refitted on this whole cohort. See --where.", view.label, recipe.where
            )
    check_overlap(reader, roots, label_columns[0].view if label_columns else None, everyone)

    filters = (
        [one.view for one in facts.used_by(options.where) if one.column.role == "feature"] if options.where else []
    )
    as_of = facts.resolve_as_of(options.as_of, list({view.label: view for view in roots + filters}.values()))
    labels = read_labels(facts, options.label) if options.target else None

    patients = _union([*(reader.patients(view) for view in roots), *([] if everyone is None else [everyone])])
    steps = [("in the views", len(patients))]
    requirements = [(f"where {options.where}", facts.satisfying(options.where))] if options.where else []
    if labels and not keep_unlabelled:
        requirements += labels.steps
        if without_classes:
            common = labels.values.index[~labels.values.isin(without_classes)]
            requirements.append((f"without the rare classes {', '.join(without_classes)}", common))
    for text, allowed in requirements:
        patients = patients.intersection(allowed)
        steps.append((text, len(patients)))

    wanted = _columns_to_read([inputs, *recipes.values()], roots)
    rows = {view.label: _read_root(reader, view, as_of, wanted[view.label], patients, selection) for view in roots}
    ids = np.unique(np.concatenate([one.keys["patient_id"].to_numpy(str) for one in rows.values()]))
    steps.append(("with features" + (f" as of {options.as_of}" if options.as_of else ""), len(ids)))
    if not len(ids):
        raise BctError(f"No patient is left: {'; '.join(f'{count} {text}' for text, count in steps)}.")

    check_one_cohort(reader, facts.find(options.target) if options.target else [], rows)
    check_same_people(rows)
    for label, one in list(rows.items()):
        check_left_by_as_of(reader, one, patients, options.as_of, bool(options.features))
        if not len(one.keys) and label in inputs and not any(label in own for own in recipes.values()):
            selection.left_out[one.manifest.name] = "it has no values for this cohort at the as-of time"
            del rows[label], inputs[label], views[label]

    replay = Replay(
        ids,
        {label: one.block(ids) for label, one in rows.items()},
        {label: _bind(views[label], own, facts, selection, ids, runtime) for label, own in recipes.items()},
        repo.cache,
    )
    context = read_context(facts, {name: name for one in learners for name in one.context_columns()}, ids, selection)
    target = labels.target(ids)[0] if labels else None
    keys = {label: one.keys for label, one in rows.items()}
    return Cohort(options, facts, replay, inputs, views, keys, labels, target, context, steps, selection.left_out)


def _union(indexes: Sequence[pd.Index]) -> pd.Index:
    return indexes[0].append(list(indexes[1:])).unique()


def _expand(repo: Repo, selection: Selection, inputs: Inputs) -> tuple[Inputs, dict[str, Inputs], dict[str, Manifest]]:
    """Follow learned views to their roots. What is barred from the model is barred from its recipes too."""
    recipes: dict[str, Inputs] = {}
    views: dict[str, Manifest] = {}

    def visit(these: Inputs, selections: Sequence[Selection]) -> Inputs:
        kept: Inputs = {}
        for label, names in these.items():
            view = repo.manifest(label)
            if recipe := view.origin.recipe:
                sources = recipes.get(label, recipe.inputs)
                for one in selections:
                    sources = one.permitted(sources)
                shared_with = repo.manifest(recipe.shared_with) if recipe.shared_with else None
                own = Selection(selection.reader, (), recipe.exclude, shared_with)
                if not (sources := visit(sources, [*selections, own] if recipe.exclude or shared_with else selections)):
                    selection.left_out[view.name] = "none of its inputs may be used"
                    continue
                recipes[label] = sources
                for source in sources:
                    if views[source].fingerprint != view.origin.inputs[source]:
                        raise BctError(f"{source} is no longer the data that {label} was made from. Extract it again.")
                    if (newest := repo.manifest(views[source].name)).label != source:
                        log.warning("%s is made from %s, not the newest %s.", label, source, newest.label)
            views[label], kept[label] = view, names
        return kept

    return visit(inputs, [selection]), recipes, views


def _columns_to_read(consumers: Sequence[Inputs], roots: Sequence[Manifest]) -> Inputs:
    wanted: Inputs = {}
    for view in roots:
        asked = [inputs[view.label] for inputs in consumers if view.label in inputs]
        names = {name for names in asked for name in (view.names if names is None else names)}
        wanted[view.label] = [name for name in view.names if name in names]
    return wanted


def _read_root(
    reader: Reader, view: Manifest, as_of: AsOf, names: Sequence[str] | None, patients: pd.Index, selection: Selection
) -> Rows:
    rows = reader.read(view, as_of, names, patients.to_numpy())
    if view.kind != "table":
        return rows
    known = ~np.isnan(rows.values)
    filled, present = np.asarray(known.any(axis=0)), known.any(axis=1)
    for name in np.array(rows.names, dtype=object)[~filled]:
        later = view.column(name).time is not None
        selection.left_out[f"{view.name}:{name}"] = "not known at the as-of time" if later else "empty in this cohort"
    kept = [name for name, keep in zip(rows.names, filled, strict=True) if keep]
    return replace(rows, keys=rows.keys[present], names=kept, values=rows.values[np.ix_(present, filled)])


def _bind(view: Manifest, inputs: Inputs, facts: Facts, selection: Selection, ids: Array, runtime: Runtime) -> Step:
    recipe, repo = view.origin.recipe, facts.reader.repo
    assert recipe is not None
    plugin = rebuild(LearnedExtractor, view.origin, repo.folder(view), runtime)
    target = labelled = None
    if recipe.target:
        # Corrected labels must reach the recipe, as they do the model.
        own = Facts(facts.reader, [repo.manifest(label.partition("@")[0]) for label in recipe.label_views])
        try:
            own.used_by(recipe.target), own.used_by(recipe.duration or recipe.target)
        except BctError:
            own = Facts(facts.reader, [repo.manifest(label) for label in recipe.label_views])
        own.as_of, own.consulted = facts.as_of, facts.consulted
        target, labelled = read_labels(own, recipe).target(ids)
    context = read_context(facts, recipe.context, ids, selection)
    return Step(view.name, view.origin, plugin, inputs, context, target, labelled, recipe.seed)


def read_context(
    facts: Facts, references: Mapping[str, str], patients: Array, selection: Selection | None = None
) -> dict[str, Array]:
    """Columns that a plugin asked for by name: numbers with NaN, or text with None."""
    context = {}
    for name, reference in references.items():
        for found in facts.require(reference) if selection else ():
            outcome = "an outcome" if found.column.role == "outcome" else None
            if selection and (reason := selection.giveaway(*found) or outcome):
                raise BctError(f"{found} is {reason}, so it cannot be a batch or covariate. Choose another column.")
        values = facts.evaluate(reference).reindex(patients)
        numeric = pd.api.types.is_numeric_dtype(values)
        context[name] = values.to_numpy(float) if numeric else values.astype(str).where(values.notna(), None).to_numpy()
    return context
