"""Checks for parts read from a file, which may be anything even when the checksum is right."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike


def require(condition: object) -> None:
    """`load` reports the failure as a damaged file."""
    if not condition:
        raise ValueError("the parts do not fit together")


def are_rising(numbers: np.ndarray, stop: int) -> bool:
    """Whether they are integers that rise, from 0 to below `stop`. Differences could overflow, so none is taken."""
    are_within = numbers.dtype.kind == "i" and ((numbers >= 0) & (numbers < stop)).all()
    return bool(are_within and (numbers[:-1] < numbers[1:]).all())


def are_starts(numbers: np.ndarray) -> bool:
    """Whether they can say where each row's entries begin, and the last one's end."""
    return bool(numbers[0] == 0 and (numbers[:-1] <= numbers[1:]).all())


def array_part(value: Any, dtype: DTypeLike, *shape: int | None) -> np.ndarray:
    """`value`, which must be an array of this type and shape. None allows any length."""
    require(isinstance(value, np.ndarray) and value.dtype == np.dtype(dtype) and value.ndim == len(shape))
    require(all(wanted in (None, length) for wanted, length in zip(shape, value.shape, strict=True)))
    return value
