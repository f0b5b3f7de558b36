"""The cuts to try on one feature at one node, and the sums of the rows to the left of each.

Each row has a key, and a cut sends the keys up to its own to the left. To sum the sides, rows are put in
cells, one for each cut, whose running totals are the left sums. A small node compares its rows in pairs instead.
"""

from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner
from keyaki._native.memory import aligned_zeros, round_up
from keyaki._native.scalar import count_bits
from keyaki._native.vector import Vector, full, lane_numbers, load, repeat_last, running_total, store, total, where
from keyaki.cart.node import LANES, MOST_ROWS_TO_PAIR, Node, Planes, Rules, first_lanes, has_class_planes

NO_CUT = 2**31 - 1
_SPREAD = 8


class Cuts(NamedTuple):
    keys: np.ndarray  # (n_cuts,) int32: the highest key that goes left, or NO_CUT
    cells: np.ndarray  # (n_rows,) uint32: the first cut that has each row on its left
    sums: np.ndarray  # (n_planes + 1) × n_cuts float64, flat: the left sums, then the left counts
    gains: np.ndarray  # (n_cuts,) float64
    bitmap: np.ndarray  # (2, a word for 64 keys) int64: the keys in use, and how many come before


def new_cuts(n_rows: int, n_keys: int, n_planes: int, most_cuts: int) -> Cuts:
    length = round_up(max(2 * n_rows + 4 * LANES, MOST_ROWS_TO_PAIR * LANES), LANES)
    n_cuts = min(length, round_up(max(most_cuts + 4 * LANES, MOST_ROWS_TO_PAIR * LANES), LANES))
    return Cuts(
        aligned_zeros(length, np.int32),
        aligned_zeros(length, np.uint32),
        aligned_zeros((n_planes + 1) * n_cuts, np.float64),
        aligned_zeros(n_cuts, np.float64),
        aligned_zeros((2, n_keys // 64 + 1), np.int64),
    )


@inlined
def padded(count: int) -> int:
    return (count + LANES - 1) & -LANES


@inlined
def cut_evenly(keys: np.ndarray, node: Node, low: int, high: int, most_cuts: int, cuts: Cuts) -> int:
    """Cells of equal width over the keys from `low` to `high`. Exact if there are no more keys than `most_cuts`.

    In a large node the first is spread as in `cut_once`, for many columns are mostly at their lowest value.
    """
    shift, lanes = 0, lane_numbers(full(LANES, 0, np.int32))
    while (high - low) >> shift >= most_cuts:
        shift += 1
    n_extra = _SPREAD - 1 if node.n_rows > 2 * LANES * node.n_planes else 0
    n_cuts = padded(((high - low) >> shift) + 1 + n_extra)
    for i in range(0, node.n_rows, LANES):
        cells = (load(keys, i, LANES) - low) >> shift
        store(cuts.cells, i, where(cells == 0, lanes & n_extra, cells + n_extra))
    for i in range(0, n_cuts, LANES):
        n_below = lanes + (i + 1 - n_extra)
        store(cuts.keys, i, where(n_below > 0, (n_below << shift) + (low - 1), NO_CUT))
    return n_cuts


@inner
def cut_at_every_key(keys: np.ndarray, n_rows: int, low: int, high: int, cuts: Cuts) -> int:
    """A cell for each distinct key, numbered without sorting: by counting lower keys, or their bits in a bitmap."""
    n_words = (high - low) // 64 + 1
    if n_rows * n_rows < 32 * n_words + 64 * n_rows:
        n_cells = n_rows
        for i in range(0, n_rows, LANES):
            own, n_lower = load(keys, i, LANES), full(LANES, 0, np.int32)
            for key in keys[:n_rows]:
                n_lower = where(own > key, n_lower + 1, n_lower)
            store(cuts.cells, i, n_lower)
    else:
        bits, n_before, n_cells = cuts.bitmap[0, :n_words], cuts.bitmap[1], 0
        bits[:] = 0
        for key in keys[:n_rows]:
            bits[np.uint64((key - low) >> 6)] |= 1 << ((key - low) & 63)
        for place in range(n_words):
            n_before[place] = n_cells
            n_cells += count_bits(bits[place])
        for i in range(n_rows):
            word, lower_bits = np.uint64((keys[i] - low) >> 6), (1 << ((keys[i] - low) & 63)) - 1
            cuts.cells[i] = n_before[word] + count_bits(bits[word] & lower_bits)
    cuts.keys[: padded(n_cells)] = NO_CUT
    for i in range(n_rows):
        cuts.keys[cuts.cells[i]] = keys[i]
    return padded(n_cells)


@inlined
def cut_once(keys: np.ndarray, n_rows: int, key: int, cuts: Cuts) -> int:
    """Each side is spread over several cells, since additions to one cell would wait for each other."""
    lanes = lane_numbers(full(LANES, 0, np.int32))
    for i in range(0, n_rows, LANES):
        store(cuts.cells, i, where(load(keys, i, LANES) > key, lanes | _SPREAD, lanes & (_SPREAD - 1)))
    store(cuts.keys, 0, where(lanes == _SPREAD - 1, full(LANES, key, np.int32), NO_CUT))
    return LANES


@inlined
def sum_cells(node: Node, planes: Planes, rules: Rules, n_cuts: int, cuts: Cuts) -> None:
    """Set the left sums from the rows' cells."""
    sums, cells, weights = cuts.sums, cuts.cells[: node.n_rows], planes.amounts[0]
    size, by_class = (node.n_planes + (rules.least_rows > 1)) * n_cuts, has_class_planes(rules)
    for i in range(0, size, LANES):
        store(sums, i, full(LANES, 0.0, np.float64))
    if by_class:
        for i in range(len(cells)):
            sums[np.uint64(planes.plane_of_row[i] * n_cuts + cells[i])] += weights[i]
    else:
        deviation_sums = sums[n_cuts:]
        for i in range(len(cells)):
            sums[cells[i]] += weights[i]
            deviation_sums[cells[i]] += planes.amounts[1, i]
    if rules.least_rows > 1:
        counts = sums[node.n_planes * n_cuts :]
        for cell in cells:
            counts[cell] += 1.0
    for first in range(n_cuts * by_class, size, n_cuts):
        carried = full(LANES, 0.0, np.float64)
        for i in range(0, n_cuts, LANES):
            totals = running_total(load(sums, first + i, LANES))
            store(sums, first + i, carried + totals)
            if by_class and first < node.n_planes * n_cuts:
                store(sums, i, load(sums, i, LANES) + (carried + totals))
            carried += repeat_last(totals)


@inlined
def sum_one_cut(keys: np.ndarray, key: int, node: Node, planes: Planes, cuts: Cuts) -> None:
    """Set the left sums of a lone cut with no cells. For the planes of weight and deviation."""
    weights = deviations = counts = zeros = full(LANES, 0.0, np.float64)
    for i in range(0, node.n_rows, LANES):
        is_left = where(first_lanes(node.n_rows - i), load(keys, i, LANES), NO_CUT) <= key
        share = where(is_left, zeros + 1.0, zeros)
        weights += share * load(planes.amounts, (0, i), LANES)
        deviations += share * load(planes.amounts, (1, i), LANES)
        counts += share
    store(cuts.keys, 0, full(LANES, key, np.int32))
    for plane, amounts in enumerate((weights, deviations, counts)):
        store(cuts.sums, plane * LANES, zeros + total(amounts))


@inlined
def _keys_of_row(keys: np.ndarray, is_abreast: bool, row: int) -> Vector:
    return load(keys, row * LANES, LANES) if is_abreast else full(LANES, keys[row], np.int32)


@inlined
def _in_all_lanes(planes: Planes, kind: int, row: int) -> Vector:
    return full(LANES, planes.amounts[kind, row], np.float64)


@inlined
def sum_pairs(
    keys: np.ndarray, is_abreast: bool, node: Node, planes: Planes, rules: Rules, n_cuts: int, cuts: Cuts
) -> None:
    """Set the left sums of the cuts in `cuts.keys` by comparing each with every row. Abreast, a row has LANES keys."""
    for i in range(0, n_cuts, LANES):
        own = load(cuts.keys, i, LANES)
        weights = deviations = zeros = full(LANES, 0.0, np.float64)
        if has_class_planes(rules):
            for plane in range(1, node.n_planes):
                store(cuts.sums, plane * n_cuts + i, zeros)
            for row in range(node.n_rows):
                # Zeros are added, since a masked store is very slow on some processors.
                left = where(own >= _keys_of_row(keys, is_abreast, row), _in_all_lanes(planes, 0, row), zeros)
                place, weights = planes.plane_of_row[row] * n_cuts + i, weights + left
                store(cuts.sums, place, load(cuts.sums, place, LANES) + left)
        else:
            for row in range(node.n_rows):
                is_left = own >= _keys_of_row(keys, is_abreast, row)
                weights += where(is_left, _in_all_lanes(planes, 0, row), zeros)
                deviations += where(is_left, _in_all_lanes(planes, 1, row), zeros)
            store(cuts.sums, n_cuts + i, deviations)
        store(cuts.sums, i, weights)
        if rules.least_rows > 1:
            counts = full(LANES, 0, np.int32)
            for row in range(node.n_rows):
                counts = where(own >= _keys_of_row(keys, is_abreast, row), counts + 1, counts)
            store(cuts.sums, node.n_planes * n_cuts + i, counts)
