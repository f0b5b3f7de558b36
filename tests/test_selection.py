"""Splits, scores and the checks on a table, below `compare`."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from keyaki.selection.metrics import Outcome, find_metric
from keyaki.selection.problem import Origin, Roles, pose_problem
from keyaki.selection.splits import inner_splits, split_rows
from keyaki.selection.suspects import find_leaks, find_owner
from keyaki.selection.task import Task


def pose(frame, **roles):
    return pose_problem(frame, Roles("y", **roles), Origin())


def noisy(n_rows=300, seed=0, **columns):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, n_rows))
    return pd.DataFrame({"a": a, "b": b, "y": np.where(a + rng.normal(size=n_rows) > 0, "yes", "no"), **columns})


def splits_of(frame, **roles):
    return split_rows(pose(frame, **roles).sample, 10**6, 0)


def answers(n_classes, rng, n_rows=200):
    weight, folds = rng.uniform(0.5, 2, n_rows), np.zeros(n_rows, int)
    if not n_classes:
        truth = rng.normal(size=n_rows)
        return Outcome(truth, weight, folds, truth + rng.normal(size=n_rows))
    truth = np.maximum(rng.integers(-1, n_classes, n_rows), 0)
    odds = rng.integers(1, 4, (n_rows, n_classes)) + np.eye(n_classes)[truth]  # with many ties
    return Outcome(truth, weight, folds, odds.argmax(axis=1), odds / odds.sum(axis=1, keepdims=True), True)


ORACLES = [
    ("rmse", 0, lambda o: metrics.root_mean_squared_error(o.truth, o.predicted, sample_weight=o.weight)),
    ("mae", 0, lambda o: metrics.mean_absolute_error(o.truth, o.predicted, sample_weight=o.weight)),
    ("R²", 0, lambda o: metrics.r2_score(o.truth, o.predicted, sample_weight=o.weight)),
    ("log-loss", 3, lambda o: metrics.log_loss(o.truth, o.ranks, sample_weight=o.weight)),
    ("accuracy", 3, lambda o: metrics.accuracy_score(o.truth, o.predicted, sample_weight=o.weight)),
    ("f1", 2, lambda o: metrics.f1_score(o.truth, o.predicted, sample_weight=o.weight)),
    ("f1", 3, lambda o: metrics.f1_score(o.truth, o.predicted, average="macro", sample_weight=o.weight)),
    ("roc_auc", 2, lambda o: metrics.roc_auc_score(o.truth, o.ranks[:, 1], sample_weight=o.weight)),
    ("auc", 3, lambda o: metrics.roc_auc_score(o.truth, o.ranks, multi_class="ovr", sample_weight=o.weight)),
]


@pytest.mark.parametrize(("name", "n_classes", "oracle"), ORACLES)
def test_a_score_is_scikit_learns_and_its_error_is_its_spread(name, n_classes, oracle):
    metric, rng = find_metric(name, Task.classification if n_classes else Task.regression), np.random.default_rng(0)
    outcomes = [answers(n_classes, rng) for _ in range(300)]
    estimates = [metric.measure(outcome) for outcome in outcomes]
    assert estimates[0].value == pytest.approx(oracle(outcomes[0]))
    errors = [estimate.error(np.arange(200)) for estimate in estimates]
    assert np.mean(errors) == pytest.approx(np.std([estimate.value for estimate in estimates]), rel=0.15)


def test_folds_of_a_sorted_table_are_shuffled_and_stratified():
    frame = noisy(y=["rare"] * 10 + ["common"] * 289 + ["lone"])
    splits = splits_of(frame)
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(299))
    for train, test in splits:
        assert sorted([*train, *test]) == list(range(300))
        assert (frame.y[test] == "rare").sum() == 2
        assert np.ptp(test) > 200


@pytest.mark.parametrize("roles", [{"group": "who"}, {"time": "when"}, {"group": "who", "time": "when"}])
def test_groups_and_time_hold_in_outer_and_inner_splits(roles):
    rng = np.random.default_rng(0)
    frame = noisy(600, who=rng.integers(40, size=600), when=np.datetime64("2024-01-01") + rng.integers(50, size=600))
    sample = pose(frame, **roles).sample
    outer = split_rows(sample, 10**6, 0)
    training = sample.take(outer[0].train)
    inner = [(training.rows[train], training.rows[test]) for train, test in inner_splits(training, 10**6, 0)]
    assert len(outer) == len(inner) == 5
    for train, test in [*outer, *inner]:
        assert set(frame.who[train]).isdisjoint(frame.who[test]) == ("group" in roles)
        assert (frame.when[train].max() < frame.when[test].min()) == ("time" in roles)
    assert ("who" in sample.names) != ("group" in roles)


@pytest.mark.parametrize(
    "copy",
    [
        lambda frame: pd.concat([frame, frame[::3]]),
        lambda frame: pd.concat([frame, *[frame[frame.y == "yes"][:5]] * 60]),
        lambda frame: pd.concat([frame, frame]).assign(id=range(600)),
        lambda frame: pd.concat([frame.assign(id=range(300))] * 3),
        lambda frame: pd.concat([frame.assign(b=frame.b > 0, a=frame.a > 0, y=frame.b)] * 2),
    ],
    ids=["some", "oversampled", "with new ids", "with their ids", "coarse but for the target"],
)
def test_copies_never_sit_on_both_sides(copy):
    frame = copy(noisy()).reset_index(drop=True)
    rows = frame[["a", "b", "y"]].apply(tuple, axis=1)
    assert pose(frame).sample.names == ["a", "b"]
    for train, test in splits_of(frame):
        assert set(rows[train]).isdisjoint(rows[test])


@pytest.mark.parametrize("noise", [0, 0.2])
@pytest.mark.parametrize("is_regression", [False, True])
def test_rows_that_repeat_naturally_are_no_copies(noise, is_regression):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(3, size=(1000, 3)), columns=["a", "b", "c"])
    frame["twin"], y = frame.a.map({0: "x", 1: "y", 2: "z"}), frame.sum(axis=1) + (rng.random(1000) < noise)
    problem = pose(frame.assign(y=y * 1.5 if is_regression else y % 2))
    assert len(set(problem.sample.copies)) > 990


def test_ids_are_left_out_and_measures_are_not():
    rng, n = np.random.default_rng(0), 100
    ids = {
        "n": np.arange(n) + 1001,
        "shuffled": rng.permutation(n),
        "OrderID": rng.choice(10**9, n),
        "注文番号": np.arange(n) * 7.0,
        "token": [f"u{number}" for number in rng.permutation(n)],
    }
    measures = {"price": rng.choice(10**6, n), "year": np.arange(n) + 1920, "store_id": rng.integers(9, size=n)}
    frame = noisy(n, **ids, **measures)
    assert pose(frame).sample.names == ["a", "b", *measures]
    assert [finding.columns[0] for finding in pose(frame).findings] == list(ids)
    assert "n" in pose(frame, use=["n"]).sample.names


def leaks(frame):
    problem = pose(frame)
    return find_leaks(problem.sample, problem.profiles, find_owner(problem.sample, problem.profiles))


def test_planted_leaks_are_named_and_strong_predictors_are_not():
    frame, rng = noisy(2000), np.random.default_rng(1)
    is_yes = (frame.y == "yes").to_numpy()
    planted = {
        "reason": np.where(is_yes, rng.choice(["moved", "price"], 2000), None),
        "flag": is_yes ^ (rng.random(2000) < 0.01),
        "refund": is_yes * rng.uniform(1, 9, 2000),
        "closed": np.where(
            is_yes, np.datetime64("2024-01-01") + rng.integers(99, size=2000), np.datetime64("NaT", "D")
        ),
    }
    assert leaks(frame.assign(**planted, strong=is_yes * 2.5 + rng.normal(size=2000))) == list(planted)
    price = np.exp(2 * frame.a)
    planted = {"tax": price * 0.1 + rng.normal(0, 0.001, 2000), "log": np.log(price).round(1)}
    assert leaks(frame.assign(y=price, a=frame.a + rng.normal(0, 0.3, 2000), **planted)) == list(planted)


def test_copies_and_owners_do_not_pass_for_leaks():
    assert leaks(pd.concat([noisy(100)] * 30)) == []
    assert leaks(pd.concat([noisy(50, user_id=range(50))] * 30).assign(b=np.arange(1500) / 7)) == []
