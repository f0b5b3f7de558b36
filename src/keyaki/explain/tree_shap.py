"""Exact SHAP values of trees, for a block of rows at a time.

The game is that of Lundberg et al. (2020): at a split on a known column a row goes its own way, and at any other
it goes both ways, in proportion to the training weight. A player is one or more features that are known together.

Let each player be known with probability t. The expected prediction is then the sum over leaves of

    value × share of the weight × Π (1 + t (p - 1))

where the product runs over the players on the way, and p is how much likelier knowing that player makes the leaf.
A Shapley value is the integral over t from 0 to 1 of the derivative in that player's own t (Owen, 1972). The
integrand is a polynomial, so Gauss–Legendre quadrature gives it exactly, and stays stable at any depth. Products
are passed down a tree and sums passed up, so the work is nodes × points.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from keyaki._native.compile import inlined, kernel
from keyaki._native.lanes import multiply_add
from keyaki._native.memory import aligned_zeros, round_up
from keyaki._native.team import for_each, thread_count
from keyaki._native.vector import Vector, full, load, store, where
from keyaki.explain.tree_steps import lay_out
from keyaki.trees.ensemble import BY_SET, MISSING_RIGHT, Ensemble
from keyaki.trees.walk import goes_right

LANES = 32  # rows in a block

_SPLITS_AT_A_TIME = 2**14  # their steps stay in the cache while the blocks go by
_WORK_PER_THREAD, _WORK_PER_CALL = 3e4, 1e7  # in steps × points × blocks, each of which takes about 10 ns


class Game(NamedTuple):
    ensemble: Ensemble
    players: np.ndarray  # (n_features,) int32
    shares_gaps: bool  # a missing value sends a row both ways, as in C4.5


class _Stack(NamedTuple):
    """What the path from the root holds at each depth. The last axis is the rows."""

    steps: np.ndarray  # (n_depths,) int64
    ratios: np.ndarray  # (n_depths, 2, LANES): the parent's player's p, for either child
    taken: np.ndarray  # (n_depths, LANES): the same, for the child on the path
    products: np.ndarray  # (n_depths, n_points, LANES): quadrature weight × the other players' factors
    inverses: np.ndarray  # (n_depths, n_points, LANES): 1 / the factor that this split's player had before it
    sums: np.ndarray  # (n_depths, 2, n_points, LANES): over a child's leaves, of what the splits below it change


def add_shap_values(game: Game, output: int, values: np.ndarray, n_jobs: int | None, out: np.ndarray) -> float:
    """Add each player's part in one output to `out`, and return that output's mean.

    values: (n_blocks, n_features, LANES) float64. out: (n_blocks, n_players, LANES) float64.
    """
    ensemble = game.ensemble
    parts = output - ensemble.tree_outputs
    trees = np.flatnonzero((parts >= 0) & (parts < ensemble.leaf_values.shape[1]))
    groups = np.diff(ensemble.tree_starts)[trees].cumsum() // _SPLITS_AT_A_TIME
    total = float(ensemble.baseline[output])
    for group in np.split(trees, np.flatnonzero(np.diff(groups)) + 1):
        steps, mean = lay_out(ensemble, group, output, game.players)
        total += mean
        if len(steps) and len(values):
            _run(game, steps, values, n_jobs, out)
    return total


def _run(game: Game, steps: np.ndarray, values: np.ndarray, n_jobs: int | None, out: np.ndarray) -> None:
    n_depths, n_points = int(steps["depth"].max()) + 2, int(steps["n_points"].max())
    work = len(values) * len(steps) * (n_points + 1)
    n_threads = thread_count(n_jobs, work / _WORK_PER_THREAD)
    size = -(-len(values) // round_up(int(work / _WORK_PER_CALL) + 1, n_threads))

    def run_blocks(start: int) -> None:
        shapes = (2,), (), (n_points,), (n_points,), (2, n_points)
        arrays = (aligned_zeros((n_depths, *shape, LANES), np.float64) for shape in shapes)
        stack, blocks = _Stack(np.zeros(n_depths, np.int64), *arrays), slice(start, start + size)
        stack.ratios[1] = stack.taken[0] = 1.0
        _explain(game.ensemble, game.shares_gaps, steps, _rules(n_points), values[blocks], stack, out[blocks])

    for_each(range(0, len(values), size), run_blocks, n_threads)


@functools.cache
def _rules(most_points: int) -> np.ndarray:
    """rules[n, :n] are the points and weights of the Gauss–Legendre rule of n points, on the interval from 0 to 1."""
    rules = np.zeros((most_points + 1, most_points, 2))
    for n in range(1, most_points + 1):
        rules[n, :n] = (np.transpose(np.polynomial.legendre.leggauss(n)) + np.array([1, 0])) / 2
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
def _explain(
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
