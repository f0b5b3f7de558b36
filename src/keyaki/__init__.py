"""Fast classical machine learning for raw tables."""

from keyaki.boosting.estimators import GradientBoostingClassifier, GradientBoostingRegressor
from keyaki.catalog import load
from keyaki.files.read import read_libsvm, read_table
from keyaki.store.container import ModelFileError

__all__ = [
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "ModelFileError",
    "load",
    "read_libsvm",
    "read_table",
]
