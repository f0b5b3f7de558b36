"""A grid of bin edges, and turning features into bytes with it. Training and prediction both do that here.

A missing value is in bin 0. Any other is in bin 1 + (number of edges below it), so `value <= edges[b - 1]`
exactly when its bin is at most b.
"""

from typing import Any, NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner, kernel
from keyaki._native.memory import aligned_zeros, round_up
from keyaki._native.vector import count_true, full, load, store, where
from keyaki.table.features import DenseFeatures, Features, read_value

MOST_BINS = 255  # not counting the bin for missing values
BLOCK = 256  # rows that are binned together
_TILE = 16
_MOST_EDGES_TO_SWEEP = 32  # with more, searching for each value is quicker

GRID_COLUMN = np.dtype([("feature", np.int64), ("start", np.int64), ("n_edges", np.int64)])


class Grid(NamedTuple):
    """A column's edges start at `start` and are padded with one or more infinities to whole tiles of 16.

    If that makes several tiles, one more follows them, holding the last edge of each.
    """

    columns: np.ndarray  # (n_columns,) GRID_COLUMN, in order of feature
    edges: np.ndarray  # float64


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
    return Grid(columns, flat)


@inlined
def find_bin(edges: np.ndarray, start: int, n_edges: int, value: float) -> int:
    skipped = 0
    if n_edges >= _TILE:
        skipped = _TILE * count_true(load(edges, start + (n_edges // _TILE + 1) * _TILE, _TILE) < value)
    return skipped + count_true(load(edges, start + skipped, _TILE) < value) + (value == value)


@inner
def _sweep_edges(edges: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Bin a block of `values` by comparing all of them with one edge after another."""
    for row in range(0, BLOCK, 64):
        batch = load(values, row, 64)
        bins = where(batch == batch, full(64, 1, np.uint8), 0)
        for edge in edges:
            bins = where(batch > edge, bins + 1, bins)
        store(out, row, bins)


@kernel
def _bin_dense(locations: np.ndarray, grid: Grid, start: int, stop: int, values: np.ndarray, out: np.ndarray) -> None:
    for first in range(start, stop, BLOCK):
        piece, offset = divmod(first - start, out.shape[2])
        n_rows = min(BLOCK, stop - first)
        for place, column in enumerate(grid.columns):
            location, bins = locations[column.feature], out[piece, place, offset:]
            first_edge, n_edges = column.start, column.n_edges
            for row in range(n_rows):
                values[row] = read_value(location, first + row)
            if n_edges <= _MOST_EDGES_TO_SWEEP:
                _sweep_edges(grid.edges[first_edge : first_edge + n_edges], values, bins)
            else:
                for row in range(n_rows):
                    bins[row] = find_bin(grid.edges, first_edge, n_edges, values[row])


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


def bin_sparse(grid: Grid, features: Any) -> Any:
    """The stored entries' bins as a CSR matrix with the grid's columns."""
    if len(grid.columns) < features.shape[1]:
        features = features[:, grid.columns["feature"]]
    bins = bin_entries(grid, features.indices, features.data)
    return type(features)((bins, features.indices, features.indptr), features.shape)


@kernel
def _scatter(row_starts: np.ndarray, places: np.ndarray, bins: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(row_starts) - 1):
        piece, offset = divmod(row, out.shape[2])
        for entry in range(row_starts[row], row_starts[row + 1]):
            out[piece, places[entry], offset] = bins[entry]


def bin_rows(grid: Grid, features: Features, start: int, stop: int, out: np.ndarray) -> None:
    """Bin rows `start` to `stop` into `out`, (n_pieces, n_columns, a multiple of BLOCK) uint8, piece by piece."""
    if isinstance(features, DenseFeatures):
        _bin_dense(features.locations, grid, start, stop, aligned_zeros(BLOCK, np.float64), out)
    else:
        binned = bin_sparse(grid, features[start:stop])
        out[:] = zero_bins(grid)[:, None]
        _scatter(binned.indptr.astype(np.int64), binned.indices.astype(np.int32, copy=False), binned.data, out)
