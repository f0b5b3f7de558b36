"""Partial dependence: the mean prediction when every row is given the same value in one column."""

from typing import Any, NamedTuple

import numpy as np

from keyaki._parameters import Allowed, draw_seed
from keyaki.explain.probe import Probe, outputs, sample, take_rows

_TAIL = 0.02  # the share of rows at each end that the grid leaves out, lest an outlier take up the whole axis


class Dependence(NamedTuple):
    name: str
    grid: np.ndarray  # (n_points,) the column's own values: numbers, times or categories
    values: np.ndarray  # (n_points, n_curves)
    labels: list[str]  # of the curves: a class each, but only the second of two
    measure: str
    is_category: bool


def partial_dependence(
    model: Any, X: Any, column: str | int, *, n_points: int = 20, max_rows: int | None = 500, random_state: Any = 0
) -> Dependence:
    """A fitted model's mean prediction over the rows of `X`, as one column runs through its values.

    >>> plots.effects(partial_dependence(model, frame, "age"))

    Parameters
    ----------
    n_points : int, default 20
        The most values to try: quantiles of numbers and times, or the commonest categories.
    max_rows : int or None, default 500
        A larger table is sampled.
    """
    if not (allowed := Allowed(int, 2)).admits(n_points):
        raise ValueError(f"n_points must be {allowed}, but is {n_points!r}.")
    probe = Probe(model, X)
    name = probe.names[place := probe.find(column)]
    levels, donors, counts = probe.levels(place)
    if not len(levels):
        raise ValueError(f"Column {name!r} has no values in this table. Give rows that have some.")
    is_category = levels.dtype.kind in "Ob"
    chosen = _commonest(levels, counts, n_points) if is_category else _spread(counts, n_points)
    rows = sample(np.arange(probe.n_rows), max_rows, np.random.default_rng(draw_seed(random_state)))
    table, source = take_rows(probe.X, rows), take_rows(probe.X, donors[chosen])
    tables = (probe.borrow(table, place, np.full(len(rows), point), source) for point in range(len(chosen)))
    values = np.array([outputs(model, each).mean(axis=0) for each in tables])
    if not hasattr(model, "classes_"):
        return Dependence(name, levels[chosen], values, ["prediction"], "mean prediction", is_category)
    curves = slice(1 if len(model.classes_) == 2 else 0, None)
    measure = "mean probability" if hasattr(model, "predict_proba") else "share of predictions"
    labels = [str(label) for label in model.classes_[curves]]
    return Dependence(name, levels[chosen], values[:, curves], labels, measure, is_category)


def _commonest(levels: np.ndarray, counts: np.ndarray, n_points: int) -> np.ndarray:
    return np.lexsort((levels.astype(str), -counts))[:n_points]


def _spread(counts: np.ndarray, n_points: int) -> np.ndarray:
    if len(counts) <= n_points:
        return np.arange(len(counts))
    chosen = np.unique(np.searchsorted(counts.cumsum(), np.linspace(_TAIL, 1 - _TAIL, n_points) * counts.sum()))
    if len(chosen) < n_points / 2:  # most rows share one value, often 0, so the quantiles would miss the rest
        others = np.linspace(0, (1 - _TAIL) * (len(counts) - 1), n_points - len(chosen)).round().astype(np.intp)
        chosen = np.union1d(chosen, others)
    return chosen
