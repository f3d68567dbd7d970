"""The four kinds of plugin. A plugin only computes; the host loads, caches, parallelises and saves."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator, model_validator

from bctk.arrays import Array, Floats
from bctk.errors import BctError, suggest
from bctk.imaging.lesion import Lesion
from bctk.imaging.volume import Volume
from bctk.plugin.features import Block, Features
from bctk.plugin.state import State
from bctk.plugin.target import Target
from bctk.plugin.training import Training
from bctk.readers.columns import Modality

if TYPE_CHECKING:
    import optuna
    import pandas as pd
    from matplotlib.figure import Figure


class Options(BaseModel):
    """A plugin's options. Each field becomes a flag, and its docstring the flag's help.

    Fields may be bool, int, float, str, a Literal, a `FilePath` (an input, versioned by its content and
    kept with the model), a tuple of one of these (comma-separated), or optional.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Validate, with errors that name the flag, what is allowed and what was given."""
        for name in given.keys() - cls.model_fields.keys():
            raise BctError(f"There is no option {name!r}. {suggest(name, cls.model_fields)}")
        try:
            return cls(**given)
        except ValidationError as error:
            raise BctError(" ".join(map(_describe, error.errors()))) from None

    @classmethod
    def take_from(cls, given: Mapping[str, Any]) -> tuple[Self, dict[str, Any]]:
        """These options, where they are not None, and all else that was given."""
        own = {name: value for name, value in given.items() if name in cls.model_fields and value is not None}
        return cls.parse(own), {name: value for name, value in given.items() if name not in cls.model_fields}

    @model_validator(mode="before")
    @classmethod
    def _split_lists(cls, given: Any) -> Any:
        """Read "a,b" as a tuple."""
        if not isinstance(given, dict):
            return given
        lists = {name for name, field in cls.model_fields.items() if _is_list(field.annotation)}
        return {name: split_list(value) if name in lists else value for name, value in given.items()}

    @field_validator("*")
    @classmethod
    def _anchor_paths(cls, value: Any) -> Any:
        """Workers may run in another folder."""
        if isinstance(value, tuple) and any(isinstance(item, Path) for item in value):
            return tuple(map(cls._anchor_paths, value))
        return value.absolute() if isinstance(value, Path) else value


def _is_list(annotation: Any) -> bool:
    if get_origin(annotation) in (Union, UnionType, Annotated):
        return any(map(_is_list, get_args(annotation)))
    return get_origin(annotation) in (tuple, list)


_LIST_ITEM = re.compile(r"""(?:"[^"]*"|(?<!\w)'[^']*'|\((?:[^()]|\([^()]*\))*\)|[^,])+""")


def split_list(value: Any) -> Any:
    """Text split at the commas outside quotes and brackets, so that an item may be SQL; anything else as it is."""
    if not isinstance(value, str):
        return value
    items = (item.strip() for item in _LIST_ITEM.findall(value))
    return tuple(item[1:-1] if re.fullmatch(r'"[^"]*"', item) else item for item in items if item)


@dataclass(frozen=True)
class Runtime:
    """Where a plugin runs. Results must not depend on `threads`."""

    device: str = "auto"
    threads: int = 1


@dataclass(frozen=True)
class Section:
    """A plugin's part of a report. Keys are captions; tables are also saved as CSV and figures as SVG."""

    title: str
    text: str = ""
    tables: Mapping[str, "pd.DataFrame"] = field(default_factory=dict)
    figures: Mapping[str, "Figure"] = field(default_factory=dict)


class Plugin(ABC):
    """Subclasses declare their options by annotation: `options: MyOptions`."""

    options: Options
    version: ClassVar[str] = "1"
    """Raise it whenever the same input and options would give another result."""
    packages: ClassVar[tuple[str, ...]] = ()
    """Distributions whose versions the manifest should record."""

    def __init__(self, runtime: Runtime | None = None, /, **options: Any) -> None:
        self.runtime = runtime or Runtime()
        self.options = self.options_model().parse(options)

    @classmethod
    def options_model(cls) -> type[Options]:
        model: type[Options] = get_type_hints(cls)["options"]
        return model

    def method(self) -> str:
        """A sentence or two for a manuscript's methods, true to the options. Empty if there is none."""
        return ""


def _describe(error: Any) -> str:
    reason = error["msg"].removeprefix("Value error, ").rstrip(".")
    if not error["loc"]:
        return f"{reason}."
    flag = "--" + str(error["loc"][0]).replace("_", "-")
    return f"{flag} is required." if error["type"] == "missing" else f"{flag}: {reason}; got {error['input']!r}."


class CaseExtractor(Plugin):
    """One lesion in, named values out. No state."""

    modality: ClassVar[Modality] = "radiology"
    basis_note: ClassVar[str] = ""
    """How a note begins that says what the values were made from. Cases in which it differs are never mixed."""
    default_label: int | None = None
    """The mask's value to measure where the case sheet gives no `label`."""

    @abstractmethod
    def extract(self, lesion: Lesion) -> Mapping[str, float] | Array:
        """Named numbers (NaN where undefined), or one array for an image view. BctError fails the case."""

    def maps(self, lesion: Lesion) -> Iterator[tuple[str, Volume]]:
        """Named voxel-wise maps, which `--maps DIR` writes one at a time."""
        raise BctError("This extractor makes no maps; leave out --maps.")

    def warm_up(self) -> None:
        """Compile or download once, before workers start."""


class Segmenter(Plugin):
    """An image and a box or line in, a mask out."""

    @abstractmethod
    def segment(self, lesion: Lesion) -> Volume:
        """A boolean volume on the grid of the lesion's `image`."""


class Learner(Plugin):
    """What learned extractors and modellers share. All that a fit learns is in the state that it returns."""

    fits_together: ClassVar[bool] = False
    """True if `fit_many` beats parallel calls of `fit`. It is then called once, with all threads."""
    takes_images: ClassVar[bool] = False

    @abstractmethod
    def fit(self, training: Training) -> State:
        """Learn from these patients only."""

    def fit_many(self, trainings: Sequence[Training]) -> list[State]:
        """Fit many folds in one call. Each state must be what `fit` gives for that training alone."""
        return [self.fit(training) for training in trainings]

    def context_columns(self) -> Sequence[str]:
        """Columns, such as the site, to be put in `Features.context`. Never the target."""
        return ()

    def describe(self, state: State, features: Features, target: Target | None) -> Sequence[Section]:
        """Tables and figures about a fit on the whole cohort, whose inputs are given."""
        return ()


class LearnedExtractor(Learner):
    """Fitted on training patients, applied to any. Every evaluation refits it inside its folds."""

    @abstractmethod
    def transform(self, state: State, features: Features) -> Block:
        """The new view's rows. Each patient's depend on the state and her own values only."""

    def chosen(self, state: State) -> Sequence[str]:
        """The inputs that a selecting extractor kept; the report counts them over the folds."""
        return ()

    def needed(self, state: State) -> Sequence[str] | None:
        """The `view:column` inputs that `transform` reads, if not all. A new cohort may lack the others."""
        return None


class Modeller(Learner):
    """Predicts classes, or risk over time."""

    task: ClassVar[Literal["classes", "survival"]] = "classes"

    @abstractmethod
    def predict(self, state: State, features: Features) -> Floats:
        """Patients × classes probabilities; for survival, one column of log relative hazard."""

    def predict_many(self, states: Sequence[State], features: Sequence[Features]) -> list[Floats]:
        """Predict for many folds in one call."""
        return [self.predict(state, one) for state, one in zip(states, features, strict=True)]

    def needs_calibration(self) -> bool:
        """True if `predict` only ranks (a softmax of margins, say): the host then calibrates on inner folds."""
        return False

    def contributions(self, state: State, features: Features) -> Floats | None:
        """Patients × columns of `features.table`: each one's absolute SHAP value, if that is cheap."""
        return None

    def suggest(self, trial: "optuna.Trial") -> dict[str, Any]:
        """Options drawn from the search space of `--tune`. Empty if there is none."""
        return {}
