"""From image files to predictions, through the store."""

import numpy as np
import pandas as pd
import SimpleITK as sitk

import bctk
from tests.image_models.backbones import tiny_backbone
from tests.image_models.lesions import patch


def write_cases(folder, n_patients, seed):
    random, rows = np.random.default_rng(seed), []
    for k in range(n_patients):
        row = {"patient_id": f"S{seed}P{k:02}", "diagnosis": ["benign", "malignant"][k % 2]}
        image, outline = patch(k % 2, random, n_slices=1 + k % 3)
        for column, array in {"image": image, "mask": outline.clip(0, 1)}.items():
            row[column] = f"{row['patient_id']}_{column}.nrrd"
            volume = sitk.GetImageFromArray(array)
            volume.SetSpacing((1, 1, 3))
            sitk.WriteImage(volume, folder / row[column])
        rows.append(row)
    pd.DataFrame(rows).to_csv(sheet := folder / f"cases{seed}.csv", index=False)
    return sheet


def test_both_models_learn_from_default_patches_and_predict_new_cases(repo, tmp_path):
    tiny, quick = tiny_backbone(tmp_path), {"target": "diagnosis", "folds": 2, "repeats": 1, "jobs": 1}
    bctk.extract("patches", write_cases(tmp_path, 40, seed=0), jobs=1)
    embedding = bctk.extract("cnn", features="patches", target="diagnosis", views=1, steps=100, jobs=1, **tiny)
    assert embedding.filter(like="cnn_").shape == (40, 16)
    runs = [
        bctk.fit("logistic", features="cnn", **quick),
        bctk.fit("rescnn", features="patches", epochs=20, batch_size=8, calibration="none", **quick),
    ]
    tiny["weights"].unlink()
    new = write_cases(tmp_path, 10, seed=1)
    for run in runs:
        assert run.metrics["auc_macro"] > 0.85
        malignant = bctk.predict(run, cases=new, jobs=1).sort_values("patient_id").p_malignant.to_numpy()
        assert malignant[1::2].mean() > malignant[::2].mean() + 0.3
