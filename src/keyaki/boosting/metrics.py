"""What early stopping may watch in place of the loss."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keyaki.table.target import Target


class Metric(NamedTuple):
    function: Callable[[Target, np.ndarray], float]  # of what `predict`, or for classes `predict_proba`, gives
    sign: int  # 1 if less is better, -1 if more is

    def loss(self, target: Target, predictions: np.ndarray) -> float:
        return self.sign * float(self.function(target, predictions))


def _mean(target: Target, values: np.ndarray) -> float:
    return float(np.average(values, weights=target.weight))


def _auc(is_positive: np.ndarray, scores: np.ndarray, weight: Any) -> float:
    """The chance that a positive row outscores a negative one. NaN without both."""
    places = np.unique(scores, return_inverse=True)[1]
    positive, negative = np.bincount(places, is_positive * weight), np.bincount(places, ~is_positive * weight)
    n_pairs = positive.sum() * negative.sum()
    return float(np.sum(positive * (np.cumsum(negative) - negative / 2)) / n_pairs) if n_pairs else math.nan


def _f1(is_positive: np.ndarray, is_chosen: np.ndarray, weight: Any) -> float:
    either = np.sum(is_positive * weight) + np.sum(is_chosen * weight)
    return float(2 * np.sum((is_positive & is_chosen) * weight) / either) if either else math.nan


def _over_classes(measure: Callable[..., float], target: Target, outputs: np.ndarray) -> float:
    """For the second of two classes, or else the mean over the classes for which it is defined."""
    weight, n_classes = 1.0 if target.weight is None else target.weight, outputs.shape[1]
    values = [measure(target.values == k, outputs[:, k], weight) for k in range(n_classes == 2, n_classes)]
    return math.nan if np.isnan(values).all() else float(np.nanmean(values))


def _log_loss(target: Target, probabilities: np.ndarray) -> float:
    own = probabilities[np.arange(len(probabilities)), target.values.astype(np.intp)]
    return _mean(target, -np.log(np.maximum(own, 1e-300)))


FOR_CLASSES = {
    "log_loss": Metric(_log_loss, 1),
    "accuracy": Metric(lambda target, p: _mean(target, p.argmax(axis=1) == target.values), -1),
    "auc": Metric(lambda target, p: _over_classes(_auc, target, p), -1),
    "f1": Metric(lambda target, p: _over_classes(_f1, target, p.argmax(axis=1)[:, None] == np.arange(p.shape[1])), -1),
}
FOR_NUMBERS = {
    "rmse": Metric(lambda target, y: math.sqrt(_mean(target, (y - target.values) ** 2)), 1),
    "mae": Metric(lambda target, y: _mean(target, np.abs(y - target.values)), 1),
}


def find_metric(metric: Any, classes: np.ndarray | None) -> Metric | None:
    """For the `metric` parameter. The user's own function gets labels as they were given."""
    if not callable(metric):
        return (FOR_CLASSES | FOR_NUMBERS).get(metric)

    def call(target: Target, predictions: np.ndarray) -> float:
        y = target.values if classes is None else classes.take(target.values.astype(np.intp))
        weights = {} if target.weight is None else {"sample_weight": target.weight}
        return float(metric(y, predictions, **weights))

    return Metric(call, 1)
