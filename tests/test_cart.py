"""Single trees, against hand calculations, every subset, and scikit-learn."""

import itertools

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import keyaki as ky
from keyaki.table.features import DenseFeatures
from keyaki.table.ranks import rank_table


def table(criterion, n_rows, n_classes=2):
    """Random weights keep splits from tying, and float32 values suit scikit-learn."""
    rng = np.random.default_rng(n_rows)
    X = rng.normal(size=(n_rows, 4)).astype(np.float32).astype(float)
    X[:, 3] = np.round(2 * X[:, 3])
    y = X[:, 0] + X[:, 1] * X[:, 3] + rng.normal(size=n_rows)
    if not criterion.endswith("error"):
        y = np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes))
    return X, y, rng.uniform(0.5, 2, n_rows)


def both(criterion, **settings):
    name = "DecisionTreeRegressor" if criterion.endswith("error") else "DecisionTreeClassifier"
    return [getattr(module, name)(criterion=criterion, random_state=0, **settings) for module in (ky, sklearn.tree)]


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def test_ice_cream_is_split_at_23_degrees():
    X, sold = np.array([[12, 15, 18, 20, 22, 24, 26, 28, 30, 33]]).T, [0, 0, 0, 1, 0, 1, 1, 1, 1, 1]
    stump = ky.DecisionTreeClassifier(max_depth=1)
    assert_allclose(stump.fit(X, sold).predict_proba([[23], [np.nextafter(23, 24)]]), [[0.8, 0.2], [0, 1]])
    assert_allclose(stump.cost_complexity_pruning_path(X, sold).impurities, [0.16, 0.48])


CRITERIA = [("gini", 2), ("gini", 4), ("entropy", 2), ("entropy", 3), ("squared_error", 0)]
LIMITS = [
    {"max_depth": 3},
    {"min_samples_leaf": 12, "max_depth": 5},
    {"max_leaf_nodes": 12},
    {"min_weight_fraction_leaf": 0.03},
    {"min_impurity_decrease": 0.01, "min_samples_split": 0.1},
    {"ccp_alpha": 0.02, "min_samples_leaf": 8},
]


@pytest.mark.parametrize("limits", LIMITS, ids=str)
@pytest.mark.parametrize(("criterion", "n_classes"), CRITERIA)
def test_the_same_tree_as_scikit_learn(criterion, n_classes, limits):
    X, y, weight = table(criterion, 700, n_classes)
    ours, theirs = (model.fit(X, y, weight) for model in both(criterion, **limits))
    assert_allclose(outputs(ours, X), outputs(theirs, X), atol=1e-12)


@pytest.mark.parametrize("n_rows", [9, 40, 3000])
def test_the_same_thresholds_and_importances_as_scikit_learn(n_rows):
    X, y, weight = table("squared_error", n_rows)
    ours, theirs = (model.fit(X, y, weight) for model in both("squared_error", min_samples_leaf=n_rows // 20 + 4))
    new = table("squared_error", 500)[0]
    assert_allclose(ours.predict(new), theirs.predict(new))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-12)
    assert (ours.get_depth(), ours.get_n_leaves()) == (theirs.get_depth(), theirs.get_n_leaves())


def test_absolute_error_as_in_scikit_learn():
    X, y, weight = table("absolute_error", 300)
    ours, theirs = (model.fit(X, y, weight) for model in both("absolute_error", max_depth=3))
    assert_allclose(ours.predict(X), theirs.predict(X))


def test_missing_values_take_the_same_sides_as_in_scikit_learn():
    X, y, weight = table("squared_error", 600)
    X[(y > 1) & (np.arange(600) % 2 == 0), 2] = X[::7, 0] = np.nan
    ours, theirs = (model.fit(X, y, weight) for model in both("squared_error", max_depth=4))
    assert_allclose(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_the_pruning_path_is_scikit_learns(criterion):
    X, y, weight = table(criterion, 300)
    ours, theirs = (model.cost_complexity_pruning_path(X, y, weight) for model in both(criterion, min_samples_leaf=15))
    is_step = np.append(np.diff(theirs.ccp_alphas) > 1e-12, True)
    assert_allclose(ours.ccp_alphas, theirs.ccp_alphas[is_step], atol=1e-12)
    assert_allclose(ours.impurities, theirs.impurities[is_step])


def test_cross_validation_prunes_away_noise_and_keeps_signal():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 4))
    y = ((X[:, 0] > 0) & (X[:, 1] > 0)) ^ (rng.random(1500) < 0.1)
    assert ky.DecisionTreeClassifier(ccp_alpha="cv").fit(X, y).get_n_leaves() == 3


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_best_subset_of_levels_is_found(n_classes):
    rng = np.random.default_rng(1)
    levels = rng.integers(7, size=400)
    y = (rng.integers(n_classes, size=7)[levels] + (rng.random(400) < 0.4) * rng.integers(9, size=400)) % n_classes

    def impurity(is_left):
        return sum(len(side) - (np.bincount(side) ** 2).sum() / len(side) for side in (y[is_left], y[~is_left]))

    best = min(impurity(np.isin(levels, some)) for n in (1, 2, 3) for some in itertools.combinations(range(7), n))
    X = pd.DataFrame({"level": levels.astype(str)})
    assert impurity(ky.DecisionTreeClassifier(max_depth=1).fit(X, y).apply(X) == 0) == pytest.approx(best)


def test_class_weight_multiplies_the_weights():
    X, y, weight = table("gini", 300)
    weighted = ky.DecisionTreeClassifier(max_depth=4, class_weight={0: 1, 1: 3}).fit(X, y, weight)
    by_hand = ky.DecisionTreeClassifier(max_depth=4).fit(X, y, weight * (1 + 2 * y))
    assert_allclose(weighted.predict_proba(X), by_hand.predict_proba(X))


def test_a_sparse_table_gives_the_dense_tables_tree():
    X, y, weight = table("squared_error", 500)
    X[np.abs(X) < 1], X[::9, 1] = 0, np.nan
    trees = [ky.DecisionTreeRegressor().fit(form, y, weight) for form in (X, sparse.csr_array(X))]
    assert trees[0].to_text() == trees[1].to_text()


def test_ranks_tell_apart_values_that_differ_in_their_last_bit():
    rng = np.random.default_rng(0)
    values = np.concatenate([1 + np.arange(500) * 2.0**-52, [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 5e-324]])
    values = rng.permutation(np.concatenate([values, -values]))
    ranks = rank_table(DenseFeatures([values], len(values)), {}, np.ones(len(values)), 1)
    assert_array_equal(ranks.values[1:], np.unique(values[~np.isnan(values)]))
    assert_array_equal(ranks.values[ranks.by_column[0]], values)


def test_a_tree_thousands_of_levels_deep_fits_prints_saves_and_loads(tmp_path):
    X, y = np.arange(3000.0)[:, None], np.arange(3000) % 2
    ky.DecisionTreeClassifier().fit(X, y).save(tmp_path / "deep")
    tree = ky.load(tmp_path / "deep")
    assert tree.get_depth() == 2999
    assert_array_equal(tree.predict(X), y)
    assert len(tree.rules()) == 3000
    assert len(tree.to_text()) < 2_000_000
    assert tree.to_graphviz().count("->") == 2 * 2999
