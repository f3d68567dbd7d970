import json
import pickle

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bctk.errors import BctError
from bctk.readers.case import Case, Source
from bctk.readers.cases import named_sheet, open_lesion, read_cases
from bctk.readers.tables import write_table
from tests.images.build import lesion_of, save, voxels

CLEAN = """patient_id,date,image,mask,spacing,box,site
001,2020-03-14,a/pre.nii;a/post.nii,a/mask.nii,0.7 0.7 2,1 2 3 4 5 6,Leeds
002,2020-11-02,b/dce#4,b/mask.nii,0.65,,York
"""
VARIANTS = {
    "semicolons": "Patient ID;Date;Image;MASK;Spacing;Box;site\r\n"
    '001;14.03.2020;"a/pre.nii;a/post.nii";a/mask.nii;0,7 0,7 2;1,2,3,4,5,6;Leeds\r\n'
    "002;02.11.2020;b/dce#4;b/mask.nii;0,65;;York\r\n;;;;;;\r\n",
    "windows": "\ufeffID,date,image,mask,spacing,box,site\n"
    '001,3/14/2020,a\\pre.nii; a\\post.nii,.\\a\\mask.nii,0.7x0.7x2 mm,"[4, 5, 6, 1, 2, 3]",Leeds\n\n'
    "002,11/2/2020,b\\dce#4, b\\mask.nii ,0.65mm,NA,York\n",
    "title": "Our cohort\n\n" + CLEAN,
    "repeated row": CLEAN + CLEAN.splitlines()[1],
}


def sheet_of(folder, text, name="cases.csv"):
    (folder / name).write_bytes(text.encode())
    return read_cases(folder / name)


def test_a_clean_sheet(tmp_path):
    sheet = sheet_of(tmp_path, CLEAN)
    first, second = sheet.cases
    assert (sheet.time_axis, sheet.by_lesion, sheet.extra.to_dict("list")) == (
        "date",
        False,
        {"site": ["Leeds", "York"]},
    )
    assert (first.name, first.time, first.box) == ("001 2020-03-14", 18335, (1, 2, 3, 4, 5, 6))
    assert first.files() == {
        "image": [tmp_path / "a/pre.nii", tmp_path / "a/post.nii"],
        "mask": [tmp_path / "a/mask.nii"],
    }
    assert json.loads(json.dumps(second.settings())) == {"series": {"image": ["4"]}, "spacing": [0.65]}
    assert pickle.loads(pickle.dumps(first)) == first


@pytest.mark.parametrize("variant", VARIANTS)
def test_sheets_as_people_save_them(tmp_path, variant):
    assert sheet_of(tmp_path, VARIANTS[variant]).cases == sheet_of(tmp_path, CLEAN).cases


def test_a_pyradiomics_batch_file_with_two_lesions_on_one_image(tmp_path):
    sheet = sheet_of(tmp_path, "ID,Image,Mask,Label\na,i.nii,m.nii,1\na,i.nii,m.nii,2\nb,j.nii,n.nii,\n")
    assert [(case.name, case.labels) for case in sheet.cases] == [
        ("a lesion 1", {"mask": "1"}),
        ("a lesion 2", {"mask": "2"}),
        ("b lesion 1", {}),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,image\na,1.nii\nb,2.nii\na,3.nii\n", "Rows 2, 4 .* patient a"),
        ("id,image,site\na,1.nii,x\n,2.nii,y\n", "no patient id in row 3"),
        ("name,image\na,1.nii\n", "`patient_id` column. Its columns: name, image"),
        ("id,mask\na,1.nii\n", "`image` column"),
        ("id,image,date\na,1.nii,2020-01-01\nb,2.nii,\n", "row 3.* blank"),
        ("id,image,date\na,1.nii,03/04/2020\n", "day or the month first"),
    ],
)
def test_wrong_keys_fail_the_sheet(tmp_path, text, message):
    with pytest.raises(BctError, match=message):
        sheet_of(tmp_path, text)


@pytest.mark.parametrize(
    "cells", [{"box": "1 2 3"}, {"spacing": "0"}, {"spacing": "fine"}, {"line": "1 2 3 4 5 1e999"}, {"image": None}]
)
def test_a_wrong_cell_fails_its_case_only(cells):
    bad, good = read_cases(pd.DataFrame([{"id": "a", "image": "a.nii"} | cells, {"id": "b", "image": "b.nii"}])).cases
    with pytest.raises(BctError, match=f"`{next(iter(cells))}`"):
        open_lesion(bad)
    assert good.problem is None


def test_only_columns_of_files_are_sequences(tmp_path):
    sheet = sheet_of(tmp_path, "id,image,Image T2,image_quality\na,a.nii,t2.nii,good\nb,b.nii,,fair/poor\n")
    assert [(list(case.sources), case.lacks) for case in sheet.cases] == [
        (["image", "image_t2"], ()),
        (["image"], ("image_t2",)),
    ]
    assert list(sheet.extra) == ["image_quality"]


@pytest.mark.parametrize(("name", "voxel_file"), [("a.mhd", "a.raw"), ("a.nhdr", "a.raw"), ("a.hdr", "a.img")])
def test_a_detached_voxel_file_is_among_the_cases_files(tmp_path, name, voxel_file):
    save(voxels(), tmp_path / name)
    assert sheet_of(tmp_path, f"id,image\na,{name}\n").cases[0].files()["image"] == [
        tmp_path / name,
        tmp_path / voxel_file,
    ]


def test_t10_is_seconds_from_a_value_or_a_map(tmp_path):
    image = save(voxels(), tmp_path / "a.nii")
    assert [lesion_of(image=image, t10=cell).t10_s for cell in ("1.4", "1400", "1,4 s", "1.4E+00")] == pytest.approx(
        [1.4] * 4
    )
    assert lesion_of(image=image, t10=image).t10_s.array == pytest.approx(voxels() / 1000)


NUMBERS = st.integers(-(10**6), 10**6).map(lambda number: number / 1000)


@given(
    times=st.lists(NUMBERS, min_size=1, max_size=5).map(tuple),
    line=st.tuples(*[NUMBERS] * 6),
    name=st.sampled_from(["a b.nii", "=cmd.nii", "é,ü.nii", "-1.nii", "x#y.nii"]),
    suffix=st.sampled_from([".csv", ".tsv", ".xlsx"]),
    axis=st.sampled_from(["date", "visit", "days"]),
)
def test_a_written_sheet_reads_back(tmp_path_factory, times, line, name, suffix, axis):
    folder = tmp_path_factory.mktemp("sheet")
    sources = {
        "image": (Source(folder / name), Source(folder / "dicom", "4b")),
        "mask_gland": (Source(folder / "g.dcm"),),
    }
    case = Case("007", "left", 3, sources=sources, labels={"mask_gland": "1+2"}, line=line, phase_times=times)
    sheet = named_sheet([case], axis, pd.DataFrame({"site": ["x"]}))
    write_table(sheet.to_frame(folder), folder / f"cases{suffix}")
    read = read_cases(folder / f"cases{suffix}")
    assert (read.cases, read.time_axis) == (sheet.cases, axis)


def test_the_ultrasound_sheet(data):
    sheet = read_cases(data / "ultrasound/cases.csv")
    assert (len(sheet.cases), (sheet.extra["diagnosis"] == "malignant").sum()) == (252, 98)
    for case in sheet.cases[:12]:
        lesion = open_lesion(case)
        assert 0 < lesion.mask.array.mean() < 0.5
        assert lesion.image().array.shape == lesion.mask.array.shape


@pytest.mark.parametrize("column", ["image_dwi", "image_diffusion"])
def test_b_values_belong_to_the_diffusion_column_even_where_it_is_blank(tmp_path, column):
    two = ";".join(str(save(voxels(n), tmp_path / f"{n}.nii")) for n in range(2))
    sheet = pd.DataFrame({"id": ["a", "b"], "image": two, column: [two, None], "b_values": "800 0"})
    has, lacks = map(open_lesion, read_cases(sheet).cases)
    assert has.series(column).b_values == (0, 800)
    assert has.series().b_values is lacks.series().b_values is None
