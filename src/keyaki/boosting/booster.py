"""A booster: the scores and trees of one training run, advanced some rounds at a time."""

from collections.abc import Callable

import numpy as np

from keyaki._native.team import Member, run_team
from keyaki.boosting.gradients import DRAWN, VALIDATION, new_state
from keyaki.boosting.job import Job
from keyaki.boosting.rounds import Log, Task, run_rounds
from keyaki.losses import best_constant
from keyaki.trees.ensemble import Ensemble
from keyaki.trees.grown import GrownTrees, compact, new_grown_trees, to_ensemble

_LEAVES_PER_BATCH = 2**19


class Booster:
    def __init__(self, job: Job, set_aside: np.ndarray | None = None) -> None:
        """`set_aside` marks training rows that serve for validation instead."""
        values, weight, n_classes = job.target
        roles, row_weights = job.roles.copy(), job.problem.weight
        if set_aside is not None:
            roles[: len(set_aside)][set_aside] = VALIDATION
            values, weight = values[~set_aside], None if weight is None else weight[~set_aside]
        self.job, self.n_rounds = job, 0
        self._baseline = best_constant(job.problem.loss, values, weight, n_classes)
        self._state = new_state(job.tables.bins, roles, self._baseline / job.target_unit)
        self._trees: list[GrownTrees] = []
        # For training and for validation: the rows' weight, and their loss after 0, 1, 2... rounds.
        masks = roles == DRAWN, roles == VALIDATION
        self.amounts = [row_weights[mask].sum() if len(row_weights) else np.count_nonzero(mask) for mask in masks]
        self.loss_sums = np.empty((0, 2))

    def advance(self, n_rounds: int, report: Callable[[int], object]) -> None:
        """Run more rounds, calling `report` now and then with the number done in all."""
        per_batch = max(1, _LEAVES_PER_BATCH // (self.job.n_outputs * self.job.limits.max_leaves))
        for start in range(0, n_rounds, per_batch):
            self._run_batch(min(per_batch, n_rounds - start), report)

    def _run_batch(self, n_rounds: int, report: Callable[[int], object]) -> None:
        job = self.job
        trees = new_grown_trees(n_rounds * job.n_outputs, job.limits.max_leaves)
        log = Log(self.n_rounds, trees, np.zeros((n_rounds + 1, 2)), np.zeros(1, np.int64))

        def work(member: Member) -> None:
            crew = Member(member.rank % job.crew_size, job.crew_size, member.signals)
            task = Task(job.tables.bins, job.problem, job.limits, job.steps)
            run_rounds(member, crew, task, self._state, job.workspaces[member.rank], log)

        run_team(len(job.workspaces), work, lambda: report(self.n_rounds + int(log.n_rounds_done[0])))
        self._trees.append(compact(trees))
        self.loss_sums = np.concatenate([self.loss_sums[:-1], log.losses])
        self.n_rounds += n_rounds

    def ensemble(self) -> tuple[Ensemble, np.ndarray]:
        """All the trees so far, and the gain of each split."""
        ensemble, gains = to_ensemble(self._trees, self.job.tables.grid, self._baseline)
        return ensemble._replace(leaf_values=ensemble.leaf_values * self.job.target_unit), gains
