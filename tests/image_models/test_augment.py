import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from torch.nn import functional

from bctk.neural.augment import Augmentation, cut_planes, retone, warp_slices

EVERYTHING = Augmentation((90, 90, 30), shear=0.1, translation=0.1, crop=0.2, flip=True, contrast=0.2, brightness=0.1)


@given(st.integers(0, 10_000))
def test_warps_equal_torchs_whole_affine_warp(seed):
    random = np.random.default_rng(seed)
    matrices = torch.from_numpy(EVERYTHING.draw(random, 3)[0])
    volumes = torch.from_numpy(random.random((3, 1, 5, 8, 8), np.float32))
    whole = functional.grid_sample(volumes, functional.affine_grid(matrices, volumes.shape, False), align_corners=False)
    torch.testing.assert_close(cut_planes(volumes, matrices, torch.tensor([-0.4, 0, 0.4])), whole[:, :, 1:4])
    grid = functional.affine_grid(matrices[:, :2][:, :, [0, 1, 3]], (3, 5, 8, 8), False)
    expected = functional.grid_sample(volumes[:, 0], grid, align_corners=False)
    torch.testing.assert_close(warp_slices(volumes[:, 0], matrices), expected)


def test_draws_fill_their_limits_and_leave_a_share_unwarped():
    matrices, tones = Augmentation((60, 45, 30), warped_share=0.5, contrast=0.2).draw(np.random.default_rng(0), 2000)
    angles = Rotation.from_matrix(matrices[:, :, :3]).as_euler("xyz", degrees=True)
    np.testing.assert_allclose(np.abs(angles).max(axis=0), [60, 45, 30], atol=0.5)
    assert abs((matrices == np.eye(3, 4)).all(axis=(1, 2)).mean() - 0.5) < 0.03
    np.testing.assert_allclose([tones.min(axis=0), tones.max(axis=0)], [[0.8, 0], [1.2, 0]], atol=0.01)


def test_flips_mirror_half_of_the_images():
    matrices, _ = Augmentation(flip=True).draw(np.random.default_rng(0), 200)
    image = torch.arange(16.0).view(1, 1, 4, 4)
    warped = warp_slices(image.expand(200, -1, -1, -1), torch.from_numpy(matrices))
    same, mirrored = ((warped == one).flatten(1).all(dim=1).sum() for one in (image, image.flip(-1)))
    assert same + mirrored == 200
    assert 80 < mirrored < 120


def test_contrast_keeps_the_mean_and_brightness_shifts_it():
    image = torch.tensor([[[[1.0, 3.0]]]])
    assert retone(image, torch.tensor([[2.0, 0.5]])).flatten().tolist() == [0.5, 4.5]
