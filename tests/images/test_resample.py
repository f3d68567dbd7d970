import numpy as np
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from bctk.imaging.resample import resample, same_grid
from bctk.imaging.volume import Volume
from tests.images.build import ORIGIN, SPACING, voxels

VOLUME = Volume(voxels(), SPACING, ORIGIN)


@given(st.permutations(range(3)), st.tuples(*[st.booleans()] * 3), st.tuples(*[st.integers(-30, 30)] * 3))
def test_reordered_flipped_and_shifted_grids_agree_with_itk(order, flips, shift):
    target = sitk.Flip(sitk.PermuteAxes(VOLUME.to_itk(), order), flips)
    target.SetOrigin(target.TransformIndexToPhysicalPoint([step // 4 for step in shift]))
    expected = sitk.Resample(VOLUME.to_itk(), target, interpolator=sitk.sitkNearestNeighbor)
    moved = resample(VOLUME, Volume.from_itk(target), nearest=True)
    np.testing.assert_array_equal(moved.array, sitk.GetArrayFromImage(expected))


@given(st.integers(0, 10_000))
def test_a_linear_ramp_survives_any_rotation_and_spacing(seed):
    rng = np.random.default_rng(seed)

    def ramp(volume):
        z, y, x = np.indices(volume.array.shape)
        return np.tensordot([3, -2, 5] @ volume.affine[:3], [x, y, z, np.ones_like(x)], 1)

    centre = (VOLUME.affine @ (12, 10, 2.5, 1))[:3]
    direction = tuple(Rotation.random(random_state=seed).as_matrix().ravel())
    onto = Volume(np.zeros((3, 4, 3)), tuple(rng.uniform(0.3, 1, 3)), tuple(centre), direction)
    np.testing.assert_allclose(resample(VOLUME.with_array(ramp(VOLUME)), onto).array, ramp(onto), atol=1e-6)


def test_what_the_volume_does_not_reach_is_nan():
    for shift in (3 * SPACING[2], 3.2 * SPACING[2]):
        moved = resample(VOLUME, Volume(voxels(), SPACING, (*ORIGIN[:2], ORIGIN[2] + shift))).array
        assert np.isfinite(moved[:3]).all()
        assert np.isnan(moved[3:]).all()
    assert np.isnan(resample(VOLUME, Volume(voxels(), origin=(500, 0, -500))).array).all()


def test_grids_are_the_same_within_rounding_only():
    assert same_grid(VOLUME, Volume(voxels(), SPACING, (-31.401, 12.3, 40.5)))
    assert not same_grid(VOLUME, Volume(voxels(), SPACING, (-31.6, 12.3, 40.5)))
    assert not same_grid(VOLUME, Volume(voxels(), (0.71, 0.9, 2.0), ORIGIN))
