import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from skimage.segmentation import flood

import bctk
from bctk.cli.segment import segment
from bctk.plugin import Lesion, Segmenter, Series, Volume, create
from bctk.readers.cases import open_lesion, read_cases
from tests.images.build import ORIGIN, SPACING, dice, enhancing_ball, save, slices, unpack_exams, write

BOX, LINE = (12, 8, 3, 40, 32, 15), (15, 20, 9, 37, 20, 9)


def grow(name, arrays, box=BOX, line=LINE, **options):
    lesion = Lesion({"image": Series([Volume(array, SPACING, ORIGIN) for array in arrays])}, box=box, line=line)
    return create(Segmenter, name, **options).segment(lesion).array, lesion.notes


@pytest.mark.parametrize("name", ["otsu-grow", "line-grow", "ftv"])
def test_an_enhancing_ball_is_found_and_bright_fat_is_not(name):
    phases, ball = enhancing_ball()
    for phase in phases:
        phase[6:12, 28:31, 20:32] += 110
    assert dice(grow(name, phases)[0], ball) > 0.98


@pytest.mark.parametrize("name", ["otsu-grow", "line-grow"])
def test_a_necrotic_core_is_filled_and_a_separate_focus_left_out(name):
    phases, ball = enhancing_ball(core_mm=3)
    phases[1][3:5, 8:11, 12:15] = 500
    np.testing.assert_array_equal(grow(name, phases)[0], ball)
    assert not grow(name, phases, fill_holes=False)[0][9, 20, 26]


@pytest.mark.parametrize("name", ["otsu-grow", "line-grow"])
def test_a_dark_lesion_in_one_slice_with_a_nan(name):
    phases, ball = enhancing_ball()
    image = 1000.0 - phases[1][9:10]
    image[0, 20, 24] = np.nan
    mask, _ = grow(name, [image], (12, 8, 0, 40, 32, 0), (15, 20, 0, 37, 20, 0), dark=True)
    np.testing.assert_array_equal(mask, ball[9:10])


@pytest.mark.parametrize("tolerance", [5, 30, 60])
def test_a_fixed_tolerance_floods_from_the_boxs_centre(tolerance):
    image = np.random.default_rng(0).integers(0, 100, (1, 21, 21))
    mask, _ = grow("otsu-grow", [image], (0, 0, 0, 20, 20, 0), tolerance=tolerance, fill_holes=False)
    np.testing.assert_array_equal(mask[0], flood(image[0], (10, 10), connectivity=1, tolerance=tolerance))


def test_growth_stops_at_twice_the_lines_length():
    phases, _ = enhancing_ball(radius_mm=16)
    mask, notes = grow("line-grow", phases, line=(21, 20, 9, 31, 20, 9), tolerance=10)
    rows, columns = np.nonzero(mask[9])
    assert 14 <= np.hypot(np.ptp(rows) * SPACING[1], np.ptp(columns) * SPACING[0]) < 14 + 2 * np.hypot(0.7, 0.9)
    assert "stopped" in notes[0]


def test_end_slices_with_too_few_voxels_are_dropped():
    phases, ball = enhancing_ball()
    phases[1][13:15, 20, 26] = 500
    np.testing.assert_array_equal(grow("line-grow", phases)[0], ball)
    assert grow("line-grow", phases, min_slice_voxels=1)[0][14, 20, 26]


@pytest.mark.parametrize(
    ("name", "marks", "message"),
    [
        ("otsu-grow", {"box": None}, "no box"),
        ("ftv", {"box": (0, 0, 0, 90, 9, 9)}, "does not fit"),
        ("line-grow", {"line": None}, "no line"),
        ("line-grow", {"line": (1, 1, 1, 1, 1, 1)}, "two different ends"),
        ("otsu-grow", {"box": (1, 1, 1, 1, 1, 1)}, "uniform"),
    ],
)
def test_a_missing_or_impossible_mark_is_named(name, marks, message):
    with pytest.raises(bctk.BctError, match=message):
        grow(name, enhancing_ball()[0], **marks)


def test_the_command_writes_masks_a_sheet_and_overlays(repo, tmp_path):
    phases, ball = enhancing_ball()
    for n, phase in enumerate(phases):
        write(slices(phase, n, downwards=True), tmp_path / "dicom")
    half = ball * (np.arange(48) <= 26)
    save(half.astype(np.uint8), tmp_path / "half.nrrd")
    rows = {
        "id": ["../a", "../A", "no box"],
        "box": ["12 8 4 40 32 16"] * 2 + [None],
        "mask": ["half.nrrd", None, "half.nrrd"],
    }
    pd.DataFrame(rows).assign(image="dicom", grade="2", phase_times="-60 90 400").to_csv("cases.csv", index=False)
    result = CliRunner().invoke(segment, ["otsu-grow", "--out", "out", "--jobs", "1"], catch_exceptions=False)
    assert result.exit_code == 1
    assert "no box: failed" in result.stdout
    assert pd.read_csv("out/segmentation.csv")["dice"].tolist()[0] == pytest.approx(dice(ball, half))
    assert len(list(tmp_path.glob("out/masks/*"))) == len(list(tmp_path.glob("out/overlays/*.png"))) == 2
    sheet = read_cases("out/cases.csv")
    first, _, failed = map(open_lesion, sheet.cases)
    np.testing.assert_array_equal([first.mask.array, first.masks["mask_reference"].array], [ball[::-1], half[::-1]])
    assert "mask" not in failed.masks
    assert (first.series().times_s, sheet.extra["grade"].tolist()) == ((-60, 90, 400), ["2"] * 3)
    with pytest.raises(bctk.BctError, match="already exists"):
        bctk.segment("ftv", out="out", jobs=1)
    with pytest.raises(bctk.BctError, match="would be replaced"):
        bctk.segment("ftv", "out/cases.csv", out="out", overwrite=True, jobs=1)
    with pytest.raises(bctk.BctError, match=r"No case could be segmented.*no line"):
        bctk.segment("line-grow", out="none", jobs=1)
    assert not (tmp_path / "none").exists()


def test_both_real_exams_from_dicom_to_features(repo, data, tmp_path):
    exams = unpack_exams(data, tmp_path / "exams")
    sheet = bctk.scan(exams, boxes=data / "duke/Annotation_Boxes.xlsx", jobs=1)
    assert [(one["series"], one["phases"]) for one in sheet.attrs["exams"]] == [("2 4 7 12 17", 5), ("2", 3)]
    assert sheet["box"][0] == "89 46 5 123 81 22"
    assert "mask" not in sheet
    ser_map = str(exams / "UCSF-BR-06/image_dce_ser")
    sheet.loc[1, ["box", "mask", "label"]] = ["40 72 9 147 195 50", ser_map, "all"]
    assert "failed" not in bctk.check(sheet, jobs=1)["status"].tolist()
    assert bctk.segment("ftv", sheet, out="ftv", jobs=1)["voxels"][1] == pytest.approx(41_105, rel=0.005)
    grown = bctk.segment("otsu-grow", sheet, out="otsu", jobs=1)
    assert grown["dice"][1] >= 0.85
    bctk.extract("kinetics", "otsu/cases.csv", out="kinetics.csv", jobs=1)
    assert pd.read_csv("kinetics.csv")["patient_id"].tolist() == ["Breast_MRI_153", "UCSF-BR-06"]
