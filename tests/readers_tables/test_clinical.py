import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bctk.errors import BctError
from bctk.readers.clinical import read_clinical
from bctk.readers.import_options import TableOptions

NAN = np.nan


def read(*tables, **options):
    frames = [
        pd.read_csv(io.StringIO(t), dtype=str, keep_default_na=False) if isinstance(t, str) else t for t in tables
    ]
    return read_clinical(frames, TableOptions.checked(**options))


def rows(snapshot):
    whole = pd.concat([snapshot.keys, snapshot.values], axis=1)
    whole = whole.sort_values(list(snapshot.keys), na_position="first").astype(object)
    return whole.where(whole.notna(), None).to_numpy().tolist()


def test_levels_are_merged_and_events_are_zero_and_one():
    table = read(
        "id,er,chemo,rfs,os_status,age,her2\n"
        "a,Positive,Yes,1:Recurred,Dead,50,+\n"
        "b,positive ,NO,0:Not Recurred,alive,[Not Available],-\n"
        "c,Positive,no,NA,Alive,NP,-\n"
    )
    assert rows(table) == [
        ["a", "Positive", 1, 1, 1, 50, "+"],
        ["b", "Positive", 0, 0, 0, None, "-"],
        ["c", "Positive", 0, None, 0, None, "-"],
    ]
    assert [table.columns[name].event for name in ("chemo", "rfs", "os_status")] == ["Yes", "1:Recurred", "Dead"]


def test_a_status_whose_one_means_alive():
    text = "id,overall_survival,death_from_cancer\na,1,Living\nb,0,Died of Disease\nc,0,Died of Other Causes\n"
    table = read(text, columns="overall_survival")
    assert (table.values["overall_survival"].tolist(), table.columns["overall_survival"].event) == ([0, 1, 1], "0")
    table = read(text, event={"overall_survival": 1, "death_from_cancer": "died of disease"})
    assert table.values.to_numpy().tolist() == [[1, 0], [0, 1], [0, 0]]
    with pytest.raises(BctError, match="no value 'gone'"):
        read(text, event={"death_from_cancer": "gone"})


def test_roles_can_be_corrected():
    text = "id,age,x,y2,z,chemo,pcr\na,50,1,2,3,1,0\nb,60,4,5,6,0,1\n"
    table = read(text, outcomes="x", context="age", known="y*", features="chemo", column_modality={"z": "genomic"})
    assert {name: (column.role, column.at_diagnosis) for name, column in table.columns.items()} == {
        "age": ("context", False),
        "x": ("outcome", False),
        "y2": ("feature", True),
        "z": ("feature", False),
        "chemo": ("feature", True),
        "pcr": ("outcome", False),
    }
    assert table.columns["z"].modality == "genomic"
    assert read(text, known="*").columns["pcr"].role == "outcome"
    with pytest.raises(BctError, match="use --features"):
        read(text, known="pcr")


def test_recoding_codes_and_further_missing_values():
    text = "id,stage,race,size\na,IA,1,-999\nb,ib,2,3.5\nc,X,1,>10\n"
    recode = {"stage": "IA=I,IB=I,X=", "size": {">10": 10}}
    table = read(text, recode=recode, categorical="race", missing="-999")
    assert rows(table) == [["a", "I", "1", None], ["b", "I", "2", 3.5], ["c", None, "1", 10]]
    with pytest.raises(BctError, match=r"no level 'IV'.*IA"):
        read(text, recode={"stage": "IV=4"})
    with pytest.raises(BctError, match="'size' holds numbers, but c has '>10'"):
        read(text)


def test_numbers_with_one_unit_are_numbers():
    table = read("id,ki67,size,er_percent\na,45%,12 mm,<10%\nb,0,7.5mm,90-99%\n")
    assert rows(table) == [["a", 45, 12, "<10%"], ["b", 0, 7.5, "90-99%"]]


def test_a_sparse_column_of_remarks_is_context():
    table = read("id,age,size\na,50,1.5\nb,51,2.5\nc,52,3 (1.5)\nd,53,\ne,54,NC\nf,55,\n")
    assert (table.columns["size"].role, table.values["size"][2]) == ("context", "3 (1.5)")


def test_dates_are_days_and_context():
    table = read("id,mri,biopsy date\na,2020-03-14,43904\nb,,43923\n")
    assert rows(table) == [["a", 18335, 18335], ["b", None, 18354]]
    assert all(column.is_date and column.role == "context" for column in table.columns.values())
    with pytest.raises(BctError, match="--date-format"):
        read("id,mri\na,03/04/2020\n")
    assert rows(read("id,mri\na,03/04/2020\n", date_format="%d/%m/%Y")) == [["a", 18355]]


def test_the_id_column_is_found_or_asked_for():
    assert rows(read("uuid,bcr_patient_barcode,patient_id\nu,TCGA-3C-AAAU,AAAU\n"))[0][0] == "TCGA-3C-AAAU"
    assert rows(read(pd.DataFrame({"age": [50]}, index=["p1"]))) == [["p1", 50]]
    assert rows(read("Unnamed: 0,x,Patient.ID\n0,1.5,p1\n")) == [["p1", 1.5]]
    with pytest.raises(BctError, match="Name it with --id"):
        read("age,size\n50,1\n60,2\n")
    with pytest.raises(BctError, match="blank in row 2"):
        read("id,age\na,50\n,60\n")


def test_rows_for_one_key_must_agree():
    assert rows(read("id,age\na,50\nb,60\na,50\n")) == [["a", 50], ["b", 60]]
    with pytest.raises(BctError, match=r"rows 1 and 3 are both for a at one time, but differ in 'size' \('1' and '2'"):
        read("id,visit,size\na,T0,1\na,T1,1\na,T0,2\n")


def test_samples_are_lesions_and_normal_tissue_is_left_out():
    table = read("sample,x\nTCGA-AA-0001-01,1\nTCGA-AA-0001-06,2\nTCGA-AA-0001-11,3\n", all_samples=True)
    assert rows(table) == [["TCGA-AA-0001", "TCGA-AA-0001-01", 1], ["TCGA-AA-0001", "TCGA-AA-0001-06", 2]]
    table = read("patient_id,sample_id,sample_type,x\na,s1,Primary,1\na,s2,Blood Derived Normal,2\n", columns="x")
    assert rows(table) == [["a", 1]]


def test_a_later_biopsy_is_a_time_point_and_not_a_lesion():
    table = read("patient_id,sample_id,timepoint,x\na,s1,pre,1\na,s2,post,2\n", columns="x")
    assert (list(table.keys), rows(table)) == (["patient_id", "time"], [["a", 0, 1], ["a", 2, 2]])


def test_a_lone_later_visit_keeps_its_time():
    table = read("id,visit,x\na,T0,1\nb,T3,2\n")
    assert (table.time_axis, rows(table)) == ("visit", [["a", 0, 1], ["b", 3, 2]])


def test_outcomes_and_facts_of_the_diagnosis_last_but_measurements_do_not():
    table = read("id,day,volume,age,pcr\na,30,,,\na,0,5,50,1\nb,0,6,,\nb,30,4,60,0\n")
    assert table.time_axis == "days"
    assert rows(table) == [["a", 0, 5, 50, 1], ["a", 30, None, 50, 1], ["b", 0, 6, None, None], ["b", 30, 4, 60, 0]]


def test_files_join_by_id_whatever_their_order():
    table = read("id,age\n1,50\n2,60\n", "x,Patient ID,age\n7,3.0,70\n8,2.0,60.0\n")
    assert rows(table) == [["1", 50, None], ["2", 60, 8], ["3", 70, 7]]
    assert rows(read("id,x\na,1\n", "id,x\nb,2\n")) == [["a", 1], ["b", 2]]
    with pytest.raises(BctError, match="disagree on 'age' for 2"):
        read("id,age\n1,50\n2,60\n", "id,age\n2,61\n")
    with pytest.raises(BctError, match=r"look like 5, 6.* like MB-0005"):
        read("id,age\n5,50\n6,60\n", "id,x\nMB-0005,1\n")


def test_files_with_lesions_and_times_join():
    table = read("id,age\na,50\nb,60\n", "id,lesion,x\na,1,1\na,2,2\n", "id,visit,z\na,0,7\na,1,8\n")
    assert [row for row in rows(table) if row[1] != "2"] == [
        ["a", "1", None, 50, 1, None],
        ["a", "1", 0, 50, 1, 7],
        ["a", "1", 1, 50, 1, 8],
        ["b", "b", None, 60, None, None],
    ]


def test_suffixed_visits():
    table = read("id,age,vol_V10,vol_V20,ld_T0,ld_T1,ld_pch_T0_T1,mystery,pcr\na,50,1,2,3,4,5,6,1\n")
    assert rows(table) == [
        ["a", None, 50, None, None, None, None, None, None, 1],
        ["a", 0, 50, 1, None, 3, None, None, None, 1],
        ["a", 1, 50, 1, 2, 3, 4, 5, 6, 1],
    ]
    assert [column.time for column in table.columns.values()] == [None, 0, 1, 0, 1, 1, 1, None]


@pytest.mark.parametrize(
    "names", ["a_V1,a_V2,b_T0,b_T1", "adc_pre,adc_post", "signal_T1,signal_T2", "a_T0,a_T1,b_week6"]
)
def test_unclear_suffixes_are_asked_about(names):
    text = f"id,{names}\na{',1' * len(names.split(','))}\n"
    with pytest.raises(BctError, match="--visits"):
        read(text)
    assert read(text, visits="none").time_axis is None


def test_suffixes_can_be_mapped_but_none_forgotten():
    text = "id,a_V1,a_V2,b_T0,b_T1\na,1,2,3,4\n"
    assert [c.time for c in read(text, visits="V1=0,V2=1,_T0=0,T1=1").columns.values()] == [0, 1, 0, 1]
    with pytest.raises(BctError, match="'b_T1' seems to belong to a visit"):
        read(text, visits="V1=0,V2=1,T0=0")


def test_one_visit_picked_from_several_keeps_its_time():
    assert rows(read("id,a_T0,a_T3\na,1,2\n", columns="*_T3")) == [["a", 3, 2]]
    assert rows(read("id,a_T3,b_T3\na,1,2\n")) == [["a", 3, 1, 2]]
    assert read("id,stage_T1,stage_T2,stage_T3\na,1,0,0\n").time_axis is None
    assert read("id,contrast_tissue_T1,energy_tissue_T1\na,1,2\n").time_axis is None


@given(st.lists(st.integers(0, 9), min_size=3, max_size=3), st.integers(0, 2))
def test_a_visit_never_holds_a_later_value(values, visit):
    frame = pd.DataFrame([["a", *values]], columns=["id", "x_week0", "x_week1", "x_week2"])
    row = rows(read(frame))[visit]
    assert row == ["a", visit, *values[: visit + 1], *[None] * (2 - visit)]


def test_a_derived_label_records_its_sources():
    table = read(
        "id,Oncotype score,age\na,17,50\nb,18,60\nc,,70\n", derive={"low": '"oncotype score" < 18'}, columns="age"
    )
    assert rows(table) == [["a", 50, 1], ["b", 60, 0], ["c", 70, None]]
    assert (table.columns["low"].role, table.columns["low"].sources) == ("outcome", ("Oncotype score", "oncotype"))


def test_oncotype_risk_groups():
    table = read(pd.DataFrame({"id": list("abcde"), "oncotype": [17, 18, 31, 32, NAN]}), derive={"r": "oncotype_risk"})
    assert table.values["r"].tolist() == ["low", "intermediate", "intermediate", "high", None]


def test_the_surrogate_subtype():
    cases = [
        ("pos", "neg", "neg", "", "luminal A"),
        ("", "pos", "Equivocal", "Negative", "luminal A"),
        ("pos", "", "pos", "", "luminal B"),
        ("neg", "neg", "Equivocal", "Positive", "HER2"),
        ("neg", "neg", "neg", "", "triple negative"),
        ("neg", "", "neg", "", None),
        ("pos", "pos", "Equivocal", "", None),
    ]
    frame = pd.DataFrame(
        [case[:4] for case in cases], columns=["ER", "PR", "HER2 IHC", "HER2 FISH"], index=list("abcdefg")
    )
    table = read(frame, derive={"subtype": "surrogate"})
    assert table.values["subtype"].tolist() == [case[4] for case in cases]
    assert {"er", "pr", "hr", "her2", "HER2 FISH"} <= set(table.columns["subtype"].sources)


def test_the_surrogate_reads_scores_and_refuses_unclear_codes():
    table = read("id,HR,HER2\na,1,1\nb,0,3\nc,0,2\nd,0,0\n", derive={"s": "surrogate"})
    assert table.values["s"].tolist() == ["luminal A", "HER2", None, "triple negative"]
    with pytest.raises(BctError, match="e is not plainly positive or negative"):
        read("id,e,p,h\na,1,0,0\nb,2,1,1\n", derive={"s": "surrogate(e,p,h)"})


def test_a_ready_made_surrogate_is_found_out():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(2, size=(60, 2)), columns=["ER", "HER2"]).assign(id=range(60))
    assert "er" in read(frame.assign(subtype=2 * frame["ER"] + frame["HER2"])).columns["subtype"].sources
    assert "her2" in read("id,subtype\na,Luminal A\nb,Triple negative\n").columns["subtype"].sources
    assert read(frame.assign(subtype=rng.choice(["LumA", "Basal"], 60))).columns["subtype"].sources == ()


def test_declared_sources_may_stand_in_another_table():
    column = read("id,group,x\na,1,2\n", sources={"group": "x,Ki67"}).columns["group"]
    assert (column.role, column.sources) == ("outcome", ("x", "Ki67", "ki67"))


def test_modality_follows_the_names():
    table = read("id,age,ER,TMB,x\na,50,1,2,3\n")
    assert [table.modality, *(c.modality for c in table.columns.values())] == [
        "clinical",
        None,
        "pathology",
        "genomic",
        None,
    ]
    table = read("id,glcm_Contrast,sphericity,diameter,x\na,1,2,3,4\n")
    assert (table.modality, {column.modality for column in table.columns.values()}) == ("radiology", {None})
