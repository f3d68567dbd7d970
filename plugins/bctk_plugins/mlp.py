"""The multilayer perceptron that the patient-graph paper compares its network with."""

from typing import TYPE_CHECKING, Any

from pydantic import Field

from bctk.neural.flat import FlatClassifier, FlatOptions, Width

if TYPE_CHECKING:
    import optuna


class MlpOptions(FlatOptions):
    hidden: tuple[Width, ...] = Field((64, 256), min_length=1)
    """The widths of the hidden layers."""


class Mlp(FlatClassifier):
    """A multilayer perceptron on the nodes that `rgcn` would use, laid end to end.

    A missing value is zeros. Each hidden layer has batch normalisation and dropout. All folds train as one stack.
    """

    options: MlpOptions

    def suggest(self, trial: "optuna.Trial") -> dict[str, Any]:
        widths = tuple(2 ** trial.suggest_int(f"log2_width_{layer}", 4, 8) for layer in (1, 2))
        return {**super().suggest(trial), "hidden": widths}

    def method(self) -> str:
        return (
            f"A multilayer perceptron had hidden layers of {' and '.join(map(str, self.options.hidden))} units, with "
            f"batch normalisation and {self.options.dropout:.0%} dropout. {self.training_method()}"
        )
