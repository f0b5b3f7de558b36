"""Growing a symmetric tree: at each level, every leaf asks the one question that gains most over all of them.

A leaf skips a question that would gain it nothing or break a rule, so no leaf is ever empty. A category's
question is whether it has one particular level. The steps and the numbering of leaves are those of `growth`.
"""

from typing import Any

import numpy as np

from keyaki._native.compile import inlined, inner
from keyaki._native.draws import mix
from keyaki._native.scalar import widen
from keyaki._native.team import Member, meet
from keyaki._native.vector import full, largest, load, maximum, smallest, store, total, where
from keyaki.table.bins import TILE, Bins, bins_at, place_of, tiles_of
from keyaki.trees.candidates import draw_for_leaf, narrow
from keyaki.trees.growth import (
    build_histogram,
    chunks_to_divide,
    fills_by_rows,
    node,
    own_columns,
    plant_root,
    record_split,
)
from keyaki.trees.histogram import subtract
from keyaki.trees.partition import split_leaf
from keyaki.trees.split import (
    BY_CATEGORY,
    Node,
    Rules,
    add_cells,
    gain_constants,
    run_on,
    split_gains,
    start_sums,
    tiles_to_try,
)
from keyaki.trees.units import COUNT, Sums
from keyaki.trees.workspace import Limits, Private, Shared


@inlined
def _add_gains(
    histogram: np.ndarray, column: Any, tiles: range, missing_right: bool, leaf: Node, rules: Rules, out: np.ndarray
) -> None:
    constant, least = gain_constants(leaf, rules)
    zeros = full(TILE, 0, histogram.dtype)
    sums = nothing = (zeros, zeros, zeros)
    if not column.is_category:
        sums = start_sums(histogram, column, tiles.start, missing_right)
    for tile in tiles:
        sums = run_on(histogram, column.first_cell + tile, nothing if column.is_category else sums)
        gains = split_gains(sums, column.direction, leaf, rules)
        store(out, tile, load(out, tile, TILE) + where(gains > least, gains - constant, 0.0))


@inner
def _total_gains(
    histograms: np.ndarray,
    column: Any,
    only_bin: int,
    missing_right: bool,
    leaves: np.ndarray,
    rules: Rules,
    out: np.ndarray,
) -> None:
    """Put in `out`, (256,) float32, what the leaves gain together from the question at each place.

    Unless `only_bin` is negative, the others may be left out.
    """
    tiles = tiles_to_try(column, only_bin)
    for tile in tiles:
        store(out, tile, full(TILE, 0.0, np.float32))
    for leaf in range(len(leaves)):
        histogram = histograms[leaves[leaf].slot]
        n_nonzero = leaves[leaf].n_rows - histogram[COUNT, column.first_cell + column.zero_place]
        if n_nonzero >= rules.least_rows and leaves[leaf].n_rows >= 2 * rules.least_rows:
            _add_gains(histogram, column, tiles, missing_right, node(leaves, leaf, rules), rules, out)


@inlined
def _has_missing(histograms: np.ndarray, column: Any, leaves: np.ndarray) -> bool:
    n_missing = 0
    for leaf in leaves:
        n_missing += histograms[leaf.slot, COUNT, column.first_cell]
    return n_missing > 0


@inlined
def _best_question(column: Any, only_bin: int, gains: np.ndarray) -> tuple[float, int]:
    """The highest of `gains`, and the first bin that has it."""
    if only_bin >= 0:
        return gains[place_of(column, only_bin)], only_bin
    best, cuts = full(TILE, 0.0, np.float32), full(TILE, 0, np.int32)
    for tile in tiles_of(column):
        some = load(gains, tile, TILE)
        best, cuts = maximum(some, best), where(some > best, bins_at(column, tile), cuts)
    return largest(best), widen(smallest(where(best == largest(best), cuts, 255)))


@inlined
def _offer(bins: Bins, columns: range, n_leaves: int, rules: Rules, seed: int, shared: Shared, own: Private) -> Any:
    """The best question on `columns`: its gain, column, bin and whether missing values go right."""
    leaves, gains = own.leaves[:n_leaves], own.level_gains
    best, winner, cut, missing_right = 0.0, -1, 0, False
    for place in columns:
        column = bins.columns[place]
        if own.candidates.skipped[place]:
            continue
        has_side_to_learn = not column.is_category and _has_missing(shared.histograms, column, leaves)
        drawn = 1 + mix(seed, place) % max(column.n_bins - 2 + has_side_to_learn, 1)
        drawn = drawn if rules.is_random and not column.is_category else -1
        for attempt in range(1 + has_side_to_learn):
            _total_gains(shared.histograms, column, drawn, attempt > 0, leaves, rules, gains)
            gain, bin_ = _best_question(column, drawn, gains)
            if gain > best:
                best, winner, cut, missing_right = gain, place, bin_, attempt > 0
    return best, winner, cut, missing_right


@inner
def _answer(histogram: np.ndarray, column: Any, question: Any, leaf: Node, out: Any) -> None:
    """Fill in `out`, the CHOICE that a level's question makes for one leaf, but for its gain."""
    cut, zeros = question.last_left_bin, full(TILE, 0, histogram.dtype)
    lowest, sums = cut if column.is_category else np.int16(question.missing_right), (zeros, zeros, zeros)
    for tile in tiles_of(column):
        bins = bins_at(column, tile)
        sums = add_cells(histogram, column.first_cell + tile, (bins >= lowest) & (bins <= cut), sums)
    out.left_gradient, out.left_curvature, out.left_rows = total(sums[0]), total(sums[1]), total(sums[2])
    out.column, out.last_left_bin, out.missing_right = question.column, cut, question.missing_right
    if column.is_category:
        out.last_left_bin = BY_CATEGORY
        store(out.right_bins, 0, full(32, 255, np.uint8))
        out.right_bins[cut >> 3] ^= 1 << (cut & 7)
    elif histogram[COUNT, column.first_cell] == 0:
        out.missing_right = 2 * out.left_curvature < leaf.curvature


@inlined
def _fill_level(member: Member, bins: Bins, first_new: int, n_leaves: int, shared: Shared, own: Private) -> bool:
    """Give every leaf of the last level's splits its histogram. With `first_new` 0, fill the root's."""
    leaves, side = own.leaves, 0
    for new_leaf in range(first_new, n_leaves):
        leaf = own.split_leaves[new_leaf - 1] if new_leaf else 0
        smaller, larger = (leaf, new_leaf) if leaves[leaf].n_rows <= leaves[new_leaf].n_rows else (new_leaf, leaf)
        parent_slot = leaves[leaf].slot
        leaves[larger].slot, leaves[smaller].slot = parent_slot, new_leaf
        if not build_histogram(member, bins, smaller, side, shared, own):
            return False
        side ^= fills_by_rows(smaller, shared, own)
        if new_leaf:
            subtract(bins, shared.histograms[new_leaf], own_columns(member, shared), shared.histograms[parent_slot])
    return True


@inner
def grow_symmetric(
    member: Member, bins: Bins, root: Sums, limits: Limits, rules: Rules, seed: int, shared: Shared, own: Private
) -> int:
    """As `growth.grow`."""
    leaves, offers, chunks = own.leaves, shared.offers[0, :, 0], chunks_to_divide(member, shared, own)
    plant_root(root, seed, own)
    first_new, n_leaves = 0, 1
    for level in range(limits.max_depth):
        if not meet(member) or not _fill_level(member, bins, first_new, n_leaves, shared, own):
            return 0
        draw_for_leaf(mix(seed, level), 0, own.candidates)
        offer = offers[member.rank]
        offer.gain, offer.column, offer.last_left_bin, offer.missing_right = _offer(
            bins, own_columns(member, shared), n_leaves, rules, ~mix(seed, level), shared, own
        )
        if not meet(member):
            return 0
        question = offers[0]
        for rank in range(1, len(offers)):
            question = offers[rank] if offers[rank].gain > question.gain else question
        if question.gain <= 0:
            break
        column, first_new = bins.columns[question.column], n_leaves
        asked = widen(question.last_left_bin)
        narrow(question.column, 0, 0, own.candidates)  # leaf 0 stands for the whole tree
        for leaf in range(first_new):
            _total_gains(
                shared.histograms,
                column,
                asked,
                question.missing_right,
                leaves[leaf : leaf + 1],
                rules,
                own.level_gains,
            )
            choice = own.choices[leaf]
            choice.gain = own.level_gains[place_of(column, asked)]
            if choice.gain > 0 and n_leaves < limits.max_leaves:
                _answer(shared.histograms[leaves[leaf].slot], column, question, node(leaves, leaf, rules), choice)
                record_split(bins, leaf, n_leaves, rules, own)
                split_leaf(bins, choice, leaf, n_leaves, chunks, own.partition, own.for_partition)
                n_leaves += 1
    return n_leaves
