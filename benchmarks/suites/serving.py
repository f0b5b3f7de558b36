"""Around the fit: one row's latency, memory, compilation and start-up."""

import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import lightgbm

import keyaki as ky
from benchmarks.datasets import synthetic
from benchmarks.harness import best_time, figure, print_table

FIT = """
import time, numpy as np, keyaki as ky
X = np.random.default_rng(0).normal(size=(1000, 10))
start = time.perf_counter()
model = ky.GradientBoostingClassifier().fit(X, X[:, 0] > 0)
print(time.perf_counter() - start)
model.save("model.keyaki")
"""
PREDICT = "import numpy as np, keyaki as ky; ky.load('model.keyaki').predict_proba(np.zeros((1000, 10)))"
MEMORY = """
import resource, numpy as np, keyaki as ky
X = np.random.default_rng(0).standard_normal((10_000_000, 28), dtype=np.float32)
y = X[:, 0] > X[:, 1]
model = ky.GradientBoostingClassifier(3, early_stopping={early_stopping})
model.fit(X[:1000], y[:1000])
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
model.fit(X, y)
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / 1e6)
"""
DEFAULT = """
import resource, time, numpy as np, keyaki as ky
rng = np.random.default_rng(0)
X = rng.standard_normal(({n_rows}, 8), dtype=np.float32)
y = X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3] > rng.standard_normal(len(X), dtype=np.float32)
ky.GradientBoostingClassifier().fit(X[:1000], y[:1000])
before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
ky.GradientBoostingClassifier().fit(X, y)
print(time.perf_counter() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / 1e6)
"""


def one_row(folder):
    data = synthetic(30_000, 28, 2, 1000)
    model = ky.GradientBoostingClassifier(100, max_depth=6, max_leaf_nodes=64, early_stopping=False).fit(data.X, data.y)
    settings = {"objective": "binary", "max_depth": 6, "num_leaves": 64, "verbose": -1}
    booster = lightgbm.train(settings, lightgbm.Dataset(data.X, data.y), 100)
    rows = list(data.X_test[:, None])

    def microseconds(predict):
        return min(timeit.repeat(lambda: [predict(row) for row in rows], number=1, repeat=7)) * 1e6 / len(rows)

    theirs = min(microseconds(booster.predict), microseconds(lambda row: booster.predict(row, num_threads=1)))
    yield "One row, `predict_proba`, µs", microseconds(model.predict_proba), "LightGBM's `Booster.predict`", theirs
    yield "One row, `predict`, µs", microseconds(model.predict), "the same", theirs


def python(code, folder):
    environment = os.environ | {"KEYAKI_CACHE_DIR": str(folder)}
    return subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True, check=True
    ).stdout


def start_up(folder):
    yield "First fit, with compilation, s", float(python(FIT, folder)), "the limit", 20
    python(PREDICT, folder)
    ours, theirs = (
        best_time(lambda code=code: python(code, folder))[0] for code in (PREDICT, "import sklearn.ensemble")
    )
    yield "A new process that loads and predicts, s", ours, "one that imports `sklearn.ensemble`", theirs


def memory(folder):
    for name, early_stopping in ("plain", False), ("with early stopping", True):
        used = float(python(MEMORY.format(early_stopping=early_stopping), folder))
        yield f"Extra memory for 10,000,000 × 28 float32, {name}, MB", used, "the input", 1120


def growth(folder):
    small, large = (python(DEFAULT.format(n_rows=n_rows), folder).split() for n_rows in (10**6, 10**7))
    for what, ours, fewer in zip(("time, s", "extra memory, MB"), large, small, strict=True):
        yield f"The default on 10,000,000 × 8: {what}", float(ours), "on 1,000,000 rows", float(fewer)


def run(options):
    with tempfile.TemporaryDirectory() as folder:
        chosen = [measure for measure in (one_row, start_up, memory, growth) if options.cases.search(measure.__name__)]
        rows = [row for measure in chosen for row in measure(Path(folder))]
    cells = [
        [what, figure(ours), against, figure(theirs), f"{ours / theirs:.2f}"] for what, ours, against, theirs in rows
    ]
    print_table("Boosting: latency, start-up and memory", ["What", "keyaki", "Against", "Its figure", "Ratio"], cells)
