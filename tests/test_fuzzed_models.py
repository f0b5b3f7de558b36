"""A model file with a right checksum and any one part spoiled is refused by `load`, or else works as a model.

Kernels check no bounds, so a number that slips through may only show with NUMBA_BOUNDSCHECK=1.
"""

import contextlib
import copy
import random
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import keyaki as ky
from keyaki.store.container import read_parts, write_parts
from keyaki.table.schema import CategoryType, TimeType

FIXTURES = Path(__file__).parent / "fixtures"
ODD_VALUES = [None, True, 0, -1, 2, 10**9, 10**400, 0.5, np.nan, 1e308, "x", [], [0], {}, np.array(1), np.zeros(0)]


def places(value, path=()):
    """The path to every part, and its value. Of a long list, the ends stand for all."""
    if path:
        yield path, value
    keys = list(value) if isinstance(value, dict) else []
    if isinstance(value, list | tuple) and value:
        keys = range(len(value)) if len(value) < 6 else [0, len(value) - 1]
    for key in keys:
        yield from places(value[key], (*path, key))


def spoilings(value):
    yield from ODD_VALUES
    if isinstance(value, list | tuple):
        yield from (value[:-1], value[::-1], value + value[-1:], value[:1] * len(value))
    if isinstance(value, dict):
        yield from (dict(list(value.items())[1:]), value | {"x": 1}, value | {10**9: 1})
    if type(value) is int:
        yield from (value - 1, value + 1, float(value))
    if isinstance(value, np.ndarray) and value.size:
        yield from (value[:0], value[:-1], value[..., :-1], value[::-1], value[None], np.concatenate([value, value]))
        yield from (value.tolist(), np.zeros_like(value), np.zeros(value.shape, np.int8), np.zeros((10**9, 0)))
        for number in extremes(value):
            for place in 0, value.size // 2, -1, slice(None):
                spoiled = value.copy()
                spoiled.flat[place] = number
                yield spoiled


def extremes(array):
    if array.dtype.kind in "iu":
        limits = np.iinfo(array.dtype)
        return limits.min, limits.max, max(-1, limits.min), 0, 1, min(int(array.max()) + 1, limits.max)
    return (np.nan, np.inf, -np.inf, np.finfo(array.dtype).max, -1, 0, 0.5) if array.dtype.kind == "f" else ()


def replaced(parts, path, value):
    if not path:
        return value
    result = list(parts) if isinstance(parts, tuple) else copy.copy(parts)
    result[path[0]] = replaced(parts[path[0]], path[1:], value)
    return type(parts)(result)


def rows_for(model, n_rows=40):
    schema, rng, columns = model._encoder.schema, np.random.default_rng(0), []
    for position in range(schema.n_columns):
        if isinstance(kind := schema.types.get(position), CategoryType):
            columns.append(rng.choice(np.array([*kind.levels, None], object), n_rows))
        elif isinstance(kind, TimeType):
            columns.append(np.datetime64("2023-01-02") + rng.integers(700, size=n_rows))
        else:
            columns.append(np.append(rng.normal(0, 2, n_rows - 1), np.nan))
    return pd.DataFrame(dict(zip(schema.names or range(schema.n_columns), columns, strict=True)))


def use(model, X):
    """A ValueError is a clear refusal: the columns may have other names now, or the model no such feature."""
    for name in "predict", "predict_proba", "explain", "predict_interval":
        for rows in (X, X[:1]) if hasattr(model, name) else ():
            with contextlib.suppress(ValueError):
                answer = getattr(model, name)(rows)
                assert len(answer.values if name == "explain" else answer) == len(rows)


def load_and_use(parts, path, X):
    write_parts(path, parts)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning), contextlib.suppress(ky.ModelFileError):
        use(ky.load(path), X)


@pytest.mark.parametrize("file", sorted(FIXTURES.glob("*.keyaki")), ids=lambda file: file.stem)
def test_a_spoiled_file_is_refused_or_works(file, tmp_path):
    parts, X = read_parts(file), rows_for(ky.load(file))
    faults = [(path, spoiled) for path, value in places(parts) for spoiled in spoilings(value)]
    for path, spoiled in random.Random(0).sample(faults, 25):
        load_and_use(replaced(parts, path, spoiled), tmp_path / "model", X)


def overflowing(starts):
    """Their differences wrap around, and so are all positive."""
    return np.array([starts[0], 2**63 - 1, -9, *starts[3:]])


@pytest.mark.parametrize(
    ("model", "path", "spoil"),
    [
        (ky.RandomForestRegressor(4), ("importances", 2), lambda starts: np.array([0, 10**9, 0, 0, 0])),
        (ky.RandomForestRegressor(4), ("importances", 2), overflowing),
        (ky.KNeighborsRegressor(), ("rows", "starts"), overflowing),
        (ky.AdaBoostClassifier(n_estimators=2), ("weights",), lambda weights: weights * np.inf),
        (ky.Ridge(), ("encoder", "n_columns"), lambda _: 10**15),
        (ky.SVC(), ("machine", "groups", 0, "coefficients"), lambda values: np.full_like(values, 1.7e308)),
        (ky.BaggingRegressor(ky.Ridge(), 2, max_features=2), ("members", 0, 1), lambda columns: columns[:1]),
        (ky.BaggingClassifier(ky.LogisticRegression(), 2), ("members", 0, 0, "classes"), lambda known: known + 1),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_parts_that_would_lead_out_of_bounds_are_refused(model, path, spoil, tmp_path):
    X = np.random.default_rng(0).normal(size=(50, 3))
    model.fit(X, X.sum(axis=1) > 0).save(tmp_path / "model")
    parts = read_parts(tmp_path / "model")
    write_parts(tmp_path / "model", replaced(parts, path, spoil(dict(places(parts))[path])))
    with pytest.raises(ky.ModelFileError, match="damaged"):
        ky.load(tmp_path / "model")
