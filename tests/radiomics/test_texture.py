"""The kernels against plain, slow versions and against other libraries."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from scipy.spatial.distance import pdist
from skimage.feature import graycomatrix, graycoprops
from skimage.measure import marching_cubes

from bctk import BctError
from bctk.imaging import texture
from bctk.imaging.morphology import perturbed, ring
from bctk.imaging.shape import shape_3d
from bctk.imaging.volume import Volume
from tests.radiomics import cases


def measured(levels, features, **settings):
    mask = levels > 0
    found = texture.region_features(mask, levels[mask], levels[mask], features, texture.TextureSettings(**settings))
    return {name: value for _, name, value in found}


@given(
    values=st.lists(st.integers(-300, 300), min_size=2, max_size=60, unique=True),
    scale=st.sampled_from([1, 0.1, 1e-5, 977.3]),
    dtype=st.sampled_from([np.float32, np.float64]),
    bins=st.integers(1, 100),
)
def test_levels_are_numpys_bins_even_on_an_edge(values, scale, dtype, bins):
    values = (np.array(values) * scale).astype(dtype)
    expected = np.digitize(values, np.histogram_bin_edges(values, bins)[:-1])
    np.testing.assert_array_equal(texture.discretise(values, bins=bins), expected)


def test_a_bin_width_does_not_overflow_eight_bits():
    assert texture.discretise(np.array([0, 24, 25, 255], np.uint8), width=25).tolist() == [1, 1, 2, 11]


def test_binning_refuses_what_it_cannot_do():
    with pytest.raises(BctError, match=r"1,000,001 grey levels.*4,096"):
        texture.discretise(np.array([0.0, 1e6]), width=1)
    with pytest.raises(BctError, match="NaN"):
        texture.discretise(np.array([0.0, np.nan]), bins=4)


def test_cooccurrence_and_its_features_are_scikit_images():
    levels = np.random.default_rng(0).integers(1, 9, (1, 13, 17)).astype(np.uint16)
    counts = texture.cooccurrence(levels, 8, np.array([(0, 0, 1), (0, 1, 0), (0, 0, -1)]))
    expected = graycomatrix(levels[0] - 1, [1], [0, np.pi / 2, np.pi], 8)
    np.testing.assert_array_equal(counts, expected[:, :, 0].transpose(2, 0, 1))
    ours, both_ways = texture.glcm_features(counts), expected + expected.swapaxes(0, 1)
    for name, theirs in {"Contrast": "contrast", "Idm": "homogeneity", "Correlation": "correlation"}.items():
        assert ours[name] == pytest.approx(graycoprops(both_ways, theirs).mean())


@pytest.mark.parametrize(("bins", "smoothness", "side"), [(3, 0, 3), (9, 0, 4), (48, 0, 40), (48, 4, 40), (600, 2, 90)])
@pytest.mark.parametrize("symmetric", [True, False])
def test_mcc_is_the_second_singular_value(bins, smoothness, side, symmetric):
    levels = texture.discretise(cases.texture(np.random.default_rng(bins), (1, side, side), smoothness), bins=bins)
    values = []
    for counts in texture.cooccurrence(levels, bins, texture.directions(axes=(1, 2))):
        p = counts + counts.T * symmetric
        p = p[p.any(axis=1)][:, p.any(axis=0)]
        values.append([*np.linalg.svd(p / np.sqrt(np.outer(p.sum(1), p.sum(0))), compute_uv=False), 0][1])
    assert measured(levels, {"glcm": ["MCC"]}, symmetric=symmetric)["MCC"] == pytest.approx(np.mean(values), rel=1e-7)


@pytest.mark.parametrize(("bins", "smoothness"), [(2, 0), (8, 0), (8, 3), (40, 1)])
def test_zones_are_connected_components(bins, smoothness):
    levels = texture.discretise(cases.texture(np.random.default_rng(0), (24, 31, 67), smoothness), bins=bins)
    labelled = (ndimage.label(levels == level, np.ones((3, 3, 3)))[0] for level in np.unique(levels))
    sizes = np.concatenate([np.bincount(labels.ravel())[1:] for labels in labelled])
    ours = measured(levels, {"glszm": ["ZonePercentage", "ZoneVariance"]})
    assert ours == pytest.approx({"ZonePercentage": len(sizes) / levels.size, "ZoneVariance": sizes.var()})


def test_first_order_is_scipys():
    values = np.random.default_rng(0).gamma(2, 50, 501)
    ours = texture.first_order_features(values, texture.discretise(values, bins=10), voxel_volume=2)
    expected = {
        "Skewness": stats.skew(values),
        "Kurtosis": stats.kurtosis(values, fisher=False),
        "InterquartileRange": stats.iqr(values),
        "Entropy": stats.entropy(np.histogram(values, 10)[0], base=2),
        "TotalEnergy": 2 * (values**2).sum(),
    }
    assert {name: ours[name] for name in expected} == pytest.approx(expected)


def test_each_window_is_measured_as_a_region_of_its_own():
    image, mask = cases.lesion(0, (12, 26, 28))
    levels = np.zeros(mask.shape, np.uint16)
    levels[mask] = texture.discretise(image[mask], bins=12)
    # Idn and Idmn use the lesion's number of levels, not the window's.
    wanted = {
        family: [name for name in names if name not in ("Idn", "Idmn")] for family, names in texture.FEATURES.items()
    }
    maps = {
        (family, name): values
        for family, name, values in texture.window_features(image, levels, mask, (1, 2, 3), wanted)
    }
    for index, centre in list(enumerate(np.argwhere(mask)))[::37]:
        near = tuple(slice(max(at - reach, 0), at + reach + 1) for at, reach in zip(centre, (1, 2, 3), strict=True))
        inside = mask[near]
        for family, name, value in texture.region_features(inside, image[near][inside], levels[near][inside], wanted):
            assert maps[family, name][index] == pytest.approx(value, abs=1e-7, nan_ok=True), (family, name)


@given(seed=st.integers(0, 10**6), smoothness=st.sampled_from([0.5, 2, 5]), level=st.sampled_from([-0.5, 0.5, 1.5]))
def test_diameters_are_the_largest_of_all_distances(seed, smoothness, level):
    rng = np.random.default_rng(seed)
    field, spacing = cases.texture(rng, rng.integers(2, 15, 3), smoothness), rng.uniform(0.5, 3, 3)
    mask = field >= min(level, field.max())
    vertices = marching_cubes(np.pad(mask, 1), 0.5, method="lorensen")[0].astype(float)
    ours = shape_3d(mask, spacing)
    assert ours["Maximum3DDiameter"] == pytest.approx(pdist(vertices * spacing).max())
    for axis, name in enumerate(["Slice", "Column", "Row"]):
        planes = (vertices[vertices[:, axis] == at] * spacing for at in np.unique(vertices[:, axis]))
        assert ours[f"Maximum2DDiameter{name}"] == pytest.approx(max(pdist(plane).max(initial=0) for plane in planes))


def test_a_ring_is_measured_in_millimetres():
    mask = np.zeros((9, 15, 15), bool)
    mask[4, 1, 7] = True
    z, y, x = np.indices(mask.shape)
    distance = np.sqrt((3.0 * (z - 4)) ** 2 + (y - 1.0) ** 2 + (0.5 * (x - 7)) ** 2)
    np.testing.assert_array_equal(ring(Volume(mask, (0.5, 1.0, 3.0)), 3).array, (distance > 0) & (distance <= 3))


def test_a_perturbed_outline_moves_by_the_amount_asked_and_is_unbiased():
    y, x = np.indices((120, 120)) - 60
    radius = np.hypot(y, x)[np.newaxis] * 0.5
    disc, rng = Volume(radius < 20, (0.5, 0.5, 1.0)), np.random.default_rng(0)
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)[:, np.newaxis]
    rays = tuple((60 + np.arange(60) * along(angles)).round().astype(int) for along in (np.sin, np.cos))
    moves = (
        np.array([perturbed(disc, 1.5, rng).array[0][rays].sum(1) - disc.array[0][rays].sum(1) for _ in range(60)]) / 2
    )
    assert moves.mean() == pytest.approx(0, abs=0.4)
    assert moves.std() == pytest.approx(1.5, rel=0.2)
