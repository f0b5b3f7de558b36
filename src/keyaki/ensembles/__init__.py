"""Forests, bagging and AdaBoost: committees of trees, or of any estimator."""
