"""Published values, and `summary()` against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from rich.cells import cell_len
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import keyaki as ky

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def test_rent_from_floor_area():
    area, rent = np.array([[20, 25, 30, 35, 40, 50, 60]]).T, [6.5, 7.2, 8.1, 8.8, 9.9, 11.8, 13.5]
    model = ky.LinearRegression().fit(area, rent)
    assert_allclose([model.intercept_, *model.coef_], [2.768, 0.179], atol=5e-4)
    assert_allclose([model.score(area, rent), model.summary().statistics["R²"]], 0.9977, atol=5e-5)
    assert_allclose(model.predict([[45]]), 10.80, atol=5e-3)


def test_passing_an_exam():
    model = ky.LogisticRegression(alpha=0).fit(np.arange(1, 11)[:, None] / 2, [0, 0, 0, 1, 0, 1, 0, 1, 1, 1])
    assert_allclose([model.coef_[0, 0], model.intercept_[0]], [1.353, -3.722], atol=5e-4)
    assert_allclose(model.predict_proba([[1], [2.75], [4]])[:, 1], [0.086, 0.5, 0.844], atol=5e-4)


@pytest.mark.parametrize(("settings", "atol"), [({}, 1e-3), ({"solver": "pegasos"}, 0.03)])
def test_two_clouds(settings, atol):
    rng = np.random.default_rng(0)
    X, y = np.vstack([rng.normal(centre, 0.6, (20, 2)) for centre in (2, -2)]), np.repeat([1, -1], 20)
    model = ky.LinearSVC(loss="hinge", C=2.5, intercept_scaling=None, standardize=False, **settings).fit(X, y)
    assert_allclose([*model.coef_[0], *model.intercept_], [0.339, 0.525, -0.186], atol=atol)
    assert_allclose(2 / np.linalg.norm(model.coef_), 3.20, atol=5 * atol)


def test_a_disc_needs_its_radius():
    X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    wider, y = np.column_stack([X, (X**2).sum(axis=1)]), (X**2).sum(axis=1) < 0.5
    model = ky.LinearSVC(loss="hinge", C=0.5, intercept_scaling=None, standardize=False)
    assert [model.fit(table, y).score(table, y) for table in (X, wider)] == [0.625, 0.995]


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("form", [pd.DataFrame, sparse.csr_array])
def test_longley_to_ten_digits(standardize, form):
    """The certified values of NIST's Statistical Reference Datasets."""
    data = sm.datasets.longley.load_pandas()
    summary = ky.LinearRegression(standardize=standardize).fit(form(data.exog), data.endog).summary()
    certified = [
        (-3482258.63459582, 890420.383607373),
        (15.0618722713733, 84.9149257747669),
        (-0.358191792925910e-01, 0.334910077722432e-01),
        (-2.02022980381683, 0.488399681651699),
        (-1.03322686717359, 0.214274163161675),
        (-0.511041056535807e-01, 0.226073200069370),
        (1829.15146461355, 455.478499142212),
    ]
    assert_allclose(np.column_stack([summary["coefficient"], summary["std_error"]]), certified, rtol=1e-10)
    assert_allclose(summary.statistics["R²"], 0.995479004577296, rtol=1e-10)
    assert_allclose(summary.statistics["residual std. error"], 304.854073561965, rtol=1e-10)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    area, city = rng.normal(50, 10, 400), rng.choice(["京都", "nara", "osaka"], 400)
    score = (area - 50) / 10 + (city == "nara") + rng.normal(size=400)
    frame = pd.DataFrame({"city": city, "area": area, "price": rng.normal(1e6, 1e5, 400), "score": score})
    return frame.assign(sold=(score > 0) * 1, grade=np.digitize(score, [-0.5, 1]), weight=rng.integers(1, 4, 400))


TERMS = ["city", "area", "price"]


def assert_agrees(summary, fitted, rtol=1e-7):
    """Both list the intercept, then the levels but the first, then the numbers."""
    table = pd.DataFrame(summary.columns)
    table = table[~table.term.str.endswith("(reference)")]
    bounds = np.asarray(fitted.conf_int(0.1)).reshape(-1, 2)
    assert_allclose(table[["lower", "upper"]], bounds, rtol=10 * rtol)
    for name, theirs in {"coefficient": fitted.params, "std_error": fitted.bse, "p_value": fitted.pvalues}.items():
        assert_allclose(table[name], np.asarray(theirs).T.ravel(), rtol=rtol, atol=1e-12)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_least_squares_agrees_with_statsmodels(frame, fit_intercept, is_weighted):
    weight = frame.weight**is_weighted
    summary = ky.LinearRegression(fit_intercept=fit_intercept).fit(frame[TERMS], frame.score, weight).summary(0.9)
    fitted = smf.wls(f"score ~ {int(fit_intercept)} + city + area + price", frame, weights=weight).fit()
    assert_agrees(summary, fitted)
    if fit_intercept:
        assert_allclose(
            [summary.statistics[each] for each in ("R²", "adjusted R²")], [fitted.rsquared, fitted.rsquared_adj]
        )


def test_logistic_regression_agrees_with_statsmodels(frame):
    summary = ky.LogisticRegression(0).fit(frame[TERMS], frame.sold).summary(0.9)
    fitted = smf.logit("sold ~ city + area + price", frame).fit(disp=False)
    assert_agrees(summary, fitted, 1e-6)
    assert_allclose(summary["odds_ratio"], np.exp(summary["coefficient"]))
    assert_allclose(summary["standardized"][-2], fitted.params["area"] * frame.area.std(ddof=0))
    assert_allclose(list(summary.statistics.values()), [400, fitted.llf, fitted.prsquared])


def test_logistic_weights_count_as_repeated_rows(frame):
    summary = ky.LogisticRegression(0).fit(frame[TERMS], frame.sold, frame.weight).summary(0.9)
    fitted = smf.logit("sold ~ city + area + price", frame.loc[frame.index.repeat(frame.weight)]).fit(disp=False)
    assert_agrees(summary, fitted, 1e-5)


def test_multinomial_regression_agrees_with_statsmodels(frame):
    summary = ky.LogisticRegression(0).fit(frame[TERMS], frame.grade).summary(0.9)
    assert_agrees(summary, smf.mnlogit("grade ~ city + area + price", frame).fit(disp=False), 1e-5)
    assert set(summary["class"]) == {"1", "2"}


def test_terms_that_cannot_be_told_apart_get_no_errors(frame):
    summary = ky.LinearRegression().fit(frame[TERMS].assign(tsubo=frame.area / 3.3), frame.score).summary()
    errors = dict(zip(summary["term"], summary["std_error"], strict=True))
    assert np.isnan([errors["area"], errors["tsubo"]]).all()
    assert_allclose(errors["price"], smf.ols("score ~ city + area + price", frame).fit().bse["price"])
    assert "combination of other terms" in str(summary)


def test_a_penalised_fit_has_no_p_values(frame):
    summary = ky.Ridge().fit(frame[TERMS], frame.score).summary()
    assert list(summary.columns) == ["term", "coefficient", "standardized"]


@pytest.mark.parametrize("target", ["whole", "one level", "three classes"])
def test_separable_classes_are_said_to_be(frame, target):
    y = {
        "whole": frame.area > 50,
        "one level": frame.sold | (frame.city == "nara"),
        "three classes": np.where(frame.area > 60, 2, frame.sold),
    }[target]
    with pytest.warns(ConvergenceWarning, match="separable"):
        model = ky.LogisticRegression(0).fit(frame[TERMS], y)
    assert model.score(frame[TERMS], y) > (0.999 if target == "whole" else 0.7)
    assert "separable" in str(model.summary())
    assert "p_value" not in model.summary().columns


def test_rare_levels_are_said_to_separate():
    rng = np.random.default_rng(0)
    shops = pd.DataFrame(rng.integers(1500, size=(6000, 3)).astype(str), columns=list("abc"), dtype="category")
    with pytest.warns(ConvergenceWarning, match="separable"):
        assert ky.LogisticRegression(0).fit(shops, rng.random(6000) < 0.1).n_iter_ <= 10


def test_the_table_lines_up_and_names_stay_text(frame):
    table = frame[TERMS].rename(columns={"area": "<b>面積\x1b[31m"})
    summary = ky.Ridge().fit(table, frame.score).summary()
    assert len({cell_len(line) for line in str(summary).splitlines() if line.startswith(("city", "<b>", "-"))}) == 1
    assert "\x1b" not in str(summary)
    assert "&lt;b&gt;面積" in summary._repr_html_()
    assert "<b>" not in summary._repr_html_()
