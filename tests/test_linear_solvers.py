"""The linear solvers: their kernels against NumPy, and their solutions against optimality conditions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, softmax
from sklearn import linear_model, svm
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_info

import keyaki as ky
from keyaki._native.blas import one_blas_thread
from keyaki.linear import least_squares
from keyaki.linear.cholesky import Cholesky
from keyaki.linear.design import Design
from keyaki.svm import linear_solver

pytestmark = pytest.mark.filterwarnings("error")

SHAPES = {
    "tall": (400, 12, 1.0),
    "wide": (60, 300, 1.0),
    "square": (700, 400, 1.0),
    "sparse": (600, 40, 0.2),
    "large sparse": (3000, 6000, 0.004),
}


def table(shape, n_classes=0):
    """Correlated columns away from zero, a target and weights."""
    rng, (n_rows, n_columns, density) = np.random.default_rng(0), SHAPES.get(shape, shape)
    if density < 1:
        X = sparse.random_array((n_rows, n_columns), density=density, format="csr", rng=rng)
    else:
        X = rng.normal(size=(n_rows, n_columns)) + rng.normal(size=(n_rows, 1)) + rng.normal(size=n_columns)
    scores = X @ rng.normal(size=(n_columns, max(n_classes, 1)))
    scores = 2 * (scores - scores.mean(axis=0)) / scores.std() + rng.normal(size=scores.shape)
    return X, scores.argmax(axis=1) if n_classes else scores[:, 0] + 5, rng.integers(4, size=n_rows) * 0.5


def assert_optimal(X, model, slopes, l1, l2, positive=False, atol=1e-5):
    """`slopes` are the losses' derivatives by the scores, (n_rows, n_outputs)."""
    w = np.atleast_2d(model.coef_)
    gradient = (X.T @ slopes).T + l2 * w
    assert_allclose(slopes.sum(axis=0) * model.fit_intercept, 0, atol=atol)
    assert_allclose(gradient[w != 0], -l1 * np.sign(w[w != 0]), atol=atol)
    assert ((-gradient if positive else np.abs(gradient))[w == 0] <= l1 + atol).all()
    assert w.any()


@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("shape", [(1, 1), (5, 7), (97, 8), (200, 14), (33, 15), (130, 16), (9000, 70)])
def test_design_products(form, shape):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=shape) * (rng.random(shape) < 0.6)).astype(np.float32).astype(float)
    centre, scale = rng.normal(size=shape[1]) * (form is not sparse.csr_array), rng.uniform(1, 2, shape[1])
    design, Z = Design(form(X), centre, scale, True), np.column_stack([(X - centre) / scale, np.ones(len(X))])
    weight, y = rng.integers(3, size=len(X)) * 1.0, rng.normal(size=len(X))
    for n_outputs in 1, 3, 18:
        coefs, amounts = rng.normal(size=(n_outputs, Z.shape[1])), rng.normal(size=(n_outputs, len(X)))
        assert_allclose(design.times(coefs), coefs @ Z.T, atol=1e-9)
        assert_allclose(design.transposed(amounts), amounts @ Z, atol=1e-9)
    gram, wider, rows = (Z.T * weight) @ Z, np.column_stack([Z, y]), np.flatnonzero(weight > 1)
    assert_allclose(design.times_gram(coefs[:1], weight)[0], coefs[:1] @ gram, atol=1e-8)
    assert_allclose(design.squares(weight), gram.diagonal(), atol=1e-9)
    assert_allclose(design.gram(weight, target=y), (wider.T * weight) @ wider, atol=1e-8)
    assert_allclose(design.gram(weight[weight > 0], np.flatnonzero(weight)), gram, atol=1e-8)
    assert_allclose(design.take_rows(rows).block(), Z[rows, :-1])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("l1_ratio", "positive", "fit_intercept"),
    [(0, False, True), (1, False, True), (0.5, True, True), (1, False, False)],
)
def test_elastic_net_is_optimal(shape, l1_ratio, positive, fit_intercept):
    X, y, weight = table(shape)
    y = -y if shape == "tall" else y  # or no term would want a positive sign
    l1, l2 = 2.0 * l1_ratio, 2.0 * (1 - l1_ratio)
    model = ky.ElasticNet(2 / weight.sum(), l1_ratio=l1_ratio, positive=positive, fit_intercept=fit_intercept)
    model.set_params(standardize=False, tol=1e-8).fit(X, y, weight)
    assert_optimal(X, model, (weight * (model.predict(X) - y))[:, None], l1, l2, positive, atol=1e-4)
    assert not positive or model.coef_.min() == 0


@pytest.mark.parametrize("shape", [*SHAPES, (40_000, 60, 1.0)])
@pytest.mark.parametrize(("n_classes", "l1_ratio"), [(2, 0), (2, 1), (3, 0), (3, 0.8)])
def test_logistic_regression_is_optimal(shape, n_classes, l1_ratio):
    X, y, weight = table(shape, n_classes)
    model = ky.LogisticRegression(l1_ratio=l1_ratio, standardize=False, tol=1e-8).fit(X, y, weight)
    scores = X @ model.coef_.T + model.intercept_
    slopes = expit(scores) - y[:, None] if n_classes == 2 else softmax(scores, axis=1) - np.eye(n_classes)[y]
    assert_optimal(X, model, weight[:, None] * slopes, l1_ratio, 1 - l1_ratio, atol=1e-7 * len(y) + 1e-5)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_squared_hinge_is_optimal(shape, penalty):
    X, y, weight = table(shape, 2)
    model = ky.LinearSVC(penalty, intercept_scaling=None, standardize=False, tol=1e-14).fit(X, y, weight)
    signs = 2 * y - 1
    slopes = -2 * weight * signs * np.maximum(1 - signs * model.decision_function(X), 0)
    assert_optimal(X, model, slopes[:, None], penalty == "l1", penalty == "l2", atol=1e-3)


def hinge_objective(X, y, weight, model, epsilon=None):
    w = np.ravel(model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_)
    scores = X @ w + model.intercept_
    excess = 1 - (2 * y - 1) * scores if epsilon is None else np.abs(y - scores) - epsilon
    return w @ w / 2 + 0.3 * weight @ np.maximum(excess, 0)


@pytest.mark.parametrize("shape", ["tall", "wide", "sparse", (1500, 3000, 0.004), (5000, 4, 1.0)])
@pytest.mark.parametrize("epsilon", [None, 0.2])
def test_unsquared_losses_close_the_duality_gap(shape, epsilon):
    """LIBSVM's dual objective is a lower bound."""
    X, y, weight = table(shape, 2 * (epsilon is None))
    X, y, weight = X[weight > 0], y[weight > 0], weight[weight > 0]
    ours = ky.LinearSVC(loss="hinge") if epsilon is None else ky.LinearSVR(epsilon=epsilon)
    ours.set_params(C=0.3, intercept_scaling=None, standardize=False).fit(X, y, weight)
    dense, theirs = X.toarray() if sparse.issparse(X) else X, svm.SVC() if epsilon is None else svm.SVR(epsilon=epsilon)
    theirs.set_params(C=0.3, kernel="precomputed", tol=1e-6).fit(dense @ dense.T, y, weight)
    duals, rows = theirs.dual_coef_[0], theirs.support_
    gain = np.abs(duals).sum() if epsilon is None else duals @ y[rows] - epsilon * np.abs(duals).sum()
    bound = gain - np.sum((duals @ dense[rows]) ** 2) / 2
    assert bound <= hinge_objective(X, y, weight, ours, epsilon) <= bound * (1 + 2e-5)


@pytest.mark.parametrize("shape", ["tall", "sparse", (5000, 4, 1.0)])
@pytest.mark.parametrize("epsilon", [None, 0.2])
@pytest.mark.parametrize("options", [{"C": 0.01}, {"C": 50}, {"fit_intercept": False}, {"intercept_scaling": 2}])
def test_the_interior_point_method_agrees_with_the_others(shape, epsilon, options, monkeypatch):
    X, y, weight = table(shape, 2 * (epsilon is None))
    model = ky.LinearSVC(loss="hinge") if epsilon is None else ky.LinearSVR(epsilon=epsilon)
    model.set_params(tol=1e-9, **options)
    with monkeypatch.context() as patch:
        patch.delattr(linear_solver, "_method_of_multipliers")
        interior = model.fit(X, y, weight).coef_
    monkeypatch.setattr(linear_solver, "_MOST_CYCLES_OF_A_SMALL_GRAM", 0)
    assert_allclose(interior, model.fit(X, y, weight).coef_, atol=2e-3)


@pytest.mark.parametrize("side", [1, 5, 16, 37])
def test_cholesky_solves_and_gives_a_column_of_zeros_nothing(side):
    rng = np.random.default_rng(0)
    X, expected = rng.normal(size=(50, side + 1)) * np.geomspace(1e-6, 1e6, side + 1), np.zeros(side + 1)
    expected[1:], X[:, 0] = rng.normal(size=side) / X[0, 1:], 0
    assert_allclose(Cholesky(X.T @ X).solve(X.T @ X @ expected + np.eye(side + 1)[0]), expected, rtol=1e-7)


@pytest.mark.parametrize("shape", [(2101, 9, 1.0), (2101, 30, 0.2)])
@pytest.mark.parametrize("n_classes", [3, 10, 20])
def test_the_product_with_a_multinomial_hessian(shape, n_classes):
    (X, _, weight), rng = table(shape), np.random.default_rng(0)
    design = Design(X, np.zeros(shape[1]), np.full(shape[1], 2.0), True)
    Z, coefs = np.column_stack([design.block(), np.ones(shape[0])]), rng.normal(size=(n_classes, shape[1] + 1))
    shares, scores = softmax(rng.normal(size=(n_classes, shape[0])), axis=0), coefs @ Z.T
    expected = weight * shares * (scores - (shares * scores).sum(axis=0)) @ Z
    assert_allclose(design.times_coupled_gram(coefs, design.side_by_side(shares), weight), expected, atol=1e-9)


@pytest.mark.parametrize("n_known", [1, 16, 21, 40])
def test_a_gram_matrix_is_extended_from_its_known_part(n_known):
    X, _, weight = table((200, 40, 1.0))
    design = Design(X, X.mean(axis=0), X.std(axis=0), True)
    whole = design.gram(weight)
    assert_array_equal(design.gram(weight, known=whole[:n_known, :n_known]), whole)


@pytest.mark.parametrize("shape", ["tall", "sparse"])
@pytest.mark.parametrize("epsilon", [None, 0.2])
def test_pegasos_comes_near_the_optimum(shape, epsilon):
    X, y, weight = table(shape, 2 * (epsilon is None))
    model = ky.LinearSVC(loss="hinge") if epsilon is None else ky.LinearSVR(epsilon=epsilon)
    model.set_params(C=0.3, intercept_scaling=None, standardize=False)
    least = hinge_objective(X, y, weight, model.fit(X, y, weight), epsilon)
    assert hinge_objective(X, y, weight, model.set_params(solver="pegasos").fit(X, y, weight), epsilon) < 1.03 * least


TIGHT = {"tol": 1e-11, "max_iter": 10**5}


@pytest.mark.parametrize("shape", ["tall", "wide", "sparse"])
@pytest.mark.parametrize(
    ("name", "n_classes", "settings", "theirs"),
    [
        ("LinearRegression", 0, {}, {}),
        ("LinearRegression", 0, {"fit_intercept": False}, {}),
        ("Ridge", 0, {"alpha": 3.0}, {}),
        ("Lasso", 0, {"alpha": 0.03}, TIGHT),
        ("ElasticNet", 0, {"alpha": 0.03, "l1_ratio": 0.3}, TIGHT),
        ("LogisticRegression", 2, {"class_weight": "balanced"}, {"tol": 1e-11, "solver": "newton-cg"}),
        ("LogisticRegression", 3, {"class_weight": {0: 2}}, {"tol": 1e-11, "solver": "newton-cg"}),
        ("LinearSVC", 3, {"tol": 1e-12}, TIGHT),
        ("LinearSVC", 2, {"loss": "hinge", "C": 0.1, "intercept_scaling": 2, "tol": 1e-12}, TIGHT),
        ("LinearSVR", 0, {"epsilon": 0.1, "C": 0.1, "tol": 1e-12}, TIGHT | {"tol": 1e-7}),
        (
            "LinearSVR",
            0,
            {"loss": "squared_epsilon_insensitive", "epsilon": 0.1, "tol": 1e-12},
            TIGHT | {"dual": False},
        ),
    ],
)
def test_equals_scikit_learn(shape, name, n_classes, settings, theirs):
    X, y, weight = table(shape, n_classes)
    ours = getattr(ky, name)(standardize=False, **settings).fit(X, y, weight + 1)
    expected = getattr(svm if "SV" in name else linear_model, name)(**settings | theirs)
    expected.fit(X.toarray() if sparse.issparse(X) else X, y, weight + 1)
    atol = 2e-4 if n_classes or "SV" in name else 1e-6
    assert_allclose(ours.coef_, expected.coef_, atol=atol)
    assert_allclose(ours.intercept_, expected.intercept_, atol=5 * atol)


@pytest.mark.parametrize("shape", [(300, 40, 0.2), (40, 300, 0.2)])
def test_conjugate_gradients_find_the_shortest_least_squares_solution(shape, monkeypatch):
    X, y, weight = table(shape)
    direct = ky.LinearRegression().fit(X, y, weight)
    monkeypatch.setattr(least_squares, "MOST_GRAM_TERMS", 10)
    iterative = ky.LinearRegression(tol=1e-8).fit(X, y, weight)
    assert iterative.n_iter_ > 1
    assert_allclose(iterative.coef_, direct.coef_, atol=1e-6)


def test_least_squares_keeps_what_a_gram_matrix_loses():
    x = np.linspace(1, 2, 300)
    X = x[:, None] ** np.arange(1, 8)
    model = ky.LinearRegression().fit(X, 1 + X.sum(axis=1))
    assert_allclose(model.coef_, 1, rtol=1e-5)
    assert_allclose(ky.Ridge(1e-22).fit(X, 1 + X.sum(axis=1)).coef_, 1, rtol=1e-4)


@pytest.mark.parametrize(
    "model", [ky.Lasso(1e-4), ky.LogisticRegression(), ky.LogisticRegression(l1_ratio=1), ky.LinearSVC(loss="hinge")]
)
def test_collinear_and_badly_scaled_columns_converge(model):
    X, y, _ = table("tall", 2)
    X = np.hstack([X, X[:, :4] + 1e-5 * X[:, 4:8], X[:, :2]]) * np.geomspace(1e-3, 1e4, 18)
    for standardize in True, False:
        assert np.mean((model.set_params(standardize=standardize).fit(X, y).predict(X) > 0.5) == y) > 0.7


@pytest.mark.parametrize("model", [ky.Ridge(), ky.LogisticRegression(), ky.LinearSVC()])
def test_threads_do_not_change_the_model(model):
    X, y, weight = table((60_000, 50, 1.0), 2)
    first, *others = (model.set_params(n_jobs=n_jobs).fit(X, y, weight).coef_ for n_jobs in (1, 2, 3))
    for other in others:
        assert_array_equal(first, other)


def test_running_out_of_iterations_is_said():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        ky.LogisticRegression(max_iter=1).fit(*table("tall", 2))


def test_blas_threads_come_back_after_overlapping_fits():
    def counts():
        return [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]

    before, first, second = counts(), one_blas_thread(), one_blas_thread()
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert set(counts()) == {1}
    second.__exit__(None, None, None)
    assert counts() == before
