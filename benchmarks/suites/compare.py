"""`keyaki.compare` beside a script that does the same with scikit-learn and CatBoost, on the same folds."""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from joblib import Parallel, delayed
from sklearn import dummy, ensemble, linear_model, neighbors, svm, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import GridSearchCV, ShuffleSplit, StratifiedShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler, scale

import keyaki as ky
from benchmarks.datasets import real_tables
from benchmarks.harness import figure, print_table


def _encoder(for_trees):
    numbers = SimpleImputer() if for_trees else make_pipeline(SimpleImputer(), StandardScaler())
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    categories = codes if for_trees else OneHotEncoder(handle_unknown="ignore")
    return make_column_transformer((categories, make_column_selector(dtype_include="category")), remainder=numbers)


def _inner(y, is_classification, enough_rows=600, most_rows=None):
    """As many held-out fifths as keyaki takes to choose a setting."""
    n_rows = min(len(y), most_rows or len(y))
    kind = StratifiedShuffleSplit if is_classification else ShuffleSplit
    n_splits = min(5, -(-enough_rows // (n_rows // 5)))
    return kind(n_splits, test_size=n_rows // 5, train_size=n_rows - n_rows // 5, random_state=0)


def _svm(X, y, is_classification):
    """With keyaki's shortcuts: C is chosen on 2,000 rows, and over 10,000 rows the kernel is approximated."""
    exact, linear = (svm.SVC, svm.LinearSVC) if is_classification else (svm.SVR, svm.LinearSVR)
    search = GridSearchCV(exact(), {"C": [1, 4, 16]}, cv=_inner(y, is_classification, 300, 2000), refit=False)
    cost = search.fit(_encoder(False).fit_transform(X), y if is_classification else scale(y)).best_params_["C"]
    is_exact = len(y) <= 10_000 or (is_classification and y.max() > 9)
    machine = exact(C=cost) if is_exact else make_pipeline(Nystroem(n_components=200), linear(C=cost))
    if is_classification:
        return CalibratedClassifierCV(machine, cv=_inner(y, True))
    return TransformedTargetRegressor(machine, transformer=StandardScaler())


def _scikit_learn(name, X, y, is_classification):
    inner, scoring = _inner(y, is_classification), "neg_log_loss" if is_classification else "neg_mean_squared_error"
    side, spread = int(is_classification), 1.0 if is_classification else y.var()
    one_tree = (tree.DecisionTreeRegressor, tree.DecisionTreeClassifier)[side]
    match name:
        case "baseline":
            model = (dummy.DummyRegressor, dummy.DummyClassifier)[side]()
        case "linear" if is_classification:
            model = linear_model.LogisticRegressionCV(Cs=10, cv=inner, scoring=scoring)
        case "linear":
            model = linear_model.RidgeCV(np.logspace(-2, 4, 10))
        case "tree":
            penalties = {"ccp_alpha": spread * np.logspace(-4, -2, 3)}
            model = GridSearchCV(one_tree(min_samples_leaf=5), penalties, cv=inner, scoring=scoring)
        case "forest":
            model = (ensemble.RandomForestRegressor, ensemble.RandomForestClassifier)[side]()
        case "knn":
            nearest = (neighbors.KNeighborsRegressor, neighbors.KNeighborsClassifier)[side](weights="distance")
            model = GridSearchCV(nearest, {"n_neighbors": [5, 20, 80]}, cv=inner, scoring=scoring)
        case "adaboost":
            model = (ensemble.AdaBoostRegressor, ensemble.AdaBoostClassifier)[side](one_tree(max_depth=3))
        case "svm":
            model = _svm(X, y, is_classification)
    return make_pipeline(_encoder(name in ("tree", "forest", "adaboost")), model)


def _fit(name, X, y, is_classification, threads):
    warnings.simplefilter("ignore")
    if name == "boosting":
        kind, categories = CatBoostClassifier if is_classification else CatBoostRegressor, X.select_dtypes("category")
        return kind(cat_features=list(categories), thread_count=threads, verbose=0, allow_writing_files=False).fit(X, y)
    model = _scikit_learn(name, X, y, is_classification)
    return (model.set_params(**{f"{model.steps[-1][0]}__n_jobs": threads}) if name == "forest" else model).fit(X, y)


def _try(name, X, y, split, is_classification, threads):
    model = _fit(name, X.iloc[split.train], y[split.train], is_classification, threads)
    return (model.predict_proba if is_classification else model.predict)(X.iloc[split.test])


def script(X, y, splits, is_classification, threads):
    """The winner's name and loss. CatBoost uses every thread; for the other methods, folds run side by side."""
    truth, losses = y[np.concatenate([split.test for split in splits])], {}
    for name in "baseline", "linear", "tree", "forest", "knn", "adaboost", "svm", "boosting":
        n_jobs = 1 if name == "boosting" else threads
        jobs = (delayed(_try)(name, X, y, split, is_classification, threads // n_jobs) for split in splits)
        predicted = np.concatenate(Parallel(n_jobs)(jobs))
        losses[name] = (log_loss if is_classification else root_mean_squared_error)(truth, predicted)
    winner = min(losses, key=losses.get)
    _fit(winner, X, y, is_classification, threads)
    return winner, losses[winner]


def _load(folder, entry):
    X, categories = pd.read_parquet(folder / entry["file"]), entry["categorical_columns"]
    y = X.pop(entry["target"]).to_numpy()
    X[categories] = X[categories].astype(object).fillna("missing").astype(str).astype("category")
    return X, y.astype(float) if entry["task"] == "regression" else np.unique(y, return_inverse=True)[1]


def _timed(function, *arguments, **settings):
    start = time.perf_counter()
    return function(*arguments, **settings), time.perf_counter() - start


def run(options):
    rows = []
    Parallel(options.threads)(delayed(_encoder)(True) for _ in range(4 * options.threads))  # starts the workers
    for entry in real_tables(options.data):
        if options.cases.search(name := entry["file"].removesuffix(".parquet")):
            X, y = _load(options.data, entry)
            task = "regression" if entry["task"] == "regression" else "classification"
            if not rows:
                ky.compare(X, y, task=task)  # loads the compiled code
            ours, seconds = _timed(ky.compare, X, y, task=task, n_jobs=options.threads)
            cells = [f"{name}, {len(X):,} × {X.shape[1]}", figure(seconds), "", ""]
            cells += [f"{ours.winner} {figure(ours[ours.winner].score, 4)}", ""]
            if options.libraries.search("script"):
                (winner, loss), theirs = _timed(script, X, y, ours.study.splits, task != "regression", options.threads)
                cells[2:4], cells[5] = [figure(theirs), f"**{theirs / seconds:.1f}×**"], f"{winner} {figure(loss, 4)}"
            rows.append(cells)
            print(*cells, sep=" | ", file=sys.stderr)
    header = ["Table", "keyaki", "Script", "Against the script", "Our winner and its loss", "The script's"]
    print_table("Comparing eight methods and refitting the winner, in seconds", header, rows)
