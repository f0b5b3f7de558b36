import signal
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import pairwise_kernels

import keyaki as ky
from keyaki._progress import watcher
from keyaki.svm import exact

pytestmark = pytest.mark.filterwarnings("error")

KERNELS = [
    {"kernel": "rbf"},
    {"kernel": "linear"},
    {"kernel": "poly", "coef0": 1.0},
    {"kernel": "sigmoid", "gamma": 0.01, "coef0": -0.5},
]


def table(n_rows, n_columns=5, n_classes=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    y = X[:, 0] + np.sin(2 * X[:, 1]) + 0.3 * rng.normal(size=n_rows)
    return X + 0.5, np.digitize(y, np.linspace(-2, 2, n_classes + 1)[1:-1]) if n_classes else y


def optimality_gap(model, X, target, low, high, epsilon=0.0):
    """By how much the conditions for an optimum are violated, from a kernel computed apart."""
    beta = np.zeros(len(target))
    beta[model.support_] = model.dual_coef_[0]
    options = {"gamma": model.gamma_, "coef0": model.coef0, "degree": model.degree}
    scores = pairwise_kernels(X, X[model.support_], model.kernel, filter_params=True, **options) @ model.dual_coef_[0]
    residual = target - scores - model.intercept_
    assert ((low <= beta) & (beta <= high)).all()
    assert abs(beta.sum()) < 1e-9 * np.abs(beta).sum()
    gains = (residual - np.where(beta < 0, -epsilon, epsilon))[beta < high]
    losses = (residual + np.where(beta > 0, -epsilon, epsilon))[beta > low]
    return max(gains.max(), -losses.min())


@pytest.mark.parametrize(
    ("n_columns", "options"),
    [
        *((5, kernel) for kernel in KERNELS),
        (5, {"kernel": "sigmoid", "gamma": 1.0}),  # not convex
        (5, {"C": 300.0}),
        (5, {"tol": 1e-8}),
        (5, {"shrinking": False}),
        (5, {"cache_size": 0.01}),
        (80, {}),
        (80, {"cache_size": 3, "C": 10.0}),  # rows are cached, but not all fit
    ],
)
def test_solutions_are_optimal(n_columns, options):
    options, weight = {"C": 1.0, "tol": 1e-3} | options, np.random.default_rng(1).uniform(0.5, 2, 1300)
    X, y = table(1300, n_columns, 0)
    signs, limits = np.where(y > 0, 1.0, -1.0), options["C"] * weight
    model = ky.SVC(standardize=False, **options).fit(X, signs, weight)
    assert optimality_gap(model, X, signs, np.minimum(signs * limits, 0), np.maximum(signs * limits, 0)) < model.tol
    model = ky.SVR(standardize=False, epsilon=0.2, **options).fit(X, y, weight)
    assert optimality_gap(model, X, y, -limits, limits, 0.2) < model.tol


@pytest.mark.parametrize("options", KERNELS)
@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_results_are_scikit_learns(options, n_classes):
    (X, y), queries = table(200, n_classes=n_classes), table(70, seed=1)[0]
    options = options | {"tol": 1e-7} | ({"class_weight": "balanced"} if n_classes else {})
    ours = (ky.SVC if n_classes else ky.SVR)(standardize=False, **options).fit(X, y)
    theirs = (svm.SVC if n_classes else svm.SVR)(**options).fit(X, y)
    assert_array_equal(ours.support_, theirs.support_ if n_classes else np.sort(theirs.support_))
    assert_array_equal(ours.n_support_, theirs.n_support_)
    assert_array_equal(ours.support_vectors_, theirs.support_vectors_)
    assert_allclose(ours.predict(queries), theirs.predict(queries), atol=2e-4)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=2e-4)
    assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=2e-3)
    if options["kernel"] == "linear":
        assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
    for shape in ["ovr", "ovo"] if n_classes else []:
        ours.decision_function_shape = theirs.decision_function_shape = shape
        assert_allclose(ours.decision_function(queries), theirs.decision_function(queries), atol=2e-4)


@pytest.mark.parametrize("options", KERNELS)
def test_sparse_tables_give_the_dense_model(options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 40)) * (rng.random((700, 40)) < np.linspace(0.3, 0, 40))
    y = X[:, ::3].sum(axis=1)
    dense, spread = (ky.SVR(standardize=False, tol=1e-7, **options).fit(each, y) for each in (X, sparse.csr_array(X)))
    assert_allclose(spread.predict(sparse.csc_array(X)), dense.predict(X), atol=1e-5)
    assert_array_equal(spread.support_vectors_.toarray(), X[spread.support_])


def test_worked_example_of_two_clouds():
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal([2, 2], 0.6, (20, 2)), rng.normal([-2, -2], 0.6, (20, 2))])
    model = ky.SVC(kernel="linear", C=2.5, standardize=False).fit(X, np.repeat([1, -1], 20))
    assert model.margin_width_ == pytest.approx(3.20, abs=0.005)
    assert len(model.support_) == 3
    assert_allclose([*model.coef_[0], *model.intercept_], [0.339, 0.525, -0.186], atol=1e-3)


def test_worked_example_of_the_clean_disc():
    X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    radii = (X**2).sum(axis=1)
    for columns, accuracy in (X, 0.625), (np.column_stack([X, radii]), 0.995):
        model = ky.SVC(kernel="linear", C=0.5, standardize=False).fit(columns, radii < 0.5)
        assert model.score(columns, radii < 0.5) == accuracy


def test_worked_example_of_the_square_kernel():
    model = ky.SVC(kernel="poly", degree=2, gamma=1, standardize=False).fit([[0, 0], [1, 2]], [0, 1])
    assert (model.decision_function([[3, 1]]) - model.intercept_) / model.dual_coef_[0, 1] == pytest.approx(25)


def test_attributes_are_in_the_tables_own_units():
    X, y = table(200, 3, 0)
    X = X * [1e-3, 1e6, 40] + [5, 1e8, 0]
    model = ky.SVR(kernel="linear").fit(X, y)
    assert_allclose(X @ model.coef_[0] + model.intercept_, model.predict(X), atol=1e-8)
    assert_allclose(model.support_vectors_, X[model.support_])
    assert not hasattr(ky.SVR().fit(X, y), "coef_")


@pytest.mark.parametrize("unit", [1e-100, 1e-12, 1e6, 1e100])
def test_default_regression_suits_any_target(unit):
    X, y = table(600, n_classes=0)
    expected = ky.SVR().fit(X, y).predict(X)
    assert_allclose(ky.SVR().fit(X, (y + 1000) * unit).predict(X) / unit - 1000, expected, atol=5e-3)


def test_a_constant_target_needs_no_support_vectors(tmp_path):
    X, _ = table(20)
    for kernel in "rbf", "linear":
        ky.SVR(kernel=kernel).fit(sparse.csr_array(X * (X > 2)), np.full(20, 3.0)).save(tmp_path / "model")
        assert_allclose(ky.load(tmp_path / "model").predict(X), 3)


def test_far_rows_keep_their_digits():
    X, y = table(300)
    X[::2] += 1e4  # two clusters, each far from the centre of the other, by the kernel's width
    ours = ky.SVC(gamma=0.5, standardize=False).fit(X, y)
    assert_allclose(ours.decision_function(X), svm.SVC(gamma=0.5).fit(X, y).decision_function(X), atol=3e-3)
    X, y = table(300)
    assert_allclose((model := ky.SVC().fit(X, y)).decision_function(np.full((1, 5), 1e100)), model.intercept_)
    assert np.isfinite(ky.SVC(kernel="poly").fit(X, y).decision_function(np.full((1, 5), 1e30))).all()


@pytest.mark.parametrize(("n_columns", "n_classes"), [(5, 2), (70, 2), (40, 3)])
def test_threads_and_batches_change_nothing(n_columns, n_classes):
    X, y = table(3000, n_columns, n_classes)
    one, three = (ky.SVC(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert_array_equal(one.decision_function(X), three.decision_function(X))
    assert_array_equal(one.decision_function(X[77:78]), three.decision_function(X)[77:78])


def test_the_cache_size_is_kept():
    X, y = table(3000, 70)
    ky.SVC().fit(X[:600], y[:600])
    tracemalloc.start()
    ky.SVC(cache_size=16).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 16 * 2**20 < peak < 16 * 2**20 + 3 * X.nbytes


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_probabilities_are_calibrated(class_weight):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2))
    truth = expit(3 * X[:, 0] - 2)
    model = ky.SVC(kernel="linear", probability=True, class_weight=class_weight).fit(X, rng.random(3000) < truth)
    assert np.abs(model.predict_proba(X)[:, 1] - truth).mean() < 0.02


def test_probabilities_of_many_classes_come_only_on_request():
    (X, y), (queries, labels) = table(500, n_classes=4), table(500, n_classes=4, seed=1)
    plain, model = (ky.SVC(probability=probability).fit(X, y) for probability in (False, True))
    assert not hasattr(plain, "predict_proba")
    assert not hasattr(plain.set_params(probability=True), "predict_proba")
    assert_array_equal(plain.predict(queries), model.predict(queries))
    theirs = CalibratedClassifierCV(svm.SVC(), ensemble=False).fit(X, y)
    assert log_loss(labels, model.predict_proba(queries)) < log_loss(labels, theirs.predict_proba(queries))


def test_a_category_of_many_levels_is_learned():
    shop = np.random.default_rng(0).integers(400, size=4000)
    frame = pd.DataFrame({"shop": [f"店{number}" for number in shop]})
    assert ky.SVC().fit(frame, shop % 2).score(frame, shop % 2) == 1


@pytest.mark.parametrize("options", [KERNELS[0], KERNELS[2]])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_with_every_row_a_landmark_the_machine_is_exact(options, n_classes):
    (X, y), kind = table(150, n_classes=n_classes), ky.SVC if n_classes else ky.SVR
    weight = np.arange(150) % 3
    models = [kind(n_landmarks=n, tol=1e-7, **options).fit(X, y, weight) for n in (None, 500)]
    assert_allclose(*(getattr(model, "decision_function", model.predict)(X) for model in models), atol=0.01)


def test_a_few_landmarks_come_close_and_repeat():
    (X, y), test = table(6000), table(3000, seed=1)
    one, two = (ky.SVC(n_landmarks=400, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2))
    assert len(one.support_) == 400
    assert one.score(*test) > ky.SVC().fit(X, y).score(*test) - 0.01
    assert_array_equal(one.decision_function(X), two.decision_function(X))


def test_a_long_fit_says_so_before_it_starts():
    X, y = table(1_500_000, 2)
    with pytest.raises(UserWarning, match=r"1,500,000 rows may take .* n_landmarks.* Nyström"):
        ky.SVC(n_jobs=1).fit(X, y)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_ctrl_c_stops_every_thread_and_keeps_the_old_model(n_classes, monkeypatch):
    monkeypatch.setattr(exact, "_CYCLES_FOR_A_THREAD", 0)
    X, y = table(3000, n_classes=n_classes)
    model = ky.SVC(n_jobs=2).fit(X[:50], y[:50])
    before, threads, rounds = model.predict(X), set(threading.enumerate()), iter(range(10**9))
    token = watcher.set(lambda *_: next(rounds) == 3 and signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        model.set_params(C=1e9, gamma=0.01).fit(X, y)
    watcher.reset(token)
    for thread in set(threading.enumerate()) - threads:
        thread.join(60)
        assert not thread.is_alive()
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize(("options", "cause"), [({"max_iter": 7}, "max_iter"), ({"tol": 1e-30}, "rounding")])
def test_stopping_short_is_reported(options, cause):
    with pytest.warns(ConvergenceWarning, match=cause):
        ky.SVC(**options).fit(*table(100))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"C": 0}, "C must be"),
        ({"kernel": "precomputed"}, "kernel must be"),
        ({"gamma": "wide"}, "gamma must be"),
        ({"class_weight": {0: -1}}, "class_weight must be"),
        ({"gamma": -1}, "gamma must be"),
        ({"kernel": "poly", "degree": 100, "gamma": 1e9}, "too large"),
        ({"kernel": "linear", "n_landmarks": 5}, "LinearSVC"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        ky.SVC(**parameters).fit(*table(20))
