"""Point-in-time reads beside stock Feast, and the start-up of the light commands."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, RepoConfig, ValueType
from feast.types import Array, Float32, Float64

import bctk
from bctk.readers.snapshot import Snapshot
from bctk.store.manifest import Origin
from bctk.store.repo import open_repo
from benchmarks.timing import Row, best_time, ratio_row, seconds

PATIENTS = 1000


def stock_read(folder, values, patients, as_array):
    """A call that reads these values through Feast's own DuckDB store."""
    if as_array:
        offsets = np.arange(len(values) + 1) * values.shape[1]
        columns = {"values": pa.ListArray.from_arrays(offsets, values.ravel())}
    else:
        columns = {f"f{number}": column for number, column in enumerate(values.T)}
    stamps = pd.to_datetime(np.zeros(len(values)), utc=True)
    pq.write_table(pa.table({"patient_id": patients, "event_timestamp": stamps, **columns}), folder / "rows.parquet")
    store = FeatureStore(
        config=RepoConfig(
            project="stock",
            provider="local",
            registry=str(folder / "registry.db"),
            offline_store="duckdb",
            online_store={"type": "sqlite", "path": str(folder / "online.db")},
            entity_key_serialization_version=3,
        )
    )
    patient = Entity(name="patient", join_keys=["patient_id"], value_type=ValueType.STRING)
    source = FileSource(path=str(folder / "rows.parquet"), timestamp_field="event_timestamp")
    schema = [Field(name=name, dtype=Array(Float32) if as_array else Float64) for name in columns]
    store.apply([patient, FeatureView(name="view", entities=[patient], schema=schema, source=source)])
    asked = pd.DataFrame({"patient_id": patients, "event_timestamp": pd.Timestamp("2020-01-01", tz="UTC")})
    return lambda: store.get_historical_features(asked, [f"view:{name}" for name in columns]).to_df()


def run() -> Iterator[Row]:
    patients = [f"P{number:05}" for number in range(PATIENTS)]
    with TemporaryDirectory() as scratch:
        repo = open_repo(Path(scratch, "repo"))
        for kind, width, dtype, target in (("table", 1500, np.float64, 10), ("expression", 24_368, np.float32, 1)):
            values = np.random.default_rng(0).normal(size=(PATIENTS, width)).astype(dtype)
            snapshot = Snapshot(
                pd.DataFrame({"patient_id": patients}), pd.DataFrame(values).add_prefix("f"), "genomic", kind
            )
            repo.publish(kind, snapshot, Origin(plugin="import table"))
            ours = partial(bctk.export, kind, as_of="latest", repo=repo.root)
            np.testing.assert_array_equal(ours().iloc[:, 1:], values)
            (folder := Path(scratch, kind)).mkdir()
            peer = stock_read(folder, values, patients, as_array=kind == "expression")
            name = "stock Feast, " + ("one array column" if kind == "expression" else "scalar columns")
            yield ratio_row(f"Read {PATIENTS:,} × {width:,}", best_time(ours), name, best_time(peer, 2), target)

        command, environment = Path(sys.executable).with_name("bct"), os.environ | {"BCT_REPO": str(repo.root)}
        for line in ("--help", "plugins", "features list"):
            taken = best_time(
                partial(subprocess.run, [command, *line.split()], env=environment, check=True, capture_output=True)
            )
            yield Row(f"`bct {line}`", seconds(taken), target=f"0.5 s: {'met' if taken < 0.5 else 'missed'}")
