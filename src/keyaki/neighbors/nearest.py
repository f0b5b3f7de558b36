"""The k nearest points found so far, as a heap with the farthest on top.

Of two points at the same distance, the earlier row is the nearer, so the order of the search cannot matter.
A Euclidean distance is kept squared.
"""

from typing import NamedTuple, Self

import numpy as np

from keyaki._native.compile import inlined, inner, kernel

NO_ROW = 2**31 - 1


class Nearest(NamedTuple):
    distances: np.ndarray  # (n_queries, k) float64
    rows: np.ndarray  # (n_queries, k) int64

    @classmethod
    def none_yet(cls, n_queries: int, k: int) -> Self:
        return cls(np.full((n_queries, k), np.finfo(np.float64).max), np.full((n_queries, k), NO_ROW, np.int64))


@inlined
def is_nearer(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return (distance < other_distance) | ((distance == other_distance) & (row < other_row))


@inner
def replace_farthest(distances: np.ndarray, rows: np.ndarray, size: int, distance: float, row: int) -> None:
    """Put a point in place of the top of the heap, which is the first `size` of one query's entries."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        sibling = min(child + 1, size - 1)
        child += is_nearer(distances[child], rows[child], distances[sibling], rows[sibling])
        if is_nearer(distances[child], rows[child], distance, row):
            break
        distances[place], rows[place] = distances[child], rows[child]
        place = child
    distances[place], rows[place] = distance, row


@kernel
def sort_nearest(nearest: Nearest) -> None:
    """Turn each heap into a list, nearest first."""
    for query in range(len(nearest.rows)):
        distances, rows = nearest.distances[query], nearest.rows[query]
        for last in range(len(rows) - 1, 0, -1):
            distance, row = distances[last], rows[last]
            distances[last], rows[last] = distances[0], rows[0]
            replace_farthest(distances, rows, last, distance, row)
