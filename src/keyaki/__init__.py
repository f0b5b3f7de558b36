"""Fast classical machine learning for raw tables."""

from keyaki.boosting.estimators import GradientBoostingClassifier, GradientBoostingRegressor
from keyaki.catalog import load
from keyaki.files.read import read_libsvm, read_table
from keyaki.linear.logistic import LogisticRegression, LogisticRegressionCV
from keyaki.linear.regressors import ElasticNet, ElasticNetCV, Lasso, LassoCV, LinearRegression, Ridge, RidgeCV
from keyaki.neighbors.estimators import KNeighborsClassifier, KNeighborsRegressor
from keyaki.store.container import ModelFileError
from keyaki.svm.estimators import SVC, SVR
from keyaki.svm.linear_estimators import LinearSVC, LinearSVR

__all__ = [
    "SVC",
    "SVR",
    "ElasticNet",
    "ElasticNetCV",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LinearSVC",
    "LinearSVR",
    "LogisticRegression",
    "LogisticRegressionCV",
    "ModelFileError",
    "Ridge",
    "RidgeCV",
    "load",
    "read_libsvm",
    "read_table",
]
