"""The k nearest points found so far, as a heap with the farthest on top.

Of two points at the same distance, the earlier row is the nearer, so the order of the search cannot matter.
A short heap is kept fully in order, which is quicker. A Euclidean distance is kept squared.
"""

from typing import NamedTuple, Self

import numpy as np

from keyaki._native.compile import inlined, inner

NO_ROW = 2**31 - 1

_LONGEST_IN_ORDER = 256


class Nearest(NamedTuple):
    distances: np.ndarray  # (n_queries, k) float64
    rows: np.ndarray  # (n_queries, k) int64

    @classmethod
    def none_yet(cls, n_queries: int, k: int) -> Self:
        return cls(np.full((n_queries, k), np.finfo(np.float64).max), np.full((n_queries, k), NO_ROW, np.int64))


@inlined
def is_nearer(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return (distance < other_distance) | ((distance == other_distance) & (row < other_row))


@inlined
def _sink_in_list(distances: np.ndarray, rows: np.ndarray, distance: float, row: int) -> None:
    place = np.uint64(0)
    for nearer in range(np.uint64(1), np.uint64(len(rows))):
        if distances[nearer] <= distance and is_nearer(distances[nearer], rows[nearer], distance, row):
            break
        distances[place], rows[place] = distances[nearer], rows[nearer]
        place += np.uint64(1)
    distances[place], rows[place] = distance, row


@inner
def _sink_in_heap(distances: np.ndarray, rows: np.ndarray, distance: float, row: int) -> None:
    place = 0
    while 2 * place + 1 < len(rows):
        child, sibling = 2 * place + 1, min(2 * place + 2, len(rows) - 1)
        child += is_nearer(distances[child], rows[child], distances[sibling], rows[sibling])
        if is_nearer(distances[child], rows[child], distance, row):
            break
        distances[place], rows[place] = distances[child], rows[child]
        place = child
    distances[place], rows[place] = distance, row


@inlined
def replace_farthest(distances: np.ndarray, rows: np.ndarray, distance: float, row: int) -> None:
    """Put a point in place of the top of one query's heap."""
    if len(rows) <= _LONGEST_IN_ORDER:
        _sink_in_list(distances, rows, distance, row)
    else:
        _sink_in_heap(distances, rows, distance, row)


def nearest_first(heaps: Nearest) -> Nearest:
    if heaps.rows.shape[1] <= _LONGEST_IN_ORDER:
        return Nearest(*(each[:, ::-1].copy() for each in heaps))
    order = np.lexsort((heaps.rows, heaps.distances))
    return Nearest(*(np.take_along_axis(each, order, 1) for each in heaps))
