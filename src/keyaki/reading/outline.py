"""A tree's nodes from top to bottom, each with what leads to it and what it holds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keyaki.reading.conditions import Condition
from keyaki.reading.legend import Legend
from keyaki.trees.ensemble import BY_SET, Ensemble, spell_out, sum_below


class Branch(NamedTuple):
    """A node, and the branch that leads to it."""

    node: int  # a split's number, or `~leaf`
    parent: int | None
    depth: int
    last: Condition | None  # of this branch alone
    conditions: dict[int, Condition]  # by feature, from the root down
    weight: float
    values: np.ndarray  # each class's share, or the mean prediction


def outline(tree: Ensemble, legend: Legend, is_multiway: bool, max_depth: int | None = None) -> Iterator[Branch]:
    """If `is_multiway`, a chain of splits on one category, each to the right of the last, is one node."""
    splits, leaf_values = tree.splits, spell_out(tree).leaf_values
    weights = np.maximum(tree.leaf_weights.astype(np.float64), 1e-100)
    node_weights, node_sums = sum_below(tree, weights), sum_below(tree, weights[:, None] * leaf_values)

    def branch(node: int, parent: int | None, depth: int, last: Condition | None, conditions: dict) -> Branch:
        values = leaf_values[~node] if node < 0 else node_sums[node] / node_weights[node]
        return Branch(node, parent, depth, last, conditions, float(node_weights[node]), values)

    def children(parent: Branch) -> Iterator[Branch]:
        split, feature = splits[parent.node], int(splits[parent.node]["feature"])
        so_far = parent.conditions.get(feature) or Condition.of_nothing(feature, legend)
        if is_multiway and np.isfinite(split["threshold"]):  # missing values go down every branch
            so_far = so_far._replace(passes_missing=False)
        sides = []
        while True:
            sides.append((int(split["left"]), so_far.narrow(tree, split, False)))
            node, so_far = int(split["right"]), so_far.narrow(tree, split, True)
            if not (is_multiway and node >= 0 and split["kind"] == BY_SET and splits[node]["feature"] == feature):
                break
            split = splits[node]
        for is_right, (child, condition) in enumerate([*sides, (node, so_far)]):
            last = condition
            if split["kind"] != BY_SET:
                last = condition.without_bounds().narrow(tree, split, bool(is_right))
            yield branch(child, parent.node, parent.depth + 1, last, parent.conditions | {feature: condition})

    waiting = [branch(0 if len(splits) else ~0, None, 0, None, {})]
    while waiting:
        yield (parent := waiting.pop())
        if parent.node >= 0 and parent.depth != max_depth:
            waiting += reversed(list(children(parent)))
