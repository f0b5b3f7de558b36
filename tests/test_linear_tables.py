"""The linear models on awkward tables, their paths and cross-validation, their files and their guide."""

import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import mixed_frame
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GroupKFold, KFold, cross_val_score
from typer.testing import CliRunner

import keyaki as ky
from keyaki.catalog import METHODS
from keyaki.cli import app
from keyaki.store.container import read_parts, write_parts

pytestmark = pytest.mark.filterwarnings("error")

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
CLASSIFIERS = [ky.LogisticRegression(), ky.LogisticRegression(l1_ratio=1), ky.LinearSVC(), ky.LinearSVC(loss="hinge")]
REGRESSORS = [ky.LinearRegression(), ky.Ridge(1e-3), ky.Lasso(1e-4), ky.ElasticNet(1e-4), ky.LinearSVR()]

each_classifier = pytest.mark.parametrize("model", CLASSIFIERS, ids=str)
each_regressor = pytest.mark.parametrize("model", REGRESSORS, ids=str)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@each_classifier
def test_a_category_is_known_by_its_value(model, rng):
    colours = rng.choice(["red", "green", "blue"], 90)
    model.fit(pd.DataFrame({"colour": pd.Categorical(colours)}), colours)
    later = pd.DataFrame({"colour": pd.Categorical(["red", "blue"], ["red", "blue"])})
    assert model.predict(later).tolist() == ["red", "blue"]


@each_classifier
def test_an_unseen_level_and_odd_labels(model, rng):
    group, labels = np.repeat([0, 1, 2], 40), np.repeat([-3, 7, 40], 40)
    frame = pd.DataFrame({"x": group % 2, "z": group // 2, "note": rng.choice(["a", "b"], 120)})
    assert_array_equal(model.fit(frame, labels).predict(frame.assign(note="new")), labels)


@each_classifier
@pytest.mark.parametrize(
    "column",
    [
        ["a", "b"] * 15 + [None] * 30,
        [3.0] * 30 + [np.nan] * 30,
        [2e-9] * 30 + [5e-9] * 30,
        1_750_000_000 + np.r_[:15, :15, 45:60, 45:60],
    ],
    ids=["missing text", "missing number", "tiny", "epoch"],
)
def test_one_awkward_column_decides(model, column):
    frame, labels = pd.DataFrame({"x": column}), np.arange(60) >= 30
    assert_array_equal(model.fit(frame, labels).predict(frame), labels)


def test_rare_classes_get_their_probabilities():
    labels = np.r_[np.arange(2000) < 2, np.arange(2000) < 10]
    model = ky.LogisticRegression(1e-6).fit(np.repeat([[0], [1]], 2000, axis=0), labels)
    assert_allclose(model.predict_proba([[0], [1]])[:, 1], [0.001, 0.005], rtol=1e-3)


@each_classifier
def test_a_class_without_weight_is_kept_and_never_predicted(model, rng):
    labels = np.repeat([0, 1, 2], 30)
    X = rng.normal(labels[:, None] * 9, size=(90, 2))
    assert model.fit(X, labels, labels > 0).classes_.tolist() == [0, 1, 2]
    assert_array_equal(model.predict(X[30:]), labels[30:])
    assert 0 not in model.predict(np.vstack([X, X * 1e3, X * -1e3]))


@each_classifier
def test_separable_classes_on_wild_scales(model, rng):
    Z = rng.normal(size=(300, 3))
    X, labels = Z * [1e-3, 1e6, 40] + [5, 0, 2e4], Z.sum(axis=1) > 0
    assert model.fit(X, labels).score(X, labels) >= 0.95


@each_regressor
def test_names_and_order_of_columns(model, rng):
    X, y = rng.normal(size=(80, 4)), rng.normal(size=80)
    frame = pd.DataFrame(X, columns=['面積 [m²], "<x>"', "{a}", "a b", "a_b"])
    assert_array_equal(model.fit(frame, y).predict(frame.iloc[:, ::-1]), clone(model).fit(X, y).predict(X))
    with pytest.raises(ValueError, match="lacks 'a b'"):
        model.predict(frame.rename(columns={"a b": "c"}))


@each_regressor
def test_nullable_columns(model, rng):
    counts = pd.Series(np.tile([0, 10, 20, None], 50), dtype="Int64")
    frame = pd.DataFrame({"count": counts, "flag": pd.array(rng.choice([True, False, None], 200), "boolean")})
    assert_allclose(model.fit(frame, counts.fillna(10)).predict(frame), counts.fillna(10).to_numpy(float), atol=0.01)


@each_regressor
@pytest.mark.parametrize("form", [np.array, pd.Series, list])
def test_a_missing_target_is_refused(model, form):
    with pytest.raises(ValueError, match="missing"):
        model.fit(np.eye(6), form([1, 2, 3, 4, 5, np.nan]))


@pytest.mark.parametrize("model", [ky.LinearRegression(), ky.Ridge(), ky.LassoCV(), ky.LinearSVR()], ids=str)
def test_the_unit_of_the_target_does_not_matter(model, rng):
    X = rng.normal(size=(100, 3))
    y = X.sum(axis=1) + rng.normal(0, 0.1, 100)
    assert_allclose(model.fit(X, y * 1e-12).predict(X) * 1e12, model.fit(X, y).predict(X), atol=1e-3)


@each_regressor
@pytest.mark.parametrize("standardize", [True, False])
def test_weights_act_as_repeats(model, standardize, rng):
    X, weight = rng.normal(size=(150, 3)), rng.integers(4, size=150)
    y, model = np.sin(X.sum(axis=1)), clone(model).set_params(standardize=standardize)
    X[weight == 0], y[weight == 0] = 1e30, -1e30
    expected = model.fit(X.repeat(weight, axis=0), y.repeat(weight)).predict(X[weight > 0])
    assert_allclose(model.fit(X, y, weight).predict(X[weight > 0]), expected, atol=1e-3)


@each_regressor
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_shifted_copy_of_a_column_keeps_coefficients_small(model, dtype, rng):
    x = rng.normal(size=200)
    X = np.column_stack([x, x + 2000.1]).astype(dtype)
    model.fit(X, x + rng.normal(0, 0.1, 200))
    assert_allclose(model.predict(X + np.array([0, 0.001])), model.predict(X), atol=0.01)


@each_regressor
def test_storage_does_not_matter(model, rng):
    X, y = rng.normal(size=(120, 4)) * (rng.random((120, 4)) < 0.3), rng.normal(size=120)
    y.flags.writeable = False
    expected, with_zeros = model.fit(X, y).predict(X), sparse.csr_array(X + 1e9)
    with_zeros.data[:] = X.ravel()
    for table in sparse.csr_array(X), sparse.csc_matrix(X), with_zeros:
        assert_allclose(model.predict(table), expected, atol=1e-12)
        assert_allclose(clone(model).fit(table, y).predict(X), expected, atol=1e-3)
    for table in np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2], X[::-1].copy()[::-1], X.copy():
        table.flags.writeable = False
        assert_array_equal(clone(model).fit(table, y).predict(table), expected)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), expected)
    assert model.predict(X[:0]).shape == (0,)


@each_regressor
def test_one_training_row(model):
    assert_allclose(model.fit([[1.0, 2.0]], [7.0]).predict([[1, 2], [30, -4]]), 7)


def test_coefficients_are_in_the_users_units(rng):
    days, grams = rng.integers(9, size=50), rng.normal(5000, 900, 50)
    frame = pd.DataFrame({"day": np.datetime64("1970-01-11") + days, "grams": grams})
    model = ky.LinearRegression().fit(frame, 2 * days + 0.01 * grams)
    assert model.terms_.tolist() == ["day (days)", "grams"]
    assert_allclose([*model.coef_, model.intercept_], [2, 0.01, -20])


def test_a_column_of_many_levels_stays_sparse(rng):
    """Dense, it would take 48 GB."""
    shop, effects = rng.integers(30_000, size=200_000), rng.normal(size=30_000)
    frame = pd.DataFrame({"shop": pd.Categorical(shop), "x": rng.normal(size=len(shop))})
    assert ky.LinearRegression().fit(frame, effects[shop] + frame.x).score(frame, effects[shop] + frame.x) > 0.9999


@pytest.mark.parametrize("model", [ky.Ridge(), ky.Lasso(), ky.ElasticNet(), ky.LogisticRegression(l1_ratio=1)], ids=str)
def test_a_path_holds_the_separate_fits(model):
    frame, y = mixed_frame(400)
    frame, y = frame.drop(columns=["shop", "colour", "day"]), y > 1 if is_classifier(model) else y
    path = model.path(frame, y, alphas=6)
    assert not model.l1_ratio or (not path.coefs[0].any() and path.coefs[1].any())
    for alpha, coef, intercept in zip(*path[:3], strict=True):
        single = clone(model).set_params(alpha=alpha).fit(frame, y)
        assert_allclose(coef, single.coef_, atol=1e-3)
        assert_allclose(intercept, single.intercept_, atol=1e-3)


def test_cross_validation_equals_scikit_learns(rng):
    X = rng.normal(size=(90, 30))
    y, folds = X[:, :3].sum(axis=1) + rng.normal(size=90), KFold(3)
    ours = ky.LassoCV(20, cv=folds, standardize=False).fit(X, y)
    theirs = linear_model.LassoCV(alphas=ours.alphas_, cv=folds, tol=1e-12, max_iter=10**5).fit(X, y)
    assert_allclose(ours.cv_losses_, theirs.mse_path_, rtol=1e-5)
    assert_allclose([ours.alpha_, *ours.coef_], [theirs.alpha_, *theirs.coef_], atol=1e-7)

    groups, model = np.arange(90) // 9, ky.LogisticRegressionCV(5, cv=GroupKFold(3), standardize=False)
    single = ky.LogisticRegression(model.fit(X, y > 0, groups=groups).alpha_, standardize=False)
    losses = -cross_val_score(single, X, y > 0, groups=groups, cv=model.cv, scoring="neg_log_loss")
    assert_allclose(model.cv_losses_.mean(axis=1).min(), losses.mean(), rtol=1e-4)


SAVED = {
    "linear": ky.LinearRegression(),
    "ridge": ky.Ridge(),
    "ridge-cv": ky.RidgeCV(5),
    "lasso": ky.Lasso(0.01, positive=True),
    "lasso-cv": ky.LassoCV(5),
    "elastic-net": ky.ElasticNet(0.01),
    "elastic-net-cv": ky.ElasticNetCV(5, l1_ratio=[0.5, 1]),
    "logistic": ky.LogisticRegression(class_weight={0: 2}),
    "logistic-cv": ky.LogisticRegressionCV(5),
    "linear-svc": ky.LinearSVC(probability=True),
    "linear-svr": ky.LinearSVR(),
}


def fit_on_mixed(model):
    frame, y = mixed_frame(150)
    return clone(model).fit(frame.drop(columns="shop"), np.digitize(y, [0, 2]) if is_classifier(model) else y)


def outputs(model):
    return getattr(model, "predict_proba", model.predict)(mixed_frame(8, seed=1)[0])


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_model_comes_back_whole(name, tmp_path):
    model = fit_on_mixed(SAVED[name])
    model.save(tmp_path / "model")
    loaded = ky.load(tmp_path / "model")
    assert_array_equal(outputs(loaded), outputs(model))
    assert loaded.get_params() == model.get_params()
    for attribute in (each for each in dir(model) if re.fullmatch("[^_].*_", each)):
        assert_array_equal(getattr(loaded, attribute), getattr(model, attribute))
    assert not hasattr(model, "summary") or str(loaded.summary()) == str(model.summary())


@pytest.mark.parametrize("name", SAVED)
def test_released_files_still_open(name):
    model, saved = ky.load(FIXTURES / f"{name}.keyaki"), np.load(FIXTURES / "linear.npz")
    assert_allclose(outputs(model), saved[name], rtol=1e-10)
    assert "SV" in str(model) or "colour = 赤" in str(model.summary())


@pytest.mark.parametrize(
    ("path", "spoil"),
    [
        (["weights"], lambda weights: weights[:, 1:]),
        (["base"], lambda base: base * np.nan),
        (["terms", "numbers"], lambda numbers: numbers + 99),
        (["terms", "n_levels"], np.flip),
        (["statistics", "references"], lambda references: references + 99),
    ],
)
def test_parts_that_do_not_fit_are_refused(path, spoil, tmp_path):
    parts = holder = read_parts(FIXTURES / "linear.keyaki")
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = spoil(holder[path[-1]])
    write_parts(tmp_path / "model", parts)
    with pytest.raises(ky.ModelFileError, match="damaged"):
        ky.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("method", "target"),
    [(name, "body_mass_g") for name in METHODS if re.match("linear|ridge|lasso|elastic", name)]
    + [(name, "species") for name in METHODS if re.match("linear|logistic", name)],
)
def test_the_command_offers_them(method, target, tmp_path):
    penguins, output = ROOT / "examples" / "penguins.csv", tmp_path / "model"
    arguments = ["fit", penguins, "--target", target, "--model", method, "--output", output]
    assert CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code == 0
    frame = ky.read_table(penguins).drop_nulls(target)
    assert ky.load(output).score(frame, frame[target]) > 0.7
