"""SHAP values of trees. Each library explains a model of its own, trained with the same settings on the same rows.

`shap` explains scikit-learn's forests; for boosters it calls their own libraries. The models differ a little in
size, so where keyaki's has fewer leaves, the ratio is of the time for each leaf.
"""

import sys
from functools import partial

import lightgbm
import shap
import sklearn.ensemble
import xgboost

import keyaki as ky
from benchmarks.datasets import synthetic
from benchmarks.harness import best_time, figure, print_table

N_TRAINING_ROWS = 10_000


def boosters(data, threads, depth, n_leaves):
    """{library: (a function that explains a table, the number of leaves)}, for 100 rounds."""
    task = "Classifier" if data.n_classes else "Regressor"
    shared = {"n_estimators": 100, "learning_rate": 0.1, "n_jobs": threads}
    ours = getattr(ky, f"GradientBoosting{task}")(
        max_depth=depth, max_leaf_nodes=n_leaves, min_samples_leaf=5, early_stopping=False, **shared
    ).fit(data.X, data.y)
    policy = {"max_depth": depth} if depth else {"max_depth": 0, "max_leaves": n_leaves, "grow_policy": "lossguide"}
    xgb = getattr(xgboost, f"XGB{task}")(**policy, **shared).fit(data.X, data.y).get_booster()
    light = getattr(lightgbm, f"LGBM{task}")(
        max_depth=depth or -1, num_leaves=n_leaves, min_child_samples=5, verbose=-1, **shared
    ).fit(data.X, data.y)
    return {
        "keyaki": (ours.explain, len(ours._predictor.ensemble.leaf_weights)),
        **_of_xgboost(xgb, threads),
        "LightGBM": (
            partial(light.booster_.predict, pred_contrib=True, num_threads=threads),
            light.booster_.model_to_string().count("Tree=") + light.booster_.feature_importance().sum(),
        ),
    }


def _of_xgboost(booster, threads):
    def explain(X):
        return booster.predict(xgboost.DMatrix(X, nthread=threads), pred_contribs=True)

    return {"XGBoost": (explain, sum(tree.count("leaf=") for tree in booster.get_dump()))}


def forests(data, threads, n_trees):
    task = "Classifier" if data.n_classes else "Regressor"
    settings = {"n_estimators": n_trees, "max_features": "sqrt", "n_jobs": threads, "random_state": 0}
    ours, theirs = (
        getattr(module, f"RandomForest{task}")(**settings).fit(data.X, data.y) for module in (ky, sklearn.ensemble)
    )
    contenders = {
        "keyaki": (ours.explain, len(ours._predictor.ensemble.leaf_weights)),
        "shap": (
            partial(shap.TreeExplainer(theirs).shap_values, check_additivity=False),
            sum(tree.get_n_leaves() for tree in theirs.estimators_),
        ),
    }
    if not data.n_classes:  # XGBoost's forests of classes have a tree for each, so they are not alike
        growth = {"max_depth": 0, "max_leaves": N_TRAINING_ROWS, "colsample_bynode": 0.2, "subsample": 0.632}
        forest = xgboost.XGBRegressor(n_estimators=1, num_parallel_tree=n_trees, reg_lambda=0, **growth)
        contenders |= _of_xgboost(forest.set_params(n_jobs=threads).fit(data.X, data.y).get_booster(), threads)
    return contenders


# Columns, classes, rows to explain, and the models.
CASES = {
    "Depth 6, 28 columns, 5,000 rows": (28, 2, 5_000, partial(boosters, depth=6, n_leaves=64)),
    "Depth 6, 28 columns, 1 row": (28, 2, 1, partial(boosters, depth=6, n_leaves=64)),
    "Depth 3, 10 columns, 50,000 rows": (10, 0, 50_000, partial(boosters, depth=3, n_leaves=8)),
    "Depth 6, 200 columns, 3,000 rows": (200, 0, 3_000, partial(boosters, depth=6, n_leaves=64)),
    "255 leaves, 28 columns, 500 rows": (28, 0, 500, partial(boosters, depth=None, n_leaves=255)),
    "31 leaves, 5 classes, 1,000 rows": (28, 5, 1_000, partial(boosters, depth=None, n_leaves=31)),
    "Forest of 20, 28 columns, 100 rows": (28, 0, 100, partial(forests, n_trees=20)),
    "Forest of 20, 28 columns, 1 row": (28, 0, 1, partial(forests, n_trees=20)),
    "Forest of 20, 10 classes, 100 rows": (28, 10, 100, partial(forests, n_trees=20)),
}
LIBRARIES = ["keyaki", "XGBoost", "LightGBM", "shap"]


def run(options):
    models, rows = {}, []
    for case, (n_columns, n_classes, n_rows, train) in CASES.items():
        if options.cases.search(case):
            data, key = synthetic(N_TRAINING_ROWS, n_columns, n_classes, n_rows), case.rpartition(",")[0]
            models[key] = models.get(key) or train(data, options.threads)
            rows.append(_race(case, models[key], data.X_test, options))
    print_table("SHAP values, in milliseconds", ["Case", *LIBRARIES, "Against the fastest", "Our leaves", "Its"], rows)


def _race(case, contenders, X, options):
    times, leaves = {}, {}
    for name, (explain, n_leaves) in contenders.items():
        if options.libraries.search(name):
            times[name], leaves[name] = best_time(partial(explain, X))[0], n_leaves
            print(f"{case}: {name}: {times[name] * 1000:.3f} ms, {n_leaves} leaves", file=sys.stderr)
    cells = [case, *(figure(times[name] * 1000) if name in times else "" for name in LIBRARIES)]
    if "keyaki" in times and len(times) > 1:
        ratios = {name: times[name] / times["keyaki"] * min(leaves["keyaki"] / leaves[name], 1) for name in times}
        fastest = min(set(times) - {"keyaki"}, key=ratios.get)
        cells += [f"**{ratios[fastest]:.1f}×**", f"{leaves['keyaki']:,}", f"{leaves[fastest]:,}"]
    return cells
