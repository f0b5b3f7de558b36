"""The ways of growing, sampling and penalising, and the constraints."""

import numpy as np
import pandas as pd
import pytest
from helpers import mixed_frame, plain, plain_classifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import root_mean_squared_error

import keyaki as ky
from keyaki.table import bins, bundles
from keyaki.trees.ensemble import select_trees

MODES = [
    {"growth": "depthwise", "max_leaf_nodes": 12},
    {"growth": "symmetric", "max_depth": 4},
    {"growth": "symmetric", "splitter": "random"},
    {"splitter": "random"},
    {"sampling": "goss"},
    {"ordered": True, "growth": "symmetric"},
    {"l1_regularization": 3.0, "min_split_gain": 1.0, "max_features_per_tree": 0.7},
]


def noisy(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5))
    return X, X[:, 0] + np.sin(3 * X[:, 1]) + X[:, 2] * X[:, 3] + rng.normal(size=n_rows)


def paths(model):
    """For each tree, the splits on the way to each of its leaves."""
    ensemble = model._predictor.ensemble

    def below(splits, node):
        if node < 0 or not len(splits):
            return [[]]
        return [[splits[node], *rest] for side in ("left", "right") for rest in below(splits, splits[node][side])]

    return [below(select_trees(ensemble, i, i + 1).splits, 0) for i in range(len(ensemble.tree_outputs))]


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_each_mode_learns_and_is_the_same_at_any_thread_count(mode):
    frame, y = mixed_frame(40_000)
    one, three = (plain(n_estimators=20, learning_rate=0.4, n_jobs=n_jobs, **mode).fit(frame, y) for n_jobs in (1, 3))
    assert_array_equal(one.predict(frame), three.predict(frame))
    new_frame, new_y = mixed_frame(2000, seed=1)
    assert root_mean_squared_error(new_y, one.predict(new_frame)) < 0.4


@pytest.mark.parametrize("mode", [mode for mode in MODES if "ordered" not in mode], ids=str)
def test_the_curve_is_the_loss_of_the_stored_trees(mode):
    frame, y = mixed_frame(1000)
    frame = frame.drop(columns="shop")  # whose effects differ between training and predicting
    model = plain(n_estimators=10, **mode).fit(frame, y)
    assert_allclose(model.learning_curve_["train"][-1], np.mean((model.predict(frame) - y) ** 2) / 2)


def test_depthwise_growth_finishes_a_level_before_the_next():
    for tree in paths(plain(n_estimators=3, growth="depthwise", max_leaf_nodes=11).fit(*noisy(2000))):
        assert sorted(map(len, tree)) == [3] * 5 + [4] * 6


def test_a_symmetric_tree_asks_the_best_question_for_each_whole_level():
    X, y = noisy(200)
    cells, residuals = np.zeros(200, int), y - y.mean()

    def fit_of(cells):
        return (np.bincount(cells, residuals) / np.maximum(np.bincount(cells), 1))[cells]

    for _ in range(3):
        cells = max((2 * cells + (column > value) for column in X.T for value in column), key=lambda c: fit_of(c) @ y)
    model = plain(n_estimators=1, learning_rate=1, growth="symmetric", max_depth=3).fit(X, y)
    assert_allclose(model.predict(X), y.mean() + fit_of(cells), atol=1e-4)


@pytest.mark.parametrize(
    "settings", [{"reg_alpha": 8.0, "reg_lambda": 3.0}, {"gamma": 12.0, "max_depth": 1}, {"min_child_weight": 30.0}]
)
def test_penalties_mean_what_they_do_in_xgboost(settings):
    xgboost = pytest.importorskip("xgboost")
    X, y = noisy(240)
    settings = {"reg_alpha": 0, "reg_lambda": 0, "gamma": 0, "min_child_weight": 0, "max_depth": 3} | settings
    theirs = xgboost.XGBRegressor(n_estimators=12, learning_rate=0.3, base_score=y.mean(), **settings).fit(X, y)
    names = "l1_regularization", "l2_regularization", "min_split_gain", "min_curvature_leaf", "max_depth"
    ours = plain(
        n_estimators=12, learning_rate=0.3, growth="depthwise", **dict(zip(names, settings.values(), strict=True))
    )
    assert_allclose(ours.fit(X, y).predict(X), theirs.predict(X), atol=2e-3)


def test_columns_are_drawn_for_each_tree():
    trees = paths(plain(max_features_per_tree=0.4).fit(*noisy(1000)))
    used = [frozenset(split["feature"] for path in tree for split in path) for tree in trees]
    assert max(map(len, used)) == 2
    assert len(set(used)) > 5


def test_goss_stands_for_all_the_rows_and_beats_drawing_evenly():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 3))
    y = (X**2).sum(axis=1) < 0.8
    assert_allclose(
        plain(n_estimators=1, sampling="goss").fit(X, X[:, 0])._predictor.ensemble.leaf_weights.sum(), 2e4, 0.05
    )
    goss, uniform = (plain_classifier(60, sampling=way, subsample=0.1).fit(X, y) for way in ("goss", "uniform"))
    assert goss.learning_curve_["train"][-1] < uniform.learning_curve_["train"][-1]


def test_ordered_boosting_fits_noise_less():
    rng = np.random.default_rng(0)
    X, y, X_test, y_test = (*(rng.normal(size=shape) for shape in ((400, 10), 400, (4000, 10), 4000)),)
    ordered, usual = (plain(n_estimators=100, max_depth=4, ordered=each).fit(X, y) for each in (True, False))
    assert ordered.learning_curve_["train"][-1] > 1.5 * usual.learning_curve_["train"][-1]
    assert ordered.score(X_test, y_test) > usual.score(X_test, y_test)


@pytest.mark.parametrize("mode", [{}, {"growth": "symmetric"}, {"n_jobs": 3, "subsample": 0.7, "max_features": 0.5}])
def test_bundling_changes_no_prediction(mode, monkeypatch):
    rng = np.random.default_rng(0)
    one_hot = [np.eye(n_levels)[rng.integers(n_levels, size=12_000)] for n_levels in (3, 20, 100)]
    one_hot[1] *= rng.choice([-2, -1, 1, 3, np.nan], (12_000, 1)).repeat(20, axis=1).clip(-2) ** one_hot[1]
    X = rng.permutation(np.column_stack([*one_hot, rng.normal(size=(12_000, 40))]), axis=1)
    y, lanes = np.nan_to_num(X) @ rng.normal(size=X.shape[1]), []
    monkeypatch.setattr(bins, "to_lanes", lambda *given: lanes.append(bundles.to_lanes(*given)) or lanes[-1])
    bundled = plain(n_estimators=10, **mode).fit(X, y).predict(X)
    assert len(lanes[0]) < 55
    monkeypatch.setattr(bundles, "FEWEST_ROWS", 10**9)
    assert_array_equal(plain(n_estimators=10, **mode).fit(X, y).predict(X), bundled)


def sweep(predict, X, column):
    """Predictions, (n_rows, n_values), as one column rises."""
    values = np.linspace(-3, 3, 80)
    table = X[:40].repeat(len(values), axis=0)
    table[:, column] = np.tile(values, 40)
    return predict(table).reshape(40, -1)


LOSSES = ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]


@pytest.mark.parametrize("loss", [*LOSSES, "log_loss", "lambdarank", "own"])
@pytest.mark.parametrize(("seed", "mode"), list(enumerate([None, {}, *MODES[1:5]])))
def test_a_monotonic_constraint_holds_under_every_loss(loss, seed, mode):
    X, y = noisy(400, seed)
    X[np.random.default_rng(seed).random(X.shape) < 0.05] = np.nan
    settings = {"monotonic_cst": [1, -1, 1, 0, 0]}
    if mode is not None:
        settings |= {"n_estimators": 15, "early_stopping": False, "learning_rate": 0.5, "min_samples_leaf": 2} | mode
    if loss == "log_loss":
        predict = ky.GradientBoostingClassifier(**settings).fit(X, y > 0).decision_function
    elif loss == "lambdarank":
        predict = (
            ky.GradientBoostingRanker(**settings).fit(X, np.digitize(y, [0, 2]), groups=np.arange(400) % 30).predict
        )
    else:
        own = {"loss": lambda y, raw: (np.tanh(raw - y), np.ones_like(y))} if loss == "own" else {"loss": loss}
        predict = ky.GradientBoostingRegressor(**own, quantile=0.8, **settings).fit(X, np.exp(y / 3)).predict
    steps = [direction * np.diff(sweep(predict, X, column)) for column, direction in enumerate([1, -1, 1])]
    assert np.min(steps) >= 0
    assert steps[0].max() > 0


def test_ordered_boosting_keeps_a_monotonic_constraint():
    X, y = noisy(400)
    assert np.diff(sweep(plain(ordered=True, monotonic_cst={1: 1}).fit(X, y).predict, X, 1)).min() >= 0


def test_a_rising_quantile_of_a_wavy_target():
    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, (3000, 2))
    y = X[:, 0] + np.sin(4 * X[:, 0]) + rng.normal(0, 0.5, 3000)
    model = ky.GradientBoostingRegressor(loss="quantile", quantile=0.8, monotonic_cst={0: 1}).fit(X, y)
    assert np.diff(sweep(model.predict, X, 0)).min() >= 0
    assert np.mean(y < model.predict(X)) == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize(("seed", "mode"), list(enumerate([None, {}, *MODES[:4]])))
def test_columns_interact_only_within_their_groups(seed, mode):
    X, y = noisy(1000, seed)
    frame, groups = pd.DataFrame(X, columns=list("abcde")), [{"a", "c"}, {"c", "d"}]
    model = ky.GradientBoostingRegressor() if mode is None else plain(**mode)
    model.set_params(interaction_cst=groups).fit(frame, y + X[:, 0] * X[:, 1] + 2 * X[:, 3])
    sources = model._encoder.feature_sources
    used = [{"abcde"[j] for split in path for j in sources[split["feature"]]} for tree in paths(model) for path in tree]
    assert all(any(each <= group for group in [*groups, {"b", "e"}]) for each in used)
    assert {"c", "d"} in used


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"monotonic_cst": {"sise": 1}}, "Did you mean 'size'"),
        ({"monotonic_cst": {"size": 2}}, "takes 1"),
        ({"monotonic_cst": {"colour": 1}}, "no order"),
        ({"monotonic_cst": [1]}, "list of 6 values"),
        ({"interaction_cst": ["size", "count"]}, "list of lists"),
        ({"growth": "symmetric", "max_depth": 30}, "at most 12"),
        ({"ordered": True, "loss": "huber"}, "ordered=True needs"),
        ({"loss": "quantile", "quantile": 1}, "quantile must be"),
    ],
)
def test_a_bad_choice_is_explained(settings, message):
    with pytest.raises(ValueError, match=message):
        plain(**settings).fit(*mixed_frame(50))


def test_a_monotonic_constraint_needs_two_classes():
    X, _ = noisy(60)
    with pytest.raises(ValueError, match="two classes"):
        plain_classifier(monotonic_cst={0: 1}).fit(X, np.arange(60) % 3)
