import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from keyaki._native.compile import kernel
from keyaki._native.lanes import dot_add, lowest_bit, multiply_add
from keyaki._native.vector import load, smallest, store, to_bits
from keyaki.pairwise.rows import as_matrix, choose_dense_columns, split_rows
from keyaki.pairwise.tile import HEIGHT, WIDTH, Frame, fill_tile, frame_points, frame_rows, measure
from keyaki.table.matrix import Matrix

fill = kernel(fill_tile)


def test_lane_operations_match_numpy():
    @kernel
    def apply(values, out):
        vector = load(values, 0, 8)
        store(out, 0, multiply_add(vector, 2.0, vector))
        return smallest(vector), to_bits(vector < 0.0), lowest_bit(to_bits(vector < 0.0)), lowest_bit(0)

    values, out = np.array([3.0, 1, -2, 5, -7, 0, 4, 9]), np.empty(8)
    assert apply(values, out) == (-7, 0b10100, 2, 64)
    assert_array_equal(out, 3 * values)


def test_both_products_of_a_pair_of_int16_are_added():
    @kernel
    def apply(a, b, out):
        store(out, 0, dot_add(load(a, 0, 8), load(b, 0, 8), 5))

    (a, b), out = np.random.default_rng(0).integers(-32767, 32768, (2, 8, 2), np.int16), np.empty(8, np.int32)
    apply(a.ravel().view(np.int32), b.ravel().view(np.int32), out)
    assert_array_equal(out, (a.astype(int) * b).sum(axis=1) + 5)


def mixed_table(n_rows, n_dense, n_sparse):
    rng = np.random.default_rng(0)
    shares = rng.permutation(np.repeat([1, 0.05], [n_dense, n_sparse]))
    return rng.normal(size=(n_rows, len(shares))) * (rng.random((n_rows, len(shares))) < shares), shares == 1


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_rows_are_split_by_how_full_the_columns_are(form):
    X, is_full = mixed_table(250, 7, 60)
    matrix = Matrix(form(X), is_full * 0.5, np.linspace(1, 2, 67))
    assert_array_equal(choose_dense_columns(matrix), is_full)
    assert_array_equal(as_matrix(split_rows(matrix, is_full), is_full).toarray(), matrix.dense())


@pytest.mark.parametrize("is_manhattan", [False, True])
@pytest.mark.parametrize(("n_dense", "n_sparse"), [(1, 0), (9, 0), (0, 50), (4, 50)])
@pytest.mark.parametrize(("start", "stop"), [(0, 96), (WIDTH, 2 * WIDTH)])
def test_a_tile_gives_distances(is_manhattan, n_dense, n_sparse, start, stop):
    X, is_dense = mixed_table(96, n_dense, n_sparse)
    rows = split_rows(Matrix(X, np.zeros(X.shape[1]), np.ones(X.shape[1])), is_dense)
    frame, chosen = Frame(np.full(n_dense, 0.3), 1.0, np.float32), np.array([5, 90, 2, 2, 41])
    sizes = measure(rows, frame.centre, is_manhattan)[0]
    points, tile = frame_points(rows, np.arange(96), frame, sizes / -2), np.empty((HEIGHT, stop - start), np.float32)
    fill(frame_rows(rows, chosen, frame), 0, points, start, stop, is_manhattan, tile)
    expected = (np.abs(X[chosen, None] - X[start:stop]) ** (1 if is_manhattan else 2)).sum(axis=2)
    assert_allclose(sizes[chosen, None] - 2 * tile[:5], expected, atol=1e-4)
