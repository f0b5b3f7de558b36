"""From the neighbours' targets and weights, both (n_queries, k), to predictions."""

import numpy as np

from keyaki._native.compile import kernel


def weigh(distances: np.ndarray, weights: str) -> np.ndarray:
    if weights == "uniform":
        return np.ones(distances.shape)
    # Relative to the nearest, a weight cannot overflow; and beside one at distance 0 the others get none.
    return np.divide(distances[:, :1], distances, out=np.ones(distances.shape), where=distances > 0)


def average(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", values, weights) / np.einsum("ij->i", weights)


def share_votes(labels: np.ndarray, weights: np.ndarray, n_classes: int) -> np.ndarray:
    """(n_queries, n_classes)."""
    cells = labels + n_classes * np.arange(len(labels))[:, None]
    votes = np.bincount(cells.ravel(), weights.ravel(), len(labels) * n_classes).reshape(-1, n_classes)
    return votes / np.einsum("ij->i", weights)[:, None]


@kernel
def _elect(labels: np.ndarray, weights: np.ndarray, votes: np.ndarray, out: np.ndarray) -> None:
    for query, voters in enumerate(labels):
        for i, label in enumerate(voters):
            votes[label] += weights[query, i]
        winner = voters[0]
        for label in voters:
            if (votes[label] > votes[winner]) | ((votes[label] == votes[winner]) & (label < winner)):
                winner = label
        out[query] = winner
        for label in voters:
            votes[label] = 0.0


def elect(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`share_votes(...).argmax(axis=1)`, at a cost that does not grow with the number of classes."""
    winners = np.empty(len(labels), np.intp)
    _elect(labels, weights, np.zeros(labels.max() + 1), winners)
    return winners
