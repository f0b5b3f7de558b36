import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from keyaki._native import vector as v
from keyaki._native.compile import kernel
from keyaki._native.draws import draw_for_rows
from keyaki._native.maths import exp, log
from keyaki._native.memory import aligned_zeros
from keyaki._native.packing import store_chosen
from keyaki._native.vector import view


@kernel
def integer_operations(a, b, out, scalars):
    x, y = v.load(a, 0, 16), v.load(b, 0, 16)
    results = (x + y, 3 - x, x * y, x & y, x | y, x ^ y, x >> 2, x << 1, v.maximum(x, y), v.minimum(x, 9))
    for i, result in enumerate(results):
        v.store(out, (i, 0), result)
    for i, result in enumerate((v.where(x < y, x, 1), v.running_total(x), v.repeat_last(x), v.lane_numbers(x))):
        v.store(out, (10 + i, 0), result)
    scalars[0], scalars[1], scalars[2] = v.total(x), v.largest(x), v.count_true(x >= y)


@pytest.mark.parametrize("dtype", [np.int32, np.uint8])
def test_integer_operations_mean_what_numpy_does(dtype):
    a, b = np.random.default_rng(0).integers(-200, 200, (2, 16)).astype(dtype)
    out, scalars = np.zeros((14, 16), dtype), np.zeros(3, dtype)
    integer_operations(a, b, out, scalars)
    expected = [a + b, 3 - a, a * b, a & b, a | b, a ^ b, a >> 2, a << 1, np.maximum(a, b), np.minimum(a, 9)]
    expected += [np.where(a < b, a, 1), a.cumsum(dtype=dtype), np.full(16, a[-1]), np.arange(16)]
    assert_array_equal(out, expected)
    assert_array_equal(scalars, [a.sum(dtype=dtype), a.max(), (a >= b).sum()])


@kernel
def keep_flagged(values, flags):
    n_kept = 0
    for i in range(0, len(values), 16):
        n_kept += store_chosen(values, n_kept, v.load(values, i, 16), v.load(flags, i, 16) != 0)
    return n_kept


@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.float64])
def test_chosen_lanes_are_stored_side_by_side_under_every_mask(dtype):
    flags = np.unpackbits(np.r_[np.arange(256), 0, np.arange(255)].astype(np.uint8))
    values = np.random.default_rng(0).uniform(0, 60_000, len(flags)).astype(dtype)
    expected = values[flags != 0]
    assert_array_equal(values[: keep_flagged(values, flags)], expected)


@kernel
def float_operations(a, address, out):
    x = v.load(a, 0, 64)
    v.store(out, (0, 0), v.absolute(x) / 3.0)
    v.store(out, (1, 0), v.rint(x))
    v.store(out, (2, 0), v.astype(x, np.float32))
    v.store(out, (3, 0), v.full(64, v.to_bits(x != x), np.float64))
    v.store(out, (4, 0), view(view(x, np.int64) & (2**63 - 1), np.float64))
    v.store(out, (5, 0), v.load_strided(address + 8 * 63, -8, 64, np.float64))


def test_float_operations_mean_what_numpy_does():
    a = np.append(np.random.default_rng(0).normal(0, 5, 62), [2.5, np.nan])
    out = np.zeros((6, 64))
    float_operations(a, a.ctypes.data, out)
    assert_array_equal(out, [abs(a) / 3, np.rint(a), a.astype(np.float32), np.full(64, -(2.0**63)), abs(a), a[::-1]])


@kernel
def exp_and_log(x, positive):
    for i in range(0, len(x), 16):
        v.store(x, i, exp(v.load(x, i, 16)))
        v.store(positive, i, log(v.load(positive, i, 16)))


def test_exp_and_log_are_accurate_to_the_last_digits():
    x = np.append(np.linspace(-700, 700, 1600), np.linspace(-1, 1, 1600))
    exps, logs = x.copy(), np.exp(x)
    exp_and_log(exps, logs)
    assert_allclose(exps, np.exp(x), rtol=1e-15)
    assert_allclose(logs, np.log(np.exp(x)), rtol=1e-15)


def test_a_row_draw_is_uniform_and_depends_only_on_seed_and_row():
    draws = draw_for_rows(5, 100_000)
    assert_array_equal(draws[:10], draw_for_rows(5, 10))
    assert_allclose(np.bincount((10 * draws).astype(int)), 10_000, rtol=0.04)
    assert abs(np.corrcoef(draws, draw_for_rows(6, 100_000))[0, 1]) < 0.02


def test_buffers_start_on_a_cache_line():
    assert {aligned_zeros((n, 3), np.int32).ctypes.data % 64 for n in range(1, 20)} == {0}
