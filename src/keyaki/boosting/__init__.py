"""Gradient boosting: rounds of trees, when to stop them, and the estimators."""
