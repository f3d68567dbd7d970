"""How numba kernels are compiled: once, to a cache on disk, and with NumPy's arithmetic."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

log = logging.getLogger(__name__)
F = TypeVar("F", bound=Callable[..., Any])
_njit: Any = numba.njit  # Its stubs lack some of its options.

# In a kernel, these make a literal or a narrow integer a plain value, so that what it calls is compiled only once.
as_int = cast(Callable[[Any], int], np.int64)
as_bool = cast(Callable[[Any], bool], np.bool_)


def compiled(function: F) -> F:
    """A kernel that Python calls. From a read-only install, numba caches it in the user's cache folder."""
    kernel = _njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    with suppress(RuntimeError):  # A container may have nowhere to write; each process then compiles for itself.
        kernel.enable_caching()
    return cast(F, kernel)


def inner(function: F) -> F:
    """A step that only kernels call. It may not allocate arrays, and so pays no reference counting."""
    return cast(F, _step(fastmath=False)(function))


def inner_sum(function: F) -> F:
    """An `inner` step whose sums may be reordered, so that they use vector instructions."""
    return cast(F, _step(fastmath={"reassoc", "contract"})(function))


def _step(**options: Any) -> Any:
    return _njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, **options)


class _Announcer(event.Listener):
    def __init__(self, what: str) -> None:
        self.what, self.said = what, False

    def on_start(self, event: Any) -> None:
        if not self.said:
            log.info("Compiling the %s kernels. This happens once and takes up to half a minute.", self.what)
        self.said = True

    def on_end(self, event: Any) -> None:
        pass


@contextmanager
def announce_compiling(what: str) -> Iterator[None]:
    """Explain the wait if, and only if, a kernel called inside is not in the cache."""
    with event.install_listener("numba:compile", _Announcer(what)):
        yield
