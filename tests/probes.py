"""Plugins that misbehave on request, or record what the host shows them. Tests install this as a package."""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np
from pydantic import FilePath

from bctk.plugin import CaseExtractor, LearnedExtractor, Modeller, Options, hookimpl, inner_folds


def record(log, entry):
    if log:
        with Path(log).open("a") as file:
            file.write(json.dumps(entry) + "\n")


class MeanOptions(Options):
    log: str = ""
    pause: float = 0.0
    trouble: str = ""
    """What to do on a lesion whose first voxel is negative."""
    offset_file: FilePath | None = None


class Mean(CaseExtractor):
    """The lesion's mean and spread."""

    options: MeanOptions

    def extract(self, lesion):
        image, options = lesion.image().array, self.options
        time.sleep(options.pause)
        if image.flat[0] < 0:
            if options.trouble == "crash":
                os.kill(os.getpid(), signal.SIGSEGV)
            hoard = [np.ones(2**24) for _ in range(12)] if options.trouble == "greed" else None
            time.sleep(60 if hoard or options.trouble == "hang" else 0)
            raise ZeroDivisionError("no good")
        record(options.log, float(image.flat[0]))
        offset = float(options.offset_file.read_text()) if options.offset_file else 0
        return {"mean": image[lesion.mask.array].mean() + offset, "spread": image[lesion.mask.array].std()}

    def maps(self, lesion):
        yield "double", lesion.image().with_array(2 * lesion.image().array)


class BestOptions(Options):
    log: str = ""
    keep: int = 3
    pause: float = 0.0


class Best(LearnedExtractor):
    """The columns whose class means differ most."""

    options: BestOptions

    def fit(self, training):
        features, event = training.features, training.target.values == 1
        record(self.options.log, {"patients": features.patients.tolist(), "names": list(features.table.names[:20])})
        time.sleep(self.options.pause)
        values = features.table.values
        gaps = np.abs(np.nanmean(values[event], axis=0) - np.nanmean(values[~event], axis=0))
        return {"columns": np.argsort(-gaps)[: self.options.keep], "names": list(features.table.names)}

    def transform(self, state, features):
        return features.table.select(state["columns"])

    def chosen(self, state):
        return [state["names"][column] for column in state["columns"]]

    needed = chosen


class CentroidOptions(Options):
    inner: bool = False
    sharpness: float = 1.0
    columns: int = 1000
    folds: int = 0


class Centroid(Modeller):
    """The nearest class mean."""

    options: CentroidOptions

    def fit(self, training):
        if self.options.inner:
            assert all(len(fold.features) for fold in inner_folds([training])[0])
        values, target = self._values(training.features), training.target
        return {"means": np.array([values[target.values == k].mean(axis=0) for k in range(len(target.classes))])}

    def predict(self, state, features):
        distances = ((self._values(features)[:, None] - state["means"]) ** 2).sum(axis=2) * self.options.sharpness / 2
        weights = np.exp(distances.min(axis=1, keepdims=True) - distances)
        return weights / weights.sum(axis=1, keepdims=True)

    def suggest(self, trial):
        return {"columns": trial.suggest_int("columns", 1, 3)}

    def _values(self, features):
        return np.nan_to_num(features.table.values[:, : self.options.columns])


@hookimpl
def register_case_extractors(register):
    register("mean", Mean)


@hookimpl
def register_learned_extractors(register):
    register("best", Best)


@hookimpl
def register_modellers(register):
    register("centroid", Centroid)
