"""Patients from an outside mutation file, and a cache of the weights that they give."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from safetensors import SafetensorError

from bctk.arrays import Array, Floats
from bctk.plugin import Block, State
from bctk.plugin.state import load_state, save_state
from bctk.readers.mutations import read_mutations

log = logging.getLogger(__name__)


def outside_patients(path: Path, cohort: Array) -> tuple[Block, int]:
    """The file's counts without any sample of a patient in the cohort, and how many such patients it had.

    The whole cohort is left out, not just one fold's held-out patients, so that one set of weights serves all folds.
    """
    snapshot = read_mutations(path)
    ids, known = snapshot.keys["patient_id"].str.casefold(), {str(patient).casefold() for patient in cohort}
    outside = ~ids.isin(known).to_numpy()
    names = tuple(snapshot.values.columns)
    counts = snapshot.values.to_numpy()[outside]
    block = Block("pretraining", counts, names, (snapshot.modality,) * len(names), np.arange(len(counts)), "mutations")
    return block, ids[~outside].nunique()


def cached_weights(values: Floats, settings: Sequence[object], fit: Callable[[], State]) -> State:
    """What `fit` gives, kept in the user's cache folder under these values and settings."""
    key = hashlib.sha256(json.dumps([values.shape, settings]).encode() + values.tobytes()).hexdigest()[:32]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bctk" / "variant-ae" / key
    with suppress(OSError, ValueError, SafetensorError):
        return load_state(folder)
    log.info("Pretraining on %s samples and %s genes. Later runs reuse the weights.", *map("{:,}".format, values.shape))
    weights = fit()
    # Only a convenience: the folder may be read-only, or another process may have been first.
    with suppress(OSError):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent) as temporary:
            save_state(weights, Path(temporary) / "state")
            shutil.rmtree(folder, ignore_errors=True)
            (Path(temporary) / "state").rename(folder)
    return weights
