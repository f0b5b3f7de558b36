"""The kernel that runs rounds of boosting. Every member of the team runs it."""

import math
from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner, kernel
from keyaki._native.draws import mix
from keyaki._native.memory import aligned_zeros
from keyaki._native.team import Member, meet
from keyaki.boosting.gradients import Problem, State, differentiate_block, draw_rows, find_scale, size_block, to_units
from keyaki.losses import LANES
from keyaki.table.bins import Bins
from keyaki.table.grid import BLOCK
from keyaki.trees.grown import GrownTrees, record_tree
from keyaki.trees.growth import chunks_to_divide, grow, node, own_chunks
from keyaki.trees.partition import ACTIVE, IDLE, Partition, leaf_slice
from keyaki.trees.split import Rules
from keyaki.trees.symmetric import grow_symmetric
from keyaki.trees.units import CURVATURE, GRADIENT, Sums
from keyaki.trees.workspace import SYMMETRIC, Limits, Private, Shared, new_growth_space


class Steps(NamedTuple):
    """How each round moves the scores."""

    learning_rate: float
    longest_step: float
    l2: float
    least_curvature: float
    least_rows: int
    l1: float
    least_gain: float
    is_bounded: bool
    is_random: bool
    subsample: float
    seed: int
    n_earlier_rounds: int  # of a model that is being continued, whose draws are not to be repeated
    is_given: bool  # the caller works out the derivatives, and runs one round at a time
    roles_change: bool  # from round to round


class Task(NamedTuple):
    """What is only read."""

    bins: Bins
    problem: Problem
    limits: Limits
    steps: Steps


class Workspace(NamedTuple):
    """One member's scratch. The first two are common to its crew."""

    shared: Shared
    root_sums: np.ndarray  # (crew size, 8) int64: a cache line for each member
    own: Private
    lanes: np.ndarray  # (2, n_outputs, LANES) float64
    leaf_values: np.ndarray  # (max_leaves,) float64


class Log(NamedTuple):
    """What a call leaves behind."""

    first_round: int
    trees: GrownTrees
    losses: np.ndarray  # (n_rounds + 1, 2): training and validation sums, before each round and after the last
    n_rounds_done: np.ndarray  # (1,) int64, for showing progress


def new_workspaces(
    bins: Bins, limits: Limits, column_groups: np.ndarray, is_wide: bool, n_outputs: int, crew_size: int
) -> list[Workspace]:
    shared, private = new_growth_space(bins, limits, column_groups, is_wide, crew_size)
    root_sums = aligned_zeros((crew_size, 8), np.int64)
    return [
        Workspace(
            shared,
            root_sums,
            own,
            aligned_zeros((2, n_outputs, LANES), np.float64),
            aligned_zeros(limits.max_leaves, np.float64),
        )
        for own in private
    ]


@inner
def plant(listed_rows: np.ndarray, list_ends: np.ndarray, chunk: int, partition: Partition) -> None:
    """Give the root all the live rows of a chunk."""
    rows = partition.rows[chunk]
    for i in range(len(rows)):
        rows[i] = listed_rows[i]
    active, idle = partition.slices[chunk, ACTIVE, 0], partition.slices[chunk, IDLE, 0]
    active[0], active[1] = 0, list_ends[ACTIVE]
    idle[0], idle[1] = list_ends[ACTIVE], list_ends[IDLE]


@inner
def _idle_left_out(listed_rows: np.ndarray, units: np.ndarray, chunk: int, partition: Partition) -> None:
    """Move the root's active rows that have no units to its idle ones, where no histogram reads them."""
    rows, words, slices = partition.rows[chunk], units[0, chunk * len(listed_rows) :], partition.slices[chunk]
    n_active, first_idle = 0, np.int64(slices[ACTIVE, 0, 1])
    for row in listed_rows[:first_idle]:
        is_active = words[row] != 0
        rows[np.uint64(n_active)] = rows[np.uint64(first_idle - 1)] = row
        n_active, first_idle = n_active + is_active, first_idle - (not is_active)
    slices[ACTIVE, 0, 1] = slices[IDLE, 0, 0] = n_active


@inner
def add_to_scores(partition: Partition, chunk: int, leaf_values: np.ndarray, raw: np.ndarray) -> None:
    scores = raw[chunk * partition.rows.shape[1] :]
    for segment in range(2):
        for leaf, value in enumerate(leaf_values):
            for row in partition.rows[chunk][leaf_slice(partition, chunk, segment, leaf)]:
                scores[row] += value


@inner
def _note_leaves(partition: Partition, chunk: int, n_leaves: int, out: np.ndarray) -> None:
    leaves = out[chunk * partition.rows.shape[1] :]
    for segment in range(2):
        for leaf in range(n_leaves):
            for row in partition.rows[chunk][leaf_slice(partition, chunk, segment, leaf)]:
                leaves[row] = leaf


@inner
def _sum_over_crew(root_sums: np.ndarray, plane: int) -> int:
    total = 0
    for rank in range(len(root_sums)):
        total += root_sums[rank, plane]
    return total


@inlined
def find_scales(block_sizes: np.ndarray, output: int, problem: Problem, units: np.ndarray) -> tuple[float, float]:
    """Units per 1.0 of gradient, and of curvature."""
    n_rows, is_wide = problem.n_training_rows, len(units) == 2
    gradient_scale = find_scale(block_sizes[GRADIENT, output], n_rows, is_wide)
    return gradient_scale, find_scale(block_sizes[CURVATURE, output], n_rows, is_wide)


@inlined
def find_rules(steps: Steps, scales: tuple[float, float]) -> Rules:
    gradient_scale, curvature_scale = scales
    return Rules(
        min(steps.l2 * curvature_scale, 1e30),  # within float32, and more than enough to stop any leaf
        math.ceil(min(steps.least_curvature * curvature_scale, 2.0**62)),
        steps.least_rows,
        min(steps.l1 * gradient_scale, 1e30),
        min(steps.least_gain * gradient_scale / (curvature_scale / gradient_scale), 1e38),
        steps.is_bounded,
        steps.is_random,
    )


@inlined
def tree_seed(steps: Steps, n_earlier_trees: int) -> int:
    return mix(steps.seed, ~n_earlier_trees)  # negative, apart from the draws of rows


@inlined
def value_leaves(tree: Private, rules: Rules, steps: Steps, scales: tuple[float, float], out: np.ndarray) -> None:
    for number in range(len(out)):
        newton_step = node(tree.leaves, number, rules).value * (scales[CURVATURE] / scales[GRADIENT])
        out[number] = min(max(steps.learning_rate * newton_step, -steps.longest_step), steps.longest_step)


@inlined
def _add_tree(crew: Member, task: Task, state: State, space: Workspace, log: Log, tree: int) -> bool:
    """Grow tree number `tree` of the log and add it to the scores. False if the job was cancelled."""
    bins, problem, limits, steps = task
    shared, sums, output = space.shared, space.root_sums, tree % len(state.raw)
    chunks, scales = (
        own_chunks(crew, len(space.own.partition.rows)),
        find_scales(state.block_sizes, output, problem, shared.units),
    )
    sums[crew.rank, :] = 0
    for chunk in chunks:
        chunk_sums = to_units(problem, state, output, chunk, scales, shared.units)
        for plane in range(3):
            sums[crew.rank, plane] += chunk_sums[plane]
    if not meet(crew):
        return False
    for chunk in chunks_to_divide(crew, shared, space.own):
        plant(state.drawn_rows[chunk], state.drawn_counts[chunk], chunk, space.own.partition)
        if problem.least_units:
            _idle_left_out(state.drawn_rows[chunk], shared.units, chunk, space.own.partition)

    root = Sums(_sum_over_crew(sums, 0), _sum_over_crew(sums, 1), _sum_over_crew(sums, 2))
    rules, seed = (
        find_rules(steps, scales),
        tree_seed(steps, (steps.n_earlier_rounds + log.first_round) * len(state.raw) + tree),
    )
    if limits.order == SYMMETRIC:
        n_leaves = grow_symmetric(crew, bins, root, limits, rules, seed, shared, space.own)
    else:
        n_leaves = grow(crew, bins, root, limits, rules, seed, shared, space.own)
    if n_leaves == 0 or (n_leaves == 1 and not meet(crew)):  # `sums` must not be reset while others read them
        return False

    values = space.leaf_values[:n_leaves]
    value_leaves(space.own, rules, steps, scales, values)
    for chunk in chunks:
        if state.leaves.size:
            _note_leaves(space.own.partition, chunk, n_leaves, state.leaves[output])
        else:
            add_to_scores(space.own.partition, chunk, values, state.raw[output])
    if crew.rank == 0:
        record_tree(space.own, values, scales, tree, log.trees)
    return True


@kernel
def run_rounds(member: Member, crew: Member, task: Task, state: State, space: Workspace, log: Log) -> None:
    """Run as many rounds as `log` has room for, each adding a tree for every output.

    A tree is grown by a `crew`: either the whole team, or each member alone on a share of the outputs.
    If `state.leaves` has room, it gets each row's leaf, and adding values to the scores is left to the caller.
    """
    n_outputs, (n_chunks, length) = len(state.raw), state.drawn_rows.shape
    for n_done in range(len(log.losses)):
        number = log.first_round + n_done
        if task.steps.is_given and n_done:
            return
        for chunk in own_chunks(member, n_chunks):
            if n_done > 0 or number == 0 or task.steps.is_given:  # or else the last call left the measurements ready
                for block in range(chunk * length // BLOCK, (chunk + 1) * length // BLOCK):
                    if not task.steps.is_given:
                        differentiate_block(task.problem, None, block, space.lanes, state)
                    size_block(task.problem, block, state)
            if number == 0 or task.steps.roles_change:
                draw_rows(
                    chunk, task.steps.subsample, mix(task.steps.seed, task.steps.n_earlier_rounds + number), state
                )
        if not meet(member):
            return
        if member.rank == 0:
            log.n_rounds_done[0] = n_done
            for block in range(len(state.block_losses)):
                log.losses[n_done, 0] += state.block_losses[block, 0]
                log.losses[n_done, 1] += state.block_losses[block, 1]
        if n_done + 1 == len(log.losses):
            return
        for output in range(member.rank // crew.n_members, n_outputs, member.n_members // crew.n_members):
            if not _add_tree(crew, task, state, space, log, n_done * n_outputs + output):
                return
        if not meet(member):
            return
