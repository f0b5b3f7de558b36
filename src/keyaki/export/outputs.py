"""What a model's graph ends in, and the links that lead there from scores, (n_rows, n_outputs)."""

from typing import NamedTuple

import numpy as np

from keyaki.export.graph import Tensor


class Outputs(NamedTuple):
    prediction: Tensor  # (n_rows,): a double, or a class's number
    probabilities: Tensor | None = None  # (n_rows, n_classes)
    scores: Tensor | None = None  # the `decision_function` of a classifier that has no probabilities


def from_shares(shares: Tensor) -> Outputs:
    return Outputs(shares.argmax(), shares)


def both_sides(scores: Tensor, n_classes: int) -> Tensor:
    """A score for each class. Of two classes, only the second has one of its own."""
    return scores @ np.array([[0.0, 1.0]]) if n_classes == 2 else scores


def from_log_odds(scores: Tensor, n_classes: int) -> Outputs:
    scores = both_sides(scores, n_classes)
    return Outputs(scores.argmax(), scores.apply("Softmax", axis=1))


def one_hot(numbers: Tensor, n_classes: int) -> Tensor:
    """Doubles, with a new last axis."""
    return numbers.expand(-1).equals(np.arange(n_classes)).astype(np.float64)
