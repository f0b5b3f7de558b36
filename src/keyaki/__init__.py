"""Fast classical machine learning for raw tables."""

from keyaki import plots
from keyaki.boosting.estimators import GradientBoostingClassifier, GradientBoostingRanker, GradientBoostingRegressor
from keyaki.cart.estimators import DecisionTreeClassifier, DecisionTreeRegressor
from keyaki.catalog import load
from keyaki.ensembles.adaboost import AdaBoostClassifier, AdaBoostRegressor
from keyaki.ensembles.bagging import BaggingClassifier, BaggingRegressor
from keyaki.ensembles.forest_estimators import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from keyaki.explain.dependence import partial_dependence
from keyaki.explain.importance import permutation_importance
from keyaki.files.read import read_libsvm, read_table
from keyaki.linear.logistic import LogisticRegression, LogisticRegressionCV
from keyaki.linear.regressors import ElasticNet, ElasticNetCV, Lasso, LassoCV, LinearRegression, Ridge, RidgeCV
from keyaki.neighbors.estimators import KNeighborsClassifier, KNeighborsRegressor
from keyaki.quinlan.estimators import C45Classifier, ID3Classifier
from keyaki.selection.compare import compare
from keyaki.store.container import ModelFileError
from keyaki.svm.estimators import SVC, SVR
from keyaki.svm.linear_estimators import LinearSVC, LinearSVR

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
