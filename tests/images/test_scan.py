import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import bctk
from bctk.cli.scan import scan
from bctk.readers.cases import open_lesion, read_cases
from tests.images import build
from tests.images.build import blob, one_series, slices, voxels, write

CLOCKS = ["101000", "101200", "101330"]
DUKE = {"Start Row": 4, "End Row": 9, "Start Column": 6, "End Column": 16}


def exam(**tags):
    """Every series of an exam, by the name of its folder."""
    diffusion = [{"DiffusionBValue": b} for b in (0, 800)]
    described = {
        "t2": (4, {"SeriesDescription": "Ax fat sat", "RepetitionTime": 4000, "EchoTime": 90}),
        "adc": (5, {"ImageType": ["DERIVED", "PRIMARY", "DIFFUSION", "ADC"]}),
        "plain_t1": (6, {"SeriesDescription": "T1 no fat sat", "FlipAngle": 20}),
        "sub": (7, {"SeriesDescription": "dyn_SUB Jane Doe", "AcquisitionTime": CLOCKS[1]}),
        "scout": (8, {"SeriesDescription": "localizer"}),
    }
    return {
        **{f"dyn_{'zxy'[n]}": slices(voxels(n), 20 - n, AcquisitionTime=CLOCKS[n], **tags) for n in range(3)},
        **{name: slices(voxels(number), number, **own | tags) for name, (number, own) in described.items()},
        "dwi": one_series([voxels(10), voxels(11)], diffusion, number=9, **tags),
        "seg": [build.seg({"Breast": blob() | 1, "Fibroglandular": 1 - blob(), "Tumor": blob()}, **tags)],
    }


def run(*arguments):
    return CliRunner().invoke(scan, [*map(str, arguments), "--jobs", "1"], catch_exceptions=False)


@pytest.mark.parametrize("layout", ["by series", "flat", "dealt out"])
def test_an_exam_is_placed_whatever_its_folders(repo, tmp_path, layout):
    for name, files in exam().items():
        for part in range(2):
            folder = {"by series": name, "flat": "", "dealt out": str(part)}[layout]
            write(files[part::2], tmp_path / "dicom" / folder)
    (tmp_path / "dicom" / "README").write_text("hello")
    table = bctk.scan("dicom", "sheets/cases.csv", jobs=1)
    (case,) = read_cases("sheets/cases.csv").cases
    lesion = open_lesion(case)
    assert case.name == "P1 2020-03-14"
    for column, seeds in {"image": [0, 1, 2], "t2": [4], "adc": [5], "dwi": [10, 11]}.items():
        np.testing.assert_array_equal([one.array for one in lesion.series(column).phases], list(map(voxels, seeds)))
    np.testing.assert_array_equal([lesion.mask.array, lesion.masks["mask_gland"].array], [blob(), 1 - blob()])
    assert sorted(one["series"] for one in table.attrs["unplaced"]) == ["6", "7", "8"]
    np.testing.assert_array_equal(open_lesion(read_cases(table).cases[0]).mask.array, blob())


def test_no_identifying_tag_reaches_a_file(repo, tmp_path):
    for name, files in exam().items():
        write(files, tmp_path / "dicom" / name)
    assert run("dicom").exit_code == 0
    table = bctk.check(out="check.html", jobs=1)
    written = (tmp_path / "cases.csv").read_text() + (tmp_path / "check.html").read_text() + table.to_csv()
    assert "P1" in written
    assert not [word for word in ("Doe^", "Jane Doe", "19570623", "ACC4471", build.STUDY) if word in written]
    with pytest.raises(bctk.BctError, match="already exists"):
        run("dicom")


def test_series_that_share_a_number_are_told_apart(repo, tmp_path):
    later = {"StudyInstanceUID": "1.2.3", "StudyDate": "20200901"}
    write(slices(voxels(0), PatientID="B") + slices(voxels(1), **later) + slices(voxels(2)), tmp_path / "dicom")
    cases = read_cases(bctk.scan("dicom", jobs=1)).cases
    assert [case.name for case in cases] == ["B 2020-03-14", "P1 2020-03-14", "P1 2020-09-01"]
    np.testing.assert_array_equal([open_lesion(case).image().array for case in cases], [voxels(n) for n in (0, 2, 1)])


def test_ids_from_folders_and_exams_without_dates(repo, tmp_path):
    for name in ("ann", "bea"):
        write(slices(voxels(), PatientID="", StudyDate=""), tmp_path / "dicom" / name / "mri")
    with pytest.raises(bctk.BctError, match="no DICOM exam"):
        bctk.scan("dicom", jobs=1)
    table = bctk.scan("dicom", ids="folder", jobs=1)
    assert table.to_dict("list") == {"patient_id": ["ann", "bea"], "image": ["dicom/ann/mri", "dicom/bea/mri"]}


def test_each_tumour_structure_is_a_lesion(repo, tmp_path):
    names = {
        "BODY": [(0, 0, 9, 0, 9)],
        "GTV_1": [(1, 2, 3, 4, 6)],
        "PTV": [(1, 0, 9, 0, 9)],
        "GTV_2": [(2, 5, 9, 1, 2)],
    }
    write([*slices(voxels()), build.rtstruct(names)], tmp_path / "dicom")
    assert [open_lesion(case).mask.array.sum() for case in read_cases(bctk.scan("dicom", jobs=1)).cases] == [6, 10]


@pytest.mark.parametrize(("name", "placed"), [("Segment_1", True), ("Breast tissue", False)])
def test_anatomy_is_not_taken_for_tumour(repo, tmp_path, name, placed):
    write([*slices(voxels()), build.seg({name: blob()})], tmp_path / "dicom")
    assert ("mask" in bctk.scan("dicom", jobs=1)) == placed


@pytest.mark.parametrize("downwards", [False, True])
def test_dukes_boxes_count_from_one_by_instance_number(repo, tmp_path, downwards):
    bright = np.zeros_like(voxels())
    bright[0:2, 3:9, 5:16] = 500
    write(slices(bright, first=78, downwards=downwards), tmp_path / "dicom")
    first = 82 if downwards else 78
    boxes = pd.DataFrame([{"Patient ID": "P1", **DUKE, "Start Slice": first, "End Slice": first + 1}])
    lesion = open_lesion(read_cases(bctk.scan("dicom", boxes=boxes, jobs=1)).cases[0])
    np.testing.assert_array_equal(lesion.image().array[lesion.box_region], np.full((2, 6, 11), 500))


def test_boxes_that_fit_nowhere_and_gaps_are_problems(repo, tmp_path):
    write(slices(voxels()) + slices(voxels(), StudyInstanceUID="1.2", StudyDate="20210101"), tmp_path / "dicom" / "1")
    write(slices(voxels(), PatientID="P2"), tmp_path / "dicom" / "2")
    write([one for one in slices(voxels(), PatientID="P3") if one.InstanceNumber != 3], tmp_path / "dicom" / "3")
    boxes = pd.DataFrame([{"id": name, **DUKE, "Start Slice": 5, "End Slice": 9} for name in ("P1", "P2")])
    boxes.to_csv("boxes.csv", index=False)
    problems = bctk.scan("dicom", boxes="boxes.csv", jobs=1).attrs["problems"]
    for problem, words in zip(sorted(problems), ["fits 2 exams", "instances 1 to 6", "is missing"], strict=True):
        assert words in problem
    assert run("dicom", "--boxes", "boxes.csv").exit_code == 1
    dated = pd.DataFrame({"id": "P1", "date": "2021-01-01", "box": ["1 1 1 3 3 3", "5 5 1 8 8 2"]})
    assert bctk.scan("dicom", boxes=dated, jobs=1)["box"].tolist() == [None, *dated["box"], None, None]
    with pytest.raises(bctk.BctError, match=r"The table has Q.*files have P1"):
        bctk.scan("dicom", boxes=dated.assign(id="Q"), jobs=1)


@pytest.mark.parametrize(("cell", "words"), [(None, "no number for End Row"), ("about 9", "about 9 for End Row")])
def test_a_faulty_cell_of_a_box_is_named_by_its_header(tmp_path, cell, words):
    boxes = pd.DataFrame({"id": ["P1", "P2"], **DUKE, "End Row": ["9", cell], "Start Slice": 1, "End Slice": 2})
    with pytest.raises(bctk.BctError, match=f"Row 2 .* {words}"):
        bctk.scan(tmp_path, boxes=boxes, jobs=1)


@pytest.mark.parametrize(
    ("kept", "columns"),
    [
        (["t2", "dwi"], {"image": "t2", "image_dwi": "dwi"}),
        (["dwi", "adc"], {"image": "dwi", "image_adc": "adc"}),
        (["adc"], {"image": "adc", "image_adc": "adc"}),
    ],
)
def test_a_study_without_t1_series_still_gets_a_sheet(repo, tmp_path, kept, columns):
    for name in kept:
        write(exam()[name], tmp_path / "dicom" / name)
    (row,) = bctk.scan("dicom", jobs=1).filter(like="image").to_dict("records")
    assert row == {column: f"dicom/{name}" for column, name in columns.items()}
