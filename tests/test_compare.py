"""`keyaki.compare`."""

import _thread
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from test_selection import noisy

import keyaki as ky
from keyaki.selection import trials
from keyaki.selection.methods import STANDARD
from keyaki.selection.metrics import Estimate, find_metric
from keyaki.selection.task import Task
from keyaki.selection.verdict import Standings

PENGUINS = Path(__file__).parents[1] / "examples" / "penguins.csv"
FIXTURES = Path(__file__).parent / "fixtures"


def finding(result, kind):
    (found,) = [each for each in result.findings if each.kind == kind]
    return found


@pytest.mark.parametrize(("target", "metric"), [("species", "log_loss"), ("body_mass_g", "rmse")])
def test_every_method_is_ranked_on_penguins(target, metric, tmp_path):
    result = ky.compare(PENGUINS, target)
    assert {each.name for each in result.results} == set(STANDARD)
    scores = [each.score for each in result.results]
    assert scores == sorted(scores)
    assert (result.metric, result.winner, result.notes) == (metric, "linear", [])
    assert result["forest"].difference == pytest.approx(result["forest"].score - scores[0])
    assert "clearly beats the forest" in result.verdict
    result.model.save(tmp_path / "best")
    table = ky.read_table(PENGUINS)
    np.testing.assert_array_equal(ky.load(tmp_path / "best").predict(table), result.model.predict(table))


def test_a_score_is_that_of_the_same_fits_made_by_hand():
    frame = noisy(w=np.linspace(0.1, 3, 300))
    result, losses = ky.compare(frame, "y", models=[LogisticRegression()], weight="w"), []
    for train, test in result.study.splits:
        model = LogisticRegression().fit(frame.loc[train, ["a", "b"]], frame.y[train], frame.w[train])
        of_yes = model.predict_proba(frame.loc[test, ["a", "b"]])[:, 1]
        losses += [*(-np.log(np.where(frame.y[test] == "yes", of_yes, 1 - of_yes)) * frame.w[test])]
    assert result["LogisticRegression"].score == pytest.approx(sum(losses) / frame.w.sum())


def test_a_curve_needs_more_than_a_line():
    frame = noisy(400)
    result = ky.compare(frame.assign(y=frame.a * frame.b > 0), "y", models="linear,forest", metric="accuracy")
    assert result.verdict == "Use the forest. It clearly beats the linear model and a constant prediction."


def standings(**losses):
    metric = find_metric("mae", Task.regression)
    estimates = {name: Estimate(each.mean(), (each - each.mean()) / len(each)) for name, each in losses.items()}
    return Standings(estimates, metric, np.arange(400))


def test_the_simpler_of_two_that_tie_wins():
    base, wobble = np.random.default_rng(0).random(400), np.tile([0.1, -0.1], 200)
    assert standings(baseline=base + 1, linear=base + 0.003 + wobble, boosting=base).winner == "linear"
    assert standings(baseline=base + 1, linear=base + 0.02 + wobble, boosting=base).winner == "boosting"
    wild = standings(baseline=base + 1, linear=base + 200 * (np.arange(400) == 0), boosting=base)
    assert wild.winner == "boosting"
    assert "a few large errors" in wild.verdict()


@pytest.mark.parametrize("metric", ["log_loss", "auc", "accuracy", "f1", "rmse"])
def test_on_shuffled_labels_nothing_beats_the_baseline(metric):
    def winner(seed):
        frame = noisy(150, seed, c=np.arange(150) % 7)
        y = np.random.default_rng(seed).permutation(frame.a if metric == "rmse" else frame.y)
        return ky.compare(frame.assign(y=y), "y", models="linear,tree,knn", metric=metric, refit=False).winner

    assert [winner(seed) for seed in range(6)] == ["baseline"] * 6


def test_the_baseline_can_be_saved(tmp_path):
    frame = noisy().drop(columns="a")
    ky.compare(frame, "y", models="linear").model.save(tmp_path / "constant")
    shares = ky.load(tmp_path / "constant").predict_proba(frame)
    np.testing.assert_allclose(shares[:, 1], np.mean(frame.y == "yes"))


def test_a_leak_is_named_with_the_score_without_it():
    frame = noisy()
    result = ky.compare(frame.assign(closed=frame.y == "yes"), "y", models="linear")
    leak = finding(result, "possible leak")
    assert leak.columns == ["closed"]
    assert result["linear"].score < 0.01
    assert leak.score == pytest.approx(ky.compare(frame, "y", models="linear")["linear"].score)
    assert f"{leak.score:.3f}" in leak.text


def test_copies_do_not_flatter_a_model_that_memorises():
    frame = pd.concat([noisy(150).drop(columns="a")] * 4)
    assert ky.compare(frame, "y", models="knn,forest", metric="accuracy").results[0].score < 0.62


def test_a_coarse_table_is_scored_fairly():
    frame = pd.DataFrame(np.random.default_rng(0).integers(2, size=(400, 3)), columns=["a", "b", "c"])
    assert (
        ky.compare(frame.assign(y=frame.sum(axis=1) % 2), "y", models="forest", metric="accuracy")["forest"].score == 1
    )


def test_a_repeated_id_brings_the_score_by_group():
    visits = pd.concat([noisy(60, customer=[f"c{i}" for i in range(60)]).drop(columns="a")] * 6)
    visits["b"] += np.random.default_rng(0).normal(0, 0.01, 360)
    settings = {"models": "forest", "metric": "accuracy"}
    shuffled, grouped = ky.compare(visits, "y", **settings), ky.compare(visits, "y", group="customer", **settings)
    assert shuffled["forest"].score > 0.9
    assert finding(shuffled, "group").score == grouped["forest"].score < 0.7
    assert grouped.winner == "baseline"


def test_a_date_brings_the_score_by_time():
    walk = np.random.default_rng(0).normal(size=400).cumsum()
    frame = noisy(400, day=np.datetime64("2023-01-01") + np.arange(400), y=walk)
    shuffled, timed = ky.compare(frame, "y", models="forest"), ky.compare(frame, "y", models="forest", time="day")
    assert finding(shuffled, "time").score == timed["forest"].score > 2 * shuffled["forest"].score
    assert [each.kind for each in shuffled.findings] == ["time"]


@pytest.mark.parametrize("role", ["group", "time"])
@pytest.mark.parametrize(
    ("name", "kind"),
    [("boosting", ky.GradientBoostingClassifier), ("tree", ky.DecisionTreeClassifier), ("svm", ky.SVC)],
)
def test_inner_choices_honour_groups_and_time(name, kind, role, monkeypatch):
    frame, seen, fit = noisy(200, key=np.arange(200) // 5), [], kind.fit
    frame["echo"] = frame.key + 0.5

    def spy(self, X, y, sample_weight=None, *, splits=None):
        echo = X.column(X.names.index("echo")).values
        seen.extend((echo[train], echo[test]) for train, test in splits or ())
        return fit(self, X, y, sample_weight, splits=splits)

    monkeypatch.setattr(kind, "fit", spy)
    assert ky.compare(frame, "y", models=name, refit=False, **{role: "key"})[name].score
    assert len(seen) >= 20
    assert all(train.max() < test.min() if role == "time" else set(train).isdisjoint(test) for train, test in seen)


class Misbehaving(ClassifierMixin, BaseEstimator):
    def __init__(self, act=None):
        self.act = act

    def fit(self, X, y):
        self.act(X)
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.full((len(X), 2), 0.5)

    def predict(self, X):
        return self.classes_[np.zeros(len(X), int)]


def test_a_failing_method_loses_no_other():
    result = ky.compare(noisy(), "y", models={"broken": Misbehaving(lambda X: 1 / 0), "linear": "linear"})
    assert result.winner == "linear"
    assert result.notes == ["broken: failed: division by zero"]


def test_an_interrupt_loses_no_finished_result():
    first, released = threading.Lock(), threading.Event()

    def interrupt(X):
        if first.acquire(blocking=False):
            _thread.interrupt_main()
        released.wait(60)

    result = ky.compare(noisy(), "y", models=["linear", Misbehaving(interrupt), LogisticRegression()])
    released.set()
    assert result.notes == ["Misbehaving: left out: interrupted", "LogisticRegression: left out: interrupted"]
    assert result.model.score(noisy(), noisy().y) > 0.7


def test_a_time_limit_thins_a_slow_method_and_leaves_out_one_that_hangs(monkeypatch):
    clock, released = [0.0], threading.Event()
    for module in trials.time, ky.selection.compare:
        monkeypatch.setattr(module, "monotonic", lambda: clock[0])

    def spend(X):
        clock[0] += len(X) / 1000

    def hang(X):
        clock[0] += 1000
        released.wait(60)

    models = {"slow": Misbehaving(spend), "hung": Misbehaving(hang)}
    result = ky.compare(noisy(10_000), "y", models=models, time_limit=30, n_jobs=1)
    released.set()
    assert "approximated on" in result["slow"].notes[0]
    assert result["slow"].score == pytest.approx(np.log(2))
    assert result["hung"].notes == ("left out: it could not finish within the time limit",)


def test_a_users_pipeline_gets_the_users_kind_of_frame():
    frame = noisy(town=pd.Categorical(["Kyoto", "Nara", "Kobe"] * 100), id=range(300))
    columns = (OneHotEncoder(), make_column_selector(dtype_include="category"))
    pipeline = make_pipeline(make_column_transformer(columns, remainder="passthrough"), LogisticRegression())
    result = ky.compare(frame, "y", models={"mine": pipeline, "ridge": RidgeClassifier()}, drop=["b"])
    assert result.winner == "mine"
    assert list(result.model.feature_names_in_) == ["a", "town"]
    assert not hasattr(pipeline[-1], "coef_")


def test_any_kind_of_table_gives_the_same_scores():
    frame = noisy()
    X = frame[["a", "b"]].to_numpy()
    given = (frame, "y"), (pl.from_pandas(frame).lazy(), "y"), (X, frame.y), (sparse.csr_array(X), list(frame.y))
    scores = [ky.compare(*each, models="tree")["tree"].score for each in given]
    assert scores == pytest.approx([scores[0]] * 4)


def test_threads_change_nothing():
    one, three = (ky.compare(noisy(), "y", models="linear,forest,knn", n_jobs=n_jobs) for n_jobs in (1, 3))
    assert [each.scores for each in one.results] == [each.scores for each in three.results]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": None}, "Name the column to predict with target="),
        ({"models": "forrest"}, "Did you mean 'forest'"),
        ({"models": [ky.Ridge()]}, "Ridge cannot do classification"),
        ({"models": [ky.Ridge]}, "takes names and estimators"),
        ({"metric": "rmse"}, "no metric 'rmse' for classification"),
        ({"drop": ["a", "b", "same"]}, "nothing but 'y'"),
        ({"weight": "a"}, "'a' is missing, negative or infinite on row 2"),
        ({"group": "y"}, "other than the target"),
        ({"group": "same"}, "too few different rows or groups"),
        ({"time": "same"}, "does not hold dates or numbers"),
        ({"time": [1, 2]}, "a value for each of 300 rows"),
        ({"time_limit": 0}, "must be a number that is above 0"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ky.compare(noisy(same="x"), **{"target": "y"} | arguments)


def test_saved_baselines_still_open():
    frame = pd.DataFrame({"x": [0]})
    assert ky.load(FIXTURES / "baseline-classifier.keyaki").predict_proba(frame).tolist() == [[0.75, 0.25]]
    assert ky.load(FIXTURES / "baseline-regressor.keyaki").predict(frame).tolist() == [3.0]
