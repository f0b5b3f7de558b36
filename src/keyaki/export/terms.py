"""The terms of linear models, neighbours and kernel machines, as a graph.

A category stays a column of level numbers, so the graph does not grow with levels × training rows.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from keyaki.export.columns import Columns
from keyaki.export.graph import Graph, Tensor
from keyaki.table.matrix import Terms


class Points(NamedTuple):
    """Rows of the scaled matrix."""

    plain: np.ndarray  # (n_rows, numbers and flags)
    levels: np.ndarray  # (n_rows, n_categories) int64: the term within each category, or -1 for none


def plain_terms(columns: Columns, terms: Terms) -> Tensor:
    """The numbers with their gaps filled, and the flags: (n_rows, at least 1), neither centred nor scaled."""
    numbers = columns.graph.stack([columns.value(feature) for feature in terms.numbers.tolist()])
    if not len(terms.numbers):
        return numbers
    gaps = numbers.apply("IsNaN")
    flags = [gaps.astype(np.float64).take(terms.flagged)] if len(terms.flagged) else []
    return columns.graph.join([gaps.choose(terms.mean[: len(terms.numbers)], numbers), *flags])


def plain_part(terms: Terms, values: np.ndarray, blank: float = 0.0) -> np.ndarray:
    """What belongs to `plain_terms`, along the last axis."""
    n_plain = terms.level_starts[0]
    return values[..., :n_plain] if n_plain else np.full((*values.shape[:-1], 1), blank)


def scaled_terms(columns: Columns, terms: Terms) -> Tensor:
    return (plain_terms(columns, terms) - plain_part(terms, terms.centre)) / plain_part(terms, terms.scale, 1.0)


def levels(columns: Columns, terms: Terms) -> list[Tensor]:
    """For each category, the row's term within it. One past the last term means none."""
    return [columns.level(*pair) for pair in zip(terms.categories.tolist(), terms.n_levels.tolist(), strict=True)]


def linear_scores(columns: Columns, terms: Terms, weights: np.ndarray, base: np.ndarray) -> Tensor:
    """`base + weights · (terms - their means)`: (n_rows, n_outputs)."""
    starts = terms.level_starts
    scores = (plain_terms(columns, terms) - plain_part(terms, terms.mean)) @ plain_part(terms, weights).T
    for level, start, stop in zip(levels(columns, terms), starts[:-1], starts[1:], strict=True):
        scores += level.look_up(np.vstack([weights[:, start:stop].T, np.zeros(len(base))]))
    return scores + (base - weights[:, starts[0] :] @ terms.mean[starts[0] :])


def as_points(graph: Graph, terms: Terms, matrix: Any) -> Points:
    """From CSR."""
    n_rows, starts = matrix.shape[0], terms.level_starts
    graph.check_room(8 * n_rows * int(starts[0] + len(terms.categories)))
    entries, found = sparse.coo_array(matrix[:, starts[0] :]), np.full((n_rows, len(terms.categories)), -1)
    entries.eliminate_zeros()
    category = np.searchsorted(starts, entries.col + starts[0], "right") - 1
    found[entries.row, category] = entries.col + starts[0] - starts[category]
    return Points(plain_part(terms, matrix[:, : starts[0]].toarray()), found)


def count_matches(own: Sequence[Tensor], points: Points) -> Any:
    """The dot products of the categories' terms: (n_rows, n_points)."""
    pairs = zip(own, points.levels.T, strict=True)
    return sum((level.expand().equals(theirs).astype(np.float64) for level, theirs in pairs), 0.0)


def count_present(own: Sequence[Tensor], terms: Terms) -> Any:
    """The categories' share of each row's squared length: (n_rows, 1)."""
    pairs = zip(own, terms.n_levels.tolist(), strict=True)
    return sum((level.look_up(np.append(np.ones(n_levels), 0.0)[:, None]) for level, n_levels in pairs), 0.0)
