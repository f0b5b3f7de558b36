import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from keyaki.table.bins import GROUP, bin_tables
from keyaki.table.edges import column_edges, learn_grid
from keyaki.table.features import DenseFeatures
from keyaki.table.grid import bin_rows, make_grid


def dense(X):
    return DenseFeatures(X.T, len(X))


def reference_bins(edges, values):
    return np.where(np.isnan(values), 0, np.searchsorted(edges, values.astype(float)) + 1)


@pytest.mark.parametrize("n_rows", [1, 63, 64, 700])
@pytest.mark.parametrize("form", ["float32", "float64", "fortran", "sparse"])
def test_a_bin_counts_the_edges_below_the_value(n_rows, form):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 9)).astype(np.float32 if form == "float32" else float)
    X.flat[rng.integers(X.size, size=n_rows)] = rng.choice([np.nan, np.inf, -np.inf, 0], n_rows)
    edges = {j: np.sort(rng.normal(size=n)) for j, n in zip(range(1, 9), [0, 1, 15, 16, 32, 33, 240, 254], strict=True)}
    for j, cuts in edges.items():  # values on an edge, or as near as the type allows
        X[1 : 1 + len(cuts[:30]), j] = cuts[:30][: n_rows - 1]
    features = {"sparse": sparse.csr_array(X), "fortran": dense(np.asfortranarray(X))}.get(form, dense(X))
    out = np.zeros((3, len(edges), 256), np.uint8)
    bin_rows(make_grid(edges), features, 0, n_rows, out)
    assert_array_equal(np.hstack(out)[:, :n_rows], [reference_bins(cuts, X[:, j]) for j, cuts in edges.items()])


def test_few_values_are_cut_midway_whatever_their_counts():
    values = np.repeat([4.0, 1.0, 2.0, np.nan, np.inf], [1000, 1, 1, 5, 1])
    assert_array_equal(column_edges(values, None, 0.0, 4), [1.5, 3, 4])
    assert_array_equal(column_edges(np.array([2.0, -2.0]), None, 7.0, 255), [-1, 1])


def test_neighbouring_floats_are_told_apart():
    low = np.nextafter(1.0, 2)
    assert_array_equal(column_edges(np.array([low, np.nextafter(low, 2)]), None, 0.0, 255), [low])


@pytest.mark.parametrize("heavy", [-9.0, 0.0, 9.0])
def test_bins_share_evenly_what_a_heavy_value_leaves(heavy):
    values = np.append(np.random.default_rng(0).normal(size=9900), np.full(50_000, heavy))
    counts = np.bincount(np.searchsorted(column_edges(values.copy(), None, 0.0, 100), values))
    assert len(counts) == 100
    assert counts.max() == 50_000
    assert np.sort(counts)[-2] <= 103


def test_weights_cut_as_repeated_rows_do():
    rng = np.random.default_rng(0)
    values, weight = rng.normal(size=2000), rng.integers(1, 4, 2000)
    assert_array_equal(column_edges(values, weight * 1.0, 0.0, 50), column_edges(values.repeat(weight), None, 0.0, 50))


def test_a_value_too_rare_for_the_sample_still_gets_a_bin():
    X = np.zeros((400_000, 21), np.float32)
    X[np.arange(20) * 1000, np.arange(20)] = np.tile([1, np.nan], 10)
    assert_array_equal(learn_grid(dense(X), {}, None, 255, 2).columns["feature"], np.arange(20))


def test_both_layouts_hold_the_same_bins():
    X = np.random.default_rng(0).normal(size=(1000, 37))
    grid = learn_grid(dense(X), {}, None, 255, 1)
    bins = bin_tables([dense(X)], grid, [], 3).bins
    for j, (_, start, n_edges) in enumerate(grid.columns):
        expected = reference_bins(grid.edges[start : start + n_edges], X[:, j])
        assert_array_equal(bins.by_column[:, j].ravel()[:1000], expected)
        assert_array_equal(bins.by_row[j // GROUP, :1000, j % GROUP], expected % 16 * 16 + expected // 16)


@pytest.mark.parametrize("n_values", [2, 40, 700])
@pytest.mark.parametrize("max_bins", [8, 255])
def test_a_long_column_is_cut_as_its_distinct_values_and_their_counts_would_be(n_values, max_bins):
    rng = np.random.default_rng(0)
    values = rng.choice([np.nan, -0.0, 0.0, *rng.normal(size=n_values)], 20_000)
    distinct, counts = np.unique(values, return_counts=True)
    assert_array_equal(column_edges(values, None, 0.0, max_bins), column_edges(distinct, 1.0 * counts, 0.0, max_bins))
