"""Each loss of boosting against finite differences, its best constant and a peer."""

import numpy as np
import pytest
from helpers import plain, plain_classifier
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor

import keyaki as ky
from keyaki.boosting.gradients import DRAWN
from keyaki.boosting.objectives import regression_objective
from keyaki.boosting.ranking import DEPTH, list_queries, mean_ndcg
from keyaki.table.target import Target

# Each loss's mean, of the target and the predictions.
MEANS = {
    "absolute_error": metrics.mean_absolute_error,
    "quantile": lambda y, p: metrics.mean_pinball_loss(y, p, alpha=0.8),
    "huber": lambda y, p: np.mean(np.where(abs(y - p) < 1, (y - p) ** 2 / 2, abs(y - p) - 0.5)),
    "poisson": lambda y, p: metrics.mean_poisson_deviance(y, p) / 2,
    "gamma": lambda y, p: metrics.mean_gamma_deviance(y, p) / 2,
    "tweedie": lambda y, p: metrics.mean_tweedie_deviance(y, p, power=1.3) / 2,
}
OPTIONS = {"quantile": 0.8, "huber_delta": 1.0, "tweedie_power": 1.3}
LOGARITHMIC = ("poisson", "gamma", "tweedie")


def skewed(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    return X, rng.gamma(4, np.exp(X[:, 0] / 2 + np.sin(X[:, 1])) / 2)


@pytest.mark.parametrize("loss", MEANS)
def test_derivatives_match_finite_differences(loss):
    y, raw = skewed(40)[1], np.random.default_rng(1).normal(1, 1, 40)
    objective = regression_objective(loss, Target(y, None), *OPTIONS.values())
    state, refresh = objective.start_apart(Target(y / objective.unit, None), np.full(40, DRAWN))
    state.raw[0, :40] = raw / objective.unit

    def losses(scores):
        predictions = np.exp(scores) if loss in LOGARITHMIC else scores
        return np.array([MEANS[loss](y[[i]], predictions[[i]]) for i in range(40)])

    down, here, up = (losses(raw + step) for step in (-1e-4, 0, 1e-4))
    assert_allclose(refresh()[0] * objective.loss_unit, here.mean())
    assert_allclose(state.derivatives[0, 0, :40] * objective.unit, (up - down) / 2e-4, atol=1e-5)
    if loss in LOGARITHMIC:
        assert_allclose(state.derivatives[1, 0, :40], (up + down - 2 * here) / 1e-8, rtol=1e-4)


def peer(loss):
    if loss == "tweedie":
        return pytest.importorskip("lightgbm").LGBMRegressor(objective=loss, tweedie_variance_power=1.3, verbose=-1)
    if loss == "huber":
        return GradientBoostingRegressor(loss=loss, alpha=0.6, max_leaf_nodes=8)
    return HistGradientBoostingRegressor(loss=loss, quantile=0.8 if loss == "quantile" else None, max_leaf_nodes=8)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("loss", MEANS)
def test_it_does_as_well_as_a_peer_and_reports_its_loss(loss):
    (X, y), (X_test, y_test) = skewed(2000), skewed(4000, seed=1)
    model = plain(n_estimators=100, loss=loss, max_leaf_nodes=8, min_samples_leaf=20, **OPTIONS).fit(X, y)
    assert_allclose(model.learning_curve_["train"][-1], MEANS[loss](y, model.predict(X)))
    theirs = MEANS[loss](y_test, peer(loss).fit(X, y).predict(X_test))
    assert MEANS[loss](y_test, model.predict(X_test)) < 1.02 * theirs
    default = ky.GradientBoostingRegressor(loss=loss, **OPTIONS).fit(X, y)
    assert MEANS[loss](y_test, default.predict(X_test)) < theirs


@pytest.mark.parametrize("loss", MEANS)
def test_weights_are_repeated_rows(loss):
    (X, y), weight = skewed(300), np.arange(300) % 3
    model = plain(n_estimators=5, loss=loss, max_leaf_nodes=4, **OPTIONS)
    expected = model.fit(X.repeat(weight, axis=0), y.repeat(weight)).predict(X)
    assert_allclose(model.fit(X, np.where(weight, y, -1e9), weight).predict(X), expected, rtol=1e-6)


@pytest.mark.parametrize("loss", MEANS)
@pytest.mark.parametrize("scale", [2.0**-40, 2.0**40])
def test_the_scale_of_the_target_does_not_matter(loss, scale):
    X, y = skewed(500)
    model = plain(n_estimators=10, loss=loss, min_samples_leaf=20)
    expected = model.fit(X, y).predict(X)
    assert np.median(abs(model.fit(X, y * scale).predict(X) / scale / expected - 1)) < 0.01


@pytest.mark.parametrize(("loss", "value"), [("poisson", -1), ("tweedie", -1), ("gamma", 0)])
def test_a_target_out_of_range_is_refused(loss, value):
    with pytest.raises(ValueError, match=f"negative, which the {loss} loss.*row 3"):
        plain(loss=loss).fit([[0], [1], [2]], [1, 2, value])


def test_an_own_loss_is_the_built_in_one_that_it_copies(tmp_path):
    X, y = skewed(500)
    offset = np.full(500, y.mean())
    own = plain(loss=lambda y, raw: (raw - y, np.ones_like(y))).fit(X, y, offset=offset)
    assert_allclose(own.predict(X, offset=offset), plain().fit(X, y).predict(X), atol=1e-3)
    own.save(tmp_path / "model")
    assert_allclose(ky.load(tmp_path / "model").predict(X), own.predict(X))
    with pytest.raises(ValueError, match="Set it again"):
        ky.load(tmp_path / "model").fit(X, y)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_an_own_loss_for_classes_stops_early(n_classes):
    def log_loss(labels, raw):
        p, wanted = (expit(raw), labels) if raw.ndim == 1 else (softmax(raw, axis=1), np.eye(n_classes)[labels])
        return p - wanted, p * (1 - p)

    (X, y), (X_test, y_test) = skewed(1000), skewed(2000, seed=1)
    y, y_test = (np.digitize(each, [1.5, 3][: n_classes - 1]) for each in (y, y_test))
    own, built_in = (ky.GradientBoostingClassifier(500, loss=loss).fit(X, y) for loss in (log_loss, "log_loss"))
    assert own.n_estimators_ < 100
    assert metrics.log_loss(y_test, own.predict_proba(X_test)) == pytest.approx(
        metrics.log_loss(y_test, built_in.predict_proba(X_test)), rel=0.03
    )


@pytest.mark.parametrize(
    "result", [lambda y: y, lambda y: (y[1:], y[1:]), lambda y: (y, -y), lambda y: (y * np.nan, y)]
)
def test_a_faulty_own_loss_is_named(result):
    with pytest.raises(ValueError, match="loss must return"):
        plain(loss=lambda y, raw: result(y)).fit(*skewed(50))


def test_an_offset_is_a_known_part_of_the_score():
    rng = np.random.default_rng(0)
    x, years = rng.integers(2, size=(20_000, 1)), rng.uniform(0.1, 5, 20_000)
    claims = rng.poisson(years * (0.2 + x[:, 0]))
    model = ky.GradientBoostingRegressor(loss="poisson").fit(x, claims, offset=np.log(years))
    assert_allclose(model.predict([[0], [1]]), [0.2, 1.2], rtol=0.04)
    assert_allclose(model.predict(x, offset=np.log(years)), model.predict(x) * years)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_an_offset_for_classes(n_classes):
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 2, (5000, n_classes))
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    offset, X = scores if n_classes > 2 else scores[:, 1] - scores[:, 0], np.zeros((5000, 1))
    model = plain_classifier(3).fit(X, y, offset=offset)
    assert_allclose(model.predict_proba(X, offset=offset), softmax(scores, axis=1), atol=0.03)


def test_class_weights_are_sample_weights():
    X, y = skewed(600)
    labels = np.where(y > 5, "rare", "common")
    expected = plain_classifier().fit(X, labels, np.where(y > 5, 3, 1)).predict_proba(X)
    assert_allclose(plain_classifier(class_weight={"rare": 3, "common": 1}).fit(X, labels).predict_proba(X), expected)
    assert_allclose(plain_classifier(class_weight="balanced").fit(0 * X, labels).predict_proba(X), 0.5, atol=1e-3)


def queries(n_queries, seed=0):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(n_queries), rng.integers(2, 50, n_queries)))
    X = rng.normal(size=(len(groups), 5))
    return X, np.digitize(X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=len(X)), [0.5, 1.5, 2.5]), groups


def test_lambdas_are_the_derivatives_of_the_weighted_pair_losses():
    _, y, groups = queries(6)
    raw, derivatives = np.random.default_rng(1).normal(size=len(y)), np.zeros((2, 1, len(y)), np.float32)
    ndcg = mean_ndcg(list_queries(np.arange(len(y)), groups, y), raw, derivatives)
    stakes, scores = np.zeros((len(y), len(y))), []
    for rows in (np.flatnonzero(groups == query) for query in range(6)):
        worth, places = 2.0 ** y[rows] - 1, (-raw[rows]).argsort().argsort()
        discounts = (places < DEPTH) / np.log2(places + 2)
        if ideal := np.sort(worth) @ np.sort(discounts):
            stakes[np.ix_(rows, rows)] = (
                np.maximum(worth[:, None] - worth, 0) * abs(discounts[:, None] - discounts) / ideal
            )
        scores.append(metrics.ndcg_score([worth], [raw[rows]], k=10) if ideal else 1)
    stakes /= 0.01 + abs(raw - raw[:, None])

    def loss(raw):
        return np.sum(stakes * np.logaddexp(0, raw - raw[:, None]))

    up, down = (np.array([loss(raw + step) for step in sign * 1e-3 * np.eye(len(y))]) for sign in (1, -1))
    assert_allclose(derivatives[0, 0], (up - down) / 2e-3, atol=1e-5)
    assert_allclose(derivatives[1, 0], (up + down - 2 * loss(raw)) / 1e-6, atol=1e-5)
    assert_allclose(ndcg, np.mean(scores))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_it_ranks_as_well_as_lightgbm(tmp_path):
    lightgbm = pytest.importorskip("lightgbm")
    (X, y, groups), (X_test, y_test, test_groups) = queries(200), queries(400, seed=1)
    order = np.argsort(groups)
    theirs = lightgbm.LGBMRanker(verbose=-1).fit(X[order], y[order], group=np.bincount(groups)).predict(X_test)
    their_score = mean_ndcg(list_queries(np.arange(len(y_test)), test_groups, y_test), theirs)
    for model in ky.GradientBoostingRanker(), plain(ky.GradientBoostingRanker, 100, min_samples_leaf=20):
        model.fit(X, y, groups=[f"query {number}" for number in groups]).save(tmp_path / "model")
        assert ky.load(tmp_path / "model").score(X_test, y_test, groups=test_groups) > their_score - 0.01
    with pytest.raises(ValueError, match="Give groups"):
        model.fit(X, y)
