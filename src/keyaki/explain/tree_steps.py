"""Laying trees out for `tree_shap.py`: their splits from top to bottom, with all that does not depend on the row."""

import functools
from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inner, kernel
from keyaki.trees.ensemble import Ensemble

STEP = np.dtype(
    [
        ("threshold", np.float64),  # these three are the split's own
        ("feature", np.int32),
        ("kind", np.uint8),
        ("side", np.uint8),  # of its parent: 0 is left
        ("left_is_leaf", np.bool_),
        ("right_is_leaf", np.bool_),
        ("player", np.int32),
        ("depth", np.int32),  # 1 at the root
        ("earlier", np.int32),  # 1 + the depth of the nearest split above that has the same player; 0 if none has
        ("n_points", np.int32),  # of the tree's quadrature rule
        ("left_odds", np.float64),  # the node's weight over the child's
        ("right_odds", np.float64),
        ("left_part", np.float64),  # a leaf's value times its share of the tree's weight
        ("right_part", np.float64),
    ]
)
_LEAST_SHARE = 1e-30  # stands in for a leaf's weight of zero


class Game(NamedTuple):
    ensemble: Ensemble
    players: np.ndarray  # (n_features,) int32
    shares_gaps: bool  # a missing value sends a row both ways, as in C4.5


class Plan(NamedTuple):
    """Some trees, for one output."""

    steps: np.ndarray  # STEP, each before those below it
    mean: float
    depth: int  # the most of any step
    n_points: int


@functools.cache
def gauss_rule(n_points: int) -> np.ndarray:
    """(2, n_points): the points and weights of Gauss–Legendre quadrature from 0 to 1."""
    points, weights = np.polynomial.legendre.leggauss(n_points)
    return np.array([points + 1, weights]) / 2


class _Scratch(NamedTuple):
    """The first two are indexed by a split's number, or `~leaf`."""

    shares: np.ndarray  # of the tree's weight
    values: np.ndarray  # that all leaves below have, or NaN if they differ
    waiting: np.ndarray  # (n_nodes, 3) int32: split, depth and side
    path: np.ndarray  # (n_nodes, 2) int32, by depth: the step there, and the number of players down to it
    latest: np.ndarray  # (n_players,) int32: `earlier` for the next split of each player


def make_plan(game: Game, trees: np.ndarray, output: int) -> Plan:
    ensemble, players, _ = game
    n_splits = np.diff(ensemble.tree_starts)[trees]
    n_nodes, n_players = 2 * int(n_splits.max(initial=0)) + 2, int(players.max(initial=0)) + 1
    shares, values = np.empty((2, n_nodes))
    waiting, path = np.empty((n_nodes, 3), np.int32), np.zeros((n_nodes, 2), np.int32)
    scratch = _Scratch(shares, values, waiting, path, np.zeros(n_players, np.int32))
    steps = np.empty(n_splits.sum(), STEP)
    n_steps, mean = _lay_out(ensemble, trees, output, players, scratch, steps)
    steps = steps[:n_steps]
    return Plan(steps, mean, int(steps["depth"].max(initial=1)), int(steps["n_points"].max(initial=1)))


@kernel
def _lay_out(
    ensemble: Ensemble, trees: np.ndarray, output: int, players: np.ndarray, scratch: _Scratch, out: np.ndarray
) -> tuple[int, float]:
    n_steps, mean = 0, 0.0
    for tree in trees:
        start, stop = ensemble.tree_starts[tree], ensemble.tree_starts[tree + 1]
        splits = ensemble.splits[start:stop]
        mean += _weigh_nodes(ensemble, splits, start + tree, output - ensemble.tree_outputs[tree], scratch)
        if len(splits) and np.isnan(scratch.values[0]):
            n_steps += _list_steps(splits, players, scratch, out[n_steps:])
    return n_steps, mean


@inner
def _weigh_nodes(ensemble: Ensemble, splits: np.ndarray, first_leaf: int, part: int, scratch: _Scratch) -> float:
    """Fill the scratch's shares and values. Returns the tree's mean."""
    shares, values, total, mean = scratch.shares, scratch.values, 0.0, 0.0
    weights = ensemble.leaf_weights[first_leaf : first_leaf + len(splits) + 1]
    for weight in weights:
        total += weight
    for leaf, weight in enumerate(weights):
        entry = np.int64(ensemble.leaf_entries[first_leaf + leaf]) if len(ensemble.leaf_entries) else first_leaf + leaf
        values[~leaf] = ensemble.leaf_values[entry, part] if entry >= 0 else 1.0 if ~entry == part else 0.0
        shares[~leaf] = max(weight / total, _LEAST_SHARE) if total else 1 / len(weights)
        mean += values[~leaf] * shares[~leaf]
    for node in range(len(splits) - 1, -1, -1):
        left, right = splits[node].left, splits[node].right
        shares[node] = shares[left] + shares[right]
        values[node] = values[left] if values[left] == values[right] else np.nan
    return mean


@inner
def _list_steps(splits: np.ndarray, players: np.ndarray, scratch: _Scratch, out: np.ndarray) -> int:
    """A node whose leaves all agree counts as a leaf: for one class of many, that is most of a forest."""
    shares, values, waiting, path, latest = scratch
    waiting[0, 0], waiting[0, 1], waiting[0, 2] = 0, 1, 0
    n_waiting, n_steps, depth, most_players = 1, 0, 0, 1
    while n_waiting:
        n_waiting -= 1
        node, step = waiting[n_waiting, 0], out[n_steps]
        split, step.depth, step.side = splits[node], waiting[n_waiting, 1], waiting[n_waiting, 2]
        _climb(out, path, depth, step.depth, latest)
        step.threshold, step.feature, step.kind = split.threshold, split.feature, split.kind
        depth, step.player = step.depth, players[split.feature]
        step.earlier, latest[step.player] = latest[step.player], depth + 1
        path[depth, 0], path[depth, 1] = n_steps, path[depth - 1, 1] + (step.earlier == 0)
        n_steps, most_players = n_steps + 1, max(most_players, path[depth, 1])
        left, right = split.left, split.right
        step.left_is_leaf, step.right_is_leaf = not np.isnan(values[left]), not np.isnan(values[right])
        step.left_odds, step.right_odds = shares[node] / shares[left], shares[node] / shares[right]
        step.left_part, step.right_part = values[left] * shares[left], values[right] * shares[right]
        for side, child in enumerate((left, right)):
            waiting[n_waiting, 0], waiting[n_waiting, 1], waiting[n_waiting, 2] = child, depth + 1, side
            n_waiting += np.isnan(values[child])
    _climb(out, path, depth, 1, latest)
    # Half as many points as players integrate exactly. Past 64 players, fewer are already right to the last digit.
    n_points = min((most_players + 1) // 2, int(4 * np.sqrt(most_players)))
    for step in out[:n_steps]:
        step.n_points = n_points
    return n_steps


@inner
def _climb(steps: np.ndarray, path: np.ndarray, deepest: int, highest: int, latest: np.ndarray) -> None:
    """Forget the path's splits from one depth up to another."""
    for depth in range(deepest, highest - 1, -1):
        step = steps[path[depth, 0]]
        latest[step.player] = step.earlier
