"""A grid of bin edges, and turning features into bytes with it. Training and prediction both do that here.

A missing value is in bin 0. Any other is in bin 1 + (number of edges below it), so `value <= edges[b - 1]`
exactly when its bin is at most b.
"""

from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined, kernel
from keyaki._native.memory import aligned_zeros, round_up
from keyaki._native.registers import HAS_WIDE_REGISTERS
from keyaki._native.vector import astype, count_true, full, load, store, where
from keyaki.table.features import RUN, DenseFeatures, Features, read_run

MOST_BINS = 255  # not counting the bin for missing values
BLOCK = 256  # tables are padded to a multiple of this many rows
_TILE, _SWEPT = 16, 32
_MOST_EDGES_TO_SWEEP = 32  # with more, searching for each value is quicker

GRID_COLUMN = np.dtype([("feature", np.int64), ("start", np.int64), ("n_edges", np.int64)])


class Grid(NamedTuple):
    """A column's edges start at `start` and are padded with one or more infinities to whole tiles of 16.

    If that makes several tiles, one more follows them, holding the last edge of each.
    """

    columns: np.ndarray  # (n_columns,) GRID_COLUMN, in order of feature
    edges: np.ndarray  # float64
    single_edges: np.ndarray  # the same rounded down to float32, which is exact for float32 values
    places: np.ndarray  # int32: the column of each feature up to the last one in use, or -1


def make_grid(edges_of_feature: dict[int, np.ndarray]) -> Grid:
    columns = np.empty(len(edges_of_feature), GRID_COLUMN)
    columns["feature"], columns["n_edges"] = list(edges_of_feature), list(map(len, edges_of_feature.values()))
    padded = round_up(columns["n_edges"] + 1, _TILE)
    sizes = padded + _TILE * (padded > _TILE)
    columns["start"] = np.cumsum(sizes) - sizes
    flat = aligned_zeros(int(sizes.sum()), np.float64)
    flat[:] = np.inf
    for edges, start, size in zip(edges_of_feature.values(), columns["start"].tolist(), padded.tolist(), strict=True):
        flat[start : start + len(edges)] = edges
        if size > _TILE:
            flat[start + size : start + size + len(edges) // _TILE] = edges[_TILE - 1 :: _TILE]
    places = np.full(max(edges_of_feature, default=-1) + 1, -1, np.int32)
    places[columns["feature"]] = np.arange(len(columns))
    return Grid(columns, flat, _round_down(flat), places)


def _round_down(edges: np.ndarray) -> np.ndarray:
    singles = aligned_zeros(len(edges), np.float32)
    with np.errstate(over="ignore", under="ignore"):
        singles[:] = edges
        return np.nextafter(singles, np.float32(-np.inf), out=singles, where=singles > edges)


@inlined
def _count_below(edges: np.ndarray, start: int, value: float) -> int:
    """In one tile. Joining two registers' comparisons would cost more than counting twice."""
    if HAS_WIDE_REGISTERS:
        return count_true(load(edges, start, _TILE) < value)
    return count_true(load(edges, start, 8) < value) + count_true(load(edges, start + 8, 8) < value)


@inlined
def find_bin(edges: np.ndarray, start: int, n_edges: int, value: float) -> int:
    skipped = _TILE * _count_below(edges, start + (n_edges // _TILE + 1) * _TILE, value) if n_edges >= _TILE else 0
    return skipped + _count_below(edges, start + skipped, value) + (value == value)


@inlined
def _sweep(edges: np.ndarray, start: int, n_edges: int, values: np.ndarray, out: np.ndarray) -> None:
    """Count the edges below each of RUN values, as many at a time as stay in registers."""
    for row in range(0, RUN, _SWEPT):
        some, counts = load(values, row, _SWEPT), full(_SWEPT, 0, edges.dtype)
        for edge in range(n_edges):
            counts += where(some > edges[np.uint64(start + edge)], full(_SWEPT, 1, edges.dtype), 0)
        store(out, row, astype(counts, np.int32))


@inlined
def _bin_run(edges: np.ndarray, start: int, n_edges: int, values: np.ndarray, out: np.ndarray) -> None:
    """`find_bin` for RUN values, with the first search made for all of them at once."""
    is_long = n_edges > _MOST_EDGES_TO_SWEEP
    first = start + (n_edges // _TILE + 1) * _TILE if is_long else start
    _sweep(edges, first, n_edges // _TILE if is_long else n_edges, values, out)
    for row in range(RUN if is_long else 0):
        skipped = _TILE * out[row]
        out[row] = skipped + _count_below(edges, start + skipped, values[row])
    for row in range(0, RUN, _SWEPT):
        some = load(values, row, _SWEPT)
        store(out, row, where(some == some, load(out, row, _SWEPT) + 1, 0))


@kernel
def _bin_dense(
    locations: np.ndarray, grid: Grid, start: int, stop: int, singles: np.ndarray, doubles: np.ndarray, out: np.ndarray
) -> None:
    """singles, doubles: (RUN,) scratch of float32 and of float64."""
    for first in range(start, stop, RUN):
        piece, offset = divmod(first - start, out.shape[2])
        for place, column in enumerate(grid.columns):
            location, bins = locations[column.feature], out[piece, place, offset:]
            if location.size == 4:
                read_run(location, first, stop - first, singles)
                _bin_run(grid.single_edges, column.start, column.n_edges, singles, bins)
            else:
                read_run(location, first, stop - first, doubles)
                _bin_run(grid.edges, column.start, column.n_edges, doubles, bins)


@kernel
def _bin_entries(grid: Grid, places: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for entry, place in enumerate(places):
        out[entry] = find_bin(grid.edges, grid.columns[place].start, grid.columns[place].n_edges, values[entry])


def bin_entries(grid: Grid, places: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The bin of each value in the grid column at the same position in `places`."""
    bins = np.empty(len(values), np.uint8)
    _bin_entries(grid, np.require(places, np.int32, ["C", "W"]), np.require(values, np.float64, ["C", "W"]), bins)
    return bins


def zero_bins(grid: Grid) -> np.ndarray:
    """The bin of 0.0 in each column."""
    return bin_entries(grid, np.arange(len(grid.columns)), np.zeros(len(grid.columns)))


@kernel
def _bin_sparse(row_starts: np.ndarray, features: np.ndarray, values: np.ndarray, grid: Grid, out: np.ndarray) -> None:
    for piece in range(len(out)):
        for place, column in enumerate(grid.columns):
            zero_bin = find_bin(grid.edges, column.start, column.n_edges, 0.0)
            for offset in range(0, out.shape[2], BLOCK):
                store(out, (piece, place, offset), full(BLOCK, zero_bin, np.uint8))
    for row in range(len(row_starts) - 1):
        piece, offset = divmod(row, out.shape[2])
        for entry in range(row_starts[row], row_starts[row + 1]):
            place = grid.places[features[entry]] if features[entry] < len(grid.places) else -1
            if place >= 0:
                column = grid.columns[place]
                out[piece, place, offset] = find_bin(grid.edges, column.start, column.n_edges, values[entry])


def bin_rows(grid: Grid, features: Features, start: int, stop: int, out: np.ndarray) -> None:
    """Bin rows `start` to `stop` into `out`, (n_pieces, n_columns, a multiple of BLOCK) uint8, piece by piece."""
    if isinstance(features, DenseFeatures):
        _bin_dense(features.locations, grid, start, stop, np.zeros(RUN, np.float32), np.zeros(RUN), out)
    else:
        row_starts = features.indptr[start : stop + 1].astype(np.int64)
        entries = slice(row_starts[0], row_starts[-1])
        indices, values = features.indices[entries].astype(np.uint32), features.data[entries].astype(np.float64)
        _bin_sparse(row_starts - row_starts[0], indices, values, grid, out)
