"""Which inputs a model relies on, measured on held-out patients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from bctk.arrays import Floats, Ints
from bctk.evaluation.procedure import Fitted, score
from bctk.plugin.contracts import Modeller
from bctk.plugin.features import Block, Features
from bctk.plugin.target import Target
from bctk.plugin.training import Fold

Key = tuple[str, str | None]
"""A view and one of its columns, or None for the whole view."""
MOST_PERMUTED = 40


@dataclass(frozen=True)
class FoldImportance:
    """Each input's mean absolute SHAP value, or else the predictions made with it scrambled."""

    method: Literal["shap", "permutation"]
    values: Mapping[Key, Floats]


def measure(fitted: Fitted, fold: Fold, features: Features, shap: bool) -> FoldImportance:
    keys: list[Key] = [(block.view, name) for block in features.blocks for name in block.names]
    contributions = fitted.modeller.contributions(fitted.state, features) if shap else None
    if contributions is not None:
        means = np.abs(contributions).mean(axis=0)
        return FoldImportance("shap", {key: mean for key, mean in zip(keys, means, strict=True) if mean > 0})

    # Stand-in values come from training patients, so that this works for a test set of one.
    cohort, random = fold.training.cohort, np.random.default_rng(fold.training.seed)
    donors = cohort.take(random.choice(fold.training.rows, len(features), len(features) > len(fold.training.rows)))
    scrambled: dict[Key, Features] = {}
    for index, block in enumerate(features.blocks):
        scrambled[block.view, None] = _with_block(features, index, donors.blocks[index])
    outputs = {key: fitted.predict(one) for key, one in scrambled.items()}
    places = {block.view: index for index, block in enumerate(features.blocks)}
    for view, name in (keys[column] for column in _candidates(fold, len(keys), random)):
        block, donor = features.blocks[places[view]], donors.blocks[places[view]]
        column, values = block.names.index(str(name)), block.values.copy()
        values[:, column] = donor.select([column]).per_patient(len(features))[block.owners, 0]
        outputs[view, name] = fitted.predict(_with_block(features, places[view], replace(block, values=values)))
    return FoldImportance("permutation", outputs)


def _with_block(features: Features, index: int, block: Block) -> Features:
    return replace(features, blocks=(*features.blocks[:index], block, *features.blocks[index + 1 :]))


def _candidates(fold: Fold, n_columns: int, random: np.random.Generator) -> Ints:
    """Each column costs a prediction, so only those most related to the target in training are scrambled."""
    if n_columns <= MOST_PERMUTED:
        return np.arange(n_columns)
    from bctk.plugin.encoding import encode, fit_encoding

    training = replace(fold.training, rows=np.sort(random.permutation(fold.training.rows)[:1000]))
    table, truth = training.features.table, training.target.values
    encoding = fit_encoding(table)
    coded = encode(encoding, table)
    coded -= coded.mean(axis=0)
    members = (truth == np.unique(truth)[:, None]).astype(coded.dtype)
    between = ((members @ coded) ** 2 / members.sum(axis=1, keepdims=True)).sum(axis=0)
    strength = np.zeros(n_columns)
    np.maximum.at(strength, encoding["origins"], between / np.maximum((coded**2).sum(axis=0), 1e-12))
    return np.argsort(-strength, kind="stable")[:MOST_PERMUTED]


def combine(
    modeller: Modeller,
    folds: Sequence[FoldImportance],
    outputs: Sequence[Floats],
    targets: Sequence[Target],
    poolable: bool = True,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The mean and SD over folds, by feature and by view. An input that a fold lacked counts as 0 there."""
    keys = list(dict.fromkeys(key for fold in folds for key in fold.values))
    if folds[0].method == "shap":
        table = np.array([[fold.values.get(key, 0.0) for fold in folds] for key in keys]).reshape(-1, len(folds))
        for view in dict.fromkeys(view for view, _ in keys):
            table = np.vstack([table, table[[key[0] == view for key in keys]].sum(axis=0)])
            keys.append((view, None))
    else:
        # Folds too small to score, as in leave-one-out, are pooled. Left-out sites cannot be, and are skipped.
        groups = [[index] for index, target in enumerate(targets) if len(np.unique(target.values)) > 1]
        if poolable and len(groups) < len(folds):
            groups = [list(range(len(folds)))]
        table = np.empty((len(keys), len(groups)))
        for place, group in enumerate(groups):
            target = _joined([targets[index] for index in group])
            intact = score(modeller, np.concatenate([outputs[index] for index in group]), target)
            for row, key in enumerate(keys):
                scrambled = np.concatenate([folds[index].values.get(key, outputs[index]) for index in group])
                table[row, place] = intact - score(modeller, scrambled, target)
    by_fold = pd.DataFrame(table)
    frame = pd.DataFrame(keys, columns=["view", "feature"])
    frame = frame.assign(importance=by_fold.mean(axis=1), spread=by_fold.std(axis=1))
    frame = frame.sort_values("importance", ascending=False, kind="stable", ignore_index=True)
    whole = frame["feature"].isna()
    return frame[~whole].reset_index(drop=True), frame[whole].drop(columns="feature").reset_index(drop=True)


def _joined(targets: Sequence[Target]) -> Target:
    durations = [target.duration for target in targets if target.duration is not None]
    values = np.concatenate([target.values for target in targets])
    return replace(targets[0], values=values, duration=np.concatenate(durations) if durations else None)
