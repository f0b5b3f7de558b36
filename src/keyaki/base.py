"""What every estimator has: checked training data, the fitted table layer, and a place in the model file."""

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from keyaki._parameters import check_parameters
from keyaki.cluster.entry import accept_dask
from keyaki.intervals import Errors
from keyaki.store.checks import require
from keyaki.store.container import Parts, write_parts
from keyaki.table.encoder import Encoder
from keyaki.table.features import Features
from keyaki.table.frames import as_table
from keyaki.table.schema import Schema, learn_schema
from keyaki.table.target import Target, check_numbers, check_weight, learn_classes

if TYPE_CHECKING:
    from keyaki.explain.explanation import Explanation


class TrainingData(NamedTuple):
    schema: Schema
    features: Features
    target: Target
    classes: np.ndarray | None  # None for regression


class Estimator(BaseEstimator):
    """A subclass lists its `_parameter_rules`, and extends `_to_parts` and `_restore` with what it learns.

    Its `fit` begins with `_check_training_data`, and calls `_adopt` once nothing more can fail.
    """

    _parameter_rules: ClassVar[dict[str, Any]] = {}
    _shards_hold: ClassVar[str | None] = None  # "runs of rows" or "random rows", if it can train on a cluster

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        accept_dask(cls)

    _errors: Errors | None = None  # on unseen rows, for intervals

    def _check_training_data(self, X: Any, y: Any, sample_weight: Any) -> TrainingData:
        check_parameters(self, self._parameter_rules)
        schema, features = learn_schema(as_table(X), self._marked_categories())
        n_rows = features.shape[0]
        if isinstance(self, ClassifierMixin):
            classes, values = learn_classes(y, n_rows)
        else:
            classes, values = None, check_numbers(y, n_rows, "y")
        target = Target(values, check_weight(sample_weight, n_rows), 0 if classes is None else len(classes))
        return TrainingData(schema, features, target, classes)

    def _marked_categories(self) -> Any:
        return getattr(self, "categorical_features", None)

    def _adopt(self, encoder: Encoder, classes: np.ndarray | None) -> None:
        self._encoder, self.n_features_in_ = encoder, encoder.schema.n_columns
        self._errors = None
        if classes is not None:
            self.classes_ = classes
        if encoder.schema.names is None:
            self.__dict__.pop("feature_names_in_", None)
        else:
            self.feature_names_in_ = np.array(encoder.schema.names, object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_encoder")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _check_fitted(self) -> None:
        if not hasattr(self, "_encoder"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")

    def _encode(self, X: Any) -> Features:
        self._check_fitted()
        return self._encoder.encode(X, type(self).__name__)

    def explain(self, X: Any) -> "Explanation":
        """Exact SHAP values: each column's part in each row's prediction. For linear models and those made of trees."""
        from keyaki.explain.shap_values import explain  # which knows every kind of estimator, and so this module

        return explain(self, X)

    @available_if(is_regressor)
    def calibrate_intervals(self, X: Any, y: Any) -> Self:
        """Measure the errors on rows that the model was not trained on, for `predict_interval`. `save` keeps them."""
        self._errors = Errors.of(y, self.predict(X))
        return self

    @available_if(is_regressor)
    def predict_interval(self, X: Any, level: float = 0.9) -> np.ndarray:
        """(n_rows, 2): a lower and an upper bound, which hold the truth for a share `level` of rows."""
        self._check_fitted()
        if self._errors is None:
            raise ValueError(
                "This model has no intervals yet. Call `calibrate_intervals` on rows that it has not seen."
            )
        return self._errors.bounds(self.predict(X), level)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that `keyaki.load` opens. A failure leaves any old file whole."""
        self._check_fitted()
        write_parts(path, self._to_parts())

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model as an ONNX graph that takes the raw columns. What would not be exact is refused."""
        self._check_fitted()
        if find_spec("onnx") is None:
            raise ImportError("Exporting to ONNX needs an extra. Install it with: pip install 'keyaki[onnx]'")
        from keyaki.export.estimators import write_onnx

        write_onnx(self, path)

    def _to_parts(self) -> Parts:
        return _recipe(self) | {
            "encoder": self._encoder.to_parts(),
            "classes": getattr(self, "classes_", None),
            "intervals": self._errors and self._errors._asdict(),
        }

    @classmethod
    def _from_parts(cls, parts: Parts) -> Self:
        model = cls(**{name: _revived(value) for name, value in parts["parameters"].items()})
        check_parameters(model, cls._parameter_rules)
        model._restore(parts)
        if parts.get("intervals") is not None:
            model._errors = Errors.from_parts(parts["intervals"])
        return model

    def _restore(self, parts: Parts) -> None:
        """Take the fitted state from a file's parts, raising on anything that does not fit."""
        classes = parts["classes"]
        require((classes.ndim == 1 and len(classes) > 1) if isinstance(self, ClassifierMixin) else classes is None)
        self._adopt(Encoder.from_parts(parts["encoder"]), classes)


def _recipe(estimator: Any) -> Parts:
    """What it takes to make an unfitted copy."""
    kind = type(estimator)
    if not kind.__module__.startswith("keyaki."):
        raise ValueError(
            f"A model file holds no code, so it cannot hold {kind.__name__}, which is not keyaki's. Use pickle."
        )
    parameters = {name: _storable(value) for name, value in estimator.get_params(deep=False).items()}
    return {"estimator": kind.__name__, "parameters": parameters}


def _revived(parameter: Any) -> Any:
    if not (isinstance(parameter, dict) and parameter.keys() == {"estimator", "parameters"}):
        return parameter
    from keyaki.loading import find_estimator  # which imports this module

    return find_estimator(parameter["estimator"])(
        **{name: _revived(value) for name, value in parameter["parameters"].items()}
    )


def _storable(parameter: Any) -> Any:
    if hasattr(parameter, "get_params"):
        return _recipe(parameter)
    if isinstance(parameter, np.random.RandomState | np.random.Generator):
        return None  # its state has moved on since the fit, so it could not repeat it anyway
    if isinstance(parameter, range) or (hasattr(parameter, "__array__") and np.ndim(parameter)):
        return np.asarray(parameter).tolist()
    return parameter
