"""Weighing several boosters, and merging them into one ensemble."""

from collections.abc import Sequence

import numpy as np

from keyaki.boosting.gradients import DRAWN
from keyaki.boosting.objectives import Objective
from keyaki.boosting.stopping import Finding
from keyaki.table.target import Target
from keyaki.trees.ensemble import Ensemble, join
from keyaki.trees.units import CURVATURE, GRADIENT

_PULL = 40.0  # towards equal weights, worth this many validation rows
_LEAST_WEIGHT = 0.1  # a booster with less does not repay its time
_N_STEPS, _N_SWEEPS = 4, 200
_TOLERANCE = 0.02


def blend_weights(objective: Objective, targets: Sequence[Target], findings: Sequence[Finding]) -> np.ndarray:
    """Weights that sum to 1, under which the boosters' moves from their start fit the validation rows best."""
    losses = np.array([finding.loss for finding in findings])
    if not objective.is_pointwise or objective.revalues_leaves:  # no curvature to go by
        is_kept = losses <= losses.min() + _TOLERANCE * abs(losses.min())
        return is_kept / is_kept.sum()
    values, row_weights, _ = zip(*targets, strict=True)
    target = Target(np.concatenate(values), None if row_weights[0] is None else np.concatenate(row_weights))
    moves = np.array([finding.scores - finding.start for finding in findings])
    weights = _fit_weights(objective, target, findings[0].start, moves)
    is_kept = weights >= min(_LEAST_WEIGHT, weights.max())
    if not is_kept.all():
        weights[is_kept] = _fit_weights(objective, target, findings[0].start, moves[is_kept])
    return weights * is_kept / weights[is_kept].sum()


def _fit_weights(objective: Objective, target: Target, start: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Newton's method on the weights. moves: (n_boosters, n_outputs, n_rows)."""
    n_boosters, _, n_rows = moves.shape
    state, refresh = objective.start_apart(target, np.full(n_rows, DRAWN))
    shares = np.full(n_rows, 1 / n_rows) if target.weight is None else target.weight / target.weight.sum()
    equal = np.full(n_boosters, 1 / n_boosters)
    weights = equal.copy()
    for _ in range(_N_STEPS):
        state.raw[:, :n_rows] = start + np.einsum("b,bor->or", weights, moves)
        loss, derivatives = refresh()[0], state.derivatives[:, :, :n_rows] * shares
        pull = _PULL * loss / n_rows + 1e-300
        slope = np.einsum("bor,or->b", moves, derivatives[GRADIENT]) + pull * (weights - equal)
        bend = np.einsum("aor,bor->ab", moves * derivatives[CURVATURE], moves) + pull * np.eye(n_boosters)
        weights = np.array(_descend(weights.tolist(), slope.tolist(), bend.tolist()))
    return weights / weights.sum() if weights.any() else equal


def _descend(weights: list[float], slope: list[float], bend: list[list[float]]) -> list[float]:
    """Coordinate descent on a quadratic, with no weight below zero. So few numbers are quicker as lists."""
    for _ in range(_N_SWEEPS):
        for i, row in enumerate(bend):
            step = max(-slope[i] / row[i], -weights[i])
            weights[i] += step
            slope = [each + step * change for each, change in zip(slope, row, strict=True)]
    return weights


def interleave(n_rounds: Sequence[int]) -> np.ndarray:
    """Whose turn each round is, so that all the boosters advance at an even pace and end together."""
    progress = np.concatenate([(np.arange(n) + 0.5) / n for n in n_rounds])
    return np.repeat(np.arange(len(n_rounds)), n_rounds)[np.argsort(progress, kind="stable")]


def merge(ensembles: Sequence[Ensemble], weights: Sequence[float], turns: np.ndarray) -> Ensemble:
    """The weighted sum of boosters that share a baseline, with their rounds in the order of `turns`."""
    if len(ensembles) == 1 and weights[0] == 1:
        return ensembles[0]
    whole = join([each._replace(leaf_values=each.leaf_values * w) for each, w in zip(ensembles, weights, strict=True)])
    n_outputs, rounds = len(whole.baseline), np.argsort(np.argsort(turns, kind="stable"))
    trees = (rounds[:, None] * n_outputs + np.arange(n_outputs)).ravel()
    n_splits, firsts = np.diff(whole.tree_starts)[trees], whole.tree_starts[trees]
    splits, leaves = _runs(firsts, n_splits), _runs(firsts + trees, n_splits + 1)
    return whole._replace(
        tree_starts=np.append(0, np.cumsum(n_splits)),
        splits=whole.splits.take(splits),
        leaf_values=whole.leaf_values[leaves],
        leaf_weights=whole.leaf_weights[leaves],
    )


def _runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Ranges, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - np.cumsum(lengths) + lengths, lengths)
