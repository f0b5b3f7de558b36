"""A team for a job of a few milliseconds."""

from collections.abc import Callable

import numpy as np

from keyaki._native.memory import aligned_zeros
from keyaki._native.team import _CANCELLED, Member, for_each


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
