"""Forests, extra trees, one full tree and AdaBoost, all at scikit-learn's default settings."""

from functools import partial

import numpy as np
import sklearn.ensemble
import sklearn.tree
import sklearnex.ensemble
import ydf

import keyaki as ky
from benchmarks.datasets import as_matrix, real, real_tables, synthetic
from benchmarks.harness import figure, print_table, race


def fit_estimator(data, module, family, **settings):
    model = getattr(module, family + ("Classifier" if data.n_classes else "Regressor"))(random_state=0, **settings)
    return model.fit(data.X, data.y).predict


def fit_ydf(data, n_estimators, n_jobs):
    def columns(X):
        return {f"x{j}": column for j, column in enumerate(X.T)}

    ydf.verbose(0)
    learner = ydf.RandomForestLearner(
        label="y",
        task=ydf.Task.CLASSIFICATION if data.n_classes else ydf.Task.REGRESSION,
        num_trees=n_estimators,
        num_threads=n_jobs,
        max_depth=-1,
        min_examples=1,
        num_candidate_attributes=int(np.sqrt(data.X.shape[1])) if data.n_classes else -1,
        compute_oob_performances=False,
    )
    model = learner.train(columns(data.X) | {"y": data.y})

    def predict(X):
        scores = model.predict(columns(X), num_threads=n_jobs)
        if not data.n_classes:
            return scores
        return np.array(model.label_classes(), int)[1 * (scores > 0.5) if scores.ndim == 1 else scores.argmax(axis=1)]

    return predict


def plain_table(folder, entry):
    data = real(folder, entry)
    return data._replace(X=as_matrix(data.X), X_test=as_matrix(data.X_test))


def forest_case(family, n_trees, make, threads):
    settings = {"n_estimators": n_trees, "n_jobs": threads}
    modules = {"keyaki": ky, "oneDAL": sklearnex.ensemble, "scikit-learn": sklearn.ensemble}
    contenders = {
        name: partial(fit_estimator, module=module, family=family, **settings) for name, module in modules.items()
    }
    if family == "RandomForest":  # YDF has no extra trees
        contenders["YDF"] = partial(fit_ydf, **settings)
    return make(), contenders


def single_case(family, module, size):
    modules = {"keyaki": ky, "scikit-learn": module}
    return synthetic(*size), {
        name: partial(fit_estimator, module=each, family=family) for name, each in modules.items()
    }


# Trees, then rows, columns, classes and test rows. Large tables get fewer trees, so that the slow peers finish.
FORESTS = {
    "2,000 × 20, binary, 100 trees": (100, (2_000, 20, 2, 50_000)),
    "5,000 × 10, regression, 100 trees": (100, (5_000, 10, 0, 50_000)),
    "100,000 × 28, binary, 20 trees": (20, (100_000, 28, 2, 100_000)),
    "50,000 × 28, regression, 10 trees": (10, (50_000, 28, 0, 100_000)),
    "10,000 × 500, 7 classes, 20 trees": (20, (10_000, 500, 7, 20_000)),
    "1,000,000 × 16, binary, 4 trees": (4, (1_000_000, 16, 2, 200_000)),
}
REAL = "segment", "spambase", "mammography", "letter", "california_housing"
TABLES = {
    "2,000 × 20, binary": (2_000, 20, 2, 50_000),
    "100,000 × 28, binary": (100_000, 28, 2, 100_000),
    "50,000 × 28, regression": (50_000, 28, 0, 100_000),
    "5,000 × 300, 7 classes": (5_000, 300, 7, 20_000),
    "1,000,000 × 6, binary": (1_000_000, 6, 2, 200_000),
}


def sizes():
    import pickle

    for name, n_classes in ("regression", 0), ("binary", 2), ("7 classes", 7):
        data = synthetic(20_000, 20, n_classes, 100)
        models = [
            fit_estimator(data, module, "RandomForest", n_estimators=5).__self__ for module in (ky, sklearn.ensemble)
        ]
        ours, theirs = (len(pickle.dumps(model)) / 1e6 for model in models)
        yield [name, figure(ours), figure(theirs), f"{ours / theirs:.2f}"]


def run(options):
    tables = {name: (n_trees, partial(synthetic, *size)) for name, (n_trees, size) in FORESTS.items()}
    for entry in real_tables(options.data):
        if entry["name"] in REAL:
            tables[f"{entry['name']}, 50 trees"] = 50, partial(plain_table, options.data, entry)
    for title, family in ("Random forest", "RandomForest"), ("Extra trees", "ExtraTrees"):
        cases = {name: partial(forest_case, family, *case, options.threads) for name, case in tables.items()}
        race(title, cases, options)
    race(
        "One full tree",
        {name: partial(single_case, "DecisionTree", sklearn.tree, size) for name, size in TABLES.items()},
        options,
    )
    stumps = {name: size for name, size in TABLES.items() if size[2] and size[0] < 10**6}
    race(
        "AdaBoost of 50 stumps",
        {name: partial(single_case, "AdaBoost", sklearn.ensemble, size) for name, size in stumps.items()},
        options,
    )
    if options.cases.search("size") and options.libraries.search("keyaki"):
        print_table("A forest's arrays, in MB", ["20,000 × 20", "keyaki", "scikit-learn", "Ratio"], list(sizes()))
