"""Finding a node's best split."""

from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner
from keyaki._native.draws import mix, uniform
from keyaki._native.scalar import widen
from keyaki._native.vector import count_true, full, largest, load, maximum, minimum, smallest, store, where
from keyaki.cart.abreast import Abreast, draw_cut, goes_abreast, search_abreast, seat
from keyaki.cart.criteria import Medians, absolute_gains, score_cuts
from keyaki.cart.cuts import (
    NO_CUT,
    Cuts,
    cut_at_every_key,
    cut_evenly,
    cut_once,
    padded,
    sum_cells,
    sum_one_cut,
    sum_pairs,
)
from keyaki.cart.levels import Levels, order_levels
from keyaki.cart.node import (
    ABSOLUTE,
    EVERY_CUT,
    LANES,
    MOST_ROWS_TO_PAIR,
    ONE_CUT,
    VARIANCE,
    Node,
    Planes,
    Rules,
    Sample,
    first_lanes,
)
from keyaki.table.ranks import Ranks, read_ranks

_TIE = 1e-11  # gains closer than this share of the node's impurity are equal, and the first wins


class Scratch(NamedTuple):
    features: np.ndarray  # int32: those that may be used, with any known to be constant at the node in front
    swaps: np.ndarray  # (n_features, 2) int32: how the node's search has reordered them
    ranks: np.ndarray  # (n_rows,) int32: the node's ranks of one feature
    keys: np.ndarray  # (n_rows,) int32: the same after placing missing values or ordering levels
    planes: Planes
    cuts: Cuts
    levels: Levels
    medians: Medians
    abreast: Abreast


class Choice(NamedTuple):
    gain: float  # -1 if there is no split
    feature: int
    order: int
    key: int  # the highest that goes left


class Keys(NamedTuple):
    low: int
    high: int
    n_orders: int


@inlined
def _rank_range(ranks: np.ndarray, n_rows: int) -> tuple[int, int, bool]:
    """The lowest and highest rank that is not missing, and whether any is."""
    lowest, highest, n_missing = full(LANES, NO_CUT, np.int32), full(LANES, 0, np.int32), 0
    for i in range(0, n_rows, LANES):
        some = where(first_lanes(n_rows - i), load(ranks, i, LANES), ranks[0])
        lowest, highest = minimum(lowest, where(some == 0, NO_CUT, some)), maximum(highest, some)
        n_missing += count_true(some == 0)
    return widen(smallest(lowest)), widen(largest(highest)), n_missing > 0


@inlined
def make_keys(table: Ranks, feature: int, order: int, seed: int, node: Node, rules: Rules, scratch: Scratch) -> Keys:
    """Turn `scratch.ranks` into `scratch.keys`. Missing numbers go right in order 0 and left in order 1."""
    ranks, keys, n_rows = scratch.ranks, scratch.keys, node.n_rows
    if table.columns[feature].n_levels:
        high, n_orders = order_levels(ranks[:n_rows], order, seed, node, scratch.planes, rules, scratch.levels, keys)
        return Keys(0, high, n_orders)
    low, high, has_missing = _rank_range(ranks, n_rows)
    # On the right they keep their distance, so that even wide cells can cut them off alone.
    missing_key = low - 1 if order else high + 1 + (high - low) // 7
    for i in range(0, n_rows, LANES):
        store(keys, i, where(load(ranks, i, LANES) == 0, missing_key, load(ranks, i, LANES)))
    if has_missing and high > 0:
        return Keys(min(low, missing_key), max(high, missing_key), 2)
    return Keys(low, high, 1)


@inlined
def _score_keys(low: int, high: int, seed: int, node: Node, rules: Rules, scratch: Scratch) -> tuple[float, int]:
    """Choose cuts for the keys and score them. Returns the best gain and the number of cuts."""
    keys, planes, cuts, n_rows = scratch.keys, scratch.planes, scratch.cuts, node.n_rows
    in_pairs = n_rows <= MOST_ROWS_TO_PAIR and rules.criterion != ABSOLUTE
    is_lone = rules.most_cuts == ONE_CUT and rules.criterion == VARIANCE
    if is_lone:
        n_cuts = LANES
    elif rules.most_cuts == ONE_CUT:
        n_cuts = cut_once(keys, n_rows, draw_cut(low, high, seed), cuts)
    elif in_pairs:
        n_cuts = padded(n_rows)
        for i in range(0, n_rows, LANES):
            store(cuts.keys, i, where(first_lanes(n_rows - i), load(keys, i, LANES), NO_CUT))
    elif rules.most_cuts < EVERY_CUT or high - low < 2 * n_rows:
        n_cuts = cut_evenly(keys, node, low, high, min(rules.most_cuts, 2 * n_rows + LANES), cuts)
    else:
        n_cuts = cut_at_every_key(keys, n_rows, low, high, cuts)
    if is_lone:
        sum_one_cut(keys, draw_cut(low, high, seed), node, planes, cuts)
    elif in_pairs:
        sum_pairs(keys, False, node, planes, rules, n_cuts, cuts)
    else:
        sum_cells(node, planes, rules, n_cuts, cuts)
    if rules.criterion == ABSOLUTE:
        absolute_gains(n_rows, planes.amounts[0], n_cuts, cuts, scratch.medians)
    return score_cuts(node, planes, rules, n_cuts, high, cuts), n_cuts


@inlined
def _lowest_key(cuts: Cuts, n_cuts: int, least_gain: float) -> int:
    lowest = full(LANES, NO_CUT, np.int32)
    for i in range(0, n_cuts, LANES):
        lowest = minimum(lowest, where(load(cuts.gains, i, LANES) >= least_gain, load(cuts.keys, i, LANES), NO_CUT))
    return widen(smallest(lowest))


@inner
def _place_targets(sample: Sample, node: Node, keys: np.ndarray, cuts: Cuts, medians: Medians) -> None:
    low, high = NO_CUT, 0
    for i in range(node.n_rows):
        keys[i] = medians.target_ranks[sample.rows[node.start + i]]
        low, high = min(low, keys[i]), max(high, keys[i])
    cut_at_every_key(keys, node.n_rows, low, high, cuts)
    for i in range(node.n_rows):
        medians.places[i], medians.values[cuts.cells[i]] = cuts.cells[i], sample.targets[node.start + i] - node.mean


@inlined
def find_split(
    table: Ranks, sample: Sample, node: Node, n_constant: int, seed: int, rules: Rules, scratch: Scratch
) -> tuple[Choice, int]:
    """The best split among some features drawn at random, and how many features are now known to be constant.

    As in scikit-learn, constant features count as drawn, but the search goes on until one is not constant.
    """
    features, rows = scratch.features, sample.rows[node.start : node.start + node.n_rows]
    best, tie = Choice(-1.0, -1, 0, 0), _TIE * node.impurity
    n_drawn, n_passed_over, stop = 0, 0, len(features)  # features[n_constant:stop] are yet to be drawn
    n_known, n_swaps, n_seated, is_small = n_constant, 0, 0, goes_abreast(node, rules)
    if rules.criterion == ABSOLUTE:
        _place_targets(sample, node, scratch.keys, scratch.cuts, scratch.medians)
    while best.gain < node.impurity - tie:
        is_done = n_constant == stop or (n_drawn >= rules.n_candidates and stop < len(features))
        if n_seated == LANES or (n_seated and is_done):
            gain, feature, key = search_abreast(
                n_seated, tie, node, scratch.planes, rules, scratch.cuts, scratch.abreast
            )
            best, n_seated = Choice(gain, feature, 0, key) if gain > best.gain + tie else best, 0
        if is_done:
            break
        n_drawn += 1
        place = n_constant + int(uniform(seed, n_drawn) * (stop - n_constant + n_known - n_passed_over))
        if place >= stop:  # one of those known to be constant before this node
            n_passed_over = n_passed_over + 1 if n_drawn < rules.n_candidates else n_known
            continue
        feature, order, n_orders, varies = widen(features[place]), 0, 1, False
        read_ranks(table, feature, rows, scratch.ranks)
        feature_seed = mix(seed, ~feature)
        if is_small and not table.columns[feature].n_levels:
            low, high = seat(feature, scratch.ranks[: node.n_rows], feature_seed, n_seated, rules, scratch.abreast)
            if low:  # none is missing
                n_seated, n_orders, varies = n_seated + (low < high), 0, low < high
        while order < n_orders:
            low, high, n_orders = make_keys(table, feature, order, feature_seed, node, rules, scratch)
            if low < high:
                gain, n_cuts = _score_keys(low, high, feature_seed, node, rules, scratch)
                if gain > best.gain + tie:
                    best = Choice(gain, feature, order, _lowest_key(scratch.cuts, n_cuts, gain - tie))
                varies = True
            order += 1
        other, swap = stop - 1 if varies else n_constant, scratch.swaps[n_swaps]
        features[place], features[other], swap[0], swap[1] = features[other], feature, place, other
        stop, n_constant, n_swaps = stop - varies, n_constant + (not varies), n_swaps + 1
    if best.gain < node.impurity - tie:
        return best, n_constant
    # How far the search had come depends on the number of rows. Later draws must not, or weights would not be repeats.
    for number in range(n_swaps - 1, -1, -1):
        first, second = scratch.swaps[number, 0], scratch.swaps[number, 1]
        features[first], features[second] = features[second], features[first]
    return best, n_known
