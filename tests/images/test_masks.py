import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from bctk.errors import BctError
from bctk.imaging.volume import Volume
from bctk.readers.cases import open_lesion, read_cases
from tests.images.build import ORIGIN, SPACING, blob, itk, lesion_of, rtstruct, save, voxels, write


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("masks")
    image = save(voxels(), folder / "image.nii.gz")
    return lambda mask, column="mask", **cells: lesion_of(
        image=image, **{column: save(mask, folder / "m.nrrd")}, **cells
    )


@given(
    order=st.permutations(range(3)),
    flips=st.tuples(*[st.booleans()] * 3),
    crop=st.booleans(),
    nudge=st.floats(-0.3, 0.3),
)
def test_axis_order_flips_cropping_and_rounding_change_nothing(masked, order, flips, crop, nudge):
    mask = itk(blob())[4:17, 3:13, 1:5] if crop else itk(blob())
    mask = sitk.Flip(sitk.PermuteAxes(mask, order), flips)
    mask.SetOrigin(np.add(mask.GetOrigin(), nudge).tolist())
    lesion = masked(mask)
    assert lesion.mask.array.dtype == bool
    np.testing.assert_array_equal(lesion.mask.array, blob())
    assert lesion.notes == [] or nudge


def test_a_finer_mask_is_resampled_and_recorded(masked):
    lesion = masked(sitk.Expand(itk(blob()), [2, 3, 2], sitk.sitkNearestNeighbor))
    np.testing.assert_array_equal(lesion.mask.array, blob())
    assert "resampled" in lesion.notes[0]


def test_a_coarser_mask_may_reach_the_images_edge(masked):
    coarse = np.zeros((2, 7, 8), np.uint8)
    coarse[0, 4:, :3] = 1
    lesion = masked(itk(coarse, tuple(np.multiply(SPACING, 3)), tuple(np.add(ORIGIN, SPACING))))
    np.testing.assert_array_equal(lesion.mask.array, np.kron(coarse, np.ones((3, 3, 3)))[:, :20])
    assert "resampled" in lesion.notes[0]


@pytest.mark.parametrize(("slices_up", "share"), [(3, "68%"), (50, "0%")])
def test_a_mask_outside_the_image_fails_with_both_grids(masked, slices_up, share):
    lesion = masked(itk(blob(), origin=(*ORIGIN[:2], ORIGIN[2] + 2 * slices_up)))
    with pytest.raises(BctError, match=rf"\({share}\) lie inside.*z 40.5 to 50.5.*z {40.5 + 2 * slices_up} to"):
        _ = lesion.mask


def test_gland_may_extend_past_the_image(masked):
    lesion = masked(itk(blob(), origin=(*ORIGIN[:2], ORIGIN[2] + 6)), "mask_gland")
    np.testing.assert_array_equal(lesion.masks["mask_gland"].array[3:], blob()[:3])
    assert "32% of the mask_gland lies outside" in lesion.notes[0]


def test_a_mask_that_lost_its_geometry_is_not_placed_by_chance(tmp_path):
    image = save(itk(voxels(), (2, 2, 2), (-5, -5, -1)), tmp_path / "image.nii")
    with pytest.raises(BctError, match="without its geometry"):
        _ = lesion_of(image=image, mask=save(Volume(blob()).to_itk(), tmp_path / "mask.nii")).mask


@pytest.mark.parametrize("value", [np.uint8(255), np.float32(0.0039), np.int16(-1), np.float64(7)])
def test_the_one_non_zero_value_is_the_lesion(masked, value):
    np.testing.assert_array_equal(masked(blob().astype(value.dtype) * value).mask.array, blob())


def test_nan_is_background(masked):
    np.testing.assert_array_equal(masked(np.where(blob(), 1, np.nan)).mask.array, blob())


@pytest.mark.parametrize(
    ("inside", "outside"),
    [
        ((255, 255, 255, 255), (0, 0, 0, 255)),
        ((255, 0, 0, 128), (0, 0, 0, 0)),
        ((0, 0, 1, 255), (0, 0, 0, 255)),
        ((0, 0, 0, 255), (0, 0, 0, 0)),
        ((0, 200, 0, 255), (255, 255, 255, 0)),
    ],
)
@pytest.mark.parametrize("palette", [False, True])
def test_coloured_masks(tmp_path, inside, outside, palette):
    Image.fromarray(voxels()[1].astype(np.uint8)).save(tmp_path / "image.png")
    picture = Image.fromarray(np.where(blob()[1, ..., None], inside, outside).astype(np.uint8))
    if palette:
        picture = Image.fromarray(1 - blob()[1])
        picture.putpalette([*inside, *outside], "RGBA")
    picture.save(tmp_path / "mask.png")
    lesion = lesion_of(image=tmp_path / "image.png", mask=tmp_path / "mask.png")
    np.testing.assert_array_equal(lesion.mask.array, blob()[1:2])


def test_pictures_of_different_sizes_do_not_match(tmp_path):
    Image.new("L", (20, 20), 9).save(tmp_path / "image.png")
    Image.new("L", (10, 10), 1).save(tmp_path / "mask.png")
    with pytest.raises(BctError, match="must be of one size"):
        _ = lesion_of(image=tmp_path / "image.png", mask=tmp_path / "mask.png").mask


def two_values():
    labels = blob()
    labels[4:, 14:, 18:] = 4
    return labels


def test_several_values_need_a_label(masked):
    with pytest.raises(BctError, match=r"several values: 1, 4\..*`each`.*`all`"):
        _ = masked(two_values()).mask
    with pytest.raises(BctError, match="no label '2'; it holds 1, 4"):
        _ = masked(two_values(), label=2).mask
    for label, values in {"4": [4], "4.0": [4], "All": [1, 4], "1+4": [1, 4]}.items():
        np.testing.assert_array_equal(masked(two_values(), label=label).mask.array, np.isin(two_values(), values))


def test_each_value_can_be_a_lesion(tmp_path):
    files = {"image": save(voxels(), tmp_path / "i.nii"), "mask": save(two_values(), tmp_path / "m.nii")}
    rows = [{"id": "a", **files}, {"id": "b", **files, "mask": "gone.nii"}]
    sheet = read_cases(pd.DataFrame(rows).assign(label="each", site=["x", "y"]))
    assert [case.name for case in sheet.cases] == ["a lesion 1", "a lesion 4", "b lesion 1"]
    assert sheet.extra["site"].tolist() == ["x", "x", "y"]
    np.testing.assert_array_equal(open_lesion(sheet.cases[1]).mask.array, two_values() == 4)
    with pytest.raises(BctError, match=r"gone\.nii does not exist"):
        open_lesion(sheet.cases[2])


def test_slicers_segment_names_and_layers(masked):
    mask = sitk.Compose(itk(blob()), itk(np.ones_like(blob())))
    for layer, name in enumerate(["Tumour", "Breast"]):
        for key, value in {"Name": name, "Layer": layer, "LabelValue": 1}.items():
            mask.SetMetaData(f"Segment{layer}_{key}", str(value))
    np.testing.assert_array_equal(masked(mask, label="tumour").mask.array, blob())
    with pytest.raises(BctError, match=r"1 \(Tumour\), 1 \(Breast\)"):
        _ = masked(mask).mask


def test_unnamed_layers_are_not_merged_unasked(masked):
    layers = sitk.JoinSeries([itk(blob()), itk(1 - blob())])
    with pytest.raises(BctError, match="several values"):
        _ = masked(layers).mask
    np.testing.assert_array_equal(masked(layers, label="0:1").mask.array, blob())


@pytest.mark.parametrize("other", [blob(), 0 * blob()])
def test_a_4d_mask_with_one_drawing(masked, other):
    np.testing.assert_array_equal(masked(sitk.JoinSeries([itk(other), itk(blob())]), label=1).mask.array, blob())


def test_an_empty_mask_says_so(masked):
    with pytest.raises(BctError, match="is empty"):
        _ = masked(blob() * 0).mask


@pytest.mark.parametrize("axis", range(3))
def test_one_slice_stored_as_3d_on_any_axis(tmp_path, axis):
    cut = tuple(slice(at, at + 1) if other == axis else slice(None) for other, at in enumerate((6, 5, 1)))
    image, mask = itk(voxels())[cut], sitk.PermuteAxes(itk(blob())[cut], [2, 0, 1])
    lesion = lesion_of(image=save(image, tmp_path / "i.nii.gz"), mask=save(mask, tmp_path / "m.nii.gz"))
    np.testing.assert_array_equal(lesion.mask.array, blob()[cut[::-1]])
    assert lesion.image().spacing == pytest.approx(SPACING)


def test_a_name_that_is_a_number_is_not_taken_for_another_structures_value(tmp_path):
    drawn = rtstruct({"2": [(1, 2, 5, 2, 5)], "3": [(2, 8, 15, 8, 15)]})
    files = {"image": save(voxels(), tmp_path / "i.nii"), "mask": write([drawn], tmp_path / "rt")}
    cases = read_cases(pd.DataFrame([{"id": "p", "label": "each", **files}])).cases
    assert {case.lesion_id: open_lesion(case).mask.array.sum() for case in cases} == {"1": 16, "2": 64}
    with pytest.raises(BctError, match=r"fits several structures: 1 \(2\).*2 \(3\)"):
        _ = lesion_of(label="2", **files).mask


@pytest.mark.parametrize(("image_z", "mask_z"), [(2, slice(2, 3)), (slice(2, 3), 2)])
def test_a_2d_file_matches_a_lone_slice_at_any_depth(tmp_path, image_z, mask_z):
    image = save(itk(voxels())[:, :, image_z], tmp_path / "i.nii")
    lesion = lesion_of(image=image, mask=save(itk(blob())[:, :, mask_z], tmp_path / "m.nii"))
    np.testing.assert_array_equal(lesion.mask.array, blob()[2:3])
