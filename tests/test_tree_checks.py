"""scikit-learn's own checks. Each exception is deliberate, and docs/scikit-learn.md gives its reason."""

from sklearn.utils.estimator_checks import parametrize_with_checks

import keyaki as ky

ESTIMATORS = [
    ky.DecisionTreeClassifier(),
    ky.DecisionTreeRegressor(),
    ky.ID3Classifier(),
    ky.C45Classifier(),
    ky.RandomForestClassifier(5),
    ky.RandomForestRegressor(5),
    ky.ExtraTreesClassifier(5),
    ky.ExtraTreesRegressor(5),
    ky.BaggingClassifier(n_estimators=3),
    ky.BaggingRegressor(ky.Ridge(), 3),
    ky.AdaBoostClassifier(n_estimators=5),
    ky.AdaBoostRegressor(n_estimators=5),
]


def exceptions(estimator):
    if not (getattr(estimator, "bootstrap", False) or isinstance(estimator, ky.AdaBoostRegressor)):
        return {}
    reason = "weighted and repeated rows give the same chances, but not the same draws"
    return {f"check_sample_weight_equivalence_on_{form}_data": reason for form in ("dense", "sparse")}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=exceptions)
def test_estimator_check(estimator, check):
    check(estimator)
