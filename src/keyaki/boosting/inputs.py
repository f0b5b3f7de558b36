"""Checks of what `fit` and `predict` are given besides the table and the target."""

from typing import Any

import numpy as np

from keyaki.boosting.gradients import DRAWN, IGNORED, VALIDATION
from keyaki.table.frames import as_array
from keyaki.table.target import Target, check_numbers, distinct_labels, refuse_rows

MOST_RELEVANCE = 31


def check_offset(offset: Any, n_rows: int, n_outputs: int, name: str = "offset") -> np.ndarray | None:
    """(n_outputs, n_rows) float64."""
    if offset is None:
        return None
    if n_outputs == 1:
        return check_numbers(offset, n_rows, name)[None]
    if (array := as_array(offset)).shape != (n_rows, n_outputs):
        raise ValueError(f"{name} needs a column for each class, shape {(n_rows, n_outputs)}, but has {array.shape}.")
    return np.array([check_numbers(column, n_rows, name) for column in array.T])


def check_groups(groups: Any, n_rows: int, name: str) -> np.ndarray | None:
    """Each row's group, numbered from 0."""
    return None if groups is None else distinct_labels(groups, n_rows, name)[1]


def check_range(values: np.ndarray, weight: np.ndarray | None, loss: Any, name: str) -> None:
    """Refuse a target that the loss cannot take."""
    is_counted = True if weight is None else weight > 0
    if loss in ("poisson", "tweedie", "lambdarank"):
        refuse_rows((values < 0) & is_counted, name, f"negative, which the {loss} loss cannot take,")
    if loss == "gamma":
        refuse_rows((values <= 0) & is_counted, name, "zero or negative, which the gamma loss cannot take,")
    if loss == "lambdarank":
        refuse_rows((values > MOST_RELEVANCE) & is_counted, name, f"above {MOST_RELEVANCE}, the highest relevance,")


def check_splits(splits: Any, target: Target) -> list[np.ndarray]:
    """The roles of the rows in each of the user's folds."""
    n_rows, folds = len(target.values), []
    is_counted = np.ones(n_rows, bool) if target.weight is None else target.weight > 0
    for split in () if splits is None else splits:
        fold = np.full(n_rows, IGNORED, np.uint8)
        try:
            training, validation = map(np.asarray, split)
            fold[validation], fold[training] = VALIDATION, DRAWN
        except (TypeError, ValueError, IndexError) as error:
            raise ValueError(f"splits must hold pairs of row numbers, to train and to validate on: {error}.") from None
        if (fold[validation] == DRAWN).any():
            raise ValueError("splits has a row on both sides of one pair. Keep it on one side.")
        if is_counted[training].any() and is_counted[validation].any():
            folds.append(fold)
    if splits is not None and not folds:
        raise ValueError("splits needs a pair with rows to train on and rows to validate on, of weight above zero.")
    return folds
