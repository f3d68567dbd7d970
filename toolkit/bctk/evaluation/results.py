"""What a run found: the record saved as `run.json`, and the tables that its report draws on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import pandas as pd

from bctk.plugin.contracts import Section
from bctk.plugin.features import Features
from bctk.plugin.target import Target
from bctk.readers.columns import Kind, Modality
from bctk.store.manifest import Origin, Record

RUN_FORMAT = 1
Scheme = Literal["folds", "leave-one-out", "by-group", "by-date", "holdout"]


class CohortStep(Record):
    """The patients left after one filter."""

    text: str
    patients: int


class ViewUse(Record):
    """One view that the run read or refitted."""

    label: str
    kind: Kind
    modality: Modality
    origin: Origin
    """`origin.recipe` is set for a learned view."""
    direct: bool
    """It enters the model itself, not only through a learned view."""
    n_features: int
    n_patients: int
    """Of the run's cohort."""
    n_failed_cases: int = 0
    n_refits: int = 0


class RunRecord(Record):
    """What was asked for and what was used."""

    format: int = RUN_FORMAT
    created: datetime
    modeller: Origin
    """`modeller.command` reproduces the run, after the commands of the views."""
    task: Literal["classes", "survival"]
    target: str
    classes: list[str]
    duration: str | None = None
    where: str | None = None
    as_of: str | None = None
    seed: int
    scheme: Scheme
    scheme_text: str
    """Such as "5-fold cross-validation by patient, stratified and repeated 5 times"."""
    calibration: Literal["none", "sigmoid", "isotonic"] = "none"
    threshold_rule: str | None = None
    """How each fold chose its threshold on its training patients; None calls the likeliest class."""
    tuning_trials: int = 0
    tuned_options: dict[str, Any] = {}
    cohort: list[CohortStep]
    views: list[ViewUse]
    left_out: dict[str, str] = {}
    """Columns kept out of the model, and why."""
    affirmed: list[str] = []
    """Near-perfect predictors that the user vouched for."""
    notes: list[str] = []
    simulated: bool = False


@dataclass(frozen=True)
class Results:
    """A finished evaluation."""

    record: RunRecord
    predictions: pd.DataFrame
    """Held-out `patient_id`, `repeat`, `fold`, `truth` (the class's name), then `p_<class>` for each class
    and `predicted` if a threshold was chosen; for survival, `duration` and `risk` instead."""
    features: Features
    """The final model's inputs. Learned views in it saw every label, so they must not be tested against it."""
    target: Target
    subgroups: pd.DataFrame | None = None
    """Indexed by patient; one text column per way of grouping."""
    importance: pd.DataFrame | None = None
    """`view`, `feature`, `importance`, `spread` (SD over folds), on held-out patients."""
    view_importance: pd.DataFrame | None = None
    """`view`, `importance`, `spread`."""
    importance_method: Literal["shap", "permutation"] | None = None
    chosen: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """For each selecting view: `feature`, `share` of the folds that chose it."""
    ablations: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """For each modality: predictions of the same folds without it."""
    permuted_scores: Sequence[float] = ()
    """The headline metric of the whole chain under each shuffle of the labels."""
    sections: Sequence[Section] = ()
    """What the plugins had to show."""
