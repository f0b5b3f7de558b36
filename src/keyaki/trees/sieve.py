"""Predicting 512 rows at once, with a bit for each row and no branches.

Columns are binned by the thresholds that the model uses, and each distinct test of a column becomes a bitmap
of the rows that go right. Number a tree's leaves from left to right, and let past[i] be the bitmap of the rows
that end in leaf i or later. A split whose two sides hold the leaves low..middle-1 and middle..high-1 then gives

    past[middle] = past[low] where its test goes right, else past[high]

which is one instruction. A row's leaf is the number of these bitmaps that it is in. One bit of a Gray code
changes from each number to the next, so XORing each bitmap into that bit spells the leaf's Gray code.

A bitmap is 64 bytes, and row r has bit r // 64 of byte r % 64. So 512 bytes become eight bitmaps, one for each of
their bits, with no byte leaving its lane. Arrays of bitmaps are flat.
"""

from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner, kernel
from keyaki._native.memory import aligned_zeros, prefetch
from keyaki._native.scalar import count_bits
from keyaki._native.vector import Vector, full, load, store
from keyaki.table.grid import Grid

ROWS = 512
BUNDLE = 8  # trees whose leaf values are added in one pass
_BYTES = ROWS // 8
_MOST_CACHED_VALUES = 2**16

# The rows whose bin is `first_right` or more, and those in bin 0 if `missing` is 255. Bitmap i is that of test i.
TEST = np.dtype([("first_right", np.uint16), ("missing", np.uint8)], align=True)
STEP = np.dtype([("bitmap", np.uint32), ("low", np.uint16), ("middle", np.uint16), ("high", np.uint16)], align=True)


class Sieve(NamedTuple):
    """An ensemble as a program. Trees are dealt into bundles by output, with empty ones to make up the number."""

    grid: Grid
    baseline: np.ndarray
    column_starts: np.ndarray  # (n_columns + 1,) int64, into `tests`
    tests: np.ndarray  # TEST
    set_starts: np.ndarray  # (n_sets + 1,) int64, into `set_tests`. The sets' bitmaps follow those of the tests.
    set_tests: np.ndarray  # uint32: one for each bin at which the set changes sides, to be XORed
    tree_starts: np.ndarray  # (n_bundles * BUNDLE + 1,) int64, into `steps`
    steps: np.ndarray  # STEP, parents first
    bundle_outputs: np.ndarray  # (n_bundles,) int64
    values: np.ndarray  # (n_bundles, outputs of one tree, BUNDLE, codes) float64, by the leaf's Gray code


class SieveScratch(NamedTuple):
    """All uint8."""

    bitmaps: np.ndarray  # one for each test and set
    past: np.ndarray  # 264 bitmaps
    codes: np.ndarray  # BUNDLE * ROWS


def new_sieve_scratch(sieve: Sieve) -> SieveScratch:
    first = (len(sieve.tests) + len(sieve.set_starts)) * _BYTES
    second = first + 264 * _BYTES
    space = aligned_zeros(second + BUNDLE * ROWS, np.uint8)
    return SieveScratch(space[:first], space[first:second], space[second:])


@inlined
def _get(bitmaps: np.ndarray, number: int) -> Vector:
    return load(bitmaps, number * _BYTES, _BYTES)


@inlined
def _put(bitmaps: np.ndarray, number: int, bitmap: Vector) -> None:
    store(bitmaps, number * _BYTES, bitmap)


@inlined
def _swap_bits(bitmaps: np.ndarray, distance: int, mask: int) -> None:
    for low in range(8):
        if not low & distance:
            first, second = _get(bitmaps, low), _get(bitmaps, low + distance)
            difference = (first >> distance ^ second) & mask
            _put(bitmaps, low, first ^ difference << distance)
            _put(bitmaps, low + distance, second ^ difference)


@inner
def _transpose(bitmaps: np.ndarray) -> None:
    """Turn a byte for each row into a bitmap for each bit, or back."""
    _swap_bits(bitmaps, 1, 0b01010101)
    _swap_bits(bitmaps, 2, 0b00110011)
    _swap_bits(bitmaps, 4, 0b00001111)


@inner
def _rank_digit(bits: np.ndarray, out: np.ndarray) -> None:
    """From four bitmaps that spell a hexadecimal digit, make bitmap d of `out` the rows whose digit is at least d."""
    _put(out, 0, full(_BYTES, 255, np.uint8))
    for place in range(4):
        bit = _get(bits, place)
        for lower in range(1 << place):
            _put(out, lower + (1 << place), _get(out, lower) & bit)
            _put(out, lower, _get(out, lower) | bit)
    for digit in range(16, 18):
        _put(out, digit, full(_BYTES, 0, np.uint8))


@inlined
def _make_bitmaps(sieve: Sieve, bins: np.ndarray, scratch: SieveScratch) -> None:
    """Bins are compared a digit at a time, which makes a test as cheap as a split. They are overwritten."""
    high, low, out = scratch.past, scratch.past[18 * _BYTES :], scratch.bitmaps
    for column in range(len(bins)):
        _transpose(bins[column])
        _rank_digit(bins[column], low)
        _rank_digit(bins[column, 4 * _BYTES :], high)
        missing = (_get(high, 1) | _get(low, 1)) ^ 255
        for number in range(sieve.column_starts[column], sieve.column_starts[column + 1]):
            test = sieve.tests[np.uint64(number)]
            digit, last_digit = test.first_right >> 4, test.first_right & 15
            at_least = _get(high, digit + 1) | (_get(high, digit) & _get(low, last_digit))
            _put(out, number, at_least | (missing & test.missing))
    for number in range(len(sieve.set_starts) - 1):
        members = full(_BYTES, 0, np.uint8)
        for test in sieve.set_tests[sieve.set_starts[number] : sieve.set_starts[number + 1]]:
            members ^= _get(out, test)
        _put(out, len(sieve.tests) + number, members)


@inlined
def _find_leaves(steps: np.ndarray, bitmaps: np.ndarray, past: np.ndarray, codes: np.ndarray) -> None:
    """Put the Gray code of each row's leaf in `codes`."""
    n_leaves, nobody = len(steps) + 1, full(_BYTES, 0, np.uint8)
    _put(past, 0, nobody ^ 255)
    for leaf in range(8):
        _put(past, n_leaves + leaf, nobody)
        _put(codes, leaf, nobody)
    for step in steps:
        _put(past, step.middle, _get(past, step.high) | (_get(past, step.low) & _get(bitmaps, step.bitmap)))
    ones = twos = fours = nobody
    for leaf in range(0, n_leaves, 8):  # by eights, for the end of a loop is a branch that cannot be foreseen
        for odd in range(1, 8, 2):
            ones ^= _get(past, leaf + odd)
        twos ^= _get(past, leaf + 2) ^ _get(past, leaf + 6)
        fours ^= _get(past, leaf + 4)
        bit = count_bits(~leaf & (leaf - 1) & 255) & 7  # its lowest that is set; leaf 0 goes to bit 0, replaced below
        _put(codes, bit, _get(codes, bit) ^ _get(past, leaf))
    _put(codes, 0, ones)
    _put(codes, 1, twos)
    _put(codes, 2, fours)
    _transpose(codes)


@inner
def _add_values(values: np.ndarray, codes: np.ndarray, scores: np.ndarray) -> None:
    """values: (BUNDLE, n_codes)."""
    for row in range(len(scores)):
        score = scores[row]
        for tree in range(BUNDLE):
            score += values[tree, codes[tree * ROWS + row]]
        scores[row] = score


@kernel
def sift(sieve: Sieve, blocks: np.ndarray, scratch: SieveScratch, raw: np.ndarray) -> None:
    """Write the raw scores of `blocks`, (n_blocks, n_columns, ROWS) bins, to `raw`, (n_outputs, n_rows)."""
    for output, score in enumerate(sieve.baseline):
        raw[output, :] = score
    is_large = sieve.values.size > _MOST_CACHED_VALUES
    for block in range(len(blocks)):
        _make_bitmaps(sieve, blocks[block], scratch)
        for bundle, output in enumerate(sieve.bundle_outputs):
            starts = sieve.tree_starts[bundle * BUNDLE :]
            for tree in range(BUNDLE):
                for code in range(0, sieve.values.shape[3] if is_large else 0, 8):
                    prefetch(sieve.values, (bundle, 0, tree, code))
                steps = sieve.steps[starts[tree] : starts[tree + 1]]
                _find_leaves(steps, scratch.bitmaps, scratch.past, scratch.codes[tree * ROWS :])
            for part in range(sieve.values.shape[1]):
                scores = raw[output + part, block * ROWS : (block + 1) * ROWS]
                _add_values(sieve.values[bundle, part], scratch.codes, scores)
