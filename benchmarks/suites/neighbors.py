"""Exact nearest neighbours: a fit and then a vote of 5 for each query, timed together.

Every library is given the same scaled float32 matrix, and keyaki has `standardize=False`.
"""

import sys
from functools import partial

import faiss
import numpy as np
import sklearn.neighbors
import sklearnex.neighbors
from scipy import sparse
from threadpoolctl import threadpool_limits

import keyaki as ky
from benchmarks.datasets import real, real_tables, synthetic
from benchmarks.harness import best_time, figure, print_table
from benchmarks.suites.svm import encoded, peak_gigaflops

K = 5


def by_estimator(module, data, metric, threads, **options):
    kind = module.KNeighborsClassifier if data.n_classes else module.KNeighborsRegressor
    return kind(K, metric=metric, n_jobs=threads, **options).fit(data.X, data.y).predict(data.X_test)


def by_faiss(data, metric, threads):
    faiss.omp_set_num_threads(threads)
    X, queries = data.X, data.X_test
    if metric == "cosine":
        X, queries = X.copy(), queries.copy()
        faiss.normalize_L2(X)
        faiss.normalize_L2(queries)
    code = {"euclidean": faiss.METRIC_L2, "manhattan": faiss.METRIC_L1, "cosine": faiss.METRIC_INNER_PRODUCT}[metric]
    targets = data.y[faiss.knn(queries, X, K, code)[1]]
    if not data.n_classes:
        return targets.mean(axis=1)
    cells = targets + data.n_classes * np.arange(len(targets))[:, None]
    return np.bincount(cells.ravel(), minlength=len(targets) * data.n_classes).reshape(len(targets), -1).argmax(axis=1)


CONTENDERS = {
    "keyaki": partial(by_estimator, ky, standardize=False),
    "oneDAL": partial(by_estimator, sklearnex.neighbors),
    "faiss": by_faiss,
    "scikit-learn": partial(by_estimator, sklearn.neighbors),
}

SYNTHETIC = {
    "1,000 in 2,000 × 4": ("euclidean", 2_000, 4, 2, 1_000),
    "1,000 in 2,000 × 20": ("euclidean", 2_000, 20, 2, 1_000),
    "10,000 in 100,000 × 4": ("euclidean", 100_000, 4, 2, 10_000),
    "10,000 in 100,000 × 8, regression": ("euclidean", 100_000, 8, 0, 10_000),
    "10,000 in 100,000 × 28": ("euclidean", 100_000, 28, 2, 10_000),
    "10,000 in 100,000 × 200": ("euclidean", 100_000, 200, 2, 10_000),
    "5,000 in 20,000 × 50, Manhattan": ("manhattan", 20_000, 50, 2, 5_000),
    "5,000 in 50,000 × 100, cosine": ("cosine", 50_000, 100, 2, 5_000),
    "3,000 in 20,000 × 5,000, 1% filled, cosine": ("cosine", 20_000, 5_000, 2, 3_000, 0.01),
}
REAL = ["spambase", "letter", "california_housing", "adult"]


def run(options):
    cases = {name: (metric, partial(synthetic, *size)) for name, (metric, *size) in SYNTHETIC.items()}
    for entry in real_tables(options.data):
        if entry["name"] in REAL:
            cases[entry["name"]] = "euclidean", lambda entry=entry: encoded(real(options.data, entry))
    with threadpool_limits(options.threads):
        rows = [_race(case, *cases[case], options) for case in cases if options.cases.search(case)]
    if rows:
        header = ["Case", *CONTENDERS, "Against the fastest", "Our loss", "Its loss"]
        print_table("Neighbours: fit and query, in milliseconds", header, rows)
        print(f"\nThe machine's limit is {peak_gigaflops(options.threads):.0f} GFLOPS in float32.")


def _race(case, metric, make, options):
    data, times, losses = make(), {}, {}
    for name, contender in CONTENDERS.items():
        is_able = name in ("keyaki", "scikit-learn") or not sparse.issparse(data.X)
        if is_able and options.libraries.search(name):
            times[name], predictions = best_time(partial(contender, data, metric, options.threads))
            losses[name] = data.loss(predictions)
            print(f"{case}: {name}: {times[name] * 1000:.3f} ms, loss {losses[name]:.5g}", file=sys.stderr)
    cells = [case, *(figure(times[name] * 1000) if name in times else "" for name in CONTENDERS)]
    if "keyaki" in times and len(times) > 1:
        fastest = min(set(times) - {"keyaki"}, key=times.get)
        cells += [
            f"**{times[fastest] / times['keyaki']:.1f}×**",
            figure(losses["keyaki"], 4),
            figure(losses[fastest], 4),
        ]
    return cells
