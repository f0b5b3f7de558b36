"""A dense or sparse matrix as kernels read it, a row at a time.

Vectors are padded with zeros to a multiple of `WIDTH`.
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
CELLS_AHEAD = 512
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


@kernel
def take_columns(rows: Rows, columns: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    """out[start:stop] = a dense matrix's [start:stop, columns], uncentred."""
    for row in range(start, stop):
        first, taken = row * rows.n_columns, out[row]
        for place, column in enumerate(columns):
            prefetch(rows.data, first + rows.n_columns + column)
            taken[place] = rows.data[np.uint64(first + column)]


@kernel
def take_entries(rows: Rows, places: np.ndarray, out: tuple[np.ndarray, np.ndarray, np.ndarray]) -> None:
    """Fill the three arrays of a CSR matrix with these entries, in their columns' new `places`, unless that is -1."""
    (data, columns, starts), count = out, np.uint64(0)
    for row in range(len(rows.starts) - 1):
        for entry in entries(rows, row):
            place = places[rows.columns[entry]]
            data[count], columns[count] = rows.data[entry], place
            count += np.uint64(place >= 0)
        starts[row + 1] = count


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
def dot_sparse(rows: Rows, row: int, vector: np.ndarray) -> float:
    even = odd = 0.0
    for entry in entries(rows, row):
        even, odd = odd, even + rows.data[entry] * vector[rows.columns[entry]]
    return even + odd


@inlined
def add_sparse(rows: Rows, row: int, amount: float, out: np.ndarray) -> None:
    for entry in entries(rows, row):
        out[rows.columns[entry]] += amount * rows.data[entry]


@inlined
def dot(rows: Rows, row: int, vector: np.ndarray) -> float:
    if len(rows.starts):
        return dot_sparse(rows, row, vector)
    even = odd = full(WIDTH, 0.0, np.float64)
    for column in range(0, rows.n_columns, WIDTH):
        prefetch(rows.data, row * rows.n_columns + column + CELLS_AHEAD)
        even, odd = odd, multiply_add(cells(rows, row, column), load(vector, column, WIDTH), even)
    return total(even + odd)


@inlined
def add_row(rows: Rows, row: int, amount: float, out: np.ndarray) -> None:
    """out += amount * the row."""
    if len(rows.starts):
        add_sparse(rows, row, amount, out)
        return
    for column in range(0, rows.n_columns, WIDTH):
        prefetch(rows.data, row * rows.n_columns + column + CELLS_AHEAD)
        store(out, column, multiply_add(cells(rows, row, column), amount, load(out, column, WIDTH)))
