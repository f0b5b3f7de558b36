"""Fast classical machine learning for raw tables."""

from keyaki.boosting.estimators import GradientBoostingClassifier, GradientBoostingRegressor
from keyaki.catalog import load
from keyaki.files.read import read_table
from keyaki.neighbors.estimators import KNeighborsClassifier, KNeighborsRegressor
from keyaki.store.container import ModelFileError
from keyaki.svm.estimators import SVC, SVR

__all__ = [
    "SVC",
    "SVR",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "ModelFileError",
    "load",
    "read_table",
]
