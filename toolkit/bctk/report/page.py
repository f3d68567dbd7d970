"""A report as parts that hold text, figures and tables, and the folder that it is written to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bctk.plugin.contracts import Section
from bctk.readers.tables import write_table
from bctk.report.html import data_url, picture, render
from bctk.report.wording import cells

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_COLUMNS = 14
_WIDE_INCHES = 6.5


@dataclass(frozen=True)
class Picture:
    """A figure, whose title also names its file."""

    title: str
    figure: "Figure"
    note: str = ""


@dataclass(frozen=True)
class Table:
    """`data` is saved whole. The page has the first rows of `shown`, or of `data` if there is none."""

    title: str
    data: pd.DataFrame
    note: str = ""
    shown: pd.DataFrame | None = None
    most_rows: int = 20
    """Zero for a table that is only saved."""


@dataclass(frozen=True)
class Part:
    """What stands under one heading, in this order."""

    title: str
    paragraphs: Sequence[str] = ()
    pictures: Sequence[Picture] = ()
    tables: Sequence[Table] = ()
    commands: Sequence[str] = ()

    @classmethod
    def of(cls, section: Section) -> "Part":
        return cls(
            section.title,
            section.text.split("\n\n") if section.text else (),
            [Picture(title, figure) for title, figure in section.figures.items()],
            [Table(title, table) for title, table in section.tables.items()],
        )


def write_page(path: Path, title: str, parts: Sequence[Part], *, files: bool = True, **heading: Any) -> None:
    """Write the page and, with `files`, its `figures/*.svg` and `tables/*.csv` beside it.

    `heading` may give a `subtitle`, whether the data are `simulated`, and `cards` of (name, value, remark).
    """
    taken: set[str] = set()

    def free_file(kind: str, title: str, suffix: str) -> str:
        stem = "-".join(re.findall("[a-z0-9]+", title.lower()))[:60].strip("-") or kind
        name, number = f"{kind}/{stem}.{suffix}", 1
        while name in taken:
            number += 1
            name = f"{kind}/{stem}-{number}.{suffix}"
        taken.add(name)
        (path.parent / kind).mkdir(exist_ok=True)
        return name

    def shown_picture(item: Picture) -> dict[str, Any]:
        svg = picture(item.figure)
        if files:
            (path.parent / free_file("figures", item.title, "svg")).write_bytes(svg)
        wide = item.figure.get_figwidth() > _WIDE_INCHES
        return {"title": item.title, "note": item.note, "src": data_url(svg, "image/svg+xml"), "wide": wide}

    def shown_table(item: Table) -> dict[str, Any]:
        data, file = _flat(item.data), ""
        if files:
            write_table(data, path.parent / (file := free_file("tables", item.title, "csv")))
        whole = data if item.shown is None else item.shown
        # A table a little over the cap is better whole.
        n_rows = item.most_rows if len(whole) > 1.5 * item.most_rows else len(whole)
        top = whole.iloc[:n_rows, :_MOST_COLUMNS] if files else whole
        sizes = zip(top.shape, (len(data), whole.shape[1]), ("rows", "columns"), strict=True)
        cut = " and ".join(f"{kept} of {size:,} {unit}" for kept, size, unit in sizes if kept < size)
        return {
            "title": item.title,
            "note": item.note,
            "file": file,
            "cut": cut,
            "columns": cells(top),
            "hidden": not item.most_rows,
        }

    path.parent.mkdir(parents=True, exist_ok=True)
    shown = [
        vars(part) | {"pictures": [*map(shown_picture, part.pictures)], "tables": [*map(shown_table, part.tables)]}
        for part in parts
    ]
    heading = {"subtitle": "", "simulated": False, "cards": ()} | heading
    path.write_text(render("report.html", title=title, parts=shown, **heading), encoding="utf-8")


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    """An index that says something becomes a column."""
    counts_rows = table.index.name is None and pd.api.types.is_integer_dtype(table.index)
    return table.reset_index(drop=counts_rows, allow_duplicates=True).rename(columns=str)
