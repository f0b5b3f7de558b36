"""Filling the compile cache ahead of time, by running every path once on a tiny table."""

from pathlib import Path

import numpy as np
from scipy import sparse

from keyaki._native.cache import cache_folder
from keyaki.boosting.estimators import GradientBoostingClassifier, GradientBoostingRanker, GradientBoostingRegressor
from keyaki.ensembles.forest_estimators import RandomForestClassifier
from keyaki.linear.logistic import LogisticRegression
from keyaki.neighbors.estimators import KNeighborsClassifier
from keyaki.quinlan.estimators import C45Classifier
from keyaki.selection.compare import compare
from keyaki.svm.estimators import SVC
from keyaki.svm.linear_estimators import LinearSVC


def warm_up() -> Path:
    """Returns the cache's folder."""
    X = np.random.default_rng(0).normal(size=(100, 4))
    for y in X[:, 0] > 0, X[:, 0]:  # first, as it compiles on every core, and notes that it need not do so again
        compare(X, y, refit=False)
    _warm_boosting(X)
    _warm_trees(X)
    _warm_linear(X)
    _warm_neighbors_and_kernels(X)
    if not any(cache_folder().glob("*")):
        raise ValueError(f"{cache_folder()} cannot be written to. Set KEYAKI_CACHE_DIR to a folder that can.")
    return cache_folder()


def _warm_boosting(X: np.ndarray) -> None:
    for table in X, sparse.csr_array(X):
        model = GradientBoostingClassifier(2).fit(table, X[:, 0] > 0)
        model.predict_proba(table)
        model.predict_proba(table[:1])
    GradientBoostingRegressor().fit(X, X[:, 0] * X[:, 1])
    GradientBoostingRegressor(2, loss="absolute_error", sampling="goss").fit(X, X[:, 0])
    GradientBoostingRegressor(2, ordered=True).fit(np.tile(X, (100, 1)), np.tile(X[:, 0], 100))
    GradientBoostingRanker(2).fit(X, X[:, 0] > 0, groups=np.arange(len(X)) % 10)
    GradientBoostingRegressor(2).fit(X, np.append(X[1:, 0], 1e12))  # an outlier calls for wide units


def _warm_trees(X: np.ndarray) -> None:
    for table in X, X.astype(np.float32):
        RandomForestClassifier(2).fit(table, X[:, 0] > 0).apply(table)
    tree = C45Classifier().fit(X, X[:, 0] > 0)
    tree.predict(X)
    tree.explain(X)
    tree.explain(X[:1])


def _warm_linear(X: np.ndarray) -> None:
    long, wide = np.tile(X, (300, 1)), sparse.random_array((300, 3000), density=0.01, format="csr", rng=0)
    for table in long, long.astype(np.float32), wide, wide.astype(np.float32), wide.toarray():
        labels = np.arange(table.shape[0]) % 5
        for model in LogisticRegression(), LinearSVC(), LinearSVC(loss="hinge"), LinearSVC(solver="pegasos", tol=0.1):
            model.fit(table, labels).predict(table)
        LogisticRegression(0.3, l1_ratio=1).fit(table, labels > 0).predict_proba(table)


def _warm_neighbors_and_kernels(X: np.ndarray) -> None:
    tall, wide = np.tile(X, (200, 1)), np.tile(X, 20)  # for a tree's upper levels, and the cache of kernel rows
    for table in tall, X.astype(np.float32), sparse.csr_array(X):
        KNeighborsClassifier().fit(table, np.arange(table.shape[0]) % 2).predict(table[:1])
    KNeighborsClassifier(metric="cosine").fit(X, X[:, 0] > 0)
    SVC(n_landmarks=50).fit(tall, tall[:, 0] > tall[:, 1] ** 2)
    many = np.tile(wide, (20, 4)) + np.arange(2000)[:, None] % 7
    SVC().fit(many, np.arange(2000) % 3 > 0)
    for tol in 1e-3, 1e-8:  # float32, then float64
        SVC(tol=tol).fit(wide, X[:, 0] > 0).predict(wide)
