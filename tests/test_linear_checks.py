"""scikit-learn's own checks, on the linear models."""

from sklearn.utils.estimator_checks import parametrize_with_checks

import keyaki as ky

ESTIMATORS = [
    ky.LinearRegression(),
    ky.Ridge(),
    ky.Lasso(),
    ky.ElasticNet(),
    ky.LogisticRegression(tol=1e-10),
    ky.LogisticRegression(l1_ratio=0.5, tol=1e-10),
    ky.RidgeCV(4, cv=2),
    ky.ElasticNetCV(4, cv=2),
    ky.LogisticRegressionCV(4, cv=2, tol=1e-10),
    ky.LinearSVC(tol=1e-16),
    ky.LinearSVR(tol=1e-14),
]


@parametrize_with_checks(ESTIMATORS)
def test_estimator_check(estimator, check):
    check(estimator)
