import ast
import csv

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import assume, given
from hypothesis import strategies as st
from radiomics import cShape

from bctk.imaging.shape import shape_3d
from bctk_plugins.radiomics import extract_features, extract_maps
from bctk_plugins.radiomics.parameters import CLASSES
from tests.radiomics.cases import assert_same, lesion, near, oracle, texture, to_itk


def compare(image, mask, params, rel=1e-6):
    image, mask = to_itk(image), to_itk(mask)
    ours = extract_features(image, mask, params)
    assert_same(ours, oracle(image, mask, params), rel)
    return ours


def test_the_default_is_pyradiomics_107_features_at_32_bins_in_its_order():
    image, mask = map(to_itk, lesion())
    ours, theirs = extract_features(image, mask), oracle(image, mask, {"setting": {"binCount": 32}})
    assert_same(ours, theirs)
    assert list(ours) == list(theirs)
    assert len(ours) == 107


@given(
    seed=st.integers(0, 10**6),
    shape=st.lists(st.integers(2, 12), min_size=2, max_size=3),
    filled=st.sampled_from([0.15, 0.5, 0.9, 1.0]),
    smoothness=st.sampled_from([0, 1, 3]),
    dtype=st.sampled_from([np.int16, np.float32, np.float64]),
    binning=st.sampled_from([{"binCount": 5}, {"binCount": 32}, {"binWidth": 25}, {"binWidth": 7.3}]),
)
def test_random_masks_with_holes_islands_and_edges(seed, shape, filled, smoothness, dtype, binning):
    rng = np.random.default_rng(seed)
    mask = rng.random(shape) < filled
    assume(mask.sum() > 12 and np.ptp(np.argwhere(mask), axis=0).all())
    compare((60 * texture(rng, shape, smoothness)).astype(dtype), mask, {"setting": binning})


@pytest.mark.parametrize(
    "setting",
    [
        {"binWidth": 5000},
        {"binCount": 1},
        {"binCount": 100},
        {"distances": [1, 3], "gldm_a": 2, "voxelArrayShift": 300},
        {"distances": [2]},
        {"symmetricalGLCM": False},
        {"force2D": True},
        {"force2D": True, "force2Ddimension": 1},
        {"force2D": True, "force2Ddimension": 2, "distances": [1, 2]},
        *({"weightingNorm": norm} for norm in ("euclidean", "manhattan", "infinity", "no_weighting")),
        {"normalize": True, "normalizeScale": 100, "removeOutliers": 1.5, "binWidth": 5},
        {"normalize": True, "binCount": 32},
        {"resampledPixelSpacing": [1, 1, 1]},
        {"resampledPixelSpacing": [1.5, 1.5, 0], "interpolator": "sitkLinear", "padDistance": 2},
        {"resampledPixelSpacing": [2.4, 3.3, 0]},
        {"resampledPixelSpacing": [2, 2, 2], "normalize": True, "binCount": 16},
        {"resampledPixelSpacing": [1, 1, 1], "interpolator": None},
        {"resegmentRange": [450]},
        {"resegmentRange": [-1, 1], "resegmentMode": "sigma", "resegmentShape": True},
        {"resegmentRange": [0.7, 0.95], "resegmentMode": "relative"},
    ],
    ids=str,
)
def test_settings(setting):
    compare(*lesion(1), {"setting": setting, "featureClass": {name: None for name in CLASSES if name != "shape2D"}})


def test_a_spline_fitted_near_the_lesion_equals_one_fitted_to_the_whole_image():
    image, small = lesion(2, (10, 110, 120))[0], lesion(2, (10, 16, 16))[1]
    mask = np.zeros(image.shape, bool)
    mask[:, 50:66, 55:71] = small
    compare(image, mask, {"setting": {"resampledPixelSpacing": [1, 1, 1]}})


def test_a_constant_lesion():
    image, mask = lesion()
    compare(np.full_like(image, 7), mask, {"setting": {"binCount": 32}})


def test_a_thousand_grey_levels():
    # pyradiomics' MCC takes minutes at this size; test_texture checks it against a full decomposition.
    classes = dict.fromkeys(CLASSES) | {"glcm": [name for name in CLASSES["glcm"] if name != "MCC"]}
    compare(*lesion(3, (20, 22), float), {"setting": {"binCount": 1000}, "featureClass": classes})


def test_a_large_lesion_whose_rarest_levels_lie_together():
    image, mask = lesion(4, (40, 60, 60))
    image[20, 30, 30:32] = 2000
    compare(image, mask, {"setting": {"binCount": 24}})


def test_features_that_are_given_only_by_name():
    classes = {"shape": ["Compactness1", "Compactness2", "SphericalDisproportion"], "firstorder": ["StandardDeviation"]}
    assert len(compare(*lesion(), {"featureClass": classes})) == 4


def test_every_marching_cubes_case():
    spacing = np.array([1.9, 1.0, 1.37])
    names = ["SurfaceArea", "MeshVolume", *(f"Maximum2DDiameter{plane}" for plane in ("Slice", "Column", "Row"))]
    for case in range(1, 256):
        mask = (case >> np.arange(8) & 1).astype(bool).reshape(2, 2, 2)
        area, volume, diameters = cShape.calculate_coefficients(np.pad(mask, 1), spacing)
        ours = shape_3d(mask, spacing)
        assert [ours[name] for name in [*names, "Maximum3DDiameter"]] == pytest.approx([area, volume, *diameters])


FEW = {"firstorder": None, "glszm": None, "glcm": ["Contrast", "JointEntropy"]}


@pytest.mark.parametrize("shape", [(15, 21, 24), (31, 26)])
@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_every_image_type(shape, dtype):
    kinds = ("Original", "Wavelet", "Square", "SquareRoot", "Logarithm", "Exponential", "Gradient", "LBP2D")
    image, mask = lesion(5, shape, dtype)
    params = {"setting": {"binCount": 16}, "imageType": {kind: {} for kind in kinds}, "featureClass": FEW}
    compare(image - 300, mask, params)


@pytest.mark.parametrize(
    "params",
    [
        {"imageType": {"Wavelet": {"wavelet": "db2", "level": 2, "start_level": 1, "binWidth": 300}}},
        {
            "imageType": {"Wavelet": {"wavelet": "haar"}, "LBP2D": {}},
            "setting": {"force2D": True, "force2Ddimension": 2},
        },
        {"imageType": {"Wavelet": {}, "Square": {}}, "setting": {"preCrop": True, "padDistance": 1}},
        {"imageType": {"Exponential": {}, "Logarithm": {}}, "setting": {"normalize": True, "binCount": 8}},
        {"imageType": {"Gradient": {"gradientUseSpacing": False}, "LBP2D": {"lbp2DMethod": "ror", "lbp2DRadius": 1.5}}},
    ],
    ids=str,
)
@pytest.mark.parametrize("corner", [(0, 0, 0), (9, 14, 17), (15, 21, 30)])
def test_filters_of_a_crop_equal_those_of_the_whole_image(params, corner):
    image, mask = lesion(6, (23, 31, 41))[0], np.zeros((23, 31, 41), bool)
    mask[tuple(slice(start, start + size) for start, size in zip(corner, (8, 10, 11), strict=True))] = True
    compare(image, mask, params | {"featureClass": FEW})


@pytest.mark.parametrize("shape", [(40, 100, 120), (150, 140)])
def test_laplacian_of_gaussian(shape):
    image, mask = lesion(7, shape)[0], np.zeros(shape, bool)
    mask[tuple(slice(size // 2 - 6, size // 2 + 7) for size in shape)] = True
    ours = compare(image, mask, {"imageType": {"LoG": {"sigma": [1, 2.5]}}, "setting": {"binWidth": 10}}, rel=1e-3)
    assert {"log-sigma-1-mm-3D_glcm_Idm", "log-sigma-2-5-mm-3D_glcm_Idm"} <= ours.keys()


@pytest.mark.parametrize(
    "params",
    [
        {"voxelSetting": {"kernelRadius": 1}},
        {"voxelSetting": {"kernelRadius": 2, "maskedKernel": False, "initValue": -1.0}},
        {"voxelSetting": {"kernelRadius": 2}, "setting": {"force2D": True, "distances": [1, 2]}},
        {"setting": {"weightingNorm": "euclidean"}, "imageType": {"Gradient": {}}},
    ],
    ids=str,
)
def test_voxel_maps(params):
    image, mask = map(to_itk, lesion(8, (7, 10, 11)))
    params = params | {"setting": params.get("setting", {}) | {"binCount": 8}}
    ours, theirs = dict(extract_maps(image, mask, params)), oracle(image, mask, params, maps=True)
    # In a batch, a window that lacks a direction spoils these two.
    singly = {
        "featureClass": {"glcm": ["MCC", "JointAverage"]},
        "voxelSetting": params.get("voxelSetting", {}) | {"voxelBatch": 1},
    }
    theirs |= oracle(image, mask, params | singly, maps=True)
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        assert ours[name].origin == pytest.approx(expected.GetOrigin())
        values = sitk.GetArrayFromImage(expected)
        # Its Imc2 drops a direction whose mutual information is zero if that rounds to less than zero.
        assert ours[name].array == near(name, values, 0.2 if name.endswith("Imc2") else 1e-6), name


def without_blanks(params):
    return params | {"setting": {name: value for name, value in params["setting"].items() if value is not None}}


@pytest.mark.parametrize("family", CLASSES)
def test_the_published_baseline(data, family):
    with (data / "pyradiomics" / "baseline" / f"baseline_{family}.csv").open() as file:
        names, *columns = zip(*csv.reader(file), strict=True)
    tested = 0
    for column in columns:
        row = dict(zip(names, column, strict=True))
        case = row["diagnostics_Configuration_TestCase"].removesuffix("_2D")
        if case not in ("brain1", "breast1"):
            continue
        expected = {name: float(value) for name, value in row.items() if name.startswith("original_")}
        image, mask = (sitk.ReadImage(data / "pyradiomics" / f"{case}_{part}.nrrd") for part in ("image", "label"))
        if family == "shape2D":  # The baseline's masks of one slice are cut from these.
            *_, z, _, _, _ = ast.literal_eval(row["diagnostics_Mask-corrected_BoundingBox"])
            mask = mask[:, :, z : z + 1]
        params = {
            "setting": ast.literal_eval(row["diagnostics_Configuration_Settings"]),
            "featureClass": {family: [name.split("_")[-1] for name in expected]},
        }
        ours = extract_features(image, mask, params)
        if family == "shape":
            # The file predates a change to pyradiomics' mesh, and its own tests allow 3%.
            mesh = [
                f"original_shape_{name}" for name in ("MeshVolume", "SurfaceArea", "SurfaceVolumeRatio", "Sphericity")
            ]
            assert_same(ours, expected, rel=0.03)
            expected |= {
                name: value for name, value in oracle(image, mask, without_blanks(params)).items() if name in mesh
            }
        assert_same(ours, expected)
        tested += 1
    assert tested
