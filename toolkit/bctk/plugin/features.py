"""The values that learned extractors and modellers are given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bctk.arrays import Array, Floats, Ints
from bctk.readers.columns import Kind, Modality


@dataclass(frozen=True, eq=False)
class Block:
    """One view's rows. A patient has no row, one row, or one per lesion.

    `owners[i]` is the position of row i's patient in `Features.patients`; rows are sorted by it. NaN is a
    missing value. A categorical column holds positions in `levels[name]`. Levels list the whole cohort's
    values, so only those that occur in the rows may shape a fit. Images are in `arrays`, one per row.
    """

    view: str
    values: Floats
    names: tuple[str, ...]
    modalities: tuple[Modality, ...]
    owners: Ints
    kind: Kind = "table"
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    lesions: Array | None = None
    arrays: Sequence[Array] | None = None

    def select(self, columns: Sequence[int] | Ints) -> "Block":
        """The same rows with only these columns."""
        names = tuple(self.names[column] for column in columns)
        return replace(
            self,
            values=self.values[:, np.asarray(columns, dtype=np.intp)],
            names=names,
            modalities=tuple(self.modalities[column] for column in columns),
            levels={name: self.levels[name] for name in names if name in self.levels},
        )

    def with_values(self, values: Floats, names: Sequence[str], modality: Modality, kind: Kind) -> "Block":
        """The same rows with new numeric columns."""
        modalities = (modality,) * len(names)
        return Block(self.view, values, tuple(names), modalities, self.owners, kind, lesions=self.lesions)

    def take(self, patients: Ints) -> "Block":
        """The rows of these patients, who are renumbered in the order given."""
        first = np.searchsorted(self.owners, patients)
        counts = np.searchsorted(self.owners, patients, side="right") - first
        owners = np.repeat(np.arange(len(patients)), counts)
        rows = np.arange(len(owners)) + (first - np.cumsum(counts) + counts)[owners]
        return replace(
            self,
            values=self.values[rows],
            owners=owners,
            lesions=None if self.lesions is None else self.lesions[rows],
            arrays=None if self.arrays is None else [self.arrays[row] for row in rows],
        )

    def per_patient(self, n_patients: int) -> Floats:
        """One row per patient: the mean over her lesions (the commonest level), or NaN without a row."""
        counts = np.bincount(self.owners, minlength=n_patients)
        if (counts == 1).all():
            return self.values
        if not counts.any():
            return np.full((n_patients, len(self.names)), np.nan, dtype=self.values.dtype)
        starts = np.cumsum(counts) - counts
        pooled = self.values.take(starts, axis=0, mode="clip")
        pooled[counts == 0] = np.nan
        categorical = [self.names.index(name) for name, levels in self.levels.items() if levels]
        for count in np.unique(counts[counts > 1]):
            patients = np.flatnonzero(counts == count)
            lesions = self.values[starts[patients, None] + np.arange(count)]
            with np.errstate(invalid="ignore"):
                pooled[patients] = np.nansum(lesions, axis=1) / (~np.isnan(lesions)).sum(axis=1)
            for column in categorical:
                votes = (lesions[:, :, [column]] == np.arange(len(self.levels[self.names[column]]))).sum(axis=1)
                pooled[patients, column] = np.where(votes.any(axis=1), votes.argmax(axis=1), np.nan)
        return pooled


@dataclass(frozen=True, eq=False)
class Features:
    """Some patients' values in some views. `context` has the columns that the plugin asked for by name."""

    patients: Array
    blocks: tuple[Block, ...]
    context: Mapping[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.patients)

    def take(self, patients: Ints) -> "Features":
        """The patients at these positions, in this order."""
        return Features(
            self.patients[patients],
            tuple(block.take(patients) for block in self.blocks),
            {name: values[patients] for name, values in self.context.items()},
        )

    @cached_property
    def table(self) -> Block:
        """All views side by side, one row per patient, with columns named `view:column`."""
        parts = [block.per_patient(len(self)) for block in self.blocks]
        kinds = {block.kind for block in self.blocks}
        return Block(
            view="",
            values=parts[0] if len(parts) == 1 else np.hstack(parts),
            names=tuple(f"{block.view}:{name}" for block in self.blocks for name in block.names),
            modalities=tuple(modality for block in self.blocks for modality in block.modalities),
            owners=np.arange(len(self)),
            kind=kinds.pop() if len(kinds) == 1 else "table",
            levels={f"{b.view}:{name}": levels for b in self.blocks for name, levels in b.levels.items()},
        )

    @classmethod
    def from_frame(
        cls, frame: Any, view: str = "table", modality: Modality = "clinical", kind: Kind = "table"
    ) -> "Features":
        """One view from a DataFrame indexed by patient. Columns that are not numbers become categorical."""
        labels = frame.select_dtypes(exclude=["number", "bool"]).astype("category")
        codes = {name: labels[name].cat.codes.replace(-1, np.nan) for name in labels}
        values = frame.assign(**codes).to_numpy(dtype=float, na_value=np.nan)
        levels = {name: tuple(map(str, labels[name].cat.categories)) for name in labels}
        names = tuple(map(str, frame.columns))
        block = Block(view, values, names, (modality,) * len(names), np.arange(len(frame)), kind, levels)
        return cls(frame.index.to_numpy(dtype=str), (block,))
