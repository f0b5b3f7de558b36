"""Plots of what drives a prediction."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from rich.cells import cell_len

from keyaki._parameters import Allowed
from keyaki.explain.dependence import Dependence
from keyaki.explain.explanation import Explanation
from keyaki.explain.importance import Importances
from keyaki.explain.probe import unnamed
from keyaki.plots.canvas import BLUE, COLOURS, GREY, RED, add_legend, canvas, colour, label, number, settle, sheet

_INCHES_PER_BAR = 0.26
_PANELS_IN_A_ROW = 3


def importances(source: Any, *, top: int = 15, ax: Any = None) -> Any:
    """Bars for the `top` columns: from `permutation_importance`, from `model.explain`, or from a model of trees."""
    _check_top(top)
    names, values, errors, measure = _as_importances(source)
    n_bars = min(top, len(names))
    with canvas(ax, height=0.9 + _INCHES_PER_BAR * n_bars) as ax:
        spread = None if errors is None else errors[:top]
        ax.barh(range(n_bars), values[:top], xerr=spread, color=BLUE, ecolor="black")
        ax.set_yticks(range(n_bars), [label(name) for name in names[:top]])
        rest = f" (the top {top} of {len(names):,} columns)" * (len(names) > top)
        ax.set(xlabel=measure + rest, ylim=(n_bars - 0.4, -0.6))
    return ax.figure


def _check_top(top: int) -> None:
    if not (allowed := Allowed(int, 1)).admits(top):
        raise ValueError(f"top must be {allowed}, but is {top!r}.")


def _as_importances(source: Any) -> Importances:
    if isinstance(source, Importances):
        return source
    if isinstance(source, Explanation):
        return source.importances()
    if not hasattr(source, "feature_importances_"):
        raise ValueError(
            f"This {type(source).__name__} has no importances of its own. "
            "Plot keyaki.permutation_importance(model, X, y) instead."
        )
    values = source.feature_importances_
    return Importances.ranked(getattr(source, "feature_names_in_", unnamed(len(values))), values, None, "share of gain")


def reasons(row: Explanation, *, top: int = 10, ax: Any = None) -> Any:
    """How one row's columns move its prediction away from the mean: `reasons(model.explain(X)[0])`.

    Of over two classes, the row's highest is shown.
    """
    _check_top(top)
    if row.data.ndim == 2 and len(row) > 1:
        raise ValueError(f"This explains {len(row):,} rows. Pick one, as in explanation[0].")
    row = row[0] if row.data.ndim == 2 else row
    if row.output_names and row.values.ndim == 2:
        row = row.of_class(row.output_names[(row.base_values + row.values.sum(axis=0)).argmax()])
    order = np.argsort(-np.abs(row.values), kind="stable")
    shown, rest = (order, order[:0]) if len(order) <= top + 1 else np.split(order, [top])
    names = [f"{label(row.feature_names[j], 24)} = {_cell(row.display_data[j])}" for j in shown]
    names += [f"{len(rest):,} other columns"] * bool(len(rest))
    parts = np.append(row.values[shown], row.values[rest].sum())[: len(names)]
    ends = row.base_values + parts.cumsum()
    with canvas(ax, 6.4, 1.2 + _INCHES_PER_BAR * len(parts)) as ax:
        bars = ax.barh(range(len(parts)), parts, left=ends - parts, color=np.where(parts > 0, RED, BLUE))
        ax.bar_label(bars, ["+" * bool(part > 0) + number(part) for part in parts], padding=3, fontsize=8)
        ax.axvline(row.base_values, color=GREY, linestyle=":", zorder=0)
        ax.set_yticks(range(len(parts)), names)
        ax.use_sticky_edges = False
        ax.margins(x=0.2)
        scale = row.scale + (f" of {label(row.output_names[0])}" if row.output_names else "")
        title = f"From {number(row.base_values)} on average to {number(ends[-1])}"
        ax.set(title=title, xlabel=scale, ylim=(len(parts) - 0.4, -0.6))
    return ax.figure


def _cell(value: Any) -> str:
    return label(value, 20) if not isinstance(value, float) else "missing" if np.isnan(value) else number(value)


def effects(dependences: Dependence | Sequence[Dependence]) -> Any:
    """A panel for each result of `partial_dependence`, all on one scale. At most eight classes are drawn."""
    panels = [dependences] if isinstance(dependences, Dependence) else list(dependences)
    if not panels:
        raise ValueError("There is nothing to plot. Give one or more results of keyaki.partial_dependence.")
    n_across = min(len(panels), _PANELS_IN_A_ROW)
    n_down = -(-len(panels) // n_across)
    with sheet(1.6 + 2.6 * n_across, 0.2 + 2.7 * n_down) as figure:
        for place, panel in enumerate(panels):
            ax = figure.add_subplot(n_down, n_across, place + 1, sharey=figure.axes[0] if place else None)
            lines = _draw_effect(panel, ax)
            if not place % n_across:
                of_class = f" of {label(panel.labels[0], 16)}" * (len(lines) == 1 and panel.labels != ["prediction"])
                ax.set_ylabel(panel.measure + of_class)
            if place == n_across - 1 and len(lines) > 1:
                labels = [label(name, 16) for name in panel.labels[: len(lines)]]
                add_legend(ax, lines, labels, loc="upper left", bbox_to_anchor=(1, 1))
        for ax in figure.axes:
            settle(ax)
    return figure


def _draw_effect(effect: Dependence, ax: Any) -> list[Any]:
    places = np.arange(len(effect.grid)) if effect.is_category else effect.grid
    style = {"linestyle": "none", "marker": "o"} if effect.is_category else {"marker": "."}
    curves = effect.values.T[: len(COLOURS)]
    lines = [ax.plot(places, curve, color=colour(i), **style)[0] for i, curve in enumerate(curves)]
    if effect.is_category:
        names = [label(level, 14) for level in effect.grid]
        is_crowded = len(names) * max(map(cell_len, names)) > 26
        ax.set_xticks(places, names, rotation=90 * is_crowded, fontsize=7 if len(names) > 12 else 9)
        ax.set_xlim(-0.6, len(names) - 0.4)
    elif effect.grid.dtype.kind == "M":
        ax.tick_params(axis="x", labelrotation=90)
    else:
        ax.locator_params(axis="x", nbins=4)
    ax.set_xlabel(label(effect.name))
    ax.grid(axis="y", alpha=0.3)
    return lines
