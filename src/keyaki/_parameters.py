"""Checks of estimators' parameters."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np


class Allowed(NamedTuple):
    """The values that a parameter may take."""

    kind: type  # int, float or bool
    least: float = -math.inf
    most: float = math.inf
    but_not: float | None = None
    or_none: bool = False

    def admits(self, value: Any) -> bool:
        if value is None or self.kind is bool or isinstance(value, bool | np.bool_):
            return self.or_none if value is None else self.kind is bool and isinstance(value, bool | np.bool_)
        is_number = isinstance(value, Integral) or (
            self.kind is float and isinstance(value, Real) and math.isfinite(value)
        )
        return is_number and self.least <= value <= self.most and value != self.but_not

    def __str__(self) -> str:
        conditions = []
        if self.least > -math.inf:
            conditions.append(f"{'above' if self.but_not == self.least else 'at least'} {self.least}")
        if self.most < math.inf:
            conditions.append(f"at most {self.most}")
        if self.but_not not in (None, self.least):
            conditions.append(f"not {self.but_not}")
        text = {bool: "True or False", int: "a whole number", float: "a number"}[self.kind]
        return text + (f" that is {' and '.join(conditions)}" if conditions else "") + (", or None" * self.or_none)


class OneOf(NamedTuple):
    values: tuple[Any, ...]

    def admits(self, value: Any) -> bool:
        return isinstance(value, str | Real) and value in self.values

    def __str__(self) -> str:
        return " or ".join(map(repr, self.values))


class Either(NamedTuple):
    rules: tuple[Allowed | OneOf, ...]

    def admits(self, value: Any) -> bool:
        return any(rule.admits(value) for rule in self.rules)

    def __str__(self) -> str:
        return ", or ".join(map(str, self.rules))


N_JOBS = Allowed(int, but_not=0, or_none=True)
SHARE = Allowed(float, 0, 1, but_not=0)


def check_parameters(estimator: Any, rules: dict[str, Any]) -> None:
    for name, allowed in rules.items():
        if not allowed.admits(value := getattr(estimator, name)):
            raise ValueError(f"{name} must be {allowed}, but is {value!r}.")


def draw_seed(random_state: Any) -> int:
    """An integer for the kernels from a `random_state`. None draws from NumPy's global state, as in scikit-learn."""
    if Allowed(int, 0, 2**32 - 1).admits(random_state):
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**31 - 1))
    raise ValueError(
        f"random_state must be a whole number from 0 to {2**32 - 1}, a NumPy generator or None, "
        f"but is {random_state!r}."
    )


def share_of(amount: float, total: int, rounding: Callable[[float], int]) -> int:
    """A whole number stands for itself, and a float for that share of `total`, but at least 1."""
    return int(amount) if isinstance(amount, Integral) else max(1, rounding(amount * total))
