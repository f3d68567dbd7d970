"""How large a table may be. Each limit is far above any real cohort."""

from bctk.errors import BctError

MAX_ROWS = 50_000_000
MAX_COLUMNS = 250_000
MAX_CELLS = 2_000_000_000
MAX_LINE_CHARACTERS = 32_000_000
MAX_WORKBOOK_CELLS = 100_000_000
MAX_WORKBOOK_BYTES = 2_000_000_000
MAX_UNPACKED_BYTES = 50_000_000_000
MAX_PACKING_RATIO = 500
_ALWAYS_UNPACKED_BYTES = 50_000_000


def check_limit(label: str, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise BctError(f"{label} has more than {limit:,} {unit}, which is the limit. Split it, or check the file.")


def check_shape(label: str, rows: int, columns: int) -> None:
    check_limit(label, rows, MAX_ROWS, "rows")
    check_limit(label, columns, MAX_COLUMNS, "columns")
    check_limit(label, rows * columns, MAX_CELLS, "cells")


def check_unpacked(label: str, unpacked: int, packed: int, limit: int = MAX_UNPACKED_BYTES) -> None:
    check_limit(label, unpacked, limit, "bytes when unpacked")
    if unpacked > max(_ALWAYS_UNPACKED_BYTES, MAX_PACKING_RATIO * packed):
        raise BctError(
            f"{label} unpacks to more than {MAX_PACKING_RATIO} times its size, which is the limit. "
            "If it is sound, unpack it first."
        )
