"""Growing a multiway tree, and pruning it by its estimated errors."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from keyaki.quinlan.questions import BY_LEVEL, BY_PRESENCE, Questions, find_questions, join_questions
from keyaki.table.edges import midway
from keyaki.table.features import DenseFeatures, Features, gather
from keyaki.table.target import Target

_MOST_CELLS = 2**21  # features × rows × classes, looked at together
_NO_GAIN = 1e-10  # bits for each unit of weight


class Style(NamedTuple):
    by_ratio: bool  # C4.5's choice of question, rather than ID3's
    max_depth: int | None
    least_weight: float  # in each of two branches


@dataclass(repr=False, eq=False)
class Node:
    amounts: np.ndarray  # each class's weight
    feature: int = -1
    threshold: float = np.nan  # infinite to ask whether the value is present
    levels: list[int] = field(default_factory=list)  # for a category, each branch's; the heaviest is last
    gain: float = 0.0  # bits × weight
    children: list[int] = field(default_factory=list)  # later places in the list of nodes


def grow(features: Features, is_category: np.ndarray, target: Target, style: Style) -> list[Node]:
    """A row that lacks the value asked for goes down every branch, with a share of its weight."""
    weight = np.ones(len(target.values)) if target.weight is None else target.weight
    nodes: list[Node] = []
    waiting = [(-1, 0, np.flatnonzero(weight), np.ones(np.count_nonzero(weight)))]
    while waiting:
        parent, depth, rows, shares = waiting.pop()
        weights = weight[rows] * shares
        if nodes:
            nodes[parent].children.append(len(nodes))
        nodes.append(node := Node(np.bincount(target.values[rows], weights, target.n_classes)))
        if depth == style.max_depth or np.count_nonzero(node.amounts) < 2 or shares.sum() < 2 - 1e-9:
            continue
        questions = _ask_every_feature(features, is_category, rows, target.values[rows], weights, style)
        if (best := _choose(questions, weights.sum(), style)) is None:
            continue
        node.feature, node.gain = int(questions.feature[best]), max(0.0, float(questions.gain[best]))
        values = gather(features, np.array([node.feature]), rows)[0]
        is_shared = np.isnan(values) & (questions.kind[best] != BY_PRESENCE)
        if questions.kind[best] == BY_LEVEL:
            sizes = np.bincount(values[~is_shared].astype(np.intp), weights[~is_shared])
            node.levels = sorted(np.flatnonzero(sizes).tolist(), key=lambda level: level == sizes.argmax())
            branches = (values == level for level in reversed(node.levels))
        elif questions.kind[best] == BY_PRESENCE:
            node.threshold, branches = np.inf, (side for side in (np.isnan(values), ~np.isnan(values)))
        else:
            node.threshold = midway(questions.below[best], questions.above[best])
            branches = (side for side in (values > node.threshold, values <= node.threshold))
        known_weight = weights[~is_shared].sum()
        for is_in in branches:
            new_shares = shares * np.where(is_shared, weights[is_in].sum() / known_weight, is_in)
            waiting.append((len(nodes) - 1, depth + 1, rows[new_shares > 0], new_shares[new_shares > 0]))
    return nodes


def _ask_every_feature(
    features: Features, is_category: np.ndarray, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray, style: Style
) -> Questions:
    classes, labels = np.unique(labels, return_inverse=True)
    if isinstance(features, DenseFeatures):
        varying = np.arange(features.shape[1])
    else:
        varying = np.union1d(features[rows].indices, [0]).astype(np.intp)
    n_blocks, least = len(varying) * len(rows) * len(classes) // _MOST_CELLS + 1, style.least_weight * (1 - 1e-9)
    return join_questions(
        [
            find_questions(block, gather(features, block, rows), is_category[block], labels, weights, least)
            for block in np.array_split(varying, min(n_blocks, len(varying)))
        ]
    )


def _choose(questions: Questions, weight: float, style: Style) -> int | None:
    """ID3 takes the largest gain. C4.5 takes the best gain ratio among questions of at least average gain."""
    if not len(questions.gain):
        return None
    merit = questions.gain / weight
    if style.by_ratio:
        gain = questions.gain - np.log2(questions.n_cuts)  # the cost of naming the threshold (Quinlan, 1996)
        is_useful = gain > _NO_GAIN * weight
        if not is_useful.any():
            return None
        is_good = is_useful & (gain >= gain[is_useful].mean() - _NO_GAIN * weight)
        merit = np.where(is_good, gain / np.maximum(questions.split_information, _NO_GAIN * weight), -1.0)
    return int(np.lexsort((questions.feature, -merit.round(10)))[0])


def prune_by_errors(nodes: list[Node], confidence: float) -> None:
    """From the bottom up, make a leaf of each node that would err no more as one.

    A leaf's error rate is taken as the highest under which as few errors as it made have a chance of `confidence`.
    """
    amounts = np.array([node.amounts for node in nodes])
    sizes, right = amounts.sum(axis=1), amounts.max(axis=1)
    errors = sizes * betaincinv(sizes - right + 1, right, 1 - confidence)
    for place, node in reversed(list(enumerate(nodes))):
        if node.children and (below := errors[node.children].sum()) < errors[place]:
            errors[place] = below
        else:
            node.children = []
