"""Sequential minimal optimisation of up to a couple of thousand coefficients.

Each step raises one coefficient and lowers another by as much. The pair is chosen by the second-order rule
of Fan, Chen and Lin (2005). `solver.py` states the problem.
"""

from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined, kernel
from keyaki._native.lanes import multiply_add
from keyaki._native.vector import (
    Vector,
    astype,
    full,
    lane_numbers,
    largest,
    load,
    maximum,
    store,
    to_bits,
    view,
    where,
)
from keyaki.svm.kernels import Supply, fill_row

MOST_WORKING = 2**11  # coefficients at a time: more would outgrow the low bits that hold a place

_LANES = 32
_BLOCKED = 1e30


class Variables(NamedTuple):
    """Each is (n_rows,) float64."""

    beta: np.ndarray
    residual: np.ndarray  # target - K beta
    low: np.ndarray
    high: np.ndarray


class Block(NamedTuple):
    """The coefficients' kernel matrix. A row that is not there yet is computed when a step first needs it."""

    matrix: np.ndarray  # (n_rows, n_rows padded), in slots
    slots: np.ndarray  # (n_rows + 1,) int64: each row's slot or -1, and then the number in use
    diagonal: np.ndarray  # (n_rows,)
    supply: Supply


@inlined
def _slot(block: Block, row: int) -> int:
    slots = block.slots
    if slots[row] < 0:
        slots[row], slots[-1] = slots[-1], slots[-1] + 1
        fill_row(block.supply, row, block.matrix[slots[row]])
    return slots[row]


@inlined
def _premiums(variables: Variables, row: int, epsilon: float, blocked: float) -> tuple[float, float]:
    """What to add to a residual for the gain from raising that coefficient, and for the loss from lowering it."""
    beta = variables.beta[row]
    rise = -blocked if beta >= variables.high[row] else epsilon if beta < 0 else -epsilon
    fall = blocked if beta <= variables.low[row] else -epsilon if beta > 0 else epsilon
    return rise, fall


@kernel
def find_slopes(variables: Variables, epsilon: float, gains: np.ndarray, losses: np.ndarray) -> None:
    """For each coefficient, the objective's gain per unit raised and its loss per unit lowered; ∓∞ at a bound."""
    for row in range(len(gains)):
        rise, fall = _premiums(variables, row, epsilon, np.inf)
        gains[row], losses[row] = variables.residual[row] + rise, variables.residual[row] + fall


@inlined
def _tag(values: Vector, start: int) -> Vector:
    """Values as float32 with their places in their low bits, so that a maximum also says where it is."""
    bits = view(astype(values, np.float32), np.int32)
    return view((bits & -MOST_WORKING) | (lane_numbers(bits) + start), np.float32)


@inlined
def _place_of_largest(tagged: Vector) -> int:
    return np.float32(largest(tagged)).view(np.int32) & (MOST_WORKING - 1)  # type: ignore[return-value]


@inlined
def _move(rising: np.ndarray, falling: np.ndarray, step: float, residual: np.ndarray, rises: np.ndarray) -> int:
    """Bring the residuals up to date with a step, given its two kernel rows. Returns the next one to raise."""
    best = full(_LANES, -np.inf, np.float32)
    for start in range(0, len(residual), _LANES):
        change = load(falling, start, _LANES) - load(rising, start, _LANES)
        moved = multiply_add(change, step, load(residual, start, _LANES))
        store(residual, start, moved)
        best = maximum(best, _tag(moved + load(rises, start, _LANES), start))
    return _place_of_largest(best)


@inlined
def _partner(rising: np.ndarray, i: int, flattest: float, goal: float, work: np.ndarray) -> int:
    """The coefficient that is best to lower as i rises; -1 if no gap from i reaches the goal."""
    residual, rises, falls, diagonal = work[0], work[1], work[2], work[3]
    gain, own = residual[i] + rises[i], diagonal[i]
    best, widest = full(_LANES, 0.0, np.float32), full(_LANES, 0.0, work.dtype)
    for start in range(0, len(residual), _LANES):
        gaps = maximum(gain - (load(residual, start, _LANES) + load(falls, start, _LANES)), 0.0)
        curvatures = multiply_add(load(rising, start, _LANES), -2.0, load(diagonal, start, _LANES) + own)
        merits = multiply_add(gaps * gaps, flattest / maximum(curvatures, flattest), 1 / _BLOCKED)
        best, widest = maximum(best, _tag(where(gaps > 0.0, merits, 0.0), start)), maximum(widest, gaps)
    return _place_of_largest(best) if to_bits(widest >= goal) else -1


@kernel
def optimise(
    block: Block,
    variables: Variables,
    epsilon: float,
    span: tuple[float, float],
    goal: float,
    most_steps: int,
    work: np.ndarray,
) -> int:
    """Improve `variables.beta` until no gain exceeds a loss by `goal`. Returns the number of steps.

    work: (4, n_rows padded) zeros, of the matrix's type. span: the least loss and
    the greatest gain at the start. Slopes are held relative to it, which is what lets float32 serve.
    """
    beta, residual, rises, falls, diagonal = variables.beta, work[0], work[1], work[2], work[3]
    middle, unit, typical = (span[0] + span[1]) / 2, span[1] - span[0], 0.0
    rises[:], falls[:] = -_BLOCKED, _BLOCKED
    for row in range(len(beta)):
        residual[row] = min(max((variables.residual[row] - middle) / unit, -1e15), 1e15)
        rises[row], falls[row] = _premiums(variables, row, min(epsilon / unit, 1e15), _BLOCKED)
        diagonal[row] = block.diagonal[row]
        typical += abs(diagonal[row]) / len(beta)
    i = _move(diagonal, diagonal, 0.0, residual, rises)
    for n_steps in range(most_steps):
        flattest = 1e-12 * (abs(diagonal[i]) or typical) + 1 / _BLOCKED
        rising = block.matrix[_slot(block, i)]
        j = _partner(rising, i, flattest, goal / unit, work)
        if j < 0:
            return n_steps
        gap = (residual[i] + rises[i]) - (residual[j] + falls[j])
        curvature = max(diagonal[i] + diagonal[j] - 2.0 * rising[j], flattest)
        # The slopes jump where a coefficient changes sign, so a step stops there too.
        ceiling, floor = 0.0 if beta[i] < 0 else variables.high[i], 0.0 if beta[j] > 0 else variables.low[j]
        step = min(gap * unit / curvature, ceiling - beta[i], beta[j] - floor)
        beta[i] = ceiling if step == ceiling - beta[i] else beta[i] + step
        beta[j] = floor if step == beta[j] - floor else beta[j] - step
        for row in i, j:
            rises[row], falls[row] = _premiums(variables, row, min(epsilon / unit, 1e15), _BLOCKED)
        i = _move(rising, block.matrix[_slot(block, j)], step / unit, residual, rises)
    return most_steps
