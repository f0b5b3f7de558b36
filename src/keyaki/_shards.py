"""Facts about all the rows, when this process may hold only a shard of them.

On a cluster, every shard runs the same `fit` on its own run of rows, and they meet in the functions here. Each must
therefore make the same calls in the same order, from the thread that `fit` began in. On one machine the whole table
is the only shard, and these functions do what plain NumPy would.
"""

import math
import operator
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

import numpy as np

from keyaki._native.draws import draw_for_rows

Value = TypeVar("Value")


class Link(Protocol):
    """One shard's connection to the others."""

    rank: int
    n_shards: int

    def exchange(self, value: Any, combine: Callable[[Any, Any], Any], is_last: bool = False) -> Any:
        """All shards' values, combined in order. If this `is_last`, only the first shard goes on."""

    def remember(self, step: Callable[[], Value]) -> Value:
        """The result of a step, which must be the same for all shards. After a restart, the step is skipped."""


link: ContextVar[Link | None] = ContextVar("link", default=None)


def is_sharded() -> bool:
    return link.get() is not None


def combined(value: Value, combine: Callable[[Any, Any], Any] = operator.add) -> Value:
    """The sum of all shards' values, or whatever `combine` makes of them. It must not be a lambda."""
    own = link.get()
    return value if own is None else own.exchange(value, combine)


def own_turns(n_items: int) -> range:
    """This shard's share of some numbered work."""
    own = link.get()
    return range(n_items) if own is None else range(own.rank, n_items, own.n_shards)


def hand_in(results: dict[int, Value]) -> dict[int, Value]:
    """All shards' results, for the first. The others' fits end here."""
    own = link.get()
    return results if own is None else own.exchange(results, operator.or_, is_last=True)


def place(n_own: int) -> tuple[int, int]:
    """For a list of which this shard has so many items: how many come before them, and how many there are."""
    own, counts = link.get(), combined([n_own])
    return sum(counts[: own.rank if own else 0]), sum(counts)


def seed_for_own_rows(seed: int, first_row: int) -> int:
    """The random stream whose term 0 is term `first_row` of the stream `seed`."""
    return (seed + first_row * 0x9E3779B97F4A7C15 + 2**63) % 2**64 - 2**63


def draw_for_own_rows(seed: int, n_rows: int) -> np.ndarray:
    """This shard's part of `draw_for_rows` for the whole table."""
    return draw_for_rows(seed_for_own_rows(seed, place(n_rows)[0]), n_rows)


def every_so_often(values: np.ndarray, size: int) -> np.ndarray:
    """An evenly spaced sample of all shards' values, of `size` or up to twice that if there are so many."""
    n_before, n_all = place(len(values))
    step = max(1, n_all // size)
    return np.concatenate(combined([values[-n_before % step :: step]]))


def snap(values: np.ndarray) -> np.ndarray:
    """The values, rounded just enough that no sum of them is rounded, and so none depends on its order."""
    largest, n_values = zip(*combined([(max(values.max(initial=0), -values.min(initial=0)), len(values))]), strict=True)
    shift = math.ldexp(1.5, min(math.frexp(max(largest))[1] + sum(n_values).bit_length(), 1022))
    snapped = values + shift
    snapped -= shift
    return snapped


def total(values: np.ndarray) -> float:
    """The sum over all shards, the same however the rows are divided."""
    return float(combined(snap(values).sum()))


def totals(groups: np.ndarray, values: np.ndarray | None, n_groups: int) -> np.ndarray:
    """As `total`, for each group. None counts the rows."""
    return combined(np.bincount(groups, None if values is None else snap(values), n_groups))


def mean(values: np.ndarray, weight: np.ndarray | None = None) -> float:
    """As `total`."""
    return total(values) / combined(len(values)) if weight is None else total(values * weight) / total(weight)


def refuse_on_shards(settings: dict[str, Any]) -> None:
    """`settings` says, for each thing that needs all the rows in one place, whether it is in use."""
    if is_sharded() and (in_use := [name for name, is_used in settings.items() if is_used]):
        raise ValueError(
            f"Training on a Dask cluster cannot use {' or '.join(in_use)}. "
            "Leave that out, or fit on one machine with X.compute()."
        )
