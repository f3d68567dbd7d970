"""The cells of a case sheet as people type them, and as this package writes them."""

# pathlib raises on too long a name or an unknown user, which a cell may well hold.
# ruff: noqa: PTH110, PTH111

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bctk.errors import BctError
from bctk.readers.case import Case, Source
from bctk.readers.image_files import PICTURES, VOLUMES

_LISTS = ("box", "line", "spacing", "phase_times", "b_values")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")


def parse_row(cells: Mapping[str, str], folder: Path) -> dict[str, Any]:
    """The fields of a `Case`, apart from its keys, from a row's filled cells."""
    if "image" not in cells:
        raise BctError("The `image` cell is blank. Fill it in, or remove the row.")
    fields: dict[str, Any] = {key: parse_numbers(key, cells[key]) for key in _LISTS if key in cells}
    files = [column for column in cells if column.startswith(("image", "mask"))]
    if "t10" in cells and re.fullmatch(r"[-+\d.,]+([eE][-+]?\d+)? ?(m?s)?", cells["t10"]):
        (fields["t10"],) = parse_numbers("t10", cells["t10"])
    elif "t10" in cells:
        files.append("t10")
    labels = {column: cells.get(column.replace("mask", "label", 1)) for column in files if column.startswith("mask")}
    return fields | {
        "sources": {column: _sources(cells[column], folder) for column in files},
        "labels": {column: label for column, label in labels.items() if label},
    }


def has_paths(cells: Iterable[str | None], folder: Path) -> bool:
    """Tells a column such as `image_t2` from one such as `image_quality`, even if its files are missing."""
    return any(
        path.name.lower().endswith((*PICTURES, *VOLUMES, ".dcm"))
        or series
        or os.path.exists(path if path.parent == folder else path.parent)
        for cell in cells
        if cell and not cell.isdigit()
        for path, series in _sources(cell, folder)
    )


def _sources(cell: str, folder: Path) -> tuple[Source, ...]:
    whole = _source(cell, folder)
    if ";" not in cell or os.path.exists(whole.path):
        return (whole,)
    return tuple(_source(part, folder) for part in cell.split(";") if part.strip())


def _source(text: str, folder: Path) -> Source:
    text = text.strip().strip('"')
    path = folder / os.path.expanduser(text)
    if os.path.exists(path):
        return Source(path)
    if "\\" in text:
        return _source(text.replace("\\", "/"), folder)
    if picked := re.fullmatch(r"(.*)#(-?\w+)", text):
        return Source(_source(picked[1], folder).path, picked[2])
    return Source(path)


def parse_numbers(column: str, cell: str) -> tuple[float, ...]:
    """The numbers in a cell of this column, however they are parted."""
    text = re.sub(r"(?<=[\d ])(mm|m?s)\b", "", cell.lower().replace("−", "-"))
    parts = re.sub(r",\s|\s,|[][();|x×]", " ", text).split()
    # A comma is a decimal mark where something else parts the numbers, or where one number is expected.
    lone = column in {"spacing", "t10"} and text.count(",") == 1 and "." not in text
    if column not in {"box", "line"} and "." not in text and (len(parts) > 1 or lone):
        parts = [part.replace(",", ".") for part in parts]
    else:
        parts = " ".join(parts).replace(",", " ").split()
    numbers = tuple(float(part) if _NUMBER.fullmatch(part) else math.nan for part in parts)
    if column in {"box", "line"} and len(numbers) == 4:
        numbers = (*numbers[:2], 0.0, *numbers[2:], 0.0)
    count, least = len(numbers), min(numbers, default=-1)
    fits, wanted = {
        "box": (count == 6, "six voxel indices, x0 y0 z0 x1 y1 z1"),
        "line": (count == 6, "six voxel indices, x0 y0 z0 x1 y1 z1"),
        "spacing": (count <= 3 and least > 0, "one to three sizes above zero in millimetres, such as 0.7 0.7 2"),
        "phase_times": (count > 0, "seconds after injection, such as -60 90 180"),
        "b_values": (least >= 0, "values in s/mm², such as 0 800"),
        "t10": (count == 1 and least > 0, "a time above zero in seconds, or a map's file"),
    }[column]
    if not fits or not all(map(math.isfinite, numbers)):
        raise BctError(f"`{column}` is {cell!r}. Write {wanted}.")
    if column == "box":
        return (*map(min, numbers[:3], numbers[3:]), *map(max, numbers[:3], numbers[3:]))
    return numbers


def format_row(case: Case, folder: Path) -> dict[str, str]:
    """The cells that `parse_row` turns back into this case, for a sheet in `folder`."""
    cells = {column: ";".join(_cell(one, folder) for one in sources) for column, sources in case.sources.items()}
    cells |= {column.replace("mask", "label", 1): label for column, label in case.labels.items()}
    lists: dict[str, Sequence[float] | None] = {key: getattr(case, key) for key in _LISTS}
    lists["t10"] = None if case.t10 is None else [case.t10]
    return cells | {key: " ".join(f"{one:.10g}" for one in numbers) for key, numbers in lists.items() if numbers}


def _cell(source: Source, folder: Path) -> str:
    # Links are resolved in the folders only: a link to a file may be what gives it its suffix.
    path = source.path.parent.resolve() / source.path.name
    near = len(Path(os.path.commonpath([path, folder.resolve()])).parts) > 1
    text = Path(os.path.relpath(path, folder.resolve()) if near else path).as_posix()
    return f"{text}#{source.series}" if source.series else text
