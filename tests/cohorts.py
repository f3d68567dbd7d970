"""Small cohorts, case sheets and plugin packages for the host's tests."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bctk
from bctk.plugin.lookup import installed
from bctk.readers.columns import Column
from bctk.readers.snapshot import Snapshot
from bctk.store.manifest import Origin
from bctk.store.repo import open_repo

BCT = [sys.executable, "-m", "bctk"]
QUICK = {"folds": 3, "repeats": 1, "jobs": 1, "importance": "none"}


def ids(n, prefix="P"):
    return [f"{prefix}{number:04}" for number in range(n)]


def publish(name, frame, repo=None, outcomes=(), context=(), columns=None, **fields):
    """Store a frame with `patient_id`, and perhaps `lesion_id` and `time`, exactly as it is."""
    from bctk.store.hashing import hash_frame

    keys = [key for key in ("patient_id", "lesion_id", "time") if key in frame]
    roles = {name: Column(role="outcome") for name in outcomes} | {name: Column(role="context") for name in context}
    fields = {"modality": "clinical", "time_axis": "days" if "time" in frame else None} | fields
    snapshot = Snapshot(frame[keys], frame.drop(columns=keys), columns=roles | (columns or {}), **fields)
    return open_repo(repo).publish(name, snapshot, Origin(plugin="import table", inputs={"frame": hash_frame(frame)}))


def measured_cohort(n=90, signal=1.5, seed=0, prefix="P", name="measures", labels="labels"):
    """A view of six measures, the first of which tells `outcome`, and a view of labels with a site and a year."""
    random = np.random.default_rng(seed)
    outcome = np.arange(n) % 2
    measures = pd.DataFrame(random.normal(size=(n, 6)), columns=list("abcdef"))
    measures["a"] += signal * outcome
    measures["patient_id"] = ids(n, prefix)
    table = pd.DataFrame(
        {
            "patient_id": ids(n, prefix),
            "outcome": np.where(outcome, "sick", "healthy"),
            "site": np.array(["north", "south", "west"])[np.arange(n) % 3],
            "year": 2000.0 + np.arange(n) // 10,
        }
    )
    publish(name, measures, modality="radiology")
    publish(labels, table, outcomes=["outcome"], context=["site", "year"])
    return measures, table


def write_cases(folder, n=6, seed=0, size=12):
    """A case sheet of small noisy volumes; every second lesion is brighter, and malignant."""
    import SimpleITK as sitk

    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(seed)
    mask = np.zeros((size,) * 3, np.uint8)
    mask[2:-2, 2:-2, 2:-2] = 1
    sitk.WriteImage(sitk.GetImageFromArray(mask), folder / "mask.nrrd")
    for number in range(n):
        image = random.normal(100, 10, mask.shape) + mask * (12 * (number % 2) + random.normal(0, 6))
        sitk.WriteImage(sitk.GetImageFromArray(image.astype(np.float32)), folder / f"{number}.nrrd")
    sheet = pd.DataFrame({"patient_id": ids(n, f"S{seed}_"), "image": [f"{number}.nrrd" for number in range(n)]})
    sheet = sheet.assign(mask="mask.nrrd", diagnosis=np.where(np.arange(n) % 2, "malignant", "benign"))
    sheet.to_csv(folder / "cases.csv", index=False)
    return folder / "cases.csv"


def install(site, package, source, version="1.0"):
    """Lay out a one-module distribution with a `bctk` entry point, as pip would."""
    info = site / f"{package}-{version}.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n")
    (info / "entry_points.txt").write_text(f"[bctk]\n{package} = {package}\n")
    (site / f"{package}.py").write_text(source)
    sys.modules.pop(package, None)
    importlib.invalidate_caches()
    installed.cache_clear()


def install_probes(site, version="1.0"):
    install(site, "probes", Path(__file__).with_name("probes.py").read_text(), version)


def labels_of(repo=None):
    return list(bctk.list_features(repo=repo).get("view", []))
