"""From a table that was read and the name of a column to a learning problem."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import polars as pl

    from keyaki.files.whole import Reading

_MOST_WHOLE_NUMBER_CLASSES = 10
_FEWEST_ROWS_PER_CLASS = 5
_MOST_SCATTERED_CLASSES = 20  # of fractions, or of labels that hardly recur
_LARGEST_TARGET = 1e150
_ROW_NAME = re.compile(
    r"(?i:(?:.*[ _.])?id|no\.?|#|index|row ?_?(?:names?|number)?|unnamed: 0)|.*[a-z]I[dD]|.*(?:番号|連番)|ＩＤ"
)


class Task(StrEnum):
    classification = "classification"
    regression = "regression"


class Problem(NamedTuple):
    X: Any  # a frame, or a sparse matrix
    y: np.ndarray
    target: str
    task: Task
    n_unlabelled: int  # rows left out for having no target
    left_out: dict[str, str]  # columns, with the reason


def pose_problem(reading: Reading, target: str, task: Task | None) -> Problem:
    """`target` is one of the table's columns. The task is inferred if it is None."""
    frame = reading.frame
    if frame.height == 0:
        raise ValueError("The table is empty: it has a header but no rows.")
    labels = frame[target].fill_nan(None) if frame[target].dtype.is_float() else frame[target]
    if not labels.count():
        raise ValueError(f"Column {target!r} is empty. Choose a --target that has values.")
    labels = labels.cast(float) if labels.dtype.is_decimal() else labels
    if labels.dtype.is_nested() or labels.dtype.is_temporal():
        kind = "dates or times" if labels.dtype.is_temporal() else "lists or records"
        raise ValueError(f"Column {target!r} holds {kind}. Choose a --target of numbers or classes.")
    y, is_labelled = labels.drop_nulls().to_numpy(), labels.is_not_null()
    task = task or (Task.classification if is_classification(y) else Task.regression)
    _check_target(labels, task, reading.locate)
    if reading.sparse is not None:
        X, left_out = reading.sparse[is_labelled.to_numpy()] if labels.has_nulls() else reading.sparse, {}
    else:
        left_out = unusable_columns(frame, reading.unnamed)
        left_out.pop(target, None)
        if not (used := [column for column in frame if column.name != target and column.name not in left_out]):
            others = "".join(f" Column {name!r} {reason}." for name, reason in list(left_out.items())[:3])
            raise ValueError(f"The table has nothing but {target!r} to learn from.{others} Add other columns.")
        X = type(frame)(used).filter(is_labelled) if labels.has_nulls() else type(frame)(used)
    return Problem(X, y, target, task, labels.null_count(), left_out)


def is_classification(y: np.ndarray) -> bool:
    """True for anything but numbers, for two values, and for a few whole numbers that each recur."""
    if y.dtype.kind not in "fiu":
        return True
    values = np.unique(y)
    most_classes = min(_MOST_WHOLE_NUMBER_CLASSES, len(y) // _FEWEST_ROWS_PER_CLASS)
    return len(values) <= 2 or (len(values) <= most_classes and bool((values == values.round()).all()))


def _check_target(labels: pl.Series, task: Task, locate: Callable[[int], str]) -> None:
    """The estimators check this too, but know neither the column's name nor its lines."""
    name, present = labels.name, labels.drop_nulls()
    if labels.dtype.is_float() and (is_vast := labels.cast(float).abs() > _LARGEST_TARGET).any():
        row = is_vast.arg_true()[0]
        raise ValueError(f"Column {name!r} has {labels[row]} on {locate(row)}, which is out of range. Correct it.")
    if task is Task.regression:
        if not labels.dtype.is_numeric() and not isinstance(present[0], bool):
            row = labels.is_not_null().arg_true()[0]
            raise ValueError(
                f"Column {name!r} holds text, such as {labels[row][:40]!r} on {locate(row)}, and regression needs "
                "numbers. Leave out --task, or choose another --target."
            )
        return
    n_classes = present.n_unique()
    if n_classes == 1:
        raise ValueError(
            f"Column {name!r} has only one class, {present[0]!r}. Add rows of another, or choose another --target."
        )
    is_fractional = labels.dtype.is_float() and (present % 1 != 0).any()
    is_scattered = n_classes > max(2, len(present) // 2)
    if (is_fractional + is_scattered + (n_classes > _MOST_SCATTERED_CLASSES)) >= 2:
        way_out = "Give --task regression" if labels.dtype.is_numeric() else "Choose another --target"
        raise ValueError(
            f"Column {name!r} has {n_classes:,} different values in {len(present):,} rows, "
            f"too many to be classes. {way_out}."
        )


def unusable_columns(frame: pl.DataFrame, unnamed: Collection[str]) -> dict[str, str]:
    """The columns that cannot be features, with the reason."""
    has_header, reasons = not set(frame.columns) <= set(unnamed), {}
    for position, column in enumerate(frame):
        is_index = position == 0 and has_header and column.name in unnamed  # as R and pandas write one
        if not column.count():
            reasons[column.name] = "is empty"
        elif column.dtype.is_nested() or column.dtype.to_python() is bytes:
            reasons[column.name] = "holds lists, records or bytes"
        elif is_index or (column.dtype.is_integer() and _ROW_NAME.fullmatch(column.name)):
            is_label = column.dtype.is_integer() or column.dtype.to_python() is str
            if is_label and column.n_unique() == column.count() == len(column) > 2:
                reasons[column.name] = f"only {'numbers' if column.dtype.is_integer() else 'names'} the rows"
    return reasons
