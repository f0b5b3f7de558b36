"""Products of a range of rows with vectors, which are padded with zeros to a multiple of `WIDTH`."""

from typing import Any

import numpy as np

from keyaki._native.compile import inlined, kernel
from keyaki._native.lanes import multiply_add
from keyaki._native.memory import prefetch
from keyaki._native.partial import load_first
from keyaki._native.vector import astype, full, load, store, total
from keyaki.linear.rows import CELLS_AHEAD, WIDTH, Rows, add_sparse, cells, dot_sparse, entries

_ROWS_IN_A_BLOCK = 16
_LONGEST_CACHED_ROW = 30_000

Four = tuple[Any, Any, Any, Any]  # dense rows go in fours, which share each load and store of the vector


@inlined
def four_from(first: int, stop: int) -> Four:
    """Past the end, the last row is repeated."""
    return first, min(first + 1, stop - 1), min(first + 2, stop - 1), min(first + 3, stop - 1)


@inlined
def _lead(rows: Rows, longest: int) -> int:
    """How far ahead to fetch: in the next four rows, or in these if they are over `longest`."""
    return CELLS_AHEAD // 4 if rows.n_columns > longest else max(CELLS_AHEAD, 4 * rows.n_columns)


@inlined
def _four_cells(rows: Rows, four: Four, column: int, ahead: int) -> Four:
    n, centre = rows.n_columns, load(rows.centre, column, WIDTH)
    i, j, k, m = four[0] * n + column, four[1] * n + column, four[2] * n + column, four[3] * n + column
    prefetch(rows.data, i + ahead)
    prefetch(rows.data, j + ahead)
    prefetch(rows.data, k + ahead)
    prefetch(rows.data, m + ahead)
    if n - column >= WIDTH:
        a, b = load(rows.data, i, WIDTH), load(rows.data, j, WIDTH)
        c, d = load(rows.data, k, WIDTH), load(rows.data, m, WIDTH)
    else:
        a, b = load_first(rows.data, i, n - column, WIDTH), load_first(rows.data, j, n - column, WIDTH)
        c, d = load_first(rows.data, k, n - column, WIDTH), load_first(rows.data, m, n - column, WIDTH)
    a, b, c, d = astype(a, np.float64), astype(b, np.float64), astype(c, np.float64), astype(d, np.float64)
    return a - centre, b - centre, c - centre, d - centre


@inlined
def centre_four(rows: Rows, four: Four, out: np.ndarray) -> None:
    """Copy dense rows to `out`, (4, padded), with a further column of ones."""
    for column in range(0, rows.n_columns, WIDTH):
        for i, values in enumerate(_four_cells(rows, four, column, _lead(rows, _LONGEST_CACHED_ROW))):
            store(out, (i, column), values)
    out[:, rows.n_columns] = 1.0


@inlined
def dot_four(rows: Rows, four: Four, vector: np.ndarray) -> Four:
    """The vector's item at `n_columns` belongs to a further column, of ones."""
    one = vector[rows.n_columns]
    if len(rows.starts):
        return (
            dot_sparse(rows, four[0], vector) + one,
            dot_sparse(rows, four[1], vector) + one,
            dot_sparse(rows, four[2], vector) + one,
            dot_sparse(rows, four[3], vector) + one,
        )
    p = q = r = s = full(WIDTH, 0.0, np.float64)
    for column in range(0, rows.n_columns, WIDTH):
        (a, b, c, d), w = _four_cells(rows, four, column, _lead(rows, CELLS_AHEAD)), load(vector, column, WIDTH)
        p, q, r, s = multiply_add(a, w, p), multiply_add(b, w, q), multiply_add(c, w, r), multiply_add(d, w, s)
    return total(p) + one, total(q) + one, total(r) + one, total(s) + one


@inlined
def add_four(rows: Rows, four: Four, amounts: Four, out: np.ndarray) -> None:
    """out += Σ amount * its row, with a further column of ones."""
    p, q, r, s = amounts
    if len(rows.starts):
        for i in range(4):
            add_sparse(rows, four[i], amounts[i], out)
    else:
        for column in range(0, rows.n_columns, WIDTH):
            a, b, c, d = _four_cells(rows, four, column, _lead(rows, _LONGEST_CACHED_ROW))
            sums = multiply_add(b, q, multiply_add(a, p, load(out, column, WIDTH)))
            store(out, column, sums + multiply_add(d, s, c * r))
    out[rows.n_columns] += (p + q) + (r + s)


@inlined
def _next_four(amounts: np.ndarray, row: int, stop: int) -> tuple[Four, Four, int]:
    """The next rows whose amounts are not zero, those amounts, and the row to go on from."""
    four, chosen, n_found = (row, row, row, row), (0.0, 0.0, 0.0, 0.0), 0
    if row + 4 <= stop and amounts[row] and amounts[row + 1] and amounts[row + 2] and amounts[row + 3]:
        return four_from(row, stop), (amounts[row], amounts[row + 1], amounts[row + 2], amounts[row + 3]), row + 4
    while row < stop and n_found < 4:
        if amounts[row]:
            four, chosen = (four[1], four[2], four[3], row), (chosen[1], chosen[2], chosen[3], amounts[row])
            n_found += 1
        row += 1
    return four, chosen, row


@kernel
def multiply(rows: Rows, vectors: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    """out[k, row] = the row · vectors[k]."""
    for first in range(start, stop, 4):
        four = four_from(first, stop)
        for k in range(len(vectors)):
            out[k, four[0]], out[k, four[1]], out[k, four[2]], out[k, four[3]] = dot_four(rows, four, vectors[k])


@kernel
def multiply_transposed(rows: Rows, amounts: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    """out[k] += Σ amounts[k, row] * the row."""
    step = stop - start if len(out) == 1 else _ROWS_IN_A_BLOCK
    for first in range(start, stop, max(step, 1)):
        for k in range(len(out)):
            row, last = first, min(first + step, stop)
            while row < last:
                four, chosen, row = _next_four(amounts[k], row, last)
                add_four(rows, four, chosen, out[k])


@kernel
def multiply_twice(
    rows: Rows, vector: np.ndarray, weight: np.ndarray, scores: np.ndarray, start: int, stop: int, out: np.ndarray
) -> None:
    """Both products in one reading: scores[row] = the row · vector, and out[0] += Σ weight score * the row.

    Rows of weight zero are passed over.
    """
    while start < stop:
        four, (p, q, r, s), start = _next_four(weight, start, stop)
        a, b, c, d = dot_four(rows, four, vector)
        scores[four[0]], scores[four[1]], scores[four[2]], scores[four[3]] = a, b, c, d
        add_four(rows, four, (p * a, q * b, r * c, s * d), out[0])


@kernel
def add_squares(rows: Rows, weight: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    """out[0] += Σ weight * the row², with a further column of ones."""
    sums = out[0]
    for row in range(start, stop):
        if weight[row] and len(rows.starts):
            for entry in entries(rows, row):
                sums[rows.columns[entry]] += weight[row] * rows.data[entry] * rows.data[entry]
        elif weight[row]:
            for column in range(0, rows.n_columns, WIDTH):
                x = cells(rows, row, column)
                store(sums, column, multiply_add(x * x, weight[row], load(sums, column, WIDTH)))
        sums[rows.n_columns] += weight[row]
