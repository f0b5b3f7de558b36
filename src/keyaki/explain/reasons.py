"""Why any model predicts what it does for one row: by SHAP where that is exact, or else by swapping values."""

from typing import Any, NamedTuple

import numpy as np

from keyaki.explain.explanation import Explanation
from keyaki.explain.probe import Probe, outputs, take_rows
from keyaki.explain.shap_values import can_explain
from keyaki.table.features import copy_rows

_MOST_DONORS, _FEWEST_DONORS = 100, 5


class Reasons(NamedTuple):
    prediction: Any
    probability: float | None  # of the predicted class
    label: str | None  # the class whose output the parts move
    scale: str
    base: float | None  # what the parts are added to. None if they need not add up.
    names: list[str]  # of the columns, the largest part first
    cells: list[str]
    parts: np.ndarray
    explanation: Explanation  # the same, for plots


def reasons_for(model: Any, X: Any, row: int) -> Reasons:
    """For one of keyaki's models. The other rows of `X` matter only where there are no SHAP values."""
    own = take_rows(X, np.array([row]))
    prediction = model.predict(own).tolist()[0]
    place = model.classes_.tolist().index(prediction) if hasattr(model, "classes_") else 0
    probability = float(model.predict_proba(own)[0, place]) if hasattr(model, "predict_proba") else None
    explanation = model.explain(own)[0] if can_explain(model) else _by_swapping(model, X, row, place)
    if len(explanation.output_names or ()) > 1:
        explanation = explanation.of_class(prediction)
    order = np.argsort(-np.abs(explanation.values), kind="stable")
    return Reasons(
        prediction,
        probability,
        (explanation.output_names or [None])[0],
        explanation.scale,
        float(explanation.base_values) if can_explain(model) else None,
        [explanation.feature_names[j] for j in order],
        [_show(explanation.display_data[j]) for j in order],
        explanation.values[order],
        explanation,
    )


def _by_swapping(model: Any, X: Any, row: int, place: int) -> Explanation:
    """Each part is the row's output, less its mean when that one value gives way to those of other rows."""
    probe = Probe(model, X)
    donors = np.delete(np.arange(probe.n_rows), row)[:_MOST_DONORS]
    if len(donors) < _FEWEST_DONORS:
        raise ValueError(
            f"A row of {type(model).__name__} is explained by trying other rows' values in it. "
            f"Give a table of more than {_FEWEST_DONORS} rows."
        )
    copies = take_rows(X, np.full(len(donors), row))
    output, columns = outputs(model, copies)[0, place], range(len(probe.names))
    parts = np.array([output - outputs(model, probe.borrow(copies, j, donors, X))[:, place].mean() for j in columns])
    cells = copy_rows(model._encode(copies), np.array(columns), np.array([0]))[0]
    labels = [str(model.classes_[place])] if hasattr(model, "classes_") else None
    scale = "prediction" if labels is None else "probability" if hasattr(model, "predict_proba") else "vote"
    return Explanation(parts, output - parts.sum(), cells, model._encoder.schema, labels, scale)


def _show(cell: Any) -> str:
    if isinstance(cell, float):
        return "missing" if np.isnan(cell) else f"{cell:.10g}"
    return str(cell)[:40]
