"""How a modeller is evaluated."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from bctk.evaluation.results import Scheme
from bctk.plugin.contracts import Options


class EvaluationOptions(Options):
    """The splits, what is chosen inside them, and what else is measured."""

    scheme: Scheme = "folds"
    """How patients are split: stratified folds; one patient or one --by group at a time; or once."""
    folds: int = Field(5, ge=2)
    """Folds of each repeat."""
    repeats: PositiveInt = 5
    """Repeats of the cross-validation, each with new folds."""
    by: str | None = None
    """The column of sites for by-group, or of times for by-date (default: each patient's first exam)."""
    split_at: Annotated[str, BeforeValidator(str)] | None = None
    """For by-date: the first date, or time, of the test set."""
    test_size: PositiveFloat = 0.25
    """For holdout and by-date: the test set's share of the patients or, from 1 up, their number."""
    test_where: str | None = None
    """For holdout: a SQL condition that names a fixed test set."""
    balanced_test: bool = False
    """For holdout: the same number of test patients from each class."""
    rare_classes: Literal["stop", "drop", "merge", "keep"] = "stop"
    """What to do with classes that have fewer patients than there are folds."""
    affirm: tuple[str, ...] = ()
    """Columns that predict the target almost perfectly, yet are truly known beforehand."""
    tune: NonNegativeInt = 0
    """Optuna trials on the inner folds of each training set."""
    calibration: Literal["auto", "none", "sigmoid", "isotonic"] = "auto"
    """Recalibrate on inner folds. Auto does so for modellers whose own output is not a probability."""
    operating_point: str | None = None
    """For two classes, the threshold to choose on inner folds: youden, f1, sensitivity=0.9 or specificity=0.9."""
    subgroups: tuple[str, ...] = ()
    """Columns or SQL conditions to report by."""
    importance: Literal["auto", "permutation", "none"] = "auto"
    """Auto is SHAP where the modeller offers it, and permutation elsewhere."""
    ablate: bool = False
    """Also evaluate without each modality."""
    permutations: NonNegativeInt = 0
    """Rerun the whole chain on this many shuffles of the labels, for a p-value."""

    @model_validator(mode="before")
    @classmethod
    def _infer_scheme(cls, given: dict[str, object]) -> dict[str, object]:
        implied = {"split_at": "by-date", "by": "by-group", "test_where": "holdout", "test_size": "holdout"}
        implied["balanced_test"] = "holdout"
        return {"scheme": next((implied[name] for name in implied if given.get(name)), "folds")} | given

    @model_validator(mode="after")
    def _check(self) -> Self:
        schemes = {
            "by": ("by-group", "by-date"),
            "split_at": ("by-date",),
            "test_size": ("holdout", "by-date"),
            "test_where": ("holdout",),
            "balanced_test": ("holdout",),
        }
        for name in self.model_fields_set & schemes.keys():
            if self.scheme not in schemes[name]:
                raise ValueError(f"--{name.replace('_', '-')} goes with --scheme {' or '.join(schemes[name])}")
        if self.scheme == "by-group" and not self.by:
            raise ValueError("--scheme by-group needs --by, the column of sites or other groups")
        rule = r"youden|f1|(sensitivity|specificity)=(0?\.\d*[1-9]\d*|1(\.0*)?)"
        if self.operating_point and not re.fullmatch(rule, self.operating_point):
            raise ValueError(
                f"--operating-point takes youden, f1, sensitivity=0.9 or specificity=0.9; got {self.operating_point!r}"
            )
        return self
