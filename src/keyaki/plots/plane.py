"""A model's predictions over the plane of two columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from keyaki.explain.probe import Probe, sample, take_rows
from keyaki.plots.canvas import add_legend, canvas, colour, label
from keyaki.table.columns import Numbers
from keyaki.table.target import check_numbers, number_labels

_MOST_STEPS, _MOST_CELLS = 200, 2**23  # of the grid along each axis, and in its table
_MOST_POINTS, _MOST_IN_LEGEND = 2000, 8
_MARKERS = "os^Dv"


def boundary(model: Any, X: Any, y: Any, columns: Sequence[str | int] | None = None, *, ax: Any = None) -> Any:
    """A fitted model's decisions in two columns of numbers, by default the first two, under the rows of `X`.

    Other columns are held at their median or commonest value. An SVM of two classes also shows its margin, and
    any SVM its support vectors. A regressor's prediction is shown by colour.
    """
    probe = Probe(model, X)
    places, points = _choose_plane(probe, columns)
    n_steps = max(min(_MOST_STEPS, int((_MOST_CELLS / len(probe.names)) ** 0.5)), 20)
    grid = np.meshgrid(*(_steps(values, n_steps) for values in points))
    table = take_rows(_typical_row(probe, places), np.zeros(grid[0].size, np.intp))
    for place, values in zip(places, grid, strict=True):
        table = probe.assign(table, place, values.ravel())
    shown = sample(np.arange(probe.n_rows), _MOST_POINTS, np.random.default_rng(0))
    with canvas(ax, 6.0, 4.4) as ax:
        handles, labels = [], []
        if hasattr(model, "classes_"):
            truth = number_labels(y, probe.n_rows, model.classes_, "y")[shown]
            handles = _draw_classes(model, grid, table, points[:, shown], truth, ax)[:_MOST_IN_LEGEND]
            labels = [label(name, 16) for name in model.classes_[:_MOST_IN_LEGEND]]
        else:
            predicted = model.predict(table).reshape(grid[0].shape)
            _draw_numbers(predicted, grid, points[:, shown], check_numbers(y, probe.n_rows, "y")[shown], ax)
        if (vectors := _support_vectors(probe, y, places, points)) is not None:
            handles.append(ax.scatter(*vectors[:, :_MOST_POINTS], s=70, facecolors="none", edgecolors="k", lw=0.6))
            labels.append("support vector")
        if handles:
            outside = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if hasattr(model, "classes_") else {}
            add_legend(ax, handles, labels, **outside)
        ax.set(xlabel=label(probe.names[places[0]]), ylabel=label(probe.names[places[1]]))
        ax.set(xlim=grid[0][0, [0, -1]], ylim=grid[1][[0, -1], 0])
    return ax.figure


def _choose_plane(probe: Probe, columns: Sequence[str | int] | None) -> tuple[list[int], np.ndarray]:
    """Two places, and their values: (2, n_rows), with NaN where there is none."""
    planes: dict[int, np.ndarray] = {}
    for place in range(len(probe.names)) if columns is None else map(probe.find, columns):
        column = probe.column(place)
        if isinstance(column, Numbers) and column.values.dtype.kind != "b":
            is_known = np.isfinite(column.values) & (True if column.missing is None else ~column.missing)
            if is_known.any():
                planes[place] = np.where(is_known, column.values, np.nan)
        if columns is None and len(planes) == 2:
            break
    if len(planes) != 2 or (columns is not None and len(columns) != 2):
        have = f"the table has {len(planes)}" if columns is None else f"columns is {columns!r}"
        raise ValueError(f"A boundary is drawn in two different columns of numbers, but {have}.")
    return list(planes), np.array(list(planes.values()), np.float64)


def _steps(values: np.ndarray, n_steps: int) -> np.ndarray:
    low, high = np.nanmin(values), np.nanmax(values)
    rim = 0.05 * (high - low) or 0.5
    return np.linspace(low - rim, high + rim, n_steps)


def _typical_row(probe: Probe, skipped: list[int]) -> Any:
    row = take_rows(probe.X, np.zeros(1, np.intp))
    for place in set(range(len(probe.names))) - set(skipped):
        levels, donors, counts = probe.levels(place)
        if len(levels):
            typical = counts.argmax() if levels.dtype == object else np.searchsorted(counts.cumsum(), counts.sum() / 2)
            row = probe.borrow(row, place, donors[[typical]], probe.X)
    return row


def _is_svm(model: Any) -> bool:
    return type(model).__name__.endswith("SVC")


def _draw_classes(model: Any, grid: Any, table: Any, points: np.ndarray, truth: np.ndarray, ax: Any) -> list[Any]:
    predicted = number_labels(model.predict(table), grid[0].size, model.classes_, "predict").reshape(grid[0].shape)
    for number in np.unique(predicted):
        ax.contourf(*grid, predicted == number, [0.5, 1.5], colors=[colour(number)], alpha=0.16)
    if _is_svm(model) and len(model.classes_) == 2:
        scores = model.decision_function(table).reshape(grid[0].shape)
        ax.contour(*grid, scores, [-1, 0, 1], colors="k", linestyles=["--", "-", "--"], linewidths=[0.7, 1.2, 0.7])
    return [
        ax.scatter(*points[:, truth == i], s=14, color=colour(i), marker=_MARKERS[i % len(_MARKERS)], linewidths=0)
        for i in range(len(model.classes_))
    ]


def _draw_numbers(predicted: np.ndarray, grid: Any, points: np.ndarray, truth: np.ndarray, ax: Any) -> None:
    span = {"vmin": min(predicted.min(), truth.min()), "vmax": max(predicted.max(), truth.max())}
    mesh = ax.pcolormesh(*grid, predicted, rasterized=True, **span)
    ax.scatter(*points, c=truth, s=16, edgecolors="white", linewidths=0.4, **span)
    ax.figure.colorbar(mesh, ax=ax, label="prediction; dots are actual")


def _support_vectors(probe: Probe, y: Any, places: list[int], points: np.ndarray) -> np.ndarray | None:
    model = probe.model
    if hasattr(model, "support_vectors_"):
        terms = list(getattr(model, "terms_", probe.names))
        vectors = model.support_vectors_[:, [terms.index(probe.names[place]) for place in places]]
        return (vectors.toarray() if sparse.issparse(vectors) else vectors).T
    if not (_is_svm(model) and len(model.classes_) == 2):
        return None
    # A linear solver keeps no rows, but they are those on or inside the margin.
    signs = 2 * number_labels(y, probe.n_rows, model.classes_, "y") - 1
    return points[:, signs * model.decision_function(probe.X) < 1.001]
