"""`keyaki compare`, `evaluate`, `explain` and `predict --interval`, and the honesty of the score that `fit` prints."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics
from test_compare import PENGUINS
from test_selection import noisy

import keyaki as ky


def save(frame, name="t.csv", **options):
    frame.to_csv(name, index=False, **options)
    return name


def data(outcome):
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


def test_compare_prints_a_table_and_saves_the_winner(keyaki):
    out = keyaki("compare", PENGUINS, "--target", "species", "--models", "linear,forest", "--output", "best").out
    assert re.search(r"\nlinear +0\.0\d+ ± 0\.0\d+ +best .*\nforest .*\nbaseline ", out)
    assert "Use the linear model." in out
    assert keyaki("predict", "best", PENGUINS).code == 0
    assert ky.load("best").get_params()["cv"] == 5


def test_json_is_all_that_standard_output_holds(keyaki):
    file = save(noisy(id=range(300), w=2, note="x"))
    options = "--models", "linear", "--drop", "note", "--weight", "w", "--metric", "auc", "--output", "best", "--json"
    result = data(keyaki("compare", file, "--target", "y", *options))
    assert (result["winner"], result["metric"], result["columns"]) == ("linear", "auc", ["a", "b"])
    assert result["results"][1]["score"] == 0.5
    assert result["findings"][0]["columns"] == ["id"]
    assert keyaki("predict", "best", save(noisy()[["a", "b"]], "new.csv")).code == 0


def test_a_terminal_escape_in_a_name_stays_text(keyaki):
    frame = noisy()
    file = save(frame.assign(**{"\x1b[2Jgone": frame.y}).rename(columns={"y": "y\x1b[31m"}))
    outs = [
        keyaki("compare", file, "--target", "y\x1b[31m", "--models", "linear", "--output", "m").out,
        keyaki("explain", "m", file).out,
        keyaki("explain", "m", file, "--row", "1").out,
    ]
    assert all("\x1b" not in out and r"\x1b[2Jgone" in out for out in outs)


def accuracy(out):
    return float(re.search(r"accuracy +(\S+)", out)[1])


def test_the_score_of_fit_is_honest_about_copies_groups_and_leaks(keyaki):
    def fit(frame, *options):
        return keyaki("fit", save(frame), "--target", "y", "--model", "forest", *options).out

    blind = noisy(100, user=[f"u{i}" for i in range(100)]).drop(columns="a")
    out = fit(pd.concat([blind.drop(columns="user")] * 4))
    assert "Copies of other rows: 300" in out
    assert accuracy(out) < 0.65
    visits = pd.concat([blind] * 4).assign(b=lambda frame: frame.b + np.linspace(0, 0.001, 400))
    assert re.search("Scored by group, log loss is .* give --group user", fit(visits))
    assert accuracy(fit(visits, "--group", "user")) < 0.65
    assert re.search("Possible leak: 'copy'.* Without that, log loss is .* --drop copy", fit(noisy(copy=noisy().y)))


def test_evaluate_gives_scikit_learns_scores(keyaki):
    keyaki("fit", save(noisy()), "--target", "y", "--model", "linear")
    new, model = noisy(seed=1), ky.load("model.keyaki")
    untidy = pd.concat([new.assign(y=new.y.str.upper()), new[:3].assign(y=None)])
    result = data(keyaki("evaluate", "model.keyaki", save(untidy, sep=";", decimal=","), "--json"))
    scores = {name: score["value"] for name, score in result["scores"].items()}
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(new.y, model.predict_proba(new)))
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(new.y, model.predict_proba(new)[:, 1]))
    assert scores["accuracy"] == pytest.approx(model.score(new, new.y))
    assert result["remarks"] == ["Rows left out for having no target: 3"]


@pytest.mark.parametrize("labels", [("a", "b", "c"), (-3, 7, 40), (True, False, 2)])
def test_a_class_that_training_lacked_counts_as_a_mistake(keyaki, labels):
    ky.DecisionTreeClassifier().fit(pd.DataFrame({"x": [0, 1]}), list(labels[:2])).save("m")
    file = save(pd.DataFrame({"x": [0, 1, 1, 0], "y": [*labels, labels[0]]}).replace({True: 1, False: 0}))
    out = keyaki("evaluate", "m", file, "--target", "y").out
    assert accuracy(out) == 0.75
    assert f"count as mistakes: '{labels[2]}'" in out


@pytest.fixture
def prices(keyaki):
    """A model of 1,000 rows whose noise grows with the price, and 2,000 more rows."""
    frame = noisy(3000)
    frame["y"] = 50 + 10 * frame.a + np.exp(frame.a / 2) * np.random.default_rng(1).normal(size=3000)
    keyaki("fit", save(frame[:1000]), "--target", "y", "--model", "linear")
    save(frame[1000:], "new.csv")
    return frame[1000:]


def test_evaluate_weighs_rows(keyaki, prices):
    file, model = save(prices.assign(w=prices.a > 0)), ky.load("model.keyaki")
    result = data(keyaki("evaluate", "model.keyaki", file, "--weight", "w", "--json"))
    assert result["scores"]["r2"]["value"] == pytest.approx(model.score(prices, prices.y, prices.a > 0))


def test_intervals_cover_what_they_say(keyaki, prices):
    assert keyaki("predict", "model.keyaki", "new.csv", "--interval", "0.9", "--keep", "y").code == 0
    written = pl.read_csv("predictions.csv")
    assert written.columns == ["y", "prediction", "lower", "upper"]
    assert written["y"].is_between(written["lower"], written["upper"]).mean() == pytest.approx(0.9, abs=0.03)


def test_a_rows_reasons_add_up_to_its_prediction(keyaki, prices):
    result = data(keyaki("explain", "model.keyaki", "new.csv", "--row", "1500", "--json", "--plot", "row.png"))
    assert result["prediction"] == pytest.approx(ky.load("model.keyaki").predict(prices)[1499])
    assert result["base"] + sum(each["part"] for each in result["reasons"]) == pytest.approx(result["prediction"])
    assert float(result["reasons"][0]["value"]) == pytest.approx(prices.a.iloc[1499])
    assert Path("row.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("model", ["linear", "knn"])
@pytest.mark.parametrize("options", [(), ("--target", "y"), ("--row", "5")])
def test_any_model_is_explained(keyaki, model, options):
    frame = noisy()
    frame.loc[4, "a"] = 2.5
    keyaki("fit", save(frame), "--target", "y", "--model", model)
    out = keyaki("explain", "model.keyaki", "t.csv", *options).out
    assert re.findall(r"^  ([ab]) ", out, re.MULTILINE) == ["a", "b"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("compare t.csv --target y --report t.csv", "also an input"),
        ("compare t.csv --target y --report other.csv", "End it in .html"),
        ("compare t.csv --target y --group z", "There is no column 'z'"),
        ("compare t.csv --target y --time-limit -1", "--time-limit must be"),
        ("compare tiny.csv --target y", "too few different rows"),
        ("evaluate model.keyaki tiny.csv --target z", "There is no column 'z'"),
        ("evaluate model.keyaki t.csv --target a", "not its target"),
        ("evaluate model.keyaki tiny.csv", "has 'p', 'q', but the model's classes are 'no', 'yes'"),
        ("evaluate plain t.csv", "holds the truth with --target"),
        ("explain model.keyaki t.csv --row 301", "has 300 rows, so there is no row 301"),
        ("explain model.keyaki t.csv --plot t.csv", "also an input"),
        ("predict model.keyaki t.csv --interval 0.9", "for models that predict numbers"),
        ("predict plain t.csv --interval 0.9", "this file has none"),
    ],
)
def test_bad_input_gets_one_plain_message(keyaki, command, message):
    keyaki("fit", save(noisy()), "--target", "y", "--model", "baseline")
    ky.Ridge().fit(noisy()[["a"]], noisy().b).save("plain")
    Path("tiny.csv").write_text("a,b,y\n1,2,p\n2,1,q\n")
    outcome = keyaki(*command.split())
    assert outcome.code == 1
    assert message in outcome.err


def test_after_warmup_a_comparison_starts_no_helpers(keyaki, tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr("keyaki.selection.warming.cache_folder", lambda: tmp_path)
    monkeypatch.setattr("keyaki.selection.warming.thread_count", lambda _, n_families: n_families)
    monkeypatch.setattr("keyaki.selection.warming._share_out", lambda families, *_: started.append(families))
    for slow in "boosting", "trees", "linear", "neighbors_and_kernels":
        monkeypatch.setattr(f"keyaki.precompile._warm_{slow}", lambda X: None)
    assert keyaki("warmup").code == 0
    assert len(started) == 2  # one for each task
    assert keyaki("compare", PENGUINS, "--target", "sex", "--models", "linear,tree").code == 0
    assert len(started) == 2
