"""Choosing between the tree and the scan, and answering any number of queries in bounded memory."""

from collections.abc import Callable

import numpy as np

from keyaki._native.compile import kernel
from keyaki.neighbors.nearest import Nearest, nearest_first
from keyaki.neighbors.scan import Scan
from keyaki.neighbors.tree import FAN, MOST_COLUMNS, Tree
from keyaki.pairwise.blocks import for_each_block
from keyaki.pairwise.rows import Rows
from keyaki.pairwise.tile import cycles_per_pair

METRICS = ("euclidean", "manhattan", "cosine")

_FEWEST_GROUPS_OPENED = 15
_N_PROBES, _PILOT_ROWS = 12, 4096
_CYCLES_PER_NEIGHBOUR = 200


class Index:
    """`algorithm` is "auto", "kd_tree" or "brute". It decides the speed, never the answer."""

    def __init__(self, rows: Rows, metric: str, algorithm: str, k: int, n_jobs: int | None) -> None:
        self.rows, self.metric = rows, metric
        if metric == "cosine":
            rows = _directions(rows, 1.0)
        is_manhattan, n_columns = metric == "manhattan", rows.dense.shape[1]
        scan_cycles = rows.n_rows * cycles_per_pair(rows)
        group_cycles = 80 + 8 * n_columns
        tree, n_opened = None, float(_FEWEST_GROUPS_OPENED)
        suits_tree = not rows.n_sparse and n_columns <= MOST_COLUMNS
        if suits_tree and algorithm == "kd_tree":
            tree = Tree(rows, is_manhattan, n_jobs)
        elif suits_tree and algorithm == "auto":
            tree, n_opened = _try_tree(rows, is_manhattan, k, scan_cycles / group_cycles, n_jobs)
        self.searcher = tree or Scan(rows, is_manhattan)
        self._cycles = n_opened * group_cycles if tree else scan_cycles

    def search(
        self,
        n_queries: int,
        read: Callable[[slice], Rows],
        k: int,
        n_jobs: int | None,
        finish: Callable[[slice, Nearest], object],
    ) -> None:
        """Block by block: `read` some queries, and hand their neighbours, nearest first, to `finish`."""

        def search_block(block: slice) -> None:
            finish(block, self._search(read(block), k))

        cycles = self._cycles + k * _CYCLES_PER_NEIGHBOUR
        n_cells = self.rows.dense.shape[1] + 2 * k
        for_each_block(n_queries, cycles, n_cells, n_jobs, search_block)

    def search_own_rows(self, k: int, n_jobs: int | None, finish: Callable[[slice, Nearest], object]) -> None:
        """`search` for the index's own rows, none of which counts as its own neighbour."""

        def drop_selves(block: slice, nearest: Nearest) -> None:
            is_other = nearest.rows != np.arange(block.start, block.stop)[:, None]
            is_other[is_other.all(axis=1), -1] = False  # a row can be crowded out by its earlier copies
            finish(block, Nearest(*(each[is_other].reshape(-1, k) for each in nearest)))

        self.search(self.rows.n_rows, self.rows.take, k + 1, n_jobs, drop_selves)

    def _search(self, queries: Rows, k: int) -> Nearest:
        if self.metric == "cosine":
            queries = _directions(queries, 0.0)
        nearest = Nearest.none_yet(queries.n_rows, k)
        self.searcher.search(queries, nearest)
        nearest = nearest_first(nearest)
        if self.metric == "euclidean":
            np.sqrt(nearest.distances, out=nearest.distances)
        elif self.metric == "cosine":
            nearest.distances[:] /= 2
            is_zero = ~queries.dense.any(axis=1) & (abs(queries.sparse_part).sum(axis=1) == 0)
            nearest.distances[is_zero], nearest.rows[is_zero] = 1.0, np.arange(k)
        return nearest


def _try_tree(rows: Rows, is_manhattan: bool, k: int, budget: float, n_jobs: int | None) -> tuple[Tree | None, float]:
    """A tree, if its searches open fewer groups than `budget`, and how many they open.

    That depends on how many dimensions the points really fill, so it is found by trying.
    """
    if budget < 2 * _FEWEST_GROUPS_OPENED:
        return None, 0.0
    probes = rows.take(slice(None, None, rows.n_rows // _N_PROBES + 1))

    def count_opened(tree: Tree) -> float:
        return tree.search(probes, Nearest.none_yet(probes.n_rows, min(k + 1, rows.n_rows))) / probes.n_rows

    if (step := rows.n_rows // _PILOT_ROWS) >= 4 and rows.dense.shape[1] > 8:
        pilot = Tree(rows.take(slice(None, None, step)), is_manhattan, 1)
        if count_opened(pilot) > 0.5 * _PILOT_ROWS / FAN:
            return None, 0.0
    tree = Tree(rows, is_manhattan, n_jobs)
    n_opened = count_opened(tree)
    return tree if n_opened < budget else None, n_opened


@kernel
def _normalise(rows: Rows, mark: float, out: Rows) -> None:
    for row in range(len(rows.dense)):
        entries = range(rows.starts[row], rows.starts[row + 1])
        size = 0.0
        for value in rows.dense[row]:
            size += value * value
        for entry in entries:
            size += rows.values[entry] * rows.values[entry]
        length = np.sqrt(size) if size else np.inf
        for column in range(rows.dense.shape[1]):
            out.dense[row, column] = rows.dense[row, column] / length
        for entry in entries:
            out.values[entry] = rows.values[entry] / length
        out.dense[row, -1] = 0.0 if size else mark


def _directions(rows: Rows, mark: float) -> Rows:
    """Rows of length 1, between which cosine distance is half the squared Euclidean.

    A row of zeros gets `mark` in an extra column: with 1 there, it is at right angles to every query.
    """
    out = rows._replace(dense=np.empty((rows.n_rows, rows.dense.shape[1] + 1)), values=np.empty(len(rows.values)))
    _normalise(rows, mark, out)
    return out
