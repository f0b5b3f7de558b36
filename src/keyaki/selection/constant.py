"""The baseline, which ignores every column. It is saved when no method beats it."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from keyaki._parameters import OneOf
from keyaki.base import Estimator
from keyaki.store.checks import array_part, require
from keyaki.store.container import Parts
from keyaki.table.encoder import Encoder
from keyaki.table.target import Target


class _Constant(Estimator):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        schema, _, target, classes = self._check_training_data(X, y, sample_weight)
        self._values = self._summarize(target)
        self._adopt(Encoder(schema, []), classes)
        return self

    def _summarize(self, target: Target) -> np.ndarray:
        raise NotImplementedError

    def _repeat(self, X: Any) -> np.ndarray:
        n_rows = self._encode(X).shape[0]
        return np.tile(self._values, (n_rows, 1))

    def _to_parts(self) -> Parts:
        return super()._to_parts() | {"values": self._values}

    def _restore(self, parts: Parts) -> None:
        super()._restore(parts)
        self._values = array_part(parts["values"], np.float64, len(getattr(self, "classes_", [None])))
        require(np.isfinite(self._values).all())


class ConstantClassifier(ClassifierMixin, _Constant):
    """Gives every row each class's share of the training rows."""

    def _summarize(self, target: Target) -> np.ndarray:
        amounts = np.bincount(target.values, target.weight, target.n_classes)
        return amounts / amounts.sum()

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._repeat(X)

    def predict(self, X: Any) -> np.ndarray:
        numbers = self._repeat(X).argmax(axis=1)
        return self.classes_.take(numbers)


class ConstantRegressor(RegressorMixin, _Constant):
    """Gives every row the training target's "mean" or "median"."""

    _parameter_rules = {"strategy": OneOf(("mean", "median"))}  # noqa: RUF012

    def __init__(self, strategy: str = "mean") -> None:
        self.strategy = strategy

    def _summarize(self, target: Target) -> np.ndarray:
        if self.strategy == "mean":
            return np.array([np.average(target.values, weights=target.weight)])
        return np.quantile(target.values, [0.5], method="inverted_cdf", weights=target.weight)

    def predict(self, X: Any) -> np.ndarray:
        return self._repeat(X)[:, 0]
