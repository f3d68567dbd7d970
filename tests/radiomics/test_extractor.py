"""The plugin and the direct calls, on the input that users bring."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from click.testing import CliRunner
from threadpoolctl import threadpool_limits

from bctk import BctError
from bctk.cli.main import main
from bctk.extraction.one_case import CaseTask
from bctk.imaging.morphology import ring
from bctk.plugin import Lesion, Series, Volume
from bctk.readers.cases import read_cases
from bctk_plugins.radiomics import Radiomics, extract_features, extract_maps
from tests.images import build
from tests.radiomics.cases import assert_same, lesion, oracle, to_itk

SPACING = (0.8, 1.1, 2.3)
both_engines = pytest.mark.parametrize("engine", ["bct", "pyradiomics"])


def case(image, mask, spacing=SPACING, **sequences):
    phases = [Volume(phase, spacing) for phase in (image if isinstance(image, list) else [image])]
    others = {name: Series([volume]) for name, volume in sequences.items()}
    return Lesion({"image": Series(phases), **others}, {"mask": Volume(mask, spacing)})


def part(features, *families, prefix=""):
    starts = tuple(f"{prefix}original_{family}_" for family in families)
    return {name.removeprefix(prefix): value for name, value in features.items() if name.startswith(starts)}


@both_engines
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_one_slice_on_any_axis_is_a_2d_image(engine, axis):
    image, mask = lesion(0, (26, 31))
    spacing = np.insert([1.1, 0.8], axis, 5.0)[::-1].tolist()
    stored = case(np.expand_dims(image, axis), np.expand_dims(mask, axis), tuple(spacing))
    ours = Radiomics(engine=engine, force_2d=True, filters="wavelet", bins=8).extract(stored)
    params = {"setting": {"binCount": 8}, "imageType": {"Original": {}, "Wavelet": {}}}
    assert_same(ours, oracle(to_itk(image), to_itk(mask), params))


@both_engines
def test_force_2d_follows_a_mask_of_one_slice(engine):
    image, mask = lesion()
    mask[:, :10], mask[:, 11:] = False, False
    ours = Radiomics(engine=engine, force_2d=True).extract(case(image, mask))
    flat = oracle(to_itk(image[:, 10], (0.8, 2.3)), to_itk(mask[:, 10], (0.8, 2.3)), {"setting": {"binCount": 32}})
    assert_same(part(ours, "shape2D", "glcm", "glrlm"), part(flat, "shape2D", "glcm", "glrlm"))
    with pytest.raises(BctError, match="one slice across axis 1"):
        extract_features(image, mask, force2D=True, force2Ddimension=0)


@both_engines
def test_an_adc_map_has_texture_by_default_and_fails_with_a_wide_bin(engine):
    image, mask = lesion(0, dtype=float)
    adc = case(image / 2**18, mask)
    assert_same(part(Radiomics(engine=engine).extract(adc), "glcm"), part(extract_features(image, mask), "glcm"))
    with pytest.raises(BctError, match="bin width of 25 leaves the original image 1 grey level"):
        Radiomics(engine=engine, bin_width=25).extract(adc)


def test_a_bin_width_that_leaves_z_scores_two_levels_is_noted():
    scored = case(*lesion())
    Radiomics(normalize=True, bin_width=25).extract(scored)
    assert "2 grey levels" in scored.notes[0]


def test_a_shift_below_zero_leaves_texture_unchanged():
    image, mask = lesion()
    families = ("glcm", "glrlm", "glszm", "gldm", "ngtdm")
    assert part(extract_features(image - 5000, mask), *families) == part(extract_features(image, mask), *families)


@both_engines
def test_non_finite_voxels_are_left_out_and_counted(engine):
    image, mask = lesion(0, dtype=np.float32)
    spoilt, kept = image.copy(), mask.copy()
    spoilt[7, 10, 10:13], spoilt[0, 0, 0], kept[7, 10, 10:13] = [np.nan, np.inf, -np.inf], np.nan, False
    gappy = case(spoilt, mask)
    ours = Radiomics(engine=engine).extract(gappy)
    expected = Radiomics().extract(case(image, kept)) | part(Radiomics().extract(case(image, mask)), "shape")
    assert_same(ours, expected)
    assert gappy.notes[0].startswith(f"3 of {mask.sum()} voxels")
    filtered = Radiomics(engine=engine, filters="log,square,gradient", normalize=True, resample_mm="1.5", bins=8)
    assert np.isfinite(list(filtered.extract(gappy).values())).all()


@both_engines
@pytest.mark.parametrize(("length", "reason"), [(1, "a single voxel"), (6, "a line of voxels")])
def test_a_tiny_mask_fails_with_its_reason(engine, length, reason):
    mask = np.zeros((5, 6, 7), bool)
    mask[2, 3, :length] = True
    with pytest.raises(BctError, match=reason):
        Radiomics(engine=engine).extract(case(lesion(0, mask.shape)[0], mask))


def test_phases_sequences_and_rings_are_named_and_shape_is_given_once():
    (before, mask), after, t2 = lesion(0), lesion(1)[0], lesion(2)[0]
    exam = case([before, after], mask, image_t2=Volume(t2, SPACING))
    ours = Radiomics(phases="all,1-0", sequences="t2,image", rings_mm="2.5", classes="shape,firstorder_Mean").extract(
        exam
    )
    around = ring(exam.mask, 2.5).array
    images = {"phase0_": before, "phase1_": after, "phase1minus0_": after - before, "t2_": t2}
    expected = {
        f"{prefix}{where}original_firstorder_Mean": image[voxels].mean()
        for prefix, image in images.items()
        for where, voxels in {"": mask, "ring2.5mm_": around}.items()
    }
    assert ours == pytest.approx(expected | part(extract_features(before, mask, spacing=SPACING[::-1]), "shape"))


def test_a_sequence_is_measured_on_its_own_grid_and_must_cover_the_lesion():
    (image, mask), t2 = lesion(0), lesion(1)[0]
    flipped = Volume(t2[:, :, ::-1], SPACING, (23 * 0.8, 0, 0), (-1, 0, 0, 0, 1, 0, 0, 0, 1))
    plugin = Radiomics(sequences="t2", classes="glcm")
    assert_same(plugin.extract(case(image, mask, image_t2=flipped)), part(extract_features(t2, mask), "glcm"))
    with pytest.raises(BctError, match=r"holds \d+% of the mask"):
        plugin.extract(case(image, mask, image_t2=Volume(t2[:7], SPACING)))


def test_flags_override_the_parameter_file(tmp_path):
    file = tmp_path / "params.yaml"
    text = "setting:\n  binCount: 9\n  label: 1\n  weightingNorm:\n"
    text += "imageType:\n  Original:\n  LoG: {sigma: [3], binCount: 4}"
    file.write_text(text.replace("\n", "\r\n"), "utf-8-sig")
    plugin = Radiomics(params=file, bin_width=20, sigmas="1.5", classes="glcm_Contrast")
    params = {"setting": {"binWidth": 20}, "imageType": {"Original": {}, "LoG": {"sigma": [1.5]}}}
    image, mask = lesion()
    expected = oracle(to_itk(image), to_itk(mask), params | {"featureClass": {"glcm": ["Contrast"]}})
    assert_same(plugin.extract(case(image, mask)), expected, rel=1e-3)
    assert "LoG (σ = 1.5 mm, bin width 20)" in plugin.method()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("setting: {binwidth: 5}", "no setting 'binwidth'.*Did you mean 'binWidth'"),
        ("settings: {binWidth: 5}", "section 'settings'.*'setting'"),
        ("setting: {binWidth: -5}", "binWidth .* is -5"),
        ("setting: {interpolator: cubic}", "No such interpolator"),
        ("setting: {wavelet: coif99}", "No such wavelet"),
        ("setting: {label_channel: 1}", "label_channel"),
        ("imageType: {LBP3D: {}}", "no LBP3D.*--engine pyradiomics"),
        ("setting: {lbp3DLevels: 3}", "no lbp3DLevels.*--engine pyradiomics"),
        ("imageType: {Log: {}}", "Did you mean 'LoG'"),
        ("imageType: {LoG: {}}", "needs its widths"),
        ("imageType: {Wavelet: {normalize: true}}", "`normalize` applies before any filter"),
        ("imageType: [Original]", "must hold `name: value` lines"),
        ("featureClass: {glcm: [Contrst]}", "Did you mean 'Contrast'"),
        ("featureClass: {glcm: [Homogeneity1]}", "equals glcm's Id"),
        ("setting: {a: [", "cannot be read"),
        ("setting:\n  binWidth: 5\n  binWidth: 6", "`binWidth` again on line 3"),
        ("", "has none"),
    ],
)
def test_no_setting_is_ignored(tmp_path, text, message):
    (tmp_path / "params.yaml").write_text(text)
    with pytest.raises(BctError, match=message):
        Radiomics(params=tmp_path / "params.yaml")


def test_arrays_and_itk_images_agree_and_labels_must_be_chosen():
    image, mask = lesion()
    expected = extract_features(to_itk(image), to_itk(mask))
    labels = np.where(mask, 255, 0)
    assert extract_features(np.asfortranarray(image), labels, spacing=SPACING[::-1]) == expected
    assert extract_features(to_itk(image), to_itk(mask)[2:, 1:, ::-1]) == expected
    labels[0, :2, :2] = 3
    assert extract_features(image, labels, spacing=SPACING[::-1], label=255) == expected
    with pytest.raises(BctError, match="holds 3, 255; choose one"):
        extract_features(image, labels)
    with pytest.raises(BctError, match="empty"):
        extract_features(image, labels * 0)
    with pytest.raises(BctError, match="shape"):
        extract_features(image, mask[1:])


def test_results_depend_on_neither_threads_nor_earlier_calls():
    bank = {"imageType": {"Original": {}, "Wavelet": {}, "LoG": {"sigma": [2.0]}}}
    image, mask = lesion(0, (30, 60, 60))
    with threadpool_limits(1):
        first = extract_features(image, mask, bank)
    extract_features(*lesion(1, (9, 40, 17)), bank, binCount=200)
    with threadpool_limits(2):
        assert extract_features(image, mask, bank) == first


def test_memory_follows_the_lesion_not_the_image():
    image, mask = np.zeros((60, 400, 400), np.int16), np.zeros((60, 400, 400), bool)
    image[20:34, 99:120, 50:74], mask[20:34, 99:120, 50:74] = lesion()
    params = {"setting": {"normalize": True, "binCount": 32}, "imageType": dict.fromkeys(["Wavelet", "Square"])}
    extract_features(image, mask, params)
    tracemalloc.start()
    extract_features(image, mask, params)
    assert sum(1 for _ in extract_maps(image, mask)) == 93
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < image.nbytes / 4
    assert kept < 100_000


def test_both_engines_make_the_same_maps():
    small = case(*lesion(0, (6, 8, 9)))
    options = {"classes": "firstorder_Mean,glcm_MCC,glszm_ZoneEntropy", "map_radius": 2, "bins": 6}
    ours, theirs = (dict(Radiomics(engine=engine, **options).maps(small)) for engine in ("bct", "pyradiomics"))
    assert len(ours) == 3
    for name, expected in theirs.items():
        np.testing.assert_allclose(ours[name].array, expected.array, atol=1e-6)


def test_the_command_stores_good_cases_and_their_maps_and_reports_a_bad_one(repo, tmp_path):
    image, mask = lesion()
    dot = np.zeros_like(mask)
    dot[3, 3, 3] = True
    for name, array in {"image": image, "mask": mask, "dot": dot}.items():
        sitk.WriteImage(to_itk(array), tmp_path / f"{name}.nrrd")
    (tmp_path / "cases.csv").write_text("ID,Image,Mask\ngood,image.nrrd,mask.nrrd\nbad,image.nrrd,dot.nrrd\n")
    flags = "--classes shape,firstorder_Maximum --out table.csv --maps maps --map-format nrrd --jobs 1"
    result = CliRunner().invoke(main, ["extract", "radiomics", *flags.split()])
    assert result.exit_code == 1
    assert "bad failed: The mask is a single voxel" in result.stderr
    stored = pd.read_csv(tmp_path / "table.csv", index_col="patient_id").loc["good"]
    assert stored["original_shape_VoxelVolume"] == pytest.approx(mask.sum() * np.prod(SPACING))
    written = sitk.ReadImage(tmp_path / "maps" / "good" / "original_firstorder_Maximum.nrrd")
    centre = written.TransformPhysicalPointToIndex(to_itk(image).TransformIndexToPhysicalPoint((12, 10, 7)))
    assert written[centre] == image[6:9, 9:12, 11:14].max()


def test_the_example_in_the_docs_runs(pytestconfig):
    page, made = (pytestconfig.rootpath / "docs" / "radiomics.md").read_text("utf-8"), {}
    exec(page.split("```python")[1].split("```")[0], made)
    assert len(made["features"]) == 107
    assert made["maps"]["original_glcm_JointEntropy"].array.shape == (11, 24, 24)


@pytest.mark.parametrize(
    ("in_file", "in_sheet", "values", "voxels"),
    [(2, None, (1, 2), 27), (1, None, (1, 2), 8), (2, 1, (1, 2), 8), (1, None, (255, 0), 8), (2, None, (1, 0), None)],
)
def test_a_parameter_files_label_serves_where_the_sheet_has_none(tmp_path, in_file, in_sheet, values, voxels):
    labels = np.zeros(build.SHAPE, np.uint8)
    labels[:2, :2, :2], labels[3:6, 5:8, 5:8] = values
    (tmp_path / "p.yaml").write_text(f"setting: {{label: {in_file}}}\nfeatureClass: {{shape: [VoxelVolume]}}")
    files = {"image": build.save(build.voxels(), tmp_path / "i.nii"), "mask": build.save(labels, tmp_path / "m.nii")}
    (one,) = read_cases(pd.DataFrame([{"id": "p", "label": in_sheet, **files}])).cases
    task = CaseTask(Radiomics(params=tmp_path / "p.yaml"))
    if voxels is None:
        with pytest.raises(BctError, match="no label '2'"):
            task(one)
    else:
        assert task(one).values == pytest.approx([voxels * np.prod(build.SPACING)])
