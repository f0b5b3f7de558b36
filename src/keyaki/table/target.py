"""The target and the sample weights, checked and turned into numbers."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import DataConversionWarning

from keyaki._messages import listing
from keyaki._shards import combined, is_sharded, place
from keyaki.table.columns import code_objects, from_array, refuse_complex, to_numbers
from keyaki.table.frames import as_array

_LARGEST_TARGET = 1e150  # its square must be a float64
_MOST_FRACTIONAL_CLASSES = 20


class Target(NamedTuple):
    values: np.ndarray  # (n_rows,) float64, or each row's class number
    weight: np.ndarray | None  # (n_rows,) float64
    n_classes: int = 0  # 0 for regression

    def take(self, rows: np.ndarray) -> "Target":
        return self._replace(values=self.values[rows], weight=None if self.weight is None else self.weight[rows])


def _one_per_row(values: Any, n_rows: int, name: str) -> np.ndarray:
    if values is None:
        raise ValueError(f"Fitting requires {name} to be passed, but the target {name} is None.")
    array = as_array(values)
    if array.ndim == 2 and array.shape[1] == 1:
        message = f"A column-vector {name} was passed when a 1d array was expected."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
        array = array[:, 0]
    if array.shape != (n_rows,):
        raise ValueError(f"{name} should have one value for each of the {n_rows} rows, but has shape {array.shape}.")
    return array


def refuse_rows(bad: np.ndarray, name: str, fault: str) -> None:
    if bad.any():
        raise ValueError(
            f"{name} is {fault} in {bad.sum()} of {len(bad)} rows, first in row {bad.argmax() + 1} "
            "(counting from 1). Correct or drop those rows."
        )


def check_numbers(values: Any, n_rows: int, name: str) -> np.ndarray:
    """Finite numbers, (n_rows,) float64."""
    numbers, missing = to_numbers(from_array(_one_per_row(values, n_rows, name)), name)
    numbers = numbers.astype(np.float64, copy=False)
    refuse_rows(np.isnan(numbers) if missing is None else missing, name, "missing (NaN)")
    if n_rows and max(numbers.max(), -numbers.min()) > _LARGEST_TARGET:
        refuse_rows(np.abs(numbers) > _LARGEST_TARGET, name, f"infinity or beyond {_LARGEST_TARGET:g}")
    return numbers


def check_weight(sample_weight: Any, n_rows: int, name: str = "sample_weight") -> np.ndarray | None:
    if sample_weight is None:
        return None
    weight = check_numbers(
        np.full(n_rows, sample_weight) if np.isscalar(sample_weight) else sample_weight, n_rows, name
    )
    refuse_rows(weight < 0, name, "negative")
    if not combined(weight.any()):
        raise ValueError(f"{name} is zero in every row. At least one weight must be above zero.")
    return weight


def distinct_labels(y: Any, n_rows: int, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The labels in order, and each row's place among them."""
    labels = _one_per_row(y, n_rows, name)
    if labels.dtype.kind != "O":
        if labels.dtype.kind in "fcMm":
            refuse_rows(labels != labels, name, "missing (NaN)")
            refuse_rows(np.isinf(labels), name, "infinity")
        if labels.dtype.kind == "i" and len(labels) and labels.min() >= 0 and labels.max() < len(labels):
            is_used = np.bincount(labels) > 0  # several times faster than hashing
            return np.flatnonzero(is_used).astype(labels.dtype), (is_used.cumsum(dtype=np.int32) - 1).take(labels)
        classes = np.unique(labels)
        return classes, np.searchsorted(classes, labels).astype(np.int32)
    codes, levels, _ = code_objects(labels.tolist())
    refuse_rows(codes < 0, name, "missing (None or NaN)")
    try:
        order = sorted(range(len(levels)), key=levels.__getitem__)
    except TypeError:
        order = sorted(range(len(levels)), key=lambda code: repr(levels[code]))
    classes = np.fromiter((levels[code] for code in order), object, len(order))
    if {type(level) for level in levels} in ({bool}, {int}, {float}):
        classes = np.array(classes.tolist())  # scikit-learn's metrics refuse numbers held as objects
    return classes, np.argsort(order).astype(np.int32)[codes]


def learn_classes(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The classes, and each row's class number."""
    classes, numbers = distinct_labels(y, n_rows, "y")
    if is_sharded():
        pooled = np.concatenate(combined([classes]))
        numbers += place(len(classes))[0]
        classes, places = distinct_labels(pooled, len(pooled), "y")
        numbers, n_rows = places[numbers], combined(n_rows)
    refuse_complex(classes.dtype)
    is_fractional = classes.dtype.kind == "f" and (classes % 1).any()
    if is_fractional and len(classes) > min(_MOST_FRACTIONAL_CLASSES, max(2, n_rows // 2)):
        raise ValueError(
            f"Unknown label type: the target is continuous, with {len(classes)} different values. "
            "Use regression, or turn the values into classes."
        )
    if len(classes) < 2:
        raise ValueError(
            f"The target has only one class, {classes.tolist()[0]!r}. Add rows of another class, "
            "or choose another target."
        )
    return classes, numbers


def number_labels(y: Any, n_rows: int, classes: np.ndarray, name: str) -> np.ndarray:
    """Each row's place among classes that are already known."""
    labels, numbers = distinct_labels(y, n_rows, name)
    places = {label: number for number, label in enumerate(classes.tolist())}
    if unknown := [label for label in labels.tolist() if label not in places]:
        raise ValueError(f"{name} has the classes {listing(unknown)}, which y has not. Drop those rows.")
    return np.array([places[label] for label in labels.tolist()], np.int32)[numbers]
