"""Reads versions as of a time, through Feast's `get_historical_features`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bctk.arrays import Array, Floats
from bctk.errors import BctError
from bctk.plugin.features import Block
from bctk.store.as_of import AsOf
from bctk.store.manifest import Manifest
from bctk.store.repo import Repo
from bctk.store.rows import TIMESTAMP, VALUES, read_keys, timestamps, unpack, value_type

_BATCH_VALUES = 2**22


@dataclass(frozen=True, eq=False)
class Rows:
    """Some of a version's rows and columns, in key order."""

    manifest: Manifest
    keys: pd.DataFrame
    names: Sequence[str]
    values: Floats
    arrays: Sequence[Array] | None

    def block(self, patients: Array) -> Block:
        """As plugins see them. `patients` is sorted and holds everyone here."""
        view = self.manifest
        return Block(
            view=view.name,
            values=self.values,
            names=tuple(self.names),
            modalities=tuple(map(view.modality_of, self.names)),
            owners=np.searchsorted(patients, self.keys["patient_id"].to_numpy(str)),
            kind=view.kind,
            levels={name: tuple(view.levels[name]) for name in self.names if name in view.levels},
            lesions=self.keys["lesion_id"].to_numpy(str) if view.by_lesion else None,
            arrays=self.arrays,
        )


def decode(values: Floats, names: Sequence[str], view: Manifest) -> pd.DataFrame:
    """Stored numbers as people read them: text for levels, and dates."""
    frame = pd.DataFrame(values, columns=list(names), copy=False)
    for name in frame.columns.intersection([*view.levels, *view.columns]):
        if name in view.levels:
            frame[name] = np.array([*view.levels[name], None], dtype=object)[frame[name].fillna(-1).astype(int)]
        elif view.column(name).is_date:
            frame[name] = pd.to_datetime(frame[name], unit="D").dt.round("ms")
    return frame


class Reader:
    """One command's access to a repo's values."""

    def __init__(self, repo: Repo, elsewhere: Mapping[str, Repo] | None = None) -> None:
        """`elsewhere` gives the repo of any versions, by label, that are not in this one."""
        self.repo = repo
        self._elsewhere = elsewhere or {}
        self._stores: dict[Path, Any] = {}
        self._keys: dict[str, pd.DataFrame] = {}

    def _feast(self, view: Manifest) -> Any:
        from bctk.store.registry import open_feast

        repo = self._elsewhere.get(view.label, self.repo)
        if repo.root not in self._stores:
            self._stores[repo.root] = open_feast(repo)
        return self._stores[repo.root]

    def keys(self, view: Manifest) -> pd.DataFrame:
        if view.label not in self._keys:
            try:
                self._keys[view.label] = read_keys(self._elsewhere.get(view.label, self.repo).folder(view))
            except (OSError, pa.ArrowException) as error:
                raise _damaged(view) from error
        return self._keys[view.label]

    def patients(self, view: Manifest) -> pd.Index:
        return pd.Index(self.keys(view)["patient_id"].unique())

    def read(
        self, view: Manifest, as_of: AsOf, names: Sequence[str] | None = None, patients: Array | None = None
    ) -> Rows:
        """Each patient's, or lesion's, latest row as of her time; those with none by then are left out."""
        keys = self.keys(view)
        if patients is not None:
            keys = keys[keys["patient_id"].isin(patients)]
        times = as_of.of(keys["patient_id"].to_numpy(), view.time_axis)
        entities = keys.drop(columns="time").assign(**{TIMESTAMP: timestamps(times, view.time_axis, view.first_time)})
        known = ~(timestamps(keys["time"].to_numpy(), view.time_axis, view.first_time) > entities[TIMESTAMP])
        return self._fetch(view, entities[known].drop_duplicates(), names)

    def read_history(self, view: Manifest, names: Sequence[str] | None = None) -> Rows:
        """Every row, each read at its own time."""
        keys = self.keys(view)
        stamps = timestamps(keys["time"].to_numpy(), view.time_axis, view.first_time)
        return self._fetch(view, keys.drop(columns="time").assign(**{TIMESTAMP: stamps}), names)

    def _fetch(self, view: Manifest, entities: pd.DataFrame, names: Sequence[str] | None) -> Rows:
        from bctk.store.feast_objects import feast_name

        names = view.names if names is None else names
        values = np.empty((len(entities), len(names)), value_type(view.kind))
        keys = entities.drop(columns=TIMESTAMP).reset_index(drop=True)
        arrays: list[Array] = []
        times = [np.empty(0)]
        columns = slice(None) if names == view.names else pd.Index(view.names).get_indexer(names)
        references = [f"{feast_name(view.name, view.version)}:{feature}" for feature in ("time", VALUES)]
        # In batches, so that a wide view is never held twice.
        step = max(1, _BATCH_VALUES // max(len(view.names), 1))
        for start in range(0, len(entities), step):
            asked = entities.iloc[start : start + step]
            try:
                table = self._feast(view).get_historical_features(asked, references).to_arrow()
            except (OSError, pa.ArrowException) as error:
                raise _damaged(view) from error
            if table[VALUES].null_count or table["patient_id"].to_pylist() != asked["patient_id"].tolist():
                raise BctError(
                    f"Feast did not return one row for each of {view.label}'s, in order. Restore the "
                    "`offline_store` entry of feature_store.yaml, or delete that file to have it made again."
                )
            times.append(table["time"].to_numpy())
            row = start
            for chunk in table[VALUES].chunks:
                if view.kind == "images":
                    arrays += [unpack(item.as_py()) for item in chunk]
                elif len(chunk):
                    flat = chunk.flatten().to_numpy(zero_copy_only=False)
                    values[row : row + len(chunk)] = flat.reshape(len(chunk), len(view.names))[:, columns]
                row += len(chunk)
        keys["time"] = np.concatenate(times)
        return Rows(view, keys, names, values, arrays if view.kind == "images" else None)


def _damaged(view: Manifest) -> BctError:
    return BctError(f"{view.label} cannot be read. Run `bct features verify` to find the damaged file.")
