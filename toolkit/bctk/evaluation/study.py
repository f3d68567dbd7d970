"""A run from start to finish: check the cohort, validate each modeller on the same splits, fit it on everyone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd

from bctk.errors import BctError, some_of
from bctk.evaluation import controls
from bctk.evaluation.guard import check_giveaways
from bctk.evaluation.importance import combine
from bctk.evaluation.options import EvaluationOptions
from bctk.evaluation.procedure import Fitted, Procedure
from bctk.evaluation.results import CohortStep, Results, RunRecord, ViewUse
from bctk.evaluation.schemes import Split, make_splits, shuffled_order
from bctk.evaluation.validation import Validation
from bctk.extraction.cohort import Cohort, CohortOptions, assemble
from bctk.extraction.origins import origin_of
from bctk.extraction.replay import NOBODY
from bctk.extraction.workers import Workers
from bctk.plugin.contracts import Modeller, Runtime
from bctk.plugin.target import Target
from bctk.readers.levels import is_bad_news
from bctk.readers.snapshot import SIMULATED_NOTE
from bctk.store.manifest import Manifest
from bctk.store.repo import Repo

_MOST_SUBGROUPS = 60


def study_cohort(
    repo: Repo, choice: CohortOptions, options: EvaluationOptions, modellers: Sequence[Modeller], runtime: Runtime
) -> Cohort:
    """The cohort, with a target that these modellers can be validated on."""
    cohort = assemble(repo, choice, modellers, runtime)
    target = cohort.target
    assert target is not None
    if not target.classes:
        raise BctError(
            f"{target.name} is a score from {np.min(target.values):g} to {np.max(target.values):g}, and modellers "
            f"predict classes. Cut it with SQL: --target '\"{target.name}\" < {np.median(target.values):g}'."
        )
    if target.duration is None and any(modeller.task == "survival" for modeller in modellers):
        raise BctError("A survival model needs follow-up times. Name their column with --duration.")

    least = options.folds if options.scheme == "folds" else 3
    rare = {name: count for name, count in zip(target.classes, target.counts, strict=True) if count < least}
    if rare and len(target.classes) > 1:
        if options.rare_classes == "stop":
            raise BctError(
                f"These classes of {target.name} have fewer than {least} patients: "
                f"{some_of(f'{name} ({count})' for name, count in rare.items())}. Choose with --rare-classes: drop "
                f"their patients, merge them into one class, or keep them as they are. Or use fewer --folds."
            )
        if options.rare_classes == "drop":
            cohort = assemble(repo, choice, modellers, runtime, without_classes=list(rare))
        elif options.rare_classes == "merge" and cohort.labels:
            labels = cohort.labels.merging(list(rare))
            cohort = replace(cohort, labels=labels, target=labels.target(cohort.patients)[0])
    assert cohort.target is not None
    if len(cohort.target.classes) < 2:
        raise BctError(
            f"All {len(cohort.patients)} patients have {target.name} = {cohort.target.classes[0]}, so there is "
            "nothing to predict. Check --target and --where."
        )
    return cohort


@dataclass(frozen=True, eq=False)
class Study:
    """One cohort and one set of splits, which any number of modellers share along with the refitted views."""

    cohort: Cohort
    target: Target
    options: EvaluationOptions
    seed: int
    splits: list[Split]
    scheme_text: str
    affirmed: list[str]
    subgroups: pd.DataFrame | None

    @classmethod
    def plan(cls, cohort: Cohort, options: EvaluationOptions, seed: int) -> "Study":
        """Everything that can be refused is refused here, before any training."""
        target = cohort.target
        assert target is not None
        if options.operating_point and len(target.classes) != 2:
            raise BctError("--operating-point needs a target with two classes. Pick one against the rest with --event.")
        if options.operating_point and not (cohort.options.event or is_bad_news(target.classes[1])):
            raise BctError(
                f"--operating-point must know which of {some_of(target.classes)} to detect. Name it with --event."
            )
        splits, text = make_splits(cohort, target, options, seed)
        affirmed = check_giveaways(list(cohort.replay.roots.values()), cohort.patients.tolist(), target, options.affirm)
        few_groups = options.scheme == "by-group" and len(splits) <= _MOST_SUBGROUPS
        groups = [*options.subgroups, *([options.by] if options.by and few_groups else [])]
        return cls(cohort, target, options, seed, splits, text, affirmed, _subgroups(cohort, groups))

    def evaluate(self, name: str, modeller: Modeller, workers: Workers, command: str) -> tuple[Results, Fitted]:
        cohort, options, splits = self.cohort, self.options, self.splits
        replay = cohort.replay
        workers.require([name, *(step.origin.plugin for step in replay.steps.values())])
        procedure = self._procedure(modeller)
        modeller.runtime = replace(modeller.runtime, threads=workers.jobs if procedure.fits_together else 1)
        source = replay.source(cohort.inputs, cohort.context)
        validation = Validation(procedure, source, self.target, options.importance)
        everyone = np.arange(len(cohort.patients))
        last, *outcomes = validation.run(
            [Split(0, 0, everyone, NOBODY, self.seed), *splits], workers, f"Fitting {name}"
        )
        final = last.fitted
        assert final is not None

        features = source.cohort(everyone)
        sections = list(final.modeller.describe(final.state, features, self.target))
        sections += [section for label in replay.steps for section in replay.describe(label)]

        results = Results(
            self._record(name, procedure, final, command),
            validation.table(splits, outcomes),
            features,
            self.target,
            self.subgroups,
            chosen=self._chosen(),
            ablations=controls.ablate(validation, splits, workers) if options.ablate else {},
            permuted_scores=self._permuted_scores(validation, workers),
            sections=sections,
        )
        measured = [(s, o.importance, o.output) for s, o in zip(splits, outcomes, strict=True) if o.importance]
        if measured:
            tested, folds, outputs = zip(*measured, strict=True)
            targets = [self.target.take(split.test) for split in tested]
            by_feature, by_view = combine(modeller, folds, outputs, targets, poolable=options.scheme != "by-group")
            results = replace(
                results, importance=by_feature, view_importance=by_view, importance_method=folds[0].method
            )
        return results, final

    def _procedure(self, modeller: Modeller) -> Procedure:
        options = self.options
        if modeller.task == "survival" and (options.operating_point or options.calibration not in ("auto", "none")):
            raise BctError("A survival model predicts a risk. Leave out --calibration and --operating-point.")
        if options.calibration != "auto":
            return Procedure(modeller, options.tune, options.calibration, options.operating_point)
        needed = modeller.needs_calibration()
        return Procedure(modeller, options.tune, "sigmoid" if needed else "none", options.operating_point)

    def _permuted_scores(self, validation: Validation, workers: Workers) -> list[float]:
        random = np.random.default_rng([self.seed, 1])
        once = self.options.model_copy(update={"repeats": 1})
        n_patients = len(self.cohort.patients)
        orders = [shuffled_order(self.splits, n_patients, random) for _ in range(self.options.permutations)]
        shuffles = [(order, make_splits(self.cohort, self.target.take(order), once, self.seed)[0]) for order in orders]
        modeller = validation.procedure.modeller
        modeller.runtime = replace(modeller.runtime, threads=1)
        return controls.permuted_scores(validation, shuffles, workers) if shuffles else []

    def _chosen(self) -> dict[str, pd.DataFrame]:
        replay, tables = self.cohort.replay, {}
        for label, step in replay.steps.items():
            picks = (step.plugin.chosen(replay.state(label, split.train)) for split in self.splits)
            if counts := Counter(name for names in picks for name in names):
                shares = [(name, count / len(self.splits)) for name, count in counts.most_common()]
                tables[label] = pd.DataFrame(shares, columns=["feature", "share"])
        return tables

    def _record(self, name: str, procedure: Procedure, final: Fitted, command: str) -> RunRecord:
        cohort = self.cohort
        views = {view.label: view for view in cohort.consulted if view.label not in cohort.views} | dict(cohort.views)
        return RunRecord(
            created=datetime.now(UTC),
            modeller=origin_of(name, final.modeller, command),
            task=final.modeller.task,
            target=self.target.name,
            classes=list(self.target.classes),
            duration=cohort.options.duration,
            where=cohort.options.where,
            as_of=cohort.options.as_of,
            seed=self.seed,
            scheme=self.options.scheme,
            scheme_text=self.scheme_text,
            calibration=procedure.calibration,
            threshold_rule=procedure.operating_point,
            tuning_trials=procedure.trials,
            tuned_options=dict(final.tuned),
            cohort=[CohortStep(text=text, patients=count) for text, count in cohort.steps],
            views=[self._view_use(view) for view in views.values()],
            left_out=cohort.left_out,
            affirmed=self.affirmed,
            notes=_target_notes(cohort, final),
            simulated=any(SIMULATED_NOTE in view.notes for view in views.values()),
        )

    def _view_use(self, view: Manifest) -> ViewUse:
        label, replay = view.label, self.cohort.replay
        block = replay.block(label, np.arange(len(replay.patients))) if view.learned else replay.roots.get(label)
        labelled = self.cohort.facts.reader.patients(view)
        return ViewUse(
            label=label,
            kind=view.kind,
            modality=view.modality,
            origin=view.origin,
            direct=label in self.cohort.inputs,
            n_features=len(block.names) if block else 0,
            n_patients=len(np.unique(block.owners)) if block else int(labelled.isin(replay.patients).sum()),
            n_failed_cases=len(view.failed),
            n_refits=len(self.splits) if view.learned else 0,
        )


def _target_notes(cohort: Cohort, final: Fitted) -> list[str]:
    choice = cohort.options
    if choice.horizon:
        censored = "left out" if choice.censored == "drop" else "counted as having no event"
        return [
            f"The event is {choice.target} by {choice.horizon:g} ({choice.duration}); "
            f"patients censored sooner were {censored}."
        ]
    if choice.duration and final.modeller.task == "classes":
        return ["Censored patients were counted as having no event, however short their follow-up."]
    return []


def _subgroups(cohort: Cohort, expressions: Sequence[str]) -> pd.DataFrame | None:
    columns = {}
    for expression in expressions:
        values = cohort.facts.evaluate(expression).reindex(cohort.patients).dropna()
        if values.nunique() > _MOST_SUBGROUPS:
            raise BctError(
                f"--subgroups {expression} has {values.nunique()} values; at most {_MOST_SUBGROUPS} can be shown. "
                'Use a condition, such as "age < 50".'
            )
        columns[expression] = values.astype(object).map(lambda v: f"{v:g}" if isinstance(v, float) else str(v))
    return pd.DataFrame(columns, index=cohort.patients) if columns else None
