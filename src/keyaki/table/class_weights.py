"""The `class_weight` parameter."""

from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from keyaki._shards import totals
from keyaki.table.target import Target


def class_factors(class_weight: Any, classes: np.ndarray, target: Target) -> np.ndarray:
    """What each class's sample weights are multiplied by. "balanced" leaves out a class that has no weight."""
    amounts = totals(target.values, target.weight, len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        return amounts.sum() / np.count_nonzero(amounts) / np.where(amounts > 0, amounts, np.inf)
    factors = compute_class_weight(class_weight, classes=classes, y=classes)
    if not (np.isfinite(factors).all() and (factors >= 0).all() and factors @ amounts > 0):
        raise ValueError(f"class_weight must be finite, not negative and not all zero, but is {class_weight!r}.")
    return factors


def weigh_rows(class_weight: Any, classes: np.ndarray | None, target: Target) -> np.ndarray:
    """Each row's sample weight times its class's factor."""
    weight = np.ones(len(target.values)) if target.weight is None else target.weight
    if class_weight is None or classes is None:
        return weight
    return weight * class_factors(class_weight, classes, target)[target.values]
