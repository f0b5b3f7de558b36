"""Kernel functions, a tile at a time.

    linear  x·z        poly  (gamma x·z + coef0)^degree        sigmoid  tanh(gamma x·z + coef0)
    rbf     exp(-gamma |x - z|²)

Each is a function of an entry of the tile plus a shift that belongs to the row.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner, kernel
from keyaki._native.lanes import multiply_add
from keyaki._native.maths import exp
from keyaki._native.memory import item_size, round_up
from keyaki._native.vector import Vector, astype, full, load, maximum, minimum, store, view
from keyaki._parameters import Allowed
from keyaki.pairwise.rows import Rows, central_point
from keyaki.pairwise.tile import (
    HEIGHT,
    WIDTH,
    Frame,
    Points,
    cycles_per_pair,
    fill_tile,
    frame_points,
    frame_rows,
    measure,
    new_tile,
)

KERNELS = ("linear", "poly", "rbf", "sigmoid")
LINEAR, POLY, RBF, SIGMOID = range(4)
DEGREE = Allowed(int, 0, 100)

_POWER_OF_TWO_SERIES = tuple(math.log(2) ** power / math.factorial(power) for power in range(7, -1, -1))
_LOG2_E = math.log2(math.e)
_ROUNDER = 1.5 * 2**23 + 127  # added to a float32, it leaves the nearest integer, as an exponent, in the low bits
_LARGEST_EXPONENT = 50.0  # exp(-50) is nothing, yet its products stay clear of the slow subnormal numbers


class Kernel(NamedTuple):
    kind: int
    gamma: float
    coef0: float
    degree: int


class Sources(NamedTuple):
    """The rows of a kernel matrix, whose columns are `Points`. Both fields are padded to a multiple of `HEIGHT`."""

    rows: Rows
    shifts: np.ndarray


class Supply(NamedTuple):
    """All that `fill_row` needs."""

    kernel: Kernel
    sources: Sources
    points: Points
    tile: np.ndarray


class Space:
    """Some rows, ready to be either side of a kernel matrix. Both sides must have the same `centre`."""

    def __init__(self, rows: Rows, kernel: Kernel, centre: np.ndarray) -> None:
        self.rows, self.kernel, self.centre = rows, kernel, centre
        self._factor = math.sqrt((1, kernel.gamma, 2 * kernel.gamma, 2 * kernel.gamma)[kernel.kind])
        with np.errstate(over="ignore"):
            self.sizes = measure(rows, centre)[0] * self._factor**2

    def sources(self, chosen: np.ndarray, dtype: type) -> Sources:
        rows = frame_rows(self.rows, chosen, Frame(self.centre, self._factor, dtype))
        shifts: np.ndarray = np.zeros(rows.n_rows, dtype)
        kind, coef0 = self.kernel.kind, self.kernel.coef0
        shifts[: len(chosen)] = self.sizes[chosen] / -2 if kind == RBF else (0, coef0, 0, 2 * coef0)[kind]
        return Sources(rows, shifts)

    def points(self, chosen: np.ndarray, dtype: type) -> Points:
        offsets = self.sizes[chosen] / -2 if self.kernel.kind == RBF else np.zeros(len(chosen))
        return frame_points(self.rows, chosen, Frame(self.centre, self._factor, dtype), offsets)

    def diagonal(self, chosen: np.ndarray) -> np.ndarray:
        """The kernel of each row with itself."""
        (kind, _, coef0, degree), sizes = self.kernel, self.sizes[chosen]
        if kind == RBF:
            return np.ones(len(sizes))
        return sizes if kind == LINEAR else (sizes + coef0) ** degree if kind == POLY else np.tanh(sizes / 2 + coef0)

    @cached_property
    def error_scales(self) -> np.ndarray:
        """For each row, about how many rounding units are lost in its kernel values."""
        kind, sizes = self.kernel.kind, self.sizes
        if kind == RBF or not len(sizes):
            return 1 + sizes
        with np.errstate(over="ignore"):
            if kind == SIGMOID:
                return 1 + np.sqrt(sizes * sizes.mean()) + abs(self.kernel.coef0)
            degree = self.kernel.degree if kind == POLY else 1
            peaks = (sizes + abs(self.kernel.coef0) * (kind == POLY)) ** degree
            return degree * np.sqrt(peaks) * np.sqrt(peaks.mean())

    @cached_property
    def fits_single(self) -> bool:
        """Whether float32 is worth trying. A linear kernel has too little work to gain from it."""
        return self.kernel.kind != LINEAR and bool((self.error_scales < 1e5).all())

    @cached_property
    def cycles_per_value(self) -> float:
        return cycles_per_pair(self.rows) + 0.3


def rounding_error(coefficients: np.ndarray, error_scales: np.ndarray, dtype: type) -> np.ndarray:
    """A generous estimate of the error in a sum of kernel values of this type, along the last axis."""
    with np.errstate(over="ignore"):
        return float(np.finfo(dtype).epsneg) * np.sqrt(np.square(coefficients * error_scales).sum(axis=-1))


def choose_centre(kind: int, rows: Rows) -> np.ndarray:
    """Centring saves digits. It leaves the RBF kernel as it is, and moves only the intercept of a linear one."""
    return central_point(rows) if kind in (LINEAR, RBF) else np.zeros(rows.dense.shape[1])


@inlined
def _exp_single(x: Vector) -> Vector:
    """`np.exp` on float32, for |x| up to 87."""
    rounded = multiply_add(x, _LOG2_E, _ROUNDER)
    rest = multiply_add(x, _LOG2_E, _ROUNDER - rounded)
    value = multiply_add(rest, _POWER_OF_TWO_SERIES[0], _POWER_OF_TWO_SERIES[1])
    for i in range(2, len(_POWER_OF_TWO_SERIES)):
        value = multiply_add(value, rest, _POWER_OF_TWO_SERIES[i])
    return value * view(view(rounded, np.int32) << 23, np.float32)


@inlined
def _exponentiate(entries: np.ndarray, shift: float, ceiling: float) -> None:
    for place in range(0, len(entries), WIDTH):
        x = minimum(maximum(load(entries, place, WIDTH) + shift, -_LARGEST_EXPONENT), ceiling)
        if item_size(entries) == 4:
            store(entries, place, _exp_single(astype(x, np.float32)))
        else:
            store(entries, place, exp(astype(x, np.float64)))


@inner
def _apply(kernel: Kernel, shift: float, entries: np.ndarray) -> None:
    """Turn one row of a tile into kernel values, in place."""
    if kernel.kind == POLY:
        for place in range(0, len(entries), WIDTH):
            base, value = load(entries, place, WIDTH) + shift, full(WIDTH, 1.0, entries.dtype)
            for _ in range(kernel.degree):
                value *= base
            store(entries, place, value)
    elif kernel.kind != LINEAR:
        _exponentiate(entries, shift, 0.0 if kernel.kind == RBF else _LARGEST_EXPONENT)
    if kernel.kind == SIGMOID:
        for place in range(0, len(entries), WIDTH):
            store(entries, place, 1.0 - 2.0 / (load(entries, place, WIDTH) + 1.0))


@inner
def _fill_values(
    kernel: Kernel, sources: Sources, first: int, points: Points, start: int, stop: int, out: np.ndarray
) -> None:
    fill_tile(sources.rows, first, points, start, stop, False, out)
    for i in range(HEIGHT):
        _apply(kernel, sources.shifts[first + i], out[i, : stop - start])


@inner
def fill_row(supply: Supply, row: int, out: np.ndarray) -> None:
    """out = K(one source, the points). The rest of its tile is wasted, which costs little on a narrow table."""
    kernel, sources, points, tile = supply
    for start in range(0, len(out), tile.shape[1]):
        stop = min(start + tile.shape[1], len(out))
        fill_tile(sources.rows, row - row % HEIGHT, points, start, stop, False, tile)
        for place in range(start, stop, WIDTH):
            store(out, place, load(tile, (row % HEIGHT, place - start), WIDTH))
    _apply(kernel, sources.shifts[row], out)


@kernel
def _fill_rows(
    kernel: Kernel,
    sources: Sources,
    slots: np.ndarray,
    points: Points,
    block: tuple[int, int],
    tile: np.ndarray,
    out: np.ndarray,
) -> None:
    for start in range(block[0], block[1], tile.shape[1]):
        stop = min(start + tile.shape[1], block[1])
        for first in range(0, len(slots), HEIGHT):
            _fill_values(kernel, sources, first, points, start, stop, tile)
            for i, slot in enumerate(slots[first : first + HEIGHT]):
                for place in range(start, stop, WIDTH):
                    store(out, (slot, place), load(tile, (i, place - start), WIDTH))


def fill_rows(
    kernel: Kernel, sources: Sources, slots: np.ndarray, points: Points, block: slice, out: np.ndarray
) -> None:
    """out[slots, block] = K(sources, points[block]). `out` is padded as the points are."""
    _fill_rows(kernel, sources, slots, points, (block.start, round_up(block.stop, WIDTH)), new_tile(points), out)


@inlined
def _add_combination(six: np.ndarray, unit: float, tile: np.ndarray, out: np.ndarray) -> None:
    """out += unit * six @ tile. Only these few terms are summed in the tile's own precision."""
    if six[0] == six[1] == six[2] == six[3] == six[4] == six[5] == 0:
        return
    for place in range(0, len(out), WIDTH):
        sums = load(tile, (0, place), WIDTH) * six[0]
        for i in range(1, HEIGHT):
            sums = multiply_add(load(tile, (i, place), WIDTH), six[i], sums)
        store(out, place, multiply_add(astype(sums, np.float64), unit, load(out, place, WIDTH)))


@kernel
def _add_sums(
    kernel: Kernel,
    sources: Sources,
    coefficients: np.ndarray,
    unit: float,
    points: Points,
    block: tuple[int, int],
    tile: np.ndarray,
    out: np.ndarray,
) -> None:
    for start in range(block[0], block[1], tile.shape[1]):
        stop = min(start + tile.shape[1], block[1])
        for first in range(0, len(sources.shifts), HEIGHT):
            _fill_values(kernel, sources, first, points, start, stop, tile)
            for output in range(len(out)):
                _add_combination(coefficients[output, first : first + HEIGHT], unit, tile, out[output, start:stop])


def add_sums(
    kernel: Kernel, sources: Sources, coefficients: np.ndarray, points: Points, block: slice, out: np.ndarray
) -> None:
    """out[:, block] += coefficients @ K(sources, points[block]), without ever holding K.

    coefficients: (n_outputs, n_sources). out: (n_outputs, n_points padded) float64. `WIDTH` divides `block.start`.
    """
    unit = 2.0 ** math.frexp(np.abs(coefficients).max(initial=0))[1]  # to bring them within float32's range
    padded = np.zeros((len(coefficients), len(sources.shifts)), sources.shifts.dtype)
    padded[:, : coefficients.shape[1]] = coefficients / unit
    _add_sums(kernel, sources, padded, unit, points, (block.start, round_up(block.stop, WIDTH)), new_tile(points), out)
