from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.inspection
import sklearn.linear_model
from helpers import mixed_frame
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import keyaki as ky
from keyaki.store.container import read_parts, write_parts

FORMS = {
    "list": lambda X: X.tolist(),
    "objects": lambda X: X.astype(object),
    "sparse": sparse.csc_array,
    "sparse matrix": sparse.csr_matrix,
    "pandas": lambda X: pd.DataFrame(X, index=[0] * len(X)),
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "arrow": lambda X: pl.DataFrame(X).to_arrow(),
}


@pytest.fixture
def line():
    X = np.random.default_rng(0).normal(size=(2000, 3))
    y = X @ [1.0, 0.0, 3.0]
    return ky.LinearRegression().fit(X, y), X, y


def test_importance_of_a_line_is_known(line):
    result = ky.permutation_importance(*line)
    assert (result.names, result.measure) == (["x2", "x0", "x1"], "rise in RMSE")
    assert_allclose(result.values, np.sqrt(2) * np.array([3, 1, 0]), rtol=0.05, atol=1e-9)
    assert (result.errors < 0.05).all()
    assert str(result).splitlines()[1].startswith("x2      4.")


def test_importance_takes_weights_columns_and_a_loss(line):
    model, X, y = line
    is_counted = np.arange(len(y)) < 100
    weighed = ky.permutation_importance(model, X, y + 99 * ~is_counted, sample_weight=2.0 * is_counted)
    assert_allclose(weighed.values, ky.permutation_importance(model, X[:100], y[:100]).values, atol=1e-9)
    result = ky.permutation_importance(model, X, y, columns=[0], loss=lambda m, X, y, w: -m.score(X, y), max_rows=900)
    assert result.names == ["x0"]
    assert result.values[0] == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_the_kind_of_table_changes_nothing(form, line):
    model, X, y = line
    X = np.maximum(X[:200], 0)
    before = X.copy()
    for measure, argument in (ky.permutation_importance, y[:200]), (ky.partial_dependence, 2):
        assert_allclose(measure(model, form(X), argument).values, measure(model, X, argument).values, atol=1e-12)
    assert_array_equal(X, before)


@pytest.mark.parametrize("model", [ky.LogisticRegression(), ky.SVC()], ids=["probabilities", "votes"])
@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas])
def test_categories_and_times_keep_their_own_values(model, form):
    X = mixed_frame(200)[0].drop(columns="shop")
    y = np.where(X.colour == "赤", "yes", "no")
    model.fit(X, y)
    table = form(X[X.columns[::-1]].assign(extra=1))
    assert ky.permutation_importance(model, table, y, n_repeats=1).names[0] == "colour"
    colour, day = (ky.partial_dependence(model, table, name) for name in ("colour", "day"))
    assert (colour.is_category, colour.labels) == (True, ["yes"])
    assert dict(zip(colour.grid, colour.values[:, 0].round(), strict=True)) == {"赤": 1, "green": 0, "blue": 0}
    assert not day.is_category
    assert np.isin(day.grid, X.day).all()
    assert (np.diff(day.grid) > np.timedelta64(0, "s")).all()


def test_dependence_is_scikit_learns(line):
    X = line[1][:300]
    model = sklearn.linear_model.LogisticRegression().fit(X, X.argmax(axis=1))
    ours = ky.partial_dependence(model, X, 1)
    theirs = sklearn.inspection.partial_dependence(model, X, [1], custom_values={1: ours.grid})
    assert_allclose(ours.values.T, theirs["average"])


def test_the_grid_skips_outliers_but_not_the_values_among_zeros(line):
    model, X, _ = line
    X[30:, 0], X[:30, 0], X[0, 2] = 0, np.arange(1, 31), 1e9
    assert len(ky.partial_dependence(model, X, 0).grid) > 15
    assert ky.partial_dependence(model, X, 2).grid.max() < 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, X, y: ky.partial_dependence(m, X, "x11"), "no column 'x11'. Did you mean 'x1'"),
        (lambda m, X, y: ky.partial_dependence(m, X * np.nan, 0), "'x0' has no values"),
        (lambda m, X, y: ky.partial_dependence(m, X[:0], 0), "no rows"),
        (lambda m, X, y: ky.partial_dependence(m, X, 0, max_rows=0), "max_rows must be"),
        (lambda m, X, y: ky.permutation_importance(m, X, y[1:]), "one value for each"),
        (lambda m, X, y: ky.permutation_importance(m, X, y, n_repeats=0), "n_repeats must be"),
        (lambda m, X, y: ky.permutation_importance(clone(m), X, y), "not fitted"),
        (lambda m, X, y: m.predict_interval(X), "calibrate_intervals"),
        (lambda m, X, y: m.calibrate_intervals(X, y).fit(X, y).predict_interval(X), "calibrate_intervals"),
        (lambda m, X, y: m.calibrate_intervals(X, y).predict_interval(X, 90), "between 0 and 1"),
        (lambda m, X, y: m.calibrate_intervals(X[:8], y[:8]).predict_interval(X), "at least 9 unseen rows"),
    ],
)
def test_mistakes_are_named(call, message, line):
    with pytest.raises(ValueError, match=message):
        call(*line)


def prices(n_rows, rng):
    X = rng.uniform(1, 10, (n_rows, 1))
    return X, X[:, 0] * (1 + 0.2 * rng.standard_t(4, n_rows))


@pytest.mark.parametrize("model", [ky.Ridge(), ky.KNeighborsRegressor(1), ky.DecisionTreeRegressor(max_depth=1)])
@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_intervals_cover_their_share(model, level):
    rng = np.random.default_rng(0)
    model.fit(*prices(200, rng)).calibrate_intervals(*prices(9000, rng))
    X, y = prices(20_000, rng)
    low, high = model.predict_interval(X, level).T
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(level, abs=0.05 * np.sqrt(level * (1 - level)))


def test_intervals_follow_the_noise_and_hold_with_few_rows():
    rng = np.random.default_rng(0)
    model, (X, y) = ky.Ridge().fit(*prices(200, rng)), prices(5000, rng)

    def is_covered(n_rows):
        low, high = model.calibrate_intervals(*prices(n_rows, rng)).predict_interval(X).T
        return (low <= y) & (y <= high)

    assert np.mean([is_covered(19) for _ in range(200)]) == pytest.approx(0.9, abs=0.015)
    covered = is_covered(3000)
    assert_allclose([covered[X[:, 0] < 3].mean(), covered[X[:, 0] > 8].mean()], 0.9, atol=0.04)


def test_intervals_are_saved(line, tmp_path):
    model, X, y = line
    model.calibrate_intervals(X, y + X[:, 1]).save(path := tmp_path / "model")
    assert_array_equal(ky.load(path).predict_interval(X), model.predict_interval(X))
    parts = read_parts(path)
    write_parts(path, parts | {"intervals": parts["intervals"] | {"sizes": np.ones(3)}})
    with pytest.raises(ky.ModelFileError):
        ky.load(path)
    assert not hasattr(ky.SVC(), "predict_interval")


def test_a_released_file_keeps_its_intervals():
    model = ky.load(Path(__file__).parent / "fixtures" / "intervals.keyaki")  # y = x, with errors of 1 to 9
    assert_allclose(model.predict_interval([[100]], 0.8), [[92, 108]])
