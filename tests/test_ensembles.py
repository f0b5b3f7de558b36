"""Forests, bagging and AdaBoost."""

import pickle

import numpy as np
import pytest
import sklearn.ensemble
import sklearn.tree
from helpers import mixed_frame
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB

import keyaki as ky


def wave(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 6)).astype(np.float32)
    return X, np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=n_rows)


def test_a_forest_beats_one_tree_on_a_noisy_disc():
    rng = np.random.default_rng(0)

    def disc(n_rows):
        X = rng.uniform(-1, 1, (n_rows, 2))
        return X, ((X**2).sum(axis=1) < 0.5) ^ (rng.random(n_rows) < 0.15)

    train, test = disc(300), disc(2000)
    trees = [ky.DecisionTreeClassifier(max_depth=depth).fit(*train) for depth in (1, 3, 5, 20)]
    assert_allclose([tree.score(*train) for tree in trees], [0.593, 0.770, 0.853, 1], atol=5e-4)
    assert_allclose([tree.score(*test) for tree in trees], [0.520, 0.707, 0.745, 0.701], atol=0.0065)
    for n_trees, expected in (1, 0.694), (10, 0.761), (100, 0.773):
        forests = [ky.RandomForestClassifier(n_trees, max_depth=20, max_features=1, random_state=i) for i in range(10)]
        assert np.mean([forest.fit(*train).score(*test) for forest in forests]) == pytest.approx(expected, abs=0.012)


@pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees", "Bagging", "AdaBoost"])
def test_errors_are_as_low_as_scikit_learns(family):
    (X, y), (new, truth) = wave(1500), wave(3000, 1)
    ours, theirs = (
        getattr(module, f"{family}Regressor")(n_estimators=30, random_state=0).fit(X, y).predict(new)
        for module in (ky, sklearn.ensemble)
    )
    assert np.std(ours - truth) < 1.03 * np.std(theirs - truth)


MODELS = [
    ky.RandomForestClassifier(8, oob_score=True),
    ky.RandomForestRegressor(8, oob_score=True),
    ky.ExtraTreesClassifier(8),
    ky.BaggingRegressor(max_features=0.7),
    ky.BaggingClassifier(ky.C45Classifier(max_depth=2), 3, max_features=3),
]


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_threads_and_saving_change_nothing(model, tmp_path):
    X, y = mixed_frame(1500)
    y, method = (np.digitize(y, [0, 2]), "predict_proba") if is_classifier(model) else (y, "predict")
    expected = getattr(model.set_params(n_jobs=1).fit(X, y), method)(X)
    model.set_params(n_jobs=3).fit(X, y).save(tmp_path / "model")
    loaded = ky.load(tmp_path / "model")
    assert_array_equal(getattr(loaded, method)(X), expected)
    assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    assert vars(loaded).keys() == vars(model).keys()


def test_a_forest_is_the_mean_of_its_trees():
    X, y = wave(300)
    forest = ky.RandomForestRegressor(5, max_samples=50).fit(X, y)
    assert_allclose(np.mean([tree.predict(X) for tree in forest.estimators_], axis=0), forest.predict(X))
    assert forest.estimators_[0].to_text(0).endswith("(50) …")
    assert_array_equal(forest.apply(X)[:, 2], forest.estimators_[2].apply(X))


@pytest.mark.parametrize("kind", [ky.RandomForestRegressor, ky.BaggingRegressor])
def test_out_of_bag_predictions_have_not_seen_their_row(kind):
    X, y = wave(1000)
    model = kind(n_estimators=40, oob_score=True).fit(X, y)
    assert model.oob_score_ == pytest.approx(model.score(*wave(3000, 1)), abs=0.02)
    noise = np.random.default_rng(2).normal(size=1000)
    assert abs(np.corrcoef(model.fit(X, noise).oob_prediction_, noise)[0, 1]) < 0.1


def test_quantiles_cover_their_share_and_follow_the_spread():
    rng = np.random.default_rng(0)
    X = rng.uniform(0.1, 1, (6000, 1))
    y = X[:, 0] * rng.normal(size=6000)
    forest = ky.RandomForestRegressor(200, min_samples_leaf=30).fit(X[:3000], y[:3000])
    quantiles = forest.predict_quantiles(X[3000:], [0.05, 0.5, 0.95])
    assert_allclose((y[3000:, None] <= quantiles).mean(axis=0), [0.05, 0.5, 0.95], atol=0.025)
    assert np.corrcoef(quantiles[:, 2] - quantiles[:, 0], X[3000:, 0])[0, 1] > 0.9


@pytest.mark.parametrize("kind", [ky.RandomForestRegressor, ky.ExtraTreesRegressor])
def test_a_rare_extreme_value_is_not_lost_to_bins(kind):
    X = np.random.default_rng(0).lognormal(size=(30_000, 2))
    y = 1.0 * (X[:, 0] >= np.sort(X[:, 0])[-12])
    assert kind(10).fit(X, y).predict([[X[:, 0].max(), 1], [np.sort(X[:, 0])[-40], 1]]) == pytest.approx(
        [1, 0], abs=0.11
    )


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample"])
def test_balanced_classes_get_even_odds(class_weight):
    forest = ky.RandomForestClassifier(50, class_weight=class_weight).fit(np.zeros((500, 1)), np.arange(500) < 50)
    assert forest.predict_proba([[0]])[0, 1] == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("name", ["RandomForestClassifier", "RandomForestRegressor"])
def test_a_forest_takes_a_quarter_of_scikit_learns_space(name, tmp_path):
    X, y = wave(5000)
    y = y > 0 if name.endswith("Classifier") else y
    ours, theirs = (getattr(module, name)(30, random_state=0).fit(X, y) for module in (ky, sklearn.ensemble))
    ours.save(tmp_path / "forest")
    assert max(len(pickle.dumps(ours)), (tmp_path / "forest").stat().st_size) < 0.25 * len(pickle.dumps(theirs))


def test_bagging_takes_others_estimators():
    X, y = wave(400)
    bag = ky.BaggingRegressor(LinearRegression(), 30, oob_score=True).fit(X, y)
    assert_allclose(bag.predict(X), LinearRegression().fit(X, y).predict(X), atol=0.1)
    assert bag.oob_score_ < bag.score(X, y)


def test_a_member_whose_bag_lacks_a_class_gives_it_no_votes():
    X, y = wave(200)
    labels = np.where(y > 0, "up", "down")
    labels[0] = "a"
    shares = ky.BaggingClassifier(GaussianNB(), 10).fit(X, labels).predict_proba(X[1:])
    assert_allclose(shares.sum(axis=1), 1, rtol=1e-6)
    assert np.mean((shares[:, 2] > 0.5) == (y[1:] > 0)) > 0.8


@pytest.mark.parametrize("member", [None, sklearn.tree.DecisionTreeClassifier(max_depth=1)])
@pytest.mark.parametrize(("edges", "rate"), [([0], 1.0), ([-1, 0, 1], 0.5)])
def test_adaboost_rounds_are_scikit_learns(member, edges, rate):
    X, y = wave(500)
    y, weight = np.digitize(y, edges), np.random.default_rng(1).uniform(0.5, 2, 500)
    ours, theirs = (
        module.AdaBoostClassifier(member, n_estimators=20, learning_rate=rate).fit(X, y, weight)
        for module in (ky, sklearn.ensemble)
    )
    assert_allclose(ours.estimator_weights_, theirs.estimator_weights_)
    assert_allclose(ours.estimator_errors_, theirs.estimator_errors_)
    assert_allclose(list(ours.staged_predict_proba(X)), list(theirs.staged_predict_proba(X)))
    assert_array_equal(ours.predict(X), theirs.predict(X))


def test_adaboost_regression_weighs_a_round_by_its_error_and_takes_the_median():
    X, y = wave(500)
    model = ky.AdaBoostRegressor(n_estimators=9).fit(X, y)
    each = np.array([member.predict(X) for member in model.estimators_])
    error = np.mean(np.abs(each[0] - y) / np.abs(each[0] - y).max())
    assert (model.estimator_errors_[0], model.estimator_weights_[0]) == pytest.approx((error, np.log(1 / error - 1)))
    median = np.quantile(each, 0.5, axis=0, method="inverted_cdf", weights=model.estimator_weights_)
    assert_array_equal(model.predict(X), median)
    assert_array_equal(list(model.staged_predict(X))[-1], median)


def test_adaboost_stays_finite_at_a_high_rate():
    X, y = wave(300)
    model = ky.AdaBoostClassifier(n_estimators=200, learning_rate=4).fit(X, np.digitize(y, [-1, 1]))
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
