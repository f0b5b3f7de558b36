"""A job: everything that stays fixed while one or more boosters train on a table."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keyaki import losses
from keyaki.boosting.gradients import DRAWN, IGNORED, VALIDATION, Problem
from keyaki.boosting.rounds import Steps, Workspace, new_workspaces
from keyaki.table.bins import BinnedTables
from keyaki.table.target import Target
from keyaki.trees.units import needs_wide
from keyaki.trees.workspace import Limits

# Newton's step is unbounded where a rare class has almost no curvature, and would overshoot further
# each round. Under a log loss, no tree moves a score by more than this.
_LONGEST_LOG_ODDS_STEP = 2.0
_LEAST_CURVATURE = 1e-3
_MOST_MEAN_REPEATS = 16
_MOST_ROWS_FOR_ONE_MEMBER = 2**18


class Settings(NamedTuple):
    learning_rate: float
    max_depth: int | None
    max_leaf_nodes: int | None
    min_samples_leaf: int
    l2_regularization: float
    subsample: float
    max_features: float
    seed: int


class Job(NamedTuple):
    tables: BinnedTables
    target: Target  # of the training table
    target_unit: float  # kernels see the target in this unit, so that its derivatives fit float32
    n_outputs: int
    roles: np.ndarray
    problem: Problem
    limits: Limits
    steps: Steps
    crew_size: int
    workspaces: list[Workspace]  # one for each member of the team


def make_job(tables: BinnedTables, targets: Sequence[Target], settings: Settings, n_members: int) -> Job:
    values, weight, n_classes = targets[0]
    loss = losses.log_loss_for(n_classes) if n_classes else losses.SQUARED_ERROR
    n_outputs = n_classes if loss == losses.MULTICLASS_LOG else 1
    if weight is not None:  # rows of weight zero may hold anything, so they are left out of every estimate
        values, weight = values[weight > 0], weight[weight > 0]

    is_wide, unit = needs_wide(np.broadcast_to(1.0, len(values)) if weight is None else weight), 1.0
    if not n_classes:
        distances = np.abs(values - np.median(values[:: max(1, len(values) // 1000)]))
        unit = math.ldexp(1.0, math.frexp(distances.max())[1])
        is_wide |= needs_wide(distances if weight is None else distances * weight)

    roles, row_targets, row_weights = _lay_out_rows(tables, targets, unit)
    repeats = bool(weight is not None and weight.mean() <= _MOST_MEAN_REPEATS and not (weight % 1).any())
    n_rows = float(len(values) if weight is None or not repeats else weight.sum())
    problem = Problem(loss, row_targets, row_weights, repeats, n_rows)
    steps = Steps(
        learning_rate=float(settings.learning_rate),
        longest_step=_LONGEST_LOG_ODDS_STEP if n_classes else np.inf,
        l2=float(settings.l2_regularization),
        least_curvature=_LEAST_CURVATURE * (1.0 if weight is None else min(1.0, float(weight.min()))),
        least_rows=int(min(settings.min_samples_leaf, len(values))),
        subsample=float(settings.subsample),
        seed=int(settings.seed),
    )
    limits = _limits(settings, len(values), len(tables.grid.columns))
    crew_size = _crew_size(n_members, n_outputs, tables.n_rows)
    workspaces = []
    for _ in range(n_members // crew_size):
        workspaces += new_workspaces(tables.bins, limits, is_wide, n_outputs, crew_size)
    return Job(tables, targets[0], unit, n_outputs, roles, problem, limits, steps, crew_size, workspaces)


def _lay_out_rows(tables: BinnedTables, targets: Sequence[Target], unit: float) -> tuple[np.ndarray, ...]:
    """The role, target and weight of every binned row."""
    roles = tables.spread([DRAWN, VALIDATION][: len(targets)], np.uint8)
    values, weights = tables.spread([target.values for target in targets], np.float64), np.empty(0)
    if any(target.weight is not None for target in targets):
        weights = tables.spread([1.0 if target.weight is None else target.weight for target in targets], np.float64)
        roles[weights == 0], values[weights == 0] = IGNORED, 0.0
    values /= unit
    return roles, values, weights


def _limits(settings: Settings, n_rows: int, n_columns: int) -> Limits:
    max_depth = int(settings.max_depth or 2**31)
    leaves_at_depth = 2 ** min(max_depth, 31)
    max_leaves = int(settings.max_leaf_nodes or leaves_at_depth)
    return Limits(
        max_leaves=max(1, min(max_leaves, leaves_at_depth, n_rows // int(settings.min_samples_leaf))),
        max_depth=min(max_depth, 2**31),
        best_first=max_leaves < leaves_at_depth,
        n_candidates=max(1, math.ceil(settings.max_features * n_columns)),
    )


def _crew_size(n_members: int, n_outputs: int, n_rows: int) -> int:
    """A member that grows whole trees alone never waits for the others, but needs a workspace of its own."""
    n_turns = -(-n_outputs // n_members)
    keeps_all_busy = n_outputs >= 0.7 * n_turns * n_members
    return 1 if keeps_all_busy and n_rows <= _MOST_ROWS_FOR_ONE_MEMBER else n_members
