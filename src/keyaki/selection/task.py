"""The target column: which rows have a label, and whether the labels are classes or numbers."""

import datetime as dt
from collections.abc import Callable
from enum import StrEnum

import numpy as np

from keyaki.files.options import Options
from keyaki.table.columns import Coded, Column, Times, is_number, to_numbers

_MOST_WHOLE_NUMBER_CLASSES = 10
_FEWEST_ROWS_PER_CLASS = 5
_MOST_SCATTERED_CLASSES = 20  # of fractions, or of labels that hardly recur
_LARGEST_TARGET = 1e150


class Task(StrEnum):
    classification = "classification"
    regression = "regression"


def read_labels(column: Column, name: str, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """The labels that are present, and their rows."""
    if isinstance(column, Times) or (isinstance(column, Coded) and any(map(_is_moment, column.levels[:1]))):
        raise ValueError(
            f"Column {name!r} holds dates or times. Choose a {options.spell('target')} of numbers or classes."
        )
    if isinstance(column, Coded) and not column.declared and all(map(_is_amount, column.levels)):
        column = to_numbers(column, name)
    if isinstance(column, Coded):
        rows = np.flatnonzero(column.codes >= 0)
        labels = np.fromiter(column.levels, object)[column.codes[rows]]
    else:
        missing = getattr(column, "missing", None)
        rows = np.flatnonzero(column.values == column.values if missing is None else ~missing)
        labels = column.values[rows]
    if not len(rows):
        raise ValueError(f"Column {name!r} is empty. Choose a {options.spell('target')} that has values.")
    return labels, rows


def _is_moment(level: object) -> bool:
    return isinstance(level, dt.date | dt.time)


def _is_amount(level: object) -> bool:
    return is_number(level) and not isinstance(level, bool)


def infer_task(y: np.ndarray) -> Task:
    """Classification for anything but numbers, for two values, and for a few whole numbers that each recur."""
    if y.dtype.kind not in "fiu":
        return Task.classification
    values = np.unique(y)
    most_classes = min(_MOST_WHOLE_NUMBER_CLASSES, len(y) // _FEWEST_ROWS_PER_CLASS)
    are_classes = len(values) <= 2 or (len(values) <= most_classes and bool((values == values.round()).all()))
    return Task.classification if are_classes else Task.regression


def check_labels(y: np.ndarray, name: str, task: Task, locate: Callable[[int], str], options: Options) -> None:
    """The estimators check this too, but know neither the column's name nor its lines."""
    another_target = f"another {options.spell('target')}"
    if y.dtype.kind == "f" and (is_vast := np.abs(y) > np.float64(_LARGEST_TARGET)).any():
        row = int(is_vast.argmax())
        raise ValueError(f"Column {name!r} has {y[row]} on {locate(row)}, which is out of range. Correct it.")
    if task is Task.regression:
        if y.dtype == object and isinstance(y[0], str):
            raise ValueError(
                f"Column {name!r} holds text, such as {y[0][:40]!r} on {locate(0)}, and regression needs "
                f"numbers. Leave out {options.spell('task')}, or choose {another_target}."
            )
        return
    n_classes = len(set(y.tolist()) if y.dtype == object else np.unique(y))
    if n_classes == 1:
        raise ValueError(
            f"Column {name!r} has only one class, {y[:1].tolist()[0]!r}. "
            f"Add rows of another, or choose {another_target}."
        )
    is_fractional = y.dtype.kind == "f" and bool((y % 1).any())
    is_scattered = n_classes > max(2, len(y) // 2)
    if (is_fractional + is_scattered + (n_classes > _MOST_SCATTERED_CLASSES)) >= 2:
        way_out = f"Choose {another_target}" if y.dtype == object else f"Give {options.spell('task', 'regression')}"
        raise ValueError(
            f"Column {name!r} has {n_classes:,} different values in {len(y):,} rows, too many to be classes. {way_out}."
        )
