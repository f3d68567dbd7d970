"""Whatever happens to a file, it is read or refused with a message."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bctk.errors import BctError
from bctk.readers.clinical import read_clinical
from bctk.readers.expression import read_expression
from bctk.readers.import_options import TableOptions
from bctk.readers.mutations import read_mutations

FILES = {
    "visits": "id,visit,size,er,pcr,date\na,T0,1.5,pos,Yes,2020-01-14\na,T1,2,pos,,2020-03-14\nb,T0,3,neg,No,",
    "suffixes": "id,subtype,er,her2,x_T0,x_T1\na,1,1,0,1,2\nb,2,0,1,3,4",
    "genes in rows": "gene,entrez,S1,S2\nESR1,2099,1,2.5\nPGR,5241,300,4",
    "genes in columns": "sample,patient,visit,ESR1,PGR\ns1,a,0,1,2\ns2,a,1,3,4",
    "maf": "Hugo_Symbol,Start_Position,Variant_Classification,Tumor_Sample_Barcode\nTP53,1,Missense,s1\nAR,2,RNA,s2",
}
CELLS = ["", "NA", "-", "0", "1e400", '"1,5"', "x y", "é", '"', "#", "id", "Sum", "3/4/20", "TCGA-AA-0001-11", "1,2"]
EDITS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5), st.sampled_from(CELLS), st.booleans()), max_size=3)


@pytest.mark.parametrize("kind", FILES)
@settings(max_examples=40)
@given(edits=EDITS)
def test_no_damage_gives_a_traceback(tmp_path_factory, kind, edits):
    rows = [line.split(",") for line in FILES[kind].splitlines()]
    for row, column, cell, whole_column in edits:
        for changed in rows[1:] if whole_column else [rows[row % len(rows)]]:
            changed[column % len(changed)] = cell
    path = tmp_path_factory.mktemp("damaged") / "file.csv"
    path.write_text("".join(",".join(row) + "\n" for row in rows), encoding="utf-8")
    with suppress(BctError):
        if kind in ("visits", "suffixes"):
            snapshot = read_clinical([path], TableOptions())
        else:
            snapshot = read_mutations(path) if kind == "maf" else read_expression(path)
        assert len(snapshot.keys) == len(snapshot.values) > 0
        assert not snapshot.keys.duplicated().any()
        assert snapshot.keys["patient_id"].notna().all()
