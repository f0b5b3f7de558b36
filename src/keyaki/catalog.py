"""Every estimator by name, for the command line and for `compare`."""

from typing import NamedTuple

from keyaki.base import Estimator
from keyaki.boosting.estimators import GradientBoostingClassifier, GradientBoostingRanker, GradientBoostingRegressor
from keyaki.cart.estimators import DecisionTreeClassifier, DecisionTreeRegressor
from keyaki.ensembles.adaboost import AdaBoostClassifier, AdaBoostRegressor
from keyaki.ensembles.bagging import BaggingClassifier, BaggingRegressor
from keyaki.ensembles.forest_estimators import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from keyaki.linear.logistic import LogisticRegression, LogisticRegressionCV
from keyaki.linear.regressors import ElasticNet, ElasticNetCV, Lasso, LassoCV, LinearRegression, Ridge, RidgeCV
from keyaki.neighbors.estimators import KNeighborsClassifier, KNeighborsRegressor
from keyaki.quinlan.estimators import C45Classifier, ID3Classifier
from keyaki.selection.constant import ConstantClassifier, ConstantRegressor
from keyaki.svm.estimators import SVC, SVR
from keyaki.svm.linear_estimators import LinearSVC, LinearSVR


class Method(NamedTuple):
    classifier: type[Estimator] | None
    regressor: type[Estimator] | None


METHODS = {
    "boosting": Method(GradientBoostingClassifier, GradientBoostingRegressor),
    "tree": Method(DecisionTreeClassifier, DecisionTreeRegressor),
    "id3": Method(ID3Classifier, None),
    "c45": Method(C45Classifier, None),
    "forest": Method(RandomForestClassifier, RandomForestRegressor),
    "extra-trees": Method(ExtraTreesClassifier, ExtraTreesRegressor),
    "bagging": Method(BaggingClassifier, BaggingRegressor),
    "adaboost": Method(AdaBoostClassifier, AdaBoostRegressor),
    "linear": Method(LogisticRegression, LinearRegression),
    "logistic": Method(LogisticRegression, None),
    "logistic-cv": Method(LogisticRegressionCV, None),
    "ridge": Method(None, Ridge),
    "ridge-cv": Method(None, RidgeCV),
    "lasso": Method(None, Lasso),
    "lasso-cv": Method(None, LassoCV),
    "elastic-net": Method(None, ElasticNet),
    "elastic-net-cv": Method(None, ElasticNetCV),
    "linear-svm": Method(LinearSVC, LinearSVR),
    "knn": Method(KNeighborsClassifier, KNeighborsRegressor),
    "svm": Method(SVC, SVR),
    "baseline": Method(ConstantClassifier, ConstantRegressor),
}

ESTIMATORS = {kind.__name__: kind for method in METHODS.values() for kind in method if kind}
ESTIMATORS[GradientBoostingRanker.__name__] = GradientBoostingRanker
