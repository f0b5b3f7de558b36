"""Raw scores for a table of any size, by whichever way suits the ensemble and the table."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from keyaki._native.memory import aligned_zeros, round_up
from keyaki._native.team import for_each, thread_count
from keyaki.losses import LANES
from keyaki.table.features import Features, as_matrix, copy_rows
from keyaki.table.grid import bin_rows
from keyaki.trees.ensemble import Ensemble, select_trees, sum_below
from keyaki.trees.sieve import ROWS, Sieve, new_sieve_scratch, sift
from keyaki.trees.sieve_making import make_sieve
from keyaki.trees.walk import new_walkers, walk_few, walk_many, walk_shared

FEW_ROWS = 8
SHARE_STEP = 2.0**-44  # shared scores are rounded to this, so that classes that tie do so exactly
_BATCH_BYTES, _BATCH_NANOSECONDS = 2**22, 1e8
_NANOSECONDS_PER_THREAD = 3e5  # work that repays starting one

Deliver = Callable[[slice, np.ndarray], object]


class Predictor:
    def __init__(self, ensemble: Ensemble, n_levels: dict[int, int]) -> None:
        # Unpickled arrays may be read-only, which would be another type to compile for.
        self.ensemble = Ensemble(*(np.require(array, requirements=["C", "W"]) for array in ensemble))
        self.n_levels = n_levels

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.ensemble, self.n_levels)

    @cached_property
    def _sieve(self) -> Sieve | None:
        return make_sieve(self.ensemble, self.n_levels)

    @cached_property
    def _compact(self) -> tuple[np.ndarray, Ensemble]:
        """The features to read, and the ensemble renumbered to match if that leaves out many."""
        is_used = np.bincount(self.ensemble.splits["feature"]) > 0
        if 2 * is_used.sum() >= len(is_used):
            return np.arange(len(is_used)), self.ensemble
        splits = self.ensemble.splits.copy()
        splits["feature"] = (np.cumsum(is_used) - 1)[splits["feature"]]
        return np.flatnonzero(is_used), self.ensemble._replace(splits=splits)

    def score_few(self, rows: np.ndarray) -> np.ndarray:
        """`raw` for a plain matrix of at most FEW_ROWS rows, with the least overhead."""
        raw = np.zeros((len(self.ensemble.baseline), LANES))
        walk_few(self.ensemble, np.array(rows, np.float64, order="C"), raw)
        return raw

    def score(self, features: Features, n_jobs: int | None, deliver: Deliver) -> None:
        """Call `deliver(rows, raw)` for batches of rows, from several threads.

        raw: (n_outputs, the number of rows padded to a multiple of LANES).
        """
        sieve = self._sieve if features.shape[0] > FEW_ROWS else None
        if sieve is None:
            self._walk(features, n_jobs, 1, lambda rows, raw, _: deliver(rows, raw))
            return

        def sift_batch(rows: slice, raw: np.ndarray) -> None:
            blocks = aligned_zeros((-(-raw.shape[1] // ROWS), len(sieve.grid.columns), ROWS), np.uint8)
            bin_rows(sieve.grid, features, rows.start, rows.stop, blocks)
            sift(sieve, blocks, new_sieve_scratch(sieve), raw)
            deliver(rows, raw)

        n_columns = len(sieve.grid.columns)
        self._in_batches(features.shape[0], n_columns, len(sieve.steps) / 150 + n_columns, n_jobs, sift_batch)

    def find_leaves(self, features: Features, n_jobs: int | None, deliver: Deliver) -> None:
        """As `score`, but delivers the leaves, (n_trees, n_rows), numbered over all the trees."""
        n_trees = len(self.ensemble.tree_outputs)
        first_leaves = (self.ensemble.tree_starts[:-1] + np.arange(n_trees))[:, None]
        self._walk(features, n_jobs, n_trees, lambda rows, _, nodes: deliver(rows, first_leaves + ~nodes))

    def leaves(self, features: Features, n_jobs: int | None, chosen: np.ndarray | None = None) -> np.ndarray:
        """The leaf in each tree of each row, or of the `chosen` rows: (n_rows, n_trees) int32."""
        n_trees = len(self.ensemble.tree_outputs)
        out = np.empty((features.shape[0] if chosen is None else len(chosen), n_trees), np.int32)
        self._walk(features, n_jobs, n_trees, lambda rows, _, nodes: np.invert(nodes.T, out=out[rows]), chosen)
        return out

    def _walk(
        self,
        features: Features,
        n_jobs: int | None,
        n_kept: int,
        deliver: Callable[..., object],
        chosen: np.ndarray | None = None,
    ) -> None:
        matrix = as_matrix(features) if chosen is None else None
        columns, ensemble = self._compact if matrix is None else (np.arange(features.shape[1]), self.ensemble)

        def walk_batch(rows: slice, raw: np.ndarray) -> None:
            if matrix is not None:
                values = matrix[rows]
            else:
                numbers = np.arange(rows.start, rows.stop) if chosen is None else chosen[rows]
                values = copy_rows(features, columns, numbers)
            nodes = np.empty((n_kept, len(values)), np.int32)
            walk_many(ensemble, values, new_walkers(), nodes, raw)
            deliver(rows, raw, nodes)

        row_bytes, row_time = 8 * len(columns) + 12 * n_kept, len(columns) + 15 * len(ensemble.tree_outputs)
        self._in_batches(features.shape[0] if chosen is None else len(chosen), row_bytes, row_time, n_jobs, walk_batch)

    def _in_batches(
        self, n_rows: int, row_bytes: int, row_nanoseconds: float, n_jobs: int | None, task: Deliver
    ) -> None:
        n_outputs, nanoseconds = len(self.ensemble.baseline), n_rows * row_nanoseconds
        n_threads = thread_count(n_jobs, nanoseconds / _NANOSECONDS_PER_THREAD)
        n_batches = max(1, n_rows * (row_bytes + 8 * n_outputs) / _BATCH_BYTES, nanoseconds / _BATCH_NANOSECONDS)
        batch = round_up(max(1, math.ceil(n_rows / round_up(n_batches, n_threads))), ROWS)

        def run_batch(start: int) -> None:
            stop = min(start + batch, n_rows)
            task(slice(start, stop), np.empty((n_outputs, round_up(stop - start, LANES))))

        for_each(range(0, n_rows, batch), run_batch, n_threads)

    def score_in_stages(self, features: Features, trees_per_stage: int, n_jobs: int | None) -> Iterator[np.ndarray]:
        """`raw` for all rows after each stage. The same array is yielded every time."""
        baseline = self.ensemble.baseline
        total = np.repeat(baseline[:, None], round_up(features.shape[0], LANES), axis=1)

        def add(rows: slice, raw: np.ndarray) -> None:
            total[:, rows] += raw[:, : rows.stop - rows.start]

        for start in range(0, len(self.ensemble.tree_outputs), trees_per_stage):
            stage = select_trees(self.ensemble, start, start + trees_per_stage)
            Predictor(stage._replace(baseline=np.zeros_like(baseline)), self.n_levels).score(features, n_jobs, add)
            yield total


class SharingPredictor(Predictor):
    """For one tree that shares a row with a missing value among its branches."""

    @cached_property
    def _node_weights(self) -> np.ndarray:
        return sum_below(self.ensemble, np.maximum(self.ensemble.leaf_weights.astype(np.float64), 1e-100))

    def _share(self, ensemble: Ensemble, values: np.ndarray, raw: np.ndarray) -> np.ndarray:
        walk_shared(ensemble, self._node_weights, values, np.empty((len(ensemble.leaf_weights), 2)), raw)
        return np.rint(raw / SHARE_STEP) * SHARE_STEP

    def score_few(self, rows: np.ndarray) -> np.ndarray:
        raw = np.empty((len(self.ensemble.baseline), LANES))
        return self._share(self.ensemble, np.array(rows, np.float64, order="C"), raw)

    def score(self, features: Features, n_jobs: int | None, deliver: Deliver) -> None:
        columns, ensemble = self._compact

        def share_batch(rows: slice, raw: np.ndarray) -> None:
            deliver(rows, self._share(ensemble, copy_rows(features, columns, np.arange(rows.start, rows.stop)), raw))

        self._in_batches(features.shape[0], 8 * len(columns), len(columns) + 100, n_jobs, share_batch)
