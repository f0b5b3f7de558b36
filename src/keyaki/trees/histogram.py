"""Histograms: for every bin of every column, the sums of a leaf's gradients, curvatures and rows.

A histogram is (3, n_cells) integers. Functions here work on a range of columns, so threads can share one.
"""

from typing import Any

import numpy as np

from keyaki._native.compile import inlined, inner
from keyaki._native.memory import aligned_zeros, prefetch
from keyaki._native.vector import astype, full, lane_numbers, load, store, total, view, where
from keyaki.table.bins import GROUP, TILE, Bins, tiles_of
from keyaki.trees.partition import ACTIVE, Partition, leaf_slice
from keyaki.trees.units import ROOM, Sums, bulk, is_crowded, row_units, unpack

_WORDS_PER_COLUMN = 264  # with 256, every column's commonest bin would compete for the same cache set
_ROWS_AHEAD = 16


def new_words(bins: Bins) -> np.ndarray:
    """Packed sums for one group of columns, or for all of a sparse table's. They are zero between uses."""
    n_words = bins.columns["first_cell"][-1] if len(bins.row_starts) else GROUP * _WORDS_PER_COLUMN + TILE
    return aligned_zeros(int(n_words), np.int64)


@inlined
def _cells(bins: Bins, columns: range) -> range:
    return range(bins.columns[columns.start].first_cell, bins.columns[columns.stop].first_cell, TILE)


@inlined
def _add_word(word: int, places: int, first_lane: int, n_lanes: int, words: np.ndarray) -> None:
    """`places` has a byte for each lane, the first lowest. Shifting them out is quicker than loading each."""
    for lane in range(n_lanes):
        words[np.uint64((first_lane + lane) * _WORDS_PER_COLUMN + (places >> 8 * lane & 255))] += word


@inlined
def _add_rows(n_fours: int, job: tuple[Any, ...]) -> tuple[int, int]:
    """This loop is most of a fit. With `n_fours` a constant, it is unrolled and keeps all it needs in registers."""
    group, first, n_others, units, rows, room, words = job
    for i in range(len(rows)):
        ahead = rows[np.uint64(min(i + _ROWS_AHEAD, len(rows) - 1))]
        prefetch(group, (ahead, first))
        prefetch(units, ahead)
        row = rows[i]
        word = units[row]
        room -= bulk(word)
        if room < 0:
            return i, 0
        for lane in range(0, 4 * n_fours, 4):
            _add_word(word, total(view(load(group, (row, first + lane), 4), np.uint32)), lane, 4, words)
        for other in range(3):
            if other < n_others:
                lane = 4 * n_fours + other
                _add_word(word, group[row, np.uint64(first + lane)], lane, 1, words)
    return len(rows), room


@inner
def add_packed_rows(
    group: np.ndarray,
    first: int,
    n_columns: int,
    units: np.ndarray,
    rows: np.ndarray,
    room: int,
    words: np.ndarray,
) -> tuple[int, int]:
    """Add rows to `words` while there is room. Returns how many were added and the room left.

    group: (n_rows, width) places, read from column `first`. units: (n_rows,).
    """
    for i in range(min(_ROWS_AHEAD, len(rows))):
        prefetch(group, (rows[i], 0))
        prefetch(units, rows[i])
    n, job = n_columns // 4, (group, first, n_columns % 4, units, rows, room, words)
    if n < 2:
        return _add_rows(1, job) if n == 1 else _add_rows(0, job)
    if n < 4:
        return _add_rows(3, job) if n == 3 else _add_rows(2, job)
    if n < 6:
        return _add_rows(5, job) if n == 5 else _add_rows(4, job)
    return _add_rows(8, job) if n == 8 else _add_rows(7, job) if n == 7 else _add_rows(6, job)


@inner
def _flush(bins: Bins, lanes: range, columns: range, is_first: bool, words: np.ndarray, out: np.ndarray) -> None:
    """Move the packed sums of those `columns` that are in `lanes` into `out`, replacing its content if `is_first`."""
    zeros = full(TILE, 0, np.int64)
    for column in bins.columns[columns.start : columns.stop]:
        if not lanes.start <= column.lane < lanes.stop:
            continue
        first_word = (column.lane - lanes.start) * _WORDS_PER_COLUMN + column.shift
        first_word = column.first_cell if len(bins.row_starts) else first_word
        for tile in tiles_of(column):
            some, cell = load(words, first_word + tile, TILE), column.first_cell + tile
            if bins.is_bundled:
                some = where(lane_numbers(zeros) < column.n_bins, some, 0)
            else:
                store(words, first_word + tile, zeros)
            sums = unpack(some)
            for plane in range(3):
                part = astype(sums[plane], out.dtype)
                store(out, (plane, cell), part if is_first else part + load(out, (plane, cell), TILE))
    for word in range(0, len(lanes) * _WORDS_PER_COLUMN if bins.is_bundled else 0, TILE):
        store(words, word, zeros)


@inner
def _fill_packed(
    bins: Bins,
    units: np.ndarray,
    partition: Partition,
    leaf: int,
    chunks: range,
    lanes: range,
    columns: range,
    words: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill those `columns` that are in `lanes`, which lie within one group."""
    group, length = bins.by_row[lanes.start // GROUP], partition.rows.shape[1]
    room, is_first = ROOM, True
    for chunk in chunks:
        rows, start = partition.rows[chunk][leaf_slice(partition, chunk, ACTIVE, leaf)], chunk * length
        while len(rows):
            n_added, room = add_packed_rows(
                group[start:], lanes.start % GROUP, len(lanes), units[0, start:], rows, room, words
            )
            rows = rows[n_added:]
            if len(rows):
                _flush(bins, lanes, columns, is_first, words, out)
                room, is_first = ROOM, False
    _flush(bins, lanes, columns, is_first, words, out)


@inlined
def _add_to_cell(cell: int, sums: tuple[int, int, int], out: np.ndarray) -> None:
    for plane in range(3):
        out[plane, cell] += sums[plane]


@inner
def _fill_sparse(
    bins: Bins,
    units: np.ndarray,
    partition: Partition,
    leaf: int,
    chunks: range,
    columns: range,
    words: np.ndarray,
    out: np.ndarray,
) -> None:
    """Each row reaches few of the cells, so words are moved to `out` only when one of them is nearly full."""
    cells, is_first = _cells(bins, columns), True
    for chunk in chunks:
        rows, start = partition.rows[chunk][leaf_slice(partition, chunk, ACTIVE, leaf)], chunk * partition.rows.shape[1]
        row_starts, own_units = bins.row_starts[start:], units[0, start:]
        for i, row in enumerate(rows):
            prefetch(row_starts, rows[np.uint64(min(i + 16, len(rows) - 1))])
            ahead = rows[np.uint64(min(i + 8, len(rows) - 1))]
            prefetch(own_units, ahead)
            prefetch(bins.row_cells, row_starts[ahead])
            prefetch(bins.row_cells, row_starts[ahead + 1])
            word, crowding = own_units[row], 0
            for entry in range(row_starts[row], row_starts[row + 1]):
                cell = bins.row_cells[np.uint64(entry)]
                if np.uint64(cell - cells.start) < np.uint64(cells.stop - cells.start):
                    words[cell] += word
                    crowding |= is_crowded(words[cell])
            if crowding and is_first:
                _flush(bins, columns, columns, True, words, out)
                is_first = False
            elif crowding:
                for cell in bins.row_cells[row_starts[row] : row_starts[row + 1]]:
                    if cells.start <= cell < cells.stop:
                        _add_to_cell(cell, unpack(words[cell]), out)
                        words[cell] = 0
    _flush(bins, columns, columns, is_first, words, out)


@inner
def _fill_unpacked(
    bins: Bins,
    units: np.ndarray,
    partition: Partition,
    leaf: int,
    chunks: range,
    columns: range,
    out: np.ndarray,
) -> None:
    """For wide units."""
    cells = _cells(bins, columns)
    for plane in range(3):
        for cell in cells:
            store(out, (plane, cell), full(TILE, 0, np.int32))
    for chunk in chunks:
        for row_in_chunk in partition.rows[chunk][leaf_slice(partition, chunk, ACTIVE, leaf)]:
            row = chunk * partition.rows.shape[1] + row_in_chunk
            gradient, curvature = row_units(units, row)
            if len(bins.row_starts):
                for cell in bins.row_cells[bins.row_starts[row] : bins.row_starts[row + 1]]:
                    if cells.start <= cell < cells.stop:
                        _add_to_cell(cell, (gradient, curvature, 1), out)
            else:
                for column in columns:
                    cell = bins.columns[column].first_cell + bins.by_row[column // GROUP, row, column % GROUP]
                    _add_to_cell(cell, (gradient, curvature, 1), out)


@inlined
def fill(
    bins: Bins,
    units: np.ndarray,
    partition: Partition,
    leaf: int,
    chunks: range,
    columns: range,
    words: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set `columns` of the histogram `out` from the active rows that `leaf` has in `chunks`.

    A sparse or bundled table is filled without its zeros: see `add_zeros`. Wide units cannot use bundles.
    """
    if len(units) == 2:
        _fill_unpacked(bins, units, partition, leaf, chunks, columns, out)
        return
    if len(bins.row_starts):
        _fill_sparse(bins, units, partition, leaf, chunks, columns, words, out)
        return
    start, end = columns.start, columns.stop
    if bins.is_bundled:
        end = 0
        for column in bins.columns[columns.start : columns.stop]:
            start, end = min(start, column.lane), max(end, column.lane + 1)
    while start < end:
        lanes = range(start, min((start // GROUP + 1) * GROUP, end))
        _fill_packed(bins, units, partition, leaf, chunks, lanes, columns if bins.is_bundled else lanes, words, out)
        start = lanes.stop


@inner
def reduce(bins: Bins, parts: np.ndarray, columns: range, out: np.ndarray) -> None:
    """Set `columns` of `out` to the sum of `parts`, (n_parts, 3, n_cells)."""
    for plane in range(3):
        for cell in _cells(bins, columns):
            sums = load(parts, (0, plane, cell), TILE)
            for part in range(1, len(parts)):
                sums += load(parts, (part, plane, cell), TILE)
            store(out, (plane, cell), sums)


@inner
def add_zeros(bins: Bins, leaf: Sums, columns: range, out: np.ndarray) -> None:
    """Credit each sparse column's zero bin with whatever its entries leave of the leaf's sums."""
    for column in columns:
        for plane in range(3):
            sums: Any = full(TILE, 0, out.dtype)
            for cell in _cells(bins, range(column, column + 1)):
                sums += load(out, (plane, cell), TILE)
            out[plane, bins.columns[column].first_cell + bins.columns[column].zero_place] += leaf[plane] - total(sums)


@inner
def subtract(bins: Bins, child: np.ndarray, columns: range, parent: np.ndarray) -> None:
    """Turn `columns` of `parent` into the histogram of the sibling of `child`."""
    for plane in range(3):
        for cell in _cells(bins, columns):
            store(parent, (plane, cell), load(parent, (plane, cell), TILE) - load(child, (plane, cell), TILE))
