"""Parallel work, on this machine's cores or on a Dask cluster, with the same results."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import joblib
import psutil
from threadpoolctl import threadpool_limits

from bctk.errors import BctError
from bctk.extraction.worker_process import Failure, Limits, Packed, WorkerLost, WorkerProcess, surroundings
from bctk.progress import progress

__all__ = ["Failure", "Limits", "Workers"]

Item = TypeVar("Item")
Result = TypeVar("Result")

DEFAULT_TIMEOUT_S = 1800.0
# Work that ends sooner than this is done before a new process could help with it.
_HEAD_START_S = 0.5
_idle: list[WorkerProcess] = []


class Workers:
    """`jobs` processes here (all cores by default), or the workers of the Dask `scheduler`."""

    def __init__(self, jobs: int | None = None, scheduler: str | None = None) -> None:
        if jobs is not None and jobs < 1 and jobs != -1:
            raise BctError(f"--jobs must be at least 1, or -1 for all cores; got {jobs}.")
        self.jobs: int = joblib.cpu_count() if jobs in (None, -1) else jobs
        self.scheduler = scheduler

    def require(self, plugins: Sequence[str]) -> None:
        """Check that every worker has these plugins, at the versions here."""
        if self.scheduler:
            from bctk.extraction.cluster import check_plugins

            check_plugins(self.scheduler, plugins)

    def batches(self, items: Sequence[Item]) -> list[Sequence[Item]]:
        """For work that is fastest done all together: one batch for each machine's worker, or one here."""
        count = 1
        if self.scheduler:
            from bctk.extraction.cluster import count_workers

            count = min(count_workers(self.scheduler), len(items))
        return [items[len(items) * part // count : len(items) * (part + 1) // count] for part in range(count)]

    def map(self, function: Callable[[Item], Result], items: Sequence[Item], description: str) -> list[Result]:
        """The results in order. The first error ends the work."""
        if not self.scheduler and len(items) == 1:
            with progress(description, None):
                return [function(items[0])]
        with threadpool_limits(1):
            results = dict(self._run(function, items, description, None))
        return [results[index] for index in range(len(items))]

    def attempt(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        description: str,
        limits: Limits | None = None,
        meanwhile: Callable[[], object] | None = None,
    ) -> Iterator[tuple[int, Result | Failure]]:
        """Each item's position and result, as they finish. An item that goes wrong in any way fails alone.

        `meanwhile` is something for this process to do, if it has to wait for local workers to start.
        """
        limits = limits or Limits()
        if not self.scheduler and limits.memory_bytes is None:
            limits = Limits(limits.seconds, 0.9 * psutil.virtual_memory().available / self.jobs)
        limits = Limits(limits.seconds or DEFAULT_TIMEOUT_S, limits.memory_bytes)
        return self._run(partial(_caught, function), items, description, limits, meanwhile)

    def _run(
        self,
        function: Callable[[Any], Any],
        items: Sequence[Any],
        description: str,
        limits: Limits | None,
        meanwhile: Callable[[], object] | None = None,
    ) -> Iterator[tuple[int, Any]]:
        if not items:
            return
        if self.scheduler:
            from bctk.extraction.cluster import run_on_cluster

            results = run_on_cluster(self.scheduler, function, items, limits)
        else:
            results = _LocalRun(function, items, limits).results(min(self.jobs, len(items)), meanwhile)
        with closing(results), progress(description, len(items)) as advance:
            for result in results:
                advance()
                yield result


def _caught(function: Callable[[Item], Result], item: Item) -> Result | Failure:
    try:
        return function(item)
    except BctError as error:
        return Failure(str(error))
    except MemoryError:
        return Failure("It ran out of memory. Use fewer --jobs, or a larger machine.")
    except (Exception, SystemExit) as error:
        return Failure(f"{type(error).__name__}: {error}")


class _LocalRun:
    """Threads that each feed one worker process from a shared queue.

    With limits, every item runs in a worker, where it can do no harm. Without, this process works too.
    """

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any], limits: Limits | None) -> None:
        self.function, self.items, self.limits = function, items, limits
        self.waiting: SimpleQueue[int] = SimpleQueue()
        self.finished: SimpleQueue[tuple[int, Any] | BaseException] = SimpleQueue()
        self.over = threading.Event()
        self.busy: set[WorkerProcess] = set()
        self.packing = threading.Lock()
        self.packed: Packed | None = None
        for index in range(len(items)):
            self.waiting.put(index)

    def results(self, jobs: int, meanwhile: Callable[[], object] | None) -> Generator[tuple[int, Any], None, None]:
        for _ in range(jobs if self.limits else jobs - 1):
            threading.Thread(target=self._feed_worker, daemon=True).start()
        try:
            if meanwhile:
                meanwhile()
            for _ in self.items:
                if self.limits is None and self.finished.empty() and (index := self._next()) is not None:
                    yield index, self.function(self.items[index])
                elif isinstance(result := self.finished.get(), BaseException):
                    raise result
                else:
                    yield result
        finally:
            self.over.set()
            for worker in list(self.busy):
                worker.stop()

    def _next(self) -> int | None:
        with suppress(Empty):
            return None if self.over.is_set() else self.waiting.get_nowait()
        return None

    def _feed_worker(self) -> None:
        if self.limits is None and (self.over.wait(_HEAD_START_S) or self.waiting.empty()):
            return
        worker = _take_worker()
        try:
            with self.packing:
                self.packed = packed = self.packed or Packed(self.function)
            self.busy.add(worker)
            # A kept worker may have died while it was idle; the first item then starts another.
            with suppress(WorkerLost):
                worker.load(packed)
            while (index := self._next()) is not None:
                self.busy.add(worker)
                try:
                    result = worker.call(packed, self.items[index], self.limits or Limits())
                except WorkerLost as error:
                    if self.limits is None:
                        raise
                    result = Failure(str(error))
                self.busy.discard(worker)
                self.finished.put((index, result))
            self.busy.discard(worker)
            _idle.append(worker)
        except BaseException as error:
            worker.stop()
            self.finished.put(error)


def _take_worker() -> WorkerProcess:
    """A worker kept from earlier work has its imports done already."""
    with suppress(IndexError):
        while (worker := _idle.pop()).surroundings != surroundings():
            worker.stop()
        return worker
    return WorkerProcess()
