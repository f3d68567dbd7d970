"""One spawned worker process, whose crash, hang or greed for memory is traced to the item that caused it."""

import atexit
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.util import Finalize
from typing import Any

import psutil
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor, process_executor
from joblib.externals.loky.backend.reduction import dumps, loads

from bctk.errors import BctError

_IDLE_SECONDS = 120
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1") | {
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": "1"
}


@dataclass(frozen=True)
class Failure:
    """Why one item has no result."""

    reason: str


@dataclass(frozen=True)
class Limits:
    """What one item may take before its worker is stopped."""

    seconds: float | None = None
    memory_bytes: float | None = None


class WorkerLost(BctError):
    """The process died, or was stopped."""


class Packed:
    """A function with its data, pickled once however many workers and items there are."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.data = bytes(dumps(function))
        self.token = os.urandom(8)


class WorkerProcess:
    """Calls a function on one item at a time. After a loss, the next call starts a new process."""

    def __init__(self) -> None:
        self.surroundings = surroundings()
        self._executor: Any = None
        self._process: Any = None
        self._token: bytes | None = None

    def load(self, packed: Packed) -> None:
        if self._executor is None:
            self._executor = ProcessPoolExecutor(
                1, timeout=_IDLE_SECONDS, initializer=_follow_parent, initargs=(os.getpid(),), env=_ONE_THREAD
            )
            # Otherwise a caller that is itself a child process would wait, on exit, for the idle worker.
            Finalize(self, self._executor.shutdown, kwargs={"kill_workers": True}, exitpriority=100)
        if self._token != packed.token or not self._process.is_running():
            self._process = psutil.Process(self._wait(self._executor.submit(_load, packed.data), Limits()))
            self._token = packed.token

    def call(self, packed: Packed, item: Any, limits: Limits) -> Any:
        while True:
            self.load(packed)
            if results := self._wait(self._executor.submit(_call, item), limits):
                return results[0]
            self._token = None

    def stop(self) -> None:
        executor, self._executor, self._token = self._executor, None, None
        if executor is not None:
            executor.shutdown(wait=False, kill_workers=True)

    def _wait(self, future: Any, limits: Limits) -> Any:
        start = time.monotonic()
        while not wait([future], timeout=0.1).done:
            if limits.seconds and time.monotonic() - start > limits.seconds:
                self.stop()
                raise WorkerLost(f"It was stopped after {limits.seconds:g} s. Allow more with --timeout.")
            with suppress(psutil.Error):
                if limits.memory_bytes and self._process.memory_info().rss > limits.memory_bytes:
                    self.stop()
                    raise WorkerLost(
                        f"It was stopped on needing over {limits.memory_bytes / 1e9:.3g} GB of memory. "
                        "Allow more with --memory, or use fewer --jobs."
                    )
        try:
            return future.result()
        except BrokenProcessPool as error:
            self.stop()
            raise WorkerLost("The worker process crashed, or the system stopped it for lack of memory.") from error


def surroundings() -> object:
    """What a process inherits when it starts. A kept worker is of use only while this stays the same."""
    return list(sys.path), os.getcwd()  # noqa: PTH109


_loaded: list[Callable[[Any], Any]] = []


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # loky takes 300 MB of imports for a leak, and would restart the worker without its function.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    # The parent waits for this process to exit, most of which would be spent scanning numba's and torch's objects.
    atexit.register(gc.freeze)

    def exit_when_orphaned() -> None:
        while psutil.Process().ppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=exit_when_orphaned, daemon=True).start()


def _load(data: bytes) -> int:
    _loaded[:] = [loads(data)]
    return os.getpid()


def _call(item: Any) -> list[Any]:
    """Empty if the process timed out just now, and this is its successor."""
    return [function(item) for function in _loaded]
