import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors

import keyaki as ky
from keyaki.neighbors.scan import Scan
from keyaki.neighbors.tree import Tree

ALGORITHMS = ["brute", "kd_tree"]


def direct(X, queries, metric):
    """All distances by subtraction, summed in column order."""
    distances = np.zeros((len(queries), len(X)))
    for ours, theirs in zip(queries.T, X.T, strict=True):
        distances += np.abs(ours[:, None] - theirs) ** (1 if metric == "manhattan" else 2)
    return distances


def index(X, k, **parameters):
    return ky.KNeighborsRegressor(k, standardize=False, **parameters).fit(X, np.zeros(X.shape[0]))


TABLES = {
    "plain": lambda rng, shape: rng.normal(size=shape),
    "far from zero": lambda rng, shape: 1e8 + rng.normal(size=shape),
    "ties": lambda rng, shape: rng.integers(3, size=shape) * 1.0,
    "constant": lambda rng, shape: np.full(shape, 7.0),
    "tiny": lambda rng, shape: 1e-120 * rng.normal(size=shape),
    "huge": lambda rng, shape: 1e120 * rng.normal(size=shape),
    "far clusters": lambda rng, shape: 1e7 * rng.integers(3, size=(shape[0], 1)) + rng.normal(size=shape),
    "below float32's notice": lambda rng, shape: rng.integers(2, size=shape) + 1e-9 * rng.normal(size=shape),
    "every magnitude": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.integers(-60, 60, (shape[0], 1)),
    "sorted": lambda rng, shape: np.sort(rng.normal(size=shape), axis=0),
}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("table", TABLES)
def test_neighbours_are_those_of_direct_subtraction(table, metric, algorithm):
    rng = np.random.default_rng(0)
    for n_rows, n_columns, k in (1, 1, 1), (17, 3, 17), (257, 1, 3), (2100, 20, 5), (1300, 4, 70), (600, 2, 300):
        X, queries = TABLES[table](rng, (n_rows, n_columns)), TABLES[table](rng, (37, n_columns))
        queries[0], queries[1] = X[-1], 1e140
        model = index(X, k, metric=metric, algorithm=algorithm)
        for batch in queries, np.delete(queries, 1, axis=0):  # a far query keeps its batch from being rounded
            distances, rows = model.kneighbors(batch)
            expected = direct(X, batch, metric)
            assert_array_equal(rows, np.argsort(expected, kind="stable")[:, :k])
            assert_array_equal(distances, np.sort(expected if metric == "manhattan" else np.sqrt(expected))[:, :k])


@pytest.mark.parametrize("reach", [1, 1.999, 2.001])
def test_rounding_to_whole_numbers_loses_no_neighbour(reach):
    rng = np.random.default_rng(0)
    X = rng.choice([-1.0, 0.0, 1.0], (3000, 1)) * [1, 0, 0] + rng.normal(size=(3000, 3)) / 2**13
    model, queries = index(X, 4, algorithm="brute"), X[:500] * [reach, -1, 1]
    assert model._index.searcher._may_round
    expected = np.argsort(direct(X, queries, "euclidean"), kind="stable")[:, :4]
    assert_array_equal(model.kneighbors(queries)[1], expected)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize(("n_rows", "most_filled"), [(300, 0.05), (300, 0.6), (17_000, 0.2)])
def test_sparse_tables_give_scikit_learns_distances(metric, n_rows, most_filled):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows + 20, 30)) * (rng.random((n_rows + 20, 30)) < np.linspace(0, most_filled, 30))
    X[[3, -1]], X[-2, 0] = 0, 5
    X, queries = X[:n_rows], X[n_rows:]
    expected = neighbors.NearestNeighbors(metric=metric).fit(X).kneighbors(queries, 200)[0]
    for fitted, asked in (sparse.csr_array(X), queries), (sparse.csc_array(X), sparse.coo_array(queries)), (X, queries):
        model = index(fitted, 4, metric=metric)
        assert_allclose(model.kneighbors(asked)[0], expected[:, :4], atol=1e-7)
        assert_allclose(model.kneighbors(asked, 200)[0], expected, atol=1e-7)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("options", [{}, {"p": 1}, {"metric": "cosine"}])
def test_predictions_are_scikit_learns(weights, options):
    rng = np.random.default_rng(0)
    X, y, labels = rng.normal(size=(400, 6)), rng.normal(size=400), rng.integers(4, size=400)
    for queries in rng.normal(size=(90, 6)), None:
        for kind, target, method in [
            ("KNeighborsRegressor", y, "predict"),
            ("KNeighborsClassifier", labels, "predict"),
            ("KNeighborsClassifier", labels, "predict_proba"),
        ]:
            ours = getattr(ky, kind)(6, weights=weights, standardize=False, **options).fit(X, target)
            theirs = getattr(neighbors, kind)(6, weights=weights, **options).fit(X, target)
            assert_allclose(getattr(ours, method)(queries), getattr(theirs, method)(queries), atol=1e-12)


def test_worked_example_of_the_noisy_disc():
    rng = np.random.default_rng(0)

    def draw(n):
        X = rng.uniform(-1, 1, (n, 2))
        return X, ((X**2).sum(axis=1) < 0.5) ^ (rng.random(n) < 0.15)

    train, test = draw(300), draw(2000)
    models = [ky.KNeighborsClassifier(k, standardize=False).fit(*train) for k in (1, 5, 15, 51, 151)]
    assert_allclose([model.score(*train) for model in models], [1.0, 0.870, 0.840, 0.813, 0.580], atol=6e-4)
    assert_allclose([model.score(*test) for model in models], [0.714, 0.778, 0.762, 0.7285, 0.538], atol=6e-4)


def test_rows_at_distance_zero_decide_alone():
    model = ky.KNeighborsRegressor(3, weights="distance").fit([[0.0], [0.0], [1.0]], [1.0, 2.0, 50.0])
    assert_array_equal(model.predict([[0.0], [1.0]]), [1.5, 50])


def test_a_row_is_not_its_own_neighbour_even_among_copies():
    assert index(np.zeros((4, 1)), 2).kneighbors(return_distance=False).tolist() == [[1, 2], [0, 2], [0, 1], [0, 1]]


@pytest.mark.parametrize(("n_filled", "kind"), [(2, Tree), (24, Scan)])
def test_the_search_is_picked_by_the_dimensions_that_are_filled(n_filled, kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40_000, n_filled)) @ rng.normal(size=(n_filled, 24))
    model = index(X, 3)
    assert isinstance(model._index.searcher, kind)
    assert_array_equal(model.kneighbors(X[:9] + 0.1)[1], np.argsort(direct(X, X[:9] + 0.1, "euclidean"))[:, :3])


def test_many_levels_stay_sparse_and_count():
    rng = np.random.default_rng(0)
    shop = rng.integers(3000, size=30_000)
    frame = pd.DataFrame({"shop": shop.astype(str), "size": rng.normal(size=len(shop))}).astype({"shop": "category"})
    model = ky.KNeighborsRegressor(1).fit(frame, shop)
    assert len(pickle.dumps(model)) < 4e6
    assert_array_equal(model.predict(frame.assign(size=frame["size"] + 0.3)[:500]), shop[:500])


def test_the_model_does_not_share_the_users_arrays():
    X, y = np.arange(6.0)[:, None], np.arange(6.0)
    model = ky.KNeighborsRegressor(1, standardize=False).fit(X, y)
    X[:], y[:] = 0, 0
    assert model.predict([[4.2]]) == 4


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_neighbors": 4}, "only 3 training rows"),
        ({"n_neighbors": 0}, "n_neighbors must be"),
        ({"metric": "chebyshev"}, "metric must be"),
        ({"weights": "nearest"}, "weights must be"),
        ({"p": 3}, "p must be"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        ky.KNeighborsRegressor(**parameters).fit(np.eye(3), [1, 2, 3]).predict(np.eye(3))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_large_tree_answers_queries_in_their_own_order(metric):
    """On a coarse grid, so that there are ties. A tree of this size visits queries in order of place."""
    X, queries = np.split(np.random.default_rng(0).integers(25, size=(30_300, 3)).astype(float), [30_000])
    tree, scan = (
        ky.KNeighborsRegressor(7, metric=metric, algorithm=algorithm).fit(X, X[:, 0]).kneighbors(queries)
        for algorithm in ("kd_tree", "brute")
    )
    assert_array_equal(tree, scan)
