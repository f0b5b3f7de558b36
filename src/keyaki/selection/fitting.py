"""Fitting any estimator to a sample so that its own choices honour copies, groups and time; and asking it of others."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from keyaki.base import Estimator
from keyaki.selection.metrics import Outcome
from keyaki.selection.sample import Sample
from keyaki.selection.splits import inner_splits

ENOUGH_INNER_ROWS = 600
_ROWS_TO_STOP, _ROWS_TO_STOP_QUICKLY = 3000, 150  # the latter for each output


def fit_honestly(template: Any, sample: Sample, seed: int, n_jobs: int | None = None, is_quick: bool = False) -> Any:
    """A fitted copy of `template`. `n_jobs` applies to keyaki's estimators that have none of their own.

    If `is_quick`, early stopping watches fewer rows.
    """
    model, extras = clone(template), dict[str, Any]()
    parameters = model.get_params(deep=False)
    borrows_jobs = isinstance(model, Estimator) and parameters.get("n_jobs", 1) is None
    is_ordered = sample.groups is not None or sample.times is not None
    if isinstance(model, Estimator) and parameters.get("early_stopping"):
        sample = sample.with_copies_merged()
        if is_ordered or is_quick:
            enough_rows = _ROWS_TO_STOP_QUICKLY * max(sample.target.n_classes - 1, 1) if is_quick else _ROWS_TO_STOP
            extras = {"splits": inner_splits(sample, enough_rows, seed) or None}
    elif has_fit_parameter(model, "splits") and (parameters.get("ccp_alpha") == "cv" or parameters.get("probability")):
        extras = {"splits": inner_splits(sample, ENOUGH_INNER_ROWS, seed) or None}
    elif isinstance(parameters.get("cv", ()), int | None):
        model.set_params(cv=inner_splits(sample, ENOUGH_INNER_ROWS, seed) or parameters["cv"])
    if sample.target.weight is not None:
        extras |= _weight_argument(model, sample.target.weight)
    if borrows_jobs:
        model.set_params(n_jobs=n_jobs)
    model.fit(features_for(model, sample), sample.y, **extras)
    # The rows and threads of this one fit are no part of the model.
    return model.set_params(**{name: parameters[name] for name in ["cv", "n_jobs"] if name in parameters})


def _weight_argument(model: Any, weight: np.ndarray) -> dict[str, np.ndarray]:
    prefix, last = (f"{model.steps[-1][0]}__", model[-1]) if isinstance(model, Pipeline) else ("", model)
    if has_fit_parameter(getattr(last, "estimator", None) or last, "sample_weight"):
        return {f"{prefix}sample_weight": weight}
    warnings.warn("it takes no weights, so they count only in its score", stacklevel=2)
    return {}


def features_for(model: Any, sample: Sample) -> Any:
    is_ours = isinstance(model, Estimator) and isinstance(getattr(model, "estimator", None), Estimator | None)
    is_tree_committee = is_ours and hasattr(model, "estimator") and not model._checked_template()[1]
    return sample.table if is_ours and not is_tree_committee else sample.as_given()


def ask(model: Any, sample: Sample) -> Outcome:
    """The model's answers for the sample's rows."""
    return answers(model, features_for(model, sample), sample.target.values, sample.target.weight, sample.classes)


def answers(model: Any, X: Any, truth: np.ndarray, weight: np.ndarray | None, classes: np.ndarray | None) -> Outcome:
    """`truth` holds places in `classes`, of which the model may know only some."""
    n_rows = len(truth)
    given = truth, np.ones(n_rows) if weight is None else weight, np.zeros(n_rows, int)
    if classes is None:
        predicted = np.asarray(model.predict(X), np.float64).reshape(n_rows)
        if not np.isfinite(predicted).all():
            raise ValueError("Its predictions are not all finite.")
        return Outcome(*given, predicted)
    places = {label: place for place, label in enumerate(classes.tolist())}

    def number(labels: Any) -> np.ndarray:
        return np.array([places[label] for label in np.ravel(labels).tolist()], np.intp)

    ranks, has_probabilities = None, hasattr(model, "predict_proba")
    if has_probabilities or hasattr(model, "decision_function"):
        scores = model.predict_proba(X) if has_probabilities else model.decision_function(X)
        if np.isnan(scores).any():
            raise ValueError("Its predictions are not all finite.")
        ranks = np.full((n_rows, len(classes)), 0.0 if has_probabilities else -np.inf)
        ranks[:, number(model.classes_)] = scores if scores.ndim == 2 else np.column_stack([-scores, scores])
    # Ours predict their likeliest class, unless probabilities are fitted apart, as for an SVM.
    if ranks is not None and isinstance(model, Estimator) and not hasattr(model, "probability"):
        return Outcome(*given, ranks.argmax(axis=1), ranks, has_probabilities)
    return Outcome(*given, number(model.predict(X)), ranks, has_probabilities)


def join(outcomes: Sequence[Outcome]) -> Outcome:
    """One outcome from those of several folds."""
    numbered = [each._replace(folds=each.folds + fold) for fold, each in enumerate(outcomes)]
    *arrays, are_probabilities = zip(*numbered, strict=True)
    joined: list[Any] = [None if parts[0] is None else np.concatenate(parts) for parts in arrays]
    return Outcome._make([*joined, are_probabilities[0]])
