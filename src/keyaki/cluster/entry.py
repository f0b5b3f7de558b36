"""Sending an estimator's calls to the cluster when they are given a Dask frame or array."""

import functools
import importlib.util
import inspect
from collections.abc import Callable
from typing import Any

from keyaki.table.frames import is_dask

_ROW_BY_ROW = ("predict", "predict_proba", "predict_log_proba", "predict_quantiles", "decision_function", "apply")


def require_dask() -> None:
    if not importlib.util.find_spec("distributed"):
        raise ImportError("Working on a cluster needs the dask extra: pip install 'keyaki[dask]'")


def accept_dask(kind: type) -> None:
    """Wrap the methods that this class itself defines."""
    for name in {"fit", *_ROW_BY_ROW} & vars(kind).keys():
        if inspect.isfunction(method := vars(kind)[name]):
            setattr(kind, name, _accepting_dask(method))
        else:  # scikit-learn's `available_if`
            method.fn = _accepting_dask(method.fn)


def _accepting_dask(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: Any, X: Any, *arguments: Any, **named: Any) -> Any:
        if not is_dask(X):
            return method(self, X, *arguments, **named)
        require_dask()
        from keyaki.cluster.fitting import fit_on_cluster
        from keyaki.cluster.predicting import predict_lazily

        if method.__name__ != "fit":
            return predict_lazily(self, method.__name__, X, arguments, named)
        signature = inspect.signature(method)
        given = signature.bind(self, X, *arguments, **named)
        return fit_on_cluster(self, dict(list(given.arguments.items())[1 : len(given.args)]) | given.kwargs)

    return call
