"""Ordinary inputs that table libraries often get wrong, for every estimator made of trees."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import keyaki as ky

PLAIN = {"n_estimators": 100, "early_stopping": False, "min_samples_leaf": 1}
CLASSIFIERS = {"boosting": ky.GradientBoostingClassifier, "plain": partial(ky.GradientBoostingClassifier, **PLAIN)}
REGRESSORS = {"boosting": ky.GradientBoostingRegressor, "plain": partial(ky.GradientBoostingRegressor, **PLAIN)}
CLASSIFIERS |= {"id3": ky.ID3Classifier, "c45": ky.C45Classifier}
for name in "DecisionTree", "RandomForest", "ExtraTrees", "Bagging", "AdaBoost":
    CLASSIFIERS[name], REGRESSORS[name] = getattr(ky, f"{name}Classifier"), getattr(ky, f"{name}Regressor")


@pytest.fixture(params=CLASSIFIERS)
def classifier(request):
    return CLASSIFIERS[request.param]()


@pytest.fixture(params=REGRESSORS)
def regressor(request):
    return REGRESSORS[request.param]()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def easy(rng):
    X = rng.normal(size=(300, 3))
    return X, 2 * X[:, 0] + (X[:, 1] > 0)


def test_a_category_is_known_by_its_value(classifier):
    values = np.tile(["a", "b", "c"], 40)
    classifier.fit(pd.DataFrame({"x": pd.Categorical(values)}), values)
    for levels in ["c", "a", "b"], ["c", "b"]:
        assert list(classifier.predict(pd.DataFrame({"x": pd.Categorical(levels, levels)}))) == levels


def test_names_may_be_odd_and_in_any_order(regressor, easy):
    X, y = easy
    expected = regressor.fit(X, y).predict(X)
    frame = pd.DataFrame(X, columns=['面積 [m²] {"a", <b>}', "a b", "a_b"])
    assert_array_equal(regressor.fit(frame, y).predict(frame.iloc[:, [2, 0, 1]]), expected)
    with pytest.raises(ValueError, match="'a b'"):
        regressor.predict(frame.rename(columns={"a b": "z"}))


def test_nullable_columns(regressor, rng):
    numbers = pd.Series(np.tile([0, 1, 2, 3, 4, None], 60), dtype="Int64")
    frame = pd.DataFrame({"n": numbers, "flag": pd.Series(rng.choice([True, False, None], 360), dtype="boolean")})
    y = numbers.fillna(2)
    assert_allclose(regressor.fit(frame, y).predict(frame), y.to_numpy(float), atol=0.1)


def test_a_new_value_in_an_irrelevant_column(classifier, rng):
    frame = pd.DataFrame({"x": np.tile([-2.0, -1, 1, 2], 50), "note": rng.choice(["a", "b"], 200)})
    assert_array_equal(classifier.fit(frame, frame["x"] > 0).predict(frame.assign(note="new")), frame["x"] > 0)


def test_integer_labels(classifier):
    y = np.tile([-3, 7, 40], 40)
    assert_array_equal(classifier.fit(y[:, None], y).predict(y[:, None]), y)


@pytest.mark.parametrize("name", ["boosting", "plain", "DecisionTree", "RandomForest", "ExtraTrees"])
def test_small_probabilities(name):
    x, y = np.repeat([0, 1], 2000)[:, None], np.isin(np.arange(4000), [0, 1, *range(2000, 2010)])
    assert_allclose(CLASSIFIERS[name]().fit(x, y).predict_proba([[0], [1]])[:, 1], [0.001, 0.005], atol=4e-4)


@pytest.mark.parametrize("container", [np.array, pd.Series, list])
def test_a_missing_target_is_refused(regressor, easy, container):
    with pytest.raises(ValueError, match=r"missing \(NaN\)"):
        regressor.fit(easy[0], container([np.nan, *easy[1][1:]]))


@pytest.mark.parametrize("values", [["a", "b", None], [5.0, 5.0, np.nan]])
def test_being_missing_can_be_the_label(classifier, values):
    frame = pd.DataFrame({"x": values * 40})
    assert_array_equal(classifier.fit(frame, frame["x"].isna()).predict(frame), frame["x"].isna())


@pytest.mark.parametrize("x", [np.tile([2e-9, 5e-9], 60), 1_750_000_000 + np.tile(np.arange(60), 4)])
def test_close_values_are_told_apart(classifier, x):
    assert_array_equal(classifier.fit(x[:, None], x > x.mean()).predict(x[:, None]), x > x.mean())


def test_a_tiny_target(regressor, easy):
    X, y = easy
    score = regressor.fit(X, y).score(X, y)
    assert regressor.fit(X, y * 1e-12).score(X, y * 1e-12) > max(score - 0.02, 0.8)


@pytest.mark.parametrize("model", [REGRESSORS["plain"](learning_rate=0.5), ky.DecisionTreeRegressor()])
def test_one_huge_target(model):
    x, y = np.arange(201)[:, None], np.append(np.repeat([1, 2, 3, 4], 50), 1e9)
    assert_allclose(model.fit(x, y).predict(x[:200]), y[:200], atol=0.1)


@pytest.mark.parametrize("name", ["plain", "DecisionTree"])
def test_weights_are_repeated_rows(name, rng):
    X, weight = rng.normal(size=(600, 3)), rng.integers(4, size=600)
    y = X[:, 0] + rng.normal(size=600)
    X[weight == 0], y[weight == 0] = 1e6 * X[weight == 0], 1e12
    repeated = REGRESSORS[name]().fit(X.repeat(weight, axis=0), y.repeat(weight))
    assert_allclose(REGRESSORS[name]().fit(X, y, weight).predict(X), repeated.predict(X), atol=1e-9)


def test_a_class_of_weight_zero(classifier, rng):
    y = np.repeat([0, 1, 2], 60)
    X = 10 * y[:, None] + rng.normal(size=(180, 2))
    assert list(classifier.fit(X, y, 1.0 * (y > 0)).classes_) == [0, 1, 2]
    assert_array_equal(classifier.predict(X[60:]), y[60:])


def test_a_zero_is_not_missing(regressor, easy):
    X = np.where(abs(easy[0]) < 0.8, 0, easy[0])
    with_zeros = sparse.csr_array(np.ones_like(X))
    with_zeros.data = X.ravel()
    expected = regressor.fit(X, easy[1]).predict(X)
    for form in sparse.csr_matrix(X), sparse.csc_array(X), with_zeros:
        assert_array_equal(regressor.predict(form), expected)


def test_any_layout(regressor, easy):
    X, y = easy
    expected, original = regressor.fit(X, y).predict(X), X.copy()
    X.flags.writeable = y.flags.writeable = False
    for form in X, np.asfortranarray(X), X.repeat(2, axis=1)[:, ::2], X[::-1, ::-1].copy()[::-1, ::-1], X.astype(">f8"):
        assert_array_equal(regressor.fit(form, y).predict(form), expected)
        assert_array_equal(form, original)


def test_one_training_row(regressor, easy):
    assert_allclose(regressor.fit([[1, 2, 3]], [4.2]).predict(easy[0]), 4.2, rtol=1e-14)


def test_pickling(regressor, easy):
    expected = regressor.fit(*easy).predict(easy[0])
    assert_array_equal(pickle.loads(pickle.dumps(regressor)).predict(easy[0]), expected)
