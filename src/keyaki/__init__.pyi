from . import plots
from .boosting.estimators import GradientBoostingClassifier, GradientBoostingRanker, GradientBoostingRegressor
from .cart.estimators import DecisionTreeClassifier, DecisionTreeRegressor
from .ensembles.adaboost import AdaBoostClassifier, AdaBoostRegressor
from .ensembles.bagging import BaggingClassifier, BaggingRegressor
from .ensembles.forest_estimators import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from .explain.dependence import partial_dependence
from .explain.importance import permutation_importance
from .files.read import read_libsvm, read_table
from .linear.logistic import LogisticRegression, LogisticRegressionCV
from .linear.regressors import ElasticNet, ElasticNetCV, Lasso, LassoCV, LinearRegression, Ridge, RidgeCV
from .loading import load
from .neighbors.estimators import KNeighborsClassifier, KNeighborsRegressor
from .quinlan.estimators import C45Classifier, ID3Classifier
from .selection.compare import compare
from .store.container import ModelFileError
from .svm.estimators import SVC, SVR
from .svm.linear_estimators import LinearSVC, LinearSVR

__all__ = [
    "SVC",
    "SVR",
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "C45Classifier",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ElasticNet",
    "ElasticNetCV",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRanker",
    "GradientBoostingRegressor",
    "ID3Classifier",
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
    "RandomForestClassifier",
    "RandomForestRegressor",
    "Ridge",
    "RidgeCV",
    "compare",
    "load",
    "partial_dependence",
    "permutation_importance",
    "plots",
    "read_libsvm",
    "read_table",
]
