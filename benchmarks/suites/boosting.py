"""The plain booster: 100 rounds at rate 0.1 on 255 bins, with an L2 penalty of 1 and one row allowed in a leaf."""

from functools import partial

import catboost
import daal4py
import hessboost
import lightgbm
import pandas as pd
import xgboost
from scipy import sparse

import keyaki as ky
from benchmarks.datasets import as_matrix, real, real_tables, synthetic
from benchmarks.harness import race

ROUNDS, RATE, BINS, L2, LEAST_CURVATURE = 100, 0.1, 255, 1.0, 1e-3
DEPTH_6, LEAVES_255 = (6, None), (None, 255)
DEPTH_FOR_255_LEAVES = 8  # for the libraries that are quickest, or only work, level by level


def fit_keyaki(data, depth, leaves, threads):
    kind = ky.GradientBoostingClassifier if data.n_classes else ky.GradientBoostingRegressor
    model = kind(ROUNDS, learning_rate=RATE, max_depth=depth, max_leaf_nodes=leaves, min_samples_leaf=1)
    model.set_params(l2_regularization=L2, max_bins=BINS, early_stopping=False, n_jobs=threads).fit(data.X, data.y)
    return model.predict_proba if data.n_classes else model.predict


def xgboost_settings(data, depth, leaves, threads):
    objective = {0: "reg:squarederror", 2: "binary:logistic"}.get(data.n_classes, "multi:softprob")
    settings = {"objective": objective, "eta": RATE, "lambda": L2, "min_child_weight": LEAST_CURVATURE}
    settings |= {"tree_method": "hist", "max_bin": BINS, "nthread": threads, "max_depth": depth or 0}
    settings |= {"grow_policy": "lossguide", "max_leaves": leaves} if leaves else {}
    return settings | ({"num_class": data.n_classes} if data.n_classes > 2 else {})


def fit_xgboost(data, depth, leaves, threads):
    matrix = xgboost.QuantileDMatrix(data.X, data.y, max_bin=BINS, nthread=threads, enable_categorical=True)
    return xgboost.train(xgboost_settings(data, depth, leaves, threads), matrix, ROUNDS).inplace_predict


def fit_hessboost(data, depth, leaves, threads):
    matrix = hessboost.DMatrix(data.X, label=data.y)
    return hessboost.train(xgboost_settings(data, depth, leaves, threads), matrix, ROUNDS).predict


def fit_lightgbm(data, depth, leaves, threads):
    objective = {0: "regression", 2: "binary"}.get(data.n_classes, "multiclass")
    settings = {"objective": objective, "num_class": data.n_classes if data.n_classes > 2 else 1, "verbose": -1}
    settings |= {"learning_rate": RATE, "lambda_l2": L2, "max_bin": BINS, "num_threads": threads}
    settings |= {"max_depth": depth or -1, "num_leaves": leaves or 2**depth, "min_data_in_leaf": 1}
    model = lightgbm.train(settings, lightgbm.Dataset(data.X, data.y), ROUNDS)
    return partial(model.predict, num_threads=threads)


def fit_catboost(data, depth, leaves, threads):
    text = list(data.X.select_dtypes("category")) if isinstance(data.X, pd.DataFrame) else []
    gappy = [name for name in text if data.X[name].hasnans or data.X_test[name].hasnans]

    def prepare(X):  # it refuses a missing category
        return X.assign(**{name: X[name].cat.codes for name in gappy}) if gappy else X

    kind = catboost.CatBoostClassifier if data.n_classes else catboost.CatBoostRegressor
    model = kind(iterations=ROUNDS, learning_rate=RATE, depth=depth or DEPTH_FOR_255_LEAVES, l2_leaf_reg=L2)
    model.set_params(border_count=BINS - 1, bootstrap_type="No", leaf_estimation_iterations=1, random_strength=0)
    model.set_params(thread_count=threads, verbose=False, allow_writing_files=False)
    model.fit(prepare(data.X), data.y, cat_features=text)
    return lambda X: (model.predict_proba if data.n_classes else model.predict)(prepare(X), thread_count=threads)


def fit_onedal(data, depth, leaves, threads):
    daal4py.daalinit(threads)
    settings = {"maxIterations": ROUNDS, "shrinkage": RATE, "lambda_": L2, "fptype": "float"}
    settings |= {"maxTreeDepth": depth or DEPTH_FOR_255_LEAVES, "minObservationsInLeafNode": 1}
    settings |= {"splitMethod": "inexact", "maxBins": BINS, "minBinSize": 1}
    table = as_matrix(data.X), data.y.astype("float32")[:, None]
    if not data.n_classes:
        model = daal4py.gbt_regression_training(**settings).compute(*table).model
        return lambda X: daal4py.gbt_regression_prediction(fptype="float").compute(as_matrix(X), model).prediction
    model = daal4py.gbt_classification_training(data.n_classes, **settings).compute(*table).model
    predictor = partial(
        daal4py.gbt_classification_prediction, data.n_classes, "float", resultsToEvaluate="computeClassProbabilities"
    )
    return lambda X: predictor().compute(as_matrix(X), model).probabilities


CONTENDERS = {
    "keyaki": fit_keyaki,
    "hessboost": fit_hessboost,
    "oneDAL": fit_onedal,
    "XGBoost": fit_xgboost,
    "LightGBM": fit_lightgbm,
    "CatBoost": fit_catboost,
}

SYNTHETIC = {
    "2,000 × 20, binary": (DEPTH_6, 2_000, 20, 2),
    "30,000 × 28, binary": (DEPTH_6, 30_000, 28, 2),
    "300,000 × 10, regression": (DEPTH_6, 300_000, 10, 0),
    "1,000,000 × 28, binary": (DEPTH_6, 1_000_000, 28, 2),
    "100,000 × 200, regression": (DEPTH_6, 100_000, 200, 0),
    "20,000 × 800, binary": (DEPTH_6, 20_000, 800, 2, 20_000),
    "50,000 × 50, 7 classes": (DEPTH_6, 50_000, 50, 7),
    "30,000 × 28, regression, 255 leaves": (LEAVES_255, 30_000, 28, 0),
    "1,000,000 × 28, binary, 255 leaves": (LEAVES_255, 1_000_000, 28, 2),
    "50,000 × 200, binary, 255 leaves": (LEAVES_255, 50_000, 200, 2, 50_000),
    "200,000 × 800, 2% filled, binary": (DEPTH_6, 200_000, 800, 2, 100_000, 0.02),
    "50,000 × 300, 10% filled, regression": (DEPTH_6, 50_000, 300, 0, 100_000, 0.1),
    "10,000,000 × 28, binary": (DEPTH_6, 10_000_000, 28, 2, 1_000_000),
}


def run(options):
    def prepare(shape, make, *arguments):
        data = make(*arguments)
        names = [name for name in CONTENDERS if not (name == "oneDAL" and sparse.issparse(data.X))]
        settings = {"depth": shape[0], "leaves": shape[1], "threads": options.threads}
        return data, {name: partial(CONTENDERS[name], **settings) for name in names}

    fit_keyaki(synthetic(100, 4, 2, 100), *DEPTH_6, 1)  # compilation is measured apart
    cases = {name: partial(prepare, shape, synthetic, *size) for name, (shape, *size) in SYNTHETIC.items()}
    race("Boosting on made-up tables", cases, options)
    cases = {entry["name"]: partial(prepare, DEPTH_6, real, options.data, entry) for entry in real_tables(options.data)}
    race("Boosting on real frames", cases, options)
