"""Linear models and linear SVMs on the same objective, without standardising.

Each peer is timed at its default tolerance, tightened only if that leaves its objective more than `GOOD` above
keyaki's. "Excess" is how far an objective lies above the least that anyone reached, as a share of it.
"""

import os
import sys
import time
import warnings
from functools import partial
from typing import Any, NamedTuple

import glum
import numpy as np
import skglm
from scipy import sparse
from scipy.special import logsumexp
from sklearn import linear_model, svm
from sklearn.base import clone
from sklearnex import linear_model as onedal
from threadpoolctl import threadpool_limits

import keyaki as ky
from benchmarks.harness import figure, print_table

GOOD = 1e-4
REQUIRED = 2  # below this ratio, keyaki is also timed at the peer's objective
MANY = 10_000  # iterations
SECONDS_OF_REPEATS, SECONDS_TO_GIVE_UP = 0.4, 2.0


class Table(NamedTuple):
    n_rows: int
    n_columns: int
    n_classes: int = 0
    per_row: int = 0  # entries, if sparse
    correlation: float = 0.5  # of neighbouring dense columns
    dtype: Any = np.float64

    def __str__(self):
        notes = [f"{self.n_classes} classes"] * (self.n_classes > 2) + ["sparse"] * bool(self.per_row)
        notes += ["float32"] * (self.dtype == np.float32) + ["independent"] * (not self.correlation)
        return ", ".join([f"{self.n_rows:,} × {self.n_columns:,}", *notes])

    def make(self):
        """Sparse columns are as unevenly filled as words are. At most 200 columns matter."""
        rng, (n, p) = np.random.default_rng(0), self[:2]
        if self.per_row:
            columns = (p * rng.random(n * self.per_row) ** 3).astype(np.int32)
            starts = np.arange(n + 1, dtype=np.int32) * self.per_row
            X = sparse.csr_matrix((rng.random(len(columns)) * np.sqrt(3 / self.per_row), columns, starts), (n, p))
            X.sum_duplicates()
        else:
            X = rng.standard_normal((n, p), self.dtype)
            for j in range(0, n if self.correlation else 0, 1000):
                X[j : j + 1000, 1:] += self.correlation * X[j : j + 1000, :-1]
        effects = np.zeros((p, self.n_classes if self.n_classes > 2 else 1), self.dtype)
        effects[:200] = rng.normal(size=effects[:200].shape) / np.sqrt(np.arange(1, min(p, 200) + 1))[:, None]
        scores = X @ effects
        scores = 2 * (scores - scores.mean(axis=0)) / scores.std() + rng.standard_normal(scores.shape, self.dtype)
        return X, scores.argmax(axis=1) if self.n_classes > 2 else (scores[:, 0] > 0) * 1 if self.n_classes else scores[
            :, 0
        ]


def coefficients(model):
    return np.atleast_2d(model.coef_).astype(float), np.ravel(model.intercept_).astype(float)


def squares(X, y, model, l1, l2):
    w, b = coefficients(model)
    return np.sum((y - X @ w[0] - b) ** 2) / 2 + l1 * np.abs(w).sum() + l2 * np.sum(w**2) / 2


def log_loss(X, y, model, l1, l2):
    w, b = coefficients(model)
    raw = X @ w.T + b
    loss = np.logaddexp(0, raw[:, 0] * (1 - 2 * y)) if len(w) == 1 else logsumexp(raw, 1) - raw[np.arange(len(y)), y]
    return loss.sum() + l1 * np.abs(w).sum() + l2 * np.sum(w**2) / 2


def margins(X, y, model, loss):
    w, b = coefficients(model)
    raw = X @ w.T + b
    if "hinge" in loss:
        excess = np.maximum(1 - raw * np.where(y[:, None] == np.arange(len(w)) + (len(w) == 1), 1, -1), 0)
    else:
        excess = np.abs(y - raw[:, 0])
    return np.sum(excess ** (2 if "squared" in loss else 1)) + (np.sum(w**2) + np.sum(b**2)) / 2


# Each of these gives the objective, keyaki's model, and the peers' as {name: function of the tolerance's factor}.


def ridge(X, y, alpha):
    def scikit(solver, factor):
        return linear_model.Ridge(alpha or 1e-10, solver=solver, tol=1e-4 * factor)

    solvers = ["sparse_cg", "lsqr"] if sparse.issparse(X) else ["cholesky", "lsqr"]
    peers = {f"scikit-learn {solver}": partial(scikit, solver) for solver in solvers}
    if not sparse.issparse(X) and len(X) > X.shape[1]:
        peers["oneDAL"] = lambda _: onedal.Ridge(alpha) if alpha else onedal.LinearRegression()
    return partial(squares, l1=0, l2=alpha), ky.Ridge(alpha) if alpha else ky.LinearRegression(), peers


def elastic_net(X, y, share, l1_ratio):
    """At this share of the penalty that leaves no coefficient."""
    n, alpha = len(y), float(share * np.abs((y - y.mean()) @ X).max() / len(y) / l1_ratio)
    settings, is_tall = {"alpha": alpha, "l1_ratio": l1_ratio}, n > X.shape[1] and not sparse.issparse(X)
    peers = {
        "scikit-learn": lambda f: linear_model.ElasticNet(**settings, precompute=is_tall, tol=1e-4 * f, max_iter=MANY),
        "skglm": lambda f: skglm.ElasticNet(**settings, tol=1e-4 * f),
    }
    if X.shape[1] <= 1000:  # it forms the whole Hessian
        peers["glum"] = lambda f: glum.GeneralizedLinearRegressor(**settings, gradient_tol=1e-4 * f)
    objective = partial(squares, l1=n * alpha * l1_ratio, l2=n * alpha * (1 - l1_ratio))
    return objective, ky.ElasticNet(**settings), peers


def logistic(X, y, share=0):
    """With an L2 penalty of 1, or with this share of the L1 penalty that leaves no coefficient."""
    alpha, ratio = (float(share * np.abs((y - y.mean()) @ X).max()), 1.0) if share else (1.0, 0.0)

    def scikit(solver, f):
        scaling = {"intercept_scaling": 10} if solver == "liblinear" else {}  # it penalises the intercept
        return linear_model.LogisticRegression(
            alpha=alpha, l1_ratio=ratio, solver=solver, tol=1e-4 * f, max_iter=MANY, **scaling
        )

    is_narrow = X.shape[1] * y.max() <= 1000
    solvers = ["liblinear"] if share else ["lbfgs", "newton-cg", *["newton-cholesky"] * int(is_narrow)]
    peers = {f"scikit-learn {solver}": partial(scikit, solver) for solver in solvers}
    if y.max() == 1 and is_narrow:
        settings = {"family": "binomial", "alpha": alpha / len(y), "l1_ratio": ratio}
        peers["glum"] = lambda f: glum.GeneralizedLinearRegressor(**settings, gradient_tol=1e-4 * f)
    if share:
        peers["skglm"] = lambda f: skglm.SparseLogisticRegression(alpha / len(y), tol=1e-4 * f)
    objective = partial(log_loss, l1=alpha * ratio, l2=alpha * (1 - ratio))
    return objective, ky.LogisticRegression(alpha, l1_ratio=ratio), peers


def machine(X, y, loss):
    """liblinear is left at its 1,000 iterations, though it often has not converged by then."""
    ours, theirs = (ky.LinearSVC, svm.LinearSVC) if "hinge" in loss else (ky.LinearSVR, svm.LinearSVR)
    duals = [True] if "squared" not in loss else [False, True] if sparse.issparse(X) else [False]
    peers = {
        f"scikit-learn {'dual' if dual else 'primal'}": lambda f, dual=dual: f == 1 and theirs(loss=loss, dual=dual)
        for dual in duals
    }
    return partial(margins, loss=loss), ours(loss=loss), peers


TEXT = 50_000, 100_000
CASES = [
    ("least squares", partial(ridge, alpha=0), Table(1_000, 20)),
    ("least squares", partial(ridge, alpha=0), Table(1_000_000, 10)),
    ("least squares", partial(ridge, alpha=0), Table(500_000, 100)),
    ("least squares", partial(ridge, alpha=0), Table(500_000, 100, dtype=np.float32)),
    ("ridge", partial(ridge, alpha=1), Table(30_000, 50)),
    ("ridge", partial(ridge, alpha=1), Table(20_000, 1_000)),
    ("ridge", partial(ridge, alpha=1), Table(500, 20_000)),
    ("ridge", partial(ridge, alpha=1), Table(*TEXT, per_row=50)),
    ("lasso", partial(elastic_net, share=0.01, l1_ratio=1), Table(1_000, 20)),
    ("lasso", partial(elastic_net, share=0.01, l1_ratio=1), Table(200_000, 100)),
    ("lasso", partial(elastic_net, share=0.05, l1_ratio=1), Table(500, 20_000)),
    ("lasso", partial(elastic_net, share=0.005, l1_ratio=1), Table(*TEXT, per_row=50)),
    ("elastic net", partial(elastic_net, share=0.01, l1_ratio=0.5), Table(10_000, 1_000)),
    ("logistic", logistic, Table(1_000, 20, 2)),
    ("logistic", logistic, Table(30_000, 50, 2)),
    ("logistic", logistic, Table(500_000, 100, 2, correlation=0)),
    ("logistic", logistic, Table(1_000, 5_000, 2)),
    ("logistic", logistic, Table(*TEXT, 2, per_row=50)),
    ("logistic", logistic, Table(50_000, 50, 7)),
    ("logistic", logistic, Table(20_000, 30, 100)),
    ("logistic", logistic, Table(20_000, 30_000, 10, per_row=50)),
    ("L1 logistic", partial(logistic, share=0.01), Table(100_000, 50, 2)),
    ("L1 logistic", partial(logistic, share=0.05), Table(1_000, 5_000, 2)),
    ("L1 logistic", partial(logistic, share=0.01), Table(*TEXT, 2, per_row=50)),
    ("SVC, squared hinge", partial(machine, loss="squared_hinge"), Table(1_000, 20, 2)),
    ("SVC, squared hinge", partial(machine, loss="squared_hinge"), Table(200_000, 50, 2)),
    ("SVC, squared hinge", partial(machine, loss="squared_hinge"), Table(20_000, 50, 7)),
    ("SVC, squared hinge", partial(machine, loss="squared_hinge"), Table(*TEXT, 2, per_row=50)),
    ("SVC, hinge", partial(machine, loss="hinge"), Table(1_000, 20, 2)),
    ("SVC, hinge", partial(machine, loss="hinge"), Table(50_000, 50, 2)),
    ("SVC, hinge", partial(machine, loss="hinge"), Table(1_000, 5_000, 2)),
    ("SVC, hinge", partial(machine, loss="hinge"), Table(*TEXT, 2, per_row=50)),
    ("SVR", partial(machine, loss="epsilon_insensitive"), Table(30_000, 50)),
]


def least_time(function):
    time.sleep(0.1)  # for the last library's idle threads to stop spinning
    times = []
    while len(times) < 50 and sum(times) < (SECONDS_OF_REPEATS if len(times) > 1 else SECONDS_TO_GIVE_UP / 2):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def time_peer(make, X, y, objective, goal):
    """Its fit time, objective and model."""
    make(1).fit(X[:200], y[:200])  # skglm compiles
    for factor in 1, 0.1, 0.01:
        if not (tighter := make(factor)):
            break
        model = tighter
        seconds = least_time(partial(model.fit, X, y))
        if (value := objective(X, y, model)) <= goal * (1 + GOOD) or seconds > SECONDS_TO_GIVE_UP:
            break
    return seconds, value, model


def time_to_reach(goal, model, X, y, objective):
    """keyaki's fit time at the loosest tolerance that gives an objective this low. None if that is no looser one."""
    default = model.tol or 1e-6
    for tol in default * np.geomspace(10_000, 10**0.5, 8):
        looser = clone(model).set_params(tol=tol).fit(X, y)
        if objective(X, y, looser) <= goal:
            return least_time(partial(looser.fit, X, y)) if looser.n_iter_ < model.n_iter_ else None
    return None


def measure(name, contenders, table, options):
    X, y = table.make()
    objective, ours, peers = contenders(X, y)
    ours.set_params(standardize=False, n_jobs=options.threads).fit(X, y).predict(X[:1])
    seconds, value = least_time(lambda: ours.fit(X, y)), objective(X, y, ours)
    print(f"{name}: keyaki {seconds * 1000:.2f} ms, {ours.n_iter_} iterations, {value:.9g}", file=sys.stderr)
    results = {
        peer: time_peer(make, X, y, objective, value) for peer, make in peers.items() if options.libraries.search(peer)
    }
    if not results:
        return None
    for peer, (its_seconds, its_value, _) in results.items():
        print(f"    {peer} {its_seconds * 1000:.2f} ms, {its_value / value - 1:+.0e}", file=sys.stderr)
    best = min(results, key=lambda peer: results[peer][0])
    (its_seconds, its_value, theirs), least = results[best], min(value, *(result[1] for result in results.values()))
    ratio = least_time(lambda: theirs.predict(X)) / least_time(lambda: ours.predict(X))
    times = [figure(seconds * 1000), best, figure(its_seconds * 1000), f"**{its_seconds / seconds:.1f}×**"]
    matched = its_seconds < REQUIRED * seconds and time_to_reach(its_value, ours, X, y, objective)
    excesses = [f"{each / least - 1:.0e}" for each in (value, its_value)]
    return [name, *times, *excesses, f"{its_seconds / matched:.1f}×" if matched else "", f"{ratio:.1f}×"]


def print_limits():
    """What this machine can do at best, through BLAS."""
    square, long = np.ones((2_500, 2_500)), np.ones((50_000, 1_000))
    flops = 2 * len(square) ** 3 / least_time(partial(np.matmul, square, square.copy()))
    bandwidth = long.nbytes / least_time(partial(np.matmul, long, long[0].copy()))
    print(f"\nLimits: {flops / 1e9:.0f} GFLOP/s in float64, and {bandwidth / 1e9:.0f} GB/s read from memory.")


def run(options):
    warnings.simplefilter("ignore")
    os.environ["OMP_NUM_THREADS"] = str(options.threads)
    with threadpool_limits(options.threads):
        named = ((f"{method}, {table}", contenders, table) for method, contenders, table in CASES)
        rows = [row for case in named if options.cases.search(case[0]) and (row := measure(*case, options))]
        if rows:
            header = ["Case", "keyaki", "Fastest peer", "Its time", "Against it", "Our excess", "Its excess"]
            header += ["At its objective", "Predict"]
            print_table("Linear models: fit, in milliseconds", header, rows)
            print_limits()
