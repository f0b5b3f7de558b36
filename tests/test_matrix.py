"""The scaled matrix."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from keyaki.table.frames import as_table
from keyaki.table.matrix import Terms, learn_terms
from keyaki.table.schema import learn_schema
from keyaki.table.target import Target


def learn(X, weight=None, standardize=True, y=None, **options):
    schema, features = learn_schema(as_table(X))
    target = Target(np.zeros(features.shape[0]) if y is None else y, weight)
    return learn_terms(schema, features, target, standardize, **options)


def encode(terms, X):
    return terms.matrix(terms.encoder.encode(X, "test"))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_clean_array_is_standardized_without_a_copy(rng, dtype):
    X, weight = rng.normal(50, 3, size=(300, 19)).astype(dtype), rng.integers(4, size=300) * 1.0
    terms, matrix = learn(X, weight)
    assert np.shares_memory(matrix.values, X)
    assert np.shares_memory(encode(terms, X).values, X)
    assert_allclose(matrix.dense(), StandardScaler().fit_transform(X.astype(float), sample_weight=weight), atol=1e-11)
    assert_array_equal(learn(np.asfortranarray(X), weight)[1].dense(), matrix.dense())
    assert_array_equal(learn(X, standardize=False)[1].dense(), X)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_far_and_constant_columns_keep_their_digits(rng, form):
    X = np.column_stack([1.75e9 + rng.integers(60, size=500), np.full(500, 0.1)])
    terms, _ = learn(form(X), rng.random(500))
    assert terms.deviation[1] == 0
    assert terms.mean[1] == 0.1
    assert_allclose(learn(form(X))[0].deviation[0], np.std(X[:, 0] - 1.75e9), rtol=1e-12)


def test_frame_terms():
    frame = pd.DataFrame({"age": [1.0, 3.0, np.nan, 9.0], "都市": ["b", "a", None, "a"], "size": ["s", "s", "l", "l"]})
    terms, matrix = learn(frame, np.array([1.0, 1.0, 1.0, 0.0]))
    expected = ["age", "age is missing", "都市 = a", "都市 = b", "都市 is missing", "size = l", "size = s"]
    assert terms.names() == expected
    assert_array_equal(terms.sources, [0, 0, 1, 1, 1, 2, 2])
    assert_allclose(matrix.dense()[:3], [[-1, 0, 0, 1, 0, 0, 1], [1, 0, 1, 0, 0, 0, 1], [0, 1, 0, 0, 1, 1, 0]])
    assert_allclose(terms.mean, matrix.values[:3].mean(axis=0))
    new = pd.DataFrame({"size": ["xl"], "都市": ["a"], "age": [4]})
    assert_allclose(encode(terms, new).dense(), [[2, 0, 1, 0, 0, 0, 0]])
    assert encode(terms, new[:0]).values.shape == (0, 7)


def test_many_levels_stay_sparse_or_become_statistics(rng):
    frame = pd.DataFrame({"x": rng.integers(3, size=3000), "id": rng.integers(900, size=3000).astype(str)})
    _, matrix = learn(frame)
    assert matrix.values.nnz == 6000
    assert_allclose(matrix.scaled().toarray(), matrix.dense())
    assert_array_equal(matrix.dense()[:, 1:], pd.get_dummies(frame["id"]))
    terms, matrix = learn(frame, y=rng.normal(size=3000), most_levels=100)
    assert terms.names() == ["x", "id: statistic"]
    assert matrix.dense()[:, 1].std() < 0.2


def test_dates_have_a_trend_and_the_cycles_that_recur():
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=100)})
    terms, matrix = learn(frame, standardize=False)
    assert terms.names()[:2] == ["day (days)", "day: weekday = Mon"]
    assert_allclose(matrix.dense()[:, 0].std(), 1)
    assert_array_equal(matrix.dense()[:7, 1:], np.eye(7))


def test_sparse_input_gives_the_dense_terms(rng):
    X = rng.normal(size=(200, 6)) * (rng.random((200, 6)) < 0.3)
    X[::7, 2] = np.nan
    weight = rng.integers(3, size=200) * 1.0
    (terms, matrix), (dense_terms, dense) = learn(sparse.csc_array(X), weight), learn(X, weight)
    assert sparse.issparse(matrix.scaled())
    assert_allclose(matrix.values.toarray(), dense.values)
    assert_allclose([terms.mean, terms.scale], [dense_terms.mean, dense_terms.scale])
    assert_allclose(encode(dense_terms, sparse.csr_array(X)).scaled(), dense.dense())


@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array, pd.DataFrame])
def test_infinity_is_refused(rng, form):
    X = rng.normal(size=(9, 3))
    terms, _ = learn(form(X))
    X[4, 1] = -np.inf
    for attempt in learn, lambda table: encode(terms, table):
        with pytest.raises(ValueError, match=r"Column '?1'? holds infinity .* row 5"):
            attempt(form(X))


def test_parts_are_checked():
    terms, _ = learn(pd.DataFrame({"a": [1.0, np.nan, 2.0], "b": ["x", "y", None]}))
    parts = terms.to_parts()
    assert Terms.from_parts(parts, terms.encoder).names() == terms.names()
    for name in parts:
        with pytest.raises(ValueError, match="do not fit"):
            Terms.from_parts(parts | {name: parts[name][1:]}, terms.encoder)
    for name in "numbers", "flagged", "categories", "n_levels":
        with pytest.raises(ValueError, match="do not fit"):
            Terms.from_parts(parts | {name: parts[name] + 5}, terms.encoder)
