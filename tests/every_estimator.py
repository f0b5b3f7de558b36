"""A small, seeded instance of every estimator in the catalog, and what each answers."""

import numpy as np

from keyaki.catalog import ESTIMATORS

NAMES = sorted(ESTIMATORS)
_SMALL = {"n_estimators": 4, "random_state": 0, "probability": True, "cv": 2}


def small(name, **settings):
    """Settings that the estimator does not have are left out."""
    model = ESTIMATORS[name]()
    return model.set_params(**{key: value for key, value in (_SMALL | settings).items() if key in model.get_params()})


def fit(model, X, y):
    """`y` is of numbers, from which a classifier gets three classes and the ranker three grades."""
    name, grades = type(model).__name__, np.digitize(y, np.quantile(y, [0.3, 0.7]))
    if name.endswith("Ranker"):
        return model.fit(X, grades, groups=np.arange(len(y)) // 10)
    is_classifier = model.__sklearn_tags__().estimator_type == "classifier"
    return model.fit(X, np.array(["low", "mid", "高"])[grades] if is_classifier else y)


def scores(model, X):
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)
