"""What all estimators made of trees share: predicting from an ensemble, and storing it."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from keyaki.base import Estimator
from keyaki.store.checks import array_part
from keyaki.store.container import Parts
from keyaki.trees.ensemble import Ensemble, ensemble_from_parts, ensemble_to_parts
from keyaki.trees.predictor import FEW_ROWS, Predictor

# Fills `out`, which has an entry for each row, from raw scores (n_outputs, n_rows padded).
Finish = Callable[[np.ndarray, np.ndarray], object]


def copy_scores(raw: np.ndarray, out: np.ndarray) -> None:
    out[...] = raw[0, : len(out)] if out.ndim == 1 else raw[:, : len(out)].T


def pick_classes(raw: np.ndarray, out: np.ndarray) -> None:
    """A lone score is that of class 1 against class 0."""
    out[:] = raw[0, : len(out)] > 0 if len(raw) == 1 else raw[:, : len(out)].argmax(axis=0)


class TreeModel(Estimator):
    _predictor_type: ClassVar[type[Predictor]] = Predictor

    @property
    def _n_averaged(self) -> int:
        """What raw scores are divided by, in a model that averages its trees."""
        return 1

    def _adopt_trees(self, ensemble: Ensemble, feature_gains: np.ndarray) -> None:
        self._predictor = self._predictor_type(ensemble, self._encoder.n_levels)
        gains = np.bincount(self._encoder.sources, feature_gains)
        self.feature_importances_ = gains / (gains.sum() or 1.0)

    def _n_outputs(self) -> int:
        return len(getattr(self, "classes_", [None]))

    def _predict(self, X: Any, finish: Finish, shape: tuple[int, ...] = (), dtype: type = np.float64) -> np.ndarray:
        """An array with an entry of this shape for each row, made by `finish`."""
        if self._is_few_plain_rows(X):
            out: np.ndarray = np.empty((len(X), *shape), dtype)
            finish(self._predictor.score_few(X), out)
        else:
            features = self._encode(X)
            out = np.empty((features.shape[0], *shape), dtype)
            self._predictor.score(features, getattr(self, "n_jobs", None), lambda rows, raw: finish(raw, out[rows]))
        return out

    def _find_leaves(self, X: Any) -> np.ndarray:
        features = self._encode(X)
        return self._predictor.leaves(features, getattr(self, "n_jobs", None))

    def _is_few_plain_rows(self, X: Any) -> bool:
        self._check_fitted()
        is_as_given = not (self._encoder.schema.types or self._encoder.derived)
        is_plain = is_as_given and type(X) is np.ndarray and X.dtype.kind in "fiub"
        return is_plain and X.shape[1:] == (self._encoder.schema.n_columns,) and len(X) <= FEW_ROWS

    def _to_parts(self) -> Parts:
        trees = ensemble_to_parts(self._predictor.ensemble)
        return super()._to_parts() | {"trees": trees, "importances": self.feature_importances_}

    def _restore(self, parts: Parts) -> None:
        super()._restore(parts)
        self.feature_importances_ = array_part(parts["importances"], np.float64, self.n_features_in_)
        ensemble = ensemble_from_parts(parts["trees"], self._encoder.n_features, self._n_outputs())
        self._predictor = self._predictor_type(ensemble, self._encoder.n_levels)


class _Averaging(TreeModel):
    def _average(self, raw: np.ndarray, out: np.ndarray) -> None:
        copy_scores(raw, out)
        out /= self._n_averaged


class MeanPredictions(_Averaging):
    """For regressors whose leaves hold predictions."""

    def predict(self, X: Any) -> np.ndarray:
        return self._predict(X, self._average)


class SharePredictions(_Averaging):
    """For classifiers whose leaves hold each class's share."""

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row, as it was given to `fit`."""
        numbers = self._predict(X, pick_classes, dtype=np.intp)
        return self.classes_.take(numbers)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities, (n_rows, n_classes), in the order of `classes_`."""
        self._check_fitted()
        return self._predict(X, self._average, (len(self.classes_),))
