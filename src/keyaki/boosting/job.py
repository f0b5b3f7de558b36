"""A job: everything that stays fixed while one or more boosters train on a table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keyaki._shards import combined
from keyaki.boosting.gradients import DRAWN, IGNORED, VALIDATION, Problem
from keyaki.boosting.objectives import Objective
from keyaki.boosting.rounds import Steps, Workspace, new_workspaces
from keyaki.boosting.settings import Constraints, Recipe, Settings
from keyaki.table.bins import BinnedTables
from keyaki.table.target import Target
from keyaki.trees.units import choose_scale, needs_wide
from keyaki.trees.workspace import BEST_FIRST, DEPTH_FIRST, LEVEL_FIRST, SYMMETRIC, Limits

_LEAST_CURVATURE = 1e-3
_MOST_MEAN_REPEATS = 16
_MOST_ROWS_FOR_ONE_MEMBER = 2**18


class Labels(NamedTuple):
    """What is known of a table's rows, besides their features."""

    target: Target
    offset: np.ndarray | None = None  # (n_outputs, n_rows): added to the raw scores
    groups: np.ndarray | None = None  # (n_rows,) numbered from 0


class Job(NamedTuple):
    tables: BinnedTables
    labels: Sequence[Labels]  # of the training table, then of any validation table
    objective: Objective
    settings: Settings
    roles: np.ndarray
    problem: Problem
    limits: Limits
    steps: Steps
    crew_size: int
    workspaces: list[Workspace]  # one for each member of the team


def calls_for_wide_units(objective: Objective, target: Target) -> bool:
    values, weight, _ = target
    counted = slice(None) if weight is None else weight > 0  # rows of weight zero may hold anything
    factors = np.broadcast_to(1.0, len(values)) if weight is None else weight[counted]
    sizes = objective.gradient_sizes(target, counted)
    return needs_wide(factors) or (sizes is not None and needs_wide(sizes if weight is None else sizes * factors))


def make_job(
    tables: BinnedTables,
    labels: Sequence[Labels],
    objective: Objective,
    recipe: Recipe,
    constraints: Constraints,
    is_wide: bool,
    n_members: int,
    n_earlier_rounds: int,
) -> Job:
    """`constraints` are those of the binned columns."""
    settings, (values, weight, _) = recipe.settings, labels[0].target
    if weight is not None:
        values, weight = values[weight > 0], weight[weight > 0]
    roles, row_targets, row_weights = _lay_out_rows(tables, [each.target for each in labels], objective.unit)
    n_rows, amount = combined(len(values)), combined(0.0 if weight is None else float(weight.sum()))
    repeats = bool(weight is not None and not combined((weight % 1).any()) and amount <= _MOST_MEAN_REPEATS * n_rows)
    n_counted = float(amount if repeats else n_rows)
    least_units = 0 if is_wide else int(recipe.least_pull * choose_scale(n_counted, 1.0, n_counted, False))
    problem = Problem(objective.code, row_targets, row_weights, repeats, n_counted, least_units)
    tables.bins.columns["direction"][:-1] = constraints.directions
    lightest = objective.typical_curvature(values) * (
        1.0 if weight is None else combined(float(weight.min(initial=1)), min)
    )
    least_curvature = (
        _LEAST_CURVATURE * lightest if settings.min_curvature_leaf is None else settings.min_curvature_leaf
    )
    is_goss = settings.sampling == "goss"
    steps = Steps(
        learning_rate=float(settings.learning_rate),
        longest_step=objective.longest_step,
        l2=float(settings.l2_regularization),
        least_curvature=float(least_curvature),
        least_rows=int(min(settings.min_samples_leaf, n_rows)),
        l1=float(settings.l1_regularization) / objective.unit,
        least_gain=float(settings.min_split_gain) / objective.unit / objective.unit,
        is_bounded=bool(settings.l1_regularization or constraints.directions.any()),
        is_random=settings.splitter == "random",
        subsample=1.0 if is_goss else float(settings.subsample),
        seed=int(settings.random_state),
        n_earlier_rounds=n_earlier_rounds,
        is_given=bool(is_goss or settings.ordered or not objective.is_fused),
        roles_change=bool(settings.subsample < 1),
    )
    limits, groups = _limits(settings, n_rows), np.ascontiguousarray(np.packbits(constraints.groups, axis=1))
    crew_size = _crew_size(n_members, objective.n_outputs, tables.n_rows)
    workspaces = []
    for _ in range(n_members // crew_size):
        workspaces += new_workspaces(tables.bins, limits, groups, is_wide, objective.n_outputs, crew_size)
    return Job(tables, labels, objective, settings, roles, problem, limits, steps, crew_size, workspaces)


def _lay_out_rows(tables: BinnedTables, targets: Sequence[Target], unit: float) -> tuple[np.ndarray, ...]:
    """The role, target and weight of every binned row."""
    roles = tables.spread([DRAWN, VALIDATION][: len(targets)], np.uint8)
    values, weights = tables.spread([target.values for target in targets], np.float64), np.empty(0)
    if any(target.weight is not None for target in targets):
        weights = tables.spread([1.0 if target.weight is None else target.weight for target in targets], np.float64)
        roles[weights == 0], values[weights == 0] = IGNORED, 0.0
    values /= unit
    return roles, values, weights


def _limits(settings: Settings, n_rows: int) -> Limits:
    max_depth = min(int(settings.max_depth or 2**31), 2**31)
    leaves_at_depth = 2 ** min(max_depth, 31)
    max_leaves = min(int(settings.max_leaf_nodes or leaves_at_depth), leaves_at_depth)
    order = {"leafwise": BEST_FIRST, "depthwise": LEVEL_FIRST, "symmetric": SYMMETRIC}[settings.growth]
    return Limits(
        max_leaves=max(1, min(max_leaves, n_rows // int(settings.min_samples_leaf))),
        max_depth=max_depth,
        order=DEPTH_FIRST if order != SYMMETRIC and max_leaves == leaves_at_depth else order,
        tree_share=float(settings.max_features_per_tree),
        leaf_share=float(settings.max_features),
    )


def _crew_size(n_members: int, n_outputs: int, n_rows: int) -> int:
    """A member that grows whole trees alone never waits for the others, but needs a workspace of its own."""
    n_turns = -(-n_outputs // n_members)
    keeps_all_busy = n_outputs >= 0.7 * n_turns * n_members
    return 1 if keeps_all_busy and n_rows <= _MOST_ROWS_FOR_ONE_MEMBER else n_members
