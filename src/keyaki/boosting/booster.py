"""A booster: the scores and trees of one training run, advanced some rounds at a time."""

from collections.abc import Callable

import numpy as np

from keyaki._native.team import Member, run_briefly, run_team
from keyaki._shards import link
from keyaki.boosting.goss import GradientSampler
from keyaki.boosting.gradients import VALIDATION, new_state
from keyaki.boosting.job import Job
from keyaki.boosting.leaves import LineSearch, add_leaf_values, restore_order
from keyaki.boosting.lockstep import Lockstep
from keyaki.boosting.objectives import Layout
from keyaki.boosting.ordered import SupportingModels
from keyaki.boosting.rounds import Log, Task, run_rounds
from keyaki.table.target import Target
from keyaki.trees.ensemble import Ensemble, select_trees
from keyaki.trees.grown import GrownTrees, compact, new_grown_trees, to_ensemble

_LEAVES_PER_BATCH = 2**19
_MOST_BRIEF_WORK = 1e8  # in values read: about a tenth of a second, for which Ctrl-C can wait


class Booster:
    def __init__(self, job: Job, fold: np.ndarray | None = None) -> None:
        """`fold` gives each row of the training table a role, so that some serve for validation or not at all."""
        objective, settings, roles = job.objective, job.settings, job.roles.copy()
        if fold is not None:
            np.minimum(roles[: len(fold)], fold, out=roles[: len(fold)])
        self.job, self.n_rounds = job, 0
        self.baseline = _baseline(job, roles[job.tables.rows[0]] > VALIDATION)
        keeps_leaves = objective.revalues_leaves or settings.ordered
        self._state = state = new_state(roles, job.tables.bins.by_column.shape[2], self.baseline, keeps_leaves)
        for rows, labels in zip(job.tables.rows, job.labels, strict=True):
            if labels.offset is not None:
                state.raw[:, rows] += labels.offset / objective.unit
        self.validation_rows = np.flatnonzero(roles == VALIDATION)
        self._trees: list[GrownTrees] = []
        layout = Layout(job.problem, state, job.tables.rows, [each.groups for each in job.labels], len(job.workspaces))
        self.amounts = layout.amounts()
        self.losses = np.empty((0, 2))  # the mean for training and for validation, after 0, 1, 2... rounds
        if job.steps.is_given:
            self._refresh = objective.start(layout)
            self.losses = self._refresh()[None]
        is_sampled = settings.sampling == "goss" and settings.subsample < 1
        self._sampler = GradientSampler(layout, settings.subsample, job.steps.seed) if is_sampled else None
        self._supports = SupportingModels(objective, layout, job.steps) if settings.ordered else None
        self._line_search = LineSearch(objective, layout, settings.learning_rate) if objective.revalues_leaves else None
        self._lockstep = Lockstep(job, state, own) if (own := link.get()) else None

    def advance(self, n_rounds: int, report: Callable[[int], object]) -> None:
        """Run more rounds, calling `report` now and then with the number done in all."""
        n_outputs, max_leaves = self.job.objective.n_outputs, self.job.limits.max_leaves
        per_batch = max(1, _LEAVES_PER_BATCH // (n_outputs * max_leaves))
        for start in range(0, n_rounds, per_batch):
            trees = new_grown_trees(min(per_batch, n_rounds - start) * n_outputs, max_leaves)
            if self.job.steps.is_given:
                firsts = range(0, len(trees.n_splits), n_outputs)
                rounds = (GrownTrees(*(array[first : first + n_outputs] for array in trees)) for first in firsts)
                self.losses = np.vstack([self.losses, *(self._step(each, report) for each in rounds)])
            else:
                self.losses = np.vstack([self.losses[:-1], self._run(trees, report) / self.amounts])
            self._trees.append(compact(trees))

    def _run(self, trees: GrownTrees, report: Callable[[int], object]) -> np.ndarray:
        """Fill `trees` in one call of the kernel. Returns its log's losses."""
        job, n_rounds = self.job, len(trees.n_splits) // self.job.objective.n_outputs
        if self._lockstep:
            self.n_rounds += n_rounds
            return self._lockstep.run(self.n_rounds - n_rounds, trees, report)
        log = Log(self.n_rounds, trees, np.zeros((n_rounds + 1, 2)), np.zeros(1, np.int64))

        def work(member: Member) -> None:
            crew = Member(member.rank % job.crew_size, job.crew_size, member.signals)
            task = Task(job.tables.bins, job.problem, job.limits, job.steps)
            run_rounds(member, crew, task, self._state, job.workspaces[member.rank], log)

        may_compile = self.n_rounds == 0 and n_rounds > 1
        if not may_compile and len(trees.n_splits) * _work_of_a_tree(job) <= _MOST_BRIEF_WORK:
            run_briefly(len(job.workspaces), work)
            report(self.n_rounds + n_rounds)
        else:
            run_team(len(job.workspaces), work, lambda: report(self.n_rounds + int(log.n_rounds_done[0])))
        self.n_rounds += n_rounds
        return log.losses

    def _step(self, trees: GrownTrees, report: Callable[[int], object]) -> np.ndarray:
        """One round, with the parts that the kernel leaves to its caller. Returns the mean losses after it."""
        state, directions = self._state, self.job.tables.bins.columns["direction"]
        if self._supports:
            self._supports.lend_derivatives()
        if self._sampler:
            self._sampler.draw(self.job.steps.n_earlier_rounds + self.n_rounds)
        self._run(trees, report)
        if valuer := self._supports or self._line_search:
            for output, n_splits in enumerate(trees.n_splits.tolist()):
                valuer.revalue(output, values := trees.leaf_values[output, : n_splits + 1])
                if directions.any():
                    restore_order(trees, output, directions)
                add_leaf_values(values, state.leaves[output], state.raw[output])
        return self._refresh()

    def mean_splits(self, n_rounds: int) -> float:
        """In a tree of the first rounds."""
        counts = np.concatenate([trees.n_splits for trees in self._trees] or [np.zeros(1, np.int64)])
        return float(counts[: n_rounds * self.job.objective.n_outputs].mean())

    def validation_scores(self) -> np.ndarray:
        """(n_outputs, n_validation_rows), in the objective's unit, offsets included."""
        return self._state.raw.take(self.validation_rows, axis=1)

    def validation_target(self) -> Target:
        """In the objective's unit."""
        problem, rows = self.job.problem, self.validation_rows
        return Target(problem.target[rows], problem.weight[rows] if len(problem.weight) else None)

    def ensemble(self, n_rounds: int) -> tuple[Ensemble, np.ndarray]:
        """The trees of the first rounds, and the gain of each split."""
        objective = self.job.objective
        ensemble, gains = to_ensemble(self._trees, self.job.tables.grid, self.baseline * objective.unit)
        ensemble = select_trees(ensemble, 0, n_rounds * objective.n_outputs)
        gains = gains[: len(ensemble.splits)] * objective.loss_unit
        return ensemble._replace(leaf_values=ensemble.leaf_values * objective.unit), gains


def _work_of_a_tree(job: Job) -> int:
    bins, n_leaves = job.tables.bins, job.limits.max_leaves
    n_values = bins.by_column.size + len(bins.row_cells) + 4 * job.tables.n_rows
    return n_values * n_leaves.bit_length() + n_leaves * int(bins.columns["first_cell"][-1])


def _baseline(job: Job, is_training: np.ndarray) -> np.ndarray:
    ((values, weight, n_classes), offset, _), unit = job.labels[0], job.objective.unit
    if job.steps.n_earlier_rounds:
        return np.zeros(job.objective.n_outputs)
    rows = slice(None) if is_training.all() else is_training
    target = Target(
        values[rows] if n_classes else values[rows] / unit, None if weight is None else weight[rows], n_classes
    )
    return job.objective.baseline(target, None if offset is None else offset[:, rows] / unit)
