"""Exclusive feature bundling (Ke et al., 2017): columns that are never non-zero together share a byte.

Each row of the binned table has a byte for each *lane*. A lone column's lane holds its bin's place. A bundle's
holds 0 if all its columns are zero, and otherwise the place of the one that is not, plus that column's `shift`:

    a  b  c        lane     with 3 bins each, and shifts of 1, 4 and 7
    1  0  0   ->   1 + 2
    0  0  1   ->   7 + 2
    0  0  0   ->   0

One addition then fills the histograms of all of them. No clash is tolerated, so those are exactly as without it.
"""

from collections.abc import Sequence

import numpy as np

FEWEST_ROWS = 2000  # below this, searching a histogram costs more than filling it
_FEWEST_LANES_SAVED = 8
_MOST_BINS = 64
_HEAD = 256  # rows, or words of 64 rows, that are looked at first
_MOST_OPEN_BUNDLES, _MOST_TRIES = 128, 8


def assign_lanes(columns: np.ndarray, by_column: np.ndarray, rows: Sequence[slice]) -> None:
    """Set the `lane` and `shift` of `columns`, if enough of them can share. `rows` are the tables' rows."""
    is_head_set = by_column[0, :, :_HEAD] != columns["zero_bin"][:, None]
    is_candidate = (is_head_set.mean(axis=1) < 0.5) & (columns["n_bins"] <= _MOST_BINS)
    if rows[0].stop < FEWEST_ROWS or is_candidate.sum() <= _FEWEST_LANES_SAVED:
        return
    is_live = np.zeros(by_column[:, 0].shape, bool)
    for table in rows:
        is_live.reshape(-1)[table] = True

    lanes, shifts = np.arange(len(columns)), np.zeros(len(columns), np.uint8)
    # The open bundles: the rows that each has taken, its first column, and its next shift, or 0 if it is not in use.
    taken = np.zeros((_MOST_OPEN_BUNDLES, is_live.size // 64), np.uint64)
    firsts, ends = np.zeros(len(taken), int), np.zeros(len(taken), int)
    n_opened, sizes = 0, np.where(columns["n_tiles"] > 1, 16 * columns["n_tiles"].astype(int), columns["n_bins"])
    for column in np.flatnonzero(is_candidate).tolist():
        n_places = int(sizes[column])
        bits = np.packbits((by_column[:, column] != columns["zero_bin"][column]) & is_live).view(np.uint64)
        may_fit = (ends > 0) & (ends + n_places <= 256) & ~(taken[:, :_HEAD] & bits[:_HEAD]).any(axis=1)
        tried = sorted(np.flatnonzero(may_fit).tolist(), key=lambda bundle: -firsts[bundle])[:_MOST_TRIES]
        bundle = next((bundle for bundle in tried if not (taken[bundle] & bits).any()), None)
        if bundle is None:
            bundle, n_opened = n_opened % len(taken), n_opened + 1
            taken[bundle], firsts[bundle], ends[bundle] = 0, column, 1
        lanes[column], shifts[column] = firsts[bundle], ends[bundle]
        taken[bundle] |= bits
        ends[bundle] += n_places
    _, lanes, sizes = np.unique(lanes, return_inverse=True, return_counts=True)
    if len(columns) - len(sizes) >= max(_FEWEST_LANES_SAVED, len(columns) // 4):
        columns["lane"], columns["shift"] = lanes, shifts * (sizes[lanes] > 1)


def to_lanes(columns: np.ndarray, places: np.ndarray, chunk: np.ndarray) -> np.ndarray:
    """A chunk's bins, (n_columns, chunk_length), as (n_lanes, chunk_length). places: (n_columns, 256), by bin."""
    out = np.zeros((columns["lane"].max() + 1, chunk.shape[1]), np.uint8)
    for column, own_places, bins in zip(columns, places, chunk, strict=True):
        own = own_places.take(bins) if column["n_tiles"] > 1 else bins
        out[column["lane"]] |= (own + column["shift"]) * (bins != column["zero_bin"]) if column["shift"] else own
    return out
