"""The weighted Gram matrix of a matrix's columns, a column of ones and a target."""

import math
from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner, kernel
from keyaki._native.lanes import multiply_add
from keyaki._native.memory import aligned_zeros, prefetch
from keyaki._native.registers import HAS_WIDE_REGISTERS
from keyaki._native.vector import Vector, full, load, store
from keyaki.linear.products import Four
from keyaki.linear.rows import WIDTH, Rows, cells, entries

PANEL = 16 if HAS_WIDE_REGISTERS else 8  # columns; no sum depends on it
_PANEL_BITS = PANEL.bit_length() - 1
_DEPTH = 96  # rows at a time: a panel and its neighbour then fit the first cache


class Sample(NamedTuple):
    rows: np.ndarray  # int64; empty for all rows in order
    weight: np.ndarray  # for each of those; empty for ones
    target: np.ndarray  # for each row of the matrix; empty for zeros
    n_known: int  # leading columns, whose products with each other may be left out


@inlined
def _draw(sample: Sample, place: int) -> tuple[int, float, float]:
    row = sample.rows[np.uint64(place)] if len(sample.rows) else place
    weight = sample.weight[np.uint64(place)] if len(sample.weight) else 1.0
    return row, weight, sample.target[np.uint64(row)] if len(sample.target) else 0.0


@inner
def _pack(rows: Rows, sample: Sample, start: int, stop: int, panels: np.ndarray) -> None:
    """Copy rows, each times the root of its weight, to panels (n_panels, _DEPTH, PANEL)."""
    n, depth = rows.n_columns, np.uint64(stop - start)
    roots, targets = panels[n // PANEL, :, n % PANEL], panels[(n + 1) // PANEL, :, (n + 1) % PANEL]
    for i in range(depth):
        row, weight, target = _draw(sample, start + int(np.int64(i)))
        root = math.sqrt(weight) if len(sample.weight) else 1.0
        for part in range(np.uint64(n + WIDTH - 1) // np.uint64(WIDTH)):
            column = int(np.int64(part)) * WIDTH
            store(panels, (column >> _PANEL_BITS, i, column & (PANEL - 1)), cells(rows, row, column) * root)
        roots[i], targets[i] = root, root * target


@inlined
def _add_products(x: Vector, row: np.ndarray, lane: np.uint64, sums: Four) -> Four:
    """`sums` plus x times each of the row's four cells from `lane` on."""
    return (
        multiply_add(x, row[lane], sums[0]),
        multiply_add(x, row[lane + np.uint64(1)], sums[1]),
        multiply_add(x, row[lane + np.uint64(2)], sums[2]),
        multiply_add(x, row[lane + np.uint64(3)], sums[3]),
    )


@inlined
def _add_to_rows(sums: Four, i: int, j: int, out: np.ndarray) -> None:
    for k in range(4):
        store(out, (i + k, j), load(out, (i + k, j), PANEL) + sums[k])


@inlined
def _add_tile(
    panels: np.ndarray,
    depth: int,
    place: tuple[int, int],
    is_double: bool,
    ahead: tuple[np.ndarray, int],
    out: np.ndarray,
) -> None:
    """Add the products of four columns from i, or eight, with the panel at j. Meanwhile, fetch what lies `ahead`."""
    (i, j), (data, first), zero = place, ahead, full(PANEL, 0.0, np.float64)
    left, right, lane = panels[i // PANEL], panels[j // PANEL], np.uint64(i % PANEL)
    upper = lower = zero, zero, zero, zero
    for r in range(np.uint64(depth)):
        prefetch(data, first + np.int64(r) * (8 if is_double else 4))
        x = load(right, (r, 0), PANEL)
        upper = _add_products(x, left[r], lane, upper)
        if is_double:
            lower = _add_products(x, left[r], lane + np.uint64(4), lower)
    _add_to_rows(upper, i, j, out)
    if is_double:
        _add_to_rows(lower, i + 4, j, out)


@kernel
def _add_dense(rows: Rows, sample: Sample, start: int, stop: int, panels: np.ndarray, out: np.ndarray) -> None:
    n = rows.n_columns
    for first in range(start, stop, _DEPTH):
        last = min(first + _DEPTH, stop)
        _pack(rows, sample, first, last, panels)
        ahead = 0 if len(sample.rows) else last * n
        end = 0 if len(sample.rows) else ahead + _DEPTH * n
        for left in range(sample.n_known - sample.n_known % PANEL, n + 2, PANEL):
            for j in range(0, left + 1, PANEL):
                for i in range(left, min(left + PANEL, n + 2), PANEL // 2):
                    if HAS_WIDE_REGISTERS and n + 2 - i > 4:
                        _add_tile(panels, last - first, (i, j), True, (rows.data, ahead), out)
                    else:
                        _add_tile(panels, last - first, (i, j), False, (rows.data, ahead), out)
                    ahead = min(ahead + PANEL // 2 * _DEPTH, end)


@kernel
def _add_sparse(rows: Rows, sample: Sample, start: int, stop: int, out: np.ndarray) -> None:
    n = rows.n_columns
    for place in range(start, stop):
        row, weight, target = _draw(sample, place)
        for entry in entries(rows, row):
            column, amount = rows.columns[entry], weight * rows.data[entry]
            for other in range(np.uint64(rows.starts[row]), entry + np.uint64(1)):
                out[column, rows.columns[other]] += amount * rows.data[other]
            out[n, column] += amount
            out[n + 1, column] += amount * target
        out[n, n] += weight
        out[n + 1, n] += weight * target
        out[n + 1, n + 1] += weight * target * target


def add_gram(rows: Rows, sample: Sample, start: int, stop: int, out: np.ndarray) -> None:
    """Add part of the sample to the lower triangle of `out`, whose side is n_columns + 2, rounded up to `PANEL`."""
    if len(rows.starts):
        _add_sparse(rows, sample, start, stop, out)
    else:
        _add_dense(rows, sample, start, stop, aligned_zeros((len(out) // PANEL, _DEPTH, PANEL), np.float64), out)


@kernel
def mirror(lower: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with the symmetric matrix of a lower triangle, its rows and columns times `factors`."""
    for block in range(0, len(out), PANEL):
        for i in range(block, len(out)):
            for j in range(block, min(block + PANEL, i + 1)):
                out[i, j] = out[j, i] = lower[i, j] * factors[i] * factors[j]
