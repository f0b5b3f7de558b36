"""Each estimator's `predict` as a graph, and the file that holds it."""

import json
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from keyaki._atomic import replacing
from keyaki.boosting.model import Boosting
from keyaki.catalog import ESTIMATORS
from keyaki.ensembles.adaboost import AdaBoostClassifier, AdaBoostRegressor
from keyaki.ensembles.committee import Committee, Grove
from keyaki.export.columns import Columns, input_types
from keyaki.export.graph import Graph, Refusal, Tensor
from keyaki.export.machines import against_the_rest, kernel_scores, pair_by_pair
from keyaki.export.neighbors import neighbors
from keyaki.export.outputs import Outputs, both_sides, from_log_odds, from_shares
from keyaki.export.terms import linear_scores
from keyaki.export.trees import combine_leaves, raw_scores, shared_scores
from keyaki.linear.model import LinearModel
from keyaki.selection.constant import ConstantClassifier, ConstantRegressor
from keyaki.svm.linear_estimators import LinearSVC
from keyaki.svm.model import KernelModel
from keyaki.table.schema import CategoryType, TimeType
from keyaki.trees.model import TreeModel
from keyaki.trees.predictor import SharingPredictor


def write_onnx(model: Any, path: str | os.PathLike[str]) -> None:
    schema, classes = model._encoder.schema, getattr(model, "classes_", None)
    graph = Graph(input_types(schema))
    outputs, kinds = (
        _export(model, graph, graph.inputs),
        {graph.inputs[j].name: kind for j, kind in schema.types.items()},
    )
    metadata: dict[str, Any] = {
        "categories": {name: kind.levels for name, kind in kinds.items() if isinstance(kind, CategoryType)},
        "times": {name: "utc" if kind.zoned else "clock" for name, kind in kinds.items() if isinstance(kind, TimeType)},
    }
    if classes is None:
        graph.add_output("prediction", outputs.prediction, np.float64)
    else:
        labels = _as_labels(classes)
        metadata["classes"] = labels.tolist()
        graph.add_output("label", outputs.prediction.look_up(labels), labels.dtype)
        if outputs.probabilities:
            graph.add_output("probabilities", outputs.probabilities, np.float64, len(classes))
        if outputs.scores:
            graph.add_output("scores", outputs.scores, np.float64, *[None] * (len(classes) > 2))
    texts = {key: json.dumps(value, ensure_ascii=False) for key, value in metadata.items()}
    content = graph.to_model(type(model).__name__, texts).SerializeToString()
    with replacing(path) as file:
        file.write(content)


def _as_labels(classes: np.ndarray) -> np.ndarray:
    """Booleans, int64 or doubles where those hold them, and else text."""
    for dtype, kinds in (bool, "b"), (np.int64, "iu"), (np.float64, "f"):
        if classes.dtype.kind in kinds and classes.astype(dtype).tolist() == classes.tolist():
            return classes.astype(dtype)
    return np.array([str(label) for label in classes], object)


def _export(model: Any, graph: Graph, inputs: Sequence[Tensor]) -> Outputs:
    if type(model) not in ESTIMATORS.values():
        raise Refusal(f"{type(model).__name__} is not keyaki's, so what it computes is not known.")
    columns, n_classes = Columns(graph, inputs, model._encoder), len(getattr(model, "classes_", ()))
    if isinstance(model, LinearModel):
        scores = linear_scores(columns, model._terms, model._weights, model._base)
        return against_the_rest(model, scores) if isinstance(model, LinearSVC) else _through_link(scores, n_classes)
    if isinstance(model, KernelModel):
        scores = kernel_scores(model, columns)
        return pair_by_pair(model, scores) if n_classes else Outputs(scores.take(0))
    if isinstance(model, Boosting):
        scores = raw_scores(columns, model._predictor.ensemble)
        return _through_link(scores.apply("Exp") if model._link == "log" else scores, n_classes)
    if isinstance(model, AdaBoostClassifier):
        votes = both_sides(_sum_of_members(model, columns), n_classes)
        return Outputs(votes.argmax(), (votes / (n_classes - 1.0)).apply("Softmax", axis=1))
    if isinstance(model, AdaBoostRegressor):
        return Outputs(_median_of_members(model, columns).take(0))
    if isinstance(model, TreeModel):
        means = _sum_of_members(model, columns) / float(model._n_averaged)
        return from_shares(means) if n_classes else Outputs(means.take(0))
    if isinstance(model, ConstantClassifier | ConstantRegressor):
        values = graph.stack([]) + model._values
        return from_shares(values) if n_classes else Outputs(values.take(0))
    return neighbors(model, columns)


def _through_link(scores: Tensor, n_classes: int) -> Outputs:
    return from_log_odds(scores, n_classes) if n_classes else Outputs(scores.take(0))


def _outsiders(model: Any, columns: Columns) -> list[Outputs]:
    """Of the members that were fitted by themselves, if the model has such."""
    if not isinstance(model, Committee) or isinstance(model._members, Grove):
        return []
    return [
        _export(member, columns.graph, columns.inputs if seen is None else [columns.inputs[j] for j in seen])
        for member, seen in model._members
    ]


def _sum_of_members(model: Any, columns: Columns) -> Tensor:
    """The raw scores of a tree or a committee: (n_rows, n_outputs)."""
    if not (members := _outsiders(model, columns)):
        predictor = model._predictor
        if isinstance(predictor, SharingPredictor):
            return shared_scores(columns, predictor.ensemble, predictor._node_weights)
        return raw_scores(columns, predictor.ensemble)
    n_classes, parts = len(getattr(model, "classes_", ())), []
    for number, ((member, _), outputs) in enumerate(zip(model._members, members, strict=True)):
        if not n_classes:
            parts.append(outputs.prediction.expand())
            continue
        table = model._contribution(number, np.eye(n_classes))[member.classes_]  # its bag may lack a class
        votes = isinstance(model, AdaBoostClassifier) or not outputs.probabilities
        parts.append(outputs.prediction.look_up(table) if votes else outputs.probabilities @ table)
    return sum(parts[1:], parts[0])


def _median_of_members(model: AdaBoostRegressor, columns: Columns) -> Tensor:
    """As `reweighting.weighted_median`: (n_rows, 1)."""
    weights = model.estimator_weights_

    def median(predictions: Tensor) -> Tensor:
        rising, order = predictions.least(len(weights))
        so_far = order.look_up(weights).apply("CumSum", 1)
        middle = (so_far >= so_far.take([-1]) / 2.0).astype(np.float64).argmax()
        return rising.apply("GatherElements", middle.expand(), axis=1)

    if members := _outsiders(model, columns):
        return median(columns.graph.stack([member.prediction for member in members]))
    return combine_leaves(columns, model._predictor.ensemble, lambda values: median(values.take(0, axis=2)), 1)
