"""Training and predicting on Dask, with real worker processes on loopback."""

import gc
import os
import subprocess
import sys
import threading
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from helpers import mixed_frame, plain, plain_classifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import keyaki as ky
from keyaki._progress import watcher


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=3, threads_per_worker=2, **settings) as cluster, Client(cluster) as client:
        yield client


def spread(values, cuts):
    """A Dask frame or series whose partitions begin at these rows."""
    values = values if hasattr(values, "iloc") else pd.Series(values)
    spans = [slice(*span) for span in zip([0, *cuts], [*cuts, None], strict=True)]
    return dd.from_map(values.iloc.__getitem__, spans, meta=values[:0], enforce_metadata=False)


def assert_same_model(model, expected):
    for ours, theirs in zip(model._predictor.ensemble, expected._predictor.ensemble, strict=True):
        assert_array_equal(ours, theirs)
    np.testing.assert_equal(model._encoder.to_parts(), expected._encoder.to_parts())


@pytest.mark.parametrize("weight", [None, np.array([1e-9, 1e9])], ids=["narrow", "wide"])
def test_fewer_rows_than_workers(client, weight):
    """It comes first, so that one worker compiles for all."""
    X, y, model = np.array([[0.0], [1.0]]), np.array([3.0, 5.0]), plain(n_estimators=2)
    assert_same_model(model.fit(da.from_array(X, 1), y, weight), clone(model).fit(X, y, weight))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"subsample": 0.6, "max_features": 0.5, "l2_regularization": 3.0},
        {"max_depth": 3, "max_leaf_nodes": None, "monotonic_cst": {"size": 1}},
        {"growth": "depthwise", "max_leaf_nodes": 11, "min_samples_leaf": 40, "splitter": "random"},
    ],
    ids=str,
)
def test_the_plain_booster_is_bit_for_bit_that_of_one_machine(client, settings):
    X, y = mixed_frame(3000)
    weight = np.random.default_rng(0).uniform(size=3000) * (np.arange(3000) >= 1100)  # a whole shard weighs nothing
    model = plain(n_estimators=6, **settings)
    model.fit(spread(X, [0, 7, 7, 1900]), spread(y, [1500]), weight)
    assert_same_model(model, clone(model).fit(X, y, weight))


def test_a_class_and_a_level_that_only_one_partition_holds(client):
    X, y = mixed_frame(900)
    X.loc[:599, "colour"], X.loc[890:, "colour"] = None, "rare"
    labels = np.where(np.arange(900) >= 890, "稀", np.where(y > 1, "high", "low"))
    model = plain_classifier(4, class_weight="balanced").fit(spread(X, [300, 890]), spread(labels, [300, 890]))
    expected = clone(model).fit(X, labels)
    assert_same_model(model, expected)
    assert_array_equal(model.classes_, expected.classes_)


def test_huge_integers_and_nanoseconds_are_measured_from_the_same_origin(client):
    rng = np.random.default_rng(0)
    steps = np.sort(rng.integers(10**12, size=9000))
    times = (1_700_000_000 * 10**9 + steps * 1000 + (np.arange(9000) == 4321)).view("M8[ns]")
    X, y = pd.DataFrame({"id": np.append(0, 2**62 + steps[1:]), "at": times}), pd.Series(np.sin(steps / 1e11))
    model = ky.GradientBoostingRegressor(3, early_stopping=False)
    parted, whole = clone(model).fit(spread(X, [0, 10, 5000]), spread(y, [70])), model.fit(X, y)
    assert all(kind.origin for kind in whole._encoder.schema.types.values())
    assert_same_model(parted, whole)


def test_a_long_array_is_binned_from_the_same_sample(client):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(150_000, 2)), rng.random(150_000) < 1e-4]).astype(np.float32)
    y = X[:, 0] + 9 * X[:, 2] + rng.standard_cauchy(150_000) ** 3  # which calls for wide units
    model = plain(n_estimators=3).fit(da.from_array(X, (40_000, 2)), da.from_array(y, 70_000))
    assert_same_model(model, clone(model).fit(X, y))


def test_early_stopping(client):
    (X, y), (new, truth) = mixed_frame(4000), mixed_frame(500, 1)
    X, new = X[["size", "colour"]], new[["size", "colour"]]
    model = ky.GradientBoostingRegressor(learning_rate=0.3, max_leaf_nodes=4).fit(spread(X, [1000]), y)
    assert 3 < model.n_estimators_ < 100
    assert model.score(new, truth) > clone(model).set_params(n_estimators=100).fit(X, y).score(new, truth) - 0.02
    model.set_params(n_estimators=100).fit(spread(X, [1000]), y, X_val=spread(new, [9]), y_val=truth)
    assert_same_model(model, clone(model).fit(X, y, X_val=new, y_val=truth))


def assert_same_linear_model(model, X, y, weight=None):
    expected = clone(model).fit(X, y, weight)
    model.fit(spread(X, [0, 7, 7, len(X) // 2]), spread(y, [100]), weight)
    assert_array_equal(model.terms_, expected.terms_)
    scores = "decision_function" if hasattr(model, "classes_") else "predict"
    assert_allclose(getattr(model, scores)(X), getattr(expected, scores)(X), atol=1e-5)
    return model.summary(), expected.summary()


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (ky.LinearRegression(), 0),
        (ky.Ridge(fit_intercept=False), 0),
        (ky.ElasticNet(0.002, positive=True), 0),
        (ky.LogisticRegression(0), 2),
        (ky.LogisticRegression(class_weight="balanced"), 3),
        (ky.LogisticRegression(l1_ratio=1), 2),
    ],
    ids=str,
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_linear_model_is_that_of_one_machine(client, model, n_classes, is_weighted):
    (X, y), rng = mixed_frame(3000), np.random.default_rng(0)
    X.loc[:999, "size"], X.loc[2000:, "colour"] = np.nan, "late"
    X = X.drop(columns="shop") if model.alpha == 0 else X
    y = np.digitize(y + rng.logistic(size=3000), [1, 2][: n_classes - 1]) if n_classes else y
    weight = rng.uniform(size=3000) * (np.arange(3000) >= 1100) if is_weighted else None
    ours, theirs = assert_same_linear_model(model.set_params(tol=1e-8), X, y, weight)
    assert ours.statistics == pytest.approx(theirs.statistics)
    assert_allclose(ours.columns.get("std_error", 0), theirs.columns.get("std_error", 0), rtol=1e-5)


@pytest.mark.parametrize("table", ["long", "many levels", "near collinear"])
def test_each_linear_solver_pools_its_sums(client, table):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(30_000, 12))).add_prefix("x")
    y = X.x0 + rng.logistic(size=len(X))
    if table == "many levels":
        X = X[["x0"]].assign(shop=pd.Categorical(rng.integers(6000, size=len(X))))
    if table == "near collinear":
        X["x1"] = X.x0 + 1e-6 * X.x1
    for model in ky.LinearRegression(), ky.Lasso(3e-4), ky.LogisticRegression():
        assert_same_linear_model(model.set_params(tol=1e-8), X, y > 0)


def test_a_forest_learns_from_a_table_that_is_sorted_by_class(client):
    X = np.random.default_rng(0).normal(size=(3000, 3))
    X = X[X[:, 0].argsort()]
    y = np.digitize(X[:, 0], [-0.5, 0.5])
    forest = ky.RandomForestClassifier(10).fit(da.from_array(X, 500), da.from_array(y, 500))
    assert len(forest.estimators_) == 10
    assert forest.predict_proba(X)[np.arange(3000), y].mean() > 0.9  # a third, if each tree saw one class


@pytest.mark.parametrize(
    "model", [ky.KNeighborsClassifier(), ky.DecisionTreeClassifier(), plain_classifier(3)], ids=repr
)
def test_every_model_predicts_lazily(client, model):
    X, y = mixed_frame(400)
    model.fit(X, np.where(y > 1, "yes", "no"))
    labels, shares = model.predict(spread(X, [0, 150])), model.predict_proba(spread(X, [0, 150]))
    expected = model.predict(X), model.predict_proba(X)
    model.fit(X, y > 0)
    assert labels.npartitions == 3
    assert_array_equal(labels.compute(), expected[0])
    assert_allclose(shares.compute(), expected[1])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ky.SVR(), "SVR needs all its training rows on one machine"),
        (plain(loss="huber", sampling="goss"), "cannot use loss='huber' or GOSS"),
        (ky.RandomForestRegressor(oob_score=True), "cannot use oob_score"),
    ],
)
def test_what_cannot_train_on_a_cluster_says_so(client, model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(da.ones((100, 2), chunks=50), da.arange(100, chunks=50))


def test_no_other_argument_of_fit_is_sent_whole_to_every_shard(client):
    with pytest.raises(ValueError, match="cannot use offset"):
        plain().fit(da.ones((100, 2), chunks=50), np.arange(100), offset=np.ones(100))


def test_the_commands_take_a_folder_and_a_scheduler(client, tmp_path):
    def keyaki(*arguments):
        command = [sys.executable, "-m", "keyaki", *arguments, "--scheduler", client.scheduler.address]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)

    X, y = mixed_frame(1200)
    X, labels = X[["size", "colour"]], np.where(y > 1, "yes", "no")
    table = X.assign(label=np.where(np.arange(1200) == 7, None, labels), id=np.arange(1200))
    dd.from_pandas(table, npartitions=9).to_parquet(tmp_path / "table", write_index=False)
    settings = "--set", "n_estimators=3", "--set", "early_stopping=false"
    done = keyaki("fit", "table", "--target", "Label", "--drop", "id", *settings)
    assert all(words in done.stdout for words in ("no target: 1", "classification", "AUC")), done
    model = ky.load(tmp_path / "model.keyaki")
    assert_same_model(model, clone(model).fit(X.drop(index=7), np.delete(labels, 7)))

    assert keyaki("predict", "model.keyaki", "table", "--keep", "id", "--output", "out.parquet").stderr == ""
    written = pd.read_parquet(tmp_path / "out.parquet")
    assert_array_equal(written["id"], np.arange(1200))
    assert_array_equal(written["probability_yes"], model.predict_proba(X)[:, 1])


def n_shard_threads():
    gc.collect()
    return sum(thread.name == "keyaki-shard" for thread in threading.enumerate())


def assert_left_clean(client):
    gc.collect()
    for _ in range(200):
        n_tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
        if not (left := (n_tasks, *client.run(n_shard_threads).values())).count(0) < len(left):
            return
        time.sleep(0.1)
    pytest.fail(f"Tasks, and threads on each worker: {left}")


def at_round(number, action):
    """A watcher that acts once."""
    waiting = [action]
    return lambda stage, n_done, n_planned: n_done >= number and waiting and waiting.pop()()


def test_a_failed_or_cancelled_fit_leaves_nothing_behind(client):
    def interrupt():
        raise KeyboardInterrupt

    X, y = mixed_frame(900)
    with pytest.raises(ValueError, match="y is missing") as failure:
        plain().fit(spread(X, [450]), np.where(np.arange(900) == 800, np.nan, y))
    token = watcher.set(at_round(2, interrupt))
    with pytest.raises(KeyboardInterrupt) as interruption:
        plain().fit(spread(X, [450]), y)
    watcher.reset(token)
    assert_left_clean(client)
    assert failure.traceback != interruption.traceback  # both are still held, as in a notebook


def test_killing_a_worker_costs_time_but_not_the_model(client):
    X, y = mixed_frame(2000)
    victim, rounds = next(iter(client.run(os.getpid).values())), []
    kill = at_round(5, lambda: os.kill(victim, 9))
    token = watcher.set(lambda *progress: (rounds.append(progress[1]), kill(*progress)))
    model = plain(n_estimators=10, subsample=0.8).fit(spread(X, [300, 1200]), spread(y, [1000]))
    watcher.reset(token)
    assert victim not in client.run(os.getpid).values()
    assert rounds == sorted(rounds)  # it resumed, and did not begin again
    assert_same_model(model, clone(model).fit(X, y))
    assert_left_clean(client)
