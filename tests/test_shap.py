import itertools
import math
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import keyaki as ky
from keyaki.explain.shap_values import can_explain
from keyaki.explain.tree_shap import TreeExplainer
from keyaki.table.features import DenseFeatures
from keyaki.trees.ensemble import BY_SET, MISSING_RIGHT, SPLIT, Ensemble, select_trees, spell_out, sum_below
from keyaki.trees.predictor import Predictor


def awkward_table(n_rows=150):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, n_rows))
    city, day = rng.choice(["京都", "大阪", "奈良", "神戸"], n_rows), rng.integers(900, size=n_rows)
    y = a * b + 2 * (city == "奈良") + (day % 7 == 2) + np.sin(3 * a)
    X = pd.DataFrame({"a": a, "b": b, "city": city, "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")})
    gaps = rng.random(X.shape) < 0.1
    return X.mask(gaps), y + 2 * gaps[:, 0]


def target_for(y, n_classes):
    return np.argsort(np.argsort(y)) * n_classes // len(y) if n_classes else y


def expectation(tree, row, is_known, shares_gaps):
    """The game, as its definition has it."""
    weights = sum_below(tree, tree.leaf_weights.astype(float))

    def below(node):
        if node < 0:
            return tree.leaf_values[~node]
        threshold, feature, left, right, kind = tree.splits[["threshold", "feature", "left", "right", "kind"]][
            node
        ].item()
        value = row[feature]
        if not is_known[feature] or (shares_gaps and np.isnan(value) and threshold < np.inf):
            return (weights[left] * below(left) + weights[right] * below(right)) / weights[node]
        if kind != BY_SET:
            return below(right if value > threshold or (np.isnan(value) and kind == MISSING_RIGHT) else left)
        start, stop = tree.set_starts[int(threshold) :][:2]
        bits = np.unpackbits(tree.set_bytes[start:stop], bitorder="little")
        return below(right if bits[int(value) + 1 if value + 1 < len(bits) else 0] else left)

    return below(0 if len(tree.splits) else ~0)


def by_all_subsets(model, X):
    ensemble, sources, n = spell_out(model._predictor.ensemble), model._encoder.sources, X.shape[1]
    trees = [select_trees(ensemble, i, i + 1) for i in range(len(ensemble.tree_outputs))]
    out = np.zeros((len(X), n, len(ensemble.baseline)))
    for i, row in enumerate(np.transpose(model._encode(X).columns)):
        for known in map(np.array, itertools.product([False, True], repeat=n)):
            worth, size = np.zeros(len(ensemble.baseline)), known.sum()
            for tree in trees:
                part = expectation(tree, row, known[sources], getattr(model, "_is_multiway", False))
                worth[tree.tree_outputs[0] :][: len(part)] += part
            out[i, known] += worth / (n * math.comb(n - 1, max(size - 1, 0)))
            out[i, ~known] -= worth / (n * math.comb(n - 1, min(size, n - 1)))
    return out / model._n_averaged


def output_of(model, X, scale):
    if scale == "probability":
        return model.predict_proba(X)[:, 1 if len(model.classes_) == 2 else slice(None)]
    if scale == "log prediction":
        return np.log(model.predict(X))
    return model.predict(X) if scale == "prediction" else model.decision_function(X)


def assert_adds_up(model, X, scale):
    explanation = model.explain(X)
    assert explanation.scale == scale
    assert_allclose(explanation.base_values + explanation.values.sum(axis=1), output_of(model, X, scale), atol=1e-9)
    return explanation


TREE_MODELS = [
    (ky.DecisionTreeRegressor(), 0, "prediction"),
    (ky.DecisionTreeClassifier(), 2, "probability"),
    (ky.C45Classifier(confidence=None), 3, "probability"),
    (ky.ID3Classifier(), 2, "probability"),
    (ky.RandomForestClassifier(3), 4, "probability"),
    (ky.ExtraTreesRegressor(3), 0, "prediction"),
    (ky.BaggingRegressor(n_estimators=3, max_features=3), 0, "prediction"),
    (ky.AdaBoostClassifier(n_estimators=6), 2, "score"),
    (ky.AdaBoostClassifier(ky.DecisionTreeClassifier(max_depth=3), n_estimators=3), 3, "score"),
    (ky.GradientBoostingRegressor(5, early_stopping=False), 0, "prediction"),
    (ky.GradientBoostingClassifier(5, early_stopping=False), 2, "log odds"),
    (ky.GradientBoostingClassifier(2, early_stopping=False), 3, "score"),
]


@pytest.mark.parametrize(("model", "n_classes", "scale"), TREE_MODELS, ids=lambda value: type(value).__name__)
def test_trees_give_the_sum_over_all_subsets(model, n_classes, scale):
    X, y = awkward_table()
    values = assert_adds_up(model.fit(X, target_for(y, n_classes)), X, scale).values
    rows = np.append(np.flatnonzero(X.isna().any(axis=1))[:7], [0, 149])
    expected = by_all_subsets(model, X.iloc[rows])
    assert_allclose(values[rows], expected if n_classes > 2 else expected[:, :, -1], atol=1e-10)
    assert_allclose(assert_adds_up(model, X.iloc[rows[:4]], scale).values, values[rows[:4]], atol=1e-12)


def test_the_default_booster_credits_derived_columns_to_their_sources():
    X = np.random.default_rng(0).uniform(1, 3, (600, 3))
    y = X[:, 0] / X[:, 2]
    model = ky.GradientBoostingRegressor().fit(X, y)
    assert model.derived_columns_
    sizes = np.abs(assert_adds_up(model, X, "prediction").values).mean(axis=0)
    assert sizes[1] < 0.1 * min(sizes[0], sizes[2])
    assert_adds_up(ky.GradientBoostingRegressor(5, loss="poisson").fit(X, y), X, "log prediction")


LINEAR_MODELS = [
    (ky.Ridge(), 0, "prediction"),
    (ky.LogisticRegression(), 2, "log odds"),
    (ky.LogisticRegression(), 3, "score"),
    (ky.LinearSVC(), 2, "score"),
    (ky.SVC(kernel="linear"), 2, "score"),
    (ky.SVR(kernel="linear"), 0, "prediction"),
]


@pytest.mark.parametrize(("model", "n_classes", "scale"), LINEAR_MODELS, ids=lambda value: type(value).__name__)
def test_a_linear_part_is_the_change_from_the_columns_mean(model, n_classes, scale):
    X, y = awkward_table(60)
    values = assert_adds_up(model.fit(X, target_for(y, n_classes)), X, scale).values
    for place, name in enumerate(X):
        varied = output_of(model, X.iloc[[0] * len(X)].assign(**{name: X[name].array}), scale)
        assert_allclose(values[:, place], varied - varied.mean(axis=0), atol=1e-9)


@pytest.mark.parametrize("n_levels", [64, 65, 150, 1000])
def test_a_deep_chain_of_different_columns_is_exact(n_levels):
    """The deepest leaf alone has a value. By symmetry, the columns that lead to it share that equally."""
    splits = np.zeros(n_levels, SPLIT)
    splits["feature"], splits["left"] = np.arange(n_levels), ~np.arange(n_levels)
    splits["right"] = np.append(np.arange(1, n_levels), ~n_levels)
    for kept in 0.99, 0.95:
        reaching = kept ** np.arange(n_levels + 1)
        weights, values = (-np.diff(reaching, append=0)).astype(np.float32), np.eye(n_levels + 1)[:, -1:].copy()
        starts, none = np.array([0, n_levels]), np.zeros(1, np.int64)
        tree = Ensemble(
            np.zeros(1), starts, none, splits, np.empty(0, np.int32), values, weights, none, np.empty(0, "u1")
        )
        explainer = TreeExplainer(Predictor(tree, {}), [(j,) for j in range(n_levels)], n_levels)
        for n_rows in 3, 40:
            rows = np.where(np.arange(n_levels)[:, None] < np.linspace(0, n_levels, n_rows), -1.0, 1.0)
            out, mean = explainer.explain(DenseFeatures(rows, n_rows), 1)
            assert_allclose(out[0], (1 - mean[0]) / n_levels, rtol=1e-5)  # the weights are float32
            assert_allclose(out.sum(axis=(1, 2)), np.eye(n_rows)[0] - mean, rtol=0, atol=1e-12)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_grown_trees_over_100_levels_deep_add_up(is_sparse):
    n_rows = 260
    X = sparse.eye_array(n_rows, format="csr") if is_sparse else np.arange(n_rows)[:, None] * [1.0, -1.0]
    model = ky.DecisionTreeRegressor().fit(X, np.arange(n_rows) % 2 + np.arange(n_rows) / 1e4)
    assert model.get_depth() > 100
    assert_adds_up(model, X, "prediction")


@pytest.mark.parametrize("model", [ky.RandomForestRegressor(20), ky.Lasso(0.01)], ids=["forest", "lasso"])
def test_storage_threads_batches_and_saving_change_nothing(model, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 6)) * (rng.random((1500, 6)) < 0.5) * [0, 0, 0, 0, 1, 1]
    model.set_params(n_jobs=1).fit(X, X[:, 4] * (1 + X[:, 5])).save(tmp_path / "model")
    values = assert_adds_up(model, X, "prediction").values
    assert not values[:, :4].any()
    assert_allclose(model.explain(sparse.csc_array(X)).values, values, atol=1e-12)
    assert_array_equal(model.explain(X[7:20]).values, values[7:20])
    assert_allclose(model.explain(sparse.csr_array(X[:1])).values, values[:1], atol=1e-12)
    assert model.explain(X[:0]).values.shape == (0, 6)
    monkeypatch.setattr("keyaki.explain.tree_shap._CELLS_AT_A_TIME", 1)
    monkeypatch.setattr("keyaki.explain.tree_shap._MOST_KEPT_STEPS", 1)
    assert_array_equal(ky.load(tmp_path / "model").set_params(n_jobs=3).explain(X).values, values)


def test_a_tree_without_splits_has_only_a_base():
    for n_rows in 1, 9:
        explanation = assert_adds_up(ky.DecisionTreeRegressor().fit([[1, 2]], [3]), [[0, 0]] * n_rows, "prediction")
        assert explanation.values.tolist() == [[0, 0]] * n_rows


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (ky.KNeighborsClassifier(), "neither linear"),
        (ky.SVC(), "neither linear"),
        (ky.SVC(kernel="linear"), "vote among pairs"),
        (ky.AdaBoostRegressor(n_estimators=2), "median"),
        (ky.BaggingRegressor(ky.KNeighborsRegressor(), n_estimators=2), "not plain keyaki trees"),
    ],
)
def test_other_models_say_why_not(model, reason):
    X = np.random.default_rng(0).normal(size=(30, 2))
    with pytest.raises(ValueError, match="not fitted"):
        model.explain(X)
    assert not can_explain(model.fit(X, np.arange(30) % 3))
    with pytest.raises(ValueError, match=f"{reason}.*permutation_importance"):
        model.explain(X)


def test_an_explanation_speaks_of_the_users_table():
    X, y = awkward_table()
    model = ky.DecisionTreeClassifier().fit(X, np.array(["low", "mid", "top"])[target_for(y, 3)])
    explanation = pickle.loads(pickle.dumps(model.explain(X[X.columns[::-1]].assign(extra=0).dropna())))
    first = X.dropna().iloc[0]
    assert explanation.feature_names == list(X)
    assert explanation[0].display_data.tolist() == [first.a, first.b, first.city, str(first.day.date())]
    assert_array_equal(explanation[0].of_class("mid").values, explanation.values[0, :, 1])
    assert_allclose(explanation.importances().values, np.sort(np.abs(explanation.values).mean(axis=(0, 2)))[::-1])
    with pytest.raises(ValueError, match="no class 'high'"):
        explanation.of_class("high")


def test_shaps_plots_take_an_explanation():
    X, y = awkward_table(60)
    explanation = ky.DecisionTreeRegressor().fit(X, y).explain(X)
    of_classes = ky.DecisionTreeClassifier().fit(X, target_for(y, 3)).explain(X)
    pytest.importorskip("matplotlib").use("agg")
    plots, pyplot = pytest.importorskip("shap").plots, pytest.importorskip("matplotlib.pyplot")
    for plot, argument, name in [
        (plots.beeswarm, explanation, "city"),
        (plots.beeswarm, of_classes[:, :, 1], "city"),
        (plots.bar, explanation, "city"),
        (plots.bar, explanation[0], "city"),
        (plots.waterfall, explanation[0], "city"),
        (plots.waterfall, of_classes.of_class(2)[0], "city"),
        (plots.violin, explanation, "city"),
        (plots.heatmap, explanation, "city"),
        (plots.scatter, explanation[:, "a"], "SHAP value for"),
        (plots.scatter, explanation[:, "city"], "京都"),
    ]:
        with warnings.catch_warnings(action="ignore"):
            plot(argument, show=False)
        assert any(name in text.get_text() for text in pyplot.gcf().findobj(pyplot.Text))
        pyplot.close("all")
    assert "city" in plots.force(explanation[0]).html()
    assert pickle.loads(pickle.dumps(explanation)).scale == "prediction"
