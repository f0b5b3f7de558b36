"""Opening a model file, importing only the estimators that it holds."""

import os
from typing import Any

import keyaki
from keyaki.base import Estimator
from keyaki.selection.constant import ConstantClassifier, ConstantRegressor
from keyaki.store.container import ModelFileError, damaged, read_parts

_UNLISTED = {kind.__name__: kind for kind in (ConstantClassifier, ConstantRegressor)}


def find_estimator(name: str) -> Any:
    """The class of this name, or None."""
    kind = getattr(keyaki, name) if name in keyaki.__all__ else _UNLISTED.get(name)
    return kind if isinstance(kind, type) and issubclass(kind, Estimator) else None


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model written by `save` or `keyaki fit`. Raises `ModelFileError` if the file is not a sound one."""
    parts = read_parts(path)
    try:
        if kind := find_estimator(name := parts["estimator"]):
            return kind._from_parts(parts)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError):
        raise damaged(path) from None
    raise ModelFileError(f"{path} holds a {name!r}, which this keyaki does not have. Upgrade keyaki.")
