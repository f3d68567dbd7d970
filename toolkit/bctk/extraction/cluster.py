"""Sends work to a Dask `distributed` scheduler."""

import multiprocessing
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from joblib.externals.loky.backend.reduction import loads

from bctk.errors import BctError
from bctk.extraction.worker_process import Failure, Limits, Packed, WorkerLost, WorkerProcess
from bctk.plugin.lookup import find

_CONNECT_S = 10
# Long enough for a batch system to start the first worker.
_FIRST_WORKER_S = 600
_this_thread = threading.local()


@contextmanager
def _connect(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise BctError("--scheduler needs Dask. Install bct with its `cluster` extra.") from None
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BctError(f"No Dask scheduler answers at {address}. Check the address, and that it runs.") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_FIRST_WORKER_S)
        except TimeoutError:
            raise BctError(f"The scheduler at {address} has no workers. Start some with `dask worker`.") from None
        yield client


def count_workers(address: str) -> int:
    with _connect(address) as client:
        return len(client.nthreads())


def check_plugins(address: str, plugins: Sequence[str]) -> None:
    here = _versions(plugins)
    with _connect(address) as client:
        for worker, there in client.run(_versions, plugins, on_error="return").items():
            if isinstance(there, BaseException):
                raise BctError(f"The worker {worker} cannot run this: {there} Install the same packages there.")
            for name in here:
                if there[name] != here[name]:
                    raise BctError(
                        f"The worker {worker} has {name} from {there[name]}, but this machine has it from "
                        f"{here[name]}. Install the same versions everywhere."
                    )


def _versions(plugins: Sequence[str]) -> dict[str, str]:
    entries = [find(name) for name in plugins]
    return {"bct": f"bctk {version('bctk')}"} | {
        entry.name: f"{entry.package} {entry.package_version} (plugin version {entry.load().version})"
        for entry in entries
    }


def run_on_cluster(
    address: str, function: Callable[[Any], Any], items: Sequence[Any], limits: Limits | None
) -> Generator[tuple[int, Any], None, None]:
    """Each item's position and result, as they finish. Dask reruns the items of a worker that dies."""
    with _connect(address) as client:
        from distributed import KilledWorker, as_completed

        # A task, not scattered data, so that the scheduler can send it again to a new worker.
        packed = client.submit(_same, Packed(function), pure=False)
        futures = [client.submit(_run_item, packed, _Opaque(item), limits, pure=False) for item in items]
        positions = {future.key: index for index, future in enumerate(futures)}
        for future in as_completed(futures, loop=client.loop):
            try:
                yield positions[future.key], future.result()
            except KilledWorker as error:
                if limits is None:
                    raise WorkerLost("Several workers died on one task. Give them more memory.") from error
                yield positions[future.key], Failure("Several workers died while working on it.")


class _Opaque:
    """Keeps Dask from reading an item's strings and tuples as keys and tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _same(packed: Packed) -> Packed:
    return packed


def _run_item(packed: Packed, item: _Opaque, limits: Limits | None) -> Any:
    if limits is None:
        if getattr(_this_thread, "token", None) != packed.token:
            _this_thread.function, _this_thread.token = loads(packed.data), packed.token
        return _this_thread.function(item.value)
    if not hasattr(_this_thread, "worker"):
        # Dask's workers are daemons, which may not start processes; ours ends itself when its parent does.
        multiprocessing.current_process().daemon = False
        _this_thread.worker = WorkerProcess()
    try:
        return _this_thread.worker.call(packed, item.value, limits)
    except WorkerLost as error:
        return Failure(str(error))
