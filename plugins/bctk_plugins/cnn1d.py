"""The one-dimensional convolutional network that the patient-graph paper compares its network with."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn.functional import pad

from bctk.arrays import Floats
from bctk.neural.flat import FlatClassifier, FlatOptions, Width
from bctk.neural.stack import Tensors
from bctk.neural.weights import dense, dense_weights

if TYPE_CHECKING:
    import optuna


class Cnn1dOptions(FlatOptions):
    filters: int = Field(4, ge=1, le=256)
    """Filters of the convolution."""
    kernel: int = Field(16, ge=1, le=1024)
    """Values that each filter spans."""
    stride: int = Field(2, ge=1, le=1024)
    """Values between one position of a filter and the next."""
    hidden: tuple[Width, ...] = Field((16,), min_length=1)
    """The widths of the fully connected layers after the convolution."""

    @model_validator(mode="after")
    def _every_value_is_read(self) -> "Cnn1dOptions":
        if self.stride > self.kernel:
            raise ValueError(f"--stride {self.stride} would skip values; keep it within --kernel {self.kernel}")
        return self


class Cnn1d(FlatClassifier):
    """A 1D convolution along the nodes that `rgcn` would use, laid end to end by modality, then dense layers.

    A missing value is zeros. The result depends on the order of the columns. All folds train as one stack.
    """

    options: Cnn1dOptions

    def front_weights(self, length: int, random: np.random.Generator) -> tuple[dict[str, Floats], int]:
        options = self.options
        weights = dense_weights(random, "convolution", options.kernel, options.filters)
        return weights, self._positions(length) * options.filters

    def front(self, weights: Tensors, values: Tensor) -> Tensor:
        kernel, stride = self.options.kernel, self.options.stride
        models, patients, length = values.shape
        padded = pad(values, (0, (self._positions(length) - 1) * stride + kernel - length))
        windows = padded.unfold(2, kernel, stride).reshape(models, -1, kernel)
        return dense(weights, "convolution", windows).relu().view(models, patients, -1)

    def _positions(self, length: int) -> int:
        """Enough for the last value to be read, with zeros after it."""
        return math.ceil(max(length - self.options.kernel, 0) / self.options.stride) + 1

    def suggest(self, trial: "optuna.Trial") -> dict[str, Any]:
        kernel = 2 ** trial.suggest_int("log2_kernel", 2, 6)
        return {
            **super().suggest(trial),
            "filters": trial.suggest_int("filters", 2, 8),
            "kernel": kernel,
            "stride": max(kernel >> trial.suggest_int("log2_overlap", 1, 3), 1),
            "hidden": (2 ** trial.suggest_int("log2_width", 4, 9),),
        }

    def method(self) -> str:
        options = self.options
        return (
            f"A one-dimensional convolution ({options.filters} filters, kernel {options.kernel}, stride "
            f"{options.stride}) fed {' and '.join(map(str, options.hidden))} fully connected units, with batch "
            f"normalisation and {options.dropout:.0%} dropout. {self.training_method()}"
        )
