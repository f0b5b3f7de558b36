"""From a frame and the name of a column to a learning problem."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from keyaki._messages import listing, suggestion

if TYPE_CHECKING:
    import polars as pl

_MOST_WHOLE_NUMBER_CLASSES = 10
_FEWEST_ROWS_PER_CLASS = 5


def split_off_target(frame: pl.DataFrame, target: str) -> tuple[pl.DataFrame, np.ndarray, int]:
    """The other columns and the target, for the rows that have one, and how many rows have none."""
    if target not in frame.columns:
        raise ValueError(
            f"There is no column {target!r}.{suggestion(target, frame.columns)} "
            f"The columns are {listing(frame.columns)}."
        )
    if frame.width == 1:
        raise ValueError(f"The table has only the column {target!r}. Add columns to predict it from.")
    if frame.height == 0:
        raise ValueError("The table is empty: it has a header but no rows.")
    labels = frame[target].fill_nan(None) if frame[target].dtype.is_float() else frame[target]
    if labels.null_count() == frame.height:
        raise ValueError(f"Column {target!r} is empty. Choose a target that has values.")
    labelled = frame.filter(labels.is_not_null())
    labels = labelled.drop_in_place(target)
    return (
        labelled,
        (labels.cast(float) if labels.dtype.is_decimal() else labels).to_numpy(),
        frame.height - len(labels),
    )


def is_classification(y: np.ndarray) -> bool:
    """True for anything but numbers, for two values, and for a few whole numbers that each recur."""
    if y.dtype.kind not in "fiu":
        return True
    values = np.unique(y)
    most_classes = min(_MOST_WHOLE_NUMBER_CLASSES, len(y) // _FEWEST_ROWS_PER_CLASS)
    return len(values) <= 2 or (len(values) <= most_classes and not (values % 1).any())
