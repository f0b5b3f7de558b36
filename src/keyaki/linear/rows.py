"""A dense or sparse matrix as kernels read it, and its products with vectors.

`dot` and `add_row` are all that tells the two forms apart. Vectors are padded with zeros to a multiple of `WIDTH`.
"""

from typing import Any, NamedTuple

import numpy as np

from keyaki._native.compile import inlined, kernel
from keyaki._native.lanes import multiply_add
from keyaki._native.memory import aligned_zeros, prefetch, round_up
from keyaki._native.partial import load_first
from keyaki._native.vector import Vector, astype, full, load, store, total
from keyaki.table.matrix_moments import read_only

WIDTH = 8
_CELLS_AHEAD = 512
_NO_STARTS, _NO_COLUMNS = read_only(np.empty(0, np.int64)), read_only(np.empty(0, np.uint32))


class Rows(NamedTuple):
    data: np.ndarray  # float32 or float64: the cells row by row, or the stored entries
    starts: np.ndarray  # (n_rows + 1,) int64; empty if dense
    columns: np.ndarray  # uint32: each stored entry's column
    centre: np.ndarray  # padded float64, taken from every dense row
    n_columns: int


def as_rows(values: Any, centre: np.ndarray | float = 0.0) -> Rows:
    """`values` is C-ordered or CSR. It is not copied."""
    n_columns = values.shape[1]
    padded = aligned_zeros(round_up(n_columns + 1, WIDTH), np.float64)
    padded[:n_columns] = centre
    if isinstance(values, np.ndarray):
        return Rows(read_only(values.reshape(-1)), _NO_STARTS, _NO_COLUMNS, padded, n_columns)
    starts = values.indptr.astype(np.int64, copy=False)
    columns = np.ascontiguousarray(values.indices, np.int32).view(np.uint32)
    return Rows(read_only(values.data), read_only(starts), read_only(columns), padded, n_columns)


@inlined
def entries(rows: Rows, row: int) -> range:
    """Of a sparse row. They are unsigned, which spares Numba's test for a negative index."""
    return range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1]))


@inlined
def cells(rows: Rows, row: int, column: int) -> Vector:
    """`WIDTH` centred cells of a dense row, with zeros past its end."""
    start, n_left = row * rows.n_columns + column, rows.n_columns - column
    x = load(rows.data, start, WIDTH) if n_left >= WIDTH else load_first(rows.data, start, n_left, WIDTH)
    return astype(x, np.float64) - load(rows.centre, column, WIDTH)


@inlined
def dot(rows: Rows, row: int, vector: np.ndarray) -> float:
    if len(rows.starts):
        product = 0.0
        for entry in entries(rows, row):
            product += rows.data[entry] * vector[rows.columns[entry]]
        return product
    even = odd = full(WIDTH, 0.0, np.float64)
    for column in range(0, rows.n_columns, WIDTH):
        prefetch(rows.data, row * rows.n_columns + column + _CELLS_AHEAD)
        even, odd = odd, multiply_add(cells(rows, row, column), load(vector, column, WIDTH), even)
    return total(even + odd)


@inlined
def add_row(rows: Rows, row: int, amount: float, out: np.ndarray) -> None:
    """out += amount * the row."""
    if len(rows.starts):
        for entry in entries(rows, row):
            out[rows.columns[entry]] += amount * rows.data[entry]
        return
    for column in range(0, rows.n_columns, WIDTH):
        prefetch(rows.data, row * rows.n_columns + column + _CELLS_AHEAD)
        store(out, column, multiply_add(cells(rows, row, column), amount, load(out, column, WIDTH)))


# Below, a vector's item at `n_columns` belongs to a further column, of ones.


@kernel
def multiply(rows: Rows, start: int, stop: int, vectors: np.ndarray, out: np.ndarray) -> None:
    """out[k, row] = the row · vectors[k]."""
    for row in range(start, stop):
        for k in range(len(vectors)):
            out[k, row] = dot(rows, row, vectors[k]) + vectors[k, rows.n_columns]


@kernel
def multiply_transposed(rows: Rows, start: int, stop: int, amounts: np.ndarray, out: np.ndarray) -> None:
    """out[k] += Σ amounts[k, row] * the row, leaving out the column of ones."""
    for row in range(start, stop):
        for k in range(len(out)):
            if amounts[k, row]:
                add_row(rows, row, amounts[k, row], out[k])


@kernel
def multiply_twice(
    rows: Rows, start: int, stop: int, vector: np.ndarray, weight: np.ndarray, scores: np.ndarray, out: np.ndarray
) -> None:
    """Both products in one reading: scores[row] = the row · vector, and out += Σ weight score * the row.

    Rows of weight zero are passed over.
    """
    for first in range(start, stop, 4):  # in fours, so that no addition waits for its own product
        for row in range(first, min(first + 4, stop)):
            scores[row] = dot(rows, row, vector) + vector[rows.n_columns] if weight[row] else 0.0
        for row in range(first, min(first + 4, stop)):
            if weight[row]:
                add_row(rows, row, weight[row] * scores[row], out)


@kernel
def add_squares(rows: Rows, start: int, stop: int, weight: np.ndarray, out: np.ndarray) -> None:
    """out += Σ weight * the row²."""
    for row in range(start, stop):
        if weight[row] and len(rows.starts):
            for entry in entries(rows, row):
                out[rows.columns[entry]] += weight[row] * rows.data[entry] * rows.data[entry]
        elif weight[row]:
            for column in range(0, rows.n_columns, WIDTH):
                x = cells(rows, row, column)
                store(out, column, multiply_add(x * x, weight[row], load(out, column, WIDTH)))
