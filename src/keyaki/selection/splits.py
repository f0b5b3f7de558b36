"""Splitting rows into those to train on and those to test on: shuffled, by group, by time, or by both."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keyaki.selection.sample import Sample
from keyaki.table.folds import NO_FOLD

N_FOLDS = 5
_N_STRATA = 10  # of a target of numbers
_CUTS_IN_TIME = np.linspace(0.5, 0.9, N_FOLDS)  # shares of the rows that come before each test
_CUT_BESIDE_GROUPS = 0.7
_ROWS_PER_RARE_ROW = 50


class Split(NamedTuple):
    train: np.ndarray
    test: np.ndarray


def split_rows(sample: Sample, enough_rows: int, seed: int) -> list[Split]:
    """Up to five splits: fewer if `enough_rows` are then tested, with a fiftieth as many outside the commonest class.

    None if the rows, the groups or the times are too few.
    """
    labels, splits = sample.target.values, []
    is_uncommon = labels != np.bincount(labels).argmax() if sample.target.n_classes else np.ones(len(sample), bool)
    n_tested = n_uncommon = 0
    for is_train, is_test in _masks(sample, seed):
        can_learn = is_train.sum() > 1 and not (sample.target.n_classes and np.ptp(labels[is_train]) == 0)
        if can_learn and is_test.any():
            splits.append(Split(np.flatnonzero(is_train), np.flatnonzero(is_test)))
            n_tested, n_uncommon = n_tested + is_test.sum(), n_uncommon + is_uncommon[is_test].sum()
            if min(n_tested, n_uncommon * _ROWS_PER_RARE_ROW) >= enough_rows:
                break
    return splits


def _masks(sample: Sample, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    times = sample.times
    if times is None or sample.groups is not None:
        folds = _deal_units(sample, seed)
        is_early = is_late = np.ones(len(sample), bool)
        if times is not None:
            is_late = times >= _cuts(times, np.array([_CUT_BESIDE_GROUPS]))[0]
            is_early = ~is_late
        for fold in range(N_FOLDS):
            yield is_early & (folds != fold), is_late & (folds == fold)
        return
    end = np.inf
    for start in _cuts(times, _CUTS_IN_TIME)[::-1]:  # the latest first, as they tell most about the future
        is_train = times < start
        yield is_train, (times >= start) & (times < end) & ~np.isin(sample.copies, sample.copies[is_train])
        end = start


def _cuts(times: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Distinct times, rising, with about these shares of the rows before them."""
    distinct = np.unique(times)
    places = np.searchsorted(distinct, np.quantile(times, shares, method="higher"))
    return distinct[np.unique(np.maximum(places, min(1, len(distinct) - 1)))]


def _deal_units(sample: Sample, seed: int) -> np.ndarray:
    """Each row's fold. Units are dealt in turn, a stratum at a time and the largest first, so folds come out alike.

    The only unit that holds a class gets `NO_FOLD`, as training cannot spare it.
    """
    _, units, sizes = np.unique(sample.units, return_inverse=True, return_counts=True)
    (values, _, n_classes), n_units = sample.target, len(sizes)
    if n_classes:
        n_holders = np.bincount(np.unique(units * n_classes + values) % n_classes, minlength=n_classes)
        by_rarity = np.argsort(n_holders, kind="stable")
        strata = np.full(n_units, n_classes)
        np.minimum.at(strata, units, np.argsort(by_rarity)[values])  # a unit goes by its rarest class
        is_dealt = n_holders[by_rarity[strata]] > 1
    else:
        means = np.bincount(units, values) / sizes
        n_strata = np.clip(n_units // (4 * N_FOLDS), 1, _N_STRATA)
        strata = np.searchsorted(np.quantile(means, np.arange(1, n_strata) / n_strata), means)
        is_dealt = np.ones(n_units, bool)
    order = np.lexsort((np.random.default_rng(seed).random(n_units), -sizes, strata))
    order, folds = order[is_dealt[order]], np.full(n_units, NO_FOLD)
    folds[order] = np.arange(len(order)) % N_FOLDS
    return folds[units]


def inner_splits(sample: Sample, enough_rows: int, seed: int) -> list[Split]:
    """For choosing a setting. A class that training lacks says nothing about any setting, so it is not tested."""
    splits, labels = split_rows(sample, enough_rows, seed), sample.target.values
    if sample.target.n_classes:
        splits = [Split(train, test[np.isin(labels[test], labels[train])]) for train, test in splits]
    return [split for split in splits if len(split.test)]
