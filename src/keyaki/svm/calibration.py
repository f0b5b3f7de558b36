"""Probabilities from a classifier's scores, by a sigmoid fitted to the scores of held-out rows.

Each score sets one class against another, or against all the rest:

    contests = one_against_rest(n_classes)
    calibration = calibrate(fit_and_score, contests, target, seed)
    probabilities = calibration.probabilities(scores)
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit, log_expit, softmax

from keyaki.store.checks import array_part, require
from keyaki.store.container import Parts
from keyaki.table.folds import fold_masks
from keyaki.table.target import Target

REST = -1
N_FOLDS = 5

_MOST_NEWTON_STEPS = 100
LEAST_PROBABILITY = 1e-7  # of a class within a pair; it keeps the coupling's equations regular
_CELLS_AT_ONCE = 2**20

# Given the rows to fit on and the rows to score, returns scores (n_scored, n_contests).
FitAndScore = Callable[[np.ndarray, np.ndarray], np.ndarray]


def one_against_rest(n_classes: int) -> np.ndarray:
    """Contests, (n_contests, 2): the class that a high score favours, and its rival. Two classes need only one."""
    return np.array([(1, 0)] if n_classes == 2 else [(label, REST) for label in range(n_classes)], np.int64)


def one_against_one(n_classes: int) -> np.ndarray:
    """A contest for each pair of classes, in scikit-learn's order and with its signs."""
    return one_against_rest(2) if n_classes == 2 else np.column_stack(np.triu_indices(n_classes, 1)).astype(np.int64)


class Calibration(NamedTuple):
    """A contest's first class wins it with probability 1 / (1 + exp(-slope score - intercept))."""

    contests: np.ndarray  # (n_contests, 2)
    slopes: np.ndarray  # (n_contests,)
    intercepts: np.ndarray  # (n_contests,)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """(n_rows, n_classes), from scores (n_rows, n_contests)."""
        log_odds = scores * self.slopes + self.intercepts
        if len(self.contests) == 1:
            return expit(np.hstack([-log_odds, log_odds]))
        if self.contests[0, 1] == REST:
            return softmax(log_expit(log_odds), axis=1)
        out = np.empty((len(scores), self.contests.max() + 1))
        step = max(1, _CELLS_AT_ONCE // out.shape[1] ** 2)
        for start in range(0, len(out), step):
            out[start : start + step] = _couple(expit(log_odds[start : start + step]), self.contests)
        return out

    def to_parts(self) -> Parts:
        return {"slopes": self.slopes, "intercepts": self.intercepts}

    @classmethod
    def from_parts(cls, parts: Parts, contests: np.ndarray) -> Self:
        slopes, intercepts = (array_part(parts[name], np.float64, len(contests)) for name in ("slopes", "intercepts"))
        require(np.isfinite([slopes, intercepts]).all())
        return cls(contests, slopes, intercepts)


def among_kept_rows(splits: Any, kept: np.ndarray) -> Any:
    """Splits of the user's rows, or None, as places in `kept`."""
    return splits and [[np.flatnonzero(np.isin(kept, rows)) for rows in split] for split in splits]


def calibrate(
    fit_and_score: FitAndScore, contests: np.ndarray, target: Target, seed: int, splits: Any = None
) -> Calibration:
    """Cross-validate, on any `splits`, and fit a sigmoid for each contest. Rows of weight zero are never passed on.

    `target` should hold the sample weights alone: class weights would bend the probabilities.
    """
    weight = np.ones(len(target.values)) if target.weight is None else target.weight
    masks = fold_masks(target, N_FOLDS, seed, splits) or [(weight > 0, weight > 0)]
    counted = np.any([is_scored for _, is_scored in masks], axis=0)
    # A class that is never held out, as one of a single row, is scored by a fit that has seen it.
    is_spared = (weight > 0) & ~np.isin(target.values, target.values[counted])
    scores, counted = np.zeros((len(weight), len(contests))), counted | is_spared
    for fold, (is_fitted, is_scored) in enumerate(masks):
        scored = np.flatnonzero(is_scored | (is_spared & (fold == 0)))
        scores[scored] = fit_and_score(np.flatnonzero(is_fitted | is_spared), scored)
    sigmoids = np.empty((2, len(contests)))
    for contest, (first, rival) in enumerate(contests):
        wins = target.values == first
        rows = np.flatnonzero(counted & (wins | (target.values == rival) | (rival == REST)))
        sigmoids[:, contest] = fit_sigmoid(scores[rows, contest], wins[rows], weight[rows])
    return Calibration(contests, *sigmoids)


def fit_sigmoid(scores: np.ndarray, wins: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """The slope, at least 0, and the intercept of least weighted log loss, by Newton's method.

    The labels are drawn in from 0 and 1 as in Platt (1999), so that separable scores give a finite slope.
    """
    n_wins, n_losses = np.count_nonzero(wins), np.count_nonzero(~wins)
    if not (n_wins and n_losses):  # a class that has no weight is never predicted
        return 0.0, float(np.sign(n_losses - n_wins) * np.log(LEAST_PROBABILITY))
    goal = np.where(wins, (n_wins + 1) / (n_wins + 2), 1 / (n_losses + 2))
    weight, middle, spread = weight / weight.sum(), scores.mean(), scores.std() or 1.0
    design = np.stack([(scores - middle) / spread, np.ones(len(scores))])

    def loss(line: np.ndarray) -> float:
        raw = line @ design
        return weight @ ((1 - goal) * raw - log_expit(raw))

    line = flat = np.array([0.0, np.log((weight @ goal) / (weight @ (1 - goal)))])
    for _ in range(_MOST_NEWTON_STEPS):
        probability = expit(line @ design)
        gradient = design @ (weight * (probability - goal))
        curvature = (design * (weight * probability * (1 - probability))) @ design.T
        step = np.linalg.solve(curvature + 1e-12 * np.eye(2), gradient)
        if gradient @ step < 1e-14:
            break
        before = loss(line)
        while loss(line - step) > before:
            step /= 2
        line = line - step
    slope, intercept = line if line[0] > 0 else flat  # a falling sigmoid would contradict the classifier
    return slope / spread, intercept - slope * middle / spread


def _couple(shares: np.ndarray, contests: np.ndarray) -> np.ndarray:
    """The probabilities p that best fit r, the shares within pairs: least Σ (r_ji p_i - r_ij p_j)² with Σ p = 1.

    This is the second method of Wu, Lin and Weng (2004).
    """
    n_classes, (first, second) = contests.max() + 1, contests.T
    r = np.zeros((len(shares), n_classes, n_classes))
    r[:, first, second] = shares.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    r[:, second, first] = 1 - r[:, first, second]
    form = -r * r.transpose(0, 2, 1)
    form[:, range(n_classes), range(n_classes)] = (r * r).sum(axis=1)
    # Adding 1 throughout adds (Σ p)², which is constant, and makes the form invertible.
    p = np.linalg.solve(form + 1.0, np.ones(n_classes)).clip(min=0)
    return p / p.sum(axis=1, keepdims=True)
