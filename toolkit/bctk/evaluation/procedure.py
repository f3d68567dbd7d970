"""All that is learned from one training set: tuned options, the model, its calibration and its threshold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from bctk.arrays import Floats
from bctk.errors import BctError
from bctk.evaluation.calibration import calibrate, choose_threshold, fit_calibration
from bctk.evaluation.ranking import macro_auc
from bctk.evaluation.survival_metrics import concordance
from bctk.plugin.contracts import Modeller
from bctk.plugin.features import Features
from bctk.plugin.state import State
from bctk.plugin.target import Target
from bctk.plugin.training import Fold, Training, inner_folds

_INNER_FOLDS = 3


@dataclass(frozen=True, eq=False)
class Fitted:
    modeller: Modeller
    state: State
    tuned: Mapping[str, Any] = field(default_factory=dict)
    calibration: State | None = None
    threshold: float | None = None

    def predict(self, features: Features) -> Floats:
        return self.finish(self.modeller.predict(self.state, features))

    def finish(self, output: Floats) -> Floats:
        """The modeller's output as it is reported."""
        if not np.isfinite(output).all():
            raise BctError(f"{type(self.modeller).__name__} predicted NaN or infinity. Try milder options.")
        output = np.asarray(output, dtype=float).reshape(len(output), -1)
        if self.modeller.task == "survival":
            return output
        return calibrate(self.calibration, output) if self.calibration else output / output.sum(axis=1, keepdims=True)


def score(modeller: Modeller, output: Floats, target: Target) -> float:
    """The headline metric of some predictions."""
    if modeller.task == "survival":
        assert target.duration is not None
        return concordance(target.values, target.duration, output.ravel())
    return macro_auc(target.values, output)


@dataclass(frozen=True, eq=False)
class Procedure:
    modeller: Modeller
    trials: int = 0
    calibration: Literal["none", "sigmoid", "isotonic"] = "none"
    operating_point: str | None = None

    @property
    def fits_together(self) -> bool:
        """Tuned folds each have options of their own, so they cannot be stacked."""
        return self.modeller.fits_together and not self.trials

    def fit_many(self, trainings: Sequence[Training]) -> list[Fitted]:
        if self.trials:
            return [self._fit_tuned(training) for training in trainings]
        modeller = self.modeller
        fitted = [Fitted(modeller, state) for state in modeller.fit_many(trainings)]
        if self.calibration == "none" and not self.operating_point:
            return fitted
        splits = inner_folds(trainings, _INNER_FOLDS)
        outputs = iter(_held_out_outputs(modeller, [fold for folds in splits for fold in folds]))
        for index, folds in enumerate(splits):
            output = np.concatenate([next(outputs) for _ in folds])
            truth = np.concatenate([fold.target.values for fold in folds])
            if self.calibration != "none":
                fitted[index] = replace(fitted[index], calibration=fit_calibration(self.calibration, output, truth))
            if self.operating_point:
                threshold = choose_threshold(self.operating_point, fitted[index].finish(output)[:, 1], truth)
                fitted[index] = replace(fitted[index], threshold=threshold)
        return fitted

    def _fit_tuned(self, training: Training) -> Fitted:
        """Optuna's best options on inner folds, if they beat the starting ones. Those that the user set stay."""
        import optuna

        [folds] = inner_folds([training], _INNER_FOLDS)
        fixed = self.modeller.options.model_dump(exclude_unset=True)

        def variant(tuned: Mapping[str, Any]) -> Modeller:
            return type(self.modeller)(self.modeller.runtime, **tuned, **fixed)

        def merit(tuned: Mapping[str, Any]) -> float:
            outputs = _held_out_outputs(variant(tuned), folds)
            scores = [score(self.modeller, output, fold.target) for output, fold in zip(outputs, folds, strict=True)]
            return float(np.nan_to_num(scores, nan=0.5).mean())

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=training.seed, n_startup_trials=max(3, self.trials // 3))
        study = optuna.create_study(direction="maximize", sampler=sampler)
        best: dict[str, Any] = {}
        best_merit = merit(best)
        for _ in range(self.trials):
            trial = study.ask()
            tuned = {name: value for name, value in self.modeller.suggest(trial).items() if name not in fixed}
            if not tuned:
                raise BctError("This modeller has nothing to tune that you have not set. Leave out --tune.")
            study.tell(trial, trial_merit := merit(tuned))
            if trial_merit > best_merit:
                best, best_merit = tuned, trial_merit
        [fitted] = replace(self, modeller=variant(best), trials=0).fit_many([training])
        return replace(fitted, tuned=best)


def _held_out_outputs(modeller: Modeller, folds: Sequence[Fold]) -> list[Floats]:
    states = modeller.fit_many([fold.training for fold in folds])
    return modeller.predict_many(states, [fold.features for fold in folds])
