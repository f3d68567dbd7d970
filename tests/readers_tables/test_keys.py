import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bctk.errors import BctError
from bctk.readers.ids import is_normal_tissue, normalise_ids
from bctk.readers.patterns import match_columns
from bctk.readers.times import format_times, parse_times


def test_ids_are_kept_as_meant():
    written = ["001", "1e5", "100899.0", 100899.0, 7, " a.0 ", "1e+05", "1.10", None]
    meant = ["001", "1e5", "100899", "100899", "7", "a.0", "100000", "1.10", None]
    assert normalise_ids(pd.Series(written)).tolist() == meant
    assert normalise_ids(pd.Series([123456789012.0, np.nan])).tolist() == ["123456789012", None]


def test_barcodes_become_patients_and_tell_normal_tissue():
    barcodes = pd.Series(["TCGA-A7-A0CE", "tcga.a7.a0ce.11", "TCGA-A7-A0CE-01A-11D-A41F-09", "TCGA_A7_A0CE_10A"])
    assert set(normalise_ids(barcodes)) == {"TCGA-A7-A0CE"}
    assert is_normal_tissue(barcodes).tolist() == [False, True, False, True]
    assert normalise_ids(pd.Series(["P-0000004-T01-IM3"])).tolist() == ["P-0000004"]


@pytest.mark.parametrize(
    ("written", "id_format"), [("5", "MB-{:04d}"), ("5.0", "MB-%04d"), ("MB.0005", "MB-{:04}"), ("0005", "MB-{}")]
)
def test_id_formats(written, id_format):
    assert normalise_ids(pd.Series([written]), id_format).tolist() == ["MB-0005"]


@pytest.mark.parametrize(
    ("written", "id_format", "message"),
    [("1.23457E+11", None, "rounded"), ("5", "MB", "needs one"), ("a1b2", "{:03d}", "hold one number")],
)
def test_bad_ids(written, id_format, message):
    with pytest.raises(BctError, match=message):
        normalise_ids(pd.Series([written]), id_format)


@pytest.mark.parametrize(
    "dates",
    [
        ["2020-03-14", "2020-4-2"],
        ["14/03/2020", "02/04/2020"],
        ["3/14/20", "4/2/20"],
        ["14.03.2020", "2020-04-02"],
        ["2020/03/14", "2020/04/02 00:00"],
        ["14 Mar 2020", "April 2, 2020"],
        ["14-Mar-20", "02-Apr-20"],
        ["20200314", "20200402"],
        ["43904", "43923"],
        pd.to_datetime(["2020-03-14", "2020-04-02"]),
    ],
)
def test_spellings_of_a_date(dates):
    days, axis = parse_times(pd.Series(dates, name="date"))
    assert (days.tolist(), axis) == ([18335, 18354], "date")


def test_an_unsettled_date_asks_for_its_format():
    dates = pd.Series(["03/04/2020", "05/04/2020"], index=[2, 3], name="date")
    with pytest.raises(BctError, match=r"row 2: '03/04/2020' could have the day or the month first.*--date-format"):
        parse_times(dates)
    assert format_times(*parse_times(dates, "%d/%m/%Y")).tolist() == ["2020-04-03", "2020-04-05"]


@pytest.mark.parametrize(
    ("name", "written", "times", "axis"),
    [
        ("date", ["T0", "t1", "T0"], [0, 1, 0], "visit"),
        ("time", ["baseline", "Visit 2"], [0, 2], "visit"),
        ("time", ["post-treatment", "Pre"], [2, 0], "visit"),
        ("time", ["1", "2"], [1, 2], "visit"),
        ("visit", ["10", "20"], [10, 20], "visit"),
        ("days", ["1", "2"], [1, 2], "days"),
        ("time", ["-7", "84.5"], [-7, 84.5], "days"),
    ],
)
def test_visits_and_days(name, written, times, axis):
    found = parse_times(pd.Series(written, name=name))
    assert (found[0].tolist(), found[1]) == (times, axis)


@pytest.mark.parametrize(
    "written",
    [["T0", None], ["T0", "V1"], ["2020-01-01", "5"], ["2020-13-01"], ["2020-02-30"], ["13/1/20", "1/13/20"], ["soon"]],
)
def test_bad_times_name_their_row(written):
    with pytest.raises(BctError, match="Column 'when', row"):
        parse_times(pd.Series(written, name="when"))


@given(st.lists(st.integers(-(10**9), 3 * 10**9), min_size=1))
def test_dates_survive_formatting(seconds):
    days = np.array(seconds) / 86_400
    np.testing.assert_allclose(parse_times(pd.Series(format_times(days, "date")))[0], days, atol=1e-7, rtol=0)


NAMES = ["id", "Age", "age", "ER status", "er_pct", "Response, imaging", "Staging [T]", "a..b", "3"]


@pytest.mark.parametrize(
    ("patterns", "found"),
    [
        (["age"], ["age"]),
        (["er_status", "ID"], ["ER status", "id"]),
        (["er*"], ["ER status", "er_pct"]),
        (["id,Response, imaging,er_pct"], ["id", "Response, imaging", "er_pct"]),
        (["*[T]"], ["Staging [T]"]),
        (["age..er_pct"], NAMES[2:5]),
        (["1-2", "2..4"], NAMES[:2] + NAMES[2:4]),
        (["a..b", "3"], ["a..b", "3"]),
        (["Staging [T].."], NAMES[6:]),
    ],
)
def test_column_patterns(patterns, found):
    assert match_columns(patterns, NAMES) == found


def test_an_unknown_column_gets_a_suggestion():
    with pytest.raises(BctError, match=r"No column matches 'er_pcnt'\. Did you mean 'er_pct'"):
        match_columns(["id,er_pcnt"], NAMES)
