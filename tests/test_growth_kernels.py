import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from keyaki._native.compile import kernel
from keyaki.table.bins import bin_tables
from keyaki.table.edges import learn_grid
from keyaki.table.features import DenseFeatures
from keyaki.trees.histogram import add_zeros, fill, new_words, reduce, subtract
from keyaki.trees.partition import ACTIVE, new_partition, new_partition_scratch, split_leaf
from keyaki.trees.split import BY_CATEGORY, CHOICE
from keyaki.trees.units import Sums, pack

N_ROWS, N_COLUMNS = 20_000, 35


@pytest.fixture(scope="module")
def tables():
    """The same table binned dense and sparse, and its bins as a plain matrix."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, N_COLUMNS)) * (rng.random((N_ROWS, N_COLUMNS)) < 0.4)
    X[:, 1], X[::7, 2] = X[:, 1] > 0, np.nan
    dense = DenseFeatures(X.T, N_ROWS)
    grid = learn_grid(dense, {}, None, 255, 1)
    forms = {"dense": dense, "sparse": sparse.csr_array(X)}
    bins = {form: bin_tables([features], grid, [], 1).bins for form, features in forms.items()}
    return bins, bins["dense"].by_column[0].T


def leaf_of(bins, n_rows):
    rows = np.sort(np.random.default_rng(1).permutation(N_ROWS)[:n_rows])
    partition = new_partition(bins, 2)
    partition.rows[0, :n_rows], partition.slices[0, ACTIVE, 0, 1] = rows, n_rows
    return rows, partition


@kernel
def fill_in_two_parts(bins, units, partition, leaf, words, out):
    for columns in range(5), range(5, N_COLUMNS):
        fill(bins, units, partition, 0, range(1), columns, words, out)
        if len(bins.row_starts):
            add_zeros(bins, leaf, columns, out)


@pytest.mark.parametrize("n_rows", [0, 1, 33, N_ROWS])
@pytest.mark.parametrize("form", ["dense", "sparse", "wide"])
def test_a_histogram_is_three_bincounts(tables, n_rows, form):
    bins, matrix = tables[0]["sparse" if form == "sparse" else "dense"], tables[1]
    rng, (rows, partition) = np.random.default_rng(2), leaf_of(bins, n_rows)
    gradient, curvature = rng.integers(-9000, 30_000, len(matrix)), rng.integers(1, 30_000, len(matrix))
    gradient[rows[:1]], curvature[rows[:1]] = -(2**24), 2**24  # the largest that a row may have
    units = np.stack([gradient, curvature]) if form == "wide" else pack(gradient, curvature)[None]
    first_cells, words = bins.columns["first_cell"], new_words(bins)
    out = np.ones((3, first_cells[-1]), np.int64 if form == "wide" else np.int32)
    fill_in_two_parts(
        bins, units, partition, Sums(gradient[rows].sum(), curvature[rows].sum(), np.int64(n_rows)), words, out
    )
    tiles = bins.columns["n_tiles"][:-1]
    cells = (matrix[rows] % tiles * 16 + matrix[rows] // tiles + first_cells[:-1]).ravel()
    for plane, amounts in enumerate([gradient, curvature, np.ones(len(matrix))]):
        assert_array_equal(out[plane], np.bincount(cells, amounts[rows].repeat(N_COLUMNS), first_cells[-1]))
    assert not words.any()


@kernel
def reduce_then_subtract(bins, parts, out):
    reduce(bins, parts, range(2, 9), out)
    subtract(bins, parts[0], range(2, 9), out)


def test_reducing_and_subtracting_touch_only_their_columns(tables):
    bins = tables[0]["dense"]
    first_cells = bins.columns["first_cell"]
    parts = np.random.default_rng(0).integers(-99, 99, (3, 3, first_cells[-1]), np.int32)
    out, cells = np.zeros_like(parts[0]), np.arange(first_cells[-1])
    reduce_then_subtract(bins, parts, out)
    assert_array_equal(out, (parts[1] + parts[2]) * (first_cells[2] <= cells) * (cells < first_cells[9]))


@kernel
def split_root(bins, splits, partition, scratch):
    split_leaf(bins, splits[0], 0, 1, range(1), partition, scratch)


@pytest.mark.parametrize("n_rows", [0, 1, 15, 16, 1001])
@pytest.mark.parametrize("form", ["dense", "sparse"])
@pytest.mark.parametrize("rule", ["missing left", "missing right", "set"])
def test_a_split_keeps_each_side_in_order(tables, n_rows, form, rule):
    bins, matrix = tables[0][form], tables[1]
    (rows, partition), scratch = leaf_of(bins, n_rows), new_partition_scratch(bins)
    is_right = np.random.default_rng(0).random(256) < 0.5 if rule == "set" else np.arange(256) > 100
    is_right[0] = rule == "missing right"
    splits = np.zeros(1, CHOICE)
    splits["column"], splits["last_left_bin"], splits["missing_right"] = (
        2,
        BY_CATEGORY if rule == "set" else 100,
        is_right[0],
    )
    splits["right_bins"] = np.packbits(is_right, bitorder="little")
    split_root(bins, splits, partition, scratch)
    for leaf, (start, stop) in enumerate(partition.slices[0, ACTIVE]):
        assert_array_equal(partition.rows[0, start:stop], rows[is_right[matrix[rows, 2]] == leaf])
    assert not scratch.sparse_column.any()
