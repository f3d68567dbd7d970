"""A version's Parquet file: the keys, the event time, and each row's values as one array.

One array column reads hundreds of times faster than thousands of scalar ones, and it keeps users' column
names, which live in the manifest, out of Feast and SQL.
"""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from bctk.arrays import Array, Floats
from bctk.errors import BctError, some_of
from bctk.readers.columns import Column, Kind, TimeAxis
from bctk.readers.snapshot import Snapshot

ROWS_FILE = "rows.parquet"
TIMESTAMP = "event_timestamp"
VALUES = "values"
_GROUP_BYTES = 4 * 2**20
# Feast knows only timestamps, so days and visit numbers count from 2000-01-01.
_RELATIVE_ZERO_DAYS = 10_957
LAST_DAY = 100_000


def value_type(kind: Kind) -> type[np.floating[Any]]:
    """Tables keep every digit; what can be tens of thousands of columns wide is single precision."""
    return np.float64 if kind == "table" else np.float32


def timestamps(times: Floats, axis: TimeAxis | None, first_time: float | None) -> pd.DatetimeIndex:
    """Times as Feast sees them. NaN, and all that precedes the view's `first_time`, is its baseline."""
    zero = 0 if axis == "date" else _RELATIVE_ZERO_DAYS
    baseline = 0.0 if first_time is None else min(0.0, first_time + zero - 1)
    days = np.fmin(np.fmax(times + zero, baseline), LAST_DAY)
    return pd.DatetimeIndex(np.round(days * 86_400_000).astype("datetime64[ms]"), tz="UTC").as_unit("us")


def write_rows(snapshot: Snapshot, folder: Path) -> dict[str, Any]:
    """Write the rows in key order, and return the manifest's fields that describe them."""
    keys = _checked_keys(snapshot)
    dated = keys.dropna(subset="time")
    first_time = float(dated["time"].min()) if len(dated) else None
    index = pa.Table.from_pandas(keys, preserve_index=False).append_column(
        TIMESTAMP, pa.array(timestamps(keys["time"].to_numpy(), snapshot.time_axis, first_time))
    )
    order = keys.index.to_numpy()

    text = snapshot.values.select_dtypes(exclude=["number", "bool"]).astype("string").astype("category")
    values = snapshot.values
    if len(text.columns):
        values = values.assign(**{name: text[name].cat.codes.replace(-1, np.nan) for name in text})
    dtype = value_type(snapshot.kind)
    arrays = snapshot.arrays
    row_bytes = max(array.nbytes for array in arrays) if arrays else values.shape[1] * np.dtype(dtype).itemsize
    step = max(1, _GROUP_BYTES // max(row_bytes, 1))

    payload_type = pa.binary() if arrays else pa.list_(pa.from_numpy_dtype(dtype))
    schema = index.schema.append(pa.field(VALUES, payload_type)).remove_metadata()
    # Measured values hardly compress, and reading them plain is several times faster.
    compression = "zstd" if snapshot.kind in ("mutations", "images") else "none"
    with pq.ParquetWriter(
        folder / ROWS_FILE,
        schema,
        compression=compression,
        use_dictionary=False,
        write_statistics=False,
        write_page_checksum=True,
    ) as writer:
        for start in range(0, len(order), step):
            rows = order[start : start + step]
            if arrays:
                payload = pa.array([_pack(arrays[row]) for row in rows], payload_type)
            else:
                flat = values.iloc[rows].to_numpy(dtype).ravel()
                payload = pa.ListArray.from_arrays(np.arange(len(rows) + 1) * values.shape[1], flat)
            writer.write_table(pa.table([*index.slice(start, step).columns, payload], schema=schema))

    return {
        "kind": snapshot.kind,
        "modality": snapshot.modality,
        "by_lesion": "lesion_id" in keys,
        "time_axis": snapshot.time_axis if len(dated) else None,
        "most_times": _most_times(dated, snapshot.time_axis),
        "first_time": first_time,
        "n_rows": len(keys),
        "n_patients": keys["patient_id"].nunique(),
        "names": list(snapshot.values.columns),
        "columns": {name: column for name, column in snapshot.columns.items() if column != Column()},
        "levels": {name: list(text[name].cat.categories) for name in text},
        "empty": list(snapshot.empty),
        "notes": list(snapshot.notes),
    }


def _most_times(dated: pd.DataFrame, axis: TimeAxis | None) -> int:
    if axis == "visit" or dated.empty:
        return int(dated["time"].nunique())
    return int(dated.groupby("patient_id")["time"].nunique().max())


def _checked_keys(snapshot: Snapshot) -> pd.DataFrame:
    """The keys, sorted, and indexed by their position in the snapshot."""
    keys = snapshot.keys.reset_index(drop=True)
    if keys.empty:
        raise BctError("There are no rows to store.")
    ids = keys[[name for name in ("patient_id", "lesion_id") if name in keys]].astype(str).astype(object)
    keys = ids.assign(time=keys["time"].astype(float) if "time" in keys else np.nan)
    if (repeated := keys.duplicated()).any():
        raise BctError(f"These patients have two rows for one key and time: {some_of(keys['patient_id'][repeated])}.")
    if (far := keys["time"].abs() > LAST_DAY - _RELATIVE_ZERO_DAYS).any():
        raise BctError(f"The time {keys['time'][far].iloc[0]:g} is centuries away. Give dates, days or visit numbers.")
    return keys.sort_values(list(keys.columns), na_position="first")


def open_rows(path: Path) -> Any:
    """Reading a page whose checksum is wrong raises OSError."""
    return pq.ParquetFile(path, pre_buffer=False, page_checksum_verification=True)


def read_keys(folder: Path) -> pd.DataFrame:
    """Every row's `patient_id`, `lesion_id` if there is one, and `time`, in key order."""
    with open_rows(folder / ROWS_FILE) as file:
        return file.read([name for name in file.schema_arrow.names if name not in (VALUES, TIMESTAMP)]).to_pandas()


def _pack(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def unpack(data: bytes) -> Array:
    array: Array = np.load(io.BytesIO(data), allow_pickle=False)
    return array
