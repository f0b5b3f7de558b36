"""Predicting lazily, partition by partition."""

from typing import Any

import dask
import dask.array as da
import numpy as np

from keyaki.table.frames import is_dask


def predict_lazily(model: Any, method: str, X: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> da.Array:
    """A Dask array with a chunk for each of X's partitions. It holds the model as it is now."""
    if named.get("offset") is not None or any(map(is_dask, arguments)):
        raise ValueError("With a Dask table, pass nothing else that has a value for each row. Use X.map_partitions.")
    if is_array := isinstance(X, da.Array):
        X = X.rechunk({1: -1}) if X.ndim == 2 else X
    empty = getattr(model, method)(np.empty((0, *X.shape[1:]), X.dtype) if is_array else X._meta, *arguments, **named)
    frozen = dask.delayed(Frozen(model), pure=False)
    parts = [dask.delayed(_predict)(frozen, method, part, arguments, named) for part in np.ravel(X.to_delayed())]
    lengths = X.chunks[0] if is_array else [np.nan] * len(parts)
    chunks = [da.from_delayed(part, (n, *empty.shape[1:]), empty.dtype) for part, n in zip(parts, lengths, strict=True)]
    return da.concatenate(chunks, allow_unknown_chunksizes=True)


class Frozen:
    """Hides a model from Dask, which would take a dataclass apart, and from any later `fit`."""

    def __init__(self, model: Any) -> None:
        self.model = object.__new__(type(model))
        vars(self.model).update(vars(model))


def _predict(frozen: Frozen, method: str, X: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> np.ndarray:
    return getattr(frozen.model, method)(X, *arguments, **named)
