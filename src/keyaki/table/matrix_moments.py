"""The weighted mean and standard deviation of every column of a dense or CSR matrix."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from keyaki._native.compile import kernel
from keyaki._native.lanes import multiply_add
from keyaki._native.memory import aligned_zeros, prefetch, round_up
from keyaki._native.partial import load_first
from keyaki._native.team import for_each, thread_count
from keyaki._native.vector import astype, load, store
from keyaki._shards import combined, is_sharded

LARGEST = 1e150  # a value's square must be a float64
_CELLS_IN_A_BLOCK = 2**19
_ROWS_AT_ONCE, _LANES = 8, 8
_ENTRIES_AHEAD = 24


class Moments(NamedTuple):
    """Of the values that are present in rows of positive weight. Each is (n_columns,)."""

    mean: np.ndarray  # exact for a constant column
    deviation: np.ndarray  # exactly 0 for a constant column
    has_gaps: np.ndarray  # bool
    is_clean: bool  # no row of this shard holds a NaN, whatever its weight


def read_only(values: np.ndarray) -> np.ndarray:
    """Numba compiles again for an array that is read-only, so users' arrays are all passed as such."""
    view = values.view()
    view.setflags(write=False)
    return view


def refuse_extremes(values: np.ndarray, rows: np.ndarray | None, name: str) -> None:
    """`values` are those of the column `name`, in `rows` or else in every row."""
    if (extreme := np.abs(values) > np.float64(LARGEST)).any():
        row = extreme.argmax() if rows is None else rows[extreme.argmax()]
        raise ValueError(
            f"{name} holds infinity or a number beyond {LARGEST:g} in row {row + 1} (counting from 1). "
            "Correct that value or make it missing."
        )


def measure(
    values: Any, weight: np.ndarray | None, describe: Callable[[int], str], n_jobs: int | None = None
) -> Moments:
    """`describe` names a column in the error about an infinity."""
    n_rows, n_columns = values.shape
    amount = n_rows if weight is None else weight.sum()
    with np.errstate(all="ignore"):
        if isinstance(values, np.ndarray):
            mean, variance = _dense_moments(values, weight, amount, n_jobs)
        else:
            mean, variance = _sparse_moments(values, weight, amount)
        # The quick pass knows nothing of NaN and infinity, but both show in its results.
        suspects = (~(mean**2 + variance < LARGEST**2 / n_rows)).nonzero()[0]
    amounts, has_gaps, is_clean = np.full(n_columns, float(amount)), np.zeros(n_columns, bool), True
    by_column = values if isinstance(values, np.ndarray) or not len(suspects) else values.tocsc()
    for j in suspects:
        column = by_column[:, j] if isinstance(values, np.ndarray) else by_column[:, [j]].toarray().ravel()
        refuse_extremes(column, None, describe(j))
        mean[j], variance[j], amounts[j], has_gaps[j] = _gappy_moments(column.astype(np.float64), weight)
        is_clean = is_clean and not np.isnan(column).any()
    if is_sharded():
        mean, variance, amounts = _pool(*np.stack(combined([(mean, variance, amounts)]), axis=1))
    return Moments(mean, np.sqrt(np.maximum(variance, 0.0)), combined(has_gaps) & (amounts > 0), is_clean)


def _pool(means: np.ndarray, variances: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of all the shards, from each one's: (n_shards, n_columns)."""
    amount, origin = amounts.sum(axis=0), np.take_along_axis(means, amounts.argmax(axis=0)[None], axis=0)[0]
    shares = amounts / np.where(amount > 0, amount, 1.0)
    mean = origin + (shares * (means - origin)).sum(axis=0)
    return mean, (shares * (variances + (means - mean) ** 2)).sum(axis=0), amount


@kernel
def _add_powers(values: np.ndarray, weight: np.ndarray, origin: np.ndarray, out: np.ndarray) -> None:
    """Add Σ weight (x - origin) to out[0] and Σ weight (x - origin)² to out[1]. An empty `weight` is all ones.

    `origin` and `out` are padded to a multiple of `_LANES`.
    """
    n_columns, cells = values.shape[1], values.size
    for first in range(0, len(values), _ROWS_AT_ONCE):
        last = min(first + _ROWS_AT_ONCE, len(values))
        for column in range(0, n_columns, _LANES):
            sums, squares = load(out, (0, column), _LANES), load(out, (1, column), _LANES)
            centre, ahead = load(origin, column, _LANES), last * n_columns + column * _ROWS_AT_ONCE
            for row in range(first, last):
                prefetch(values, (0, min(ahead + (row - first) * _LANES, cells)))
                offset = astype(load_first(values, (row, column), n_columns - column, _LANES), np.float64) - centre
                weighted = offset * weight[row] if len(weight) else offset
                sums, squares = sums + weighted, multiply_add(weighted, offset, squares)
            store(out, (0, column), sums)
            store(out, (1, column), squares)


def _dense_moments(
    values: np.ndarray, weight: np.ndarray | None, amount: float, n_jobs: int | None
) -> tuple[np.ndarray, np.ndarray]:
    # Measured from one of its own values, a column keeps its digits however far from zero it lies.
    n_columns = values.shape[1]
    origin = np.zeros(round_up(n_columns, _LANES))
    origin[:n_columns] = values[0 if weight is None else weight.argmax()]
    values, weight = read_only(values), read_only(np.empty(0) if weight is None else np.ascontiguousarray(weight))
    step = max(64, _CELLS_IN_A_BLOCK // max(n_columns, 1))
    starts, powers = range(0, len(values), step), {}

    def add_block(start: int) -> None:
        powers[start] = own = np.zeros((2, len(origin)))  # no cache line is shared with another thread's
        _add_powers(values[start : start + step], weight[start : start + step], origin, own)

    for_each(starts, add_block, thread_count(n_jobs, len(starts)))
    means = reduce(np.add, (powers[start] for start in starts))[:, :n_columns] / amount
    offset, square = means[0], means[1]
    return origin[:n_columns] + offset, square - offset**2


@kernel
def _add_entry_powers(
    starts: np.ndarray, columns: np.ndarray, data: np.ndarray, weight: np.ndarray, out: np.ndarray
) -> None:
    """out, (n_columns, 4), holds an origin and gets Σ weight (x - origin)ᵏ over stored entries, k = 0, 1, 2."""
    last = np.uint64(len(columns) - 1)
    for row in range(len(starts) - 1):
        amount = weight[row] if len(weight) else 1.0
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            prefetch(out, (columns[min(entry + np.uint64(_ENTRIES_AHEAD), last)], 0))
            powers = out[np.uint64(columns[entry])]
            offset = data[entry] - powers[0]
            powers[1] += amount
            powers[2] += amount * offset
            powers[3] += amount * (offset * offset)


def _sparse_moments(values: Any, weight: np.ndarray | None, amount: float) -> tuple[np.ndarray, np.ndarray]:
    powers = aligned_zeros((values.shape[1], 4), np.float64)
    row = 0 if weight is None else weight.argmax()
    entries = slice(values.indptr[row], values.indptr[row + 1])
    powers[values.indices[entries], 0] = values.data[entries]
    weight = np.empty(0) if weight is None else np.ascontiguousarray(weight)
    starts, columns, data, weight = map(read_only, (values.indptr, values.indices, values.data, weight))
    _add_entry_powers(starts, columns, data, weight, powers)
    origin, stored, sums, squares = powers.T
    zeros = np.where(stored < amount * (1 - 1e-11), amount - stored, 0.0)  # the two sums round differently
    offset = (sums - zeros * origin) / amount
    return origin + offset, (squares + zeros * origin**2) / amount - offset**2


def _gappy_moments(column: np.ndarray, weight: np.ndarray | None) -> tuple[float, float, float, bool]:
    """The mean, variance and weight of the values that are present, and whether any are not."""
    counted = np.ones(len(column), bool) if weight is None else weight > 0
    present = counted & ~np.isnan(column)
    if not present.any():
        return 0.0, 0.0, 0.0, bool(counted.any())
    amount = float(present.sum() if weight is None else weight[present].sum())
    values, weight = column[present], None if weight is None else weight[present] / weight.max()
    mean = values[0] + np.average(values - values[0], weights=weight)
    return mean, np.average((values - mean) ** 2, weights=weight), amount, bool(present.sum() < counted.sum())
