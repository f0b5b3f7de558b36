"""Storing a multiway tree as a binary one, in which a category's branches are a chain of splits.

outlook ─ sunny, overcast, rain    becomes    sunny? ─ no → overcast? ─ no → the rest, as rain
"""

import numpy as np

from keyaki.quinlan.growth import Node
from keyaki.trees.ensemble import BY_SET, MISSING_LEFT, MISSING_RIGHT, SPLIT, Ensemble


def to_ensemble(nodes: list[Node], n_features: int) -> tuple[Ensemble, np.ndarray]:
    """The tree, and each feature's gain."""
    leaves: list[np.ndarray] = []
    kept, numbers, n_splits = [0], {}, 0
    for place in kept:  # grows as it goes, and so leaves out what was pruned
        node = nodes[place]
        kept += node.children
        numbers[place] = n_splits if node.children else ~len(leaves)
        n_splits += max(0, len(node.children) - 1)
        leaves += [] if node.children else [node.amounts]

    splits: list[tuple[float, int, int, int, int]] = []
    gains = np.zeros(n_features)
    sets: dict[int, int] = {}  # by the one level that it sends left
    for node in (nodes[place] for place in kept if nodes[place].children):
        gains[node.feature] += node.gain
        *lefts, last = (numbers[child] for child in node.children)
        for link, left in enumerate(lefts):
            right = last if link + 1 == len(lefts) else len(splits) + 1
            if node.levels:
                splits.append((sets.setdefault(node.levels[link], len(sets)), left, right, node.feature, BY_SET))
            else:
                left_weight, right_weight = (nodes[child].amounts.sum() for child in node.children)
                kind = MISSING_RIGHT if node.threshold == np.inf or right_weight >= left_weight else MISSING_LEFT
                splits.append((node.threshold, left, right, node.feature, kind))

    bits = np.array(list(sets), np.int64) + 1
    set_starts = np.append(0, np.cumsum(bits // 8 + 1))
    set_bytes = np.full(set_starts[-1], 255, np.uint8)
    set_bytes[set_starts[1:] - 1] = 255 - (1 << bits % 8)
    weights = np.sum(leaves, axis=1)
    ensemble = Ensemble(
        baseline=np.zeros(len(leaves[0])),
        tree_starts=np.array([0, len(splits)]),
        tree_outputs=np.zeros(1, np.int64),
        splits=np.array(splits, SPLIT),
        leaf_entries=np.empty(0, np.int32),
        leaf_values=np.array(leaves) / weights[:, None],
        leaf_weights=(weights * min(1.0, 1e30 / weights.max())).astype(np.float32),
        set_starts=set_starts,
        set_bytes=set_bytes,
    )
    return ensemble, gains
