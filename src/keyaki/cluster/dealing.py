"""Dealing a Dask table's rows into shards. The rows go from worker to worker, never through the client."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from distributed import Client, Future
from scipy import sparse

from keyaki._native.draws import draw_for_rows
from keyaki._shards import seed_for_own_rows
from keyaki.table.frames import as_array, is_dask

_SHUFFLE_SEED = 0


class Spread:
    """A table or a column, as partitions on the cluster."""

    def __init__(self, client: Client, name: str, values: Any) -> None:
        self._client, self.name = client, name
        if not is_dask(values):
            self.parts = [client.submit(_as_part, values, pure=False)]
        else:
            values = values.rechunk({1: -1}) if isinstance(values, da.Array) and values.ndim == 2 else values
            self.parts = client.compute(list(np.ravel(values.to_delayed())))
        self._lengths = client.map(_length, self.parts, pure=False)

    def count(self) -> int:
        """Wait for the partitions, and return their number of rows."""
        self._starts = np.cumsum([0, *self._client.gather(self._lengths)]).tolist()
        return self._starts[-1]

    def deal(self, n_shards: int, at_random: bool) -> list[list[Future]]:
        """Each shard's pieces, in order: a run of the rows, or else rows drawn from all over the table."""
        n_rows, spans = self._starts[-1], list(zip(self.parts, self._starts, self._starts[1:], strict=False))
        shards = []
        for rank in range(n_shards):
            first, last = -(-n_rows * rank // n_shards), -(-n_rows * (rank + 1) // n_shards)
            if at_random:
                pieces = [
                    self._submit(_draw, part, start, rank, n_shards) for part, start, stop in spans if start < stop
                ]
            else:
                pieces = [
                    part
                    if first <= start and stop <= last
                    else self._submit(_take, part, slice(max(first - start, 0), last - start))
                    for part, start, stop in spans
                    if max(start, first) < min(stop, last)
                ]
            shards.append(pieces or [self._submit(_take, self.parts[0], slice(0))])
        return shards

    def _submit(self, *call: Any) -> Future:
        return self._client.submit(*call, pure=False)


def _as_part(values: Any) -> Any:
    return values if isinstance(values, pd.DataFrame | pd.Series) else as_array(values)


def _length(part: Any) -> int:
    if sparse.issparse(part):
        raise ValueError(
            "Training on a Dask cluster takes frames and dense arrays. Fit a sparse matrix on one machine."
        )
    return len(part)


def _take(part: Any, rows: Any) -> Any:
    return getattr(part, "iloc", part)[rows]


def _draw(part: Any, first_row: int, rank: int, n_shards: int) -> Any:
    """Of each `n_shards` rows in turn, every shard gets one, so all get like numbers."""
    turns, seats = np.divmod(np.arange(len(part)) + first_row, n_shards)
    first_turn = int(turns[0])
    draws = draw_for_rows(seed_for_own_rows(_SHUFFLE_SEED, first_turn), int(turns[-1]) - first_turn + 1)
    return _take(part, (seats + (draws * n_shards).astype(int)[turns - first_turn]) % n_shards == rank)


def concatenate(pieces: Sequence[Any]) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    if not isinstance(pieces[0], pd.DataFrame | pd.Series):
        return np.concatenate(pieces)
    from dask.dataframe.dispatch import concat  # unlike pandas' own, it unites unlike categories

    return concat(list(pieces), ignore_index=True)
