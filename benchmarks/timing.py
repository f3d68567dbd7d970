"""What every benchmark shares. A benchmark is a module with `run() -> Iterator[Row]`."""

import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple


class Row(NamedTuple):
    """One line of the results table, already formatted."""

    work: str
    ours: str
    peer: str = ""
    result: str = ""
    target: str = ""


def best_time(work: Callable[[], object], repeats: int = 3) -> float:
    """The shortest wall time, in seconds, of a few calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def seconds(value: float) -> str:
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:,.1f} s"


def ratio_row(work: str, ours: float, peer_name: str, peer: float, target: float | None = None) -> Row:
    """How many times faster than a peer we are, against the least that we aim for."""
    verdict = "" if target is None else f"{target:.3g}×: {'met' if peer / ours >= target else 'missed'}"
    return Row(work, seconds(ours), f"{peer_name} {seconds(peer)}", f"{peer / ours:,.1f}×", verdict)


def public_data() -> Path | None:
    folder = os.environ.get("BCT_TEST_DATA")
    return Path(folder).resolve() if folder and Path(folder).is_dir() else None


def print_table(rows: Iterable[Row]) -> None:
    print("| Work | bct | Peer | Result | Target |\n|---|---|---|---|---|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
