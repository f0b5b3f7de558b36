"""Checks of what `fit` and `predict` are given besides the table and the target."""

from typing import Any

import numpy as np

from keyaki.table.frames import as_array
from keyaki.table.target import check_numbers, distinct_labels, refuse_rows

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
