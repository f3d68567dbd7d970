"""One SQL expression, typed by a user, worked out for each row by itself."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import pandas as pd
import pyarrow as pa

from bctk.errors import BctError, some_of
from bctk.readers.cells import as_text, from_series, is_number, is_numeric
from bctk.readers.columns import Column
from bctk.readers.levels import event_code, level_key, same_level
from bctk.readers.patterns import match_column
from bctk.readers.times import looks_like_date, parse_times

Node = dict[str, Any]

_QUOTED = r'"(?:[^"]|"")*"'
_VIEW_COLUMN = re.compile(rf"""'(?:[^']|'')*'|{_QUOTED}|\b([^\W\d]\w*(?:@\d+)?):(\w+(?:\.\w+)*|{_QUOTED})""")
_ROW_WISE = {"BETWEEN", "CASE", "CAST", "COLLATE", "COLUMN_REF", "COMPARISON", "CONJUNCTION", "CONSTANT"}
_ROW_WISE |= {"FUNCTION", "OPERATOR"}
_EQUALITIES = {"COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_DISTINCT_FROM", "COMPARE_NOT_DISTINCT_FROM"}
_EQUALITIES |= {"COMPARE_IN", "COMPARE_NOT_IN"}
_IGNORING_CASE = {"~~": "~~*", "!~~": "!~~*"}
_SEALED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "memory_limit": "2GB",
    "threads": 1,
}


def columns_in(expression: str) -> list[str]:
    """The columns that the expression names, as it spells them."""
    with _session(expression) as database:
        nodes = _walk(_parse(database, expression))
        return list(dict.fromkeys(_name(node) for node in nodes if node["class"] == "COLUMN_REF"))


def evaluate(expression: str, frame: pd.DataFrame, columns: Mapping[str, Column] | None = None) -> pd.Series:
    """The expression's value in each row: nullable booleans, floats, or text with None.

    A literal that is compared with a column is read as its user means it: `'no'` matches `NO`, and 0 in a
    status. `columns` adds what import recorded, so that a status also answers to its event's own name.
    """
    with _session(expression) as database:
        statement = _parse(database, expression)
        nodes = list(_walk(statement))
        references = [node for node in nodes if node["class"] == "COLUMN_REF"]
        for node in references:
            node["column_names"] = [match_column(_name(node), list(frame.columns))]
        for node in nodes:
            _interpret_literals(node, frame, columns or {})
        # DuckDB ignores case in names, and ours may differ by nothing else.
        aliases = {name: f"c{at}" for at, name in enumerate(dict.fromkeys(map(_name, references)))}
        for node in references:
            node["column_names"] = [aliases[_name(node)]]
        cells = {alias: _typed(frame[name]) for name, alias in aliases.items()}
        database.register("cohort", pa.table(cells or {"rows": pa.nulls(len(frame), pa.int8())}))
        query = database.execute("SELECT json_deserialize_sql(?)", [json.dumps(statement)]).fetchone()[0]
        result = pa.table(database.execute(f"{query} FROM cohort").arrow()).column(0)
    if pa.types.is_boolean(result.type):
        return pd.Series(pd.BooleanDtype().__from_arrow__(result), index=frame.index)
    if is_numeric(result) or pa.types.is_decimal(result.type):
        return pd.Series(result.cast(pa.float64(), safe=False).to_numpy(), index=frame.index, copy=True)
    return pd.Series(as_text(result).to_numpy(), index=frame.index, dtype=object)


@contextmanager
def _session(expression: str) -> Iterator[Any]:
    import duckdb

    try:
        with duckdb.connect(config=_SEALED) as database:
            yield database
    except duckdb.Error as error:
        raise BctError(f"Cannot work out {expression!r}: {str(error).splitlines()[0]}") from None


def _parse(database: Any, expression: str) -> Node:
    def quote(found: re.Match[str]) -> str:
        return f'"{found[1]}:{found[2].removeprefix(chr(34)).removesuffix(chr(34))}"' if found[1] else found[0]

    def serialise(text: str) -> Node:
        tree: Node = json.loads(database.execute("SELECT json_serialize_sql(?)", [f"SELECT {text}"]).fetchone()[0])
        return tree

    tree = serialise(_VIEW_COLUMN.sub(quote, expression))
    if tree["error"]:
        raise BctError(
            f"{expression!r} is not a SQL expression: {tree['error_message']}. "
            """Put "double quotes" around a column name with spaces, and 'single quotes' around a value."""
        )
    selected = tree["statements"][0]["node"].get("select_list", [])
    bare = serialise("1")
    bare["statements"][0]["node"]["select_list"] = selected
    if len(selected) != 1 or selected[0]["alias"] or tree != bare:
        raise BctError(f'{expression!r} must be one SQL expression. Put "double quotes" around a name with spaces.')
    for node in _walk(tree):
        called = node.get("function_name")
        if node["class"] not in _ROW_WISE or (called and not node["is_operator"] and called not in _row_functions()):
            raise BctError(
                f"{expression!r} uses {called or 'a ' + node['class'].lower().replace('_', ' ')}, which is not "
                "a function of one row. A patient's value may depend only on her own columns."
            )
    return tree


@cache
def _row_functions() -> frozenset[str]:
    """DuckDB's functions that give one value from their arguments alone."""
    with _session("the list of functions") as database:
        found = database.execute(
            "SELECT function_name FROM duckdb_functions() WHERE function_type = 'scalar' AND stability = 'CONSISTENT'"
        ).fetchall()
    return frozenset({name for (name,) in found} - {"current_setting", "getenv", "getvariable"} | {"nullif"})


def _walk(tree: object) -> Iterator[Node]:
    if isinstance(tree, dict):
        if "class" in tree:
            yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for child in tree:
            yield from _walk(child)


def _name(reference: Node) -> str:
    return ".".join(reference["column_names"])


def _typed(series: pd.Series) -> Any:
    cells = from_series(series)
    return cells if is_numeric(cells) or pa.types.is_boolean(cells.type) else cells.cast(pa.string())


def _interpret_literals(node: Node, frame: pd.DataFrame, columns: Mapping[str, Column]) -> None:
    if node.get("function_name") in _IGNORING_CASE:
        node["function_name"] = _IGNORING_CASE[node["function_name"]]
    sides = [node[side] for side in ("left", "right", "input", "lower", "upper") if side in node]
    sides += node["children"] if node["type"] in ("COMPARE_IN", "COMPARE_NOT_IN") else []
    named = [_name(side) for side in sides if side["class"] == "COLUMN_REF"]
    if len(named) != 1:
        return
    series = frame[named[0]]
    for literal in (side["value"] for side in sides if side["class"] == "CONSTANT" and not side["value"]["is_null"]):
        kind, text = literal["type"]["id"], str(literal["value"])
        if pd.api.types.is_numeric_dtype(series):
            if kind == "VARCHAR":
                number = _number_meant(text, series, columns.get(named[0], Column()))
                literal.update(type={"id": "DOUBLE", "type_info": None}, value=number)
        elif node["type"] in _EQUALITIES and kind in ("VARCHAR", "INTEGER"):
            literal.update(type={"id": "VARCHAR", "type_info": None}, value=_level_meant(text, series))


def _number_meant(text: str, series: pd.Series, column: Column) -> float:
    if is_number(text) and "," not in text:
        return float(text)
    if looks_like_date(text):
        return float(parse_times(pd.Series([text]))[0][0])
    if series.dropna().isin([0, 1]).all():
        if column.event and same_level(text, column.event):
            return 1.0
        if (code := event_code(text)) is not None:
            # The user may have declared "alive" to be the event.
            inverted = column.event not in (None, "0") and event_code(str(column.event)) == 0
            return float(code != inverted)
        event = f" ({column.event})" if column.event else ""
        raise BctError(f"{series.name} has no level {text!r}. Its levels are 0 and 1{event}.")
    if series.isna().all():
        return 0.0
    raise BctError(f"{series.name} holds numbers, so it cannot be compared with {text!r}.")


def _level_meant(text: str, series: pd.Series) -> str:
    levels = sorted(map(str, series.dropna().unique()))
    if text in levels or not levels:
        return text
    found = [level for level in levels if level_key(level) == level_key(text)]
    found = found or [level for level in levels if same_level(text, level)]
    if not found and level_key(text) in ("0", "1", "yes", "no"):
        found = [level for level in levels if event_code(level) == event_code(text)]
    if len(found) != 1:
        raise BctError(f"{series.name} has no level {text!r}. Its levels are {some_of(map(repr, levels), 20)}.")
    return found[0]
