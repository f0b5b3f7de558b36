"""Boosting on a local Dask cluster of worker processes, one thread each, beside xgboost.dask and lightgbm.dask."""

import resource
import time
from unittest import mock

import dask.array as da
import lightgbm
import numpy as np
import xgboost.dask
from distributed import Client, LocalCluster, wait

import keyaki as ky
from benchmarks.datasets import synthetic
from benchmarks.harness import figure, print_table
from keyaki.cluster import fitting

N_ROWS, N_COLUMNS, N_ROUNDS, N_PARTITIONS = 5_000_000, 28, 100, 10


def fit_keyaki(X, y, n_rounds):
    return ky.GradientBoostingClassifier(n_rounds, early_stopping=False).fit(X, y)


def fit_xgboost(X, y, n_rounds):
    settings = {"learning_rate": 0.1, "grow_policy": "lossguide", "max_leaves": 31, "max_depth": 0, "reg_lambda": 0}
    return xgboost.dask.DaskXGBClassifier(n_estimators=n_rounds, **settings).fit(X, y)


def fit_lightgbm(X, y, n_rounds):
    return lightgbm.DaskLGBMClassifier(n_estimators=n_rounds, verbose=-1).fit(X, y)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def measure(fit, data, n_workers):
    """On a cluster of its own, with the table already on the workers."""
    traffic, resume = [], fitting._resume

    def counting(client, shards, turn, answer):
        replies = resume(client, shards, turn, answer)
        traffic.append(sum(map(len, [*answer, *replies[0]])))
        return replies

    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with LocalCluster(n_workers=n_workers, **settings) as cluster, Client(cluster) as client:
        workers, parts = list(client.nthreads()), []
        for values in data.X, data.y:
            chunks = []
            for number, chunk in enumerate(np.array_split(values, N_PARTITIONS)):
                future = client.scatter(chunk, workers=[workers[number % n_workers]], direct=True, hash=False)
                chunks.append(da.from_delayed(future, chunk.shape, chunk.dtype))
            parts.append(da.concatenate(chunks).persist())
        wait(parts)
        fit(*(part[::100] for part in parts), 2)  # imports, and keyaki's compilation
        with mock.patch.object(fitting, "_resume", counting):
            start = time.perf_counter()
            model = fit(*parts, N_ROUNDS)
            seconds = time.perf_counter() - start
        memory = max(client.run(peak_megabytes).values())
        loss = data.loss(model.predict_proba(da.from_array(data.X_test, (-1, -1))).compute().astype(float))
    per_tree = [figure(len(traffic) / N_ROUNDS), figure(sum(traffic) / N_ROUNDS / 1e6)] if traffic else ["", ""]
    return [figure(seconds), figure(loss, 4), figure(memory), *per_tree]


def run(options):
    contenders = {"keyaki": fit_keyaki, "XGBoost": fit_xgboost, "LightGBM": fit_lightgbm}
    if options.cases.search(title := f"Dask: {N_ROWS:,} × {N_COLUMNS}, {N_ROUNDS} trees of 31 leaves"):
        data = synthetic(N_ROWS, N_COLUMNS, 2)
        chosen = [name for name in contenders if options.libraries.search(name)]
        rows = [[name, *measure(contenders[name], data, options.threads)] for name in chosen]
        header = ["Fit, s", "Log loss", "A worker's peak, MB", "Round trips a tree", "MB a tree and worker"]
        print_table(title, ["Library", *header], rows)
