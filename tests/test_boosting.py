import numpy as np
import pandas as pd
import pytest
from helpers import mixed_frame, plain, plain_classifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import keyaki as ky


def noisy(n_rows, n_columns=5, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    return X, X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=n_rows)


def test_boosted_stumps_on_a_sine_wave():
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 1, 100))[:, None]
    y, grid = np.sin(2 * np.pi * x[:, 0]) + rng.normal(0, 0.2, 100), np.linspace(0, 1, 500)
    model = plain(n_estimators=200, max_depth=1, learning_rate=0.3).fit(x, y)
    train, test = list(model.staged_predict(x)), list(model.staged_predict(grid[:, None]))
    rounds = np.array([1, 5, 20, 50, 200]) - 1
    assert_allclose(
        [root_mean_squared_error(y, train[i]) for i in rounds], [0.560, 0.355, 0.237, 0.170, 0.134], atol=6e-4
    )
    errors = [root_mean_squared_error(np.sin(2 * np.pi * grid), test[i]) for i in rounds]
    assert_allclose(errors, [0.553, 0.306, 0.177, 0.103, 0.108], atol=6e-4)


@pytest.mark.parametrize("l2", [0, 1e-6, 1, 10])
@pytest.mark.parametrize("settings", [{}, {"early_stopping": False}])
def test_rare_classes_do_not_make_it_diverge(l2, settings):
    def draw(seed):
        y = np.repeat(np.arange(5), [15_000, 4000, 980, 12, 8])
        return np.random.default_rng(seed).normal(size=(len(y), 5)) + 4 * np.eye(5)[y], y

    model, (X, y) = ky.GradientBoostingClassifier(l2_regularization=l2, **settings).fit(*draw(0)), draw(1)
    assert log_loss(y, model.predict_proba(X)) < 0.03


@pytest.mark.parametrize("n_classes", [0, 2, 4])
@pytest.mark.parametrize("shape", [(300, 3), (40_000, 6), (3000, 70)])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_model_is_the_same_at_any_thread_count(n_classes, shape, is_sparse, tmp_path):
    X, y = noisy(*shape)
    X[X < -1], X[::9, 1] = 0, np.nan
    X, weight = sparse.csr_array(X) if is_sparse else X, np.random.default_rng(1).random(len(y))
    kind, y = (
        (ky.GradientBoostingClassifier, np.floor(y) % n_classes) if n_classes else (ky.GradientBoostingRegressor, y)
    )
    files = []
    for n_jobs in 1, 2, 3, 7:
        model = kind(4, subsample=0.8, max_features=0.7, n_jobs=n_jobs, random_state=3).fit(X, y, weight)
        model.set_params(n_jobs=None).save(tmp_path / "model")
        files.append((tmp_path / "model").read_bytes())
    assert len(set(files)) == 1


def test_sparse_and_dense_tables_give_one_model():
    X, y = noisy(3000, 12)
    X[abs(X) < 1], X[::11, 0] = 0, np.nan
    weight = np.arange(3000) % 3
    expected = plain().fit(X, y, weight).predict(X)
    assert_array_equal(plain().fit(sparse.csc_matrix(X), y, weight).predict(X), expected)


def test_a_huge_sparse_table_is_not_made_dense():
    rows = np.arange(100_000)
    X = sparse.csr_array((np.ones(100_000), (rows, rows % 10 * 99_999)), (100_000, 1_000_000))
    assert_allclose(plain(learning_rate=0.5).fit(X, rows % 10).predict(X), rows % 10, atol=1e-3)


@pytest.mark.parametrize("sampling", [{"subsample": 0.5}, {"max_features": 0.4}])
def test_the_seed_decides_the_draws(sampling):
    X, y = noisy(2000)
    first, again, other = (plain(random_state=seed, **sampling).fit(X, y).predict(X) for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert (first != other).any()
    assert root_mean_squared_error(y, first) < 1.15


def test_subsample_draws_that_share_of_the_rows():
    ensemble = plain(n_estimators=5, subsample=0.3).fit(*noisy(20_000))._predictor.ensemble
    assert_allclose(ensemble.leaf_weights.sum(), 5 * 6000, rtol=0.02)


def test_the_plain_booster_keeps_to_its_limits():
    X, y = noisy(5000)
    ensemble = plain(n_estimators=7, max_leaf_nodes=9, min_samples_leaf=200).fit(X, y)._predictor.ensemble
    assert_array_equal(np.diff(ensemble.tree_starts), [8] * 7)
    assert ensemble.leaf_weights.min() >= 200
    assert len(np.unique(plain(n_estimators=1, max_depth=3).fit(X, y).predict(X))) == 8
    assert len(np.unique(plain(max_bins=4).fit(X[:, :1], y).predict(X[:, :1]))) == 4


def test_a_tree_without_limits_fits_every_row():
    X, y = noisy(3000)
    assert_allclose(plain(n_estimators=2, max_leaf_nodes=None, learning_rate=1).fit(X, y).predict(X), y, atol=1e-5)


@pytest.mark.parametrize("n_rows", [2000, 12_000])
def test_early_stopping_picks_the_low_point_of_the_curve(n_rows):
    X, y = noisy(n_rows)
    model = ky.GradientBoostingRegressor(2000).fit(X, y)
    curve = model.learning_curve_["validation"]
    assert 10 < curve.argmin() < len(curve) - 1 < 400
    assert model.n_estimators_ == pytest.approx(curve.argmin() / 0.8, rel=0.1)
    assert_array_equal(
        model.predict(X), plain(n_estimators=model.n_estimators_, min_samples_leaf=20).fit(X, y).predict(X)
    )


@pytest.mark.parametrize(("train_as", "validate_as"), [(np.array, sparse.csr_array), (sparse.csr_array, np.array)])
def test_the_curve_is_the_loss_of_the_staged_predictions(train_as, validate_as):
    (X, y), (X_val, y_val) = noisy(1000), noisy(2500, seed=1)
    y, y_val, weight = np.digitize(y, [-1, 1]), np.digitize(y_val, [-1, 1]), np.arange(2500) % 3
    model = ky.GradientBoostingClassifier(2000, subsample=0.7)
    model.fit(train_as(X), y, X_val=validate_as(X_val), y_val=y_val, sample_weight_val=weight)
    for name, table, labels, weights in ("train", X, y, None), ("validation", X_val, y_val, weight):
        losses = [log_loss(labels, p, sample_weight=weights) for p in model.staged_predict_proba(table)]
        assert_allclose(model.learning_curve_[name][1 : model.n_estimators_ + 1], losses)
    assert losses[-1] < model.learning_curve_["validation"].min() * 1.001
    assert_array_equal(list(model.staged_decision_function(X))[-1], model.decision_function(X))
    assert_array_equal(list(model.staged_predict(X))[-1], model.predict(X))


@pytest.mark.parametrize("n_rows", [2, 3, 8, 21, 39])
def test_defaults_learn_from_a_tiny_table(n_rows):
    X = np.arange(n_rows)[:, None]
    y = X[:, 0] >= n_rows / 2
    assert_array_equal(ky.GradientBoostingClassifier().fit(X, y).predict(X), y)


def test_a_class_of_one_row_is_kept():
    X, y = noisy(300)
    model = ky.GradientBoostingClassifier().fit(X, np.append(np.where(y[1:] > 0, "a", "b"), "lone"))
    assert list(model.classes_) == ["a", "b", "lone"]
    assert np.isfinite(model.learning_curve_["validation"]).all()
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_a_constant_target_or_table_gives_a_constant():
    X, y = noisy(100)
    assert_array_equal(ky.GradientBoostingRegressor().fit(X, np.full(100, 0.1)).predict(X), 0.1)
    assert_allclose(ky.GradientBoostingRegressor().fit(np.ones((100, 2)), y).predict(X[:, :2]), y.mean(), atol=0.01)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_the_scale_of_target_or_weights_does_not_matter(scale):
    X, y = noisy(500)
    scale, weight = 2.0 ** np.round(np.log2(scale)), np.random.default_rng(1).uniform(0.5, 1, 500)
    expected = plain().fit(X, y, weight).predict(X)
    assert_array_equal(plain().fit(X, y * scale, weight).predict(X) / scale, expected)
    assert_array_equal(plain().fit(X, y, weight * scale).predict(X), expected)


@pytest.mark.parametrize("extreme", ["target", "weight"])
def test_one_extreme_row_does_not_blind_it_to_the_rest(extreme):
    x = np.random.default_rng(0).uniform(0, 1, (20_000, 1))
    y, weight = np.sin(6 * x[:, 0]), np.ones(20_000)
    (y if extreme == "target" else weight)[x.argmax()] = 1e10
    model = plain(n_estimators=60, learning_rate=0.5, min_samples_leaf=20).fit(x, y, weight)
    assert np.median(abs(model.predict(x) - y)) < 0.02


def test_importances_are_shares_of_gain_in_the_users_columns():
    frame, y = mixed_frame(8000)
    importances = pd.Series(ky.GradientBoostingRegressor().fit(frame, y).feature_importances_, frame.columns)
    assert_allclose(importances.sum(), 1)
    assert importances.idxmax() == "size"
    assert importances[["count", "open"]].max() < 0.01 < 0.08 < importances[["colour", "shop", "day"]].min()


def test_it_works_in_a_pipeline_and_a_search():
    X, y = noisy(600)
    pipeline = make_pipeline(StandardScaler(), plain_classifier())
    search = GridSearchCV(pipeline, {"gradientboostingclassifier__learning_rate": [1e-4, 0.1]}, scoring="neg_log_loss")
    assert search.fit(X, y > 0).best_params_ == {"gradientboostingclassifier__learning_rate": 0.1}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_estimators", value) for value in (0, 2.5, True, "9")],
        *[("learning_rate", value) for value in (0, np.nan, np.inf, None)],
        *[("max_bins", 256), ("subsample", 1.1), ("max_features", 0), ("max_leaf_nodes", 1), ("n_jobs", 0)],
        *[("l2_regularization", -1), ("early_stopping", "auto"), ("random_state", -1), ("categorical_features", [7])],
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        ky.GradientBoostingRegressor(**{name: value}).fit(*noisy(30))


def test_a_rate_that_diverges_is_refused():
    with pytest.raises(ValueError, match="learning_rate"):
        plain(n_estimators=500, learning_rate=50).fit(*noisy(100))


def test_bad_validation_data_is_named():
    X, y = noisy(50)
    with pytest.raises(ValueError, match="X_val and y_val go together"):
        plain().fit(X, y, X_val=X)
    with pytest.raises(ValueError, match="y_val has the classes 2"):
        plain_classifier().fit(X, np.arange(50) % 2, X_val=X, y_val=np.arange(50) % 3)
