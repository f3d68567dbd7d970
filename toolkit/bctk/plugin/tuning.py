"""Choosing among a modeller's settings by their predictions for inner folds."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bctk.arrays import Floats, Ints
from bctk.plugin.platt import fit_platt, platt_logs
from bctk.plugin.state import State

Setting: TypeAlias = dict[str, Any]
"""Values that a modeller can choose on inner folds, by their options' names."""

_PATIENCE = 3
_LEAST_GAIN = 1e-4


class _Trial(NamedTuple):
    setting: Setting
    platt: State | None
    losses: Floats


def choose_setting(
    paths: Sequence[Sequence[Setting]],
    held_out_logs: Callable[[Sequence[Setting]], Iterator[Floats]],
    truth: Ints,
    *,
    calibrate: bool,
) -> State:
    """The `setting` of least log loss, its `platt` calibration if asked for, and all that were `tried`.

    A path is left after three steps without gain. A later path must win by a standard error, so that chance
    seldom decides.
    """
    tried, winners = [], []
    for path in paths:
        trials: list[_Trial] = []
        best = 0
        for step, (setting, logs) in enumerate(zip(path, held_out_logs(path), strict=True)):
            platt = fit_platt(logs, truth) if calibrate else None
            losses = -(platt_logs(platt, logs) if platt else logs)[np.arange(len(truth)), truth]
            trials.append(_Trial(setting, platt, losses))
            tried.append({**setting, "log loss": float(losses.mean())})
            if losses.mean() < trials[best].losses.mean() - _LEAST_GAIN:
                best = step
            if step - best >= _PATIENCE:
                break
        winners.append(trials[best])

    chosen = winners[0]
    for rival in winners[1:]:
        gains = chosen.losses - rival.losses
        if gains.mean() > gains.std() / np.sqrt(len(gains)):
            chosen = rival
    return {"setting": chosen.setting, "platt": chosen.platt, "tried": tried}
