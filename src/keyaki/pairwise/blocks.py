"""Dividing rows among threads, in blocks that bound both memory and the wait after Ctrl-C."""

from collections.abc import Callable

from keyaki._native.memory import round_up
from keyaki._native.team import for_each, thread_count
from keyaki.pairwise.tile import WIDTH

_CYCLES_PER_THREAD = 1e6  # less work than this does not pay for starting one
_CYCLES_PER_BLOCK = 1.5e9  # under half a second
_CELLS_PER_BLOCK = 2**19


def for_each_block(
    n_rows: int, cycles: float, n_cells: int, n_jobs: int | None, task: Callable[[slice], object]
) -> None:
    """Run `task` on blocks that start at multiples of `WIDTH`. Each row costs `cycles`, and holds `n_cells` numbers."""
    n_threads = thread_count(n_jobs, n_rows * cycles / _CYCLES_PER_THREAD)
    n_blocks = int(n_rows * max(cycles / _CYCLES_PER_BLOCK, n_cells / _CELLS_PER_BLOCK)) + 1
    size = round_up(max(-(-n_rows // round_up(n_blocks, n_threads)), 1), WIDTH)
    for_each([slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)], task, n_threads)
