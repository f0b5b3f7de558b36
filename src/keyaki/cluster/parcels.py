"""Values in transit between the client and the shards.

Dask would take tuples apart, and within one process would hand over the object itself. So values travel pickled,
but with their large arrays beside the pickle, which Dask then sends without a copy.
"""

import pickle
from typing import Any, TypeAlias

import numpy as np

Parcel: TypeAlias = list[np.ndarray]  # of bytes
_FEWEST_BYTES_APART = 2**14


def wrap(value: Any) -> Parcel:
    """`value` must not change until the parcel has arrived."""
    large: list[Any] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes >= _FEWEST_BYTES_APART:
            large.append(buffer.raw())
        return not is_large

    pickled = pickle.dumps(value, 5, buffer_callback=stays_inside)
    return [np.frombuffer(each, np.uint8) for each in [pickled, *large]]


def unwrap(parcel: Parcel) -> Any:
    return pickle.loads(parcel[0].data, buffers=[each.copy() for each in parcel[1:]])
