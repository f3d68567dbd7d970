"""`bct sheet`."""

from pathlib import Path

import pandas as pd
import pytest

import bctk
from bctk.errors import BctError
from bctk.readers.cases import read_cases


@pytest.fixture
def table(repo):
    Path("scans").mkdir()
    for name in ("case007.png", "case012.png", "a.png"):
        Path("scans", name).touch()
    rows = {"Case No": ["007", "012", "013"], "n": [7, 12, 13], "Outline": ["a", None, "c"], "cm": [0.007, 0.01, 0.02]}
    return pd.DataFrame(rows | {"Name": ["Ann", "Bea", "Cy"], "Result": ["benign", "malignant", "normal"]})


@pytest.mark.parametrize("saving", [{}, {"sep": ";", "decimal": ",", "encoding": "utf-8-sig"}])
def test_columns_templates_and_sql(bct, table, saving):
    table.to_csv("table.csv", index=False, **saving)
    sources = "'patient_id=case no' 'image=case{n:03d}.png' 'mask={Outline}.png' 'spacing=10*cm' diagnosis=Result"
    bct(f"""sheet table.csv {sources} --files scans --where "Result <> 'Normal'" --out sheets/cases.csv""")
    assert Path("sheets/cases.csv").read_text().splitlines() == [
        "patient_id,image,mask,spacing,diagnosis",
        "007,../scans/case007.png,../scans/a.png,0.07,benign",
        "012,../scans/case012.png,,0.1,malignant",
    ]
    assert all(case.sources["image"][0].path.exists() for case in read_cases("sheets/cases.csv").cases)


def test_a_missing_file_is_named_and_its_row_kept(bct, table):
    table.to_csv("scans/table.csv", index=False)
    result = bct("sheet scans/table.csv patient_id=n image=case{n:03d}.png t10=1.4", status=1)
    assert "1 file(s) do not exist" in result.stderr
    assert "case013.png" in result.stderr
    assert pd.read_csv("cases.csv")["t10"].tolist() == [1.4] * 3
    assert "--overwrite" in bct("sheet scans/table.csv patient_id=n image=n", status=2).stderr


@pytest.mark.parametrize(
    ("columns", "where", "message"),
    [
        ({"image": "{Outline}.png"}, None, "12: The `image` cell is blank"),
        ({"image": "{Otline}.png"}, None, "Outline"),
        ({"image": "Otline"}, None, "Outline"),
        ({"image": "Name", "spacing": "-cm"}, None, "above zero"),
        ({"picture": "Name"}, None, "`image` column"),
        ({"image": "Name"}, "n + 1", "not a condition"),
        ({"image": "Name"}, "n > 13", "No row"),
    ],
)
def test_mistakes_are_named(table, columns, where, message):
    with pytest.raises(BctError, match=message):
        bctk.sheet(table, {"patient_id": "n"} | columns, where=where)
