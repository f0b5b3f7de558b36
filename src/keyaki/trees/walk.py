"""Predicting by walking each row down each tree. It serves any ensemble, and is the quickest for a few rows."""

from typing import Any

import numpy as np

from keyaki._native.compile import inlined, kernel
from keyaki.trees.ensemble import BY_SET, MISSING_RIGHT, Ensemble


@inlined
def _goes_right(ensemble: Ensemble, split: Any, value: float) -> bool:
    if split.kind != BY_SET:
        return (value > split.threshold) | ((value != value) & (split.kind == MISSING_RIGHT))
    start, stop = ensemble.set_starts[int(split.threshold)], ensemble.set_starts[int(split.threshold) + 1]
    bit = int(value) + 1 if 0 <= value < 8 * (stop - start) - 1 else 0
    return (ensemble.set_bytes[start + (bit >> 3)] >> (bit & 7)) & 1 == 1


@kernel
def walk(ensemble: Ensemble, values: np.ndarray, raw: np.ndarray) -> None:
    """Write the raw scores of `values`, (n_features, n_rows) float64, to `raw`, (n_outputs, n_rows or more)."""
    for output, score in enumerate(ensemble.baseline):
        raw[output, :] = score
    for tree, output in enumerate(ensemble.tree_outputs):
        start = ensemble.tree_starts[tree]
        splits = ensemble.splits[start : ensemble.tree_starts[tree + 1]]
        for row in range(values.shape[1]):
            node = 0 if len(splits) else ~0
            while node >= 0:
                split = splits[node]
                node = split.right if _goes_right(ensemble, split, values[split.feature, row]) else split.left
            for part in range(ensemble.leaf_values.shape[1]):
                raw[output + part, row] += ensemble.leaf_values[start + tree + ~node, part]
