"""Nearest neighbours as a graph.

On a table of categories and whole numbers many rows lie equally far away, and rounding decides among them. So each
distance is summed in the very order of `neighbors.scan`: dense columns, in lanes if there are many, then sparse ones.
"""

from typing import Any

import numpy as np

from keyaki.export.columns import Columns
from keyaki.export.graph import Tensor
from keyaki.export.outputs import Outputs, from_shares, one_hot
from keyaki.export.terms import as_points, levels, scaled_terms
from keyaki.neighbors.tree import MOST_COLUMNS
from keyaki.pairwise.rows import as_matrix

_LANES = 8


def _in_order(amounts: Tensor) -> Tensor:
    """The sum along axis 1. `ReduceSum` may add in any order."""
    return amounts.apply("CumSum", 1).take(-1)


class _Distances:
    """Columns are those of `_table`: the dense terms, then the sparse numbers and flags. Rare levels come last."""

    def __init__(self, model: Any, columns: Columns) -> None:
        terms, is_dense, rows = model._terms, model._is_dense, model._index.rows
        self._graph, self._metric, starts = columns.graph, model.effective_metric_, terms.level_starts
        own, theirs = levels(columns, terms), as_points(columns.graph, terms, as_matrix(rows, is_dense))
        plain, is_common = scaled_terms(columns, terms), np.split(is_dense, starts[:-1])
        sparse_plain, self._n_dense = np.flatnonzero(~is_common[0]), rows.dense.shape[1] + 1 * self._is_cosine
        blocks = [plain.take(np.flatnonzero(is_common[0]))] if is_common[0].any() else []
        self.queries: list[Tensor] = []
        self._rare_levels: list[np.ndarray] = []  # -1 for a common level or none, and likewise in `queries`
        for level, their_level, common in zip(own, theirs.levels.T, is_common[1:], strict=True):
            if common.any():
                blocks.append(level.expand().equals(np.flatnonzero(common)).astype(np.float64))
            if not common.all():
                rare = np.append(np.where(common, -1, np.arange(len(common))), -1)
                self.queries.append(level.look_up(rare).expand())
                self._rare_levels.append(rare[their_level])
        # Cosine distance has one more dense column, which marks a training row of zeros. Else that changes no sum.
        blocks += [self._graph.stack([]), *([plain.take(sparse_plain)] if len(sparse_plain) else [])]
        self.queries.insert(0, self._graph.join(blocks))
        self._table = np.hstack([rows.dense, np.zeros((rows.n_rows, 1)), theirs.plain[:, sparse_plain]]).T
        self._their_lengths = np.ones(rows.n_rows)
        if self._is_cosine:
            sizes = np.vstack([self._table**2, *(level >= 0 for level in self._rare_levels)]).cumsum(axis=0)[-1]
            self._their_lengths = np.where(sizes > 0, np.sqrt(sizes), np.inf)
            self._table /= self._their_lengths
            self._table[rows.dense.shape[1]] = sizes == 0
        self.n_cells = 4 * self._table.size

    @property
    def _is_cosine(self) -> bool:
        return self._metric == "cosine"

    def _size(self, gaps: Tensor) -> Tensor:
        return gaps.apply("Abs") if self._metric == "manhattan" else gaps * gaps

    def measure(self, values: Tensor, *rare_levels: Tensor) -> Tensor:
        """(n_queries, n_rows), from a block of `queries`. Squared, unless they are Manhattan distances."""
        length: Any = 1.0
        if self._is_cosine:
            ones = [(level >= 0).astype(np.float64) for level in rare_levels]
            length = _in_order(self._graph.join([values * values, *ones])).apply("Sqrt").expand()
        distances = self._add_columns(self._size((values / length).expand(2) - self._table))
        for own, theirs in zip(rare_levels, self._rare_levels, strict=True):
            a, b = (own >= 0).astype(np.float64) / length, (theirs >= 0) / self._their_lengths
            is_same, is_later = own.equals(theirs), own > theirs
            distances += self._size(is_same.choose(a - b, is_later.choose(b, a)))
            distances += self._size(is_same.choose(0.0, is_later.choose(a, b)))
        return length.equals(0.0).choose(2.0, distances) if self._is_cosine else distances

    def _add_columns(self, sizes: Tensor) -> Tensor:
        n_columns, n_rows = self._table.shape
        n_in_lanes = self._n_dense - self._n_dense % _LANES if self._n_dense > MOST_COLUMNS else 0
        if not n_in_lanes:
            return _in_order(sizes)
        sums, half = _in_order(sizes.take(range(n_in_lanes)).apply("Reshape", [0, -1, _LANES, n_rows])), _LANES
        while half := half // 2:
            sums = sums.take(range(half)) + sums.take(range(half, 2 * half))
        return _in_order(self._graph.join([sums, sizes.take(range(n_in_lanes, n_columns))]))


def neighbors(model: Any, columns: Columns) -> Outputs:
    k, distances = model._check_count(model.n_neighbors, False), _Distances(model, columns)
    n_classes = len(getattr(model, "classes_", ()))

    def work(*queries: Tensor) -> Tensor:
        nearest, rows = distances.measure(*queries).least(k)
        targets = rows.look_up(model._targets.astype(np.int64 if n_classes else np.float64))
        outcomes = one_hot(targets, n_classes) if n_classes else targets.expand(2)
        if model.weights == "uniform":
            return outcomes.sum() / float(k)
        nearest = nearest if model.effective_metric_ != "euclidean" else nearest.apply("Sqrt")
        weights = (nearest > 0.0).choose(nearest.take([0]) / nearest, 1.0)
        return _in_order(outcomes * weights.expand(2)) / weights.sum(keepdims=True)

    means = columns.graph.in_blocks(work, distances.queries, distances.n_cells, n_classes or 1)
    return from_shares(means) if n_classes else Outputs(means.take(0))
