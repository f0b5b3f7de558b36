"""Growing trees on a plot, from Python."""

import math

import numpy as np

from keyaki._native.compile import kernel
from keyaki._native.memory import aligned_zeros, round_up
from keyaki._native.team import Member, is_cancelled
from keyaki.cart.abreast import new_abreast
from keyaki.cart.criteria import Medians
from keyaki.cart.cuts import new_cuts
from keyaki.cart.growth import TASK, Output, grow
from keyaki.cart.levels import new_levels
from keyaki.cart.node import ABSOLUTE, ENTROPY, GINI, LANES, VARIANCE, Rules, Sample, new_planes
from keyaki.cart.plot import Plot
from keyaki.cart.pruning import prune, prune_at
from keyaki.cart.search import Scratch
from keyaki.cart.tree import Tree, with_leaf_values
from keyaki.trees.ensemble import SPLIT, Ensemble

CRITERIA = {
    "gini": GINI,
    "entropy": ENTROPY,
    "log_loss": ENTROPY,
    "squared_error": VARIANCE,
    "absolute_error": ABSOLUTE,
}


class Cancelled(Exception):
    """The team's job was called off in the middle of a tree."""


class Grower:
    """One thread's buffers. Arrays sized for the largest possible tree take memory only where they are written."""

    def __init__(self, plot: Plot, member: Member) -> None:
        self._plot, self._member = plot, member
        values, _, n_classes = plot.target
        criterion, n_rows = CRITERIA[plot.settings.criterion], len(values)
        self._criterion = VARIANCE if criterion == GINI and n_classes == 2 else criterion
        # Kernels see targets and weights of about 1, whatever their scale, so that squares stay in range.
        self._target_unit = 1.0 if n_classes else _power_of_two(np.abs(values).max())
        self._targets = values / self._target_unit
        self._gain_unit = 2.0 if self._criterion != criterion else self._target_unit ** (1 + (criterion == VARIANCE))

        length = round_up(n_rows, LANES) + 2 * LANES
        self._sample = Sample(*(aligned_zeros(length, dtype) for dtype in (np.uint32, np.float64, np.float64)))
        self._scratch = _new_scratch(plot, length, criterion == ABSOLUTE)
        self._tasks = np.empty(n_rows + 1, TASK)
        self._out = _new_output(n_rows, n_classes, 1024)

    def grow(self, weight: np.ndarray, seed: int, usable: np.ndarray | None = None) -> Tree:
        """A tree on the rows whose weight is above zero, and on all the plot's usable features or these."""
        plot, weight = self._plot, np.require(weight, np.float64, ["C", "W"])
        usable, weight_unit = plot.usable if usable is None else usable, _power_of_two(weight.max())
        while True:
            n_rows, total_weight = _take_sample(weight, weight_unit, self._targets, self._sample)
            if not n_rows:
                raise ValueError("A tree drew only rows whose class_weight is zero. Drop those rows instead.")
            rules = self._rules(n_rows, len(usable), total_weight)
            scratch = self._scratch._replace(features=usable.astype(np.int32))
            if grow(self._member, plot.ranks, self._sample, n_rows, seed, rules, scratch, self._tasks, self._out):
                break
            if is_cancelled(self._member):
                raise Cancelled
            self._out = self._out._replace(set_bytes=np.empty(8 * len(self._out.set_bytes), np.uint8))

        tree = self._collect(weight_unit, total_weight)
        self._leaf_numbers = np.arange(len(tree.gains) + 1)
        if plot.settings.ccp_alpha or self._criterion == ABSOLUTE:
            return self.prune(tree, weight, plot.settings.ccp_alpha)
        return tree

    def prune(self, tree: Tree, weight: np.ndarray, alpha: float) -> Tree:
        """The latest tree, cut back at this penalty, with its leaves' values worked out anew."""
        if alpha:
            tree, new_leaves = prune(tree, prune_at(tree) > alpha)
            self._leaf_numbers = new_leaves[self._leaf_numbers]
        target = self._plot.target._replace(weight=weight)
        return with_leaf_values(tree, self.leaves(), target, self._criterion == ABSOLUTE)

    def leaves(self) -> np.ndarray:
        """Each row's leaf in the latest tree; -1 for rows of weight zero."""
        leaves = np.full(len(self._targets), -1)
        _mark_leaves(self._sample.rows, self._out.leaf_slices, self._leaf_numbers, leaves)
        return leaves

    def _rules(self, n_rows: int, n_features: int, total_weight: float) -> Rules:
        settings = self._plot.settings
        return Rules(
            criterion=self._criterion,
            n_classes=self._plot.target.n_classes,
            max_depth=int(min(settings.max_depth or n_rows, n_rows)),
            max_leaves=int(min(settings.max_leaf_nodes or n_rows, n_rows)),
            best_first=settings.max_leaf_nodes is not None,
            least_rows_to_split=max(settings.min_samples_split, 2 * settings.min_samples_leaf),
            least_rows=settings.min_samples_leaf,
            least_weight=settings.min_weight_fraction_leaf * total_weight,
            least_gain=settings.min_impurity_decrease * total_weight / self._gain_unit,
            n_candidates=settings.n_candidates(n_features),
            most_cuts=settings.most_cuts,
        )

    def _collect(self, weight_unit: float, total_weight: float) -> Tree:
        out, n_classes = self._out, self._plot.target.n_classes
        n_splits, n_leaves, n_values, n_sets = out.counts.tolist()
        ensemble = Ensemble(
            baseline=np.zeros(n_classes or 1),
            tree_starts=np.array([0, n_splits]),
            tree_outputs=np.zeros(1, np.int64),
            splits=out.splits[:n_splits].view(np.uint8).copy().view(SPLIT),  # NumPy copies records field by field
            leaf_entries=out.leaf_entries[: n_leaves if n_classes else 0].copy(),
            leaf_values=out.leaf_values[:n_values] * self._target_unit,
            leaf_weights=(out.leaf_weights[:n_leaves] * min(max(weight_unit, 1e-25), 1e25)).astype(np.float32),
            set_starts=out.set_starts[: n_sets + 1].copy(),
            set_bytes=out.set_bytes[: out.set_starts[n_sets]].copy(),
        )
        draws = out.leaf_draws[: 0 if n_classes else n_leaves] * self._target_unit
        return Tree(ensemble, out.gains[:n_splits] * (self._gain_unit / total_weight), draws)


@kernel
def _take_sample(weight: np.ndarray, unit: float, targets: np.ndarray, out: Sample) -> tuple[int, float]:
    """Put the rows whose weight is above zero in `out`. Returns their number and total weight, in `unit`s."""
    n_rows, total_weight = 0, 0.0
    for row, amount in enumerate(weight):
        out.rows[n_rows], out.weights[n_rows], out.targets[n_rows] = row, max(amount / unit, 1e-100), targets[row]
        n_rows, total_weight = n_rows + (amount > 0), total_weight + amount / unit
    return n_rows, total_weight


@kernel
def _mark_leaves(rows: np.ndarray, slices: np.ndarray, numbers: np.ndarray, out: np.ndarray) -> None:
    for leaf, number in enumerate(numbers):
        for row in rows[slices[leaf, 0] : slices[leaf, 0] + slices[leaf, 1]]:
            out[row] = number


def _power_of_two(size: float) -> float:
    return math.ldexp(1.0, math.frexp(size)[1])


def _new_scratch(plot: Plot, length: int, needs_medians: bool) -> Scratch:
    most_levels, n_classes = int(plot.ranks.columns["n_levels"].max()), plot.target.n_classes
    planes = new_planes(length, n_classes)
    cuts = new_cuts(length, 2 * (length + most_levels), len(planes.totals), plot.settings.most_cuts)
    n = length * needs_medians
    target_ranks = np.unique(plot.target.values[:n], return_inverse=True)[1].astype(np.int32)
    links = np.zeros(len(cuts.gains) * needs_medians, np.int32), np.zeros(n, np.int32)
    medians = Medians(target_ranks, np.zeros(n, np.uint32), np.zeros(n), np.zeros((n + 1, 2)), *links)
    features, swaps = np.empty(0, np.int32), aligned_zeros((len(plot.ranks.columns), 2), np.int32)
    ranks, keys = aligned_zeros(length, np.int32), aligned_zeros(length, np.int32)
    return Scratch(features, swaps, ranks, keys, planes, cuts, new_levels(most_levels), medians, new_abreast())


def _new_output(n_rows: int, n_classes: int, n_set_bytes: int) -> Output:
    return Output(
        counts=aligned_zeros(4, np.int64),
        splits=np.empty(n_rows, SPLIT),
        gains=np.empty(n_rows),
        leaf_entries=np.empty(n_rows, np.int32),
        leaf_values=np.empty((n_rows, n_classes or 1)),
        leaf_weights=np.empty(n_rows),
        leaf_draws=np.empty(n_rows),
        leaf_slices=np.empty((n_rows, 2), np.int64),
        set_starts=np.zeros(2 * n_rows + 1, np.int64),
        set_bytes=np.empty(n_set_bytes, np.uint8),
    )
