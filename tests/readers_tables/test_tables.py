import gzip
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from bctk.errors import BctError
from bctk.readers import delimited, table_limits
from bctk.readers.cbioportal import MAX_ARCHIVE_MEMBERS
from bctk.readers.tables import read_table, to_numbers, write_table

CLEAN = "id,age,size,er\n001,50,1.5,Positive\n002,,1234.25,Negative\n1e5,45,0.5,\n"
CELLS = [["001", "50", "1.5", "Positive"], ["002", None, "1234.25", "Negative"], ["1e5", "45", "0.5", None]]
HEADER, BODY = CLEAN.split("\n", 1)
TABBED = CLEAN.replace(",", "\t")
SPELLINGS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "tabs with decimal commas": TABBED.replace(".", ","),
    "spaces and quotes": "\n".join(", ".join(f'"{c}"' for c in line.split(",")) for line in CLEAN.splitlines()),
    "title": "Cohort 2024,,,\n,,,\n" + CLEAN,
    "bare title": "Cohort 2024\nExported:,today\n\n" + CLEAN,
    "group headings": "Patient,,Tumour,\n" + CLEAN,
    "repeated group headings": "Patient,Patient,Tumour,Tumour\n" + CLEAN,
    "cBioPortal": "#Id\tAge\tSize\tER\n#a\tb\tc\td\n#STRING\tNUMBER\tNUMBER\tSTRING\n#1\t1\t1\t1\n" + TABBED,
    "header behind #": "#" + TABBED,
    "GDC": f"{HEADER}\nbarcode,years,cm,er_ihc\nCDE_ID:1,CDE_ID:,CDE_ID:3,CDE_ID:4\n{BODY}",
    "units": f"{HEADER}\n,years,cm,\n{BODY}",
    "dashes for units": f"{HEADER}\n,-,-,\n{BODY}",
    "empty rows": CLEAN.replace("\n002", "\n\n,,,\n  \n002") + "\n\n",
    "empty last column": CLEAN.replace("\n", ",\n"),
    "trimmed rows": CLEAN.replace("0.5,", "0.5"),
    "totals": CLEAN + "Total,95,1236.25,\n",
    "header repeated": CLEAN.replace("\n002", f"\n{HEADER}\n002"),
    "Excel's hint": "sep=,\n" + CLEAN,
    "missing markers": CLEAN.replace("002,", "002,[Not Evaluated]").replace("0.5,", "0.5, not available "),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_table_reads_the_same_however_it_was_saved(saved, spelling):
    table = read_table(saved(SPELLINGS[spelling], "table.txt"))
    assert list(table.columns) == ["id", "age", "size", "er"]
    assert table.to_numpy().tolist() == CELLS


@pytest.mark.parametrize("spelling", ["clean", "empty rows", "trimmed rows"])
def test_small_blocks_change_nothing(saved, monkeypatch, spelling):
    text = SPELLINGS[spelling] + "".join(f'p{n},1,2,"two\nlines"\n' for n in range(40))
    whole = read_table(saved(text))
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 90)
    pd.testing.assert_frame_equal(read_table(saved(text)), whole)


def test_the_index_is_the_row_that_a_spreadsheet_shows(saved):
    assert read_table(saved("Title\n\n" + SPELLINGS["empty rows"])).index.tolist() == [4, 8, 9]


def test_gzip_parquet_and_frames(tmp_path):
    (tmp_path / "t.CSV.GZ").write_bytes(gzip.compress(CLEAN.encode()))
    frame = pd.DataFrame(CELLS, columns=HEADER.split(",")).astype({"age": float, "size": float}).set_index("id")
    frame.to_parquet(tmp_path / "t.parquet")
    for source in (tmp_path / "t.CSV.GZ", tmp_path / "t.parquet", frame):
        assert read_table(source).to_numpy().tolist() == CELLS


def test_a_workbook_with_three_header_rows_and_other_sheets(tmp_path):
    book = openpyxl.Workbook()
    book.active.title = "Legend"
    book.active.append(["code", "meaning"])
    book.active.append([0, "no"])
    sheet = book.create_sheet("Data")
    sheet.append(["Patient", "Mammogram", None, "Ultrasound", "Pathology", None, None, None])
    sheet.append(["ID", "Shape", "Age", "Shape", "Grade", None, "ER", "PR"])
    sheet.append([None, "{0=oval}", None, "{0=oval}", "Tubule", "Nuclear {1-3}", "{0=neg}", None])
    sheet.append([100899.0, 0, 50, 1, 2, 3, 1, 0])
    sheet.append([12345678901234, 1, 61, 0, 1, 2, 0, 1])
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx")
    assert list(table) == ["ID", "Mammogram Shape", "Age", "Ultrasound Shape", "Tubule", "Nuclear", "ER", "PR"]
    assert table["ID"].tolist() == ["100899", "12345678901234"]
    assert list(read_table(tmp_path / "t.xlsx", sheet="legend")) == ["code", "meaning"]
    with pytest.raises(BctError, match="Did you mean 'Data'"):
        read_table(tmp_path / "t.xlsx", sheet="Date")


@pytest.mark.parametrize(
    ("text", "first_row"),
    [
        ("id,age,size\np1,>89,<1\np2,50,2\n", ["p1", ">89", "<1"]),
        ("id,a,b\np1,x,y\np2,50,2\np3,51,3\n", ["p1", "x", "y"]),
        ("id,note\n#12,x\n#13,y\n", ["#12", "x"]),
        ("id,er,,pr\nfirst,pos,x,neg\nsecond,neg,y,neg\n", ["first", "pos", "x", "neg"]),
        ("id,image\na,1.nii;2.nii;3.nii\nb,1.nii;2.nii;3.nii\n", ["a", "1.nii;2.nii;3.nii"]),
        ('id,b_values\na,"0,800"\n', ["a", "0,800"]),
        ("gene,1,2,3\nESR1,0.5,1,2\nPGR,3,4,5\n", ["ESR1", "0.5", "1", "2"]),
    ],
)
def test_a_row_of_data_is_never_taken_for_a_heading(saved, text, first_row):
    assert read_table(saved(text)).iloc[0].tolist() == first_row


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (CLEAN + "p4,1,2,3,4\n", "row 5: it has 5 cells"),
        (CLEAN + "p4,1", "cut short"),
        (CLEAN + 'p4,"1,2,3\np5,1,2,3\n', "never closed"),
        (CLEAN + 'p4,1,2,"3\np5,1,2,3\n', "never closed"),
    ],
)
def test_a_broken_file_is_named(saved, text, message):
    with pytest.raises(BctError, match=message):
        read_table(saved(text))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_or_given(saved, encoding):
    path = saved("id,site\np1,Genève\n", encoding=encoding)
    with pytest.raises(BctError, match="not UTF-8"):
        read_table(path)
    assert read_table(path, encoding=encoding)["site"].tolist() == ["Genève"]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1", " 2.5 ", "NA", "-", "NP", "inf", None], [1, 2.5, *[np.nan] * 5]),
        (["1,5", "1.234,5", "1\xa0234,5"], [1.5, 1234.5, 1234.5]),
        (["1,234.5", "1,234", "−3", "+4", "１２"], [1234.5, 1234, -3, 4, 12]),  # noqa: RUF001
        (["1", "two"], None),
        (["-", "-"], None),
        (["1 2 3"], None),
    ],
)
def test_numbers(cells, numbers):
    found = to_numbers(pd.Series(cells))
    assert found is None if numbers is None else np.array_equal(found, numbers, equal_nan=True)


def test_a_comma_that_could_be_either_is_not_guessed():
    with pytest.raises(BctError, match="'1,234' could have a decimal comma"):
        to_numbers(pd.Series(["1,234", "12"]))


@pytest.mark.parametrize("suffix", ["csv", "tsv", "csv.gz", "xlsx", "parquet"])
def test_formulas_stay_text_and_come_back(tmp_path, suffix):
    texts = ["=1+1", "+SUM(A1)", "-2+3", "@x", "'=1", 'a,"b"', "-", "two\nlines"]
    frame = pd.DataFrame({"id": texts, "=name": np.linspace(-1, 1, 8) / 3})
    write_table(frame, path := tmp_path / f"t.{suffix}")
    back = read_table(path)
    assert back["id"].tolist() == texts
    np.testing.assert_allclose(to_numbers(back["=name"]), frame["=name"], rtol=1e-15)
    if suffix == "xlsx":
        assert {cell.data_type for row in openpyxl.load_workbook(path).active for cell in row} == {"s", "n"}
    elif suffix == "csv":
        assert pd.read_csv(path)["id"].tolist()[:4] == ["'=1+1", "'+SUM(A1)", "'-2+3", "'@x"]


@given(st.lists(st.text("ab=+'\",;\t\n é1", min_size=1).map(lambda text: f"{text.strip()}z"), min_size=1, max_size=6))
def test_any_text_survives_a_round_trip(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("round") / "t.csv"
    write_table(pd.DataFrame({"number": np.arange(len(texts)), "text": texts, "other": 1.5}), path)
    assert read_table(path)["text"].tolist() == texts


def test_unknown_output_format(tmp_path):
    with pytest.raises(BctError, match=r"End it in \.csv"):
        write_table(pd.DataFrame({"a": [1]}), tmp_path / "t.json")


@pytest.mark.parametrize("unit", ["rows", "cells"])
def test_too_many_rows_or_cells(saved, monkeypatch, unit):
    monkeypatch.setattr(table_limits, f"MAX_{unit.upper()}", 3)
    with pytest.raises(BctError, match=f"more than 3 {unit}"):
        read_table(saved(CLEAN))


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_oversized_files_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    (tmp_path / "packed.csv.gz").write_bytes(gzip.compress(b"a,b\n") + gzip.compress(b"1,2\n" * 2_000_000) * 2000)
    (tmp_path / "line.csv.gz").write_bytes(gzip.compress(b"a" * 8_000_000) * 2000)
    (tmp_path / "wide.csv").write_text(",".join(f"c{n}" for n in range(300_000)) + "\n")
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "id", "stray"
    book.save(tmp_path / "far.xlsx")
    with zipfile.ZipFile(tmp_path / "packed.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(table_limits.MAX_WORKBOOK_BYTES // 30))
    parquet.write_table(pa.table({"id": pa.nulls(table_limits.MAX_ROWS + 1)}), tmp_path / "long.parquet")
    with zipfile.ZipFile(tmp_path / "files.zip", "w") as archive:
        for number in range(MAX_ARCHIVE_MEMBERS + 1):
            archive.writestr(str(number), b"")
    script = """
import resource, sys
from pathlib import Path
from bctk.errors import BctError
from bctk.readers.cbioportal import open_study
from bctk.readers.tables import read_table
resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for path in sys.argv[1:]:
    try:
        open_study(Path(path)).__enter__() if path.endswith(".zip") else read_table(path)
    except BctError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", script, *tmp_path.iterdir()], capture_output=True, text=True)
    assert done.stdout.count("which is the limit") == 7, done.stdout + done.stderr


@pytest.mark.parametrize("odd_row", ["", 'Q,"two\nlines"\n', "\n", "short\n"])
def test_a_long_file_reads_the_same_on_one_thread_and_on_several(tmp_path, odd_row):
    rows = [f"P{number},{number / 7}\n" for number in range(6000)]
    (path := tmp_path / "long.csv").write_text("".join(["id,x\n", *rows[:4000], odd_row, *rows[4000:]]))
    usual, tables = pa.cpu_count(), []
    for threads in (1, 4):
        pa.set_cpu_count(threads)
        tables.append(read_table(path))
    pa.set_cpu_count(usual)
    assert tables[0].index[-1] == 6001 + bool(odd_row)
    pd.testing.assert_frame_equal(*tables)
