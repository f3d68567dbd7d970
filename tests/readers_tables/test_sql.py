import numpy as np
import pandas as pd
import pytest

from bctk.errors import BctError
from bctk.readers.columns import Column
from bctk.readers.sql import columns_in, evaluate

FRAME = pd.DataFrame(
    {
        "chemo": [0.0, 1.0, np.nan],
        "clinical:er status": ["Positive", "Negative", None],
        "v@2:t.dmfs": [10.0, 20.0, 30.0],
        "Side": ["L", "R", "it's"],
        "side": ["1", "2", "X"],
        "seen": [18000.0, 18335.0, 19000.0],
    },
    index=[7, 8, 9],
)


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("chemo = 'no'", [True, False, None]),
        ("CHEMO in ('YES')", [False, True, None]),
        ("chemo is null or v@2:t.dmfs < 18", [True, False, True]),
        ("\"clinical:er status\" = 'pos'", [True, False, None]),
        ('clinical:"ER status" <> 1', [False, True, None]),
        ("\"clinical:er status\" like 'neg%'", [False, True, None]),
        ("Side = 'it''s' or side in (1)", [True, False, True]),
        ("seen between '2020-01-01' and '2020-03-14'", [False, True, False]),
        ("case when seen::int > 18000 then 'a:b' end", [None, "a:b", "a:b"]),
        ("round(v@2:t.dmfs / 4) + 0.5", [3.5, 5.5, 8.5]),
        ("true", [True, True, True]),
    ],
)
def test_expressions(expression, result):
    found = evaluate(expression, FRAME)
    assert found.index.equals(FRAME.index)
    assert [None if pd.isna(value) else value for value in found] == result


def test_columns_are_listed_once():
    assert columns_in("a > 1 and \"b c\" = 'd:e' or v:x + a = 2") == ["a", "b c", "v:x"]


def test_a_status_answers_to_its_declared_event():
    columns = {"chemo": Column(event="Living")}
    assert evaluate("chemo = 'living'", FRAME, columns).tolist()[:2] == [False, True]
    assert evaluate("chemo = 'dead'", FRAME, columns).tolist()[:2] == [True, False]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("Side = 'left'", "Its levels are 'L', 'R'"),
        ("chemo = 'maybe'", "levels are 0 and 1"),
        ("seen = 'no'", "holds numbers"),
        ("chemmo = 1", "Did you mean 'chemo'"),
        ("er status = 1", "double quotes"),
        ("seen > avg(seen)", "avg"),
        ("rank() over (order by seen)", "one row"),
        ("seen > (select 1)", "subquery"),
        ("random() < 0.5", "random"),
        ("unnest([1, 2])", "unnest"),
        ("read_text('table.csv')", "read_text"),
        ("1 from 'table.csv'", "one SQL expression"),
        ("1; select 2", "one SQL expression"),
        ("1 union select 2", "one SQL expression"),
        ("Side + 1", "Cannot work out"),
    ],
)
def test_refusals(expression, message):
    with pytest.raises(BctError, match=message):
        evaluate(expression, FRAME)
