"""Keeping BLAS to the calling thread."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import scipy.linalg  # noqa: F401  # its own BLAS must be loaded before the libraries are listed
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_holders: list[list[int]] = []  # for each caller, the thread counts from before the first of them


@functools.cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS's idle threads spin on the cores that kernels need, ignore `n_jobs`, and change how sums round.

    The limit is the whole process's, so it is lifted only when the last of overlapping callers leaves.
    """
    with _lock:
        _holders.append(_holders[0] if _holders else [library.get_num_threads() for library in _libraries()])
        for library in _libraries():
            library.set_num_threads(1)
    try:
        yield
    finally:
        with _lock:
            counts = _holders.pop()
            for library, count in zip(_libraries(), counts, strict=True):
                library.set_num_threads(1 if _holders else count)
