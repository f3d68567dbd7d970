"""Manifests as Feast objects: one feature view for each version."""

from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
from feast import Entity, FeatureView, Field, FileSource, ValueType
from feast.data_format import ParquetFormat
from feast.types import Array, Bytes, Float32, Float64, String

from bctk.store.manifest import Manifest
from bctk.store.repo import Repo, open_repo
from bctk.store.rows import ROWS_FILE, TIMESTAMP, VALUES, value_type

PATIENT = Entity(name="patient", join_keys=["patient_id"], value_type=ValueType.STRING)
LESION = Entity(name="lesion", join_keys=["lesion_id"], value_type=ValueType.STRING)
VERSION_TAG = "bct_version"


def feast_name(name: str, version: int) -> str:
    return f"{name}__v{version}"


def feature_view(repo: Repo, manifest: Manifest) -> Any:
    name = feast_name(manifest.name, manifest.version)
    entities = [PATIENT, LESION] if manifest.by_lesion else [PATIENT]
    numbers = Array(Float64 if value_type(manifest.kind) is np.float64 else Float32)
    return FeatureView(
        name=name,
        entities=entities,
        ttl=timedelta(0),
        schema=[
            *(Field(name=entity.join_key, dtype=String) for entity in entities),
            Field(name="time", dtype=Float64),
            Field(name=VALUES, dtype=Bytes if manifest.kind == "images" else numbers),
        ],
        source=FileSource(
            name=f"{name}_rows",
            path=(repo.folder(manifest) / ROWS_FILE).relative_to(repo.root).as_posix(),
            file_format=ParquetFormat(),
            timestamp_field=TIMESTAMP,
        ),
        description=f"Made by {manifest.origin.plugin}. The manifest beside the rows names the values.",
        tags={VERSION_TAG: manifest.label, "modality": manifest.modality, "learned": str(manifest.learned)},
    )


def declarations(root: Path) -> dict[str, Any]:
    """All of a repo's Feast objects by name, for its `definitions.py`."""
    repo = open_repo(root)
    views = [feature_view(repo, manifest) for manifest in repo.versions()]
    return {"patient": PATIENT, "lesion": LESION} | {view.name: view for view in views}
