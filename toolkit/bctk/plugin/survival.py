"""Follow-up, arranged as Cox models need it."""

from typing import NamedTuple

import numpy as np

from bctk.arrays import Bools, Floats, Ints
from bctk.errors import BctError
from bctk.plugin.target import Target


class RiskSets(NamedTuple):
    """Patients from the longest follow-up to the shortest, so that those at risk at any time are a prefix."""

    order: Ints
    """Positions in the target. The other fields are in this order."""
    events: Bools
    times: Floats
    closes: Bools
    """True for the last patient of each distinct time."""


def risk_sets(target: Target) -> RiskSets:
    """Arrange an event and its durations; an error if the target is anything else."""
    if target.duration is None:
        raise BctError(f"A Cox model needs the follow-up time of {target.name!r}. Name its column with --duration.")
    if len(target.classes) != 2:
        raise BctError(
            f"A Cox model needs an event that happened or did not, but {target.name!r} has "
            f"{len(target.classes) or 'no'} classes. Give --target a status column or a condition."
        )
    if unknown := np.count_nonzero(~np.isfinite(target.duration)):
        raise BctError(f"{unknown} patients have no follow-up time for {target.name!r}. Leave them out with --where.")
    order = np.argsort(-target.duration, kind="stable")
    times = target.duration[order]
    return RiskSets(order, target.values[order] == 1, times, np.diff(times, append=-np.inf) != 0)
