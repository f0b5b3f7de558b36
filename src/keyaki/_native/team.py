"""Running kernels on several threads.

Threads are started for one job and joined at its end. With no pool there is nothing to leak, to
share between callers or to repair after a fork.
"""

import ctypes
import functools
import sys
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import llvmlite.binding
import numpy as np
from numba import types

from keyaki._native.compile import inlined, inner
from keyaki._native.memory import aligned_zeros, atomic_increment, atomic_read

Item = TypeVar("Item")

_ARRIVALS, _CANCELLED = 0, 16  # places in `signals`, a cache line or more apart
_SPINS_BEFORE_YIELDING = 20_000
_SECONDS_BETWEEN_REPORTS = 0.1

if sys.platform == "win32":
    _system_yield = ctypes.windll.kernel32.SwitchToThread
else:
    _system_yield = ctypes.CDLL(None).sched_yield
# Called by name, since an address would not survive in the cache.
llvmlite.binding.add_symbol("keyaki_yield", ctypes.cast(_system_yield, ctypes.c_void_p).value)
_yield_core = types.ExternalFunction("keyaki_yield", types.int32())


class Member(NamedTuple):
    """One thread's view of its team."""

    rank: int
    n_members: int
    signals: np.ndarray  # int64, shared by the team


@inlined
def is_cancelled(member: Member) -> bool:
    """Works in Python too."""
    return bool(member.signals[_CANCELLED])


@inner
def meet(member: Member) -> bool:
    """Wait for the whole team. False if the job was cancelled: the kernel must then return at once."""
    signals, n_members = member.signals, member.n_members
    if n_members == 1:
        return not atomic_read(signals, _CANCELLED)
    everyone = (atomic_increment(signals, _ARRIVALS) // n_members + 1) * n_members
    n_spins = 0
    while not atomic_read(signals, _CANCELLED):
        if atomic_read(signals, _ARRIVALS) >= everyone:
            return True
        n_spins += 1
        if n_spins > _SPINS_BEFORE_YIELDING:
            _yield_core()
    return False


@functools.cache
def _usable_cores() -> int:
    import joblib  # unlike `os`, it honours a container's quota

    return int(joblib.cpu_count())


def thread_count(n_jobs: int | None, n_shares: float) -> int:
    """Threads for a job that is worth dividing into `n_shares`. None and -1 allow every core, -2 all but one."""
    if n_shares < 2:
        return 1
    if n_jobs is None or n_jobs < 0:
        n_jobs = _usable_cores() + 1 + (n_jobs or -1)
    return max(1, min(n_jobs, int(n_shares)))


def run_team(n_members: int, job: Callable[[Member], Item], report: Callable[[], object] | None = None) -> list[Item]:
    """Run `job` on each member of a new team, calling `report` now and then. Returns the members' results.

    The calling thread only waits, so Ctrl-C reaches it. That, or an error in a member, cancels the job.
    """
    signals = aligned_zeros(2 * _CANCELLED, np.int64)
    errors: list[BaseException] = []
    results: dict[int, Item] = {}

    def work(rank: int) -> None:
        try:
            results[rank] = job(Member(rank, n_members, signals))
        except BaseException as error:
            errors.append(error)
            signals[_CANCELLED] = 1

    threads = [threading.Thread(target=work, args=(rank,), daemon=True) for rank in range(n_members)]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                thread.join(_SECONDS_BETWEEN_REPORTS)
                if report:
                    report()
    except BaseException:
        # Members hold their own buffers and leave at their next meeting. One may be compiling,
        # which cannot be cut short, so they are not waited for.
        signals[_CANCELLED] = 1
        raise
    if errors:
        raise errors[0]
    return [results[rank] for rank in range(n_members)]


def for_each(items: Sequence[Item], task: Callable[[Item], object], n_threads: int) -> None:
    """Run `task` on every item, in any order. Each should take well under a second."""
    if min(n_threads, len(items)) <= 1:
        for item in items:
            task(item)
        return
    waiting, lock = list(reversed(items)), threading.Lock()
    errors: list[BaseException] = []

    def work() -> None:
        try:
            while not errors:
                with lock:
                    if not waiting:
                        return
                    item = waiting.pop()
                task(item)
        except BaseException as error:
            errors.append(error)

    # The caller works too. Were it to wait, two new threads would often be placed on one core.
    helpers = [threading.Thread(target=work, daemon=True) for _ in range(min(n_threads, len(items)) - 1)]
    try:
        for helper in helpers:
            helper.start()
        work()
        for helper in helpers:
            while helper.is_alive() and not errors:
                helper.join(_SECONDS_BETWEEN_REPORTS)
    except BaseException as error:
        errors.append(error)
    if errors:
        raise errors[0]


def run_briefly(n_members: int, job: Callable[[Member], object]) -> None:
    """As `run_team`, but the caller is a member, since new threads would often share one core for the whole job."""
    signals = aligned_zeros(2 * _CANCELLED, np.int64)

    def work(rank: int) -> None:
        try:
            job(Member(rank, n_members, signals))
        except BaseException:
            signals[_CANCELLED] = 1
            raise

    try:
        for_each(range(n_members), work, n_members)
    finally:
        signals[_CANCELLED] = 1  # after Ctrl-C, a member may still be waiting for the caller
