"""Exact neighbours by a k-d tree, for points that fill few dimensions.

The points are put in k-d order: halved at the median of their widest column, again and again. Then each
`FAN` points in a row get a bounding box, each `FAN` boxes a larger one, and so on up to the root:

    level 2   [          box           |    box ...        a group: FAN boxes, measured as one vector
    level 1   [ box | box | ... | box ] [ box | box ...
    level 0   [ . . . . ] [ . . . . ] ...                  a point is a box with no extent

A box's distance is summed as a point's is, so even after rounding it is never more than any point's within.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner, kernel
from keyaki._native.draws import mix
from keyaki._native.lanes import lowest_bit
from keyaki._native.memory import aligned_zeros
from keyaki._native.packing import store_chosen
from keyaki._native.team import for_each, thread_count
from keyaki._native.vector import (
    Vector,
    absolute,
    count_true,
    full,
    lane_numbers,
    largest,
    load,
    maximum,
    smallest,
    store,
    to_bits,
    where,
)
from keyaki.neighbors.nearest import NO_ROW, Nearest, is_nearer, replace_farthest
from keyaki.pairwise.rows import Rows

FAN = 16
MOST_COLUMNS = 32

_ROWS_PER_TASK = 2**14
_BYTES_IN_CACHE = 2**19
_LEVELS_TO_A_HOME = 3  # from the root
_ROW_BITS = 2**32 - 1
_KEY_LANES, _FEW_KEYS = 8, 32


class _Boxes(NamedTuple):
    corners: np.ndarray  # (n_groups + n_upper, n_columns, FAN): low corners, then the high ones above level 0
    first_rows: np.ndarray  # (n_groups, FAN) int32: the earliest row in each box; NO_ROW if it is empty
    level_starts: np.ndarray  # (n_levels + 1,): each level's first group


class Tree:
    def __init__(self, rows: Rows, is_manhattan: bool, n_jobs: int | None) -> None:
        self._is_manhattan = is_manhattan
        n_groups = [-(-rows.n_rows // FAN)]
        while n_groups[-1] > 1:
            n_groups.append(-(-n_groups[-1] // FAN))
        corners = aligned_zeros((sum(n_groups) + sum(n_groups[1:]), rows.dense.shape[1], FAN), np.float64)
        self._boxes = _Boxes(corners, np.full((sum(n_groups), FAN), NO_ROW, np.int32), np.cumsum([0, *n_groups]))
        corners[n_groups[0] - 1 :] = np.inf

        keys, spare = np.arange(rows.n_rows, dtype=np.int64), np.empty(rows.n_rows + _FEW_KEYS, np.int64)
        n_threads = thread_count(n_jobs, rows.n_rows / _ROWS_PER_TASK)
        span = max(1 << (rows.n_rows - 1).bit_length(), FAN)
        while span > _ROWS_PER_TASK:
            for_each(range(0, len(keys), span), partial(_halve_span, rows.dense, keys, spare, span), n_threads)
            span //= 2
        for_each(range(0, len(keys), span), partial(_fill_span, rows.dense, keys, spare, span, self._boxes), n_threads)
        _enclose(self._boxes)

    def search(self, queries: Rows, out: Nearest) -> int:
        """Returns how many groups were opened."""
        waiting = aligned_zeros((len(self._boxes.level_starts), FAN), np.float64)
        homes = np.zeros(queries.n_rows, np.uint16)
        if self._boxes.corners.nbytes > _BYTES_IN_CACHE:  # queries that are near each other then share what is fetched
            _find_homes(self._boxes, queries.dense, homes)
        return _search(self._boxes, queries.dense, np.argsort(homes, kind="stable"), self._is_manhattan, waiting, out)


@inlined
def _widest_column(points: np.ndarray, keys: np.ndarray) -> int:
    """Judged by a sample that grows with the stakes."""
    step = len(keys) // (8 if len(keys) <= 256 else 64) + 1
    widest, most = 0, 0.0
    for column in range(points.shape[1]):
        low, high = np.inf, -np.inf
        for i in range(0, len(keys), step):
            value = points[np.uint64(keys[i] & _ROW_BITS), column]
            low, high = min(low, value), max(high, value)
        if high - low > most:
            widest, most = column, high - low
    return widest


@inlined
def _split_at(keys: np.ndarray, pivot: int, spare: np.ndarray) -> int:
    """Bring the keys up to `pivot` to the front, and return their number."""
    n_low, n_high, n_whole = 0, 0, len(keys) - len(keys) % _KEY_LANES
    for i in range(0, n_whole, _KEY_LANES):
        some = load(keys, i, _KEY_LANES)
        n_low += store_chosen(keys, n_low, some, some <= pivot)
        n_high += store_chosen(spare, n_high, some, some > pivot)
    for key in keys[n_whole:]:
        keys[np.uint64(n_low)] = spare[np.uint64(n_high)] = key
        n_low, n_high = n_low + (key <= pivot), n_high + (key > pivot)
    for i in range(n_high):
        keys[np.uint64(n_low + i)] = spare[i]
    return n_low


@inlined
def _sort_few(keys: np.ndarray, spare: np.ndarray) -> None:
    """A key's place is the number of lesser ones, which takes no branch to find."""
    store(spare, 0, full(_FEW_KEYS, 2**63 - 1, np.int64))
    for i in range(len(keys)):
        spare[i] = keys[i]
    every = load(spare, 0, _FEW_KEYS)
    for i in range(len(keys)):
        keys[np.uint64(count_true(every < spare[i]))] = spare[i]


@inlined
def _partition(keys: np.ndarray, n_low: int, spare: np.ndarray) -> None:
    """Bring the `n_low` least of these distinct keys to the front, by quickselect."""
    start, stop, n_rounds = 0, len(keys), 0
    while start < n_low < stop:
        part, draw = keys[start:stop], mix(len(keys), n_rounds)
        if len(part) <= _FEW_KEYS:
            _sort_few(part, spare)
            return
        a = part[((draw & 0xFFFFF) * len(part)) >> 20]
        b = part[(((draw >> 20) & 0xFFFFF) * len(part)) >> 20]
        c = part[(((draw >> 40) & 0xFFFFF) * len(part)) >> 20]
        middle, n_rounds = start + _split_at(part, max(min(a, b), min(max(a, b), c)), spare), n_rounds + 1
        start, stop = (middle, stop) if middle <= n_low else (start, middle)


@inner
def _halve(points: np.ndarray, keys: np.ndarray, n_low: int, spare: np.ndarray) -> None:
    """A key holds its row in its low half. Its high half is set here, to the leading bits of a coordinate."""
    if n_low >= len(keys):
        return
    column = _widest_column(points, keys)
    origin = points[keys[len(keys) // 2] & _ROW_BITS, column]
    for i in range(len(keys)):
        row = keys[i] & _ROW_BITS
        bits = np.float64(points[np.uint64(row), column] - origin).view(np.int64)
        keys[i] = ((bits ^ ((bits >> 63) & (2**63 - 1))) & ~_ROW_BITS) | row  # negative floats sort backwards
    _partition(keys, n_low, spare)


@kernel
def _halve_span(points: np.ndarray, keys: np.ndarray, spare: np.ndarray, span: int, start: int) -> None:
    _halve(points, keys[start : start + span], span // 2, spare[start:])


@kernel
def _fill_span(points: np.ndarray, keys: np.ndarray, spare: np.ndarray, span: int, out: _Boxes, start: int) -> None:
    """Finish ordering a span of keys, and copy its points to level 0."""
    stop = min(start + span, len(keys))
    for first in range(start, stop, 2 * FAN):  # depth first, so that a part's points stay in the cache
        size = 1 << lowest_bit((first - start) | span)
        while size > FAN:
            _halve(points, keys[first : first + size], size // 2, spare[start:])
            size //= 2
    for place in range(start, stop):
        group, lane, row = place // FAN, place % FAN, keys[place] & _ROW_BITS
        out.first_rows[group, lane] = row
        for column in range(points.shape[1]):
            out.corners[group, column, lane] = points[row, column]


@inlined
def _high(boxes: _Boxes, group: int) -> int:
    """Where a group's high corners are."""
    n_lowest = boxes.level_starts[1]
    return group if group < n_lowest else group - n_lowest + len(boxes.first_rows)


@kernel
def _enclose(boxes: _Boxes) -> None:
    """Fill in every level above the points."""
    starts = boxes.level_starts
    for level in range(len(starts) - 2):
        for place in range(starts[level + 1] - starts[level]):
            group, parent, lane = starts[level] + place, starts[level + 1] + place // FAN, place % FAN
            boxes.first_rows[parent, lane] = smallest(load(boxes.first_rows, (group, 0), FAN))
            for column in range(boxes.corners.shape[1]):
                boxes.corners[parent, column, lane] = smallest(load(boxes.corners, (group, column, 0), FAN))
                highs = load(boxes.corners, (_high(boxes, group), column, 0), FAN)
                boxes.corners[_high(boxes, parent), column, lane] = largest(where(highs < np.inf, highs, -np.inf))


@inlined
def _point_distances(boxes: _Boxes, group: int, query: np.ndarray, is_manhattan: bool) -> Vector:
    """As `_box_distances`, on level 0 and in half the work."""
    distances = full(FAN, 0.0, np.float64)
    for column in range(len(query)):
        gaps = load(boxes.corners, (group, column, 0), FAN) - query[column]
        distances += absolute(gaps) if is_manhattan else gaps * gaps
    return distances


@inlined
def _box_distances(boxes: _Boxes, group: int, query: np.ndarray, is_manhattan: bool) -> Vector:
    lows, highs = boxes.corners[group], boxes.corners[_high(boxes, group)]
    distances = full(FAN, 0.0, np.float64)
    for column in range(len(query)):
        below, above = load(lows, (column, 0), FAN) - query[column], query[column] - load(highs, (column, 0), FAN)
        gaps = maximum(maximum(below, above), 0.0)
        distances += gaps if is_manhattan else gaps * gaps
    return distances


@kernel
def _find_homes(boxes: _Boxes, queries: np.ndarray, out: np.ndarray) -> None:
    """The box that each query reaches by entering the nearest one a few times."""
    root = len(boxes.level_starts) - 2
    for level in range(root, max(root - _LEVELS_TO_A_HOME, 0), -1):
        for i in range(len(queries)):
            distances = _box_distances(boxes, boxes.level_starts[level] + out[i], queries[i], True)
            out[i] = out[i] * FAN + lowest_bit(to_bits(distances == smallest(distances))) % FAN


@inlined
def _nearest_lane(distances: Vector, least: float, first_rows: Vector) -> int:
    lanes = to_bits(distances == least)
    if lanes & (lanes - 1):  # taking the earliest row first, a search never wades through copies of one point
        rows = where(distances == least, first_rows, NO_ROW)
        lanes = to_bits(rows == smallest(rows))
    return lowest_bit(lanes)


@inlined
def _visit_all(
    boxes: _Boxes, place: int, query: np.ndarray, is_manhattan: bool, waiting: np.ndarray, found: Nearest
) -> int:
    """Enter a level 1 group's boxes as they come, so that none waits for the last. Returns how many were opened."""
    (distances, rows), first_rows, n_opened = found, boxes.first_rows[boxes.level_starts[1] + place], 0
    near = to_bits(load(waiting, (1, 0), FAN) <= distances[0])
    while near:
        box, near = np.uint64(lowest_bit(near)), near & (near - 1)
        if is_nearer(waiting[1, box], first_rows[box], distances[0], rows[0]):
            group, n_opened = place * FAN + int(np.int64(box)), n_opened + 1
            here = _point_distances(boxes, group, query, is_manhattan)
            store(waiting, (0, 0), here)
            lanes = to_bits(here <= distances[0])
            while lanes:
                lane, lanes = np.uint64(lowest_bit(lanes)), lanes & (lanes - 1)
                if is_nearer(waiting[0, lane], boxes.first_rows[group, lane], distances[0], rows[0]):
                    replace_farthest(distances, rows, waiting[0, lane], boxes.first_rows[group, lane])
    return n_opened


@inlined
def _search_one(
    boxes: _Boxes, query: np.ndarray, is_manhattan: bool, waiting: np.ndarray, distances: np.ndarray, rows: np.ndarray
) -> int:
    """Depth first, nearest box first. waiting: (n_levels, FAN), the distances of the boxes not yet entered."""
    root = len(boxes.level_starts) - 2
    level, place, n_opened = root, 0, 1
    here = _box_distances(boxes, boxes.level_starts[root], query, is_manhattan)
    while True:
        group = boxes.level_starts[level] + place
        if level == 1 and rows[0] != NO_ROW:  # with k points found, order matters little among the last boxes
            store(waiting, (1, 0), here)
            n_opened += _visit_all(boxes, place, query, is_manhattan, waiting, Nearest(distances, rows))
        elif to_bits(here <= distances[0]):
            least = smallest(here)
            lane = _nearest_lane(here, least, load(boxes.first_rows, (group, 0), FAN))
            row = boxes.first_rows[group, lane]
            if is_nearer(least, row, distances[0], rows[0]):
                here = where(lane_numbers(here) == lane, np.inf, here)
                if level == 0:
                    replace_farthest(distances, rows, least, row)
                else:
                    store(waiting, (level, 0), here)
                    level, place, n_opened = level - 1, place * FAN + lane, n_opened + 1
                    here = _box_distances(boxes, boxes.level_starts[level] + place, query, is_manhattan)
                continue
        if level == root:
            return n_opened
        level, place = level + 1, place // FAN
        here = load(waiting, (level, 0), FAN)


@kernel
def _search(
    boxes: _Boxes, queries: np.ndarray, order: np.ndarray, is_manhattan: bool, waiting: np.ndarray, out: Nearest
) -> int:
    n_opened = 0
    for i in order:
        n_opened += _search_one(boxes, queries[i], is_manhattan, waiting, out.distances[i], out.rows[i])
    return n_opened
