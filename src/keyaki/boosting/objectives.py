"""What boosting needs to know of a loss: where to start, how to differentiate it, and how to value a leaf.

Squared error and the log losses are differentiated inside the kernel that runs the rounds. The others are
differentiated between its calls, so that they are compiled only when used.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logsumexp, softmax

from keyaki import losses
from keyaki._native.memory import aligned_zeros, round_up
from keyaki._native.team import for_each, thread_count
from keyaki._shards import combined, every_so_often
from keyaki.boosting.gradients import VALIDATION, Problem, State, differentiate_blocks, new_state
from keyaki.table.grid import BLOCK
from keyaki.table.target import Target
from keyaki.trees.units import CURVATURE, GRADIENT

# Newton's step is unbounded where a rare class has almost no curvature, and would overshoot further
# each round. Under a logarithmic link, no tree moves a score by more than this.
_LONGEST_LOG_STEP = 2.0
_BLOCKS_PER_THREAD = 256
_SMALLEST_MEAN = 1e-30

Refresh = Callable[[], np.ndarray]  # updates the derivatives; returns the mean training and validation losses


class Layout(NamedTuple):
    """Where a booster's rows lie."""

    problem: Problem
    state: State
    tables: list[slice]
    groups: list[np.ndarray | None]  # for each table
    n_threads: int

    def amounts(self) -> np.ndarray:
        """The weight of the training rows and of the validation rows. NaN for none, whose mean loss is then NaN."""
        weight, masks = self.problem.weight, (self.state.roles > VALIDATION, self.state.roles == VALIDATION)
        amounts = combined(np.array([weight[mask].sum() if len(weight) else np.count_nonzero(mask) for mask in masks]))
        return np.where(amounts > 0, amounts, np.nan)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Over the training rows and over the validation rows, weighted. Padding does not affect their rounding."""
        values = values * self.problem.weight if len(self.problem.weight) else values
        return np.array([values[self.state.roles > VALIDATION].sum(), values[self.state.roles == VALIDATION].sum()])


@dataclass(frozen=True)
class Objective:
    """One of `keyaki.losses`. Targets, scores and the parameter are all in units of `unit`."""

    code: int
    n_outputs: int = 1
    parameter: float | None = None
    unit: float = 1.0

    is_pointwise = True  # each row's loss has a known value, which depends on no other row

    @property
    def link(self) -> str:
        links = {losses.BINARY_LOG: "logit", losses.MULTICLASS_LOG: "softmax", losses.TWEEDIE: "log"}
        return links.get(self.code, "identity")

    @property
    def is_fused(self) -> bool:
        return self.is_pointwise and self.parameter is None

    @property
    def revalues_leaves(self) -> bool:
        """Whether the loss lacks the curvature that Newton's step needs."""
        return self.code in (losses.ABSOLUTE_ERROR, losses.QUANTILE, losses.HUBER)

    @property
    def loss_unit(self) -> float:
        return self.unit * self.unit

    @property
    def longest_step(self) -> float:
        return np.inf if self.link == "identity" else _LONGEST_LOG_STEP

    def best_step(self, residuals: np.ndarray, weight: np.ndarray | None) -> float:
        """For a loss that `revalues_leaves`. Huber's is one step from the median (Friedman, 2001)."""
        parameter = self.parameter or 0.0
        center = losses.weighted_quantile(residuals, weight, parameter if self.code == losses.QUANTILE else 0.5)
        if self.code != losses.HUBER:
            return center
        pulls = np.minimum(np.maximum(residuals - center, -parameter), parameter)
        return center + (pulls.sum() / len(pulls) if weight is None else (pulls * weight).sum() / weight.sum())

    def baseline(self, target: Target, offset: np.ndarray | None) -> np.ndarray:
        """The best constant to add to `offset`, (n_outputs, n_rows). No weight is zero."""
        values, weight, n_classes = target
        if self.code == losses.TWEEDIE:
            power, shift = self.parameter or 1.0, np.zeros(len(values)) if offset is None else offset[0]
            tilt = np.exp((2 - power) * (shift - shift.max())) * (1.0 if weight is None else weight)
            mean = np.average(values * np.exp(shift.mean() - shift), weights=tilt)
            return np.array([math.log(max(mean, _SMALLEST_MEAN)) - shift.mean()])
        if not n_classes:
            residuals = values if offset is None else values - offset[0]
            if self.revalues_leaves:
                return np.array([self.best_step(residuals, weight)])
            return losses.best_constant(self.code, residuals, weight, 0)
        constant = losses.best_constant(self.code, values, weight, n_classes)
        return constant if offset is None else _match_class_shares(constant, offset, weight)

    def predict(self, raw: np.ndarray) -> np.ndarray:
        """What `predict`, or for classes `predict_proba`, makes of scores (n_outputs, n_rows)."""
        if self.link in ("logit", "softmax"):
            return softmax(raw.T, axis=1) if len(raw) > 1 else expit(np.column_stack([-raw[0], raw[0]]))
        return np.exp(raw[0]) if self.link == "log" else raw[0] * self.unit

    def typical_curvature(self, values: np.ndarray) -> float:
        if self.code != losses.TWEEDIE:
            return 1.0
        return float(max(values.mean(), _SMALLEST_MEAN) ** (2 - (self.parameter or 1.0)))

    def gradient_sizes(self, target: Target, rows: Any) -> np.ndarray | None:
        """Roughly the first gradient of each of `rows`, if they can differ greatly."""
        if self.code not in (losses.SQUARED_ERROR, losses.TWEEDIE):
            return None
        return _distances(target.values[rows])

    def start(self, layout: Layout) -> Refresh:
        problem, state, amounts = layout.problem, layout.state, layout.amounts()
        n_threads = thread_count(layout.n_threads, len(state.block_losses) * self.n_outputs / _BLOCKS_PER_THREAD)
        cuts = np.linspace(0, len(state.block_losses), n_threads + 1).astype(int).tolist()
        scratch = [aligned_zeros((2, self.n_outputs, losses.LANES), np.float64) for _ in range(n_threads)]
        least: Any = 0.0
        if self.code == losses.TWEEDIE:
            with np.errstate(divide="ignore", invalid="ignore"):  # in the padding
                least = layout.sums(losses.least_tweedie_loss(problem.target, self.parameter or 1.0))

        def differentiate(part: int) -> None:
            differentiate_blocks(problem, self.parameter, cuts[part], cuts[part + 1], scratch[part], state)

        def refresh() -> np.ndarray:
            for_each(range(n_threads), differentiate, n_threads)
            return (state.block_losses.cumsum(axis=0)[-1] - least) / amounts

        return refresh

    def start_apart(self, target: Target, roles: np.ndarray) -> tuple[State, Refresh]:
        """As `start`, for rows outside any booster. Fill in the state's scores before each refresh."""
        n_rows = round_up(len(roles), BLOCK)
        pad = partial(np.pad, pad_width=(0, n_rows - len(roles)))
        weight = np.empty(0) if target.weight is None else pad(target.weight)
        problem = Problem(self.code, pad(target.values.astype(np.float64)), weight, False, float(n_rows), 0)
        state = new_state(pad(roles.astype(np.uint8)), BLOCK, np.zeros(self.n_outputs), False)
        return state, self.start(Layout(problem, state, [slice(0, len(roles))], [None], 1))


def _distances(values: np.ndarray) -> np.ndarray:
    return np.abs(values - np.median(every_so_often(values, 1000)))


def _match_class_shares(constant: np.ndarray, offset: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """Iterative scaling: move each class's score until its mean probability is what `constant` alone gives."""
    is_binary = len(constant) == 1
    scores = np.vstack([np.zeros_like(offset), offset]) if is_binary else offset
    goal = np.append(0.0, constant) if is_binary else constant
    goal, shift = goal - logsumexp(goal), np.zeros(len(scores))
    for _ in range(100):
        shares = np.average(softmax(scores + shift[:, None], axis=0), axis=1, weights=weight)
        shift += (step := goal - np.log(np.maximum(shares, _SMALLEST_MEAN)))
        if np.abs(step).max() < 1e-6:
            break
    return np.diff(shift) if is_binary else shift


@dataclass(frozen=True)
class OwnLoss(Objective):
    """The user's function. Its value is unknown, so the change from the start is integrated from the gradients."""

    function: Any = None

    is_pointwise = False

    def baseline(self, target: Target, offset: np.ndarray | None) -> np.ndarray:
        return np.zeros(self.n_outputs)

    def gradient_sizes(self, target: Target, rows: Any) -> np.ndarray | None:
        gradient = self._call(target.values, np.zeros((self.n_outputs, len(target.values))))[GRADIENT]
        return np.abs(gradient).max(axis=0)[rows].astype(np.float64)

    def _call(self, values: np.ndarray, raw: np.ndarray) -> np.ndarray:
        """(2, n_outputs, n_rows) float32."""
        scores = raw[0].copy() if len(raw) == 1 else raw.T.copy()
        result = self.function(values.astype(np.float64 if self.link == "identity" else np.intp), scores)
        out = np.empty((2, *scores.shape), np.float32)
        try:
            gradient, curvature = result
            if np.shape(gradient) != scores.shape:
                raise ValueError(f"the gradients have shape {np.shape(gradient)}")
            with np.errstate(over="ignore"):
                out[GRADIENT], out[CURVATURE] = gradient, curvature
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"loss must return gradients and curvatures, each of shape {scores.shape}: {error}."
            ) from None
        if not np.isfinite(out).all() or out[CURVATURE].min() < 0 or not out[CURVATURE].any():
            raise ValueError(
                "loss must return finite gradients, and curvatures that are positive. Use 1 if it has none."
            )
        return out.reshape(2, len(values), -1).transpose(0, 2, 1)

    def start(self, layout: Layout) -> Refresh:
        state, amounts, change = layout.state, layout.amounts(), np.zeros(2)
        last_raw, last_gradient = state.raw.copy(), np.zeros_like(state.derivatives[GRADIENT])
        is_training = state.roles > VALIDATION

        def refresh() -> np.ndarray:
            for rows in layout.tables:
                state.derivatives[:, :, rows] = self._call(layout.problem.target[rows], state.raw[:, rows])
            gradient = state.derivatives[GRADIENT]
            change[:] += layout.sums(np.einsum("ij,ij->j", gradient + last_gradient, state.raw - last_raw)) / 2
            last_raw[:], last_gradient[:] = state.raw, gradient
            state.derivatives[:] *= is_training
            return change / amounts

        return refresh


def classification_objective(loss: Any, n_classes: int) -> Objective:
    code, n_outputs = losses.log_loss_for(n_classes), 1 if n_classes == 2 else n_classes
    return OwnLoss(code, n_outputs, function=loss) if callable(loss) else Objective(code, n_outputs)


def regression_objective(loss: Any, target: Target, quantile: float, delta: float | None, power: float) -> Objective:
    if callable(loss):
        return OwnLoss(losses.SQUARED_ERROR, function=loss)
    if loss in ("poisson", "gamma", "tweedie"):
        return Objective(losses.TWEEDIE, parameter=float({"poisson": 1, "gamma": 2, "tweedie": power}[loss]))
    if loss in ("absolute_error", "quantile"):
        return Objective(losses.QUANTILE if loss == "quantile" else losses.ABSOLUTE_ERROR, parameter=float(quantile))
    # These gradients grow with the target, and must fit float32.
    distances = _distances(target.values if target.weight is None else target.values[target.weight > 0])
    unit = math.ldexp(1.0, math.frexp(combined(distances.max(initial=0), max))[1])
    if loss == "squared_error":
        return Objective(losses.SQUARED_ERROR, unit=unit)
    spread = np.median(distances[distances > 0]) if distances.any() else 1.0
    return Objective(losses.HUBER, parameter=float(delta or spread) / unit, unit=unit)
