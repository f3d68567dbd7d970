import itertools
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from skimage.exposure import equalize_adapthist

from bctk.errors import BctError
from bctk.neural.patch import key_slice
from bctk.plugin import Lesion, Series, Volume
from bctk_plugins.patches import Patches


def lesion_of(image, mask, spacing=(1, 1, 3), **more):
    masks = {} if mask is None else {"mask": Volume(mask, spacing)}
    return Lesion({"image": Series([Volume(image, spacing)])}, masks, **more)


@pytest.fixture
def scan():
    """A lesion of 10 × 20 pixels on slice 4, smaller on 2, 3 and 5, and of 5 pixels on 6."""
    mask = np.zeros((9, 80, 90), bool)
    mask[2:6, 32:36, 42:47] = mask[4, 30:40, 40:60] = mask[6, 20, 42:47] = True
    return np.random.default_rng(0).uniform(100, 200, mask.shape) + 150 * mask, mask


def test_border_slice_rule_and_padding(scan):
    image, mask = scan
    patch = Patches(intensity="linear").extract(lesion_of(image, mask))
    crop = image[2:6, 15:55, 25:75]
    assert (patch.shape, patch.dtype, key_slice(patch)) == ((2, 4, 50, 50), np.uint8, 2)
    np.testing.assert_allclose(patch[0, :, 5:45], (crop - crop.min()) / np.ptp(crop) * 255, atol=0.501)
    np.testing.assert_array_equal(patch[1, :, 5:45] > 0, mask[2:6, 15:55, 25:75])
    assert not patch[:, :, :5].any()
    assert not patch[:, :, 45:].any()
    assert Patches(min_pixels=5).extract(lesion_of(image, mask)).shape[1] == 5


def test_clahe_equalises_each_slice_before_padding(scan):
    image, mask = scan
    crop = image[4, 15:55, 25:75]
    expected = equalize_adapthist((crop - crop.min()) / np.ptp(crop), 16, clip_limit=0.03) * 255
    patch = Patches(clip_limit=0.03).extract(lesion_of(image, mask))
    assert np.abs(patch[0, 2, 5:45] - expected).mean() < 0.5


def test_z_scores_ignore_air(scan):
    image, mask = scan
    image[:, :, 76:] = 0
    tissue = image[:, :, :76]
    patch = Patches(intensity="zscore").extract(lesion_of(image, mask))
    np.testing.assert_allclose(patch[0, :, 5:45], (image[2:6, 15:55, 25:75] - tissue.mean()) / tissue.std(), atol=5e-3)


@pytest.mark.parametrize("spacing", [(1, 1, 3), (1, 1, 1), (3, 1, 1), (1, 3, 1)])
def test_how_the_file_was_stored_does_not_matter(scan, spacing):
    image, mask = scan
    marked = [Volume(image, spacing).to_itk().TransformIndexToPhysicalPoint(end) for end in [(42, 32, 3), (46, 34, 3)]]
    patches = []
    for axes in itertools.permutations(["LR", "PA", "SI"]):
        for code in ("".join(axis[k] for axis, k in zip(axes, ks, strict=True)) for ks in [(0, 1, 1), (1, 0, 0)]):
            stored = [sitk.DICOMOrient(Volume(array, spacing).to_itk(), code) for array in (image, mask)]
            volume, outline = map(Volume.from_itk, stored)
            line = sum(map(stored[0].TransformPhysicalPointToIndex, marked), ())
            lesion = Lesion({"image": Series([volume])}, {"mask": outline.with_array(outline.array > 0)}, line=line)
            patches.append(Patches(intensity="linear", border=3).extract(lesion))
    for patch in patches[1:]:
        np.testing.assert_array_equal(patch, patches[0])


@given(st.integers(0, 2), st.integers(2, 60), st.integers(3, 60), st.floats(0.4, 2.5), st.integers(8, 64))
def test_one_slice_on_any_axis_keeps_its_proportions_within_the_size(axis, height, width, stretch, size):
    image = np.expand_dims(np.random.default_rng(0).random((height, width)), axis)
    spacing = np.insert([stretch, 1.0], axis, 0.1)[::-1]
    patch = Patches(size=size).extract(lesion_of(image, np.ones(image.shape, bool), tuple(spacing)))
    assert patch.shape[1] == 1
    assert patch.shape[2] == patch.shape[3] <= size
    extent = np.array([height * stretch, width])
    drawn = [patch[1, 0].any(axis=1).sum(), patch[1, 0].any(axis=0).sum()]
    np.testing.assert_allclose(drawn, extent / extent.max() * patch.shape[2], atol=1.1)


def test_a_line_marks_the_key_slice_and_a_box_stands_in_for_a_mask(scan):
    image, mask = scan
    assert key_slice(Patches().extract(lesion_of(image, mask, line=(42, 33, 3, 46, 33, 3)))) == 1
    boxed = Patches(border=0).extract(lesion_of(image, None, box=(40, 30, 2, 59, 39, 6)))
    assert (boxed.shape, key_slice(boxed), np.count_nonzero(boxed[1])) == ((2, 5, 20, 20), 2, 1000)


def test_phases_and_sequences_on_other_grids(scan):
    image, mask = scan
    plugin, before = Patches(intensity="linear"), np.random.default_rng(1).random(image.shape) * 50
    expected = plugin.extract(lesion_of(image, mask)).astype(int)
    lesion, volume = lesion_of(image, mask), Volume(image, (1, 1, 3))
    dce = replace(lesion, sequences={"image": Series([volume.with_array(before), volume.with_array(before + image)])})
    assert np.abs(Patches(intensity="linear", phase="1-0").extract(dce) - expected).max() <= 1
    t2 = Series([volume.crop((slice(1, 8), slice(5, 70), slice(9, 88)))])
    both = replace(lesion, sequences={"image": Series([volume.with_array(before)]), "image_t2": t2})
    np.testing.assert_array_equal(Patches(intensity="linear", sequence="t2").extract(both), expected)


def test_gaps_are_noted_and_hopeless_cases_fail(scan):
    image, mask = scan
    image[4, 31, 41] = np.nan
    lesion = lesion_of(image, mask)
    assert Patches(intensity="linear").extract(lesion)[0, 2, 21, 16] == 0
    assert "1 voxels without a finite value" in lesion.notes[0]
    with pytest.raises(BctError, match="the largest has 200"):
        Patches(min_pixels=201).extract(lesion)
    with pytest.raises(BctError, match="is 7 all over"):
        Patches().extract(lesion_of(np.full(mask.shape, 7), mask))
    with pytest.raises(BctError, match="no mask"):
        Patches().extract(lesion_of(image, None))
