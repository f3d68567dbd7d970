"""A run's `model/` folder: all that predicting needs, and nothing that executes on load."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError

from bctk.errors import BctError
from bctk.evaluation.procedure import Fitted
from bctk.evaluation.results import RUN_FORMAT
from bctk.evaluation.saved_run import read_record
from bctk.evaluation.shift import summarise_inputs
from bctk.extraction.cohort import Cohort
from bctk.extraction.origins import copy_option_files, keep_option_files, rebuild
from bctk.extraction.replay import Step, select_names
from bctk.plugin.contracts import LearnedExtractor, Modeller, Runtime
from bctk.plugin.state import State, load_state, save_state
from bctk.readers.columns import Kind, Modality
from bctk.store.manifest import Inputs, Label, Origin, Record


class RootInput(Record):
    """A root view as the model met it."""

    name: str
    origin: Origin
    kind: Kind
    names: list[str]
    modalities: list[Modality]
    levels: dict[str, list[str]]
    needed: list[str]
    """The columns that the final model and its learned views read."""
    coverage: float


class LearnedInput(Record):
    name: str
    origin: Origin
    inputs: Inputs


class ModelSpec(Record):
    """`model.json`. The folder of each view is `views/<its position among roots, then learned views>`."""

    format: int = RUN_FORMAT
    modeller: Origin
    label: Label
    classes: list[str]
    merged_classes: list[str] = []
    as_of: str | None
    visit: float | None = None
    """The visit that `baseline`, or no as-of time at all, came to."""
    inputs: Inputs
    roots: dict[str, RootInput]
    learned: dict[str, LearnedInput]
    threshold: float | None
    trained_on: list[str]


def save_model(folder: Path, cohort: Cohort, final: Fitted, origin: Origin) -> None:
    replay, repo = cohort.replay, cohort.facts.reader.repo
    everyone = np.arange(len(cohort.patients))
    assert cohort.target is not None
    assert cohort.labels is not None
    save_state({"model": final.state, "calibration": final.calibration}, folder / "modeller")
    keep_option_files(final.modeller, folder / "modeller")

    needed = _needed_columns(cohort)
    roots: dict[str, RootInput] = {}
    for label, block in replay.roots.items():
        view, place = cohort.views[label], folder / "views" / str(len(roots))
        used = select_names(block, sorted(needed[label]))
        roots[label] = RootInput(
            name=view.name,
            origin=view.origin,
            kind=view.kind,
            names=list(block.names),
            modalities=list(block.modalities),
            levels={name: list(levels) for name, levels in block.levels.items()},
            needed=list(used.names),
            coverage=len(np.unique(block.owners)) / len(everyone),
        )
        save_state(summarise_inputs(used), place)
        copy_option_files(repo.folder(view), place)
    for position, (label, step) in enumerate(replay.steps.items(), len(roots)):
        save_state(replay.state(label, everyone), folder / "views" / str(position))
        keep_option_files(step.plugin, folder / "views" / str(position))

    spec = ModelSpec(
        modeller=origin,
        label=cohort.options.label,
        classes=list(cohort.target.classes),
        merged_classes=cohort.labels.merged,
        as_of=cohort.options.as_of,
        visit=_baseline_visit(cohort),
        inputs=cohort.inputs,
        roots=roots,
        learned={
            label: LearnedInput(name=s.view, origin=s.origin, inputs=s.inputs) for label, s in replay.steps.items()
        },
        threshold=final.threshold,
        trained_on=cohort.patients.tolist(),
    )
    (folder / "model.json").write_text(spec.model_dump_json(indent=1), encoding="utf-8")


def _baseline_visit(cohort: Cohort) -> float | None:
    firsts = [view.first_time for view in cohort.views.values() if view.time_axis == "visit"]
    at_first = (cohort.options.as_of or "baseline").strip().lower() == "baseline"
    return min((time for time in firsts if time is not None), default=None) if at_first else None


def _needed_columns(cohort: Cohort) -> dict[str, set[str]]:
    replay = cohort.replay
    everyone = np.arange(len(cohort.patients))
    needed: dict[str, set[str]] = {label: set() for label in replay.roots}
    consumers = [
        (step.inputs, step.plugin.needed(replay.state(label, everyone))) for label, step in replay.steps.items()
    ]
    for inputs, read in [(cohort.inputs, None), *consumers]:
        references = None if read is None else set(read)
        for label in inputs.keys() & replay.roots.keys():
            block, asked = replay.roots[label], inputs[label]
            names = block.names if asked is None else asked
            needed[label] |= {name for name in names if references is None or f"{block.view}:{name}" in references}
    return needed


@dataclass(frozen=True, eq=False)
class SavedModel:
    spec: ModelSpec
    fitted: Fitted
    steps: Mapping[str, Step]
    states: Mapping[str, State]
    """Each learned view's state, and each root view's summary of its training values."""
    folders: Mapping[str, Path]

    @classmethod
    def load(cls, run: Path, runtime: Runtime) -> "SavedModel":
        read_record(run)
        folder = run / "model"
        try:
            spec = ModelSpec.read(folder / "model.json", "model", RUN_FORMAT)
            folders = {label: folder / "views" / str(n) for n, label in enumerate([*spec.roots, *spec.learned])}
            states = {label: load_state(place) for label, place in folders.items()}
            own = load_state(folder / "modeller")
        except (OSError, ValueError, KeyError, SafetensorError) as error:
            raise BctError(f"The model in {folder} is damaged or incomplete ({error}). Fit it again.") from error
        modeller = rebuild(Modeller, spec.modeller, folder / "modeller", runtime)
        steps = {
            label: Step(
                one.name, one.origin, rebuild(LearnedExtractor, one.origin, folders[label], runtime), one.inputs
            )
            for label, one in spec.learned.items()
        }
        fitted = Fitted(modeller, own["model"], calibration=own["calibration"], threshold=spec.threshold)
        return cls(spec, fitted, steps, states, folders)
