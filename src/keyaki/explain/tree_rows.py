"""The sums of `tree_shap.py` for a few rows: each lane of a vector is a quadrature point.

For one row this is several times as quick as a block of `tree_blocks.py`.
"""

from typing import Any, NamedTuple

import numpy as np

from keyaki._native.compile import inlined, kernel
from keyaki._native.lanes import multiply_add
from keyaki._native.memory import aligned_zeros, round_up
from keyaki._native.vector import full, load, store
from keyaki.explain.tree_steps import Game, Plan, gauss_rule
from keyaki.trees.ensemble import Ensemble
from keyaki.trees.walk import goes_right

_LANES = 8
_PRODUCT, _INVERSE, _SUMS = range(3)


class _Stack(NamedTuple):
    """As in `tree_blocks.py`."""

    steps: np.ndarray  # (n_depths,) int64
    ratios: np.ndarray  # (n_depths, 3): for either child, and then for the one on the path
    vectors: np.ndarray  # (n_depths, 4, n_points): the product, the inverse and the two sums


def add_rows(game: Game, plan: Plan, values: np.ndarray, out: np.ndarray) -> None:
    """values: (n_rows, n_features). out: (n_rows, n_players), added to."""
    points, weights = gauss_rule(round_up(plan.n_points, _LANES))
    vectors = aligned_zeros((plan.depth + 2, 4, len(points)), np.float64)
    stack = _Stack(np.zeros(len(vectors), np.int64), np.ones((len(vectors), 3)), vectors)
    vectors[0, _PRODUCT], credits = weights, np.zeros((*out.shape, _LANES))
    _add_rows(game.ensemble, game.shares_gaps, plan.steps, points, values, stack, credits)
    out += credits.sum(axis=2)


@inlined
def _enter(step: Any, points: np.ndarray, going_right: float, stack: _Stack) -> None:
    depth, (_, ratios, vectors) = np.uint64(step.depth), stack
    below, arriving = depth + np.uint64(1), ratios[depth, step.side]
    ratios[depth, 2] = arriving
    before = ratios[np.uint64(step.earlier), 2]
    ratios[below, 0] = before * (1 - going_right) * step.left_odds
    ratios[below, 1] = before * going_right * step.right_odds
    for lane in range(0, len(points), _LANES):
        t = load(points, lane, _LANES)
        inverse = 1.0 / multiply_add(t, before - 1, 1.0)
        above = load(vectors, (step.depth - 1, _PRODUCT, lane), _LANES)
        store(vectors, (depth, _PRODUCT, lane), above * (multiply_add(t, arriving - 1, 1.0) * inverse))
        store(vectors, (depth, _INVERSE, lane), inverse)
        # A child that is no leaf will write over its part.
        store(vectors, (below, _SUMS, lane), full(_LANES, step.left_part, np.float64))
        store(vectors, (below, _SUMS + 1, lane), full(_LANES, step.right_part, np.float64))


@inlined
def _leave(step: Any, points: np.ndarray, stack: _Stack, out: np.ndarray) -> None:
    depth, (_, ratios, vectors) = np.uint64(step.depth), stack
    below, before = depth + np.uint64(1), ratios[np.uint64(step.earlier), 2]
    left_change, right_change = ratios[below, 0] - before, ratios[below, 1] - before
    credit = load(out, (step.player, 0), _LANES)
    for lane in range(0, len(points), _LANES):
        left, right = load(vectors, (below, _SUMS, lane), _LANES), load(vectors, (below, _SUMS + 1, lane), _LANES)
        slope = multiply_add(left, left_change, right * right_change) * load(vectors, (depth, _INVERSE, lane), _LANES)
        credit = multiply_add(load(vectors, (depth, _PRODUCT, lane), _LANES), slope, credit)
        store(vectors, (depth, _SUMS + step.side, lane), multiply_add(slope, load(points, lane, _LANES), left + right))
    store(out, (step.player, 0), credit)


@kernel
def _add_rows(
    ensemble: Ensemble,
    shares_gaps: bool,
    steps: np.ndarray,
    points: np.ndarray,
    values: np.ndarray,
    stack: _Stack,
    out: np.ndarray,
) -> None:
    for row in range(len(values)):
        for number, step in enumerate(steps):
            value = values[row, np.uint64(step.feature)]
            going_right = 1.0 * goes_right(ensemble, step, value)
            if shares_gaps and np.isnan(value) and step.threshold < np.inf:
                going_right = 1 / step.right_odds
            _enter(step, points, going_right, stack)
            stack.steps[np.uint64(step.depth)] = number
            next_depth = steps[number + 1].depth if number + 1 < len(steps) else 1
            for depth in range(step.depth, next_depth - 1, -1):
                _leave(steps[np.uint64(stack.steps[np.uint64(depth)])], points, stack, out[row])
