import io
import runpy
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from helpers import plain, run_python
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal

import keyaki as ky
from keyaki import plots

ROOT = Path(__file__).parents[1]
NAME, LABEL = r"面積 $\x$", "_はい$^$"  # as formulas, these would not even parse

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # which is how Matplotlib reports a missing glyph

X = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)), columns=[NAME, "b"]).assign(街=["京都", "奈良"] * 40)
NUMBERS = X[NAME].to_numpy() + (X["街"] == "京都").to_numpy()
LABELS = np.where(NUMBERS > 0.5, LABEL, "NO")
SHARES = 1 / (1 + np.exp(0.5 - NUMBERS))


def tree():
    return ky.DecisionTreeClassifier().fit(X, LABELS)


def texts(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return "\n".join(text.get_text() for text in figure.findobj(Text))


PLOTS = {
    "tree": (lambda **ax: plots.tree(tree(), **ax), NAME),
    "boundary": (lambda **ax: plots.boundary(tree(), X, LABELS, **ax), LABEL),
    "surface": (lambda **ax: plots.boundary(ky.Ridge().fit(X, NUMBERS), X, NUMBERS, **ax), NAME),
    "rounds": (lambda **ax: plots.learning_curve(plain().fit(X, NUMBERS), **ax), "rounds"),
    "sizes": (lambda **ax: plots.learning_curve(ky.LogisticRegression(), X, LABELS, **ax), "log loss"),
    "gains": (lambda **ax: plots.importances(tree(), **ax), NAME),
    "shuffles": (lambda **ax: plots.importances(ky.permutation_importance(tree(), X, LABELS), **ax), NAME),
    "reasons": (lambda **ax: plots.reasons(tree().explain(X)[0], **ax), "街 = 京都"),
    "roc": (lambda **ax: plots.roc(LABELS, SHARES, **ax), f"{LABEL} (AUC 1.000)"),
    "calibration": (lambda **ax: plots.calibration(LABELS, SHARES, **ax), LABEL),
    "confusion": (lambda **ax: plots.confusion(LABELS, LABELS[::-1], **ax), LABEL),
    "residuals": (lambda **ax: plots.residuals(NUMBERS, SHARES, **ax), "predicted"),
}


@pytest.mark.parametrize(("draw", "expected"), PLOTS.values(), ids=PLOTS)
def test_users_text_is_drawn_as_it_is(draw, expected):
    settings, ax = dict(matplotlib.rcParams.copy().find_all("font|text")), Figure().add_subplot()
    assert expected in texts(draw())
    assert expected in texts(draw(ax=ax))
    assert ax.has_data()
    assert dict(matplotlib.rcParams.find_all("font|text")) == settings


def test_effects_draw_the_dependence():
    panels = [ky.partial_dependence(tree(), X, name) for name in X]
    figure = plots.effects(panels)
    assert all(name in texts(figure) for name in (NAME, "奈良"))
    assert_array_equal(figure.axes[0].lines[0].get_xydata().T, [panels[0].grid, panels[0].values[:, 0]])
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize("model", [ky.SVC(kernel="linear", tol=1e-6), ky.LinearSVC(loss="hinge", tol=1e-8)])
def test_an_svm_shows_its_margin_and_support_vectors(model):
    points = 100 + 10 * X[["b", NAME]]
    ax = plots.boundary(model.fit(points, LABELS), points, LABELS, [NAME, "b"]).axes[0]
    margin = next(each for each in ax.collections if len(getattr(each, "levels", ())) == 3)
    for level, path in zip([-1, 0, 1], margin.get_paths(), strict=True):
        assert_allclose(model.decision_function(pd.DataFrame(path.vertices, columns=[NAME, "b"])), level, atol=1e-6)
    is_support = np.where(LABELS == LABEL, 1, -1) * model.decision_function(points) < 1.001
    assert_allclose(np.sort(ax.collections[-1].get_offsets()[:, 0]), np.sort(points[NAME][is_support]))


def test_confusion_counts_and_pools_rare_classes():
    ax = plots.confusion(["a", "a", "b"], ["a", "c", "c"]).axes[0]
    assert [text.get_text() for text in ax.texts] == list("101001000")
    assert plots.confusion(range(500), range(500)).axes[0].texts[-1].get_text() == "471"


def test_calibration_finds_the_observed_shares():
    line = plots.calibration([0, 0, 0, 1] * 5 + [0, 1] * 10, [0.1] * 20 + [0.9] * 20).axes[0].lines[0]
    assert_allclose(line.get_xydata(), [[0.1, 0.25], [0.9, 0.5]])


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.tree(ky.RandomForestClassifier()), "estimators_"),
        (lambda: plots.tree(ky.DecisionTreeRegressor().fit(np.c_[:200], range(200)), max_depth=None), "max_depth"),
        (lambda: plots.boundary(tree(), X, LABELS, ["b", "街"]), "two different columns of numbers"),
        (lambda: plots.learning_curve(tree()), "Pass X and y"),
        (lambda: plots.importances(ky.SVC()), "permutation_importance"),
        (lambda: plots.reasons(tree().explain(X)), "Pick one"),
        (lambda: plots.roc(LABELS, np.ones((80, 3))), "classes_"),
    ],
)
def test_mistakes_are_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()


def test_importing_keyaki_leaves_matplotlib_alone():
    assert run_python("import keyaki, sys; print('matplotlib' in sys.modules)").stdout == "False\n"


PRINTED = {
    "1_rent": ["2.768 + 0.179", "R² 0.9977", "10.80"],
    "2_exam": ["-3.722 + 1.353", "2.75 hours", "0.086", "0.500", "0.844"],
    "3_ice_cream": ["0.480", "0.300", "0.171", "0.317", "0.160", "temperature ≤ 23"],
    "4_tree_and_forest": ["0.593  0.520", "0.770  0.707", "0.853  0.745", "100 trees: 0.77"],
    "5_boosted_stumps": ["0.560  0.553", "0.355  0.306", "0.237  0.177", "0.170  0.103", "0.134  0.108"],
    "6_neighbours": ["1.000  0.714", "0.870  0.778", "0.840  0.762", "0.813  0.729", "0.580  0.538"],
    "7_support_vectors": ["(0.339, 0.525)", "-0.186", "3.20", "3 support vectors", "0.625", "0.995"],
}


@pytest.mark.parametrize("name", PRINTED)
def test_an_example_prints_its_known_figures(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(ROOT / "examples" / f"{name}.py")
    printed = capsys.readouterr().out
    assert [figure for figure in PRINTED[name] if figure not in printed] == [], printed
    assert (tmp_path / f"{name}.png").stat().st_size > 5000
