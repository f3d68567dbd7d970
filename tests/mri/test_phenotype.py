import numpy as np
import pytest
from scipy import ndimage, stats
from skimage.draw import polygon2mask
from skimage.feature import graycoprops

from bctk.errors import BctError
from bctk.imaging.lesion import Lesion
from bctk.imaging.volume import Series, Volume
from bctk_plugins.mprad import Mprad
from bctk_plugins.phenotype import Phenotype
from bctk_plugins.phenotype.morphology import morphology
from bctk_plugins.phenotype.patterns import lbp_histogram, surface_dimension
from tests.mri.exams import ball, exam, grey_levels, masked_cooccurrence, textured

PHASES, MASK = textured(), ball(radius=5)


@pytest.fixture(scope="module")
def features():
    return Phenotype().extract(exam(PHASES, MASK))


def star(radius, depth, points=9):
    rows, columns = np.mgrid[-2 * radius : 2 * radius + 1, -2 * radius : 2 * radius + 1]
    return (np.hypot(rows, columns) <= radius * (1 + depth * np.cos(points * np.arctan2(rows, columns))))[None]


@pytest.mark.parametrize("phase", range(3))
def test_statistics_and_glcm_of_each_phase(features, phase):
    values, levels = PHASES[phase][MASK].astype(float), grey_levels(PHASES[phase], MASK, 64)
    counts = masked_cooccurrence(levels, 64)
    expected = {
        "firstorder_Mean": values.mean(),
        "firstorder_StandardDeviation": values.std(),
        "firstorder_Entropy": stats.entropy(np.bincount(levels[MASK]), base=2),
        "firstorder_Maximum": values.max(),
        "firstorder_Skewness": stats.skew(values),
        "firstorder_Kurtosis": stats.kurtosis(values, fisher=False),
        "glcm_JointEnergy": graycoprops(counts, "ASM").mean(),
        "glcm_Contrast": graycoprops(counts, "contrast").mean(),
        "glcm_Correlation": graycoprops(counts, "correlation").mean(),
        "glcm_JointEntropy": stats.entropy(counts.reshape(-1, 4), base=2).mean(),
        "glcm_Idm": graycoprops(counts, "homogeneity").mean(),
    }
    assert {name: features[f"s{phase}_{name}"] for name in expected} == pytest.approx(expected)
    assert sum(features[f"s{phase}_lbp_{code:03}"] for code in range(256)) == pytest.approx(1)


def test_enhancement_and_absorption(features):
    s0, s1, s2 = (phase[MASK].astype(float) for phase in PHASES)
    assert features["enhancement_rate_s1"] == pytest.approx(s1.mean() / s0.mean() - 1)
    assert features["absorption_rate_s2"] == pytest.approx(1 - s0.mean() / s2.mean())
    assert features["voxel_enhancement_s2_s1_sd"] == pytest.approx(np.std(s2 / s1))
    assert features["voxel_enhancement_s1_s0_max"] == pytest.approx(np.max(s1 / s0) - 1)


def test_lbp_counts_only_strictly_greater_neighbours():
    image = np.array([[[9, 5, 6], [7, 5, 1], [5, 2, 8]]], dtype=float)
    centre = np.pad([[[True]]], ((0, 0), (1, 1), (1, 1)))
    assert lbp_histogram(image, centre)[1 + 4 + 16 + 128] == 1


def test_feature_maps_equal_a_window_loop():
    mask = ball(radius=3)
    lesion = exam(PHASES, mask)
    maps, features = dict(Phenotype(bins=16).maps(lesion)), Phenotype(bins=16).extract(lesion)
    levels = grey_levels(PHASES[1], ndimage.binary_dilation(mask, np.ones((1, 5, 5))), 16)
    expected = {"rfm_firstorder_Entropy": [], "rfm_firstorder_Kurtosis": [], "rfm_glcm_Contrast": []}
    for z, y, x in np.argwhere(mask):
        window = np.s_[z : z + 1, y - 2 : y + 3, x - 2 : x + 3]
        expected["rfm_firstorder_Entropy"].append(stats.entropy(np.bincount(levels[window].ravel()), base=2))
        expected["rfm_firstorder_Kurtosis"].append(stats.kurtosis(PHASES[1][window].ravel() * 1.0, fisher=False))
        expected["rfm_glcm_Contrast"].append(graycoprops(masked_cooccurrence(levels[window], 16), "contrast").mean())
    for name, values in expected.items():
        np.testing.assert_allclose(maps[name].array[np.isfinite(maps[name].array)], values, rtol=1e-5)
        assert features[name] == pytest.approx(np.mean(values))


def test_the_laplacian_is_per_square_millimetre():
    _, rows, columns = np.indices((3, 60, 60))
    bowl = (0.8 * rows) ** 2 + 2 * (0.5 * columns) ** 2
    features = Phenotype().extract(exam([bowl], ball((3, 60, 60), 6), (0.5, 0.8, 3.0)))
    assert (features["rfm_laplacian"], features["rfm_log"]) == pytest.approx((6, 6))


def test_a_disc_of_unequal_pixels_is_round():
    shape = morphology(ball((1, 60, 110), 20, (0.4, 0.8, 1.0)), (0.8, 0.4))
    ones = ("radial_length_mean", "compactness", "roundness", "convexity", "solidity", "fractal_dimension")
    assert [shape[name] for name in ones] == pytest.approx([1] * 6, abs=0.03)
    assert max(shape["radial_length_sd"], shape["roughness"], shape["smoothness"]) < 0.01
    assert (shape["area_mm2"], shape["diameter_mm"]) == pytest.approx((400 * np.pi, 40), rel=0.015)


def test_a_square_has_a_squares_proportions():
    shape = morphology(np.ones((1, 120, 120), dtype=bool), (1.0, 1.0))
    assert (shape["compactness"], shape["roundness"]) == pytest.approx((4 / np.pi, 2 / np.pi), rel=0.025)
    assert shape["radial_length_mean"] == pytest.approx(0.5 + np.arcsinh(1) / 8**0.5, rel=0.015)


def test_roughness_follows_spicules_not_size():
    small, large, smooth = (morphology(star(*form), (1.0, 1.0)) for form in ((30, 0.3), (90, 0.3), (30, 0.05)))
    for name in ("roughness", "smoothness", "radial_length_sd", "convexity"):
        assert small[name] == pytest.approx(large[name], rel=0.1), name
    assert small["roughness"] > 2 * smooth["roughness"]
    assert small["convexity"] < 0.75 < 0.95 < smooth["convexity"]


def test_kochs_snowflake_has_its_dimension():
    corners = np.exp(2j * np.pi * np.arange(3) / 3)
    for _ in range(5):
        third = (np.roll(corners, -1) - corners) / 3
        corners = (corners[:, None] + third[:, None] * [0, 1, 1 + np.exp(-1j * np.pi / 3), 2]).ravel()
    flake = polygon2mask((304, 304), np.c_[corners.real, corners.imag] * 150 + 152)
    assert morphology(flake[None], (1.0, 1.0))["fractal_dimension"] == pytest.approx(np.log(4) / np.log(3), abs=0.06)


def test_surface_dimension_of_a_plane_a_brownian_sheet_and_noise():
    noise, inside = np.random.default_rng(0).normal(size=(8, 100, 100)), np.ones((8, 100, 100), dtype=bool)
    brownian = noise[:, :, :1].cumsum(axis=1) + noise[:, :1].cumsum(axis=2)
    found = [surface_dimension(image, inside) for image in (np.indices(noise.shape).sum(axis=0) * 1.0, brownian, noise)]
    assert found == pytest.approx([2, 2.5, 3], abs=0.05)


@pytest.mark.parametrize("extractor", [Phenotype, Mprad])
def test_the_order_of_storage_changes_nothing(extractor):
    mask = MASK & (PHASES[0] > 280)
    lesion = exam(PHASES, mask, (0.7, 0.8, 2.0))

    def turned(volume):
        image = volume.to_itk()
        import SimpleITK as sitk

        turned = Volume.from_itk(sitk.DICOMOrient(image, "IAR"))
        return turned.with_array(turned.array.astype(volume.array.dtype))

    stored = Lesion(
        {"image": Series([turned(phase) for phase in lesion.series().phases])}, {"mask": turned(lesion.mask)}
    )
    assert stored.mask.array.shape != mask.shape
    assert extractor().extract(stored) == pytest.approx(extractor().extract(lesion), nan_ok=True)
    if extractor is Phenotype:
        ours, theirs = (dict(Phenotype().maps(one))["rfm_glcm_Contrast"] for one in (lesion, stored))
        np.testing.assert_allclose(turned(ours).array, theirs.array)


@pytest.mark.parametrize("count", [1, 2, 8])
@pytest.mark.parametrize("voxels", [np.s_[0, 0, 0], np.s_[5, 5, 2:20], np.s_[3:9, 4:12, 7]])
def test_any_exam_and_any_mask_give_the_same_names(features, count, voxels):
    mask = np.zeros_like(MASK)
    mask[voxels] = True
    found = Phenotype().extract(exam(textured(count), mask))
    assert list(found) == list(features)
    assert found["shape_area_mm2"] == mask.sum()
    assert np.isnan([found["s0_lbp_000"], found["s2_lbp_000"]]).tolist() == [count < 2, count < 3]
    assert not np.isinf(list(found.values())).any()


def test_voxels_that_are_not_finite_are_left_out():
    phases = np.array(PHASES, dtype=np.float32)
    phases[1, 6, 12, 12], phases[1, 6, 12, 18] = np.inf, np.nan
    lesion = exam(phases, MASK)
    features = Phenotype().extract(lesion)
    assert np.isfinite([features[name] for name in ("s1_glcm_Idm", "rfm_firstorder_Mean", "rfm_log")]).all()
    assert any(note.startswith("1 of") for note in lesion.notes)


def test_an_even_window_is_refused():
    with pytest.raises(BctError, match="must be odd"):
        Phenotype(window=4)
