"""Cross-validation: refit the learned views and the model on each training set, and predict the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from bctk.arrays import Array, Floats
from bctk.evaluation.importance import FoldImportance, measure
from bctk.evaluation.procedure import Fitted, Procedure
from bctk.evaluation.schemes import Split
from bctk.extraction.replay import ReplaySource
from bctk.extraction.workers import Workers
from bctk.plugin.target import Target
from bctk.plugin.training import Fold, Training


@dataclass(frozen=True, eq=False)
class Outcome:
    """What one split gave. A split without test patients is the final model, and only that one is kept."""

    output: Floats
    threshold: float | None = None
    importance: FoldImportance | None = None
    fitted: Fitted | None = None


@dataclass(frozen=True, eq=False)
class Validation:
    procedure: Procedure
    source: ReplaySource
    target: Target
    importance: Literal["auto", "permutation", "none"] = "none"

    def run(self, splits: Sequence[Split], workers: Workers, description: str) -> list[Outcome]:
        self.source.replay.fit(self.source.inputs, [split.train for split in splits], workers)
        batches = workers.batches(splits) if self.procedure.fits_together else [[split] for split in splits]
        return [outcome for batch in workers.map(self._run_batch, batches, description) for outcome in batch]

    def _run_batch(self, splits: Sequence[Split]) -> list[Outcome]:
        trainings = [Training(self.source, self.target, split.train, split.seed) for split in splits]
        outcomes = []
        for split, training, fitted in zip(splits, trainings, self.procedure.fit_many(trainings), strict=True):
            if not len(split.test):
                outcomes.append(Outcome(np.empty((0, 0)), fitted=fitted))
                continue
            fold = Fold(training, split.test)
            features = fold.features
            # One repeat holds every patient out once, which is enough for importance.
            wanted = self.importance != "none" and split.repeat == 0
            importance = measure(fitted, fold, features, self.importance == "auto") if wanted else None
            outcomes.append(Outcome(fitted.predict(features), fitted.threshold, importance))
        return outcomes

    def table(self, splits: Sequence[Split], outcomes: Sequence[Outcome]) -> pd.DataFrame:
        """The held-out predictions, as `predictions.csv` has them."""
        parts = []
        for split, outcome in zip(splits, outcomes, strict=True):
            target = self.target.take(split.test)
            keys = {"patient_id": self.source.patients[split.test], "repeat": split.repeat, "fold": split.fold}
            if split.group is not None:
                keys["group"] = split.group
            truth: dict[str, Array] = {"truth": np.array(target.classes, dtype=object)[target.values]}
            survival = self.procedure.modeller.task == "survival"
            if survival and target.duration is not None:
                truth["duration"] = target.duration
            predicted = output_columns(outcome.output, () if survival else target.classes, outcome.threshold)
            parts.append(pd.DataFrame(keys | truth | predicted))
        return pd.concat(parts, ignore_index=True)


def output_columns(output: Floats, classes: Sequence[str], threshold: float | None) -> dict[str, Array]:
    """A model's output by column name. Without classes it is a risk."""
    if not classes:
        return {"risk": output[:, 0]}
    columns: dict[str, Array] = {f"p_{name}": column for name, column in zip(classes, output.T, strict=True)}
    if threshold is not None:
        columns["predicted"] = np.array(classes, dtype=object)[(output[:, 1] >= threshold).astype(int)]
    return columns
