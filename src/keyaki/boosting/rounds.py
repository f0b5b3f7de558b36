"""The kernel that runs rounds of boosting. Every member of the team runs it."""

from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inner, kernel
from keyaki._native.draws import mix
from keyaki._native.team import Member, meet
from keyaki.boosting.gradients import Problem, State, draw_rows, find_scale, measure_block, to_units
from keyaki.losses import LANES
from keyaki.table.bins import Bins
from keyaki.table.grid import BLOCK
from keyaki.trees.grown import GrownTrees, record_tree
from keyaki.trees.growth import Limits, Private, Shared, grow, own_chunks
from keyaki.trees.partition import ACTIVE, IDLE, Partition, leaf_slice
from keyaki.trees.split import Rules
from keyaki.trees.units import CURVATURE, GRADIENT, Sums


class Steps(NamedTuple):
    """How each round moves the scores."""

    learning_rate: float
    longest_step: float
    l2: float
    least_curvature: float
    least_rows: int
    subsample: float
    seed: int


class Scratch(NamedTuple):
    root_sums: np.ndarray  # (n_members, 8) int64, shared; a cache line each
    lanes: np.ndarray  # (2, n_outputs, LANES) float64
    leaf_values: np.ndarray  # (max_leaves,) float64


class Log(NamedTuple):
    """Written by the first member."""

    trees: GrownTrees
    losses: (
        np.ndarray
    )  # (n_rounds + 1, 2): weighted sums for training and validation, before each round and after the last
    n_rounds_done: np.ndarray  # (1,) int64, for showing progress


@inner
def _plant(chunk: int, state: State, partition: Partition) -> None:
    """Give the root all the live rows of a chunk."""
    rows, listed = partition.rows[chunk], state.drawn_rows[chunk]
    for i in range(len(rows)):
        rows[i] = listed[i]
    active, idle = partition.slices[chunk, ACTIVE, 0], partition.slices[chunk, IDLE, 0]
    active[0], active[1] = 0, state.drawn_counts[chunk, ACTIVE]
    idle[0], idle[1] = active[1], state.drawn_counts[chunk, IDLE]


@inner
def _add_to_scores(partition: Partition, chunk: int, leaf_values: np.ndarray, raw: np.ndarray) -> None:
    scores = raw[chunk * partition.rows.shape[1] :]
    for segment in range(2):
        for leaf, value in enumerate(leaf_values):
            for row in partition.rows[chunk][leaf_slice(partition, chunk, segment, leaf)]:
                scores[row] += value


@inner
def _add_tree(
    member: Member,
    bins: Bins,
    problem: Problem,
    limits: Limits,
    steps: Steps,
    output: int,
    seed: int,
    state: State,
    shared: Shared,
    own: Private,
    scratch: Scratch,
    trees: GrownTrees,
) -> bool:
    """Grow a tree for one output and add it to the scores. False if the job was cancelled."""
    n_chunks, length = shared.partition.rows.shape
    is_wide = len(shared.units) == 2
    gradient_scale = find_scale(state.block_sizes[GRADIENT, output], problem.n_training_rows, is_wide)
    curvature_scale = find_scale(state.block_sizes[CURVATURE, output], problem.n_training_rows, is_wide)
    sums = scratch.root_sums
    sums[member.rank, :] = 0
    for chunk in own_chunks(member, n_chunks):
        rows = range(chunk * length, (chunk + 1) * length, LANES)
        for plane, part in enumerate(
            to_units(problem, state, output, (gradient_scale, curvature_scale), rows, shared.units)
        ):
            sums[member.rank, plane] += part
        _plant(chunk, state, shared.partition)
    if not meet(member):
        return False
    root = Sums(0, 0, 0)
    for rank in range(member.n_members):
        root = Sums(root.gradient + sums[rank, 0], root.curvature + sums[rank, 1], root.n_rows + sums[rank, 2])

    rules = Rules(steps.l2 * curvature_scale, steps.least_curvature * curvature_scale, steps.least_rows)
    n_leaves = grow(member, bins, root, limits, rules, seed, shared, own)
    if n_leaves == 0 or not meet(member):  # a tree that is a lone leaf has had no meeting since `sums` were read
        return False

    values = scratch.leaf_values[:n_leaves]
    for number, leaf in enumerate(own.leaves[:n_leaves]):
        newton_step = -leaf.gradient / max(leaf.curvature + rules.l2, 1.0) * (curvature_scale / gradient_scale)
        values[number] = min(max(steps.learning_rate * newton_step, -steps.longest_step), steps.longest_step)
    for chunk in own_chunks(member, n_chunks):
        _add_to_scores(shared.partition, chunk, values, state.raw[output])
    if member.rank == 0:
        record_tree(own, values, curvature_scale / gradient_scale / gradient_scale, 1 / curvature_scale, trees)
    return True


@kernel
def run_rounds(
    member: Member,
    bins: Bins,
    problem: Problem,
    limits: Limits,
    steps: Steps,
    first_round: int,
    state: State,
    shared: Shared,
    own: Private,
    scratch: Scratch,
    log: Log,
) -> None:
    """Run as many rounds as `log` has room for, each adding a tree for every output."""
    n_chunks, length = shared.partition.rows.shape
    for n_done in range(len(log.losses)):
        number = first_round + n_done
        for chunk in own_chunks(member, n_chunks):
            if n_done > 0 or number == 0:  # or else the last call left the measurements ready
                for block in range(chunk * length // BLOCK, (chunk + 1) * length // BLOCK):
                    measure_block(problem, block, scratch.lanes, state)
            if number == 0 or steps.subsample < 1:
                draw_rows(chunk, steps.subsample, mix(steps.seed, 2 * number), state)
        if not meet(member):
            return
        if member.rank == 0:
            log.n_rounds_done[0] = n_done
            for block in range(len(state.block_losses)):
                log.losses[n_done, 0] += state.block_losses[block, 0]
                log.losses[n_done, 1] += state.block_losses[block, 1]
        for output in range(len(state.raw) if n_done + 1 < len(log.losses) else 0):
            seed = mix(mix(steps.seed, 2 * number + 1), output)
            if not _add_tree(
                member, bins, problem, limits, steps, output, seed, state, shared, own, scratch, log.trees
            ):
                return
