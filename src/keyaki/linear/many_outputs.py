"""Products of a range of rows with many vectors, in which a cell reaches all of them at once.

The vectors are the columns of a matrix, (n_columns + 1, a multiple of `WIDTH`). Its last row is for the ones.
"""

import numpy as np

from keyaki._native.compile import kernel
from keyaki._native.lanes import multiply_add
from keyaki._native.memory import prefetch
from keyaki._native.vector import full, load, store
from keyaki.linear.products import centre_four, four_from
from keyaki.linear.rows import WIDTH, Rows, entries

_ENTRIES_AHEAD = 32
_TILE = 16


@kernel
def _multiply_sparse(rows: Rows, vectors: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    for row in range(start, stop):
        for k in range(0, vectors.shape[1], WIDTH):
            even, odd = load(vectors, (rows.n_columns, k), WIDTH), full(WIDTH, 0.0, np.float64)
            for entry in entries(rows, row):
                even, odd = odd, multiply_add(load(vectors, (rows.columns[entry], k), WIDTH), rows.data[entry], even)
            store(out, (row - start, k), even + odd)


@kernel
def _multiply_sparse_transposed(rows: Rows, amounts: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    last = np.uint64(len(rows.columns) - 1)
    for row in range(start, stop):
        for k in range(0, out.shape[1], WIDTH):
            amount, ones = load(amounts, (row - start, k), WIDTH), (rows.n_columns, k)
            store(out, ones, load(out, ones, WIDTH) + amount)
            for entry in entries(rows, row):
                prefetch(out, (rows.columns[min(entry + np.uint64(_ENTRIES_AHEAD), last)], k))
                place = rows.columns[entry], k
                store(out, place, multiply_add(amount, rows.data[entry], load(out, place, WIDTH)))


@kernel
def _multiply_dense(
    rows: Rows, vectors: np.ndarray, start: int, stop: int, out: np.ndarray, scratch: np.ndarray
) -> None:
    for first in range(start, stop, 4):
        four = four_from(first, stop)
        centre_four(rows, four, scratch)
        for k in range(0, vectors.shape[1], WIDTH):
            a = b = c = d = full(WIDTH, 0.0, np.float64)
            for j in range(np.uint64(len(vectors))):
                w = load(vectors, (j, k), WIDTH)
                a, b = multiply_add(w, scratch[0, j], a), multiply_add(w, scratch[1, j], b)
                c, d = multiply_add(w, scratch[2, j], c), multiply_add(w, scratch[3, j], d)
            for i, scores in enumerate((a, b, c, d)):
                store(out, (four[i] - start, k), scores)


@kernel
def _multiply_dense_transposed(
    rows: Rows, amounts: np.ndarray, start: int, stop: int, out: np.ndarray, scratch: np.ndarray
) -> None:
    for first in range(start, stop, 4):
        centre_four(rows, four_from(first, stop), scratch)
        i = first - start
        for k in range(0, out.shape[1], WIDTH):
            p, q = load(amounts, (i, k), WIDTH), load(amounts, (i + 1, k), WIDTH)
            r, s = load(amounts, (i + 2, k), WIDTH), load(amounts, (i + 3, k), WIDTH)
            for j in range(np.uint64(len(out))):
                sums = multiply_add(q, scratch[1, j], multiply_add(p, scratch[0, j], load(out, (j, k), WIDTH)))
                store(out, (j, k), multiply_add(s, scratch[3, j], multiply_add(r, scratch[2, j], sums)))


def multiply_columns(rows: Rows, vectors: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    """out[row - start] = the row · vectors."""
    if len(rows.starts):
        _multiply_sparse(rows, vectors, start, stop, out)
    else:
        _multiply_dense(rows, vectors, start, stop, out, np.empty((4, len(rows.centre))))


def multiply_columns_transposed(rows: Rows, amounts: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    """out += Σ the rowᵀ amounts[row - start]. `amounts` is padded with zeros to a multiple of four rows."""
    if len(rows.starts):
        _multiply_sparse_transposed(rows, amounts, start, stop, out)
    else:
        _multiply_dense_transposed(rows, amounts, start, stop, out, np.empty((4, len(rows.centre))))


@kernel
def transpose(values: np.ndarray, out: np.ndarray) -> None:
    """out = values.T, as far as both reach. NumPy would fetch a cache line for every number."""
    n_rows, n_columns = min(values.shape[0], out.shape[1]), min(values.shape[1], out.shape[0])
    for top in range(0, n_rows, _TILE):
        for left in range(0, n_columns, _TILE):
            for i in range(np.uint64(top), np.uint64(min(top + _TILE, n_rows))):
                for j in range(np.uint64(left), np.uint64(min(left + _TILE, n_columns))):
                    out[j, i] = values[i, j]
