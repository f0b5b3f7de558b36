"""The tile: the overlap of a few rows with many points, at the speed of a matrix product.

The overlap of a and b is a·b, or for Manhattan distance Σ min(a, b). Either way a row's size is its
overlap with itself, and

    squared Euclidean or Manhattan distance = size(a) + size(b) - 2 overlap(a, b)

A tile is small enough to stay in the nearest cache, where neighbours sift it and kernels exponentiate it.
Each entry is summed in column order, so it does not depend on what else is in the tile.
Dense coordinates are floats, or for a·b alone, pairs of int16 (`whole.py`).
"""

from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner, kernel
from keyaki._native.lanes import dot_add, lanes_in_two_registers
from keyaki._native.memory import aligned_zeros, round_up
from keyaki._native.vector import Vector, load, minimum, store
from keyaki.pairwise.rows import Rows

HEIGHT, WIDTH = 6, 32  # the rows that are taken together, and the points in a panel

_BYTES_OF_POINTS = 2**18  # a span of points stays in the second cache while every row passes over it
_BYTES_OF_TILE = 24 * 2**10
_LONGEST_SPAN = 2**14
_COLUMNS_IN_CACHE = 128  # of a panel that is being filled
_CYCLES_PER_LOOKUP = 60  # to find where a span lies in a sparse column


class Frame(NamedTuple):
    """A tile works on `(row - centre) * factor`, rounded to `dtype`. Only the dense part is centred."""

    centre: np.ndarray
    factor: float
    dtype: type


class Points(NamedTuple):
    """Rows laid out column by column. A point is known by its place here."""

    panels: np.ndarray  # (n_panels, n_dense, WIDTH)
    offsets: np.ndarray  # (n_panels * WIDTH,), added to each overlap
    starts: np.ndarray  # (n_sparse + 1,) int64: where each sparse column's entries begin
    places: np.ndarray  # (n_entries,) uint32, rising within a column
    values: np.ndarray  # (n_entries,)


@kernel
def _measure(rows: Rows, centre: np.ndarray, is_manhattan: bool, out: np.ndarray) -> None:
    for row in range(len(rows.dense)):
        size = norm = 0.0
        for column in range(len(centre)):
            value = rows.dense[row, column] - centre[column]
            size += value if is_manhattan else value * value
            norm += abs(value)
        for value in rows.values[rows.starts[row] : rows.starts[row + 1]]:
            size += abs(value) if is_manhattan else value * value
            norm += abs(value)
        out[0, row], out[1, row] = size, norm if is_manhattan else size


def measure(rows: Rows, centre: np.ndarray, is_manhattan: bool = False) -> np.ndarray:
    """(2, n_rows): each centred row's size, and its distance from the centre. For Euclid these are the same."""
    out = np.empty((2, rows.n_rows))
    _measure(rows, centre, is_manhattan, out)
    return out


def _count_entries(rows: Rows, chosen: np.ndarray) -> int:
    return int((rows.starts[chosen + 1] - rows.starts[chosen]).sum()) if rows.n_sparse else 0


@kernel
def _copy_rows(rows: Rows, chosen: np.ndarray, centre: np.ndarray, factor: float, out: Rows) -> None:
    n_entries = 0
    for place, row in enumerate(chosen):
        for column in range(len(centre)):
            out.dense[place, column] = (rows.dense[row, column] - centre[column]) * factor
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            out.columns[n_entries], out.values[n_entries] = rows.columns[entry], rows.values[entry] * factor
            n_entries += 1
        out.starts[place + 1] = n_entries
    out.starts[len(chosen) :] = n_entries


def frame_rows(rows: Rows, chosen: np.ndarray, frame: Frame) -> Rows:
    """The chosen rows in a frame, with rows of zeros up to a multiple of `HEIGHT`."""
    n_rows, n_entries = round_up(len(chosen), HEIGHT), _count_entries(rows, chosen)
    dense: np.ndarray = np.zeros((n_rows, len(frame.centre)), frame.dtype)
    values = np.empty(n_entries, dense.dtype)
    out = Rows(dense, np.zeros(n_rows + 1, np.int64), np.empty(n_entries, np.int32), values, rows.n_sparse)
    _copy_rows(rows, chosen, frame.centre, frame.factor, out)
    return out


@kernel
def _transpose_rows(rows: Rows, chosen: np.ndarray, centre: np.ndarray, factor: float, out: Points) -> None:
    for number, panel in enumerate(out.panels):
        for first in range(0, len(centre), _COLUMNS_IN_CACHE):
            middle, target = centre[first : first + _COLUMNS_IN_CACHE], panel[first:]
            for lane, row in enumerate(chosen[number * WIDTH : (number + 1) * WIDTH]):
                values = rows.dense[row, first:]
                for column in range(len(middle)):
                    target[column, lane] = (values[column] - middle[column]) * factor
    for row in chosen:
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            out.starts[rows.columns[entry]] += 1
    for column in range(rows.n_sparse):
        out.starts[column + 1] += out.starts[column]
    # Each column's start is now at its end, and moves back to where it belongs as the column fills.
    for place in range(len(chosen) - 1, -1, -1):
        for entry in range(rows.starts[chosen[place]], rows.starts[chosen[place] + 1]):
            slot = out.starts[rows.columns[entry]] = out.starts[rows.columns[entry]] - 1
            out.places[slot], out.values[slot] = place, rows.values[entry] * factor


def frame_points(rows: Rows, chosen: np.ndarray, frame: Frame, offsets: np.ndarray, padding: float = 0.0) -> Points:
    """The chosen rows in a frame, as points. Those that fill the last panel are zero, with the offset `padding`."""
    n_points, n_entries = round_up(len(chosen), WIDTH), _count_entries(rows, chosen)
    out = Points(
        aligned_zeros((n_points // WIDTH, len(frame.centre), WIDTH), frame.dtype),
        np.full(n_points, padding, frame.dtype),
        np.zeros(rows.n_sparse + 1, np.int64),
        np.empty(n_entries, np.uint32),
        np.empty(n_entries, frame.dtype),
    )
    out.offsets[: len(chosen)] = offsets
    _transpose_rows(rows, chosen, frame.centre, frame.factor, out)
    return out


@kernel
def _take_lanes(cells: np.ndarray, firsts: np.ndarray, out: np.ndarray) -> None:
    for number, panel in enumerate(out):
        own = firsts[number * WIDTH :]
        for column in range(len(panel)):
            source, target = cells[column * WIDTH :], panel[column]
            for lane in range(WIDTH):
                target[lane] = source[own[lane]]


def take_dense_points(points: Points, chosen: np.ndarray, room: np.ndarray) -> Points:
    """Some points that have no sparse part, in panels lent by `room`. It is quicker than framing them anew."""
    chosen = np.pad(chosen, (0, -len(chosen) % WIDTH), "edge")
    firsts = (chosen // WIDTH * points.panels[0].size + chosen % WIDTH).astype(np.uint64)
    _take_lanes(points.panels.ravel(), firsts, panels := room[: len(chosen) // WIDTH])
    return points._replace(panels=panels, offsets=points.offsets[chosen])


def new_tile(points: Points) -> np.ndarray:
    """(HEIGHT, span), as wide as suits these points."""
    size = points.panels.itemsize
    span = min(_BYTES_OF_POINTS // max(points.panels.shape[1], 1), _BYTES_OF_TILE // HEIGHT) // size
    # Each of a row's sparse entries is looked up once for each span, which must be long enough to pay for that.
    lookups = len(points.values) / len(points.offsets) * _CYCLES_PER_LOOKUP
    span = min(max(span, int(8 * lookups * WIDTH / (points.panels.shape[1] + 4))), _LONGEST_SPAN, len(points.offsets))
    return aligned_zeros((HEIGHT, round_up(max(span, 1), WIDTH)), points.values.dtype)


def cycles_per_pair(rows: Rows) -> float:
    """Roughly what a float32 tile of these rows against their like costs for each entry."""
    shares = np.bincount(rows.columns) / rows.n_rows
    lookups = shares.sum() * _CYCLES_PER_LOOKUP / min(max(rows.n_rows, 1), _LONGEST_SPAN)
    return float((rows.dense.shape[1] + 4) / WIDTH + 2 * np.square(shares).sum() + lookups)


@inlined
def _add_overlap(sums: Vector, value: float, column: Vector, is_manhattan: bool) -> Vector:
    return sums + minimum(column, value) if is_manhattan else dot_add(column, value, sums)


@inlined
def _fill_dense(six: np.ndarray, points: Points, start: int, stop: int, is_manhattan: bool, out: np.ndarray) -> None:
    lanes = lanes_in_two_registers(out)  # so the running sums take twelve registers, which every processor has
    for place in range(start, stop, lanes):
        panel = points.panels[place // WIDTH]
        a = b = c = d = e = f = load(points.offsets, place, lanes)
        for j in range(len(panel)):
            column = load(panel, (j, place % WIDTH), lanes)
            a = _add_overlap(a, six[0, j], column, is_manhattan)
            b = _add_overlap(b, six[1, j], column, is_manhattan)
            c = _add_overlap(c, six[2, j], column, is_manhattan)
            d = _add_overlap(d, six[3, j], column, is_manhattan)
            e = _add_overlap(e, six[4, j], column, is_manhattan)
            f = _add_overlap(f, six[5, j], column, is_manhattan)
        for i, sums in enumerate((a, b, c, d, e, f)):
            store(out, (i, place - start), sums)


@inlined
def _first_entry(points: Points, column: int, place: int) -> int:
    """The column's first entry at or after `place`."""
    low, high = points.starts[column], points.starts[column + 1]
    if place == 0 or place == len(points.offsets):
        return high if place else low
    while low < high:
        middle = (low + high) >> 1
        is_before = points.places[middle] < place
        low, high = middle + 1 if is_before else low, high if is_before else middle
    return low


@inlined
def _add_sparse(
    rows: Rows, row: int, points: Points, start: int, stop: int, is_manhattan: bool, out: np.ndarray
) -> None:
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        column, a = rows.columns[entry], rows.values[entry]
        entries = slice(_first_entry(points, column, start), _first_entry(points, column, stop))
        places, values = points.places[entries], points.values[entries]
        for i in range(len(places)):
            b = values[i]
            # Unlike min(a, b), this is 0 whenever either is. It goes with a size of |a|.
            overlap = max(min(a, b), -max(a, b), a - a) if is_manhattan else a * b
            out[np.uint64(places[i] - start)] += overlap


@inner
def fill_tile(
    rows: Rows, first: int, points: Points, start: int, stop: int, is_manhattan: bool, out: np.ndarray
) -> None:
    """out[i, j] = offset of point start + j, plus its overlap with row first + i. `WIDTH` divides start and stop."""
    six = rows.dense[first : first + HEIGHT]
    if is_manhattan:  # as a constant, the choice leaves the innermost loop
        _fill_dense(six, points, start, stop, True, out)
    else:
        _fill_dense(six, points, start, stop, False, out)
    if len(points.values):
        for i in range(HEIGHT):
            _add_sparse(rows, first + i, points, start, stop, is_manhattan, out[i])
