"""Filling the compile cache ahead of time, by running every path once on a tiny table."""

from pathlib import Path

import numpy as np
from scipy import sparse

from keyaki._native.cache import cache_folder
from keyaki.boosting.estimators import GradientBoostingClassifier, GradientBoostingRegressor


def warm_up() -> Path:
    """Returns the cache's folder."""
    X = np.random.default_rng(0).normal(size=(100, 4))
    _warm_boosting(X)
    if not any(cache_folder().glob("*")):
        raise ValueError(f"{cache_folder()} cannot be written to. Set KEYAKI_CACHE_DIR to a folder that can.")
    return cache_folder()


def _warm_boosting(X: np.ndarray) -> None:
    for table in X, sparse.csr_array(X):
        model = GradientBoostingClassifier(2).fit(table, X[:, 0] > 0)
        model.predict_proba(table)
        model.predict_proba(table[:1])
    GradientBoostingRegressor(2).fit(X, np.append(X[1:, 0], 1e12))  # an outlier calls for wide units
