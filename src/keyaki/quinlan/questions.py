"""The questions that a node can ask of each feature, and the information in them. All amounts are in bits × weight."""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

BY_LEVEL, BY_THRESHOLD, BY_PRESENCE = range(3)


class Questions(NamedTuple):
    """Parallel arrays, with an entry for each question that leaves enough weight in two branches or more."""

    feature: np.ndarray
    kind: np.ndarray
    below: np.ndarray  # the values on either side of a threshold
    above: np.ndarray
    gain: np.ndarray
    n_cuts: np.ndarray  # the thresholds that it was chosen from; otherwise 1
    split_information: np.ndarray  # the entropy of the branches themselves, with the missing values as one more


def _x_log_x(x: np.ndarray | float) -> np.ndarray:
    x = np.maximum(x, 0.0)
    return xlogy(x, x) / np.log(2)


def _entropy(amounts: np.ndarray) -> np.ndarray:
    """Of each row's classes."""
    return _x_log_x(amounts.sum(axis=-1)) - _x_log_x(amounts).sum(axis=-1)


def _tabulate(values: np.ndarray, labels: np.ndarray, weight: np.ndarray, n_classes: int) -> tuple[np.ndarray, ...]:
    """A cell for each distinct value of each feature, in order: its feature, its value, and its classes' weights."""
    order = values.argsort(axis=1)
    values = np.take_along_axis(values, order, axis=1)
    is_known = ~np.isnan(values)
    is_new = is_known.copy()
    is_new[:, 1:] &= values[:, 1:] != values[:, :-1]
    cells, rows = is_new[is_known].cumsum() - 1, order[is_known]
    amounts = np.bincount(cells * n_classes + labels[rows], weight[rows], is_new.sum() * n_classes)
    return is_new.nonzero()[0], values[is_new], amounts.reshape(-1, n_classes).astype(np.float64, copy=False)


def find_questions(
    features: np.ndarray,
    values: np.ndarray,
    is_category: np.ndarray,
    labels: np.ndarray,
    weight: np.ndarray,
    least: float,
) -> Questions:
    """values: (len(features), n_rows). A feature with missing values gains only on the rows that have it."""
    totals = np.bincount(labels, weight)
    owners, cell_values, amounts = _tabulate(values, labels, weight, len(totals))
    so_far = np.vstack([np.zeros(len(totals)), amounts.cumsum(axis=0)])
    starts = np.searchsorted(owners, np.arange(len(features) + 1))
    known = so_far[starts[1:]] - so_far[starts[:-1]]
    known_weight, unknown_weight = known.sum(axis=1), np.isnan(values) @ weight
    known_entropy, around_branches = _entropy(known), _x_log_x(totals.sum()) - _x_log_x(unknown_weight)

    def per_feature(numbers: np.ndarray) -> np.ndarray:
        return np.bincount(owners, numbers, len(features))

    def questions(kind: int, places: np.ndarray, gain: np.ndarray, information: np.ndarray) -> Questions:
        ones = np.ones(len(places))
        return Questions(features[places], kind * ones, ones, ones, gain, ones, information)

    sizes = amounts.sum(axis=1)
    places = np.flatnonzero(is_category & (per_feature(sizes >= least) >= 2))
    gain, information = known_entropy - per_feature(_entropy(amounts)), around_branches - per_feature(_x_log_x(sizes))
    by_level = questions(BY_LEVEL, places, gain[places], information[places])

    places = np.flatnonzero(np.minimum(known_weight, unknown_weight) >= least)
    gain = _entropy(totals) - known_entropy[places] - _entropy(totals - known[places])
    by_presence = questions(BY_PRESENCE, places, gain, around_branches[places] - _x_log_x(known_weight[places]))

    left = so_far[1:] - so_far[starts[owners]]
    sides = np.stack([left, known[owners] - left])
    is_cut = ~is_category[owners] & (np.arange(len(owners)) + 1 < starts[owners + 1])
    cuts = np.flatnonzero(is_cut & (sides.sum(axis=2).min(axis=0) >= least))
    gain = known_entropy[owners[cuts]] - _entropy(sides[:, cuts]).sum(axis=0)
    order = np.lexsort((-(gain / totals.sum()).round(11), owners[cuts]))  # of equal gains, the lowest threshold
    places, firsts, n_cuts = np.unique(owners[cuts][order], return_index=True, return_counts=True)
    gain, cuts = gain[order[firsts]], cuts[order[firsts]]
    information = around_branches[places] - _x_log_x(sides[:, cuts].sum(axis=2)).sum(axis=0)
    by_threshold = questions(BY_THRESHOLD, places, gain, information)
    by_threshold = by_threshold._replace(below=cell_values[cuts], above=cell_values[cuts + 1], n_cuts=n_cuts)
    return join_questions([by_level, by_threshold, by_presence])


def join_questions(pieces: list[Questions]) -> Questions:
    return Questions(*map(np.concatenate, zip(*pieces, strict=True)))
