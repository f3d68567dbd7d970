import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from click.testing import CliRunner

import bctk
from bctk.cli.main import main
from bctk.evaluation.agreement import intraclass_correlation
from tests.radiomics.cases import lesion, to_itk

# Six targets and four judges: Shrout and Fleiss (1979), table 2.
JUDGED = np.array([[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]], float)


@pytest.mark.parametrize(("same_raters", "published"), [(False, [0.17, -0.13, 0.72]), (True, [0.29, 0.02, 0.76])])
def test_the_published_example(same_raters, published):
    with_a_gap = np.vstack([JUDGED, [1, np.nan, 90, 3]])[:, :, np.newaxis]
    assert np.ravel(intraclass_correlation(with_a_gap * 1e-3 + 50, same_raters)) == pytest.approx(published, abs=0.005)


@pytest.mark.parametrize("same_raters", [False, True])
def test_perfect_agreement_is_one_and_a_constant_has_none(same_raters):
    ratings = np.stack([np.repeat(JUDGED[:, :1], 3, axis=1) * 0.1, np.full((6, 3), 0.1)], axis=2)
    np.testing.assert_array_equal(intraclass_correlation(ratings, same_raters), [[1, np.nan]] * 3)


@pytest.fixture
def sheet(repo, tmp_path):
    """Lesions of one size whose brightness differs widely; the second reader draws a little less."""
    rows = []
    for number in range(6):
        image, mask = lesion(number)
        tighter = mask & np.roll(mask, 2, axis=2)
        for name, array in {"image": image + 1000 * number, "mask": mask, "mask_b": tighter}.items():
            sitk.WriteImage(to_itk(array), tmp_path / f"{name}{number}.nii")
        rows.append(
            {"patient_id": f"p{number}", **{name: f"{name}{number}.nii" for name in ("image", "mask", "mask_b")}}
        )
    return pd.DataFrame(rows)


def test_perturbation_tells_a_robust_feature_from_a_fragile_one_in_any_row_order(sheet):
    options = {"classes": "firstorder_Mean,shape_VoxelVolume", "jobs": 1}
    table = bctk.robustness("radiomics", sheet, **options)
    assert dict(zip(table["feature"], table["robust"], strict=True)) == {
        "original_shape_VoxelVolume": False,
        "original_firstorder_Mean": True,
    }
    pd.testing.assert_frame_equal(bctk.robustness("radiomics", sheet[::-1], **options), table)
    assert not bctk.robustness("radiomics", sheet, seed=1, **options).equals(table)


def test_a_second_reader_who_drew_some_lesions(sheet):
    sheet.loc[0, "mask_b"], sheet.loc[1, "image"] = None, "missing.nii"
    sheet.to_csv("cases.csv", index=False)
    flags = "--readers mask_b --classes shape_VoxelVolume --out icc.csv --jobs 1"
    result = CliRunner().invoke(main, ["robustness", "radiomics", *flags.split()])
    assert result.exit_code == 1
    assert "0 of 1 features are robust by ICC(2,1), over 4 lesions" in result.stdout
    assert "p1 failed" in result.stderr
    sizes = sheet.loc[2:, ["mask", "mask_b"]].map(lambda file: sitk.GetArrayFromImage(sitk.ReadImage(file)).sum())
    expected = intraclass_correlation(sizes.to_numpy(float)[:, :, np.newaxis], same_raters=True)[0]
    assert pd.read_csv("icc.csv")["icc"].tolist() == pytest.approx(expected)


def test_what_cannot_be_compared_is_refused(sheet):
    with pytest.raises(bctk.BctError, match="no mask column 'mask_c'"):
        bctk.robustness("radiomics", sheet, readers="c")
    with pytest.raises(bctk.BctError, match="needs 3; there are 2"):
        bctk.robustness("radiomics", sheet[:2])
    with pytest.raises(bctk.BctError, match="do not apply"):
        bctk.robustness("radiomics", sheet, readers="b", amount_mm=2)
