import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.model_selection import GroupKFold

import keyaki as ky
from keyaki.svm.calibration import Calibration, calibrate, fit_sigmoid, one_against_one, one_against_rest
from keyaki.table.target import Target


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_sigmoid_is_recovered(unit):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=20_000)
    wins = rng.random(len(scores)) < expit(2 * scores - 1)
    slope, intercept = fit_sigmoid(scores * unit, wins, np.ones(len(scores)))
    assert_allclose([slope * unit, intercept], [2, -1], atol=0.06)


def test_separable_scores_reach_platts_targets():
    slope, intercept = fit_sigmoid(np.repeat([-1.0, 1.0], [8, 3]), np.repeat([False, True], [8, 3]), np.ones(11))
    assert_allclose(expit(np.array([-1, 1]) * slope + intercept), [1 / 10, 4 / 5], atol=1e-6)


@pytest.mark.parametrize("scores", [[1.0, 1.0, -1.0, -1.0], [3.0] * 4])
def test_useless_scores_give_the_base_rate(scores):
    assert_allclose(fit_sigmoid(np.array(scores), np.arange(4) > 1, np.ones(4)), 0, atol=1e-12)


def test_coupling_recovers_probabilities_that_agree():
    truth, contests = np.random.default_rng(0).dirichlet(np.ones(4), 50), one_against_one(4)
    scores = np.log(truth[:, contests[:, 0]] / truth[:, contests[:, 1]])
    assert_allclose(Calibration(contests, np.ones(6), np.zeros(6)).probabilities(scores), truth, atol=1e-9)


@pytest.mark.parametrize("contests", [one_against_rest(4), one_against_one(4)])
def test_rows_are_scored_unseen_and_weightless_classes_get_nothing(contests):
    labels = np.repeat([0, 1, 2, 3], [20, 20, 20, 1])
    scored_rows = []

    def fit_and_score(fitted, scored):
        assert set(fitted) & set(scored) <= {60}
        assert min(fitted) >= 20
        scored_rows.extend(scored)
        return np.where(labels[scored, None] == contests[:, 0], 1.0, -1.0)

    calibration = calibrate(fit_and_score, contests, Target(labels, (labels > 0) * 1.0, 4), seed=0)
    assert sorted(scored_rows) == list(range(20, 61))
    probabilities = calibration.probabilities(np.where(contests[None, :, 0] == 1, 1.0, -1.0))[0]
    assert probabilities.argmax() == 1
    assert probabilities[0] < 1e-3
    assert probabilities.sum() == pytest.approx(1)


@pytest.mark.parametrize("kind", [ky.SVC, ky.LinearSVC])
def test_probabilities_are_calibrated_on_the_given_splits(kind):
    """A group's rows are copies with one random label, so only shuffled folds find a signal."""
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(40), 6)
    X, y = rng.normal(size=(40, 60))[groups], (np.arange(40) % 2)[groups]
    splits = list(GroupKFold(5).split(X, y, groups))
    shuffled, grouped = (kind(probability=True).fit(X, y, splits=each).predict_proba(X) for each in (None, splits))
    assert grouped.max() < 0.85 < shuffled.max()
