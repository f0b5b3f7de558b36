"""Scoring a model on held-out rows, beside the best constant prediction."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier

from keyaki.table.folds import deal_folds
from keyaki.table.target import Target, check_numbers, learn_classes

_N_FOLDS = 5


class Holdout(NamedTuple):
    n_rows: int
    scores: dict[str, tuple[float, float]]  # by metric: the model's and the constant's


def score_on_holdout(estimator: Any, X: Any, y: np.ndarray) -> Holdout | None:
    """Fit a copy of `estimator` on four fifths of the rows and score it on the rest. None if they are too few."""
    from sklearn import metrics

    if is_classifier(estimator):
        classes, numbers = learn_classes(y, len(y))
        target = Target(numbers, None, len(classes))
    else:
        target = Target(check_numbers(y, len(y), "y"), None)
    held = deal_folds(target, _N_FOLDS, seed=0) == _N_FOLDS - 1
    if held.sum() < 2:
        return None
    X_held, seen, unseen = X[np.flatnonzero(held)], target.values[~held], target.values[held]
    model = clone(estimator).fit(X[np.flatnonzero(~held)], y[~held])

    def both(metric: Any, predicted: np.ndarray, constant: Any, **options: Any) -> tuple[float, float]:
        constants = np.broadcast_to(constant, predicted.shape)
        return metric(unseen, predicted, **options), metric(unseen, constants, **options)

    if not target.n_classes:
        predicted = model.predict(X_held)
        scores = {
            "RMSE": both(metrics.root_mean_squared_error, predicted, seen.mean()),
            "MAE": both(metrics.mean_absolute_error, predicted, np.median(seen)),
        }
    else:
        shares = np.bincount(seen) / len(seen)
        scores = {"accuracy": (np.mean(model.predict(X_held) == y[held]), np.mean(unseen == shares.argmax()))}
        if hasattr(model, "predict_proba"):
            scores["log loss"] = both(metrics.log_loss, model.predict_proba(X_held), shares, labels=range(len(shares)))
    return Holdout(len(unseen), scores)
