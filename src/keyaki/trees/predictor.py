"""Raw scores for a table of any size, by whichever way suits the ensemble and the table."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from keyaki._native.memory import aligned_zeros, round_up
from keyaki._native.team import for_each, thread_count
from keyaki.losses import LANES
from keyaki.table.features import Features, gather
from keyaki.table.grid import bin_rows
from keyaki.trees.ensemble import Ensemble, select_trees
from keyaki.trees.sieve import ROWS, Sieve, new_sieve_scratch, sift
from keyaki.trees.sieve_making import make_sieve
from keyaki.trees.walk import walk

MOST_ROWS_TO_WALK = 8
_BATCH_BYTES = 2**22
_STEPS_PER_THREAD = 2e7  # rows × splits that repay starting a thread


class Predictor:
    def __init__(self, ensemble: Ensemble, n_levels: dict[int, int]) -> None:
        # Unpickled arrays may be read-only, which would be another type to compile for.
        self.ensemble = Ensemble(*(np.require(array, requirements=["C", "W"]) for array in ensemble))
        self.n_levels = n_levels

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.ensemble, self.n_levels)

    @cached_property
    def _sieve(self) -> Sieve | None:
        return make_sieve(self.ensemble, self.n_levels)

    @cached_property
    def _compact(self) -> tuple[np.ndarray, Ensemble]:
        """The features in use, and the ensemble renumbered to match."""
        splits = self.ensemble.splits.copy()
        used, splits["feature"] = np.unique(splits["feature"], return_inverse=True)
        return used, self.ensemble._replace(splits=splits)

    def score_few(self, rows: np.ndarray) -> np.ndarray:
        """`raw` for a plain matrix of at most MOST_ROWS_TO_WALK rows, with the least overhead."""
        raw = np.zeros((len(self.ensemble.baseline), LANES))
        walk(self.ensemble, np.array(rows.T, np.float64, order="C"), raw)
        return raw

    def score(self, features: Features, n_jobs: int | None, deliver: Callable[[slice, np.ndarray], object]) -> None:
        """Call `deliver(rows, raw)` for batches of rows, from several threads.

        raw: (n_outputs, the number of rows padded to a multiple of LANES).
        """
        n_rows, n_outputs = features.shape[0], len(self.ensemble.baseline)
        sieve = self._sieve if n_rows > MOST_ROWS_TO_WALK else None
        row_bytes = 8 * n_outputs + (len(sieve.grid.columns) if sieve else 8 * len(self._compact[0]))
        n_threads = thread_count(n_jobs, n_rows * (len(self.ensemble.leaf_values) + 50 * row_bytes) / _STEPS_PER_THREAD)
        n_batches = round_up(max(1, -(-n_rows * row_bytes // _BATCH_BYTES)), n_threads)
        batch = round_up(max(1, -(-n_rows // n_batches)), ROWS)

        def score_batch(start: int) -> None:
            stop = min(start + batch, n_rows)
            n_blocks = -(-(stop - start) // ROWS)
            raw = np.empty((n_outputs, round_up(stop - start, LANES)))
            if sieve:
                blocks = aligned_zeros((n_blocks, len(sieve.grid.columns), ROWS), np.uint8)
                bin_rows(sieve.grid, features, start, stop, blocks)
                sift(sieve, blocks, new_sieve_scratch(sieve), raw)
            else:
                used, ensemble = self._compact
                walk(ensemble, gather(features, used, np.arange(start, stop)), raw)
            deliver(slice(start, stop), raw)

        for_each(range(0, n_rows, batch), score_batch, n_threads)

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
