"""What each idea in boosting buys: test loss on real tables, as a ratio to one early-stopped booster's."""

import numpy as np

import keyaki as ky
from benchmarks.datasets import real, real_tables
from benchmarks.harness import print_table

LEFT_OUT = ("penguins", "letter", "adult", "diamonds")  # too small for one split, or slow

IDEAS = {
    "one booster, early stopped": {},
    "100 rounds, no early stopping": {"n_estimators": 100, "early_stopping": False},
    "learning_rate=0.03": {"learning_rate": 0.03},
    "growth='depthwise'": {"growth": "depthwise"},
    "growth='symmetric'": {"growth": "symmetric", "min_samples_leaf": 1},
    "the same, ordered=True": {"growth": "symmetric", "min_samples_leaf": 1, "ordered": True},
    "splitter='random'": {"splitter": "random"},
    "l2_regularization=3": {"l2_regularization": 3},
    "l1_regularization=1": {"l1_regularization": 1},
    "subsample=0.7": {"subsample": 0.7},
    "sampling='goss'": {"sampling": "goss"},
    "max_features=0.3": {"max_features": 0.3},
    "derive_columns='numbers'": {"derive_columns": "numbers"},
    "derive_columns='categories'": {"derive_columns": "categories"},
    "the default, derive_columns='none'": {"n_estimators": None, "derive_columns": "none"},
    "the default": {"n_estimators": None},
}


def loss_of(data, settings, threads):
    kind = ky.GradientBoostingClassifier if data.n_classes else ky.GradientBoostingRegressor
    model = kind(**{"n_estimators": 2000, "n_jobs": threads} | settings).fit(data.X, data.y)
    return data.loss((model.predict_proba if data.n_classes else model.predict)(data.X_test))


def run(options):
    entries = [entry for entry in real_tables(options.data) if options.cases.search(entry["name"])]
    tables = {entry["name"]: real(options.data, entry) for entry in entries if entry["name"] not in LEFT_OUT}
    if not tables:
        return
    losses = np.array([[loss_of(data, each, options.threads) for data in tables.values()] for each in IDEAS.values()])
    rows = []
    for idea, ratios in list(zip(IDEAS, losses / losses[0], strict=True))[1:]:
        best = f"{ratios.min():.3f} ({list(tables)[ratios.argmin()]})"
        rows.append([idea, f"{np.median(ratios):.3f}", f"{np.sum(ratios < 1)}", best, f"{ratios.max():.3f}"])
    print_table(f"Loss on {len(tables)} tables", ["Idea", "Median ratio", "Tables helped", "Best", "Worst"], rows)
