"""The stored form of any number of trees, whose leaf values are summed into raw scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keyaki.store.checks import array_part, require
from keyaki.store.container import Parts

SPLIT = np.dtype(
    [
        ("threshold", np.float64),
        ("left", np.int32),
        ("right", np.int32),
        ("feature", np.int32),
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

    A leaf whose entry is `~k` adds 1 to output k alone, which spares the pure leaves of a forest a row of zeros.
    """

    baseline: np.ndarray  # (n_outputs,) float64: the raw scores before any tree
    tree_starts: np.ndarray  # (n_trees + 1,) int64, into `splits`
    tree_outputs: np.ndarray  # (n_trees,) int64: the first output that each tree adds to
    splits: np.ndarray  # (n_splits,) SPLIT
    leaf_entries: np.ndarray  # (n_leaves,) int32, into `leaf_values`; or empty, if that has a row for each leaf
    leaf_values: np.ndarray  # (n_entries, outputs of one tree) float64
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
        leaf_entries=ensemble.leaf_entries[first + start : last + stop],
        leaf_values=ensemble.leaf_values[
            slice(None) if len(ensemble.leaf_entries) else slice(first + start, last + stop)
        ],
        leaf_weights=ensemble.leaf_weights[first + start : last + stop],
    )


def join(ensembles: Sequence[Ensemble]) -> Ensemble:
    """The trees of all of `ensembles`, with the first one's baseline. All or none must have leaf entries."""

    def chain(field: str, shift_by: str = "", skip: int = 0) -> np.ndarray:
        """One field from each, its numbers moved up past the earlier ensembles' `shift_by`."""
        pieces = [getattr(each, field)[skip:] for each in ensembles]
        if not shift_by:
            return np.concatenate(pieces)
        sizes = np.array([len(getattr(each, shift_by)) for each in ensembles])
        joined = np.concatenate(pieces)
        return joined + ((joined >= 0) * np.repeat(np.cumsum(sizes) - sizes, list(map(len, pieces)))).astype(
            joined.dtype
        )

    splits = np.concatenate([each.splits.view(np.uint8) for each in ensembles]).view(SPLIT)
    n_sets = np.array([len(each.set_starts) - 1 for each in ensembles])
    if n_sets.any():
        first_sets = np.repeat(np.cumsum(n_sets) - n_sets, [len(each.splits) for each in ensembles])
        splits["threshold"] += first_sets * (splits["kind"] == BY_SET)
    return Ensemble(
        baseline=ensembles[0].baseline,
        tree_starts=np.append(0, chain("tree_starts", "splits", skip=1)),
        tree_outputs=chain("tree_outputs"),
        splits=splits,
        leaf_entries=chain("leaf_entries", "leaf_values"),
        leaf_values=chain("leaf_values"),
        leaf_weights=chain("leaf_weights"),
        set_starts=np.append(0, chain("set_starts", "set_bytes", skip=1)),
        set_bytes=chain("set_bytes"),
    )


def values_of_leaves(ensemble: Ensemble, leaves: np.ndarray | slice) -> np.ndarray:
    """A row of values for each of `leaves`, which are numbered over all the trees."""
    entries, values = ensemble.leaf_entries, ensemble.leaf_values
    if not len(entries):
        return values[leaves]
    entries = entries[leaves]
    out, is_vote = np.zeros((len(entries), values.shape[1])), entries < 0
    out[is_vote, ~entries[is_vote]], out[~is_vote] = 1.0, values[entries[~is_vote]]
    return out


def spell_out(ensemble: Ensemble) -> Ensemble:
    """The same trees, with a row of `leaf_values` for each leaf."""
    values = values_of_leaves(ensemble, slice(None))
    return ensemble._replace(leaf_entries=ensemble.leaf_entries[:0], leaf_values=values)


def sum_below(tree: Ensemble, amounts: np.ndarray) -> np.ndarray:
    """For one tree, the sum of its leaves' `amounts` at each node. Index it by a split's number, or `~leaf`."""
    sums = np.concatenate([np.zeros_like(amounts[1:]), amounts[::-1]])
    children = zip(tree.splits["left"].tolist(), tree.splits["right"].tolist(), strict=True)
    for split, (left, right) in reversed(list(enumerate(children))):
        sums[split] = sums[left] + sums[right]
    return sums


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
        leaf_entries=array_part(parts["leaf_entries"], np.int32, None),
        leaf_values=array_part(parts["leaf_values"], np.float64, None, None),
        leaf_weights=array_part(parts["leaf_weights"], np.float32, len(splits) + n_trees),
        set_starts=array_part(parts["set_starts"], np.int64, None),
        set_bytes=array_part(parts["set_bytes"], np.uint8, None),
    )
    n_entries, width = ensemble.leaf_values.shape
    require((len(ensemble.leaf_entries) or n_entries) == len(ensemble.leaf_weights))
    require(_within(ensemble.leaf_entries.astype(np.int64) + width, n_entries + width))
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
