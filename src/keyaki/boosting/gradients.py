"""From scores to what a tree is grown on: gradients, then the round's rows, then units."""

from typing import NamedTuple

import numpy as np

from keyaki import losses
from keyaki._native.compile import inlined, inner, kernel
from keyaki._native.draws import uniform
from keyaki._native.memory import aligned_zeros
from keyaki._native.vector import (
    Vector,
    absolute,
    astype,
    full,
    largest,
    load,
    maximum,
    rint,
    store,
    total,
    where,
)
from keyaki.losses import LANES
from keyaki.table.grid import BLOCK
from keyaki.trees.units import CURVATURE, GRADIENT, Sums, choose_scale, pack

# A row's role. A training row is DRAWN if this round's trees learn from it.
IGNORED, VALIDATION, UNDRAWN, DRAWN = range(4)


class Problem(NamedTuple):
    loss: int
    target: np.ndarray  # (n_rows,) float64
    weight: np.ndarray  # (n_rows,) float64, or empty if all are 1
    repeats: bool  # weights are small whole numbers, and act exactly as repeated rows would
    n_training_rows: float  # counting repeats
    least_units: int  # a row whose gradient and curvature are both smaller is left out of a tree


class State(NamedTuple):
    """Float sums are kept for each block of rows and added up in order, so threads do not affect them."""

    roles: np.ndarray  # (n_rows,) uint8
    raw: np.ndarray  # (n_outputs, n_rows) float64
    derivatives: np.ndarray  # (2, n_outputs, n_rows) float32: gradients and curvatures, before weights
    block_losses: np.ndarray  # (n_blocks, 2) float64: training and validation
    block_sizes: np.ndarray  # (2, n_outputs, n_blocks, 2) float64: total and largest weighted |derivative|
    drawn_rows: np.ndarray  # (n_chunks, chunk_length) uint16: the drawn rows, then the other live ones
    drawn_counts: np.ndarray  # (n_chunks, 2) int64: where those two lists end
    leaves: np.ndarray  # (n_outputs, n_rows) int32: each row's leaf in the last round; or empty, see `run_rounds`


def new_state(roles: np.ndarray, chunk_length: int, baseline: np.ndarray, keeps_leaves: bool) -> State:
    n_rows, n_outputs, n_chunks = len(roles), len(baseline), len(roles) // chunk_length
    raw = aligned_zeros((n_outputs, n_rows), np.float64)
    raw[:] = baseline[:, None]
    return State(
        roles=roles,
        raw=raw,
        derivatives=aligned_zeros((2, n_outputs, n_rows), np.float32),
        block_losses=np.zeros((n_rows // BLOCK, 2)),
        block_sizes=np.zeros((2, n_outputs, n_rows // BLOCK, 2)),
        drawn_rows=np.zeros((n_chunks, chunk_length), np.uint16),
        drawn_counts=np.zeros((n_chunks, 2), np.int64),
        leaves=np.zeros((n_outputs, n_rows * keeps_leaves), np.int32),
    )


@inlined
def row_weights(problem: Problem, row: int) -> Vector:
    return load(problem.weight, row, LANES) if len(problem.weight) else full(LANES, 1.0, np.float64)


@inner
def differentiate_block(
    problem: Problem, parameter: float | None, block: int, scratch: np.ndarray, state: State
) -> None:
    """Update a block's derivatives and losses. scratch: (2, n_outputs, LANES) float64.

    Only one of the two kinds of loss is compiled, according to whether `parameter` is None.
    """
    training_loss = validation_loss = full(LANES, 0.0, np.float64)
    for row in range(block * BLOCK, (block + 1) * BLOCK, LANES):
        if parameter is None:
            loss = losses.differentiate(problem.loss, state.raw, problem.target, row, scratch)
        else:
            loss = losses.differentiate_regression(problem.loss, parameter, state.raw, problem.target, row, scratch)
        roles, loss = load(state.roles, row, LANES), loss * row_weights(problem, row)
        training_loss += where(roles > VALIDATION, loss, 0.0)
        validation_loss += where(roles == VALIDATION, loss, 0.0)
        for output in range(len(state.raw)):
            for order in range(2):
                derivative = where(roles > VALIDATION, load(scratch, (order, output, 0), LANES), 0.0)
                store(state.derivatives, (order, output, row), derivative)
    state.block_losses[block, 0], state.block_losses[block, 1] = total(training_loss), total(validation_loss)


@kernel
def differentiate_blocks(
    problem: Problem, parameter: float | None, start: int, stop: int, scratch: np.ndarray, state: State
) -> None:
    for block in range(start, stop):
        differentiate_block(problem, parameter, block, scratch, state)


@inner
def size_block(problem: Problem, block: int, state: State) -> None:
    rows = range(block * BLOCK, (block + 1) * BLOCK, LANES)
    for output in range(len(state.raw)):
        for order in range(2):
            sums = peaks = full(LANES, 0.0, np.float64)
            for row in rows:
                derivative = astype(load(state.derivatives, (order, output, row), LANES), np.float64)
                size = absolute(derivative) * row_weights(problem, row)
                sums, peaks = sums + size, maximum(peaks, size)
            state.block_sizes[order, output, block, 0] = total(sums)
            state.block_sizes[order, output, block, 1] = largest(peaks)


@inner
def draw_rows(chunk: int, share: float, seed: int, state: State) -> None:
    """Draw a share of the chunk's training rows, and list its rows for the root of each tree. At 1, roles stay."""
    rows = state.drawn_rows[chunk]
    first_row = chunk * len(rows)
    roles = state.roles[first_row : first_row + len(rows)]
    for row in range(len(roles) if share < 1 else 0):
        is_drawn = uniform(seed, first_row + row) < share
        roles[row] = UNDRAWN + is_drawn if roles[row] > VALIDATION else roles[row]
    n_listed = 0
    for segment, (lowest, highest) in enumerate(((DRAWN, DRAWN), (VALIDATION, UNDRAWN))):
        for row in range(len(roles)):
            if n_listed < len(rows):
                rows[n_listed] = row
            n_listed += (lowest <= roles[row]) & (roles[row] <= highest)
        state.drawn_counts[chunk, segment] = n_listed


@inner
def find_scale(block_sizes: np.ndarray, n_rows: float, is_wide: bool) -> float:
    """Units per 1.0 for one derivative of one output. block_sizes: (n_blocks, 2)."""
    size, peak = 0.0, 0.0
    for block in range(len(block_sizes)):
        size, peak = size + block_sizes[block, 0], max(peak, block_sizes[block, 1])
    return choose_scale(size, peak, n_rows, is_wide)


@inner
def to_units(
    problem: Problem, state: State, output: int, chunk: int, scales: tuple[float, float], out: np.ndarray
) -> Sums:
    """Write the units of a chunk's rows to `out`. Returns the sums over the drawn ones that are not left out."""
    gradient_sum = curvature_sum = n_drawn = full(LANES, 0, np.int64)
    length = state.drawn_rows.shape[1]
    for row in range(chunk * length, (chunk + 1) * length, LANES):
        weight = row_weights(problem, row)
        gradient = astype(load(state.derivatives, (GRADIENT, output, row), LANES), np.float64) * scales[GRADIENT]
        curvature = astype(load(state.derivatives, (CURVATURE, output, row), LANES), np.float64) * scales[CURVATURE]
        # Every row keeps some curvature, so that no leaf is left with none.
        if problem.repeats:
            gradient, curvature = rint(gradient) * weight, maximum(rint(curvature), 1.0) * weight
        else:
            gradient, curvature = rint(gradient * weight), maximum(rint(curvature * weight), 1.0)
        is_drawn = load(state.roles, row, LANES) == DRAWN
        if len(out) == 2:
            gradient_units, curvature_units = astype(gradient, np.int64), astype(curvature, np.int64)
            store(out, (GRADIENT, row), gradient_units)
            store(out, (CURVATURE, row), curvature_units)
        else:  # by way of int32, which more processors convert to in vectors
            gradient_units = astype(astype(gradient, np.int32), np.int64)
            curvature_units = astype(astype(curvature, np.int32), np.int64)
            words = pack(gradient_units, curvature_units)
            if problem.least_units:
                matters = maximum(absolute(gradient), curvature) >= problem.least_units
                words, is_drawn = where(matters, words, 0), is_drawn & matters
            store(out, (0, row), words)
        gradient_sum += where(is_drawn, gradient_units, 0)
        curvature_sum += where(is_drawn, curvature_units, 0)
        n_drawn = where(is_drawn, n_drawn + 1, n_drawn)
    return Sums(total(gradient_sum), total(curvature_sum), total(n_drawn))
