"""Learning curves: the loss by round of boosting, or by the number of training rows."""

from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from keyaki.explain.importance import usual_loss
from keyaki.explain.probe import in_memory, take_rows
from keyaki.plots.canvas import BLUE, RED, canvas
from keyaki.table.folds import deal_folds
from keyaki.table.frames import as_table
from keyaki.table.target import Target, check_numbers, learn_classes

_N_FOLDS = 4  # one is held out
_SHARES = (0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0)  # of the other rows
_FEWEST_ROWS = 20
_MOST_SCORED = 5000


def learning_curve(model: Any, X: Any = None, y: Any = None, *, ax: Any = None) -> Any:
    """A fitted booster's loss after each round. Given `X` and `y`, any model's loss by the number of training rows.

    The latter fits up to seven copies, and scores them on a quarter of the rows that none has seen.
    """
    if X is None and y is None:
        if not hasattr(model, "learning_curve_"):
            raise ValueError("Only a fitted boosting model has a curve of its own. Pass X and y as well.")
        curves = {name: curve for name, curve in model.learning_curve_.items() if name in ("train", "validation")}
        points: dict[str, Any] = {name: (np.arange(len(curve)), curve) for name, curve in curves.items()}
        names, marker = ("rounds", "loss"), ""
    else:
        sizes, losses, measure = _losses_by_size(model, in_memory(X), y)
        points = {"train": (sizes, losses[:, 0]), "validation": (sizes, losses[:, 1])}
        names, marker = ("training rows", measure), "o"
    with canvas(ax) as ax:
        for name, curve in points.items():
            ax.plot(*curve, color=BLUE if name == "train" else RED, marker=marker, label=name)
        ax.set(xlabel=names[0], ylabel=names[1])
        ax.legend()
    return ax.figure


def _losses_by_size(model: Any, X: Any, y: Any) -> tuple[list[int], np.ndarray, str]:
    n_rows = as_table(X).n_rows
    classes, values = learn_classes(y, n_rows) if is_classifier(model) else ((), check_numbers(y, n_rows, "y"))
    is_held = deal_folds(Target(values, None, len(classes)), _N_FOLDS, seed=0) == _N_FOLDS - 1
    rng = np.random.default_rng(0)
    held, rows = rng.permutation(np.flatnonzero(is_held))[:_MOST_SCORED], rng.permutation(np.flatnonzero(~is_held))
    if len(rows) < 2 * _FEWEST_ROWS or not len(held):
        raise ValueError(f"{n_rows} rows are too few for a learning curve. Give at least {3 * _FEWEST_ROWS}.")
    firsts = np.unique(values[rows], return_index=True)[1] if len(classes) else rows[:0]
    rows = np.concatenate([rows[firsts], np.delete(rows, firsts)])  # so every copy meets every class
    sizes = sorted({max(round(share * len(rows)), _FEWEST_ROWS, len(classes)) for share in _SHARES})
    losses = []
    for size in sizes:
        fitted = clone(model).fit(take_rows(X, rows[:size]), (classes[values] if len(classes) else values)[rows[:size]])
        measure, loss = usual_loss(fitted)
        losses.append([loss(take_rows(X, part), values[part], None) for part in (rows[:size][:_MOST_SCORED], held)])
    return sizes, np.array(losses), measure
