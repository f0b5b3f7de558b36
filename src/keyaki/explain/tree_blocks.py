"""The sums of `tree_shap.py` for many rows: each lane of a vector is a row."""

import functools
from typing import Any, NamedTuple

import numpy as np

from keyaki._native.compile import inlined, kernel
from keyaki._native.lanes import multiply_add
from keyaki._native.memory import aligned_zeros
from keyaki._native.vector import Vector, full, load, store, where
from keyaki.explain.tree_steps import Game, Plan, gauss_rule
from keyaki.trees.ensemble import BY_SET, MISSING_RIGHT, Ensemble
from keyaki.trees.walk import goes_right

LANES = 32  # rows in a block


class _Stack(NamedTuple):
    """What the path from the root holds at each depth. The last axis is the rows."""

    steps: np.ndarray  # (n_depths,) int64
    ratios: np.ndarray  # (n_depths, 2, LANES): the parent's player's p, for either child
    taken: np.ndarray  # (n_depths, LANES): the same, for the child on the path
    products: np.ndarray  # (n_depths, n_points, LANES): quadrature weight × the other players' factors
    inverses: np.ndarray  # (n_depths, n_points, LANES): 1 / the factor that this split's player had before it
    sums: np.ndarray  # (n_depths, 2, n_points, LANES): over a child's leaves, of what the splits below it change


def add_blocks(game: Game, plan: Plan, values: np.ndarray, out: np.ndarray) -> None:
    """values: (n_blocks, n_features, LANES). out: (n_blocks, n_players, LANES), added to."""
    shapes = (2,), (), (plan.n_points,), (plan.n_points,), (2, plan.n_points)
    arrays = (aligned_zeros((plan.depth + 2, *shape, LANES), np.float64) for shape in shapes)
    stack = _Stack(np.zeros(plan.depth + 2, np.int64), *arrays)
    stack.ratios[1] = stack.taken[0] = 1.0
    _add_blocks(game.ensemble, game.shares_gaps, plan.steps, _rules(plan.n_points), values, stack, out)


@functools.cache
def _rules(most_points: int) -> np.ndarray:
    """rules[n, :n] are the points and weights of the rule of n points."""
    rules = np.zeros((most_points + 1, most_points, 2))
    for n in range(1, most_points + 1):
        rules[n, :n] = gauss_rule(n).T
    return rules


@inlined
def _share_going_right(
    ensemble: Ensemble, shares_gaps: bool, step: Any, values: np.ndarray, spare: np.ndarray
) -> Vector:
    column, ones = load(values, (step.feature, 0), LANES), full(LANES, 1.0, np.float64)
    if step.kind == BY_SET:
        for lane in range(LANES):
            spare[lane] = goes_right(ensemble, step, values[step.feature, lane])
        shares = load(spare, 0, LANES)
    elif step.kind == MISSING_RIGHT:
        shares = where(column <= step.threshold, 0.0, ones)
    else:
        shares = where(column > step.threshold, ones, 0.0)
    if shares_gaps and step.threshold < np.inf:
        shares = where(column != column, 1 / step.right_odds, shares)
    return shares


@inlined
def _enter(step: Any, rule: np.ndarray, going_right: Vector, stack: _Stack) -> None:
    depth = step.depth
    arriving = load(stack.ratios, (depth, step.side, 0), LANES)
    store(stack.taken, (depth, 0), arriving)
    before = load(stack.taken, (step.earlier, 0), LANES)
    store(stack.ratios, (depth + 1, 0, 0), before * (1.0 - going_right) * step.left_odds)
    store(stack.ratios, (depth + 1, 1, 0), before * going_right * step.right_odds)
    if depth == 1:
        for point in range(step.n_points):
            store(stack.products, (0, point, 0), full(LANES, rule[point, 1], np.float64))
    for point in range(step.n_points):
        t = rule[np.uint64(point), 0]
        product = multiply_add(arriving, t, 1 - t) * load(stack.products, (depth - 1, point, 0), LANES)
        if step.earlier:
            inverse = 1.0 / multiply_add(before, t, 1 - t)
            store(stack.inverses, (depth, point, 0), inverse)
            product *= inverse
        store(stack.products, (depth, point, 0), product)


@inlined
def _leave(step: Any, rule: np.ndarray, stack: _Stack, out: np.ndarray) -> None:
    depth, before = step.depth, load(stack.taken, (step.earlier, 0), LANES)
    left_change = load(stack.ratios, (depth + 1, 0, 0), LANES) - before
    right_change = load(stack.ratios, (depth + 1, 1, 0), LANES) - before
    credit = load(out, (step.player, 0), LANES)
    for point in range(step.n_points):
        left, right = full(LANES, step.left_part, np.float64), full(LANES, step.right_part, np.float64)
        if not step.left_is_leaf:
            left = load(stack.sums, (depth + 1, 0, point, 0), LANES)
        if not step.right_is_leaf:
            right = load(stack.sums, (depth + 1, 1, point, 0), LANES)
        slope = multiply_add(left_change, left, right_change * right)
        if step.earlier:
            slope *= load(stack.inverses, (depth, point, 0), LANES)
        credit = multiply_add(load(stack.products, (depth, point, 0), LANES), slope, credit)
        store(stack.sums, (depth, step.side, point, 0), multiply_add(slope, rule[np.uint64(point), 0], left + right))
    store(out, (step.player, 0), credit)


@kernel
def _add_blocks(
    ensemble: Ensemble,
    shares_gaps: bool,
    steps: np.ndarray,
    rules: np.ndarray,
    values: np.ndarray,
    stack: _Stack,
    out: np.ndarray,
) -> None:
    spare = stack.ratios[0, 0]
    for block in range(len(values)):
        for number, step in enumerate(steps):
            rule = rules[step.n_points]
            _enter(step, rule, _share_going_right(ensemble, shares_gaps, step, values[block], spare), stack)
            stack.steps[step.depth] = number
            next_depth = steps[number + 1].depth if number + 1 < len(steps) else 1
            for depth in range(step.depth, next_depth - 1, -1):
                _leave(steps[stack.steps[depth]], rule, stack, out[block])
