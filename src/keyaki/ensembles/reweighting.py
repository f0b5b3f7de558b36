"""AdaBoost's rounds: each member is fitted with more weight on the rows that the last one got wrong.

Classes follow SAMME (Zhu, Zou, Rosset and Hastie, 2009), and numbers AdaBoost.R2 (Drucker, 1997).
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from keyaki.table.target import Target

Fitted = TypeVar("Fitted")

_LEAST_WEIGHT = float(np.finfo(np.float64).eps)

# Of each row's error as a share of the largest.
LOSSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": lambda errors: errors,
    "square": np.square,
    "exponential": lambda errors: -np.expm1(-errors),
}


class Round(NamedTuple, Generic[Fitted]):
    member: Fitted
    weight: float
    error: float


def boost(
    fit_member: Callable[[int, np.ndarray], tuple[Fitted, np.ndarray]],
    target: Target,
    n_rounds: int,
    rate: float,
    loss: str,
) -> list[Round[Fitted]]:
    """`fit_member(round, weight)` returns a member and its prediction for each row. The weights sum to 1.

    Stops at a perfect member, or before one that is no better than chance. The first is kept even so.
    """
    values, n_classes = target.values, target.n_classes
    weight = np.ones(len(values)) if target.weight is None else target.weight
    rounds: list[Round[Fitted]] = []
    least_weight, chance = _LEAST_WEIGHT * (weight > 0), 1 - 1 / n_classes if n_classes else 0.5
    for number in range(n_rounds):
        weight = np.maximum(weight / weight.sum(), least_weight)
        member, predictions = fit_member(number, weight)
        if n_classes:
            losses = predictions != values
        else:
            errors = np.abs(predictions - values) * (weight > 0)
            losses = LOSSES[loss](errors / (errors.max() or 1.0))
        error = float((weight * losses).sum() / weight.sum())
        if error <= 0 or (error >= chance and not rounds):
            return [*rounds, Round(member, 1.0, error)]
        if error >= chance:
            break
        say = rate * float(np.log((1 - error) / error) + np.log(max(1, n_classes - 1)))
        rounds.append(Round(member, say, error))
        # Lowering the good rows, where the papers raise the bad, cannot overflow.
        weight = weight * (np.where(losses, 1.0, np.exp(-say)) if n_classes else np.exp(say * (losses - losses.max())))
    return rounds


def weighted_median(predictions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each column of (n_members, n_rows), the least prediction that has half of the weight at or below it."""
    order = np.argsort(predictions.T, axis=1)
    so_far = weights[order].cumsum(axis=1)
    rows = np.arange(len(order))
    return predictions[order[rows, (so_far >= so_far[:, -1:] / 2).argmax(axis=1)], rows]
