"""Rounds of boosting on one shard of the rows, in step with the other shards.

This drives the same steps as `rounds` and `growth` do for threads. Shards add up their histograms, which are
integers, so all make the choices that one machine would. A meeting of shards is slow, so each also serves the
waiting leaves that are likely to be split later.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from keyaki._native.compile import kernel
from keyaki._native.draws import mix
from keyaki._native.memory import aligned_zeros
from keyaki._native.team import for_each
from keyaki._shards import Link, combined, place, seed_for_own_rows
from keyaki.boosting.gradients import State, differentiate_block, draw_rows, size_block, to_units
from keyaki.boosting.job import Job
from keyaki.boosting.rounds import Task, add_to_scores, find_rules, find_scales, plant, tree_seed, value_leaves
from keyaki.losses import LANES
from keyaki.table.bins import Bins
from keyaki.table.grid import BLOCK
from keyaki.trees.grown import GrownTrees, new_grown_trees, record_tree
from keyaki.trees.growth import choose_for, plant_root, pop_leaf, record_split
from keyaki.trees.histogram import fill, new_words
from keyaki.trees.partition import Partition, PartitionScratch, new_partition, new_partition_scratch, split_leaf
from keyaki.trees.split import Rules
from keyaki.trees.units import Sums
from keyaki.trees.workspace import DEPTH_FIRST, Private

_NO_PART = -1


class Hand(NamedTuple):
    """One thread's chunks of the rows, and its scratch."""

    first_chunk: int
    n_hands: int
    words: np.ndarray
    for_partition: PartitionScratch
    lanes: np.ndarray


class Round(NamedTuple):
    losses: np.ndarray  # the training and validation sums before it
    trees: GrownTrees
    split_leaves: np.ndarray  # (n_outputs, max_leaves): the leaf that each split divided


class _Division(NamedTuple):
    """A leaf's rows, divided as its choice says."""

    right_part: int
    histogram: np.ndarray | None  # of the smaller side, if the sides will be searched


@kernel
def _measure(task: Task, state: State, draw_seed: int, hand: Hand) -> None:
    n_chunks, length = state.drawn_rows.shape
    for chunk in range(hand.first_chunk, n_chunks, hand.n_hands):
        for block in range(chunk * length // BLOCK, (chunk + 1) * length // BLOCK):
            differentiate_block(task.problem, None, block, hand.lanes, state)
            size_block(task.problem, block, state)
        if task.steps.roles_change or not state.drawn_counts[chunk, 1]:
            draw_rows(chunk, task.steps.subsample, draw_seed, state)


@kernel
def _start_tree(
    task: Task, state: State, output: int, scales: Any, units: np.ndarray, partition: Partition, hand: Hand
) -> Sums:
    gradient = curvature = n_rows = 0
    for chunk in range(hand.first_chunk, len(partition.rows), hand.n_hands):
        sums = to_units(task.problem, state, output, chunk, scales, units)
        gradient, curvature, n_rows = gradient + sums.gradient, curvature + sums.curvature, n_rows + sums.n_rows
        plant(state.drawn_rows[chunk], state.drawn_counts[chunk], chunk, partition)
    return Sums(gradient, curvature, n_rows)


@kernel
def _divide_and_fill(
    bins: Bins, choices: np.ndarray, parts: np.ndarray, units: np.ndarray, partition: Partition, hand: Hand, out: Any
) -> None:
    """parts: (n, 3). For each choice, the part that it divides, the new part, and the one to fill `out` from."""
    chunks, columns = range(hand.first_chunk, len(partition.rows), hand.n_hands), range(len(bins.columns) - 1)
    for i in range(len(parts)):
        if parts[i, 0] != _NO_PART:
            split_leaf(bins, choices[i], parts[i, 0], parts[i, 1], chunks, partition, hand.for_partition)
        if parts[i, 2] != _NO_PART:
            fill(bins, units, partition, parts[i, 2], chunks, columns, hand.words, out[i])


@kernel
def _add_values(partition: Partition, values: np.ndarray, raw: np.ndarray, hand: Hand) -> None:
    for chunk in range(hand.first_chunk, len(partition.rows), hand.n_hands):
        add_to_scores(partition, chunk, values, raw)


@kernel
def _search(
    task: Task, histogram: np.ndarray, leaf: int, newest: int, n_waiting: int, rules: Rules, seed: int, own: Private
) -> int:
    bins, limits, offer = task.bins, task.limits, own.choices[leaf]
    choose_for(bins, histogram, range(len(bins.columns) - 1), leaf, newest, limits, rules, seed, own, offer)
    own.waiting[n_waiting] = leaf
    return n_waiting + (offer.gain > 0)


_mix, _tree_seed, _find_scales, _find_rules = kernel(mix), kernel(tree_seed), kernel(find_scales), kernel(find_rules)
_plant_root, _pop_leaf, _record_split = kernel(plant_root), kernel(pop_leaf), kernel(record_split)
_value_leaves, _record_tree = kernel(value_leaves), kernel(record_tree)


class Lockstep:
    def __init__(self, job: Job, state: State, link: Link) -> None:
        bins, space, n_hands = job.tables.bins, job.workspaces[0], len(job.workspaces)
        self._task, self._state, self._link = Task(bins, job.problem, job.limits, job.steps), state, link
        self._own, self._units, self._cells = space.own, space.shared.units, space.shared.histograms[0]
        self._partition = new_partition(bins, 2 * job.limits.max_leaves)  # a leaf divided in advance has two parts
        self._first_row = place(job.tables.rows[0].stop)[0]
        lanes = (2, len(state.raw), LANES)
        self._hands = [
            Hand(first, n_hands, new_words(bins), new_partition_scratch(bins), aligned_zeros(lanes, np.float64))
            for first in range(n_hands)
        ]
        self._filled = [np.empty((0, *self._cells.shape), self._cells.dtype) for _ in self._hands]
        self._latest: Round | None = None
        self._each_hand(_measure, self._task, state, 0)  # lists the rows, in case the first round is remembered

    def run(self, first_round: int, trees: GrownTrees, report: Callable[[int], object]) -> np.ndarray:
        """Fill `trees`. Returns the training and validation sums of the loss, before each round and after the last."""
        n_outputs, losses = len(self._state.raw), list[np.ndarray]()
        for first in range(0, len(trees.n_splits), n_outputs):
            report(number := first_round + len(losses))
            done = self._link.remember(partial(self._run_round, number))
            if done is not self._latest:
                self._apply(done)
            for array, rows in zip(trees, done.trees, strict=True):
                array[first : first + n_outputs] = rows
            losses.append(done.losses)
        return np.array([*losses, self._measure(first_round + len(losses))[0]])

    def _each_hand(self, step: Callable[..., Any], *arguments: Any) -> list[Any]:
        results: list[Any] = []
        for_each(self._hands, lambda hand: results.append(step(*arguments, hand)), len(self._hands))
        return results

    def _measure(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """The summed losses, and the derivatives' sizes as if each shard were one block."""
        seed, blocks = seed_for_own_rows(_mix(self._task.steps.seed, number), self._first_row), self._state.block_sizes
        self._each_hand(_measure, self._task, self._state, seed)
        own_sizes = np.stack([blocks[..., 0].sum(axis=2), blocks[..., 1].max(axis=2)], axis=-1)
        losses, sizes = zip(*combined([(self._state.block_losses.sum(axis=0), own_sizes)]), strict=True)
        return np.sum(losses, axis=0), np.stack(sizes, axis=2)

    def _run_round(self, number: int) -> Round:
        task, own, n_outputs = self._task, self._own, len(self._state.raw)
        (losses, sizes), n_leaves = self._measure(number), task.limits.max_leaves
        self._latest = Round(losses, new_grown_trees(n_outputs, n_leaves), np.empty((n_outputs, n_leaves), np.int64))
        for output in range(n_outputs):
            scales = _find_scales(sizes, output, task.problem, self._units)
            rules = _find_rules(task.steps, scales)
            leaf_of_part = self._grow(output, scales, rules, _tree_seed(task.steps, number * n_outputs + output))
            values = np.empty(max(leaf_of_part) + 1)
            _value_leaves(own, rules, task.steps, scales, values)
            self._each_hand(_add_values, self._partition, values[leaf_of_part], self._state.raw[output])
            self._latest.split_leaves[output] = own.split_leaves
            _record_tree(own, values, scales, output, self._latest.trees)
        return self._latest

    def _apply(self, done: Round) -> None:
        """Add to the scores a round that was run before a restart."""
        for output, n_splits in enumerate(done.trees.n_splits.tolist()):
            self._each_hand(_start_tree, self._task, self._state, output, (0.0, 0.0), self._units, self._partition)
            parts = [(leaf, split + 1, _NO_PART) for split, leaf in enumerate(done.split_leaves[output, :n_splits])]
            self._divide_and_fill(done.trees.choices[output].copy(), parts)
            values = done.trees.leaf_values[output, : n_splits + 1].copy()
            self._each_hand(_add_values, self._partition, values, self._state.raw[output])

    def _divide_and_fill(self, choices: np.ndarray, parts: list[tuple[int, int, int]]) -> np.ndarray:
        """This shard's histograms, good until the next call. Parts that are to be filled come first."""
        plan = np.array(parts, np.int64).reshape(-1, 3)
        n_filled = np.count_nonzero(plan[:, 2] != _NO_PART)
        if n_filled > len(self._filled[0]):  # kept, since fresh memory costs more than filling a small leaf
            self._filled = [np.empty((n_filled, *self._cells.shape), self._cells.dtype) for _ in self._hands]

        def work(hand: Hand) -> np.ndarray:
            out = self._filled[hand.first_chunk][:n_filled]
            _divide_and_fill(self._task.bins, choices, plan, self._units, self._partition, hand, out)
            return out

        return reduce(operator.iadd, self._each_hand(work))

    def _grow(self, output: int, scales: tuple[float, float], rules: Rules, seed: int) -> list[int]:
        """As `growth.grow`. Returns the leaf that each part of the partition belongs to."""
        task, own, n_rows = self._task, self._own, self._own.leaves["n_rows"]
        sums = self._each_hand(_start_tree, task, self._state, output, scales, self._units, self._partition)
        histograms = self._divide_and_fill(own.choices, [(_NO_PART, _NO_PART, 0)])
        root, histograms = combined((np.sum(sums, axis=0), histograms), _add_pairs)
        _plant_root(Sums(*root.tolist()), seed, own)
        histogram_of, part_of, leaf_of_part = {0: histograms[0]}, [0], [0]
        divisions: dict[int, _Division] = {}
        n_waiting = _search(task, histograms[0], 0, 0, 0, rules, seed, own) if task.limits.max_leaves > 1 else 0
        while n_waiting and (new_leaf := len(part_of)) < task.limits.max_leaves:
            leaf, n_waiting = (
                _pop_leaf(own.waiting[:n_waiting], own.leaves, own.choices, task.limits.order),
                n_waiting - 1,
            )
            if leaf not in divisions:
                n_more = task.limits.max_leaves - new_leaf - 1
                divisions |= self._divide([leaf, *self._likeliest(n_waiting, n_more, divisions)], part_of, leaf_of_part)
            _record_split(task.bins, leaf, new_leaf, rules, own)
            (right_part, smaller), parent = divisions.pop(leaf), histogram_of.pop(leaf)
            part_of.append(right_part)
            leaf_of_part[right_part] = new_leaf
            if smaller is not None and new_leaf + 1 < task.limits.max_leaves:
                pair = (leaf, new_leaf) if n_rows[leaf] <= n_rows[new_leaf] else (new_leaf, leaf)
                for side, histogram in zip(pair, (smaller, np.subtract(parent, smaller, out=parent)), strict=True):
                    histogram_of[side] = histogram
                    n_waiting = _search(task, histogram, side, new_leaf, n_waiting, rules, seed, own)
        return leaf_of_part

    def _likeliest(self, n_waiting: int, n_more_splits: int, divisions: dict[int, _Division]) -> list[int]:
        """The waiting leaves to divide in advance: the best, for up to half of the splits that are still to come."""
        waiting = self._own.waiting[:n_waiting]
        n_wanted = n_waiting if self._task.limits.order == DEPTH_FIRST else n_more_splits // 2
        best = waiting[np.argsort(-self._own.choices["gain"][waiting], kind="stable")[:n_wanted]]
        return [leaf for leaf in best.tolist() if leaf not in divisions]

    def _divide(self, chosen: list[int], part_of: list[int], leaf_of_part: list[int]) -> dict[int, _Division]:
        """Divide these leaves' rows, and in one meeting add up the histograms that their sides will need."""
        own, limits = self._own, self._task.limits
        is_last = (own.leaves["depth"] + 1 >= limits.max_depth) | (len(part_of) + 1 >= limits.max_leaves)
        chosen, parts = sorted(chosen, key=lambda leaf: is_last[leaf]), []
        for leaf in chosen:
            sides = part_of[leaf], len(leaf_of_part)
            right_is_smaller = bool(2 * own.choices["left_rows"][leaf] > own.leaves["n_rows"][leaf])
            parts.append((*sides, _NO_PART if is_last[leaf] else sides[right_is_smaller]))
            leaf_of_part.append(leaf)
        histograms = self._divide_and_fill(own.choices[chosen], parts)
        filled = list(combined(histograms) if len(histograms) else ())
        return {leaf: _Division(part[1], histogram) for leaf, part, histogram in zip_longest(chosen, parts, filled)}


def _add_pairs(first: tuple[Any, Any], second: tuple[Any, Any]) -> tuple[Any, Any]:
    return first[0] + second[0], first[1] + second[1]
