"""A progress bar on stderr, drawn only where someone is watching."""

import multiprocessing
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_drawing = threading.Lock()


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[], None]]:
    """Yields the function that counts one item done. Work within work draws no second bar."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    watched = (console.is_terminal or console.is_jupyter) and multiprocessing.parent_process() is None
    if not watched or not _drawing.acquire(blocking=False):
        yield lambda: None
        return
    count = [MofNCompleteColumn()] if total else []
    columns = [TextColumn("{task.description}", markup=False), BarColumn(), *count, TimeElapsedColumn()]
    try:
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(description, total=total)
            yield lambda: bar.advance(task)
    finally:
        _drawing.release()
