"""Rows of the scaled matrix, with its well-filled columns dense and the others sparse.

A table of measurements and many-levelled categories needs both at once, and either part may be empty.
So no kernel has a sparse twin.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from keyaki._native.compile import inlined, kernel
from keyaki.store.checks import are_starts, array_part, require
from keyaki.store.container import Parts
from keyaki.table.matrix import Matrix
from keyaki.table.matrix_moments import LARGEST

# A sparse column costs two cycles for each pair of its entries; a dense one a cycle for 32 pairs of rows.
_LEAST_DENSE_SHARE = 1 / 8
_FEWEST_SPARSE_COLUMNS = 32
_ROWS_FOR_CENTRE, _ROWS_FOR_SHARES = 31, 256


class Rows(NamedTuple):
    dense: np.ndarray  # (n_rows, n_dense)
    starts: np.ndarray  # (n_rows + 1,) int64: where each row's sparse entries begin
    columns: np.ndarray  # (n_entries,) int32, rising within a row
    values: np.ndarray  # (n_entries,)
    n_sparse: int

    @classmethod
    def join(cls, dense: np.ndarray, rest: Any = None) -> Self:
        """From a dense part, and a sparse part as CSR."""
        dense = np.ascontiguousarray(dense)
        if rest is None:
            return cls(dense, np.zeros(len(dense) + 1, np.int64), np.empty(0, np.int32), np.empty(0), 0)
        rest = rest.astype(np.float64)  # a copy, to be put in order
        rest.sum_duplicates()
        return cls(dense, rest.indptr.astype(np.int64), rest.indices.astype(np.int32), rest.data, rest.shape[1])

    @property
    def n_rows(self) -> int:
        return len(self.dense)

    @property
    def sparse_part(self) -> Any:
        return sparse.csr_array((self.values, self.columns, self.starts), (self.n_rows, self.n_sparse))

    def take(self, rows: np.ndarray | slice) -> Self:
        return self.join(self.dense[rows], self.sparse_part[rows] if self.n_sparse else None)

    def to_parts(self) -> Parts:
        return {"dense": self.dense, "starts": self.starts, "columns": self.columns, "values": self.values}

    @classmethod
    def from_parts(cls, parts: Parts, is_dense: np.ndarray) -> Self:
        dense = array_part(parts["dense"], np.float64, None, int(is_dense.sum()))
        starts = array_part(parts["starts"], np.int64, len(dense) + 1)
        require(are_starts(starts))
        columns = array_part(parts["columns"], np.int32, int(starts[-1]))
        values = array_part(parts["values"], np.float64, len(columns))
        rows = cls(dense, starts, columns, values, len(is_dense) - dense.shape[1])
        require(((columns >= 0) & (columns < rows.n_sparse)).all() and rows.sparse_part.has_canonical_format)
        require((np.abs(dense) <= LARGEST).all() and (np.abs(values) <= LARGEST).all())
        return rows


def choose_dense_columns(matrix: Matrix) -> np.ndarray:
    """(n_terms,) bool. Every centred column is among them. An array is split only if that saves much."""
    values = matrix.values
    if not isinstance(values, np.ndarray):
        n_entries = np.bincount(values.indices, minlength=values.shape[1])
        return (n_entries >= _LEAST_DENSE_SHARE * values.shape[0]) | (matrix.centre != 0)
    if np.count_nonzero(matrix.centre == 0) >= _FEWEST_SPARSE_COLUMNS:
        sample = values[:: len(values) // _ROWS_FOR_SHARES + 1]
        is_dense = (np.count_nonzero(sample, axis=0) >= _LEAST_DENSE_SHARE * len(sample)) | (matrix.centre != 0)
        if np.count_nonzero(~is_dense) >= max(_FEWEST_SPARSE_COLUMNS, len(is_dense) / 2):
            return is_dense
    return np.ones(values.shape[1], bool)


@inlined
def _scaled(value: float, centre: float, scale: float) -> float:
    # A new row can be any number of deviations away, but its squared distance must stay finite.
    return min(max((value - centre) / scale, -LARGEST), LARGEST)


@kernel
def _scale(values: np.ndarray, centre: np.ndarray, scale: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        for column in range(len(centre)):
            out[row, column] = _scaled(values[row, column], centre[column], scale[column])


@kernel
def _deal(values: Rows, centre: np.ndarray, scale: np.ndarray, places: np.ndarray, out: Rows) -> None:
    """Scale the entries of a sparse table and deal them out. A place is a dense column, or else ~(a sparse one)."""
    n_entries = 0
    for row in range(len(out.dense)):
        for entry in range(values.starts[row], values.starts[row + 1]):
            column = values.columns[entry]
            value = _scaled(values.values[entry], centre[column], scale[column])
            if places[column] >= 0:
                out.dense[row, places[column]] = value
            elif value:
                out.columns[n_entries], out.values[n_entries] = ~places[column], value
                n_entries += 1
        out.starts[row + 1] = n_entries


def _entries(values: Any) -> Rows:
    """A table with all its columns sparse."""
    no_columns = np.empty((values.shape[0], 0))
    if not isinstance(values, np.ndarray):
        return Rows.join(no_columns, values)
    cells = np.flatnonzero(values != 0)
    starts = np.searchsorted(cells, values.shape[1] * np.arange(len(values) + 1))
    columns = (cells % values.shape[1]).astype(np.int32)
    return Rows(no_columns, starts, columns, values.take(cells).astype(np.float64), values.shape[1])


def split_rows(matrix: Matrix, is_dense: np.ndarray, rows: np.ndarray | slice | None = None) -> Rows:
    """These rows of a matrix, or all, centred and scaled in float64."""
    values, centre, scale = matrix.values if rows is None else matrix.values[rows], matrix.centre, matrix.scale
    dense = np.empty((values.shape[0], np.count_nonzero(is_dense)))
    if dense.shape == values.shape and isinstance(values, np.ndarray):
        values = values.view()
        values.flags.writeable = False  # so that writable and read-only tables share one compiled kernel
        _scale(values, centre, scale, dense)
        return Rows.join(dense)
    entries, places = _entries(values), np.where(is_dense, np.cumsum(is_dense) - 1, -np.cumsum(~is_dense))
    dense[:] = (-centre[is_dense] / scale[is_dense]).clip(-LARGEST, LARGEST)
    blanks = np.zeros_like(entries.starts), np.empty_like(entries.columns), np.empty_like(entries.values)
    out = Rows(dense, *blanks, len(is_dense) - dense.shape[1])
    _deal(entries, centre, scale, places, out)
    return out._replace(columns=out.columns[: out.starts[-1]].copy(), values=out.values[: out.starts[-1]].copy())


def as_matrix(rows: Rows, is_dense: np.ndarray) -> Any:
    """The rows with their columns in the original order, as CSR."""
    order = np.argsort(np.argsort(~is_dense, kind="stable"))
    return sparse.hstack([sparse.csr_array(rows.dense), rows.sparse_part], format="csr")[:, order].sorted_indices()


def central_point(rows: Rows) -> np.ndarray:
    """(n_dense,): the median of a few rows, which an outlier cannot drag away as it would the mean."""
    few = rows.dense[:: rows.n_rows // _ROWS_FOR_CENTRE + 1]
    return np.sort(few, axis=0)[len(few) // 2] if len(few) else np.zeros(few.shape[1])


def combine_rows(weights: np.ndarray, rows: Rows) -> Rows:
    """weights @ rows. Not by BLAS, whose rounding varies with the processor and its threads."""
    mixture = sparse.csr_array(weights)
    return Rows.join(mixture @ rows.dense, mixture @ rows.sparse_part if rows.n_sparse else None)
