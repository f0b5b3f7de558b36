"""Each mode of boosting beside the libraries known for it: 100 rounds at rate 0.1 on 255 bins."""

from functools import partial
from types import SimpleNamespace

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from scipy import sparse
from sklearn import metrics

import keyaki as ky
from benchmarks.datasets import Dataset, synthetic
from benchmarks.harness import race
from keyaki.boosting.ranking import list_queries, mean_ndcg

ROUNDS, RATE, N_ROWS, N_TEST, QUERY_SIZE = 100, 0.1, 60_000, 20_000, 50


def fit_keyaki(data, threads, groups=None, **settings):
    kind = ky.GradientBoostingClassifier if data.n_classes else ky.GradientBoostingRegressor
    model = (kind if groups is None else ky.GradientBoostingRanker)(ROUNDS, early_stopping=False, n_jobs=threads)
    model.set_params(learning_rate=RATE, **settings).fit(data.X, data.y, groups=groups)
    return model.predict_proba if data.n_classes else model.predict


def fit_lightgbm(data, threads, group=None, **settings):
    settings = {"objective": "binary" if data.n_classes else "regression", "learning_rate": RATE} | settings
    table = lightgbm.Dataset(data.X, data.y, group=group)
    model = lightgbm.train(settings | {"num_threads": threads, "verbose": -1}, table, ROUNDS)
    return partial(model.predict, num_threads=threads)


def fit_xgboost(data, threads, **settings):
    settings = {"objective": "binary:logistic" if data.n_classes else "reg:squarederror", "eta": RATE} | settings
    table = xgboost.QuantileDMatrix(data.X, data.y, max_bin=255, nthread=threads)
    return xgboost.train(settings | {"max_bin": 255, "nthread": threads}, table, ROUNDS).inplace_predict


def fit_catboost(data, threads, **settings):
    model = catboost.CatBoostClassifier(ROUNDS, learning_rate=RATE, depth=6, thread_count=threads, **settings)
    model.set_params(bootstrap_type="No", leaf_estimation_iterations=1, random_strength=0)
    model.set_params(verbose=False, allow_writing_files=False)
    model.fit(data.X, data.y, cat_features=list(data.X) if isinstance(data.X, pd.DataFrame) else [])
    return partial(model.predict_proba, thread_count=threads)


FITS = {"keyaki": fit_keyaki, "XGBoost": fit_xgboost, "LightGBM": fit_lightgbm, "CatBoost": fit_catboost}


def numbers(n_classes=2, n_rows=N_ROWS):
    return synthetic(n_rows, 28, n_classes, N_TEST)


def judged(loss, transform=lambda y: y):
    """A regression table whose target is transformed, with this loss of the target and the predictions."""
    data = numbers(0)
    data = data._replace(y=transform(data.y.astype(float)), y_test=transform(data.y_test.astype(float)))
    return SimpleNamespace(**data._asdict(), loss=partial(loss, data.y_test))


def categories(form):
    """Ten columns of 30 levels, each with an effect, and with one for a pair of them."""
    rng = np.random.default_rng(0)
    codes = rng.integers(30, size=(N_ROWS + N_TEST, 10))
    scores = rng.normal(0, 0.5, (30, 10))[codes, np.arange(10)].sum(axis=1) + rng.normal(size=(30, 30))[*codes.T[:2]]
    y = (scores > rng.logistic(size=len(scores))).astype(int)
    if form == "frame":
        X = pd.DataFrame(codes, columns=list("abcdefghij")).astype("category")
    else:
        X = np.eye(30, dtype=np.float32)[codes].reshape(len(codes), -1)
        X = sparse.csr_matrix(X) if form == "sparse" else X
    return Dataset(X[:N_ROWS], y[:N_ROWS], X[N_ROWS:], y[N_ROWS:], 2)


def counts(y):
    return np.random.default_rng(0).poisson(np.exp(y / 3)).astype(float)


def ranking_loss(y, scores):
    rows = np.arange(len(y))
    return 1 - mean_ndcg(list_queries(rows, rows // QUERY_SIZE, y), scores)


def smooth_absolute(y, raw):
    return (raw - y) / np.sqrt(1 + (raw - y) ** 2), np.ones_like(raw)


SYMMETRIC = {"growth": "symmetric", "min_samples_leaf": 1, "l2_regularization": 3}
DEPTHWISE = {"growth": "depthwise", "min_samples_leaf": 1, "l2_regularization": 1, "min_curvature_leaf": 1}
SHARES = {"max_features_per_tree": 0.8, "max_features": 0.8}
DIRECTIONS, GROUPS = [1, -1] + [0] * 26, [list(range(14)), list(range(14, 28))]

# For each case: its table, our settings, and each peer's.
CASES = {
    "depth-wise, L1, least gain, column draws": (
        numbers,
        DEPTHWISE | SHARES | {"l1_regularization": 1, "min_split_gain": 1},
        {"XGBoost": {"alpha": 1, "gamma": 1, "colsample_bytree": 0.8, "colsample_bynode": 0.8}},
    ),
    "leaf-wise": (numbers, {}, {"LightGBM": {}}),
    "GOSS": (numbers, {"sampling": "goss"}, {"LightGBM": {"data_sample_strategy": "goss"}}),
    "random thresholds": (numbers, {"splitter": "random"}, {"LightGBM": {"extra_trees": True}}),
    "bundling, 300 one-hot columns": (partial(categories, "dense"), {}, {"LightGBM": {}}),
    "the same as a sparse matrix": (partial(categories, "sparse"), {}, {"LightGBM": {}}),
    "symmetric": (numbers, SYMMETRIC, {"CatBoost": {}}),
    "ordered": (partial(numbers, 2, 20_000), SYMMETRIC | {"ordered": True}, {"CatBoost": {"boosting_type": "Ordered"}}),
    "statistics with pairs": (
        partial(categories, "frame"),
        SYMMETRIC | {"derive_columns": "categories"},
        {"CatBoost": {"max_ctr_complexity": 3}},
    ),
    "absolute error": (
        partial(judged, metrics.mean_absolute_error),
        {"loss": "absolute_error"},
        {"LightGBM": {"objective": "l1"}},
    ),
    "Huber": (
        partial(judged, metrics.mean_absolute_error),
        {"loss": "huber", "huber_delta": 1},
        {"LightGBM": {"objective": "huber", "alpha": 1}},
    ),
    "quantile": (
        partial(judged, partial(metrics.mean_pinball_loss, alpha=0.8)),
        {"loss": "quantile", "quantile": 0.8},
        {"LightGBM": {"objective": "quantile", "alpha": 0.8}},
    ),
    "Poisson": (
        partial(judged, metrics.mean_poisson_deviance, counts),
        {"loss": "poisson"},
        {"LightGBM": {"objective": "poisson"}},
    ),
    "gamma": (
        partial(judged, metrics.mean_gamma_deviance, lambda y: np.exp(y / 3)),
        {"loss": "gamma"},
        {"LightGBM": {"objective": "gamma"}},
    ),
    "Tweedie": (
        partial(judged, partial(metrics.mean_tweedie_deviance, power=1.5), counts),
        {"loss": "tweedie"},
        {"LightGBM": {"objective": "tweedie"}},
    ),
    "LambdaRank": (
        partial(judged, ranking_loss, lambda y: np.digitize(y, [0, 2, 3, 4])),
        {"groups": np.arange(N_ROWS) // QUERY_SIZE},
        {"LightGBM": {"objective": "lambdarank", "group": [QUERY_SIZE] * (N_ROWS // QUERY_SIZE)}},
    ),
    "own loss": (
        partial(judged, metrics.mean_absolute_error),
        {"loss": smooth_absolute},
        {"LightGBM": {"objective": lambda raw, table: smooth_absolute(table.get_label(), raw)}},
    ),
    "monotonic": (
        numbers,
        DEPTHWISE | {"monotonic_cst": DIRECTIONS},
        {"XGBoost": {"monotone_constraints": tuple(DIRECTIONS)}},
    ),
    "interaction groups": (
        numbers,
        DEPTHWISE | {"interaction_cst": GROUPS},
        {"XGBoost": {"interaction_constraints": str(GROUPS)}},
    ),
}


def run(options):
    def prepare(make, ours, theirs):
        data, settings = make(), {"keyaki": ours} | theirs
        contenders = {name: partial(FITS[name], threads=options.threads, **each) for name, each in settings.items()}
        contenders["keyaki"](data)(data.X_test)  # compilation is measured apart
        return data, contenders

    race("Modes of boosting", {name: partial(prepare, *case) for name, case in CASES.items()}, options)
