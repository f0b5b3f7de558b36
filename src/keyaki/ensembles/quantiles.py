"""Quantiles of a forest's prediction (Meinshausen, 2006).

Each leaf keeps the target of one of its rows, drawn by weight, so the trees give a sample from the distribution
that the method defines. A draw is stored in two bytes, as a place in a table of targets.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keyaki.cart.tree import Tree
from keyaki.store.checks import array_part, require
from keyaki.store.container import Parts
from keyaki.table.features import Features
from keyaki.trees.predictor import Predictor

_MOST_TARGETS = 2**16


class Draws(NamedTuple):
    """Both are empty if every leaf's draw is its prediction, as in fully grown trees."""

    targets: np.ndarray  # float64, in order
    places: np.ndarray  # (n_leaves,) uint16


def keep_draws(trees: Sequence[Tree]) -> Draws:
    if all(np.array_equal(tree.leaf_draws, tree.ensemble.leaf_values[:, 0]) for tree in trees):
        return Draws(np.empty(0), np.empty(0, np.uint16))
    targets, places = np.unique(np.concatenate([tree.leaf_draws for tree in trees]), return_inverse=True)
    if len(targets) > _MOST_TARGETS:  # evenly spaced ranks, the least and greatest among them
        stride = (len(targets) - 1) / (_MOST_TARGETS - 1)
        targets, places = targets[np.rint(np.arange(_MOST_TARGETS) * stride).astype(int)], np.rint(places / stride)
    return Draws(targets, places.astype(np.uint16))


def draws_from_parts(parts: Parts, n_leaves: int) -> Draws:
    draws = Draws(array_part(parts["targets"], np.float64, None), array_part(parts["places"], np.uint16, None))
    require(not len(draws.places) or (len(draws.places) == n_leaves and draws.places.max() < len(draws.targets)))
    return draws


def predict_quantiles(
    predictor: Predictor, draws: Draws, features: Features, quantiles: Any, n_jobs: int | None
) -> np.ndarray:
    levels = np.asarray(quantiles, np.float64)
    if levels.ndim > 1 or not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(f"quantiles must be a number or a list of numbers from 0 to 1, but is {quantiles!r}.")
    out = np.empty((features.shape[0], *levels.shape))

    def deliver(rows: slice, leaves: np.ndarray) -> None:
        sample = draws.targets[draws.places[leaves]] if len(draws.places) else predictor.ensemble.leaf_values[leaves, 0]
        # By this definition, a new draw falls below the quantile q with a chance of q.
        out[rows] = np.quantile(sample, levels, axis=0, method="weibull").T

    predictor.find_leaves(features, n_jobs, deliver)
    return out
