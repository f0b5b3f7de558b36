"""Bags: the rows that each member is given, and what the members make of the rows that they were not."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from keyaki._native.compile import kernel
from keyaki._native.draws import mix, uniform
from keyaki._parameters import share_of
from keyaki.table.target import Target


class Bags(NamedTuple):
    """A row is drawn in proportion to its weight, as in scikit-learn 1.10."""

    n_rows: int
    n_draws: int
    replace: bool
    chances: np.ndarray | None  # None if all are equal
    seed: int

    def rng(self, member: int) -> np.random.Generator:
        """For whatever else a member draws."""
        return np.random.default_rng((self.seed, member))

    def counts(self, member: int) -> np.ndarray:
        """How often each row is drawn."""
        if self.replace and self.chances is None:  # a generator takes as long to make as a small tree to grow
            _draw_evenly(self.seed, member, self.n_draws, counts := np.zeros(self.n_rows, np.int64))
            return counts
        rng = np.random.default_rng((self.seed, member, 1))
        if self.replace:
            return rng.multinomial(self.n_draws, self.chances) * (self.chances > 0)  # type: ignore[operator, arg-type]
        return np.bincount(rng.choice(self.n_rows, self.n_draws, replace=False, p=self.chances), minlength=self.n_rows)


@kernel
def _draw_evenly(seed: int, member: int, n_draws: int, counts: np.ndarray) -> None:
    stream = mix(seed, member)
    for draw in range(n_draws):
        counts[np.uint64(uniform(stream, draw) * len(counts))] += 1


def plan_bags(weight: np.ndarray, max_samples: Any, replace: bool, seed: int) -> Bags:
    chances = weight / weight.sum()
    n_eligible = int(np.count_nonzero(chances))
    n_draws = share_of(max_samples or 1.0, n_eligible, int)
    if n_draws > n_eligible and not replace:
        raise ValueError(f"max_samples is {n_draws}, but there are only {n_eligible} rows to draw without bootstrap.")
    return Bags(len(weight), n_draws, replace, None if weight.min() == weight.max() else chances, seed)


def score_out_of_bag(sums: np.ndarray, n_votes: np.ndarray, target: Target) -> tuple[np.ndarray, float]:
    """Each row's mean output, NaN if every member saw it; and the accuracy or R² of the others."""
    means = sums / np.where(n_votes > 0, n_votes, np.nan)[:, None]
    is_scored = (n_votes > 0) & (True if target.weight is None else target.weight > 0)
    if is_scored.sum() < 2:
        return means, np.nan
    values, weight, n_classes = target.take(is_scored)
    if n_classes:
        return means, float(accuracy_score(values, means[is_scored].argmax(axis=1), sample_weight=weight))
    return means, float(r2_score(values, means[is_scored, 0], sample_weight=weight))
