import datetime as dt
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import mixed_frame, plain, plain_classifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import keyaki as ky
from keyaki.table.derived import CALENDAR_PARTS, CalendarPart, learn_derived
from keyaki.table.folds import NO_FOLD, deal_folds
from keyaki.table.frames import as_table
from keyaki.table.schema import learn_schema
from keyaki.table.target import Target

FORMS = {
    "polars": pl.from_pandas,
    "polars categories": lambda frame: pl.from_pandas(frame).cast({"colour": pl.Categorical, "day": pl.Date}),
    "polars lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.Table.from_pandas,
    "arrow dictionary": lambda frame: pa.Table.from_pandas(frame.astype({"shop": "category"})),
    "objects": lambda frame: frame.astype(object),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "categories": lambda frame: frame.astype({"colour": "category", "shop": "category"}),
    "dates as text": lambda frame: frame.assign(day=frame["day"].dt.strftime("%Y-%m-%d")),
    "lists": lambda frame: frame.to_numpy().tolist(),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_kind_of_table_changes_nothing(form):
    frame, y = mixed_frame(1500)
    model = plain().fit(frame, y)
    assert_array_equal(model.predict(FORMS[form](frame)), model.predict(frame))
    assert_array_equal(plain().fit(FORMS[form](frame), y).predict(frame), model.predict(frame))
    assert_array_equal(model.predict(FORMS[form](frame[2:3])), model.predict(frame)[2:3])
    if form != "lists":
        assert model.predict(FORMS[form](frame[:0])).shape == (0,)


def test_columns_are_found_by_name_and_others_ignored():
    frame, y = mixed_frame(300)
    model = plain().fit(frame, y)
    assert_array_equal(model.predict(frame.iloc[:, ::-1].assign(junk=[{}] * 300)), model.predict(frame))
    assert list(model.feature_names_in_) == list(frame)
    with pytest.raises(ValueError, match=r"lacks 'colour'.*Did you mean 'color'"):
        model.predict(frame.rename(columns={"colour": "color"}))
    with pytest.raises(ValueError, match="More than one column is named 'size'"):
        model.predict(pd.concat([frame, frame[["size"]]], axis=1))


def test_a_column_that_is_wholly_missing_at_predict_may_have_any_type():
    frame, y = mixed_frame(300)
    model = plain().fit(frame, y)
    expected = model.predict(pd.DataFrame(None, [0], frame.columns, dtype=object))
    for dtype in pl.Null, pl.String, pl.Float64, pl.Int64, pl.Date:
        assert_array_equal(
            model.predict(pl.DataFrame({name: pl.Series([None], dtype=dtype) for name in frame})), expected
        )


def test_a_category_is_the_same_as_a_number_or_as_its_text():
    codes = np.tile([10, 2, 30], 20)
    for trained_as in codes, codes.astype(str):
        model = plain_classifier(categorical_features=["code"]).fit(pd.DataFrame({"code": trained_as}), codes)
        for given_as in codes, codes.astype(float), codes.astype(str):
            assert_array_equal(model.predict(pd.DataFrame({"code": given_as})), codes)


@pytest.mark.parametrize(
    "column",
    [
        2**62 + np.arange(60),
        -(2**62) + np.arange(60),
        np.uint64(2**64 - 100) + np.arange(60, dtype=np.uint64),
        pd.array([None, *(2**60 + np.arange(1, 60)).tolist()], "Int64"),
        np.datetime64("2025-06-01T00:00:00", "ns") + np.arange(60),
        np.datetime64("1500-06-01T00:00:00", "s") + np.arange(60),
        pd.date_range("2025-06-01", periods=60, freq="us", tz="Asia/Tokyo"),
        pd.to_timedelta(np.arange(60), "ms"),
        [dt.time(9, 0, second) for second in range(60)],
        [Decimal(number) / 100 for number in range(60)],
    ],
)
def test_neighbouring_values_stay_distinct(column, tmp_path):
    frame, y = pd.DataFrame({"x": column}), np.arange(60) % 2
    plain_classifier(max_leaf_nodes=60).fit(frame, y).save(tmp_path / "model")
    model = ky.load(tmp_path / "model")
    assert not model._encoder.n_levels
    assert_array_equal(model.predict(frame), y)
    assert_array_equal(model.predict(pl.from_pandas(frame)), y)


def test_a_matrix_of_huge_integers_keeps_its_precision():
    X, y = 2**62 + np.arange(40)[:, None], np.arange(40) >= 20
    model = plain_classifier().fit(X, y)
    assert_array_equal(model.predict(X[19:21]), [False, True])


def test_times_are_matched_across_zones_but_not_with_none():
    frame = pd.DataFrame({"at": pd.date_range("2025-01-01", periods=100, freq="h", tz="Asia/Tokyo")})
    model = plain().fit(frame, np.arange(100))
    assert_array_equal(model.predict(frame.assign(at=frame["at"].dt.tz_convert("UTC"))), model.predict(frame))
    with pytest.raises(ValueError, match="'at' had a time zone"):
        model.predict(frame.assign(at=frame["at"].dt.tz_localize(None)))


def test_calendar_parts_match_pandas():
    seconds = np.random.default_rng(0).integers(-(10**6), 10**6, 500) * 3600
    times = pd.to_datetime(seconds, unit="s")
    parts = [CalendarPart(0, part, 0).compute(np.append(seconds, np.nan)) for part in CALENDAR_PARTS]
    assert_array_equal(np.array(parts)[:, :-1], [times.month - 1, times.day - 1, times.day_of_week, times.hour])
    assert np.isnan(parts)[:, -1].all()


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_thousands_of_rare_levels_keep_their_information(n_classes):
    levels = np.random.default_rng(0).permutation(30_000) % 5000
    frame, y = pd.DataFrame({"id": levels.astype(str)}), levels % (n_classes or 4)
    model = (ky.GradientBoostingClassifier if n_classes else ky.GradientBoostingRegressor)().fit(frame, y)
    assert_allclose(model.predict(frame), y, atol=0.05)
    assert np.isfinite(model.predict(pd.DataFrame({"id": ["new", None]}))).all()


@pytest.mark.parametrize("n_levels", [1000, 10**9])
def test_a_rows_statistic_says_nothing_of_its_own_target(n_levels):
    rng = np.random.default_rng(0)
    frame, y = pd.DataFrame({"id": rng.integers(n_levels, size=6000).astype(str)}), rng.integers(2, size=6000)
    _, features = learn_derived(*learn_schema(as_table(frame)), Target(y, None, 2), 255, 0)
    assert abs(np.mean((features.columns[1] > 0) * (y - y.mean()))) < 0.015
    assert ky.GradientBoostingClassifier().fit(frame, y).predict_proba(frame).std() < 0.03


@pytest.mark.parametrize(
    "labels",
    [
        ["猫", "犬"],
        [True, False],
        [0.5, 1.5],
        np.array([3, 200], np.uint8),
        np.array(["a", 1], object),
        [dt.date(2024, 1, 5), dt.date(2023, 1, 1)],
        np.array(["2024-01-05", "2023-01-01"], "M8[D]"),
        pd.Series([2**60, 2**60 + 1], dtype="Int64"),
        pd.Series(["b", "a"], dtype="category"),
        pd.Series([(1, "a"), (2, "b")]),
        pl.Series(["b", "a"]),
        pa.array([5, 7]),
    ],
)
def test_labels_come_back_as_given(labels, tmp_path):
    plain_classifier().fit([[0], [1]], labels).save(tmp_path / "model")
    given, returned = np.asarray(labels).tolist(), ky.load(tmp_path / "model").predict([[0], [1]]).tolist()
    assert returned == given
    assert list(map(type, returned)) == list(map(type, given))


def test_masked_and_repeated_entries_mean_what_their_libraries_say():
    X, y = np.arange(40.0)[:, None], np.arange(40) % 2
    model = plain().fit(np.where(y[:, None], np.nan, X), y)
    assert_allclose(model.predict(np.ma.masked_array(X, y[:, None])), y, atol=0.05)
    model, doubled = plain().fit(X, X[:, 0]), sparse.csr_array(([10.0, 10.0], [0, 0], [0, 2]), (1, 1))
    assert model.predict(doubled) == model.predict([[20]])
    assert doubled.nnz == 2


@pytest.mark.parametrize(
    ("X", "y", "weight", "message"),
    [
        (
            pd.DataFrame({"age": [*range(16), "n/a"]}),
            range(17),
            None,
            "'age' should hold numbers but has 'n/a' in row 17",
        ),
        (pd.DataFrame({"a": []}), [], None, "empty"),
        ([[1, 2], [3]], [1, 2], None, "not all of one length"),
        ([[1], [2]], [1, 2, 3], None, "one value for each of the 2 rows"),
        ([[1], [2]], [1, "high"], None, "y should hold numbers but has 'high' in row 2"),
        ([[1], [2]], [1, np.inf], None, "y is infinity"),
        ([[1], [2]], [1, 2], [1, -1], "sample_weight is negative"),
        ([[1], [2]], [1, 2], [0, 0], "zero in every row"),
    ],
)
def test_bad_input_is_named(X, y, weight, message):
    with pytest.raises(ValueError, match=message):
        plain().fit(X, y, weight)


def test_a_failed_fit_leaves_the_earlier_model():
    model = plain_classifier().fit([[0], [1]], ["a", "b"])
    with pytest.raises(ValueError, match="only one class, 'c'"):
        model.fit([[0, 1], [1, 1]], ["c", "c"])
    assert list(model.predict([[0], [1]])) == ["a", "b"]


def test_folds_are_even_within_each_class():
    classes = np.repeat([0, 1, 2], [100, 11, 1])
    folds = deal_folds(Target(classes, 1.0 * (np.arange(112) != 100), 3), 5, 0)
    assert_array_equal(np.bincount(folds[:100]), [20] * 5)
    assert_array_equal(np.bincount(folds[101:111]), [2] * 5)
    assert folds[100] == folds[111] == NO_FOLD


def test_batches_with_other_categories_are_matched_anew_and_leave_no_trace():
    def frame(values):
        return pd.DataFrame({"c": pd.Categorical(values, list(dict.fromkeys(values)))})

    schema, _ = learn_schema(as_table(frame(["a", "b", "c"])))
    for values in [["c", "b", "a"], ["b", "private", "a"], ["a", "c", "private"]] * 20:
        batch, expected = frame(values), [{"a": 0, "b": 1, "c": 2}.get(value, np.nan) for value in values]
        for _ in range(2):
            np.testing.assert_array_equal(schema.encode(as_table(batch), "").columns[0], expected)
    assert b"private" not in pickle.dumps(schema)


@pytest.mark.parametrize("name", ["^x$", "*"])
def test_a_polars_column_may_be_named_like_a_pattern(name):
    for values, expected in (["b", None, "a"], [1, np.nan, 0]), ([4, None, 2], [4, np.nan, 2]):
        _, features = learn_schema(as_table(pl.DataFrame([pl.Series(name, values)])))
        np.testing.assert_array_equal(features.columns[0], expected)
