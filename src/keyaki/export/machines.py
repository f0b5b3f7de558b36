"""Support vector machines as graphs: kernels, votes and calibrated probabilities."""

from typing import Any

import numpy as np

from keyaki.export.columns import Columns
from keyaki.export.graph import Tensor
from keyaki.export.outputs import Outputs, both_sides
from keyaki.export.terms import as_points, count_matches, count_present, levels, linear_scores, scaled_terms
from keyaki.pairwise.rows import as_matrix
from keyaki.svm.calibration import LEAST_PROBABILITY, REST, Calibration
from keyaki.svm.kernels import KERNELS


def kernel_scores(model: Any, columns: Columns) -> Tensor:
    """(n_rows, n_outputs)."""
    machine, terms = model._machine, model._terms
    kernel, kind, n_outputs = machine.kernel, KERNELS[machine.kernel.kind], len(machine.intercepts)
    if kind == "linear" or not machine.vectors.n_rows:
        weights = as_matrix(machine.normals, model._is_dense).toarray() / terms.scale
        return linear_scores(columns, terms, weights, machine.intercepts + weights @ (terms.mean - terms.centre))
    vectors = as_points(columns.graph, terms, as_matrix(machine.vectors, model._is_dense))
    centre = np.median(vectors.plain, axis=0) * (kind == "rbf")  # it saves digits, and changes no distance
    plain = vectors.plain - centre

    def work(values: Tensor, *own: Tensor) -> Tensor:
        products = values @ plain.T + count_matches(own, vectors)
        if kind == "rbf":
            lengths = (values * values).sum(keepdims=True) + count_present(own, terms)
            distances = lengths + ((plain**2).sum(axis=1) + (vectors.levels >= 0).sum(axis=1)) - 2.0 * products
            similarities = (distances.apply("Max", 0.0) * np.full(len(plain), -kernel.gamma)).apply("Exp")
        else:
            # As a lone number, a runtime would fold gamma into the product in single precision.
            inner = products * np.full(len(plain), kernel.gamma) + kernel.coef0
            similarities = inner.apply("Pow", float(kernel.degree)) if kind == "poly" else inner.apply("Tanh")
        return similarities @ machine.coefficients.T + machine.intercepts

    tables = [scaled_terms(columns, terms) - centre, *levels(columns, terms)]
    return columns.graph.in_blocks(work, tables, 4 * len(plain), n_outputs)


def against_the_rest(model: Any, scores: Tensor) -> Outputs:
    """Of a `LinearSVC`."""
    n_classes = len(model.classes_)
    return _outputs(model, both_sides(scores, n_classes).argmax(), scores, scores)


def pair_by_pair(model: Any, scores: Tensor) -> Outputs:
    """Of an `SVC`."""
    if (n_classes := len(model.classes_)) == 2:
        return against_the_rest(model, scores)
    sides = np.eye(n_classes)[model._contests[:, 0]] - np.eye(n_classes)[model._contests[:, 1]]
    wins, totals = (scores > 0.0).choose(0.5, -0.5) @ sides + (n_classes - 1) / 2, scores @ sides
    tally = wins + totals / (3.0 * (totals.apply("Abs") + 1.0))
    decisions = scores if model.decision_function_shape == "ovo" else tally
    return _outputs(model, (tally if model.break_ties else wins).argmax(), scores, decisions)


def _outputs(model: Any, winners: Tensor, scores: Tensor, decisions: Tensor) -> Outputs:
    if model._calibration is None:
        return Outputs(winners, scores=decisions.take(0) if len(model.classes_) == 2 else decisions)
    return Outputs(winners, _probabilities(model._calibration, scores, len(model.classes_)))


def _probabilities(calibration: Calibration, scores: Tensor, n_classes: int) -> Tensor:
    log_odds = scores * calibration.slopes + calibration.intercepts
    if n_classes == 2:
        return both_sides(log_odds, 2).apply("Softmax", axis=1)
    log_shares = log_odds.apply("Min", 0.0) - (1.0 + log_odds.apply("Abs").apply("Neg").apply("Exp")).apply("Log")
    if calibration.contests[0, 1] == REST:
        return log_shares.apply("Softmax", axis=1)
    shares = log_shares.apply("Exp").apply("Clip", LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    return scores.graph.in_blocks(
        lambda block: _couple(block, calibration, n_classes), [shares], 4 * n_classes**2, n_classes
    )


def _couple(shares: Tensor, calibration: Calibration, n_classes: int) -> Tensor:
    """As in `svm.calibration`. ONNX has no solver, but a positive definite system needs no pivoting."""
    (first, second), n_pairs, eye = calibration.contests.T, len(calibration.contests), np.eye(n_classes)
    places = np.zeros((n_classes, n_classes), np.int64)
    places[first, second], places[second, first] = np.arange(n_pairs), n_pairs + np.arange(n_pairs)
    r = shares.graph.join([shares, 1.0 - shares]).take(places) * (1 - eye)
    form = (r * r).sum().expand(1) * eye - r * r.apply("Transpose", perm=[0, 2, 1]) + 1.0
    system = form.apply("Pad", [0, 0, 0, 0, 0, 1], 1.0)
    for pivot in range(n_classes):
        row = system.take([pivot])
        system -= (system.take([pivot], axis=2) - eye[:, [pivot]]) * (row / row.take([pivot], axis=2))
    solution = system.take(n_classes, axis=2).apply("Max", 0.0)
    return solution / solution.sum(keepdims=True)
