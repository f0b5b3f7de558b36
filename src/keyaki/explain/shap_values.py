"""SHAP values of a fitted model, in the user's own columns."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from keyaki.boosting.estimators import GradientBoostingClassifier
from keyaki.ensembles.adaboost import AdaBoostRegressor
from keyaki.explain.explanation import Explanation
from keyaki.explain.tree_shap import TreeExplainer
from keyaki.linear.logistic import LogisticRegression, LogisticRegressionCV
from keyaki.linear.model import LinearModel
from keyaki.svm.kernels import LINEAR
from keyaki.svm.model import KernelModel
from keyaki.table.features import Features, copy_rows
from keyaki.table.matrix import Terms
from keyaki.trees.model import SharePredictions, TreeModel
from keyaki.trees.predictor import Predictor

_explainers: WeakKeyDictionary[Predictor, TreeExplainer] = WeakKeyDictionary()


def can_explain(model: Any) -> bool:
    """Whether a fitted model has exact SHAP values."""
    return _obstacle(model) is None


def _obstacle(model: Any) -> str | None:
    if isinstance(model, AdaBoostRegressor):
        return "it takes the median of its members, not their sum"
    if isinstance(model, TreeModel):
        return None if hasattr(model, "_predictor") else "its members are not plain keyaki trees"
    if isinstance(model, KernelModel) and model._machine.kernel.kind == LINEAR:
        return None if model._n_outputs() == 1 else "it takes a vote among pairs of classes"
    return None if isinstance(model, LinearModel) else "it is neither linear nor made of trees"


def explain(model: Any, X: Any) -> Explanation:
    model._check_fitted()
    if obstacle := _obstacle(model):
        raise ValueError(
            f"This {type(model).__name__} has no exact SHAP values, as {obstacle}. "
            "keyaki.permutation_importance and keyaki.partial_dependence work for every model."
        )
    features, schema = model._encode(X), model._encoder.schema
    if isinstance(model, TreeModel):
        values, base = _of_trees(model, features)
    else:
        values, base = _of_terms(model._terms, *_weights_and_base(model), features)
    n_rows, n_columns, n_outputs = values.shape
    names = [str(label) for label in model.classes_[-n_outputs:]] if hasattr(model, "classes_") else None
    base = np.tile(base, (n_rows, 1))
    if n_outputs == 1:
        values, base = values[:, :, 0], base[:, 0]
    data = copy_rows(features, np.arange(n_columns), np.arange(n_rows))
    return Explanation(values, base, data, schema, names, _scale(model))


def _scale(model: Any) -> str:
    if not hasattr(model, "classes_"):
        return "log prediction" if getattr(model, "_link", None) == "log" else "prediction"
    if isinstance(model, SharePredictions):
        return "probability"
    is_logistic = isinstance(model, GradientBoostingClassifier | LogisticRegression | LogisticRegressionCV)
    return "log odds" if is_logistic and len(model.classes_) == 2 else "score"


def _weights_and_base(model: LinearModel | KernelModel) -> tuple[np.ndarray, np.ndarray]:
    """Scores are `base + weights · (terms - their training means)`."""
    if isinstance(model, LinearModel):
        return model._weights, model._base
    terms = model._terms
    weights = model._normals("explain") / terms.scale
    return weights, model._machine.intercepts + weights @ (terms.mean - terms.centre)


def _of_terms(terms: Terms, weights: np.ndarray, base: np.ndarray, features: Features) -> tuple[np.ndarray, np.ndarray]:
    """(n_rows, n_columns, n_outputs), and the base. A column's value is the sum of its terms' parts."""
    matrix, shape = terms.matrix(features).values, (features.shape[0], terms.encoder.schema.n_columns, len(base))
    cells = terms.sources * len(base) + np.arange(len(base))[:, None]
    places = np.tile(np.arange(terms.n_terms), len(base)), cells.ravel()
    credit = sparse.csr_array((weights.ravel(), places), (terms.n_terms, shape[1] * shape[2]))
    if isinstance(matrix, np.ndarray):
        return ((matrix - terms.mean) @ credit).reshape(shape), base
    return ((matrix @ credit).toarray() - terms.mean @ credit).reshape(shape), base


def _of_trees(model: TreeModel, features: Features) -> tuple[np.ndarray, np.ndarray]:
    predictor, encoder = model._predictor, model._encoder
    if predictor not in _explainers:
        _explainers[predictor] = TreeExplainer(predictor, encoder.feature_sources, encoder.schema.n_columns)
    values, base = _explainers[predictor].explain(features, getattr(model, "n_jobs", None))
    values /= model._n_averaged
    return values, base / model._n_averaged
