"""Losses: each one's value, gradient, curvature, link and best constant.

`raw` is a model's score before the link, (n_outputs, n_rows) float64. Kernels take `LANES` rows at
a time, so arrays of rows are padded to a multiple of that. A class is given by its number.

    SQUARED_ERROR   (raw - y)² / 2                   predicts raw
    BINARY_LOG      log(1 + exp(raw)) - y raw        predicts 1 / (1 + exp(∓raw))
    MULTICLASS_LOG  log(Σ exp(raw)) - raw[y]         predicts exp(raw) / Σ exp(raw)

The rest take a parameter. With r = y - raw and m = exp(raw):

    ABSOLUTE_ERROR  |r|                              predicts raw
    QUANTILE, q     max(q r, (q - 1) r)              predicts raw
    HUBER, d        r² / 2, or d (|r| - d / 2) beyond d
    TWEEDIE, p      m²⁻ᵖ / (2 - p) - y m¹⁻ᵖ / (1 - p)  predicts m; Poisson's at p = 1, and the gamma's at p = 2
"""

import math
from typing import Literal

import numpy as np

from keyaki._native.compile import inlined, kernel
from keyaki._native.maths import exp, log
from keyaki._native.vector import Vector, absolute, full, load, maximum, minimum, store, where
from keyaki._shards import mean, totals

SQUARED_ERROR, BINARY_LOG, MULTICLASS_LOG, ABSOLUTE_ERROR, QUANTILE, HUBER, TWEEDIE = range(7)
LANES = 16

_SIDES: tuple[Literal["left"], Literal["right"]] = ("left", "right")
_SMALLEST_CLASS_SHARE = 1e-15  # for a class whose rows all have weight zero


def log_loss_for(n_classes: int) -> int:
    return BINARY_LOG if n_classes == 2 else MULTICLASS_LOG


def best_constant(loss: int, target: np.ndarray, weight: np.ndarray | None, n_classes: int) -> np.ndarray:
    """The raw scores, (n_outputs,), that have the least loss when given to every row."""
    if loss == SQUARED_ERROR:
        middle = mean(target, weight)
        return np.array([middle + mean(target - middle, weight)])  # exact for a constant target
    amounts = totals(target, weight, n_classes)
    log_shares = np.log(np.maximum(amounts / amounts.sum(), _SMALLEST_CLASS_SHARE))
    return np.diff(log_shares) if loss == BINARY_LOG else log_shares


@inlined
def _two_probabilities(raw: Vector) -> tuple[Vector, Vector]:
    """Of class 0 and class 1. The smaller is not found by subtraction, so it keeps its digits."""
    odds = exp(0.0 - absolute(raw))
    larger = 1.0 / (1.0 + odds)
    smaller = odds * larger
    return where(raw > 0.0, smaller, larger), where(raw > 0.0, larger, smaller)


@inlined
def _softmax(raw: np.ndarray, row: int, out: np.ndarray) -> tuple[Vector, Vector]:
    """Put the probabilities of `LANES` rows in `out`, (n_outputs, LANES). Returns max(raw), Σ exp(raw - max)."""
    peak = load(raw, (0, row), LANES)
    for output in range(1, len(raw)):
        peak = maximum(peak, load(raw, (output, row), LANES))
    mass = full(LANES, 0.0, np.float64)
    for output in range(len(raw)):
        share = exp(load(raw, (output, row), LANES) - peak)
        store(out, (output, 0), share)
        mass += share
    inverse = 1.0 / mass
    for output in range(len(raw)):
        store(out, (output, 0), load(out, (output, 0), LANES) * inverse)
    return peak, mass


@inlined
def differentiate(loss: int, raw: np.ndarray, target: np.ndarray, row: int, out: np.ndarray) -> Vector:
    """The loss of `LANES` rows from `row` on. `out`, (2, n_outputs, LANES), gets gradient and curvature."""
    y = load(target, row, LANES)
    score = load(raw, (0, row), LANES)
    if loss == SQUARED_ERROR:
        store(out, (0, 0, 0), score - y)
        store(out, (1, 0, 0), full(LANES, 1.0, np.float64))
        return 0.5 * (score - y) * (score - y)
    if loss == BINARY_LOG:
        no, yes = _two_probabilities(score)
        store(out, (0, 0, 0), where(y > 0.0, 0.0 - no, yes))
        store(out, (1, 0, 0), no * yes)
        return maximum(where(y > 0.0, 0.0 - score, score), 0.0) - log(maximum(no, yes))
    peak, mass = _softmax(raw, row, out[0])
    for output in range(len(raw)):
        probability = load(out, (0, output, 0), LANES)
        store(out, (0, output, 0), where(y == output, probability - 1.0, probability))
        store(out, (1, output, 0), probability * (1.0 - probability))
        score = where(y == output, load(raw, (output, row), LANES), score)
    return peak - score + log(mass)


@inlined
def differentiate_regression(
    loss: int, parameter: float, raw: np.ndarray, target: np.ndarray, row: int, out: np.ndarray
) -> Vector:
    """As `differentiate`, for the losses that take a parameter. Those with straight stretches give curvature 1."""
    y, score = load(target, row, LANES), load(raw, (0, row), LANES)
    residual, curvature = y - score, full(LANES, 1.0, np.float64)
    if loss == TWEEDIE:
        mean_part = exp(minimum((2 - parameter) * score, 700.0))
        target_part = y * exp(minimum((1 - parameter) * score, 700.0))
        gradient, curvature = mean_part - target_part, (2 - parameter) * mean_part + (parameter - 1) * target_part
        value = score if parameter == 2 else mean_part / (2 - parameter)
        value -= y * score if parameter == 1 else target_part / (1 - parameter)
    elif loss == HUBER:
        gradient = minimum(maximum(score - y, -parameter), parameter)
        value = gradient * (score - y - 0.5 * gradient)
    else:
        above, below = (1.0, 1.0) if loss == ABSOLUTE_ERROR else (parameter, 1 - parameter)
        gradient = where(residual > 0.0, -above * curvature, where(residual < 0.0, below * curvature, 0.0))
        value = gradient * (score - y)
    store(out, (0, 0, 0), gradient)
    store(out, (1, 0, 0), curvature)
    return value


def least_tweedie_loss(y: np.ndarray, power: float) -> np.ndarray:
    """Each row's loss if predicted exactly. The loss less this is half the deviance."""
    if power == 1:
        return y - y * np.log(np.where(y > 0, y, 1.0))
    return np.log(y) + 1 if power == 2 else y ** (2 - power) / ((2 - power) * (power - 1))


def weighted_quantile(values: np.ndarray, weight: np.ndarray | None, share: float) -> float:
    """The constant with the least quantile loss, or the middle of the stretch that has it."""
    if weight is None:
        place = share * len(values)
        below = max(math.ceil(place) - 1, 0)
        ordered = np.partition(values, below)
        is_tied = place == below + 1 < len(values)
        return float(ordered[below] + ordered[below + 1 :].min()) / 2 if is_tied else float(ordered[below])
    order = np.argsort(values, kind="stable")
    amounts = np.cumsum(weight[order])
    low, high = (np.searchsorted(amounts[:-1], share * amounts[-1], side) for side in _SIDES)
    return float(values[order[low]] + values[order[high]]) / 2


@kernel
def to_probabilities(loss: int, raw: np.ndarray, scratch: np.ndarray, out: np.ndarray) -> None:
    """Apply a log loss's link. scratch: (n_classes, LANES). out: (n_rows, n_classes)."""
    for row in range(0, len(out), LANES):
        if loss == BINARY_LOG:
            no, yes = _two_probabilities(load(raw, (0, row), LANES))
            store(scratch, (0, 0), no)
            store(scratch, (1, 0), yes)
        else:
            _softmax(raw, row, scratch)
        for label in range(len(scratch)):
            for lane in range(min(LANES, len(out) - row)):
                out[row + lane, label] = scratch[label, lane]
