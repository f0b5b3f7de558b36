"""Exact neighbours by a scan of every point: a tile sifts them, and direct subtraction decides.

Let D be the distance (squared, if Euclidean) from query q to point p, and |q|, |p| their distances from
the centre. An entry of the tile comes of m roundings, each within 2⁻²⁴ of a number below 1.5 (|q| + |p|), so
the D that it implies is within c (|q| + |p|) of the truth, where c = (3m + 16) 2⁻²⁴ also covers rounding
the inputs. That margin is built into the sizes, which makes

    L = size(q) - c |q| - 2 entry

a lower bound on D: a point whose L is above the k-th distance so far needs no second look. And since
|p| ≤ 2 |q| + 2 D, there is an upper bound too: D ≤ (L + 6 c |q|) / (1 - 4 c).

Where it can, the tile works on rows rounded to whole numbers. The bounds then hold for the rounded rows, and
rounding has changed √D by no more than `blur`, the root of the number of columns.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined, kernel
from keyaki._native.lanes import as_bits, lowest_bit
from keyaki._native.vector import Vector, absolute, count_true, full, largest, load, maximum, total, where
from keyaki.neighbors.nearest import Nearest, is_nearer, replace_farthest
from keyaki.neighbors.tree import MOST_COLUMNS
from keyaki.pairwise.rows import Rows, central_point
from keyaki.pairwise.tile import HEIGHT, WIDTH, Frame, Points, fill_tile, frame_points, frame_rows, measure, new_tile
from keyaki.pairwise.whole import LONGEST_POINT, LONGEST_ROW, as_points, round_rows

_FARTHEST_POINT = 2.0**40  # from the centre, within the frame: far from both ends of float32's range
_FARTHEST_QUERY = 2.0**100  # beyond this a tile might overflow, so it is not trusted
_UNDERFLOW = 2.0**-100
_LANES = 8
_WHOLE_ERROR = 19 * 2.0**-24  # c, where the only rounding is of the finished entry to float32
_MOST_BLUR = 0.01  # as a share of a typical point's length; an outlier makes the whole numbers too coarse


class _Bounds(NamedTuple):
    """In the frame's units, L = base - 2 entry and D ≤ (L + slack) * stretch."""

    bases: np.ndarray  # (n_queries,)
    slacks: np.ndarray  # (n_queries,)
    stretch: float
    unit: float  # a distance of 1, in the frame
    blur: float


class _Search(NamedTuple):
    queries: Rows
    framed: Rows  # the queries, as the tile takes them
    rows: Rows
    points: Points  # the rows, likewise
    bounds: _Bounds


class _Scratch(NamedTuple):
    tile: np.ndarray  # (HEIGHT, span)
    places: np.ndarray  # (span + 1,) int64
    exact: np.ndarray  # (span,) float64


class Scan:
    def __init__(self, rows: Rows, is_manhattan: bool) -> None:
        self._rows, self._is_manhattan, self._centre = rows, is_manhattan, central_point(rows)
        self._sizes, self._norms = measure(rows, self._centre, is_manhattan)
        self._farthest, self._blur = max(self._norms.max(), 1e-280), math.sqrt(rows.dense.shape[1]) + 1e-3
        typical = LONGEST_POINT * math.sqrt(np.median(self._norms[:: rows.n_rows // 256 + 1]) / self._farthest)
        self._may_round = not (is_manhattan or rows.n_sparse) and self._blur < _MOST_BLUR * typical
        self._whole_frame = Frame(self._centre, LONGEST_POINT / math.sqrt(self._farthest), np.int16)
        longest = int(np.diff(rows.starts).max()) if rows.n_sparse else 0
        self._error, self._unit = (
            (3 * (rows.dense.shape[1] + 2 * longest) + 16) * 2.0**-24,
            _FARTHEST_POINT / self._farthest,
        )
        self._frame = Frame(self._centre, self._unit if is_manhattan else math.sqrt(self._unit), np.float32)
        _ = self._whole_points if self._may_round else self._float_points  # now, not once in each thread

    @cached_property
    def _whole_points(self) -> Points:
        rounded, sizes = round_rows(self._rows, self._whole_frame, WIDTH)
        return as_points(rounded, np.ceil(sizes * ((_WHOLE_ERROR - 1) / 2)))

    @cached_property
    def _float_points(self) -> Points:
        offsets = (self._error * self._norms - self._sizes) * (self._unit / 2)
        return frame_points(self._rows, np.arange(len(offsets)), self._frame, offsets, -np.inf)

    def search(self, queries: Rows, out: Nearest) -> None:
        sizes, norms = measure(queries, self._centre, self._is_manhattan)
        if self._may_round and math.sqrt(norms.max(initial=0)) * self._whole_frame.factor < LONGEST_ROW:
            search = self._in_whole_numbers(queries)
        else:
            search = self._in_floats(queries, sizes, norms)
        tile = new_tile(search.points)
        scratch = _Scratch(tile, np.empty(tile.shape[1] + 1, np.int64), np.empty(tile.shape[1]))
        _scan(search, self._is_manhattan, scratch, out)

    def _in_whole_numbers(self, queries: Rows) -> _Search:
        framed, sizes = round_rows(queries, self._whole_frame, HEIGHT)
        slacks = 6 * _WHOLE_ERROR * sizes + 2  # the offsets were rounded up
        unit = self._whole_frame.factor**2
        bounds = _Bounds((1 - _WHOLE_ERROR) * sizes, slacks, 1 / (1 - 4 * _WHOLE_ERROR), unit, self._blur)
        return _Search(queries, framed, self._rows, self._whole_points, bounds)

    def _in_floats(self, queries: Rows, sizes: np.ndarray, norms: np.ndarray) -> _Search:
        error = self._error
        with np.errstate(over="ignore", invalid="ignore"):
            sizes, norms = sizes * self._unit, norms * self._unit
            is_trusted = (norms < _FARTHEST_QUERY) & (error < 1 / 8)
            bases = np.where(is_trusted, sizes - error * norms - _UNDERFLOW, -np.inf)
        bounds = _Bounds(bases, 6 * error * norms + 2 * _UNDERFLOW, 1 / (1 - 4 * error), self._unit, 0.0)
        framed = frame_rows(queries, np.arange(queries.n_rows), self._frame)
        return _Search(queries, framed, self._rows, self._float_points, bounds)


@inlined
def _term(difference: float, is_manhattan: bool) -> float:
    return abs(difference) if is_manhattan else difference * difference


@inlined
def _distance(queries: Rows, query: int, rows: Rows, row: int, is_manhattan: bool) -> float:
    distance, n_dense = 0.0, rows.dense.shape[1]
    n_in_lanes = 0 if n_dense <= MOST_COLUMNS else n_dense - n_dense % _LANES  # the tree sums in column order
    if n_in_lanes:
        sums = full(_LANES, 0.0, np.float64)
        for column in range(0, n_in_lanes, _LANES):
            gaps = load(queries.dense, (query, column), _LANES) - load(rows.dense, (row, column), _LANES)
            sums += absolute(gaps) if is_manhattan else gaps * gaps
        distance = total(sums)
    for column in range(n_in_lanes, n_dense):
        distance += _term(queries.dense[query, column] - rows.dense[row, column], is_manhattan)
    i, i_stop, j, j_stop = queries.starts[query], queries.starts[query + 1], rows.starts[row], rows.starts[row + 1]
    while i < i_stop or j < j_stop:
        ours = queries.columns[i] if i < i_stop else rows.n_sparse
        theirs = rows.columns[j] if j < j_stop else rows.n_sparse
        a, b = queries.values[i] if ours <= theirs else 0.0, rows.values[j] if theirs <= ours else 0.0
        distance += _term(a - b, is_manhattan)
        i, j = i + (ours <= theirs), j + (theirs <= ours)
    return distance


@inlined
def _least_entry(bounds: _Bounds, query: int, distance: float, blur: float) -> float:
    """What a point's entry must reach, if it is within `distance` in the frame's units, and then `blur`."""
    least = (bounds.bases[query] - distance) / 2
    if blur:
        least -= blur * (math.sqrt(max(distance, 0.0)) + blur / 2)
    return least - abs(least) * 2.0**-23  # to stay below it when rounded to float32


@inlined
def _kth_largest(values: Vector, k: int) -> float:
    while True:
        peak = largest(values)
        k -= count_true(values >= peak)
        if k <= 0:
            return peak
        values = where(values < peak, values, -np.inf)


@inlined
def _cutoff(entries: np.ndarray, bounds: _Bounds, query: int, kth_distance: float, k: int) -> float:
    """The least of a tile's entries that could belong to a neighbour. Infinite if none could."""
    if kth_distance == 0:  # a later point can at best tie
        return np.inf
    if bounds.bases[query] == -np.inf:
        return -np.inf
    peaks = full(WIDTH, -np.inf, np.float32)
    for place in range(0, len(entries), WIDTH):
        peaks = maximum(load(entries, place, WIDTH), peaks)
    cutoff = _least_entry(bounds, query, kth_distance * bounds.unit, bounds.blur)
    n_hopeful = count_true(peaks >= cutoff)
    if n_hopeful > k:  # k of these peaks are sure to be within some distance, which rules out most of the rest
        sure = (bounds.bases[query] - 2 * _kth_largest(peaks, k) + bounds.slacks[query]) * bounds.stretch
        cutoff = max(cutoff, _least_entry(bounds, query, sure, 2 * bounds.blur))
    return cutoff if n_hopeful else np.inf


@inlined
def _sift(entries: np.ndarray, cutoff: float, out: np.ndarray) -> int:
    """List the places whose entries reach the cutoff, and return their number. `out` has room for all and one more."""
    n_hopeful = 0
    for start in range(0, len(entries), WIDTH):
        lanes = as_bits(load(entries, start, WIDTH) < cutoff) ^ (2**WIDTH - 1)  # a NaN passes
        # Nearly always there is no such lane or just one, and then this takes no branch.
        out[np.uint64(n_hopeful)] = start + lowest_bit(lanes)
        n_hopeful += lanes != 0
        lanes &= lanes - 1
        while lanes:
            out[n_hopeful] = start + lowest_bit(lanes)
            n_hopeful += 1
            lanes &= lanes - 1
    return n_hopeful


@inlined
def _harvest(
    search: _Search, query: int, start: int, entries: np.ndarray, is_manhattan: bool, scratch: _Scratch, out: Nearest
) -> None:
    """Keep any points that are among the query's nearest so far. `entries` are those of the points from `start` on."""
    distances, found, (_, places, exact) = out.distances[query], out.rows[query], scratch
    cutoff = _cutoff(entries, search.bounds, query, distances[0], len(found))
    if cutoff == np.inf:
        return
    n_hopeful = _sift(entries, cutoff, places)
    while n_hopeful and start + places[n_hopeful - 1] >= len(search.rows.dense):  # padding
        n_hopeful -= 1
    for i in range(n_hopeful):  # apart from the next loop, whose branches would stall these sums
        exact[i] = _distance(search.queries, query, search.rows, start + places[i], is_manhattan)
    for i in range(n_hopeful):
        if is_nearer(exact[i], start + places[i], distances[0], found[0]):
            replace_farthest(distances, found, exact[i], start + places[i])


@kernel
def _scan(search: _Search, is_manhattan: bool, scratch: _Scratch, out: Nearest) -> None:
    (n_queries, k), tile, start = out.rows.shape, scratch.tile, 0
    while start < len(search.points.offsets):
        # With a large k the peaks rule out little, so only the neighbours found so far can, and spans start short.
        span = tile.shape[1] if k <= WIDTH // 2 else min(max(start, WIDTH), tile.shape[1])
        stop = min(start + span, len(search.points.offsets))
        for first in range(0, n_queries, HEIGHT):
            fill_tile(search.framed, first, search.points, start, stop, is_manhattan, tile)
            for query in range(first, min(first + HEIGHT, n_queries)):
                _harvest(search, query, start, tile[query - first, : stop - start], is_manhattan, scratch, out)
        start = stop
