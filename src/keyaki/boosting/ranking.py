"""LambdaRank (Burges, 2010): the loss of ranking the rows of each query in the wrong order.

Each pair of rows with unequal relevance has the loss log(1 + exp(worse's score - better's score)), weighted by
how much the query's NDCG over its first `DEPTH` places would change were the two to swap places, and divided by
the gap between their scores, which spends the effort on pairs whose order can still change.
Relevance y is worth 2^y - 1, and place i, from 0, is discounted by log2(i + 2).
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner, kernel
from keyaki._native.draws import draw_for_rows
from keyaki._native.maths import exp
from keyaki._native.memory import aligned_zeros
from keyaki._native.team import for_each, thread_count
from keyaki._native.vector import absolute, full, lane_numbers, load, maximum, store, total, where
from keyaki.boosting.gradients import VALIDATION
from keyaki.boosting.objectives import Layout, Objective, Refresh
from keyaki.losses import LANES
from keyaki.table.target import Target
from keyaki.trees.units import CURVATURE, GRADIENT

DEPTH = 30
SCORED_DEPTH = 10  # of the NDCG that is reported
_DISCOUNTS = 1 / np.log2(np.arange(DEPTH) + 2)
_CLOSEST = 0.01
_SCORE, _ODDS, _WORTH, _DISCOUNT, _GRADIENT, _CURVATURE = range(6)  # the rows of the scratch


class Queries(NamedTuple):
    rows: np.ndarray  # int64, query by query. Each query's are shuffled, which settles ties between scores.
    starts: np.ndarray  # (n_queries + 1,) int64, into `rows`
    worth: np.ndarray  # of each of `rows`
    ideal: np.ndarray  # (n_queries, 2): the best DCG over DEPTH places and over SCORED_DEPTH


def list_queries(rows: np.ndarray, groups: np.ndarray, relevance: np.ndarray) -> Queries:
    """`groups` and `relevance` are those of `rows`."""
    order = np.argsort(groups + draw_for_rows(0, len(rows)) / 2)
    groups, worth = groups[order], np.exp2(relevance[order]) - 1
    starts = np.flatnonzero(np.diff(groups, prepend=-1, append=-2))
    query = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    places, best_first = np.arange(len(rows)) - starts[query], worth[np.lexsort((-worth, query))]
    gains = best_first / np.log2(places + 2)
    ideal = [np.bincount(query, gains * (places < depth), len(starts) - 1) for depth in (DEPTH, SCORED_DEPTH)]
    return Queries(rows[order], starts, worth, np.column_stack(ideal).astype(np.float64))


@inlined
def _find_leaders(scores: np.ndarray, leaders: np.ndarray) -> int:
    """Put the places of the highest scores in `leaders`, the highest first. Returns how many there are."""
    for item, score in enumerate(scores):
        place = min(item, DEPTH)
        while place > 0 and scores[leaders[place - 1]] < score:
            leaders[place] = leaders[place - 1]
            place -= 1
        leaders[place] = item
    return min(len(scores), DEPTH)


@inner
def _add_pairs(leader: int, n_items: int, scale: float, scratch: np.ndarray) -> None:
    """Add the derivatives of the pairs that `leader` makes with the items placed below it."""
    odds, worth, discount = scratch[_ODDS, leader], scratch[_WORTH, leader], scratch[_DISCOUNT, leader]
    gradient = curvature = full(LANES, 0.0, np.float64)
    for item in range(0, n_items, LANES):
        lead, other_odds = worth - load(scratch, (_WORTH, item), LANES), load(scratch, (_ODDS, item), LANES)
        stake = absolute(lead) * maximum(discount - load(scratch, (_DISCOUNT, item), LANES), 0.0) * scale
        stake /= absolute(load(scratch, (_SCORE, item), LANES) - scratch[_SCORE, leader]) + _CLOSEST
        stake = where(lane_numbers(full(LANES, 0, np.int64)) < n_items - item, stake, 0.0)
        inverse = 1.0 / (odds + other_odds)
        pull = stake * inverse * where(lead > 0.0, other_odds, -odds)
        bend = stake * (odds * inverse) * (other_odds * inverse)
        store(scratch, (_GRADIENT, item), load(scratch, (_GRADIENT, item), LANES) + pull)
        store(scratch, (_CURVATURE, item), load(scratch, (_CURVATURE, item), LANES) + bend)
        gradient, curvature = gradient - pull, curvature + bend
    scratch[_GRADIENT, leader] += total(gradient)
    scratch[_CURVATURE, leader] += total(curvature)


@kernel
def rank_queries(
    queries: Queries,
    numbers: np.ndarray,
    raw: np.ndarray,
    leaders: np.ndarray,
    scratch: np.ndarray,
    ndcg: np.ndarray,
    derivatives: np.ndarray,
) -> None:
    """Score the queries with these `numbers`, and differentiate them unless `derivatives`, (2, 1, n_rows), is empty.

    leaders: (DEPTH + 1,) int64. scratch: (6, the longest query + LANES). A query with nothing relevant scores 1.
    """
    for query in numbers:
        start, stop = queries.starts[query], queries.starts[query + 1]
        rows, dcg = queries.rows[start:stop], 0.0
        for item, row in enumerate(rows):
            scratch[_SCORE, item], scratch[_WORTH, item] = raw[row], queries.worth[start + item]
            scratch[_DISCOUNT, item] = scratch[_GRADIENT, item] = scratch[_CURVATURE, item] = 0.0
        n_leaders = _find_leaders(scratch[_SCORE, : len(rows)], leaders)
        for place, item in enumerate(leaders[:n_leaders]):
            scratch[_DISCOUNT, item] = _DISCOUNTS[place]
            dcg += scratch[_WORTH, item] * _DISCOUNTS[place] * (place < SCORED_DEPTH)
        ndcg[query] = dcg / queries.ideal[query, 1] if queries.ideal[query, 1] else 1.0
        if not derivatives.size or not queries.ideal[query, 0]:
            continue
        peak = scratch[_SCORE, leaders[0]]
        for item in range(0, len(rows), LANES):
            behind = load(scratch, (_SCORE, item), LANES) - peak
            store(scratch, (_ODDS, item), exp(where(behind < 0.0, behind, 0.0)))
        for leader in leaders[:n_leaders]:
            _add_pairs(leader, len(rows), 1 / queries.ideal[query, 0], scratch)
        for item, row in enumerate(rows):
            derivatives[GRADIENT, 0, row] = scratch[_GRADIENT, item]
            derivatives[CURVATURE, 0, row] = scratch[_CURVATURE, item]


def mean_ndcg(queries: Queries, raw: np.ndarray, derivatives: np.ndarray | None = None, n_jobs: int = 1) -> float:
    ndcg, n_threads = np.empty(len(queries.ideal)), thread_count(n_jobs, len(queries.rows) / 10_000)
    if not len(ndcg):
        return np.nan
    out, width = np.empty((2, 1, 0), np.float32) if derivatives is None else derivatives, np.diff(queries.starts).max()

    def rank(numbers: np.ndarray) -> None:
        scratch = aligned_zeros((6, (width // LANES + 2) * LANES), np.float64)
        rank_queries(queries, numbers, raw, np.zeros(DEPTH + 1, np.int64), scratch, ndcg, out)

    for_each(np.array_split(np.arange(len(ndcg)), n_threads), rank, n_threads)
    return float(ndcg.mean())


@dataclass(frozen=True)
class LambdaRank(Objective):
    """Its reported loss is 1 - NDCG."""

    is_pointwise = False

    @property
    def longest_step(self) -> float:
        return 2.0

    def baseline(self, target: Target, offset: np.ndarray | None) -> np.ndarray:
        return np.zeros(1)

    def gradient_sizes(self, target: Target, rows: Any) -> None:
        return None

    def start(self, layout: Layout) -> Refresh:
        state, groups = layout.state, np.zeros(len(layout.state.roles), np.int64)
        for rows, numbers in zip(layout.tables, layout.groups, strict=True):
            groups[rows] = np.asarray(numbers)
        parts = (np.flatnonzero(state.roles > VALIDATION), np.flatnonzero(state.roles == VALIDATION))
        training, validation = (list_queries(rows, groups[rows], layout.problem.target[rows]) for rows in parts)

        def refresh() -> np.ndarray:
            scores = (
                mean_ndcg(training, state.raw[0], state.derivatives, layout.n_threads),
                mean_ndcg(validation, state.raw[0], None, layout.n_threads),
            )
            return 1 - np.array(scores)

        return refresh
