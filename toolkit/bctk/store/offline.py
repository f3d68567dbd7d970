"""Feast's DuckDB offline store with a faster point-in-time join.

DuckDB joins only keys and row numbers; Arrow then gathers the values, so their width costs the join nothing.
Rows come back in the order asked for.
"""

import os
from copy import copy
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
from feast.infra.offline_stores.duckdb import DuckDBOfflineStore, DuckDBOfflineStoreConfig
from feast.infra.offline_stores.offline_store import RetrievalJob, RetrievalMetadata

from bctk.arrays import Ints
from bctk.store.feast_objects import VERSION_TAG
from bctk.store.rows import TIMESTAMP, open_rows


class AsOfOfflineStoreConfig(DuckDBOfflineStoreConfig):  # type: ignore[misc]
    type: str = "bctk.store.offline.AsOfOfflineStore"


class AsOfOfflineStore(DuckDBOfflineStore):  # type: ignore[misc]
    """Joins our own views itself, and leaves any that users add to the stock store."""

    @staticmethod
    def get_historical_features(
        config: Any,
        feature_views: list[Any],
        feature_refs: list[str],
        entity_df: Any,
        registry: Any,
        project: str,
        full_feature_names: bool = False,
        **options: Any,
    ) -> Any:
        def stock_job() -> Any:
            views = [copy(view) for view in feature_views]
            for view, original in zip(views, feature_views, strict=True):
                view.batch_source = _anchored(config, original.batch_source)
            return DuckDBOfflineStore.get_historical_features(
                config, views, feature_refs, entity_df, registry, project, full_feature_names, **options
            )

        wanted: dict[str, list[str]] = {}
        for reference in feature_refs:
            view_name, _, feature = reference.partition(":")
            wanted.setdefault(view_name, []).append(feature)
        ours = {view.name for view in feature_views if VERSION_TAG in view.tags and not view.projection.join_key_map}
        if not (isinstance(entity_df, pd.DataFrame) and TIMESTAMP in entity_df and ours == wanted.keys()):
            return stock_job()

        entities = entity_df.assign(**{TIMESTAMP: pd.to_datetime(entity_df[TIMESTAMP], utc=True)})
        table = pa.Table.from_pandas(entities, preserve_index=False).replace_schema_metadata()
        joined = table
        for view in feature_views:
            with open_rows(Path(config.repo_path) / view.batch_source.path) as file:
                rows = _latest_rows(table, file, [column.name for column in view.entity_columns])
                found = _gather(file, rows, wanted[view.name])
            for name in wanted[view.name]:
                joined = joined.append_column(f"{view.name}__{name}" if full_feature_names else name, found[name])
        metadata = RetrievalMetadata(feature_refs, [name for name in entities if name != TIMESTAMP])
        return _FinishedJob(joined, full_feature_names, metadata, stock_job)

    @staticmethod
    def pull_latest_from_table_or_query(config: Any, data_source: Any, *args: Any, **kwargs: Any) -> Any:
        source = _anchored(config, data_source)
        return DuckDBOfflineStore.pull_latest_from_table_or_query(config, source, *args, **kwargs)

    @staticmethod
    def pull_all_from_table_or_query(config: Any, data_source: Any, *args: Any, **kwargs: Any) -> Any:
        source = _anchored(config, data_source)
        return DuckDBOfflineStore.pull_all_from_table_or_query(config, source, *args, **kwargs)


def _anchored(config: Any, source: Any) -> Any:
    """The stock store reads relative paths from the working folder, not from the repo."""
    if not hasattr(source, "file_options"):
        return source
    anchored = copy(source)
    anchored.file_options = copy(source.file_options)
    anchored.file_options.uri = source.get_uri_for_file_path(config.repo_path, source.path)
    return anchored


@cache
def _database(process: int) -> Any:
    """Opening one takes longer than a small join. A forked child must not use its parent's."""
    return duckdb.connect()


def _latest_rows(entities: Any, file: Any, keys: list[str]) -> Ints:
    """For each entity row, the number of the file's latest row that is not after it, or -1."""
    stored = file.read([*keys, TIMESTAMP])
    with _database(os.getpid()).cursor() as connection:
        # Below this threshold DuckDB switches to a nested loop, which is far slower here.
        connection.execute("SET asof_loop_join_threshold = 0")
        for name, table in (("asked", entities.select([*keys, TIMESTAMP])), ("stored", stored)):
            connection.register(name, table.append_column("number", pa.array(np.arange(len(table)))))
        same_entity = " AND ".join(f"asked.{key} = stored.{key}" for key in keys)
        matches = connection.execute(
            "SELECT asked.number AS asked, stored.number AS stored FROM asked ASOF JOIN stored "
            f"ON {same_entity} AND asked.{TIMESTAMP} >= stored.{TIMESTAMP}"
        ).fetchnumpy()
    rows = np.full(len(entities), -1)
    rows[matches["asked"]] = matches["stored"]
    return rows


def _gather(file: Any, rows: Ints, columns: list[str]) -> Any:
    """These rows of the file, null for -1, holding no more of the rest than one row group."""
    needed, places = np.unique(rows[rows >= 0], return_inverse=True)
    parts = [file.schema_arrow.empty_table().select(columns)]
    start = 0
    for group in range(file.num_row_groups):
        size = file.metadata.row_group(group).num_rows
        here = needed[slice(*np.searchsorted(needed, [start, start + size]))] - start
        if len(here):
            part = file.read_row_group(group, columns)
            parts.append(part if len(here) == size else part.take(here))
        start += size
    found = pa.concat_tables(parts)
    if np.array_equal(needed, rows):
        return found
    order = np.zeros(len(rows), dtype=np.int64)
    order[rows >= 0] = places
    return found.take(pa.array(order, mask=rows < 0))


class _FinishedJob(RetrievalJob):  # type: ignore[misc]
    def __init__(self, table: Any, full_feature_names: bool, metadata: Any, stock_job: Any) -> None:
        self._table = table
        self._full_feature_names = full_feature_names
        self._metadata = metadata
        self._stock_job = stock_job

    def _to_arrow_internal(self, timeout: int | None = None) -> Any:
        return self._table

    def _to_df_internal(self, timeout: int | None = None) -> Any:
        return self._table.to_pandas()

    @property
    def full_feature_names(self) -> bool:
        return self._full_feature_names

    @property
    def on_demand_feature_views(self) -> list[Any]:
        return []

    @property
    def metadata(self) -> Any:
        return self._metadata

    def persist(self, *args: Any, **kwargs: Any) -> None:
        self._stock_job().persist(*args, **kwargs)
