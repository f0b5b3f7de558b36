"""Tables to time on: made-up ones of any size, and real ones from a folder."""

import json
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import log_loss, root_mean_squared_error


class Dataset(NamedTuple):
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray
    n_classes: int  # 0 for regression

    def loss(self, predictions):
        """RMSE, or log loss of probabilities, or the error rate of labels."""
        predictions = np.squeeze(predictions)
        if not self.n_classes:
            return root_mean_squared_error(self.y_test, predictions)
        if predictions.dtype.kind != "f":
            return np.mean(predictions != self.y_test)
        return log_loss(self.y_test, predictions.clip(0, 1), labels=range(self.n_classes))


def synthetic(n_rows, n_columns, n_classes, n_test=200_000, density=None, seed=0):
    """Float32 columns whose effects fade with their position, with a wave, a product and noise."""
    rng = np.random.default_rng(seed)
    effects = rng.normal(size=(n_columns, max(1, n_classes * (n_classes > 2)))).astype(np.float32)
    effects /= np.sqrt(np.arange(1, n_columns + 1) * (density or 1), dtype=np.float32)[:, None]

    def draw(n):
        if density:
            X = sparse.csr_matrix(sparse.random_array((n, n_columns), density=density, dtype=np.float32, rng=rng))
            scores = X @ effects
        else:
            X = rng.standard_normal((n, n_columns), dtype=np.float32)
            scores = X @ effects
            scores[:, 0] += np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3]
        scores += rng.standard_normal(scores.shape, dtype=np.float32)
        if n_classes == 2:
            return X, (scores[:, 0] > np.median(scores)).astype(np.int64)
        return X, scores.argmax(axis=1) if n_classes else scores[:, 0]

    return Dataset(*draw(n_rows), *draw(n_test), n_classes)


def real_tables(folder):
    """The entries of the folder's manifest, smallest first. None if there is no such folder."""
    manifest = folder / "manifest.json"
    return sorted(json.loads(manifest.read_text()), key=lambda entry: entry["rows"]) if manifest.exists() else []


def real(folder, entry):
    """A pandas frame with category columns, the form that every peer accepts. A third of it is for testing."""
    X = pd.read_parquet(folder / entry["file"])
    y = X.pop(entry["target"]).to_numpy()
    X = X.astype(dict.fromkeys(entry["categorical_columns"], "category"))
    classes, y = (np.empty(0), y.astype(float)) if entry["task"] == "regression" else np.unique(y, return_inverse=True)
    is_test = np.random.default_rng(0).permutation(len(y)) % 3 == 0
    return Dataset(X[~is_test], y[~is_test], X[is_test], y[is_test], len(classes))


def as_matrix(X):
    """A frame as plain numbers, for peers that take nothing else. Categories become codes and gaps -1."""
    if not isinstance(X, pd.DataFrame):
        return X
    matrix = np.empty(X.shape, np.float32)
    for place, (_, column) in enumerate(X.items()):
        matrix[:, place] = column.array.codes if isinstance(column.dtype, pd.CategoricalDtype) else column.to_numpy()
    matrix[np.isnan(matrix)] = -1
    return matrix
