"""Checks for parts read from a file, which may be anything even when the checksum is right."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike


def require(condition: object) -> None:
    """`load` reports the failure as a damaged file."""
    if not condition:
        raise ValueError("the parts do not fit together")


def array_part(value: Any, dtype: DTypeLike, *shape: int | None) -> np.ndarray:
    """`value`, which must be an array of this type and shape. None allows any length."""
    require(isinstance(value, np.ndarray) and value.dtype == np.dtype(dtype) and value.ndim == len(shape))
    require(all(wanted in (None, length) for wanted, length in zip(shape, value.shape, strict=True)))
    return value
