"""A training table as bytes, laid out for growing trees.

Rows are cut into chunks of equal length, padded at the end of each table. A chunk is the unit that a
thread owns, and is short enough for its rows to be numbered in 16 bits and to stay in the cache.

A column's histogram cells form tiles of 16, and its bins run across the tiles, here three:

    0 3 6 ... 45 | 1 4 7 ... 46 | 2 5 8 ... 47

So running sums over the bins come from adding whole tiles. A bin's *place* is that of its cell within the column.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from keyaki._native.compile import inlined, kernel
from keyaki._native.memory import aligned_zeros, round_up
from keyaki._native.team import for_each
from keyaki._native.vector import Vector, full, lane_numbers
from keyaki.table.bundles import assign_lanes, to_lanes
from keyaki.table.features import DenseFeatures, Features, gather
from keyaki.table.grid import BLOCK, Grid, bin_entries, bin_rows, zero_bins

GROUP = 32  # lanes, which are columns or bundles of them, that lie side by side in `by_row`
TILE = 16  # a column's histogram cells are padded to a multiple of this
_LONGEST_CHUNK = 2**15
# By a column's number of tiles, then by bin.
_PLACES = np.array([np.arange(256) % n * TILE + np.arange(256) // n for n in (1, *range(1, 17))]).astype(np.uint8)

BINNED_COLUMN = np.dtype(
    [
        ("first_cell", np.int64),  # where its bins start in a histogram
        ("n_bins", np.int32),  # with the one for missing values
        ("lane", np.int32),  # its place in `by_row`, and...
        ("shift", np.uint8),  # ...0 unless it shares that: see `bundles`
        ("n_tiles", np.uint8),
        ("zero_bin", np.uint8),
        ("zero_place", np.uint8),
        ("is_category", np.bool_),
        ("direction", np.int8),  # 1 if scores must not fall along it, -1 if they must not rise
    ],
    align=True,
)


class Bins(NamedTuple):
    """A dense table has empty sparse arrays, and a sparse one has no groups and no columns in `by_column`."""

    columns: np.ndarray  # (n_columns + 1,) BINNED_COLUMN; the last only marks the end of the cells
    by_row: np.ndarray  # (n_groups, n_rows, up to GROUP) uint8 places, for histograms
    by_column: np.ndarray  # (n_chunks, n_columns, chunk_length) uint8 bins, for partitions
    is_bundled: bool
    row_starts: np.ndarray  # (n_rows + 1,) int64: where each row's entries start in...
    row_cells: np.ndarray  # ...uint32, their histogram cells
    column_starts: np.ndarray  # (n_columns + 1,) int64: where each column's entries start in...
    column_rows: np.ndarray  # ...uint32, their rows in order, and...
    column_bins: np.ndarray  # ...uint8, their bins


class BinnedTables(NamedTuple):
    bins: Bins
    grid: Grid
    rows: list[slice]  # where each table's rows are
    n_rows: int  # padding included

    def spread(self, per_table: Sequence[Any], dtype: Any) -> np.ndarray:
        """One array for all rows from a value or an array for each table. Padding is zero."""
        out = aligned_zeros(self.n_rows, dtype)
        for rows, values in zip(self.rows, per_table, strict=True):
            out[rows] = values
        return out


@inlined
def place_of(column: Any, bin_: int) -> int:
    return _PLACES[column.n_tiles, bin_]


@inlined
def tiles_of(column: Any) -> range:
    """The places at which its tiles start."""
    return range(0, np.int64(column.n_bins), TILE)


@inlined
def bins_at(column: Any, tile: Any) -> Vector:
    """The bins of the tile that starts at this place, or of another tile in each lane."""
    return lane_numbers(full(TILE, 0, np.int32)) * column.n_tiles + (tile >> 4)


def bin_tables(
    tables: Sequence[Features], grid: Grid, categories: Sequence[int], n_threads: int, may_bundle: bool = False
) -> BinnedTables:
    """Bin the training table, then any others. `categories` are the features that hold categories."""
    sizes = [table.shape[0] for table in tables]
    n_chunks = round_up(-(-sizes[0] // _LONGEST_CHUNK), n_threads)
    chunk_length = round_up(-(-sizes[0] // n_chunks), BLOCK)
    starts = np.cumsum([0, *(round_up(size, chunk_length) for size in sizes)]).tolist()
    rows = [slice(start, start + size) for start, size in zip(starts, sizes, strict=False)]
    columns = _describe_columns(grid, categories)
    n_rows, n_dense = starts[-1], len(grid.columns) if isinstance(tables[0], DenseFeatures) else 0
    by_column = aligned_zeros((n_rows // chunk_length, n_dense, chunk_length), np.uint8)
    n_threads = n_threads if n_rows * n_dense > 100_000 else 1
    for table, place in zip(tables, rows, strict=True) if n_dense else ():
        _fill_columns(grid, table, by_column[place.start // chunk_length :], n_threads)
    if may_bundle and n_dense:
        assign_lanes(columns[:-1], by_column, rows)
    bins = Bins(
        columns,
        _by_row(columns[:n_dense], by_column, n_threads),
        by_column,
        bool(columns["shift"].any()),
        *(np.empty(0, dtype) for dtype in (np.int64, np.uint32, np.int64, np.uint32, np.uint8)),
    )
    if n_dense < len(grid.columns):
        bins = _with_sparse(bins, grid, tables, np.diff(starts))
    return BinnedTables(bins, grid, rows, n_rows)


def _describe_columns(grid: Grid, categories: Sequence[int]) -> np.ndarray:
    columns = np.zeros(len(grid.columns) + 1, BINNED_COLUMN)
    columns["n_bins"][:-1] = grid.columns["n_edges"] + 2
    columns["n_tiles"] = n_tiles = -(-columns["n_bins"] // TILE)
    columns["first_cell"][1:] = np.cumsum(n_tiles[:-1] * TILE)
    columns["lane"] = np.arange(len(columns))
    columns["zero_bin"][:-1] = zero_bins(grid)
    columns["zero_place"] = _PLACES[n_tiles, columns["zero_bin"]]
    columns["is_category"][:-1] = np.isin(grid.columns["feature"], categories)
    return columns


@kernel
def _transpose(chunk: np.ndarray, places: np.ndarray, first_row: int, by_row: np.ndarray) -> None:
    """Copy a chunk, (n_lanes, chunk_length), into `by_row`. places: (n_lanes, 256), what each byte becomes."""
    for start in range(0, chunk.shape[1], BLOCK):
        for lane in range(len(chunk)):
            source, target = chunk[lane, start:], by_row[lane // GROUP, first_row + start :]
            for row in range(BLOCK):
                target[row, lane % GROUP] = places[lane, source[row]]


def _fill_columns(grid: Grid, table: Features, out: np.ndarray, n_threads: int) -> None:
    length, n_rows = out.shape[2], table.shape[0]

    def fill_chunk(chunk: int) -> None:
        bin_rows(grid, table, chunk * length, min((chunk + 1) * length, n_rows), out[chunk : chunk + 1])

    for_each(range(-(-n_rows // length)), fill_chunk, n_threads)


def _by_row(columns: np.ndarray, by_column: np.ndarray, n_threads: int) -> np.ndarray:
    (n_chunks, _, length), n_lanes = by_column.shape, int(columns["lane"].max(initial=-1)) + 1
    out = aligned_zeros(
        (-(-n_lanes // GROUP), n_chunks * length, GROUP if n_lanes > GROUP // 2 else GROUP // 2), np.uint8
    )

    places, unchanged = _PLACES[columns["n_tiles"]], _PLACES[np.ones(n_lanes, int)]

    def copy_chunk(chunk: int) -> None:
        if n_lanes < len(columns):
            _transpose(to_lanes(columns, places, by_column[chunk]), unchanged, chunk * length, out)
        else:
            _transpose(by_column[chunk], places, chunk * length, out)

    for_each(range(n_chunks if n_lanes else 0), copy_chunk, n_threads)
    return out


def _with_sparse(bins: Bins, grid: Grid, tables: Sequence[Features], padded_sizes: np.ndarray) -> Bins:
    pieces = []
    for table, size in zip(tables, padded_sizes, strict=True):
        if isinstance(table, DenseFeatures):
            table = sparse.csr_array(gather(table, np.arange(table.shape[1]), np.arange(table.shape[0])).T)
        if len(grid.columns) < table.shape[1]:
            table = table[:, grid.columns["feature"]]
        entries = bin_entries(grid, table.indices, table.data)
        indptr = np.pad(table.indptr, (0, size - table.shape[0]), "edge")
        pieces.append(sparse.csr_array((entries, table.indices, indptr), (size, table.shape[1])))
    by_row = sparse.vstack(pieces, "csr") if len(pieces) > 1 else pieces[0]
    by_column = by_row.tocsc()
    places = _PLACES.take((bins.columns["n_tiles"] * np.uint16(256))[by_row.indices] + by_row.data)
    return bins._replace(
        row_starts=by_row.indptr.astype(np.int64),
        row_cells=bins.columns["first_cell"].astype(np.uint32)[by_row.indices] + places,
        column_starts=by_column.indptr.astype(np.int64),
        column_rows=by_column.indices.astype(np.uint32),
        column_bins=by_column.data,
    )
