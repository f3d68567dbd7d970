import tarfile

import numpy as np
import pandas as pd
import pytest

from bctk.readers.cases import open_lesion, read_cases
from bctk_plugins.kinetics import Kinetics


def opened(data, folder, archive, **cells):
    with tarfile.open(data / "mri" / archive) as packed:
        packed.extractall(folder, filter="data")
    sheet = pd.DataFrame([{"patient_id": "A", **cells, "image": str(folder / cells["image"])}])
    return open_lesion(read_cases(sheet).cases[0])


def test_ucsf_functional_tumour_volume_is_the_published_one(data, tmp_path):
    cells = {"image": "UCSF-BR-06/image_dce_3dfgre_orig", "box": "40 72 9 147 195 50", "phase_times": "-230 177 531"}
    features = Kinetics().extract(opened(data, tmp_path, "nact_UCSF-BR-06.tar.xz", **cells))
    assert (features["ftv_voxels"], features["ftv_cm3"]) == pytest.approx((41_105, 40.64), rel=0.005)
    assert np.isnan(features["tofts_ktrans_mean"])


def test_dukes_clock_starts_at_its_first_pass(data, tmp_path):
    cells = {"image": "Breast_MRI_153", "box": "89 46 5 123 81 22"}
    lesion = opened(data, tmp_path, "duke_Breast_MRI_153_slices078-105.tar.xz", **cells)
    features = Kinetics().extract(lesion)
    assert "first post-contrast phase; S0 is phase 0, S1 is phase 2, S2 is phase 4" in " ".join(lesion.notes)
    assert features["curve_early_enhancement"] > 100
    assert np.isnan([features["tofts_ktrans_mean"], features["curve_wash_in_per_min"]]).all()
