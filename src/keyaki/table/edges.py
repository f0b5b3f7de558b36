"""Choosing where to cut each column into bins."""

from typing import Any

import numpy as np

from keyaki._native.compile import inlined, inner, kernel
from keyaki._native.team import for_each, thread_count
from keyaki._shards import combined, draw_for_own_rows, is_sharded, snap
from keyaki.table.features import DenseFeatures, Features, gather
from keyaki.table.grid import MOST_BINS, Grid, make_grid

_SAMPLE_SIZE = 2**16
_SAMPLE_SEED = 0
_COLUMNS_AT_ONCE = 16
_N_SLOTS, _SCATTER = 2048, 0x2545F4914F6CDD1D
_NONE = np.empty(0)


@inner
def _tally(values: np.ndarray, weights: np.ndarray, zero_weight: float, out: np.ndarray) -> int:
    """Put the distinct sorted `values` in out[0] and their weights in out[1]. Returns how many there are.

    `weights` is empty if all are 1. `zero_weight` is that of the zeros which a sparse column leaves out.
    """
    n_distinct, previous = 0, np.nan
    for i in range(len(values) + 1):
        value = values[i] if i < len(values) else np.nan
        if zero_weight > 0 and not value < 0:
            out[0, n_distinct], out[1, n_distinct] = 0.0, zero_weight
            n_distinct, previous, zero_weight = n_distinct + 1, 0.0, 0.0
        if np.isnan(value):
            break
        if value != previous:
            out[0, n_distinct], out[1, n_distinct] = value, 0.0
            n_distinct, previous = n_distinct + 1, value
        out[1, n_distinct - 1] += weights[i] if len(weights) else 1.0
    return n_distinct


@inlined
def midway(low: float, high: float) -> float:
    """A threshold t with low <= t < high."""
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low


@inner
def _split_by_weight(weights: np.ndarray, heavy: float) -> tuple[int, float]:
    """How many of `weights` reach `heavy`, and the sum of the others."""
    n_heavy, light_weight = 0, 0.0
    for weight in weights:
        n_heavy += weight >= heavy
        light_weight += 0.0 if weight >= heavy else weight
    return n_heavy, light_weight


@inner
def _cut(values: np.ndarray, weights: np.ndarray, max_bins: int, out: np.ndarray) -> int:
    """Write the edges of bins of about equal weight to `out`. Returns how many edges there are.

    A heavy value, one that would fill a bin alone, gets a bin to itself; the rest share what remains.
    """
    heavy = _split_by_weight(weights, np.inf)[1] / max_bins
    n_heavy, light_weight = _split_by_weight(weights, heavy)
    n_edges, filled = 0, 0.0
    for i in range(len(values) - 1):
        n_later_bins = max_bins - n_edges - 1
        is_heavy = weights[i] >= heavy
        n_heavy -= is_heavy
        filled += 0.0 if is_heavy else weights[i]
        n_light_bins = n_later_bins - n_heavy + 1
        is_full = weights[i + 1] >= heavy or (filled + weights[i + 1] / 2) * n_light_bins >= light_weight
        has_bin_for_each = len(values) - i - 1 <= n_later_bins
        if n_later_bins > 0 and (is_heavy or has_bin_for_each or (is_full and n_light_bins > 1)):
            out[n_edges] = midway(values[i], values[i + 1])
            n_edges, light_weight, filled = n_edges + 1, light_weight - filled, 0.0
    return n_edges


@kernel
def _find_edges(
    values: np.ndarray,
    weights: np.ndarray,
    zero_weight: float,
    max_bins: int,
    scratch: np.ndarray,
    out: np.ndarray,
) -> int:
    n_distinct = _tally(values, weights, zero_weight, scratch)
    return _cut(scratch[0, :n_distinct], scratch[1, :n_distinct], max_bins, out)


@kernel
def _count_few(bits: np.ndarray, weights: np.ndarray, keys: np.ndarray, totals: np.ndarray) -> bool:
    """Sum the weight of each distinct value in a hash table that starts as zeros. False if they fill half of it.

    A value takes up to four slots, or else a run of equal values would wait for each other's additions.
    """
    n_taken = 0
    for i, key in enumerate(bits):
        slot = ((key ^ key >> 32) + (i & 3)) * _SCATTER >> 40 & _N_SLOTS - 1
        while keys[slot] != key and totals[slot]:
            slot = slot + 1 & _N_SLOTS - 1
        n_taken += totals[slot] == 0
        if n_taken > _N_SLOTS // 2:
            return False
        keys[slot] = key
        totals[slot] += weights[i] if len(weights) else 1.0
    return True


def _condensed(values: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """A long column of few values as those values and their weights, which spares it a sort."""
    if len(values) > 4 * _N_SLOTS:
        keys, totals = np.zeros(_N_SLOTS, np.int64), np.zeros(_N_SLOTS)
        if _count_few(values.view(np.int64), _NONE if weight is None else weight, keys, totals):
            return keys[totals > 0].view(np.float64), totals[totals > 0]
    return values, weight


def column_edges(values: np.ndarray, weight: np.ndarray | None, zero_weight: float, max_bins: int) -> np.ndarray | None:
    """The edges for one column, or None if nothing in it tells rows apart. May sort `values` in place."""
    values, weight = _condensed(values, weight)
    if weight is None:
        values.sort()
    else:
        order = np.argsort(values)
        values, weight = values[order], weight[order]
    edges, scratch = np.empty(min(max_bins, len(values) + 1)), np.empty((2, len(values) + 1))
    n_edges = _find_edges(values, _NONE if weight is None else weight, zero_weight, max_bins, scratch, edges)
    is_partly_missing = len(values) and np.isnan(values[-1]) and (zero_weight or not np.isnan(values[0]))
    return edges[:n_edges] if n_edges or is_partly_missing else None


def learn_grid(
    features: Features, n_levels: dict[int, int], weight: np.ndarray | None, max_bins: int, n_jobs: int | None
) -> Grid:
    return make_grid(learn_edges(features, n_levels, weight, max_bins, n_jobs))


def learn_edges(
    features: Features, n_levels: dict[int, int], weight: np.ndarray | None, max_bins: int, n_jobs: int | None
) -> dict[int, np.ndarray]:
    """Edges for every feature that can split rows. `n_levels` says which are categories: one bin a level."""
    numeric = np.setdiff1d(np.arange(features.shape[1]), list(n_levels), assume_unique=True)
    if isinstance(features, DenseFeatures):
        edges = _dense_edges(features, numeric, weight, max_bins, n_jobs)
    else:
        edges = _sparse_edges(features, weight, max_bins)
    edges |= {feature: level_edges(count) for feature, count in n_levels.items() if 0 < count <= MOST_BINS}
    return {feature: cuts for feature, cuts in sorted(edges.items()) if cuts is not None}


def level_edges(n_levels: int) -> np.ndarray:
    return np.arange(n_levels - 1) + 0.5


def _dense_edges(
    features: DenseFeatures, columns: np.ndarray, weight: np.ndarray | None, max_bins: int, n_jobs: int | None
) -> dict[int, Any]:
    n_rows = features.shape[0]
    edges: dict[int, Any] = {}

    def cut_columns(columns: np.ndarray, chosen: np.ndarray, at_once: int) -> None:
        rows = np.flatnonzero(chosen)
        row_weight = None if weight is None else np.maximum(snap(weight[rows]), 1e-300)
        n_threads = 1 if is_sharded() else thread_count(n_jobs, len(rows) * len(columns) / 50_000)
        at_once = max(1, min(at_once, len(columns) // n_threads))

        def cut_batch(batch: np.ndarray) -> None:
            for feature, values in zip(batch.tolist(), gather(features, batch, rows), strict=True):
                values, amounts = _pooled(values, row_weight) if is_sharded() else (values, row_weight)
                edges[feature] = column_edges(values, amounts, 0.0, max_bins)

        for_each([columns[i : i + at_once] for i in range(0, len(columns), at_once)], cut_batch, n_threads)

    counted = np.ones(n_rows, bool) if weight is None else weight > 0
    share = _SAMPLE_SIZE / combined(np.count_nonzero(counted))
    if share < 1:
        cut_columns(columns, counted & (draw_for_own_rows(_SAMPLE_SEED, n_rows) < share), _COLUMNS_AT_ONCE)
        # A sample misses rare values, so a column with bins to spare is read in full.
        has_spare = [edges[feature] is None or len(edges[feature]) < max_bins - 1 for feature in columns.tolist()]
        columns = columns[np.array(has_spare, bool)]
    if len(columns):
        cut_columns(columns, counted, int(_COLUMNS_AT_ONCE * min(share, 1)))
    return edges


def _pooled(values: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each shard's distinct values, and their weights."""
    distinct, places = np.unique(values, return_inverse=True)
    values, weights = zip(*combined([(distinct, np.bincount(places, weight))]), strict=True)
    return np.concatenate(values), np.concatenate(weights, dtype=np.float64)


def _sparse_edges(features: Any, weight: np.ndarray | None, max_bins: int) -> dict[int, Any]:
    if weight is not None:
        features, weight = features[weight > 0], weight[weight > 0]
    by_column = features.tocsc()
    values, starts = by_column.data.astype(np.float64), by_column.indptr.tolist()
    total_weight = features.shape[0] if weight is None else weight.sum()
    edges = {}
    for feature in np.flatnonzero(np.diff(starts)).tolist():
        start, stop = starts[feature : feature + 2]
        entry_weight = None if weight is None else weight[by_column.indices[start:stop]]
        zero_weight = total_weight - (stop - start if entry_weight is None else entry_weight.sum())
        has_zeros = stop - start < features.shape[0]  # a difference of float sums cannot tell
        zero_weight = max(float(zero_weight), 1e-300) if has_zeros else 0.0
        edges[feature] = column_edges(values[start:stop], entry_weight, zero_weight, max_bins)
    return edges
