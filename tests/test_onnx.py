"""Exported graphs, through the ONNX checker and onnxruntime."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from helpers import mixed_frame
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.linear_model import Ridge as ForeignRidge
from typer.testing import CliRunner

import keyaki as ky
from keyaki.catalog import ESTIMATORS
from keyaki.cli import app
from keyaki.export import graph
from keyaki.export.columns import Columns, input_types
from keyaki.table.derived import Arithmetic, CalendarPart, CombinationStatistic, LevelStatistic
from keyaki.table.encoder import Encoder

ROOT = Path(__file__).parents[1]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def run(path, frame):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, feed = onnxruntime.InferenceSession(path, options), {}
    for name, kind in ((each.name, each.type) for each in session.get_inputs()):
        column = frame[name]
        if kind == "tensor(string)":
            feed[name] = np.array(["" if pd.isna(value) else str(value) for value in column], object)
        else:
            is_time = column.dtype.kind == "M"
            feed[name] = ((column - pd.Timestamp(0)).dt.total_seconds() if is_time else column).to_numpy(float)
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, feed), strict=True))


def assert_agrees(model, frame, path, table=None):
    """Kernel machines predict in single precision. All the rest must agree to rounding."""
    model.to_onnx(path)
    table, outputs = frame if table is None else table, run(path, frame)
    tolerance = 1e-5 if re.search(r"\bSV[CR]\(", repr(model)) else 1e-9
    if not is_classifier(model):
        expected = {"prediction": model.predict(table)}
    elif hasattr(model, "predict_proba"):
        expected = {"label": model.predict(table), "probabilities": model.predict_proba(table)}
    else:
        expected = {"label": model.predict(table), "scores": model.decision_function(table)}
    assert outputs.keys() == expected.keys()
    if "label" in expected:
        assert outputs.pop("label").tolist() == expected.pop("label").tolist()
    for name, values in expected.items():
        assert_allclose(outputs[name], values, rtol=tolerance, atol=tolerance, strict=True)


def new_rows():
    """With unseen levels, gaps where training had none, and times far from training's."""
    frame, rng = mixed_frame(300, seed=1)[0].astype({"count": float, "open": float}), np.random.default_rng(1)
    frame.loc[:30, "colour"], frame.loc[20:50, "shop"] = "紫", "new"
    frame.loc[200:, "day"] += pd.to_timedelta(rng.integers(-3 * 10**9, 10**9, 100), "s")
    return frame.mask(rng.random(frame.shape) < 0.1)


def fit(model, n_classes=3):
    frame, y = mixed_frame(400)
    labels = np.array(["低", "mid", "high", "top"])[
        np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)
    ]
    if isinstance(model, ky.GradientBoostingRanker):
        return clone(model).fit(frame, np.abs(y).round(), groups=np.arange(400) // 10)
    return clone(model).fit(frame, labels if is_classifier(model) else np.abs(y))


def small(kind):
    known = kind().get_params()
    settings = {"n_estimators": 8, "alphas": 3, "alpha": 0.01}
    return kind(**{name: value for name, value in settings.items() if name in known})


MODELS = [
    *map(small, ESTIMATORS.values()),
    ky.GradientBoostingClassifier(),
    ky.GradientBoostingRegressor(),
    ky.GradientBoostingRegressor(8, loss="poisson", growth="symmetric"),
    ky.DecisionTreeClassifier(ccp_alpha=9.0),
    ky.DecisionTreeRegressor(ccp_alpha=9.0),
    ky.RandomForestRegressor(8, ccp_alpha=0.4, max_features=1),
    ky.LinearSVC(probability=True),
    ky.SVC(probability=True),
    ky.SVC(kernel="linear", break_ties=True),
    ky.SVC(kernel="poly", coef0=1, decision_function_shape="ovo"),
    ky.SVC(n_landmarks=30, probability=True),
    ky.SVR(kernel="sigmoid", gamma=0.01),
    ky.SVR(epsilon=99),
    ky.KNeighborsClassifier(4, metric="cosine", weights="distance"),
    ky.KNeighborsRegressor(p=1, weights="distance"),
    ky.BaggingClassifier(ky.LogisticRegression(), 3, max_features=0.5),
    ky.BaggingClassifier(ky.LinearSVC(), 3),
    ky.BaggingClassifier(ky.C45Classifier(), 3),
    ky.BaggingRegressor(ky.Ridge(categorical_features=["count"]), 3),
    ky.BaggingRegressor(ky.BaggingRegressor(ky.KNeighborsRegressor(), 2, max_features=4), 2, max_features=5),
    ky.AdaBoostClassifier(ky.LogisticRegression(), n_estimators=3),
    ky.AdaBoostRegressor(ky.Ridge(), n_estimators=4),
]


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [(model, n_classes) for model in MODELS for n_classes in (2, 4)[: 1 + is_classifier(model)]],
    ids=lambda each: " ".join(str(each).split()),
)
def test_every_estimator_agrees(model, n_classes, path):
    model = fit(model, n_classes)
    assert_agrees(model, new_rows(), path)
    assert {node.domain for node in onnx.load(path).graph.node} <= {"", "ai.onnx.ml"}


@pytest.mark.parametrize("model", [ky.RandomForestClassifier(3), ky.SVC(probability=True), ky.KNeighborsRegressor()])
def test_any_number_of_rows(model, path, monkeypatch):
    monkeypatch.setattr(graph, "_CELLS_IN_A_BLOCK", 5000)
    model = fit(model)
    for n_rows in 1, 300:
        assert_agrees(model, new_rows()[:n_rows], path)
    assert {len(values) for values in run(path, new_rows()[:0]).values()} == {0}


@pytest.mark.parametrize(
    "model", [ky.DecisionTreeClassifier(), ky.C45Classifier(confidence=None), ky.GradientBoostingRegressor(9)], ids=str
)
def test_values_on_a_threshold_and_epoch_seconds(model, path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=200) * 1e-9, "epoch": 1_750_000_000 + rng.integers(60, size=200)})
    model = clone(model).fit(frame, (frame.epoch // 9 % 2 + (frame.x > 0)).to_numpy())
    splits = model._predictor.ensemble.splits
    cuts = [splits["threshold"][splits["feature"] == j] for j in range(2)]
    near = [np.concatenate([each, np.nextafter(each, np.inf), np.nextafter(each, -np.inf)]) for each in cuts]
    assert_agrees(
        model, pd.DataFrame({name: rng.choice(each, 999) for name, each in zip(frame, near, strict=True)}), path
    )


def test_every_derived_column(path):
    schema, frame, rng = fit(ky.Ridge())._encoder.schema, new_rows(), np.random.default_rng(0)
    days = ["1900-02-28", "1900-03-01", "2000-02-29", "2024-02-29", "2100-03-01", "1969-12-31T23:59:59", "2023-12-31"]
    frame.loc[:6, "day"] = np.array(days, "M8[s]")
    bases = tuple(len(schema.types[j].levels) + 1 for j in (2, 3))
    keys = np.arange(0, bases[0] * bases[1], 2)
    derived = [
        *(CalendarPart(4, part, 0) for part in ("month", "day", "weekday", "hour")),
        *(Arithmetic((0, 1), operator, -0.3) for operator in "+*/"),
        LevelStatistic(2, rng.normal(size=bases[0])),
        CombinationStatistic((2, 3), bases, keys, rng.normal(size=len(keys)), "effect"),
    ]
    encoder, built = Encoder(schema, derived), graph.Graph(input_types(schema))
    features = [Columns(built, built.inputs, encoder).value(j) for j in range(encoder.n_features)]
    built.add_output("features", built.stack(features), np.float64, len(features))
    onnx.save(built.to_model("features", {}), path)
    assert_array_equal(run(path, frame)["features"].T, encoder.encode(frame, "").columns)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("n_numbers", [0, 3, 34, 45])
def test_neighbours_break_ties_alike(metric, n_numbers, path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.permuted(np.tile(np.arange(600)[:, None] % 2 * 0.1, n_numbers), axis=0)).add_prefix("n")
    frame = frame.assign(**{name: [f"v{each}" for each in rng.geometric(0.15, 600)] for name in "abc"})
    frame.loc[590:, list("abc")] = "new"
    model = ky.KNeighborsRegressor(metric=metric, standardize=False).fit(frame[:400], rng.normal(size=400))
    assert_agrees(model, frame[380:], path)


@pytest.mark.parametrize(
    "model", [ky.Ridge(), ky.SVR(), ky.KNeighborsRegressor(metric="cosine"), ky.ExtraTreesRegressor(3)]
)
def test_a_sparse_matrix_has_numbered_inputs(model, path):
    X = sparse.random_array((200, 50), density=0.04, format="csr", rng=0)
    assert_agrees(clone(model).fit(X[:150], np.arange(150) / 150), pd.DataFrame(X.toarray()).add_prefix("x"), path, X)


@pytest.mark.parametrize("labels", [[-3, 7], [False, True], [0.5, 2.0], ["はい", "no"]], ids=str)
def test_labels_keep_their_type(labels, path):
    frame = pd.DataFrame({"_0": [1.0, 2.0], '面積 [m²], "<x>"': [0.0, 1.0]})
    model = ky.DecisionTreeClassifier().fit(frame, labels)
    assert_agrees(model, frame, path)
    assert type(run(path, frame)["label"].tolist()[0]) is type(labels[0])
    assert json.loads({each.key: each.value for each in onnx.load(path).metadata_props}["classes"]) == sorted(labels)


def test_categories_that_are_numbers_are_passed_as_text(path):
    frame = pd.DataFrame({"code": [7, 12, 30] * 4, "flag": [True, False] * 6, "rate": [0.5, 1.0, 1e-7, 2.0] * 3})
    model = ky.Ridge(categorical_features=list(frame)).fit(frame, np.arange(12))
    assert_agrees(model, frame, path)
    assert_agrees(model, frame.astype(float), path)


@pytest.mark.parametrize(
    ("model", "columns", "reason"),
    [
        (ky.Ridge(), {"id": 2**60 + np.arange(20)}, "'id' holds integers beyond"),
        (ky.Ridge(), {"at": np.datetime64("2024-01-01", "ns") + np.arange(20)}, "'at' holds times in nanoseconds"),
        (ky.Ridge(), {"prediction": np.arange(20)}, "name of an output"),
        (ky.Ridge(), {"": np.arange(20)}, "has no name"),
        (ky.BaggingRegressor(ForeignRidge()), {"x": np.arange(20)}, "not keyaki's"),
    ],
)
def test_what_would_not_be_exact_is_refused(model, columns, reason, path):
    path.write_text("old")
    with pytest.raises(ValueError, match=reason):
        model.fit(pd.DataFrame(columns), np.arange(20)).to_onnx(path)
    assert path.read_text() == "old"


def test_too_large_a_model_is_refused(path, monkeypatch):
    monkeypatch.setattr(graph, "MOST_BYTES", 1000)
    with pytest.raises(ValueError, match="2 GB"):
        fit(ky.KNeighborsRegressor()).to_onnx(path)


def test_the_missing_extra_is_named(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"keyaki\[onnx\]"):
        fit(ky.Ridge()).to_onnx(path)


def test_the_command(path):
    model, saved = fit(ky.Ridge()), str(path.with_suffix(".keyaki"))
    model.save(saved)
    assert CliRunner().invoke(app, ["export", saved, "--output", str(path)]).exit_code == 0
    assert_allclose(run(path, new_rows())["prediction"], model.predict(new_rows()))
    assert "End it in .onnx" in str(CliRunner().invoke(app, ["export", saved, "--output", f"{path}.csv"]).exception)


def test_no_root_has_two_children_of_one_number(tmp_path):
    """Up to 1.23, onnxruntime takes such a tree for a lone leaf."""
    X = np.arange(8.0)[:, None]
    model = ky.GradientBoostingRegressor(3, max_leaf_nodes=3, min_samples_leaf=1, early_stopping=False)
    for y in X[:, 0] ** 4, (7 - X[:, 0]) ** 4, np.zeros(8):
        model.fit(X, y).to_onnx(path := tmp_path / "model.onnx")
        nodes = list(onnx.load(path).graph.node)
        nodes += [inner for node in nodes for each in node.attribute for inner in each.g.node]
        (trees,) = [{each.name: each.ints for each in node.attribute} for node in nodes if "Tree" in node.op_type]
        assert all(
            trees["nodes_truenodeids"][root] != trees["nodes_falsenodeids"][root] for root in trees["tree_roots"]
        )
