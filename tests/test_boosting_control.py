"""Steering a fit: what it stops by, its time, its callback, and going on from a fitted model."""

import itertools

import numpy as np
import pytest
from helpers import mixed_frame, plain
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import keyaki as ky
from keyaki.boosting import stopping


def noisy(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    return X, X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=n_rows)


@pytest.mark.parametrize(
    ("metric", "n_classes", "reference"),
    [
        ("auc", 2, lambda y, p, **weight: metrics.roc_auc_score(y, p[:, 1], **weight)),
        ("auc", 3, lambda y, p, **weight: metrics.roc_auc_score(y, p, multi_class="ovr", **weight)),
        ("f1", 3, lambda y, p, **weight: metrics.f1_score(y, p.argmax(axis=1), average="macro", **weight)),
        ("accuracy", 2, lambda y, p, **weight: metrics.accuracy_score(y, p.argmax(axis=1), **weight)),
        ("log_loss", 3, metrics.log_loss),
        ("rmse", 0, metrics.root_mean_squared_error),
        ("mae", 0, metrics.mean_absolute_error),
        (metrics.mean_pinball_loss, 0, metrics.mean_pinball_loss),
    ],
)
def test_early_stopping_keeps_the_best_round_by_the_metric(metric, n_classes, reference):
    (X, y), (X_val, y_val), weight = noisy(500), noisy(500, seed=1), np.arange(500) % 3
    y, y_val = (np.digitize(each, [0, 1][: n_classes - 1]) if n_classes else each for each in (y, y_val))
    model = (ky.GradientBoostingClassifier if n_classes else ky.GradientBoostingRegressor)(500, metric=metric)
    model.fit(X, y, X_val=X_val, y_val=y_val, sample_weight_val=weight)
    curve, final = model.learning_curve_["metric"], getattr(model, "predict_proba", model.predict)(X_val)
    assert_allclose(curve[model.n_estimators_], reference(y_val, final, sample_weight=weight))
    assert_allclose(curve[model.n_estimators_], (max if metric in ("auc", "f1", "accuracy") else min)(curve), 2e-4)


@pytest.mark.parametrize("way", ["groups", "splits"])
@pytest.mark.parametrize("n_estimators", [None, 500])
def test_early_stopping_can_keep_a_groups_rows_together(way, n_estimators):
    rng, groups = np.random.default_rng(0), np.arange(1000) // 10
    X, y = rng.normal(size=(100, 4))[groups], rng.normal(size=100)[groups]
    splits = [(np.flatnonzero(groups % 3 != fold), np.flatnonzero(groups % 3 == fold)) for fold in range(3)]
    model = ky.GradientBoostingRegressor(n_estimators)
    assert model.fit(X, y).score(X, y) > 0.9  # copies on both sides reward learning by heart
    assert model.fit(X, y, **{way: groups if way == "groups" else splits}).score(X, y) < 0.7


@pytest.mark.parametrize("splits", [[], [([0, 1], [1, 2])], [([0], [99])], [[0, 1, 2]]])
def test_bad_splits_are_named(splits):
    with pytest.raises(ValueError, match="splits"):
        ky.GradientBoostingRegressor().fit(*noisy(30), splits=splits)


@pytest.mark.parametrize("settings", [{}, {"n_estimators": 50}, {"n_estimators": 50, "early_stopping": False}])
def test_a_callback_sees_every_round_and_can_stop_the_fit(settings):
    (X, y), rounds, model = noisy(300), [], ky.GradientBoostingRegressor(**settings)
    stages = list(model.fit(X, y).staged_predict(X))
    assert_array_equal(model.fit(X, y, callback=rounds.append).predict(X), stages[-1])
    assert [each.number for each in rounds] == list(range(1, model.n_estimators_ + 1))
    assert rounds[-1].train_loss < rounds[0].train_loss
    assert_allclose(model.fit(X, y, callback=lambda each: each.number == 2).predict(X), stages[1])


def test_a_callback_is_told_the_validation_loss():
    (X, y), (X_val, y_val), rounds = noisy(300), noisy(300, seed=1), []
    model = ky.GradientBoostingRegressor(500).fit(X, y, X_val=X_val, y_val=y_val, callback=rounds.append)
    assert_allclose([each.validation_loss for each in rounds], model.learning_curve_["validation"][1:])


@pytest.mark.parametrize("settings", [{}, {"n_estimators": 10**6, "early_stopping": False}])
def test_a_time_limit_returns_the_model_so_far(settings, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(stopping.time, "monotonic", lambda: float(next(ticks)))  # a second passes at each look
    X, y = noisy(500)
    model = ky.GradientBoostingRegressor(time_limit=12 if settings else 60, n_jobs=1, **settings).fit(X, y)
    assert next(ticks) < (20 if settings else 70)
    assert 1 < model.n_estimators_ < 10**5
    assert model.score(X, y) > 0


@pytest.mark.parametrize("settings", [{}, {"subsample": 0.6, "max_features": 0.5}, {"loss": "absolute_error"}])
def test_continuing_a_saved_model_is_as_if_it_had_never_stopped(settings, tmp_path):
    frame, y = mixed_frame(2000)
    plain(n_estimators=10, **settings).fit(frame, y).save(tmp_path / "model")
    model = ky.load(tmp_path / "model").set_params(warm_start=True, n_estimators=25).fit(frame, y)
    whole = plain(n_estimators=25, **settings).fit(frame, y)
    assert_allclose(model.predict(frame), whole.predict(frame), atol=1e-9)
    assert_allclose(model.feature_importances_, whole.feature_importances_)
    with pytest.raises(ValueError, match="25 rounds so far"):
        model.fit(frame, y)


def test_the_default_can_go_on_with_new_rows():
    (frame, y), (new_frame, new_y), (test_frame, test_y) = (mixed_frame(1000, seed) for seed in range(3))
    model = ky.GradientBoostingRegressor(warm_start=True).fit(frame, y)
    before, n_rounds = model.predict(test_frame), model.n_estimators_
    model.fit(new_frame, new_y + 3 * new_frame["open"])
    assert_allclose(next(itertools.islice(model.staged_predict(test_frame), n_rounds - 1, None)), before)
    assert model.score(test_frame, test_y + 3 * test_frame["open"]) > 0.9


@pytest.mark.parametrize(("theirs", "ours"), [("num_leaves", "max_leaf_nodes"), ("learnin_rate", "learning_rate")])
def test_an_unknown_parameter_is_answered_with_ours(theirs, ours):
    with pytest.raises(TypeError, match=f"{theirs}.*{ours}"):
        ky.GradientBoostingClassifier(**{theirs: 1})
    with pytest.raises(ValueError, match=f"{theirs}.*{ours}"):
        ky.GradientBoostingRanker().set_params(**{theirs: 1})
    with pytest.raises(TypeError, match=r"eval_set.*X_val"):
        plain().fit(*noisy(9), eval_set=[])
