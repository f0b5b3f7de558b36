"""Neighbours and kernel machines as estimators: scikit-learn's checks, awkward tables, files and the guide."""

import multiprocessing
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import keyaki as ky
from keyaki.store.container import read_parts, write_parts

ROOT = Path(__file__).parents[1]
PENGUINS = ROOT / "examples" / "penguins.csv"
CLASSIFIERS = [ky.KNeighborsClassifier(), ky.SVC()]
REGRESSORS = [ky.KNeighborsRegressor(), ky.SVR()]

each_classifier = pytest.mark.parametrize("model", CLASSIFIERS, ids=str)
each_regressor = pytest.mark.parametrize("model", REGRESSORS, ids=str)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@parametrize_with_checks([ky.KNeighborsClassifier(), ky.KNeighborsRegressor(), ky.SVC(tol=1e-10), ky.SVR(tol=1e-10)])
def test_estimator_check(estimator, check):
    check(estimator)


@each_classifier
def test_a_category_is_known_by_its_value(model, rng):
    colours = rng.choice(["red", "green", "blue"], 90)
    model = clone(model).fit(pd.DataFrame({"colour": pd.Categorical(colours)}), colours)
    later = pd.DataFrame({"colour": pd.Categorical(["red", "blue"], ["red", "blue"])})
    assert model.predict(later).tolist() == ["red", "blue"]


@each_classifier
def test_an_unseen_level_and_odd_labels(model, rng):
    frame = pd.DataFrame({"x": np.repeat([0.0, 1, 2], 40), "note": rng.choice(["a", "b"], 120)})
    labels = np.repeat([-3, 7, 40], 40)
    assert_array_equal(clone(model).fit(frame, labels).predict(frame.assign(note="new")), labels)


@each_classifier
@pytest.mark.parametrize(
    "column",
    [["a", "b"] * 15 + [None] * 30, [2e-9] * 30 + [5e-9] * 30, 1_750_000_000 + np.r_[:15, :15, 45:60, 45:60]],
    ids=["missing", "tiny", "epoch"],
)
def test_one_awkward_column_decides(model, column):
    frame, labels = pd.DataFrame({"x": column}), np.arange(60) >= 30
    assert_array_equal(clone(model).fit(frame, labels).predict(frame), labels)


@each_regressor
def test_names_and_order_of_columns(model, rng):
    X, y = rng.normal(size=(80, 4)), rng.normal(size=80)
    frame = pd.DataFrame(X, columns=['面積 [m²], "<x>"', "{a}", "a b", "a_b"])
    fitted = clone(model).fit(frame, y)
    assert_array_equal(fitted.predict(frame.iloc[:, ::-1]), clone(model).fit(X, y).predict(X))
    with pytest.raises(ValueError, match="lacks 'a b'"):
        fitted.predict(frame.rename(columns={"a b": "c"}))


@each_regressor
def test_nullable_columns(model, rng):
    counts = pd.Series(np.tile([0, 10, 20, None], 50), dtype="Int64")
    frame = pd.DataFrame({"count": counts, "flag": pd.array(rng.choice([True, False, None], 200), "boolean")})
    assert clone(model).fit(frame, counts.fillna(10)).score(frame, counts.fillna(10)) > 0.97


@each_regressor
@pytest.mark.parametrize("form", [np.array, pd.Series, list])
def test_a_missing_target_is_refused(model, form):
    with pytest.raises(ValueError, match="missing"):
        clone(model).fit(np.eye(6), form([1, 2, 3, 4, 5, np.nan]))


@each_regressor
def test_storage_and_scale_do_not_matter(model, rng):
    X = rng.normal(size=(120, 4)) * (rng.random((120, 4)) < 0.3)
    y = X.sum(axis=1)
    y.flags.writeable = False
    fitted = clone(model).fit(X, y)
    expected = fitted.predict(X)
    with_zeros = sparse.csr_array(X + 1e9)
    with_zeros.data[:] = X.ravel()
    for table in sparse.csr_array(X), sparse.csc_matrix(X), with_zeros:
        assert_array_equal(fitted.predict(table), expected)
    for table in np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2], X[::-1].copy()[::-1], X.copy():
        table.flags.writeable = False
        assert_array_equal(clone(model).fit(table, y).predict(table), expected)
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(X), expected)
    assert_allclose(clone(model).fit(X, y * 1e-12).predict(X) * 1e12, expected, atol=5e-3)
    assert fitted.predict(X[:0]).shape == (0,)


@pytest.mark.parametrize("standardize", [True, False])
def test_weights_act_as_repeats(standardize, rng):
    X, weight = rng.normal(size=(150, 3)), rng.integers(4, size=150)
    y = np.sin(X.sum(axis=1))
    X[weight == 0], y[weight == 0] = 1e30, -1e30
    weighted = ky.SVR(standardize=standardize).fit(X, y, weight)
    repeated = ky.SVR(standardize=standardize).fit(X.repeat(weight, axis=0), y.repeat(weight))
    assert_allclose(weighted.predict(X[weight > 0]), repeated.predict(X[weight > 0]), atol=0.01)


@pytest.mark.parametrize(
    "options", [{}, {"probability": True}, {"class_weight": "balanced"}, {"kernel": "linear"}, {"n_landmarks": 20}]
)
def test_a_class_without_weight_is_kept_and_never_predicted(options, rng):
    labels = np.repeat([0, 1, 2], 30)
    X = rng.normal(labels[:, None] * 9, size=(90, 2))
    model = ky.SVC(**options).fit(X, labels, labels > 0)
    assert model.classes_.tolist() == [0, 1, 2]
    assert_array_equal(model.predict(X[30:]), labels[30:])
    assert 0 not in model.predict(X)


def fit_and_predict(n_jobs, n_columns):
    X = np.random.default_rng(0).normal(size=(12_000, n_columns))
    return ky.KNeighborsRegressor(n_jobs=n_jobs).fit(X, X[:, 0]).predict(X[:3000] + 0.1)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("n_columns", [3, 20])
def test_threads_and_forks_change_nothing(n_columns):
    expected = fit_and_predict(1, n_columns)
    for n_jobs in 2, 3:
        assert_array_equal(fit_and_predict(n_jobs, n_columns), expected)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(fit_and_predict, (2, n_columns)).get(120), expected)


SAVED = {
    "knn-classifier": ky.KNeighborsClassifier(weights="distance", metric="cosine"),
    "knn-regressor": ky.KNeighborsRegressor(3, p=1),
    "svc": ky.SVC(probability=True, class_weight={"Adelie": 2}),
    "svc-linear": ky.SVC(kernel="linear"),
    "svc-nystrom": ky.SVC(n_landmarks=20, probability=True),
    "svr": ky.SVR(kernel="poly", coef0=1),
}


def penguins():
    """With a column of many levels, so that the rows have a sparse part."""
    frame = pd.read_csv(PENGUINS).dropna(subset="body_mass_g")
    return frame.assign(nest=[f"n{row % 50}" for row in range(len(frame))])


def fit_on_penguins(model):
    frame = penguins()[::3]
    target = "species" if hasattr(model, "predict_proba") or isinstance(model, ky.SVC) else "body_mass_g"
    return clone(model).fit(frame.drop(columns=target), frame[target])


def outputs(model):
    method = next(name for name in ("predict_proba", "decision_function", "predict") if hasattr(model, name))
    return getattr(model, method)(penguins()[1::20])


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_model_comes_back_whole(name, tmp_path):
    model = fit_on_penguins(SAVED[name])
    model.save(tmp_path / "model")
    loaded = ky.load(tmp_path / "model")
    assert_array_equal(outputs(loaded), outputs(model))
    assert loaded.get_params() == model.get_params()
    attributes = [each for each in dir(model) if re.fullmatch("[^_].*_", each) and hasattr(model, each)]
    for attribute in attributes:
        ours, theirs = getattr(loaded, attribute), getattr(model, attribute)
        assert_array_equal(*((ours.toarray(), theirs.toarray()) if sparse.issparse(ours) else (ours, theirs)))


@pytest.mark.parametrize("name", SAVED)
def test_released_files_still_open(name):
    fixture = ROOT / "tests" / "fixtures" / name
    expected = np.loadtxt(fixture.with_suffix(".txt"))
    assert_allclose(outputs(ky.load(fixture.with_suffix(".keyaki"))), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "path", "spoil"),
    [
        ("knn-classifier", ["targets"], lambda targets: targets + 1),
        ("knn-classifier", ["is_dense"], np.invert),
        ("knn-regressor", ["rows", "columns"], lambda columns: columns + 10**6),
        ("knn-regressor", ["rows", "starts"], np.flip),
        ("knn-regressor", ["rows", "dense"], lambda dense: dense * np.nan),
        ("svc", ["machine", "groups"], lambda groups: groups[1:]),
        ("svc", ["machine", "groups", 0, "outputs"], lambda places: places + 5),
        ("svr", ["machine", "kernel", "degree"], lambda _: 10**12),
    ],
)
def test_parts_that_do_not_fit_are_refused(name, path, spoil, tmp_path):
    parts = holder = read_parts(ROOT / "tests" / "fixtures" / f"{name}.keyaki")
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = spoil(holder[path[-1]])
    write_parts(tmp_path / "model", parts)
    with pytest.raises(ky.ModelFileError, match="damaged"):
        ky.load(tmp_path / "model")


@pytest.mark.parametrize("method", ["knn", "svm"])
def test_the_command_offers_them(method, tmp_path):
    command = [sys.executable, "-m", "keyaki", "fit", PENGUINS, "--target", "species", "--model", method]
    subprocess.run(command, check=True, cwd=tmp_path, capture_output=True)
    frame = ky.read_table(PENGUINS)
    assert ky.load(tmp_path / "model.keyaki").score(frame, frame["species"]) > 0.97
