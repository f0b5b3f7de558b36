"""scikit-learn's own checks. Each exception is deliberate, and docs/scikit-learn.md gives its reason."""

from sklearn.utils.estimator_checks import parametrize_with_checks

import keyaki as ky

ESTIMATORS = [
    ky.GradientBoostingClassifier(10),
    ky.GradientBoostingRegressor(30),
    ky.GradientBoostingClassifier(10, early_stopping=False, min_samples_leaf=1),
    ky.GradientBoostingRegressor(30, early_stopping=False, min_samples_leaf=1),
]


def exceptions(estimator):
    return {}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=exceptions)
def test_estimator_check(estimator, check):
    check(estimator)
