"""A whole view in memory: what readers and extractors hand to the store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from bctk.arrays import Array
from bctk.readers.columns import Column, Kind, Modality, TimeAxis

SIMULATED_NOTE = "Simulated data."
"""Among a view's notes, it marks every report made from the view."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Rows of `keys` and `values` correspond by position, and each key occurs once.

    `keys` has `patient_id` (text), `lesion_id` (text) if rows are lesions, and `time` (float, on
    `time_axis`; days since 1970-01-01 for dates; NaN for baseline) if any are dated. A read takes each
    entity's latest row, whole, so a row repeats what still holds from earlier ones, outcomes included.

    `values` has float columns (NaN is missing) and text columns (None is missing). A view of `images` has
    one array per row in `arrays` instead. `columns` need only list those that differ from `Column()`.
    """

    keys: pd.DataFrame
    values: pd.DataFrame
    modality: Modality
    kind: Kind = "table"
    time_axis: TimeAxis | None = None
    columns: Mapping[str, Column] = field(default_factory=dict)
    arrays: Sequence[Array] | None = None
    notes: Sequence[str] = ()
    empty: Sequence[str] = ()
    """Columns that the file has, but with no value."""
