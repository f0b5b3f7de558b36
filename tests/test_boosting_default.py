"""The default model: its derived columns, its blend and its soundness."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import mixed_frame, plain, plain_classifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

import keyaki as ky
from keyaki.boosting import recipes, training
from keyaki.table.derived import Arithmetic, CombinationStatistic, level_effects, ordered_folds

FIXTURES = Path(__file__).parent / "fixtures"


def crossed_frame(n_rows, seed=0):
    """The target depends on a ratio, and on a pair of categories in which neither alone says much."""
    rng, table = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(12, 12))
    a, b = rng.integers(12, size=(2, n_rows))
    frame = pd.DataFrame(rng.uniform(1, 9, (n_rows, 3)), columns=["price", "area", "noise"])
    frame = frame.assign(shop=[f"s{i}" for i in a], item=[f"i{i}" for i in b])
    return frame, 3.0 * (frame["price"] / frame["area"] > 1.3) + table[a, b] + rng.normal(0, 0.3, n_rows)


@pytest.fixture(scope="module")
def default():
    return ky.GradientBoostingRegressor().fit(*crossed_frame(2000))


def test_it_finds_crosses_and_beats_one_booster(default):
    assert {"price / area", "effect(shop, item)"} <= set(default.derived_columns_)
    assert not any("noise" in name for name in default.derived_columns_)
    frame, y = crossed_frame(4000, seed=1)
    lone = ky.GradientBoostingRegressor(2000).fit(*crossed_frame(2000))
    assert 1 - default.score(frame, y) < 0.7 * (1 - lone.score(frame, y))


def test_it_shows_what_it_chose(default):
    assert_allclose(sum(booster["weight"] for booster in default.boosters_), 1)
    assert sum(booster["n_estimators"] for booster in default.boosters_) == default.n_estimators_
    assert all(booster["name"] in str(default.summary()) for booster in default.boosters_)
    assert "price / area" in str(default.summary())


def test_it_is_whole_after_saving(default, tmp_path):
    default.save(tmp_path / "model")
    loaded, frame = ky.load(tmp_path / "model"), crossed_frame(500, seed=1)[0]
    assert_array_equal(loaded.predict(frame), default.predict(frame))
    assert loaded.summary() == default.summary()
    assert default._predictor._sieve is not None  # or else prediction would be slow


@pytest.mark.parametrize("name", ["default", "plain", "poisson", "ranker"])
def test_files_of_format_1_predict_as_when_they_were_saved(name):
    saved, model = (
        json.loads((FIXTURES / "boosting.json").read_text("utf-8")),
        ky.load(FIXTURES / f"boosting-{name}.keyaki"),
    )
    predict = getattr(model, "predict_proba", model.predict)
    assert_allclose(predict(pd.DataFrame(saved["rows"])), saved[name], rtol=1e-12)


def test_it_is_the_same_at_any_thread_count():
    frame, y = mixed_frame(3000)
    one, five = (ky.GradientBoostingClassifier(n_jobs=n_jobs).fit(frame, y > 1) for n_jobs in (1, 5))
    assert_array_equal(one.predict_proba(frame), five.predict_proba(frame))


def test_a_few_plain_rows_get_their_derived_columns():
    frame, y = crossed_frame(1000)
    X = frame.iloc[:, :3].to_numpy()
    model = ky.GradientBoostingRegressor().fit(X, y)
    assert model.derived_columns_
    assert_allclose(model.predict(X[:2]), model.predict(X)[:2])


def test_the_users_settings_hold_in_every_booster():
    model = ky.GradientBoostingRegressor(max_depth=2, learning_rate=0.3, derive_columns="none").fit(*crossed_frame(500))
    assert {(booster["max_depth"], booster["learning_rate"]) for booster in model.boosters_} == {(2, 0.3)}
    assert np.diff(model._predictor.ensemble.tree_starts).max() == 3


def test_a_very_large_table_gets_one_booster_and_no_refit(monkeypatch):
    for module in recipes, training:
        monkeypatch.setattr(module, "MOST_ROWS_TO_BLEND", 1000)
    model = ky.GradientBoostingRegressor().fit(*crossed_frame(3000))
    assert len(model.boosters_) == 1
    assert model.score(*crossed_frame(1000, seed=1)) > 0.9


def test_probabilities_are_calibrated():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(23_000, 6))
    y = rng.random(len(X)) < expit(1.5 * X[:, 0] + X[:, 1] * X[:, 2] - 1)
    p = ky.GradientBoostingClassifier().fit(X[:3000], y[:3000]).predict_proba(X[3000:])[:, 1]
    fifths = np.digitize(p, [0.2, 0.4, 0.6, 0.8])
    assert_allclose(np.bincount(fifths, y[3000:] - p) / np.bincount(fifths), 0, atol=0.05)


def test_weights_count_and_their_scale_does_not():
    frame, y = crossed_frame(1500)
    weight = np.random.default_rng(0).uniform(1, 2, 1500) * (np.arange(1500) % 3 > 0)
    small, large = (
        ky.GradientBoostingRegressor().fit(frame, y + 1e6 * (weight == 0), weight * 2.0**n) for n in (-20, 20)
    )
    assert_allclose(small.predict(frame), large.predict(frame))
    assert small.score(*crossed_frame(1000, seed=1)) > 0.8


@pytest.mark.parametrize("n_ids", [3000, 1000, 300])
def test_a_column_of_noise_ids_neither_helps_training_nor_hurts_testing(n_ids):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=13_000), "id": (rng.permutation(13_000) % n_ids).astype(str)})
    frame.loc[:2999, "id"] = (rng.permutation(3000) % n_ids).astype(str)
    y = rng.random(len(frame)) < expit(2 * frame["x"])
    control = frame.assign(id=rng.normal(size=len(frame)))  # noise that knows nothing of the target

    def losses(table):
        stumps = plain_classifier(60, max_depth=2).fit(table[:3000], y[:3000])
        model = ky.GradientBoostingClassifier().fit(table[:3000], y[:3000])
        return stumps.learning_curve_["train"][-1], log_loss(y[3000:], model.predict_proba(table[3000:]))

    (training_loss, test_loss), (control_loss, _), (_, bare_loss) = map(losses, (frame, control, frame[["x"]]))
    assert training_loss > 0.99 * control_loss
    assert test_loss < 1.01 * bare_loss


def test_a_rows_effect_comes_from_earlier_rows_alone():
    rng = np.random.default_rng(0)
    levels, folds = rng.integers(30, size=3000), ordered_folds(0, 3000)
    outcome = rng.normal(size=30)[levels] + rng.normal(size=3000)
    effects, ordered = level_effects(levels, 30, folds, outcome, None)
    deviations, counts = outcome - outcome.mean(), np.bincount(levels)
    shrinkage = np.mean(np.bincount(levels, deviations) / effects - counts)
    is_known = (levels[:, None] == levels) & (folds[:, None] > folds)
    assert_allclose(ordered, is_known @ deviations / (is_known.sum(axis=1) + shrinkage))


def test_one_booster_can_derive_columns_too():
    frame, y = crossed_frame(2000)
    numbers, categories = (
        plain(derive_columns=kind).fit(frame, y).derived_columns_ for kind in ("numbers", "categories")
    )
    assert "price / area" in numbers
    assert "effect(shop, item)" in categories
    assert not set(numbers) & set(categories)


def test_derived_columns_cope_with_missing_and_unseen_values():
    a, b = np.array([6, 6, np.nan, np.inf]), np.array([3, 0, 1, np.inf], np.float32)
    assert_array_equal(Arithmetic((0, 1), "/").compute(a, b), [2, np.nan, np.nan, np.nan])
    assert_array_equal(Arithmetic((0, 1), "+", -0.5).compute(a, b), [4.5, 6, np.nan, np.nan])
    pair = CombinationStatistic((0, 1), (3, 4), np.array([1, 7]), np.array([0.5, -2.0]), "effect")
    assert_array_equal(pair.compute(np.array([0, 1, 1, np.nan]), np.array([1, np.nan, 0, 2])), [0.5, -2, 0, 0])


@pytest.mark.parametrize("n_rows", [600, 30_000])
def test_leaving_out_settled_rows_keeps_many_classes_accurate_at_any_thread_count(n_rows):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=n_rows + 5000)
    X = 3 * np.eye(3)[y] + rng.normal(size=(len(y), 3))
    models = [ky.GradientBoostingClassifier(n_jobs=n, derive_columns="none") for n in (1, 7)]
    one, many = (model.fit(X[5000:], y[5000:]).predict_proba(X[:5000]) for model in models)
    np.testing.assert_array_equal(one, many)
    best = softmax(3 * X[:5000], axis=1)  # by Bayes' rule
    assert log_loss(y[:5000], one) < log_loss(y[:5000], best) + (0.04 if n_rows < 1000 else 0.006)
