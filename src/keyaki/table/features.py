"""Features: a table in which everything is a number, as kernels read it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from keyaki._native.compile import inlined, kernel
from keyaki._native.memory import CACHE_LINE, item_size, prefetch_at, read_at
from keyaki._native.vector import load_strided, store

RUN = 64  # rows read at a time: few enough to stay in the cache from one column to the next

# Columns are read where they lie. With an address and a stride, one compiled kernel serves any
# layout and both float types, and a large table is never copied.
LOCATION = np.dtype([("address", np.int64), ("stride", np.int64), ("size", np.int64)])


class DenseFeatures:
    """Columns of float32 or float64. NaN is missing, and a category is its level's number."""

    def __init__(self, columns: Sequence[np.ndarray] | np.ndarray, n_rows: int) -> None:
        self.columns = columns
        self.shape = (n_rows, len(columns))

    @cached_property
    def locations(self) -> np.ndarray:
        """(n_features,) LOCATION, good for as long as this object lives."""
        columns = self.columns
        if not isinstance(columns, np.ndarray):
            return np.array([(each.ctypes.data, each.strides[0], each.itemsize) for each in columns], LOCATION)
        locations = np.empty(len(columns), LOCATION)
        locations["address"] = columns.ctypes.data + columns.strides[0] * np.arange(len(columns))
        locations["stride"], locations["size"] = columns.strides[1], columns.itemsize
        return locations


Features = DenseFeatures | Any  # or a SciPy CSR matrix without duplicate entries


def as_matrix(features: Features) -> np.ndarray | None:
    """The table, (n_rows, n_features), if it already is an ordinary matrix that lies row by row."""
    columns = getattr(features, "columns", None)
    return columns.T if isinstance(columns, np.ndarray) and columns.T.flags.carray else None


def as_floats(values: np.ndarray) -> np.ndarray:
    """`values` as float32 where that loses nothing, else as float64. Native floats are not copied."""
    return values.astype(np.float32 if np.can_cast(values.dtype, np.float32) else np.float64, copy=False)


@inlined
def read_value(location: Any, row: int) -> float:
    address = location.address + row * location.stride
    return read_at(address, np.float32) if location.size == 4 else read_at(address, np.float64)


@inlined
def read_run(location: Any, first: int, n_rows: int, out: np.ndarray) -> None:
    """Copy up to RUN values of a column to `out`, which is of their type, and start fetching the next run."""
    stride, per_line = location.stride, CACHE_LINE // item_size(out)
    address = location.address + first * stride
    # In a row-major table, the columns that share a cache line each fetch some of the rows.
    ahead = RUN + (location.address // item_size(out)) % per_line
    for line in range(RUN // per_line):
        prefetch_at(address + (ahead + line * per_line) * stride)
    if n_rows >= RUN:
        for row in range(0, RUN, 16):
            store(out, row, load_strided(address + row * stride, stride, 16, out.dtype))
    else:
        for row in range(n_rows):
            out[row] = read_value(location, first + row)


@kernel
def _gather(locations: np.ndarray, rows: np.ndarray, by_row: bool, out: np.ndarray) -> None:
    for start in range(0, len(rows), RUN):
        for column in range(len(locations)):
            target = out[:, column] if by_row else out[column]
            for i in range(start, min(start + RUN, len(rows))):
                target[i] = read_value(locations[column], rows[i])


def gather(features: Features, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A copy of part of the table, (len(columns), len(rows)) float64."""
    if not isinstance(features, DenseFeatures):
        return np.ascontiguousarray(copy_rows(features, columns, rows).T)
    out = np.empty((len(columns), len(rows)))
    _gather(features.locations[columns], rows, False, out)
    return out


def copy_rows(features: Features, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The same as (len(rows), len(columns))."""
    if not isinstance(features, DenseFeatures):
        return features[rows][:, columns].toarray().astype(np.float64, copy=False)
    out = np.empty((len(rows), len(columns)))
    _gather(features.locations[columns], rows, True, out)
    return out
