"""Kernel support vector machines, at scikit-learn's defaults unless a case says otherwise.

Every library is given the same scaled float32 matrix, and keyaki has `standardize=False`.
"""

from functools import partial

import numpy as np
import pandas as pd
import sklearn.svm
import sklearnex.svm

import keyaki as ky
from benchmarks.datasets import real, real_tables, synthetic
from benchmarks.harness import best_time, race
from keyaki._native.compile import kernel
from keyaki._native.lanes import lanes_in_two_registers, multiply_add
from keyaki._native.team import for_each
from keyaki._native.vector import load, store


@kernel
def _multiply_and_add(n_times, start, out):
    """Twelve registers of independent sums, which is enough to keep every arithmetic unit busy."""
    lanes = lanes_in_two_registers(out)
    a, b, c = load(start, (0, 0), lanes), load(start, (1, 0), lanes), load(start, (2, 0), lanes)
    d, e, f = load(start, (3, 0), lanes), load(start, (4, 0), lanes), load(start, (5, 0), lanes)
    for _ in range(n_times):
        a, b, c = multiply_add(a, 0.999, 1.0), multiply_add(b, 0.999, 1.0), multiply_add(c, 0.999, 1.0)
        d, e, f = multiply_add(d, 0.999, 1.0), multiply_add(e, 0.999, 1.0), multiply_add(f, 0.999, 1.0)
    store(out, 0, a + b + c + d + e + f)
    return 12 * lanes * n_times


def peak_gigaflops(threads, n_times=20_000_000):
    """The rate of float32 multiply-adds that touch no memory."""
    work = partial(_multiply_and_add, start=np.ones((6, 32), np.float32), out=np.empty(32, np.float32))
    seconds, _ = best_time(lambda: for_each([n_times] * threads, work, threads))
    return work(1) * n_times * threads / seconds / 1e9


def encoded(data):
    """A real frame as the peers need it: numbers filled and standardised, categories one-hot, the target scaled."""
    numbers = data.X.select_dtypes(exclude="category").astype(float)

    def encode(X):
        X = X.assign(**((X[numbers.columns] - numbers.mean()) / numbers.std().replace(0, 1)).fillna(0))
        return np.ascontiguousarray(pd.get_dummies(X).to_numpy(np.float32))

    if not data.n_classes:
        mean, deviation = data.y.mean(), data.y.std()
        data = data._replace(y=(data.y - mean) / deviation, y_test=(data.y_test - mean) / deviation)
    return data._replace(X=encode(data.X), X_test=encode(data.X_test))


def fit(module, data, **settings):
    return (module.SVC if data.n_classes else module.SVR)(**settings).fit(data.X, data.y).predict


SYNTHETIC = {
    "500 × 10": ({}, 500, 10, 2, 500),
    "2,000 × 20": ({}, 2_000, 20, 2, 2_000),
    "20,000 × 28": ({}, 20_000, 28, 2, 5_000),
    "10,000 × 200": ({}, 10_000, 200, 2, 2_000),
    "4,000 × 800": ({}, 4_000, 800, 2, 2_000),
    "10,000 × 10, regression": ({}, 10_000, 10, 0, 5_000),
    "5,000 × 10, C = 100": ({"C": 100}, 5_000, 10, 2, 5_000),
    "5,000 × 20, linear": ({"kernel": "linear"}, 5_000, 20, 2, 5_000),
    "5,000 × 20, cubic, 5 classes": ({"kernel": "poly"}, 5_000, 20, 5, 5_000),
    "5,000 × 5,000, 1% filled": ({}, 5_000, 5_000, 2, 2_000, 0.01),
    "60,000 × 28": ({}, 60_000, 28, 2, 10_000),
}
REAL = {"spambase": {"C": 10}, "mammography": {}, "letter": {"C": 10}, "california_housing": {}, "hotel_rates": {}}
MOST_ROWS_FOR_LIBSVM = 20_000  # beyond this it takes minutes, and is never the fastest


def run(options):
    def prepare(settings, make):
        data = make()
        contenders = {
            "keyaki": partial(fit, ky, standardize=False, n_jobs=options.threads, **settings),
            "oneDAL": partial(_fit_onedal, threads=options.threads, **settings),
        }
        if len(data.y) <= MOST_ROWS_FOR_LIBSVM:
            contenders["scikit-learn"] = partial(fit, sklearn.svm, **settings)
        return data, contenders

    cases = {
        name: partial(prepare, settings, partial(synthetic, *size)) for name, (settings, *size) in SYNTHETIC.items()
    }
    for entry in real_tables(options.data):
        if (name := entry["name"]) in REAL:
            cases[name] = partial(prepare, REAL[name], lambda entry=entry: encoded(real(options.data, entry)))
    race("Kernel SVM", cases, options)
    nystrom = {"keyaki": partial(fit, ky, standardize=False, n_landmarks=500, n_jobs=options.threads)}
    race("Nyström, 500 landmarks", {"1,000,000 × 28": lambda: (synthetic(1_000_000, 28, 2, 10_000), nystrom)}, options)


def _fit_onedal(data, threads, **settings):
    model = (sklearnex.svm.SVC if data.n_classes else sklearnex.svm.SVR)(**settings)
    return model.set_params(n_jobs=threads).fit(data.X, data.y).predict
