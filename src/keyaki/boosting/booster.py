"""A booster: the scores of one training run, advanced some rounds at a time."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from keyaki import losses
from keyaki._native.memory import aligned_zeros
from keyaki._native.team import Member, run_team
from keyaki.boosting.gradients import DRAWN, IGNORED, VALIDATION, Problem, State
from keyaki.boosting.rounds import Log, Scratch, Steps, run_rounds
from keyaki.table.bins import BinnedTables
from keyaki.table.grid import BLOCK
from keyaki.table.target import Target
from keyaki.trees.ensemble import Ensemble
from keyaki.trees.grown import GrownTrees, new_grown_trees, to_ensemble, trim
from keyaki.trees.growth import Limits, new_workspace
from keyaki.trees.units import needs_wide

# Newton's step is unbounded where a rare class has almost no curvature, and would overshoot further
# each round. Under a log loss, no tree moves a score by more than this.
_LONGEST_LOG_ODDS_STEP = 2.0
_LEAST_CURVATURE = 1e-3
_MOST_MEAN_REPEATS = 16
_LEAVES_PER_BATCH = 2**19


class Settings(NamedTuple):
    learning_rate: float
    max_depth: int | None
    max_leaf_nodes: int | None
    min_samples_leaf: int
    l2_regularization: float
    subsample: float
    max_features: float
    seed: int


class Job:
    """What boosters on one table share: its bins, its target and the team's workspace."""

    def __init__(self, tables: BinnedTables, targets: Sequence[Target], settings: Settings, n_members: int) -> None:
        self.tables, self.target, self.n_members = tables, targets[0], n_members
        values, weight, n_classes = self.target
        self.loss = losses.log_loss_for(n_classes) if n_classes else losses.SQUARED_ERROR
        self.n_outputs = n_classes if self.loss == losses.MULTICLASS_LOG else 1

        # Rows of weight zero may hold anything, so they are left out of every estimate.
        live_values, live_weight = (values, np.ones(1)) if weight is None else (values[weight > 0], weight[weight > 0])
        mean_weight = float(live_weight.mean())
        repeats = weight is not None and mean_weight <= _MOST_MEAN_REPEATS and not (live_weight % 1).any()
        self.is_wide = needs_wide(np.broadcast_to(live_weight, live_values.shape))
        self.target_unit = 1.0
        if not n_classes:
            distances = np.abs(live_values - np.median(live_values[:: max(1, len(live_values) // 1000)]))
            self.is_wide |= needs_wide(distances * live_weight)
            self.target_unit = _power_of_two(float(distances.max()))  # derivatives must fit float32

        self.roles = tables.spread([DRAWN, VALIDATION][: len(targets)], np.uint8)
        row_weights = np.empty(0)
        if any(target.weight is not None for target in targets):
            row_weights = tables.spread([1.0 if each.weight is None else each.weight for each in targets], np.float64)
            self.roles[row_weights == 0] = IGNORED
        row_targets = tables.spread([each.values for each in targets], np.float64)
        row_targets /= self.target_unit
        self.problem = Problem(
            self.loss,
            row_targets,
            row_weights,
            bool(repeats),
            len(live_values) * (mean_weight if repeats else 1.0),
        )

        self.limits = _limits(settings, len(live_values), len(tables.grid.columns))
        self.steps = Steps(
            learning_rate=float(settings.learning_rate),
            longest_step=_LONGEST_LOG_ODDS_STEP if n_classes else np.inf,
            l2=float(settings.l2_regularization),
            least_curvature=_LEAST_CURVATURE * min(1.0, float(live_weight.min())),
            least_rows=int(min(settings.min_samples_leaf, len(live_values))),
            subsample=float(settings.subsample),
            seed=int(settings.seed),
        )
        self.weight_unit = mean_weight
        self.shared, self.private = new_workspace(tables.bins, self.limits, self.is_wide, n_members)
        root_sums = aligned_zeros((n_members, 8), np.int64)
        self.scratch = [
            Scratch(
                root_sums,
                aligned_zeros((2, self.n_outputs, losses.LANES), np.float64),
                np.zeros(self.limits.max_leaves),
            )
            for _ in range(n_members)
        ]


def _power_of_two(size: float) -> float:
    return math.ldexp(1.0, math.frexp(size)[1])


def _limits(settings: Settings, n_rows: int, n_columns: int) -> Limits:
    max_depth = min(settings.max_depth or n_rows, n_rows)
    reachable = max(1, min(2 ** min(max_depth, 31), n_rows // settings.min_samples_leaf))
    max_leaves = min(settings.max_leaf_nodes or reachable, reachable)
    # Not `max_leaves < reachable`: growth should take the same order for weights as for repeated rows.
    best_first = (settings.max_leaf_nodes or math.inf) < 2 ** min(settings.max_depth or 62, 62)
    return Limits(
        int(max_leaves),
        int(max_depth),
        bool(best_first),
        max(1, math.ceil(settings.max_features * n_columns)),
    )


class Booster:
    def __init__(self, job: Job, set_aside: np.ndarray | None = None) -> None:
        """`set_aside` marks training rows that serve for validation instead."""
        self.job, self.n_rounds = job, 0
        values, weight, n_classes = job.target
        roles = job.roles.copy()
        if set_aside is not None:
            roles[: len(set_aside)][set_aside] = VALIDATION
            values, weight = values[~set_aside], None if weight is None else weight[~set_aside]
        self.baseline = losses.best_constant(job.loss, values, weight, n_classes)
        row_weight = job.problem.weight
        self.amounts = np.array(
            [
                row_weight[rows].sum() if len(row_weight) else rows.sum()
                for rows in (roles == DRAWN, roles == VALIDATION)
            ]
        )

        n_rows, n_outputs, chunk_shape = len(roles), job.n_outputs, job.shared.partition.rows.shape
        self._state = State(
            roles=roles,
            raw=aligned_zeros((n_outputs, n_rows), np.float64),
            derivatives=aligned_zeros((2, n_outputs, n_rows), np.float32),
            block_losses=np.zeros((n_rows // BLOCK, 2)),
            block_sizes=np.zeros((2, n_outputs, n_rows // BLOCK, 2)),
            drawn_rows=np.zeros(chunk_shape, np.uint16),
            drawn_counts=np.zeros((chunk_shape[0], 2), np.int64),
        )
        self._state.raw[:] = self.baseline[:, None] / job.target_unit
        self._trees: list[GrownTrees] = []
        self.loss_sums = np.empty((0, 2))  # training and validation, after 0, 1, 2... rounds, in the job's unit

    def advance(self, n_rounds: int, report: Callable[[int], object]) -> None:
        """Run more rounds, calling `report` now and then with the number done in all."""
        per_batch = max(1, _LEAVES_PER_BATCH // (self.job.n_outputs * self.job.limits.max_leaves))
        for start in range(0, n_rounds, per_batch):
            self._run_batch(min(per_batch, n_rounds - start), report)

    def _run_batch(self, n_rounds: int, report: Callable[[int], object]) -> None:
        job, n_trees = self.job, n_rounds * self.job.n_outputs
        log = Log(
            new_grown_trees(n_trees, job.limits.max_leaves),
            np.zeros((n_rounds + 1, 2)),
            np.zeros(1, np.int64),
        )

        def work(member: Member) -> None:
            own, scratch = job.private[member.rank], job.scratch[member.rank]
            run_rounds(
                member,
                job.tables.bins,
                job.problem,
                job.limits,
                job.steps,
                self.n_rounds,
                self._state,
                job.shared,
                own,
                scratch,
                log,
            )

        run_team(job.n_members, work, lambda: report(self.n_rounds + int(log.n_rounds_done[0])))
        self._trees.append(trim(log.trees, n_trees))
        self.loss_sums = np.concatenate([self.loss_sums[:-1], log.losses])
        self.n_rounds += n_rounds

    def ensemble(self) -> tuple[Ensemble, np.ndarray]:
        """All the trees so far, and the gain of each split."""
        ensemble, gains = to_ensemble(self._trees, self.job.tables.grid, self.baseline)
        return ensemble._replace(leaf_values=ensemble.leaf_values * self.job.target_unit), gains
