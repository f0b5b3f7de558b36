"""Dealing rows into folds."""

from typing import Any

import numpy as np

from keyaki._native.draws import draw_for_rows
from keyaki.table.target import Target

NO_FOLD = -1


def deal_folds(target: Target, n_folds: int, seed: int) -> np.ndarray:
    """Each row's fold, (n_rows,) int8: shuffled, and even within every class.

    A row of weight zero gets `NO_FOLD`. So does the only row of a class, which training cannot spare.
    """
    draws = draw_for_rows(seed, len(target.values))
    eligible = np.ones(len(draws), bool) if target.weight is None else target.weight > 0
    if target.n_classes:
        eligible &= (np.bincount(target.values, eligible) > 1)[target.values]
        draws += target.values
    draws[~eligible] = np.inf
    order = np.argsort(draws)[: eligible.sum()]
    folds = np.full(len(draws), NO_FOLD, np.int8)
    for fold in range(n_folds):
        folds[order[fold::n_folds]] = fold
    return folds


def fold_masks(target: Target, n_folds: int, seed: int, splits: Any = None) -> list[tuple[np.ndarray, np.ndarray]]:
    """Which rows train and which test in each fold that has both: dealt, or from (train, test) rows if given."""
    rows = np.arange(len(target.values))
    if splits is None:
        folds = deal_folds(target, n_folds, seed)
        masks = [(folds != fold, folds == fold) for fold in range(n_folds)]
    else:
        masks = [(np.isin(rows, rows[train]), np.isin(rows, rows[test])) for train, test in splits]
    counts = True if target.weight is None else target.weight > 0
    return [
        (train & counts, test & counts) for train, test in masks if (train & counts).any() and (test & counts).any()
    ]


def deal_groups(groups: np.ndarray, weight: np.ndarray | None, n_folds: int, seed: int) -> np.ndarray:
    """As `deal_folds`, keeping together the rows that share a number in `groups`. A lone group gets `NO_FOLD`."""
    amounts = np.bincount(groups, weight)
    folds = deal_folds(Target(amounts, amounts * (np.count_nonzero(amounts) > 1)), n_folds, seed)[groups]
    return folds if weight is None else np.where(weight > 0, folds, NO_FOLD)
