"""Saves a small store and some models in the current format: `python tests/formats/make_archive.py`.

Run it once for each new format number. An archive of a released format is never made again.
"""

import zipfile
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import bctk
from bctk.store.manifest import STORE_FORMAT

MODELS = {
    "logistic": {"features": "clinical,wilcoxon_cox", "calibration": "sigmoid", "operating_point": "youden"},
    "gbdt": {"features": "clinical,scans"},
    "forest": {"features": "clinical", "trees": 10},
    "rgcn": {"features": "clinical,scans"},
    "cox": {"features": "clinical"},
}


def fill():
    random = np.random.default_rng(0)
    patients, relapse = [f"{number:03}" for number in range(40)], np.arange(40) % 2
    clinical = {"age": random.integers(40, 70, 40) + 8 * relapse, "grade": random.choice(["low", "high", None], 40)}
    clinical |= {"relapse": relapse, "months": random.integers(1, 90, 40)}
    bctk.import_table(pd.DataFrame({"patient_id": patients, **clinical}), "clinical")
    scans = {"patient_id": patients * 2, "lesion": np.repeat(["a", "b"], 40), "date": "2020-01-31"}
    volumes = random.normal(9, 1, 80) + np.tile(relapse, 2)
    bctk.import_table(pd.DataFrame(scans | {"volume": volumes}), "scans", lesion="lesion", time="date")
    genes = pd.DataFrame(random.normal(8, 1, (40, 6)) + relapse[:, None]).add_prefix("GENE")
    bctk.import_expression(genes.assign(patient_id=patients), id="patient_id")
    outcome = {"target": "relapse", "duration": "months"}
    bctk.extract("wilcoxon-cox", features="expression", **outcome)

    Path("expected").mkdir()
    for view in bctk.list_features()["view"]:
        bctk.export(view).to_parquet(f"expected/{view}.view")
    for name, settings in MODELS.items():
        run = bctk.fit(name, folds=2, repeats=1, jobs=1, **outcome, **settings)
        bctk.predict(run).to_parquet(f"expected/{name}.run")


if __name__ == "__main__":
    target = Path(__file__).with_name(f"format-{STORE_FORMAT}.zip").absolute()
    kept = (
        "expected/*",
        "feature_repo/*.*",
        "feature_repo/data/views/*/*/*.*",
        "runs/*/*.json",
        "runs/*/*.csv",
        "runs/*/model/**/*.*",
    )
    with TemporaryDirectory() as folder, chdir(folder), zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        fill()
        for path in sorted(
            path for pattern in (*kept, "feature_repo/data/views/*/*/state/*") for path in Path().glob(pattern)
        ):
            archive.write(path)
