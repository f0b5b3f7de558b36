"""Scores with their uncertainty.

A metric gives its value and each row's influence: the row's part in the value's error, to first order. Squared and
summed, influences estimate the variance; subtracted row by row, they give that of a difference between two models.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keyaki._messages import listing, suggestion
from keyaki.selection.task import Task

_LEAST_PROBABILITY = np.finfo(np.float64).eps  # as in scikit-learn


class Outcome(NamedTuple):
    """A model's answers on rows that it has not seen. Classes are numbers from 0."""

    truth: np.ndarray
    weight: np.ndarray
    folds: np.ndarray
    predicted: np.ndarray
    ranks: np.ndarray | None = None  # (n_rows, n_classes): anything that rises with the chance of each class
    are_probabilities: bool = False


class Estimate(NamedTuple):
    value: float
    influence: np.ndarray  # (n_rows,)

    def error(self, clusters: np.ndarray) -> float:
        """The standard error, where the rows of a cluster may err together. Clusters are numbered from 0."""
        sums = np.bincount(clusters, self.influence)
        scale = np.abs(sums).max() or 1.0  # so that squares stay in range
        return float(scale * np.sqrt(np.sum((sums / scale) ** 2) * len(sums) / max(len(sums) - 1, 1)))


def _ratio(above: np.ndarray, below: np.ndarray) -> Estimate:
    value = above.sum() / below.sum()
    return Estimate(float(value), (above - value * below) / below.sum())


def _mean(values: np.ndarray, outcome: Outcome) -> Estimate:
    return _ratio(values * outcome.weight, outcome.weight)


def _mean_of(estimates: list[Estimate]) -> Estimate | None:
    if not estimates:
        return None
    values, influences = zip(*estimates, strict=True)
    return Estimate(float(np.mean(values)), sum(influences) / len(estimates))  # type: ignore[arg-type]


def _rmse(outcome: Outcome) -> Estimate:
    square, influence = _mean((outcome.truth - outcome.predicted) ** 2, outcome)
    return Estimate(square**0.5, influence / (2 * square**0.5 or 1.0))


def _mae(outcome: Outcome) -> Estimate:
    return _mean(np.abs(outcome.truth - outcome.predicted), outcome)


def _r2(outcome: Outcome) -> Estimate | None:
    truth, weight = outcome.truth, outcome.weight
    if not np.ptp(truth):
        return None
    spread = weight * (truth - np.average(truth, weights=weight)) ** 2
    unexplained, influence = _ratio(weight * (truth - outcome.predicted) ** 2, spread)
    return Estimate(1 - unexplained, -influence)


def _log_loss(outcome: Outcome) -> Estimate | None:
    if outcome.ranks is None or not outcome.are_probabilities:
        return None
    of_truth = outcome.ranks[np.arange(len(outcome.truth)), outcome.truth]
    return _mean(-np.log(of_truth.clip(_LEAST_PROBABILITY, 1)), outcome)


def _accuracy(outcome: Outcome) -> Estimate:
    return _mean(outcome.truth == outcome.predicted, outcome)


def _f1(outcome: Outcome) -> Estimate | None:
    """Of the rarer of two classes, or else the mean over classes."""
    truth, predicted, weight = outcome.truth, outcome.predicted, outcome.weight
    labels = np.union1d(truth, predicted)
    if labels.max() <= 1:
        labels = np.intersect1d(labels, int(np.average(truth, weights=weight) <= 0.5))
    sides = [(weight * (truth == label), weight * (predicted == label)) for label in labels]
    return _mean_of([_ratio(2 * np.minimum(are, said), are + said) for are, said in sides])


def _auc(outcome: Outcome) -> Estimate | None:
    """The mean over classes of each against the rest. The influences are those of DeLong et al. (1988)."""
    if outcome.ranks is None:
        return None
    labels = range(1 if outcome.ranks.shape[1] == 2 else 0, outcome.ranks.shape[1])
    folds = [np.flatnonzero(outcome.folds == fold) for fold in np.unique(outcome.folds)]
    each = (_auc_of(outcome.truth == label, outcome.ranks[:, label], outcome.weight, folds) for label in labels)
    return _mean_of([estimate for estimate in each if estimate])


def _auc_of(is_in: np.ndarray, ranks: np.ndarray, weight: np.ndarray, folds: list[np.ndarray]) -> Estimate | None:
    """Rows are set only against those of their own fold, since two fits need not share a scale."""
    wins, counted = np.zeros(len(ranks)), np.zeros(len(ranks))
    for rows in folds:
        if is_in[rows].any() and not is_in[rows].all():
            places = np.unique(ranks[rows], return_inverse=True)[1]
            inside, outside = (np.bincount(places, weight[rows] * side) for side in (is_in[rows], ~is_in[rows]))
            below_in, below_out = ((side.cumsum() - side / 2)[places] / side.sum() for side in (inside, outside))
            wins[rows], counted[rows] = np.where(is_in[rows], below_out, 1 - below_in), weight[rows]
    if not counted.any():
        return None
    of_inside, of_outside = (_ratio(wins * counted * side, counted * side) for side in (is_in, ~is_in))
    return Estimate(of_inside.value, of_inside.influence + of_outside.influence)


class Metric(NamedTuple):
    name: str
    label: str
    sign: int  # 1 if higher is better, and -1 if lower is
    measure: Callable[[Outcome], Estimate | None]  # None where it is not defined


# The first of each is the default.
METRICS = {
    Task.classification: [
        Metric("log_loss", "log loss", -1, _log_loss),
        Metric("auc", "AUC", 1, _auc),
        Metric("accuracy", "accuracy", 1, _accuracy),
        Metric("f1", "F1", 1, _f1),
    ],
    Task.regression: [Metric("rmse", "RMSE", -1, _rmse), Metric("mae", "MAE", -1, _mae), Metric("r2", "R²", 1, _r2)],
}


def find_metric(name: str | None, task: Task) -> Metric:
    known = {metric.name.replace("_", ""): metric for metric in METRICS[task]}
    key = "".join(filter(str.isalnum, name or next(iter(known)))).lower().replace("²", "2").removeprefix("roc")
    if key not in known:
        names = [metric.name for metric in METRICS[task]]
        raise ValueError(
            f"There is no metric {name!r} for {task}.{suggestion(key, names)} Choose from {listing(names)}."
        )
    return known[key]


class Score(NamedTuple):
    metric: Metric
    value: float
    error: float
    of_constant: float | None


def score_all(outcome: Outcome, of_constant: Outcome, clusters: np.ndarray) -> list[Score]:
    """Every metric that the outcome has, beside a constant prediction's."""
    scores = []
    for metric in METRICS[Task.regression if outcome.truth.dtype.kind == "f" else Task.classification]:
        if estimate := metric.measure(outcome):
            constant = metric.measure(of_constant)
            scores.append(Score(metric, estimate.value, estimate.error(clusters), constant.value if constant else None))
    return scores
