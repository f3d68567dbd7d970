"""Whether new inputs are on the scale that a model was trained on. Far off it, every patient gets one answer."""

import warnings
from dataclasses import replace

import numpy as np

from bctk.arrays import Bools, Floats
from bctk.errors import BctError, some_of
from bctk.plugin.features import Block
from bctk.plugin.state import State

_FEWEST_FOR_A_COHORT = 10
_MANY_COLUMNS = 20


def summarise_inputs(block: Block) -> State:
    """Each column's mean, SD and range; NaN for categories, which have no scale."""
    summary = {name: np.full(len(block.names), np.nan) for name in ("mean", "sd", "low", "high")}
    if len(block.values):
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            # In slices, because the NaN-aware statistics copy their input.
            for start in range(0, len(block.names), 1024):
                part = block.values[:, start : start + 1024].astype(float)
                found = np.nanmean(part, 0), np.nanstd(part, 0), np.nanmin(part, 0), np.nanmax(part, 0)
                for name, statistics in zip(summary, found, strict=True):
                    summary[name][start : start + 1024] = statistics
    for values in summary.values():
        values[[name in block.levels for name in block.names]] = np.nan
    return summary


def standardised(block: Block, trained: State) -> Block:
    """Each column scaled by this cohort's own mean and SD, then given the training cohort's."""
    if len(block.values) < _FEWEST_FOR_A_COHORT:
        raise BctError(
            f"--standardise needs a cohort of at least {_FEWEST_FOR_A_COHORT}; {block.view} has {len(block.values)}."
        )
    own = summarise_inputs(block)
    scores = (block.values - own["mean"]) / np.where(own["sd"] > 0, own["sd"], 1)
    values = np.where(np.isnan(trained["mean"]), block.values, trained["mean"] + scores * trained["sd"])
    return replace(block, values=values.astype(block.values.dtype))


def far_rows(block: Block, trained: State, source: str) -> Bools:
    """The rows that lie far outside the training range. If the cohort as a whole does, that is an error."""
    width = trained["high"] - trained["low"]
    scaled = width > 0
    if block.kind == "mutations" or not scaled.any() or not len(block.values):
        return np.zeros(len(block.values), dtype=bool)
    names, values, width = np.array(block.names)[scaled], block.values[:, scaled], width[scaled]
    low, high, mean, sd = (trained[name][scaled] for name in ("low", "high", "mean", "sd"))
    beyond = np.fmax(low - values, values - high) / width
    known = ~np.isnan(values)

    # Heavy tails put a few of any patient's values far out; another unit or platform moves most of them.
    wild = (beyond > 10).sum(axis=1) > (0 if len(names) < _MANY_COLUMNS else 0.1 * known.sum(axis=1))
    rows = wild | ((beyond > 0.5).sum(axis=1) > np.maximum(0.5 * known.sum(axis=1), 2))
    columns = (beyond > 1).sum(axis=0) > 0.5 * known.sum(axis=0)
    if (~rows).sum() >= _FEWEST_FOR_A_COHORT and len(names) >= _MANY_COLUMNS:
        own = summarise_inputs(replace(block, values=block.values[~rows]))
        ratio = own["sd"][scaled] / sd
        columns |= (np.abs(own["mean"][scaled] - mean) > 3 * sd) | (ratio > 3) | (ratio < 1 / 5)
        shifted = columns.sum() > 0.4 * known.any(axis=0).sum()
    else:
        shifted = len(values) >= _FEWEST_FOR_A_COHORT and len(names) < _MANY_COLUMNS and columns.any()
    if shifted or rows.mean() > 0.5:
        worst = np.argsort(-np.nan_to_num(beyond, nan=-1).mean(axis=0))[: min(3, max(1, int(columns.sum())))]
        examples = (f"{names[c]} is {_span(values[:, c])}, was {low[c]:.3g} to {high[c]:.3g}" for c in worst)
        raise BctError(
            f"{source} is far from the range that the model was trained on ({some_of(examples)}), so its "
            "predictions would mean nothing. Check the units. For a cohort from another platform, pass "
            f"--standardise {block.view}; to predict regardless, --extrapolate."
        )
    return np.asarray(rows)


def _span(values: Floats) -> str:
    values = values[~np.isnan(values)]
    return f"{values.min():.3g} to {values.max():.3g}" if len(values) else "empty"
