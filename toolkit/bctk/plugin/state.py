"""What a fit learns, as plain data that is saved and loaded without running anything."""

import json
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from bctk.errors import BctError

State: TypeAlias = dict[str, Any]
"""Dicts with text keys, lists, numbers, text, None, numeric arrays, LightGBM boosters and scikit-learn
estimators, nested freely. Tuples come back as lists."""

_TAG = "__stored__"
# Beyond the scikit-learn, NumPy and SciPy types that skops trusts by itself.
_TRUSTED_TYPES = (
    "numpy.dtype",
    "sklearn._loss.link.Interval",
    "sklearn.metrics._dist_metrics.EuclideanDistance64",
    "sklearn.metrics._dist_metrics.ManhattanDistance64",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.gaussian_process._gpc._BinaryGaussianProcessClassifierLaplace",
    "sklearn.gaussian_process.kernels.ConstantKernel",
    "sklearn.gaussian_process.kernels.Product",
    "sklearn.gaussian_process.kernels.RBF",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neighbors._ball_tree.BallTree",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
)


def save_state(state: State, folder: Path) -> None:
    """Write JSON, with arrays in safetensors, boosters as text and estimators through skops."""
    from safetensors.numpy import save

    folder.mkdir(parents=True)
    arrays: dict[str, Any] = {}
    files: list[Path] = []

    def store(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray):
            if value.dtype.kind not in "biuf":
                raise TypeError(f"A state's arrays must be numeric, not {value.dtype}; use a list for text.")
            name = str(len(arrays))
            arrays[name] = np.array(value, order="C")
            return {_TAG: "array", "name": name}
        kind = "lightgbm" if hasattr(value, "model_to_string") else "skops"
        files.append(folder / f"{len(files)}.{kind}")
        if kind == "lightgbm":
            files[-1].write_text(value.model_to_string(), encoding="utf-8")
        else:
            files[-1].write_bytes(dump_estimator(value))
        return {_TAG: kind, "name": len(files) - 1}

    (folder / "state.json").write_text(json.dumps(state, default=store), encoding="utf-8")
    (folder / "arrays.safetensors").write_bytes(save(arrays))


def load_state(folder: Path) -> State:
    """Read what `save_state` wrote."""
    from safetensors.numpy import load_file

    arrays = load_file(folder / "arrays.safetensors")

    def restore(value: dict[str, Any]) -> Any:
        match value.get(_TAG):
            case "array":
                return arrays[value["name"]]
            case "lightgbm":
                import lightgbm

                text = (folder / f"{int(value['name'])}.lightgbm").read_text(encoding="utf-8")
                return lightgbm.Booster(model_str=text)
            case "skops":
                import skops.io

                data = (folder / f"{int(value['name'])}.skops").read_bytes()
                return skops.io.loads(data, trusted=_allowed_types(data))
        return value

    state: State = json.loads((folder / "state.json").read_text(encoding="utf-8"), object_hook=restore)
    return state


def dump_estimator(estimator: Any) -> bytes:
    """An estimator in skops' format; an error if it could not be loaded again."""
    import skops.io

    data: bytes = skops.io.dumps(estimator)
    _allowed_types(data)
    return data


def _allowed_types(data: bytes) -> list[str]:
    import skops.io

    found: list[str] = skops.io.get_untrusted_types(data=data)
    if refused := sorted(set(found) - set(_TRUSTED_TYPES)):
        raise BctError(
            f"The model holds {', '.join(refused)}, which is not on the list of types that are safe to load. "
            "Use a scikit-learn estimator, or write a plugin whose state is plain arrays."
        )
    return found
