"""The stored form of any number of trees, whose leaf values are summed into raw scores."""

from typing import NamedTuple

import numpy as np

from keyaki.store.checks import array_part, require
from keyaki.store.container import Parts

SPLIT = np.dtype(
    [
        ("threshold", np.float64),
        ("feature", np.int32),
        ("left", np.int32),
        ("right", np.int32),
        ("kind", np.uint8),
    ]
)
MISSING_LEFT, MISSING_RIGHT, BY_SET = range(3)
_SPLIT_FIELDS = SPLIT.names or ()


class Ensemble(NamedTuple):
    """Trees of binary splits.

    Within a tree, splits and leaves are numbered apart, from 0, and a parent comes before its children. A child
    is a split's number, or `~leaf`. A tree has one more leaf than splits, so tree t's leaves start at
    `tree_starts[t] + t`.

    A value goes left if it is at most the threshold. For `BY_SET`, the threshold is instead the number of a
    set, in which bit `level + 1` is on if that level goes right. Bit 0 serves missing values and levels
    past the end of the set.
    """

    baseline: np.ndarray  # (n_outputs,) float64: the raw scores before any tree
    tree_starts: np.ndarray  # (n_trees + 1,) int64, into `splits`
    tree_outputs: np.ndarray  # (n_trees,) int64: the first output that each tree adds to
    splits: np.ndarray  # (n_splits,) SPLIT
    leaf_values: np.ndarray  # (n_leaves, outputs of one tree) float64
    leaf_weights: np.ndarray  # (n_leaves,) float32: how much of the training data each holds, in proportion
    set_starts: np.ndarray  # (n_sets + 1,) int64, into `set_bytes`
    set_bytes: np.ndarray  # uint8, low bit first


def select_trees(ensemble: Ensemble, start: int, stop: int) -> Ensemble:
    """Trees `start` to `stop`, sharing the original's memory."""
    first, last = ensemble.tree_starts[start], ensemble.tree_starts[stop]
    return ensemble._replace(
        tree_starts=ensemble.tree_starts[start : stop + 1] - first,
        tree_outputs=ensemble.tree_outputs[start:stop],
        splits=ensemble.splits[first:last],
        leaf_values=ensemble.leaf_values[first + start : last + stop],
        leaf_weights=ensemble.leaf_weights[first + start : last + stop],
    )


def ensemble_to_parts(ensemble: Ensemble) -> Parts:
    return ensemble._asdict() | {"splits": {name: ensemble.splits[name] for name in _SPLIT_FIELDS}}


def ensemble_from_parts(parts: Parts, n_features: int, n_outputs: int) -> Ensemble:
    """Raises unless kernels, which check no bounds, can follow every number in the ensemble."""
    splits = np.empty(len(array_part(parts["splits"]["kind"], np.uint8, None)), SPLIT)
    for name in _SPLIT_FIELDS:
        splits[name] = array_part(parts["splits"][name], SPLIT[name], len(splits))
    n_trees = len(parts["tree_outputs"])
    ensemble = Ensemble(
        baseline=array_part(parts["baseline"], np.float64, n_outputs),
        tree_starts=array_part(parts["tree_starts"], np.int64, n_trees + 1),
        tree_outputs=array_part(parts["tree_outputs"], np.int64, n_trees),
        splits=splits,
        leaf_values=array_part(parts["leaf_values"], np.float64, len(splits) + n_trees, None),
        leaf_weights=array_part(parts["leaf_weights"], np.float32, len(splits) + n_trees),
        set_starts=array_part(parts["set_starts"], np.int64, None),
        set_bytes=array_part(parts["set_bytes"], np.uint8, None),
    )
    width = ensemble.leaf_values.shape[1]
    require(n_trees > 0 and width > 0 and _within(ensemble.tree_outputs, n_outputs - width + 1))
    require(_are_offsets(ensemble.tree_starts, len(splits), 0))
    require(_are_offsets(ensemble.set_starts, len(ensemble.set_bytes), 1))
    require(_within(splits["feature"], n_features) and _within(splits["kind"], 3))
    require(_within(splits["threshold"][splits["kind"] == BY_SET], len(ensemble.set_starts) - 1))
    require(not np.isnan(splits["threshold"]).any())
    require(np.isfinite(ensemble.leaf_values).all() and np.isfinite(ensemble.baseline).all())
    require(_are_trees(splits, ensemble.tree_starts))
    return ensemble


def _are_trees(splits: np.ndarray, starts: np.ndarray) -> bool:
    """Whether every child is a later node of its parent's tree, and no node is a child twice."""
    n_splits = np.diff(starts)
    tree = np.tile(np.repeat(np.arange(len(n_splits)), n_splits), 2)
    parent = np.tile(np.arange(len(splits)), 2) - starts[tree]
    child = np.concatenate([splits["left"], splits["right"]]).astype(np.int64)
    in_range = np.where(child < 0, ~child <= n_splits[tree], (parent < child) & (child < n_splits[tree]))
    node = np.where(child < 0, len(splits) + tree + ~child, child) + starts[tree]
    return bool(in_range.all() and np.bincount(node, minlength=1).max() <= 1)


def _within(numbers: np.ndarray, stop: int) -> bool:
    return bool(((numbers >= 0) & (numbers < stop)).all())


def _are_offsets(starts: np.ndarray, end: int, least_step: int) -> bool:
    is_ordered = _within(starts, end + 1) and (np.diff(starts) >= least_step).all()
    return bool(len(starts) and is_ordered and starts[0] == 0 and starts[-1] == end)
