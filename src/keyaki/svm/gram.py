"""The two things that the solver asks of a kernel matrix K: a square block of it, and a weighted sum of its rows.

On a narrow table a tile computes K about as fast as memory could deliver it, so nothing is kept. On a wide
one, rows are cached. A small narrow problem is one block, of which only the rows that are asked for are computed.
"""

import math
from functools import cached_property

import numpy as np

from keyaki._native.compile import kernel
from keyaki._native.lanes import multiply_add
from keyaki._native.memory import aligned_zeros, prefetch, round_up
from keyaki._native.vector import astype, load, store
from keyaki.pairwise.blocks import for_each_block
from keyaki.pairwise.rows import combine_rows
from keyaki.pairwise.tile import HEIGHT, WIDTH, Points, new_tile, take_dense_points
from keyaki.svm.kernels import LINEAR, Sources, Space, Supply, add_sums, fill_rows
from keyaki.svm.smo import Block

_CYCLES_PER_CACHED_VALUE = 0.5
_CYCLES_PER_MOVE = 3.5  # of a value from a column of the cache to a row
_LINE = 16  # values in a cache line
_STREAMS = 4


def kernel_sums(space: Space, rows: np.ndarray, weights: np.ndarray, points: Points, n_jobs: int | None) -> np.ndarray:
    """weights @ K(rows, points), padded as the points are."""
    used = np.flatnonzero(weights)
    out = np.zeros((1, len(points.offsets)))
    if len(used):
        sources, weights = space.sources(rows[used], points.offsets.dtype.type), weights[None, used]
        if space.kernel.kind == LINEAR:  # the rows act as their weighted sum
            mixture = np.zeros((HEIGHT, len(sources.shifts)))
            mixture[:1, : len(used)] = weights
            sources, weights = Sources(combine_rows(mixture, sources.rows), np.zeros(HEIGHT)), np.ones((1, 1))
        cycles = len(sources.shifts) * space.cycles_per_value
        for_each_block(out.size, cycles, 0, n_jobs, lambda b: add_sums(space.kernel, sources, weights, points, b, out))
    return out[0]


class Gram:
    """The kernel matrix of some rows of a space. `chosen` are places among those rows."""

    def __init__(self, space: Space, rows: np.ndarray, dtype: type, n_jobs: int | None) -> None:
        self._space, self._rows, self._dtype, self._n_jobs = space, rows, dtype, n_jobs
        self._points = space.points(rows, dtype)
        self._buffer: np.ndarray = np.empty(0, dtype)

    def block(self, chosen: np.ndarray, is_free: np.ndarray) -> Block:
        """K[chosen][:, chosen], good until the next call. `is_free` marks those likely to be chosen again."""
        shape = len(chosen), round_up(len(chosen), WIDTH)
        if len(self._buffer) < math.prod(shape):
            self._buffer = aligned_zeros(math.prod(shape), self._dtype)
        matrix = self._buffer[: math.prod(shape)].reshape(shape)
        self._fill_block(chosen, is_free, matrix)
        return Block(matrix, np.arange(len(chosen) + 1), matrix.diagonal().copy(), self._no_supply)

    @cached_property
    def _no_supply(self) -> Supply:
        return self._supply(self._rows[:0])

    def _supply(self, rows: np.ndarray) -> Supply:
        return Supply(self._space.kernel, self._space.sources(rows, self._dtype), self._points, new_tile(self._points))

    def _fill_block(self, chosen: np.ndarray, is_free: np.ndarray, out: np.ndarray) -> None:
        rows = self._rows[chosen]
        points = self._points if len(rows) == len(self._rows) else self._space.points(rows, self._dtype)
        self._fill(rows, points, np.arange(len(rows)), out)

    def sums(self, chosen: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """weights @ K[chosen], for those that were chosen for the last block."""
        return kernel_sums(self._space, self._rows[chosen], weights, self._points, self._n_jobs)[: len(self._rows)]

    def _fill(self, rows: np.ndarray, points: Points, slots: np.ndarray, out: np.ndarray) -> None:
        space, sources = self._space, self._space.sources(rows, self._dtype)
        cycles = len(rows) * space.cycles_per_value
        for_each_block(
            len(points.offsets),
            cycles,
            0,
            self._n_jobs,
            lambda b: fill_rows(space.kernel, sources, slots, points, b, out),
        )


class LazyGram(Gram):
    """For when every block is the whole matrix."""

    @cached_property
    def _whole(self) -> Block:
        n_rows = len(self._rows)
        matrix: np.ndarray = np.empty((n_rows, round_up(n_rows, WIDTH)), self._dtype)
        diagonal: np.ndarray = self._space.diagonal(self._rows).astype(self._dtype)
        return Block(matrix, np.append(np.full(n_rows, -1), 0), diagonal, self._supply(self._rows))

    def block(self, chosen: np.ndarray, is_free: np.ndarray) -> Block:
        return self._whole

    def sums(self, chosen: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return _sum_rows(self._whole.matrix, self._whole.slots[chosen], weights, self._n_jobs)[: len(self._rows)]


class CachedGram(Gram):
    def __init__(self, space: Space, rows: np.ndarray, dtype: type, n_jobs: int | None, n_slots: int) -> None:
        super().__init__(space, rows, dtype, n_jobs)
        self._cache = aligned_zeros((n_slots, round_up(len(rows), WIDTH)), dtype)
        self._slots = np.full(len(rows), -1)  # of each row
        self._owners = np.full(n_slots, -1)  # of each slot

    def _fill_block(self, chosen: np.ndarray, is_free: np.ndarray, out: np.ndarray) -> None:
        if len(absent := chosen[self._slots[chosen] < 0]):
            # Take empty slots first, then those of rows at a bound, and never one that this block needs.
            worth = np.where(self._owners < 0, 0, 1 + is_free[self._owners]).astype(np.int8)
            held = self._slots[chosen]
            worth[held[held >= 0]] = 3
            taken = np.argsort(worth, kind="stable")[: len(absent)]
            self._slots[self._owners[taken[worth[taken] > 0]]] = -1
            self._fetch(absent, taken)
            self._slots[absent], self._owners[taken] = taken, absent
        _copy_block(self._cache, self._slots[chosen], chosen, out)

    @cached_property
    def _spare_panels(self) -> np.ndarray:
        return aligned_zeros(self._points.panels.shape, self._dtype)

    def _fetch(self, absent: np.ndarray, slots: np.ndarray) -> None:
        """Put rows in these slots. K is symmetric, so the rows that are cached already hold some of their values."""
        unknown, n_columns = np.flatnonzero(self._slots < 0), self._space.rows.dense.shape[1]
        saving = len(absent) * (len(self._rows) - len(unknown)) * self._space.cycles_per_value
        cost = _CYCLES_PER_MOVE * len(absent) * len(self._rows) + len(unknown) * n_columns
        if self._space.rows.n_sparse or saving < cost:
            self._fill(self._rows[absent], self._points, slots, self._cache)
            return
        self._fill(self._rows[absent], take_dense_points(self._points, unknown, self._spare_panels), slots, self._cache)
        known = np.flatnonzero(self._slots >= 0)

        def complete(block: slice) -> None:
            _mirror(absent[block], slots[block], unknown, known, self._slots[known], self._cache)

        for_each_block(len(absent), _CYCLES_PER_MOVE * len(self._rows), 0, self._n_jobs, complete)

    def sums(self, chosen: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return _sum_rows(self._cache, self._slots[chosen], weights, self._n_jobs)[: len(self._rows)]


def _sum_rows(cache: np.ndarray, slots: np.ndarray, weights: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """weights @ cache[slots], which reads no row whose weight is 0."""
    used = np.flatnonzero(weights)
    padded = np.concatenate([used, used[:1].repeat(-len(used) % _STREAMS)])
    slots, weights, out = slots[padded], weights[padded], np.zeros(cache.shape[1])
    weights[len(used) :] = 0.0
    cycles = len(used) * _CYCLES_PER_CACHED_VALUE
    for_each_block(len(out), cycles, 0, n_jobs, lambda b: _add_rows(cache, slots, weights, b.start, b.stop, out))
    return out


@kernel
def _mirror(
    absent: np.ndarray, slots: np.ndarray, unknown: np.ndarray, known: np.ndarray, held: np.ndarray, cache: np.ndarray
) -> None:
    """Spread the new rows' first values to the places `unknown`, and copy those `known` from the slots `held`."""
    for slot in slots:
        row = cache[slot]
        for i in range(len(unknown) - 1, -1, -1):
            row[np.uint64(unknown[np.uint64(i)])] = row[np.uint64(i)]
    for start in range(0, len(known), _LINE):
        places, sources = known[start : start + _LINE], held[start : start + _LINE]
        for i, slot in enumerate(slots):
            row, column = cache[slot], np.uint64(absent[i])
            for j in range(len(places)):
                row[np.uint64(places[j])] = cache[np.uint64(sources[j]), column]


@kernel
def _copy_block(cache: np.ndarray, slots: np.ndarray, chosen: np.ndarray, out: np.ndarray) -> None:
    """Only the lower triangle is read from the cache, where nearly every value lies in a line of its own."""
    n_rows = len(chosen)
    for i, slot in enumerate(slots):
        row, target, ahead = cache[slot], out[i], slots[min(i + 1, n_rows - 1)]
        for j in range(i + 1):
            prefetch(cache, (ahead, chosen[j]))
            target[j] = row[np.uint64(chosen[j])]
        target[n_rows:] = 0
    for start in range(0, n_rows, _LINE // 2):
        for i in range(min(start + _LINE // 2, n_rows)):
            for j in range(max(start, i), min(start + _LINE // 2, n_rows)):
                out[i, np.uint64(j)] = out[np.uint64(j), i]


@kernel
def _add_rows(
    cache: np.ndarray, slots: np.ndarray, weights: np.ndarray, start: int, stop: int, out: np.ndarray
) -> None:
    """Four rows at a time, since memory delivers several streams faster than one. `slots` is padded to suit."""
    for first in range(0, len(slots), _STREAMS):
        for place in range(start, stop, WIDTH):
            sums = load(out, place, WIDTH)
            for i in range(first, first + _STREAMS):
                sums = multiply_add(astype(load(cache, (slots[i], place), WIDTH), np.float64), weights[i], sums)
            store(out, place, sums)
