"""What must not change a model, tried on every estimator in the catalog."""

import pickle
import re

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from every_estimator import NAMES, fit, scores, small
from helpers import mixed_frame
from numpy.testing import assert_allclose, assert_array_equal

import keyaki as ky

FRAME, Y = mixed_frame(400)
NEW = mixed_frame(60, seed=1)[0]
KINDS = {
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.Table.from_pandas,
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow in pandas": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "categories": lambda frame: frame.astype({"colour": "category", "shop": "category"}),
    "objects": lambda frame: frame.astype(object).set_axis(frame.index[::-1]),
}
# The others draw columns, and settle ties between them, by their place.
DRAWING_NOTHING = [name for name in NAMES if not re.search("Tree|Forest|Boost|Bagging|ID3|C45", name)]


@pytest.fixture(scope="module", params=NAMES)
def model(request):
    return fit(small(request.param), FRAME, Y)


def test_the_kind_of_frame_changes_nothing(model):
    for kind, convert in KINDS.items():
        twin = fit(small(type(model).__name__), convert(FRAME), Y)
        assert_array_equal(scores(twin, NEW), scores(model, NEW), kind)
        assert_array_equal(scores(model, convert(NEW)), scores(model, NEW), kind)


def test_columns_are_found_by_name(model):
    assert_array_equal(scores(model, NEW.iloc[:, ::-1].assign(other="x")), scores(model, NEW))


def test_a_row_gives_alone_what_it_gives_among_others(model):
    assert_allclose(scores(model, NEW[7:8]), scores(model, NEW)[7:8], rtol=1e-12, atol=1e-14)


def test_a_saved_or_pickled_model_is_the_same_and_saves_the_same_file(model, tmp_path):
    model.save(tmp_path / "first")
    for copy in ky.load(tmp_path / "first"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(scores(copy, NEW), scores(model, NEW))
        assert_array_equal(copy.predict(NEW), model.predict(NEW))
        copy.save(tmp_path / "second")
        assert (tmp_path / "second").read_bytes() == (tmp_path / "first").read_bytes()


@pytest.mark.parametrize("name", DRAWING_NOTHING)
def test_the_order_of_training_columns_moves_only_rounding(name):
    first, second = (fit(small(name, tol=1e-9, max_iter=10**5), X, Y) for X in (FRAME, FRAME.iloc[:, ::-1]))
    assert_allclose(scores(first, NEW), scores(second, NEW), atol=1e-4)


@pytest.mark.parametrize("name", [name for name in NAMES if hasattr(small(name), "n_jobs")])
def test_threads_change_nothing(name):
    """On enough rows for a second thread to be worth starting."""
    X, y = mixed_frame(2500 if name.startswith("SV") else 40_000)
    X = X.drop(columns="shop")
    one, three = (fit(small(name, n_jobs=n_jobs, probability=False, max_depth=8, alphas=3), X, y) for n_jobs in (1, 3))
    assert_array_equal(scores(one, X[:2500]), scores(three, X[:2500]))


def test_the_order_and_names_of_columns_do_not_move_a_comparison():
    def ranked(table):
        result = ky.compare(table, Y, models=["tree", "forest", ky.GradientBoostingRegressor(5, max_features=0.5)])
        assert list(result.model.feature_names_in_) == list(table)
        return [(each.name, each.score) for each in result.results], [each.score for each in result.findings]

    assert ranked(FRAME) == ranked(FRAME.iloc[:, ::-1]) == ranked(FRAME.set_axis(list("cabfed"), axis=1))


def test_a_comparison_keeps_the_places_that_a_parameter_names():
    X = np.random.default_rng(0).normal(size=(200, 2))
    for columns, constraint in ("ab", [1, -1]), ("ba", [-1, 1]):
        table = pl.DataFrame(X, ["a", "b"], orient="row").select(*columns)
        models = {"bound": ky.GradientBoostingRegressor(60, monotonic_cst=constraint, early_stopping=False)}
        assert ky.compare(table, X[:, 0] - X[:, 1], models=models, refit=False)["bound"].scores["r2"] > 0.8
