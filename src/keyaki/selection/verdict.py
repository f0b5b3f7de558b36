"""Which method to keep, and how to say so."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from keyaki.selection.methods import BASELINE
from keyaki.selection.metrics import Estimate, Metric

# In standard errors of a paired difference.
_TO_BEAT = 1.645  # chance would give it one time in twenty
_TO_BEAT_BASELINE = 3.0  # the best of several methods gets several chances, and folds share training rows
_WIDEST_TIE = 3.0  # in those of the best score, as a few wild misses can make any gap look like chance

_PHRASES = {
    BASELINE: "a constant prediction",
    "linear": "the linear model",
    "tree": "the single tree",
    "forest": "the forest",
    "knn": "nearest neighbours",
    "adaboost": "AdaBoost",
    "svm": "the SVM",
}


class Standings(NamedTuple):
    estimates: Mapping[str, Estimate]  # by method, the simplest first
    metric: Metric
    clusters: np.ndarray
    guessers: Collection[str] = ()  # methods that a second metric shows to be no better than chance

    @property
    def best(self) -> str:
        return max(self.estimates, key=lambda name: self.metric.sign * self.estimates[name].value)

    def difference(self, name: str, other: str) -> tuple[float, float]:
        """One's score less the other's on the same rows, and the standard error of that."""
        one, two = self.estimates[name], self.estimates[other]
        paired = Estimate(one.value - two.value, one.influence - two.influence)
        return paired.value, paired.error(self.clusters)

    def beats(self, name: str, other: str) -> bool:
        """Whether it is better by more than chance would explain."""
        if other == BASELINE and name in self.guessers:
            return False
        difference, error = self.difference(name, other)
        bar = _TO_BEAT_BASELINE if other == BASELINE else _TO_BEAT
        return bool(self.metric.sign * difference > error * stdtrit(max(self.clusters.max(), 1), ndtr(bar)))

    def ties_with_best(self, name: str) -> bool:
        gap = abs(self.difference(name, self.best)[0])
        return not self.beats(self.best, name) and gap <= _WIDEST_TIE * self.estimates[self.best].error(self.clusters)

    @property
    def winner(self) -> str:
        """The simplest method that ties with the best; or the baseline, unless the best beats it."""
        if not any(self.beats(name, BASELINE) for name in self.estimates if self.ties_with_best(name)):
            return BASELINE
        return next(name for name in self.estimates if self.ties_with_best(name) and self.beats(name, BASELINE))

    def verdict(self) -> str:
        winner, best = self.winner, self.best
        if len(self.estimates) == 1:
            return "No method has a score to set against a constant prediction."
        if winner == BASELINE:
            closest = "" if best == BASELINE else f" The lead of {phrase(best)} may be luck."
            return f"No method beats a constant prediction by more than chance.{closest}"
        sentences = [f"Use {phrase(winner)}."]
        if winner != best:
            sentences.append(f"It ties with {phrase(best)}, which scores best, and is simpler.")
        rivals = [name for name in ("linear", "forest") if name in self.estimates and name not in (winner, best)]
        beaten = [name for name in rivals if self.beats(winner, name)]
        sentences.append(f"It clearly beats {_join([*beaten, BASELINE])}.")
        if level := [name for name in rivals if name not in beaten]:
            is_tie = all(self.ties_with_best(name) or winner != best for name in level)
            sentences.append(
                f"It ties with {_join(level)}."
                if is_tie
                else f"It is well ahead of {_join(level)}, though a few large errors make up much of that."
            )
        return " ".join(sentences)


def phrase(name: str) -> str:
    return _PHRASES.get(name, name)


def _join(names: list[str]) -> str:
    *others, last = map(phrase, names)
    return f"{', '.join(others)} and {last}" if others else last
