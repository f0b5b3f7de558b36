"""Products of a range of rows with many vectors, in which a cell reaches all of them at once.

The vectors are the columns of a matrix, (n_columns + 1, a multiple of `WIDTH`). Its last row is for the ones.
"""

import numpy as np

from keyaki._native.compile import inlined, kernel
from keyaki._native.lanes import multiply_add
from keyaki._native.memory import prefetch
from keyaki._native.vector import full, load, store, total
from keyaki.linear.products import centre_four, four_from
from keyaki.linear.rows import WIDTH, Rows, entries

_ENTRIES_AHEAD = 24
_PAIR = 2 * WIDTH  # a sparse entry costs little more for two cache lines than for one
_STREAMS = 8


@inlined
def _fetch_ahead(rows: Rows, entry: int, vectors: np.ndarray, k: int, lanes: int) -> None:
    column = rows.columns[min(entry + np.uint64(_ENTRIES_AHEAD), np.uint64(len(rows.columns) - 1))]
    for lane in range(0, lanes, WIDTH):
        prefetch(vectors, (column, k + lane))


@inlined
def _gather(rows: Rows, row: int, vectors: np.ndarray, k: int, lanes: int, out: np.ndarray) -> None:
    even, odd = load(vectors, (rows.n_columns, k), lanes), full(lanes, 0.0, np.float64)
    for entry in entries(rows, row):
        _fetch_ahead(rows, entry, vectors, k, lanes)
        even, odd = odd, multiply_add(load(vectors, (rows.columns[entry], k), lanes), rows.data[entry], even)
    store(out, k, even + odd)


@inlined
def _scatter(rows: Rows, row: int, amounts: np.ndarray, k: int, lanes: int, out: np.ndarray) -> None:
    amount, ones = load(amounts, k, lanes), (rows.n_columns, k)
    store(out, ones, load(out, ones, lanes) + amount)
    for entry in entries(rows, row):
        _fetch_ahead(rows, entry, out, k, lanes)
        place = rows.columns[entry], k
        store(out, place, multiply_add(amount, rows.data[entry], load(out, place, lanes)))


@kernel
def _multiply_sparse(rows: Rows, vectors: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    for row in range(start, stop):
        for k in range(0, vectors.shape[1], _PAIR):
            if k + _PAIR <= vectors.shape[1]:
                _gather(rows, row, vectors, k, _PAIR, out[row - start])
            else:
                _gather(rows, row, vectors, k, WIDTH, out[row - start])


@kernel
def _multiply_sparse_transposed(rows: Rows, amounts: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    for row in range(start, stop):
        for k in range(0, out.shape[1], _PAIR):
            if k + _PAIR <= out.shape[1]:
                _scatter(rows, row, amounts[row - start], k, _PAIR, out)
            else:
                _scatter(rows, row, amounts[row - start], k, WIDTH, out)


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
def times_row_hessians(shares: np.ndarray, weight: np.ndarray, scores: np.ndarray) -> None:
    """Multiply each row's scores by weight (diag(shares) - shares sharesᵀ), in place."""
    for row in range(len(weight)):
        sums = full(WIDTH, 0.0, np.float64)
        for k in range(0, scores.shape[1], WIDTH):
            sums = multiply_add(load(shares, (row, k), WIDTH), load(scores, (row, k), WIDTH), sums)
        mean = total(sums)
        for k in range(0, scores.shape[1], WIDTH):
            store(
                scores, (row, k), weight[row] * load(shares, (row, k), WIDTH) * (load(scores, (row, k), WIDTH) - mean)
            )


@kernel
def _find_largest(scores: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        best, peak = 0, scores[row, 0]
        for k in range(1, scores.shape[1]):
            best, peak = k if scores[row, k] > peak else best, max(peak, scores[row, k])
        out[row] = best


def place_of_largest(scores: np.ndarray) -> np.ndarray:
    """`scores.argmax(axis=1)`, for which NumPy would first copy them, and then make a call for every row."""
    _find_largest(scores, out := np.empty(len(scores), np.intp))
    return out


@kernel
def transpose(values: np.ndarray, out: np.ndarray) -> None:
    """out = values.T, as far as both reach. NumPy would fetch a cache line for every number."""
    n_rows, n_columns = min(values.shape[0], out.shape[1]), min(values.shape[1], out.shape[0])
    for first in range(0, min(n_rows, n_columns), _STREAMS):  # along a few long lines at a time, on either side
        few = range(np.uint64(first), np.uint64(min(first + _STREAMS, n_rows, n_columns)))
        for long in range(np.uint64(max(n_rows, n_columns))):
            for short in few:
                if n_rows > n_columns:
                    out[short, long] = values[long, short]
                else:
                    out[long, short] = values[short, long]
