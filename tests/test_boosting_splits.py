"""Boosted trees against a booster that tries every split in NumPy."""

from itertools import product

import numpy as np
import pytest
from helpers import plain, plain_classifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

from keyaki.trees import workspace


def every_split(X, categories):
    """Which rows go right, for every possible split."""
    for j, column in enumerate(X.T):
        if j in categories:
            levels, codes = np.unique(column, return_inverse=True)
            yield from (np.array(sides)[codes] for sides in product([False, True], repeat=len(levels)))
        else:
            for value in np.unique(column):
                yield column > value
                yield (column > value) | np.isnan(column)


def naive_tree(X, g, h, categories, l2, min_rows, max_leaves, max_depth):
    """Each row's Newton step from a tree grown best first."""

    def score(rows):
        return g[rows].sum() ** 2 / (h[rows].sum() + l2)

    def best_split(rows, depth):
        pairs = [(rows[~right], rows[right]) for right in every_split(X[rows], categories) if depth < max_depth]
        options = [(score(a) + score(b) - score(rows), a, b) for a, b in pairs if min(len(a), len(b)) >= min_rows]
        return (*max(options, key=lambda option: option[0], default=(0, None, None)), rows, depth)

    leaves = [best_split(np.arange(len(X)), 0)]
    while len(leaves) < max_leaves:
        leaves.sort(key=lambda leaf: leaf[0])
        if leaves[-1][0] <= 1e-9:
            break
        _, left, right, _, depth = leaves.pop()
        leaves += [best_split(left, depth + 1), best_split(right, depth + 1)]
    steps = np.empty(len(X))
    for *_, rows, _ in leaves:
        steps[rows] = -g[rows].sum() / (h[rows].sum() + l2)
    return steps


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_trees_are_those_of_trying_every_split(seed, n_classes):
    rng, n = np.random.default_rng(seed), 120
    X = np.column_stack([rng.normal(size=(n, 2)), rng.integers(9, size=n), rng.integers(5, size=n)])
    signal = X[:, 0] + np.sin(3 * X[:, 3]) + rng.normal(size=n)
    X[:, 1:][rng.random((n, 3)) < 0.15] = np.nan
    signal += 1.0 * np.isnan(X[:, 1]) - np.isnan(X[:, 2])
    weight, y = rng.uniform(0.2, 3, n), signal.argsort().argsort() * n_classes // n if n_classes else signal
    l2, min_rows, max_leaves, max_depth = [(0.0, 1, 5, 9), (2.0, 1, 8, 3), (0.0, 9, 99, 3)][seed % 3]
    categories = [3] if min_rows == 1 else []  # the best run of levels is the best subset only if any size will do
    model = (plain_classifier if n_classes else plain)(n_estimators=2, l2_regularization=l2, min_samples_leaf=min_rows)
    model.set_params(max_leaf_nodes=max_leaves, max_depth=max_depth, categorical_features=categories).fit(X, y, weight)

    targets = np.eye(n_classes)[y].T[n_classes == 2 :] if n_classes else y[None]
    start = (targets @ weight / weight.sum())[:, None] + np.zeros(n)
    raw = {0: lambda: start, 2: lambda: np.log(start / (1 - start)), 3: lambda: np.log(start)}[n_classes]()
    for _ in range(2):
        p = {0: raw, 2: expit(raw), 3: softmax(raw, axis=0)}[n_classes]
        derivatives = zip((p - targets) * weight, (p * (1 - p) if n_classes else np.ones_like(p)) * weight, strict=True)
        raw = raw + 0.1 * np.array(
            [naive_tree(X, g, h, categories, l2, min_rows, max_leaves, max_depth) for g, h in derivatives]
        )
    assert_allclose(model.decision_function(X) if n_classes else model.predict(X), raw.T.squeeze(), atol=2e-5)


def test_a_split_of_many_levels_is_the_best_run_by_mean():
    rng = np.random.default_rng(0)
    levels = rng.integers(255, size=5000)
    y = rng.normal(size=255)[levels] + rng.normal(size=5000)
    means = (np.bincount(levels, y) / np.bincount(levels))[levels]
    model = plain(n_estimators=1, max_depth=1, learning_rate=1, categorical_features=[0]).fit(levels[:, None], y)
    expected = y.mean() + naive_tree(means[:, None], y.mean() - y, np.ones(5000), (), 0, 1, 2, 1)
    assert_allclose(model.predict(levels[:, None]), expected, atol=1e-4)


def test_unseen_missing_values_and_levels_go_to_the_heavier_side():
    x = np.arange(100.0)[:, None]
    for heavy_is_high, categorical in product([False, True], [None, [0]]):
        y = 1.0 * (x[:, 0] > 20 if heavy_is_high else x[:, 0] < 80)
        model = plain(n_estimators=1, learning_rate=1, categorical_features=categorical).fit(x, y)
        assert_allclose(model.predict([[np.nan], [500 if categorical else np.nan]]), 1, atol=1e-4)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_running_out_of_histogram_memory_changes_nothing(monkeypatch, n_jobs):
    X = np.random.default_rng(0).normal(size=(60_000, 4))
    model = plain(n_estimators=3, max_leaf_nodes=40, n_jobs=n_jobs)
    expected = model.fit(X, np.sin(X).sum(axis=1)).predict(X)
    monkeypatch.setattr(workspace, "_HISTOGRAM_BYTES", 1)
    assert_array_equal(model.fit(X, np.sin(X).sum(axis=1)).predict(X), expected)
