"""Any scikit-learn classifier, by its import path."""

import pkgutil
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import field_validator

from bctk.arrays import Floats
from bctk.errors import BctError, suggest
from bctk.plugin.settings import parse_settings
from bctk.plugin.state import State, dump_estimator
from bctk.plugin.tabular import Problem, Setting, TabularModeller, TabularOptions, vote_scores

if TYPE_CHECKING:
    import optuna


class SklearnOptions(TabularOptions):
    estimator: str = "sklearn.naive_bayes.GaussianNB"
    """The classifier's import path. For scikit-learn's own, the class name is enough."""
    params: str = ""
    """Its parameters, such as "n_neighbors=15, weights=distance"."""

    @field_validator("params")
    @classmethod
    def _readable(cls, params: str) -> str:
        parse_settings(params)
        return params


class Sklearn(TabularModeller):
    """Any scikit-learn classifier, with inputs prepared and probabilities calibrated as for the others.

    Only training imports the path: loading a saved model never does.
    """

    options: SklearnOptions
    packages = ("scikit-learn",)
    recalibrates = True
    _can_be_saved = False

    def learn(self, problem: Problem, setting: Setting) -> State:
        from sklearn.utils.validation import has_fit_parameter

        name, estimator = self.options.estimator, self._build(problem.seed)
        weighted = {} if self.options.class_weights == "none" else {"sample_weight": problem.weights}
        if weighted and not has_fit_parameter(estimator, "sample_weight"):
            raise BctError(f"{name} cannot weigh patients. Leave out --class-weights.")
        try:
            model = {"estimator": estimator.fit(problem.x, problem.labels, **weighted)}
            self.scores(model, problem.x[:1])
        except (ValueError, TypeError, np.linalg.LinAlgError) as error:
            raise BctError(
                f"{name} failed on {len(problem.x)} training patients: {str(error).rstrip('.')}. "
                "Change --params, or choose another --estimator."
            ) from error
        if not self._can_be_saved:
            dump_estimator(estimator)  # Refuse now, not after the last fold.
            self._can_be_saved = True
        return model

    def scores(self, model: State, x: Floats) -> Floats:
        estimator = model["estimator"]
        if hasattr(estimator, "decision_function"):
            return np.asarray(estimator.decision_function(x))
        if hasattr(estimator, "predict_joint_log_proba"):
            # Naive Bayes rounds most probabilities to 0 or 1; its log odds keep the ranking.
            logs = np.nan_to_num(estimator.predict_joint_log_proba(x), neginf=-1e12)
            return np.asarray(np.arcsinh(logs - logs.mean(axis=1, keepdims=True)))
        if hasattr(estimator, "predict_proba"):
            return vote_scores(estimator.predict_proba(x))
        return np.asarray(estimator.predict(x)[:, None] == estimator.classes_, dtype=float)

    def _build(self, seed: int) -> Any:
        name, params = self.options.estimator, parse_settings(self.options.params)
        classifier = _find_classifier(name)
        try:
            estimator = classifier(**params)
        except TypeError as error:
            raise BctError(f"--params does not suit {name}: {error}.") from None
        defaults = {"random_state": seed % 2**32, "decision_function_shape": "ovr"}
        return estimator.set_params(**{key: defaults[key] for key in defaults.keys() & estimator.get_params()} | params)

    def suggest(self, trial: "optuna.Trial") -> dict[str, Any]:
        """The preparation, and those of the usual parameters that the classifier has and --params leaves open."""
        given = parse_settings(self.options.params)
        open_names = self._build(0).get_params().keys() - given.keys()
        drawn = [
            f"{name}={(trial.suggest_int if isinstance(low, int) else trial.suggest_float)(name, low, high, log=True)}"
            for name, (low, high) in _USUAL_RANGES.items()
            if name in open_names
        ]
        return {
            "scaling": trial.suggest_categorical("scaling", ["rank", "standard"]),
            "params": ", ".join([f"{name}={value!r}" for name, value in given.items()] + drawn),
        }

    def method(self) -> str:
        params = self.options.params or "default parameters"
        return f"The classifier was {self.options.estimator} ({params}). {self.preparation()}"


_USUAL_RANGES: dict[str, tuple[Any, Any]] = {
    "C": (1e-3, 100.0),
    "n_neighbors": (1, 25),
    "max_depth": (1, 16),
    "min_samples_leaf": (1, 30),
    "var_smoothing": (1e-9, 1.0),
}


def _find_classifier(name: str) -> Any:
    from sklearn.base import ClassifierMixin
    from sklearn.utils import all_estimators

    try:
        found = pkgutil.resolve_name(name) if "." in name or ":" in name else dict(all_estimators("classifier"))[name]
    except (ImportError, AttributeError, ValueError, KeyError):
        known = dict(all_estimators("classifier"))
        raise BctError(f"--estimator: cannot import {name!r}. {suggest(name.rpartition('.')[2], known)}") from None
    if not (isinstance(found, type) and issubclass(found, ClassifierMixin)):
        raise BctError(f"--estimator: {name} is not a scikit-learn classifier. Name one, such as KNeighborsClassifier.")
    return found
