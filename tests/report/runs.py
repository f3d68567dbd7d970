"""Predictions and results built by hand."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
from scipy.special import softmax

from bctk.evaluation.results import CohortStep, Results, RunRecord, ViewUse
from bctk.plugin.features import Features
from bctk.plugin.folds import assign_folds
from bctk.plugin.target import Target
from bctk.store.manifest import Origin, Recipe


def predictions(classes=("no", "yes"), n=120, repeats=2, signal=1.2, noise_seed=1, survival=False, folds=5):
    """The patients and folds depend only on the sizes; `noise_seed` makes another model of them."""
    cohort, noise = np.random.default_rng(0), np.random.default_rng(noise_seed)
    shares = np.arange(len(classes), 0, -1) / np.arange(len(classes) + 1).sum()
    truth = np.append(np.arange(len(classes)), cohort.choice(len(classes), n - len(classes), p=shares))
    ids = np.array([f"{number:04}" for number in range(n)])
    duration = np.ceil(cohort.exponential(np.where(truth == 1, 40, 90)))
    lasting = noise.normal(size=(n, len(classes))) + signal * np.eye(len(classes))[truth]
    parts = []
    for repeat in range(repeats):
        margins = lasting + noise.normal(scale=0.25, size=lasting.shape)
        part = pd.DataFrame({"patient_id": ids, "repeat": repeat, "fold": assign_folds(ids, truth, folds, repeat)})
        part["truth"] = np.array(classes)[truth]
        if survival:
            part["duration"], part["risk"] = duration, margins[:, 1] - signal * duration / 100
        else:
            part[[f"p_{name}" for name in classes]] = softmax(signal * margins + np.log(shares), axis=1)
        parts.append(part)
    return pd.concat(parts, ignore_index=True)


def record(table, classes, **changes):
    n = table["patient_id"].nunique()
    imported = Origin(plugin="import table", method="Clinical data were read.", command="bct import table c.csv")
    learned = Origin(
        plugin="wilcoxon-cox",
        recipe=Recipe(inputs={"clinical@1": None}, target="relapse"),
        method="Genes were screened.",
        command="bct extract wilcoxon-cox",
    )
    common = {"kind": "table", "direct": True}
    fields = {
        "created": datetime(2026, 1, 2, tzinfo=UTC),
        "modeller": Origin(plugin="gbdt", method="Trees were boosted.", command="bct fit gbdt", packages={"x": "1"}),
        "task": "survival" if "risk" in table else "classes",
        "target": "relapse",
        "duration": "months" if "risk" in table else None,
        "classes": list(classes),
        "seed": 0,
        "scheme": "folds",
        "scheme_text": "5-fold cross-validation by patient, stratified and repeated 2 times",
        "cohort": [CohortStep(text="In the views", patients=n + 17), CohortStep(text="With a label", patients=n)],
        "views": [
            ViewUse(label="clinical@1", modality="clinical", origin=imported, n_features=3, n_patients=n, **common),
            ViewUse(
                label="screen@1", modality="genomic", origin=learned, n_features=1, n_patients=n, n_refits=11, **common
            ),
        ],
    }
    return RunRecord(**fields | changes)


def results(classes=("no", "yes"), names=("age", "size", "stage"), changes=None, **sizes):
    """A run with every optional part."""
    table = predictions(classes, **sizes)
    first = table[table["repeat"] == 0].set_index("patient_id")
    truth = pd.Index(classes).get_indexer(first["truth"])
    random = np.random.default_rng(2)
    frame = pd.DataFrame(random.normal(size=(len(first), len(names))), index=first.index, columns=list(names))
    frame.iloc[:, 0] += truth
    frame.iloc[::7, 1] = np.nan
    frame[names[2]] = random.choice(["I", "II", "III"], len(first))
    fitted = Features.from_frame(pd.DataFrame({"leaky": truth}, index=first.index), "screen", "genomic")
    features = Features(fitted.patients, Features.from_frame(frame, "clinical").blocks + fitted.blocks)
    weights = np.linspace(0.2, -0.01, len(names))
    return Results(
        record(table, classes, **changes or {}),
        table,
        features,
        Target("relapse", truth, tuple(classes), first["duration"].to_numpy() if "risk" in table else None),
        subgroups=pd.DataFrame({"ER": random.choice(["positive", "negative", None], len(first))}, index=first.index),
        importance=pd.DataFrame({"view": "clinical", "feature": names, "importance": weights, "spread": 0.02}),
        view_importance=pd.DataFrame({"view": ["clinical", "screen"], "importance": [0.2, 0.05], "spread": 0.02}),
        importance_method="permutation",
        chosen={"screen": pd.DataFrame({"feature": names, "share": np.linspace(1, 0.1, len(names))})},
        ablations={
            "clinical": predictions(classes, **sizes | {"signal": 0.3}),
            "genomic": predictions(classes, **sizes | {"signal": 1.15}),
        },
        permuted_scores=random.normal(0.5, 0.05, 99).tolist(),
    )
