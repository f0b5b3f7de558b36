"""Predicting 512 rows at once, with a bit for each row and no branches.

Columns are binned by the thresholds that the model uses, and each distinct test of a column becomes a bitmap
of the rows that go right. Number a tree's leaves from left to right, and let past[i] be the bitmap of the rows
that end in leaf i or later. A split whose two sides hold the leaves low..middle-1 and middle..high-1 then gives

    past[middle] = past[low] where its test goes right, else past[high]

which is one instruction. A row's leaf is the number of these bitmaps that it is in. One bit of a Gray code
changes from each number to the next, so XORing each bitmap into that bit spells the leaf's Gray code.
"""

from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined, kernel
from keyaki._native.memory import aligned_zeros, prefetch
from keyaki._native.scalar import count_bits
from keyaki._native.vector import from_bits, full, load, store, to_bits, where
from keyaki.table.grid import Grid

ROWS = 512
BUNDLE = 8  # trees whose leaf values are added in one pass
_WORDS = ROWS // 64
_MOST_CACHED_VALUES = 2**16

# The rows whose bin, less `shift` and wrapping round, is above `last_left`. Bitmap i is that of test i.
TEST = np.dtype([("column", np.uint32), ("shift", np.uint8), ("last_left", np.uint8)], align=True)
STEP = np.dtype([("bitmap", np.uint32), ("low", np.uint16), ("middle", np.uint16), ("high", np.uint16)], align=True)


class Sieve(NamedTuple):
    """An ensemble as a program. Trees are dealt into bundles by output, with empty ones to make up the number."""

    grid: Grid
    baseline: np.ndarray
    tests: np.ndarray  # TEST
    set_starts: np.ndarray  # (n_sets + 1,) int64, into `set_tests`. The sets' bitmaps follow those of the tests.
    set_tests: np.ndarray  # uint32: "is not this level", for each level of the set
    set_flips: np.ndarray  # (n_sets,) int64: -1 if those levels go right, 0 if they go left
    tree_starts: np.ndarray  # (n_bundles * BUNDLE + 1,) int64, into `steps`
    steps: np.ndarray  # STEP, parents first
    bundle_outputs: np.ndarray  # (n_bundles,) int64
    values: np.ndarray  # (n_bundles, outputs of one tree, BUNDLE, codes) float64, by the leaf's Gray code


class SieveScratch(NamedTuple):
    bitmaps: np.ndarray  # (n_tests + n_sets, 8) int64
    past: np.ndarray  # (264, 8) int64
    code_bits: np.ndarray  # (8, 8) int64: a bitmap for each bit of the code
    codes: np.ndarray  # (BUNDLE * ROWS,) uint8


def new_sieve_scratch(sieve: Sieve) -> SieveScratch:
    sizes = len(sieve.tests) + len(sieve.set_flips), 264, 8
    bitmaps, past, code_bits = np.split(aligned_zeros((sum(sizes), _WORDS), np.int64), np.cumsum(sizes[:2]))
    return SieveScratch(bitmaps, past, code_bits, aligned_zeros(BUNDLE * ROWS, np.uint8))


@inlined
def _make_bitmaps(sieve: Sieve, bins: np.ndarray, out: np.ndarray) -> None:
    for number, test in enumerate(sieve.tests):
        column, shift, last_left = test.column, test.shift, test.last_left
        for word in range(_WORDS):
            out[number, word] = to_bits(load(bins, (column, 64 * word), 64) - shift > last_left)
    for number, flip in enumerate(sieve.set_flips):
        in_none = full(_WORDS, -1, np.int64)
        for test in sieve.set_tests[sieve.set_starts[number] : sieve.set_starts[number + 1]]:
            in_none &= load(out, (test, 0), _WORDS)
        store(out, (len(sieve.tests) + number, 0), in_none ^ flip)


@inlined
def _find_leaves(steps: np.ndarray, scratch: SieveScratch, first_code: int) -> None:
    """Put the Gray code of each row's leaf in `scratch.codes`, from `first_code` on."""
    past, n_leaves = scratch.past, len(steps) + 1
    store(past, (0, 0), full(_WORDS, -1, np.int64))
    nobody = full(_WORDS, 0, np.int64)
    for leaf in range(8):
        store(past, (n_leaves + leaf, 0), nobody)
        store(scratch.code_bits, (leaf, 0), nobody)
    for step in steps:
        low, high = load(past, (step.low, 0), _WORDS), load(past, (step.high, 0), _WORDS)
        store(past, (step.middle, 0), high | (low & load(scratch.bitmaps, (step.bitmap, 0), _WORDS)))
    ones = twos = fours = nobody
    for leaf in range(0, n_leaves, 8):  # by eights, for the end of a loop is a branch that cannot be foreseen
        for odd in range(1, 8, 2):
            ones ^= load(past, (leaf + odd, 0), _WORDS)
        twos ^= load(past, (leaf + 2, 0), _WORDS) ^ load(past, (leaf + 6, 0), _WORDS)
        fours ^= load(past, (leaf + 4, 0), _WORDS)
        bit = count_bits(~leaf & (leaf - 1) & 255) & 7  # its lowest that is set; leaf 0 goes to bit 0, replaced below
        store(scratch.code_bits, (bit, 0), load(scratch.code_bits, (bit, 0), _WORDS) ^ load(past, (leaf, 0), _WORDS))
    store(scratch.code_bits, (0, 0), ones)
    store(scratch.code_bits, (1, 0), twos)
    store(scratch.code_bits, (2, 0), fours)
    for word in range(_WORDS):
        codes = full(64, 0, np.uint8)
        for place in range(8):
            if place < 6 or n_leaves > 64:
                codes = where(from_bits(scratch.code_bits[place, word]), codes + (1 << place), codes)
        store(scratch.codes, first_code + 64 * word, codes)


@kernel
def sift(sieve: Sieve, blocks: np.ndarray, scratch: SieveScratch, raw: np.ndarray) -> None:
    """Write the raw scores of `blocks`, (n_blocks, n_columns, ROWS) bins, to `raw`, (n_outputs, n_rows)."""
    for output, score in enumerate(sieve.baseline):
        raw[output, :] = score
    is_large = sieve.values.size > _MOST_CACHED_VALUES
    for block in range(len(blocks)):
        _make_bitmaps(sieve, blocks[block], scratch.bitmaps)
        for bundle, output in enumerate(sieve.bundle_outputs):
            starts = sieve.tree_starts[bundle * BUNDLE :]
            for tree in range(BUNDLE):
                for code in range(0, sieve.values.shape[3] if is_large else 0, 8):
                    prefetch(sieve.values, (bundle, 0, tree, code))
                _find_leaves(sieve.steps[starts[tree] : starts[tree + 1]], scratch, tree * ROWS)
            for part in range(sieve.values.shape[1]):
                values, scores = sieve.values[bundle, part], raw[output + part, block * ROWS : (block + 1) * ROWS]
                for row in range(len(scores)):
                    score = scores[row]
                    for tree in range(BUNDLE):
                        score += values[tree, scratch.codes[tree * ROWS + row]]
                    scores[row] = score
