"""Permutation importance: how much worse a model does when one column is shuffled."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from rich.cells import cell_len

from keyaki._parameters import Allowed, draw_seed
from keyaki._progress import watcher
from keyaki.explain.probe import Probe, outputs, sample, take_rows
from keyaki.reading.legend import printable
from keyaki.table.target import check_numbers, check_weight, number_labels

Loss = Callable[[Any, Any, np.ndarray, np.ndarray | None], float]

_LEAST_PROBABILITY = 1e-6  # or one confident mistake would outweigh every other row


class Importances(NamedTuple):
    """How much each column matters, the most first. `print` gives a table."""

    names: list[str]
    values: np.ndarray
    errors: np.ndarray | None  # standard errors over the shuffles
    measure: str

    @classmethod
    def ranked(cls, names: Sequence[str], values: np.ndarray, errors: np.ndarray | None, measure: str) -> Self:
        order = np.argsort(-values, kind="stable")
        return cls([names[place] for place in order], values[order], None if errors is None else errors[order], measure)

    def __str__(self) -> str:
        cells = [f"{value:.4g}" for value in self.values]
        if self.errors is not None:
            cells = [f"{cell} ± {error:.2g}" for cell, error in zip(cells, self.errors, strict=True)]
        rows = [("column", self.measure), *zip(map(printable, self.names), cells, strict=True)]
        width = max(cell_len(name) for name, _ in rows) + 2
        return "\n".join(name + " " * (width - cell_len(name)) + cell for name, cell in rows)


def permutation_importance(
    model: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    columns: Sequence[str | int] | None = None,
    loss: Loss | None = None,
    n_repeats: int = 5,
    max_rows: int | None = 5000,
    random_state: Any = 0,
) -> Importances:
    """The rise in a fitted model's loss when each column is shuffled. Give rows that it was not trained on.

    >>> print(permutation_importance(model, new_frame, new_labels))

    Parameters
    ----------
    columns : names or places, default None
        The columns to shuffle. None is all of the model's.
    loss : function or None, default None
        `loss(model, X, y, sample_weight)`. None is RMSE for regressors, log loss for classifiers that
        give probabilities, and the error rate for the rest.
    n_repeats : int, default 5
        How many times each column is shuffled.
    max_rows : int or None, default 5000
        A larger table is sampled.
    """
    if not (allowed := Allowed(int, 1)).admits(n_repeats):
        raise ValueError(f"n_repeats must be {allowed}, but is {n_repeats!r}.")
    probe, rng = Probe(model, X), np.random.default_rng(draw_seed(random_state))
    chosen = range(len(probe.names)) if columns is None else [columns] if isinstance(columns, str) else columns
    places = [probe.find(column) for column in chosen]
    classes, weight = getattr(model, "classes_", None), check_weight(sample_weight, probe.n_rows)
    truth = check_numbers(y, probe.n_rows, "y") if classes is None else number_labels(y, probe.n_rows, classes, "y")
    rows = sample(np.arange(probe.n_rows) if weight is None else np.flatnonzero(weight), max_rows, rng)
    table, truth, weight = take_rows(probe.X, rows), truth[rows], None if weight is None else weight[rows]
    name, usual = usual_loss(model)

    def measure(table: Any) -> float:
        if loss is None:
            return usual(table, truth, weight)
        return loss(model, table, truth if classes is None else classes[truth], weight)

    shuffles, report = [rng.permutation(len(rows)) for _ in range(n_repeats)], watcher.get()
    rises = np.full((len(places), n_repeats), -measure(table), np.float64)
    for i, place in enumerate(places):
        report("Shuffling columns", i, len(places))
        rises[i] += [measure(probe.borrow(table, place, shuffle, table)) for shuffle in shuffles]
    errors = rises.std(axis=1, ddof=1) / np.sqrt(n_repeats) if n_repeats > 1 else None
    names = [probe.names[place] for place in places]
    return Importances.ranked(names, rises.mean(axis=1), errors, f"rise in {'loss' if loss else name}")


def usual_loss(model: Any) -> tuple[str, Callable[[Any, np.ndarray, np.ndarray | None], float]]:
    """A name, and a function of a table, its targets or class numbers, and its weights."""

    def rmse(table: Any, truth: np.ndarray, weight: np.ndarray | None) -> float:
        return float(np.sqrt(np.average((outputs(model, table)[:, 0] - truth) ** 2, weights=weight)))

    def of_classes(table: Any, truth: np.ndarray, weight: np.ndarray | None) -> float:
        shares = outputs(model, table)[np.arange(len(truth)), truth]
        losses = -np.log(shares.clip(_LEAST_PROBABILITY)) if has_probabilities else 1 - shares
        return float(np.average(losses, weights=weight))

    has_probabilities = hasattr(model, "predict_proba")
    if not hasattr(model, "classes_"):
        return "RMSE", rmse
    return "log loss" if has_probabilities else "error rate", of_classes
