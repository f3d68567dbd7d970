"""Content hashes, which decide whether work has been done before."""

import hashlib
import json
from pathlib import Path
from typing import Any


def hash_path(path: str | Path) -> str:
    """A file's content, or the names and contents of all files in a folder."""
    path = Path(path)
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
        return hash_data([(file.relative_to(path).as_posix(), hash_path(file)) for file in files])
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_frame(frame: Any) -> str:
    """A DataFrame's index, column names and values."""
    from pandas.util import hash_pandas_object

    numbers = frame.select_dtypes("number")
    others = frame.select_dtypes(exclude="number").astype(str)
    return hash_data([list(map(str, frame.columns)), numbers.to_numpy(float), hash_pandas_object(others).to_numpy()])


def hash_data(data: object) -> str:
    """Anything made of JSON values and NumPy arrays."""
    return hashlib.sha256(json.dumps(data, sort_keys=True, default=_hash_array).encode()).hexdigest()


def _hash_array(array: Any) -> Any:
    import numpy as np

    if array.dtype.kind in "OU" or not array.size:
        return array.tolist()
    return [array.dtype.str, array.shape, hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()]
