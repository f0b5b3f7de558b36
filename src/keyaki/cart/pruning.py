"""Cost-complexity pruning (Breiman and others, 1984): minimise impurity + alpha × the number of leaves."""

import heapq

import numpy as np

from keyaki.cart.tree import Tree


def prune_at(tree: Tree) -> np.ndarray:
    """For each split, the least alpha that removes it. A child's is never above its parent's.

    Splits go in blocks, each at its mean gain. Working upwards, a split joins with the blocks below it that
    would outlast it, since those can only go when it does.
    """
    splits, gains = tree.ensemble.splits, tree.gains.tolist()
    children = list(zip(splits["left"].tolist(), splits["right"].tolist(), strict=True))
    alphas = [0.0] * len(gains)
    blocks_below: dict[int, list[tuple[float, float, int]]] = {}  # heaps of (-alpha, gain, n_splits)
    for split in reversed(range(len(gains))):
        fewer, blocks = sorted((blocks_below.pop(child, []) for child in children[split]), key=len)
        for block in fewer:
            heapq.heappush(blocks, block)
        gain, size = gains[split], 1
        while blocks and -blocks[0][0] >= gain / size:
            _, more_gain, more_size = heapq.heappop(blocks)
            gain, size = gain + more_gain, size + more_size
        alphas[split], blocks_below[split] = gain / size, blocks
        heapq.heappush(blocks, (-gain / size, gain, size))
    for split, pair in enumerate(children):
        for child in pair:
            if child >= 0:
                alphas[child] = min(alphas[child], alphas[split])
    return np.array(alphas)


def prune(tree: Tree, keep: np.ndarray) -> tuple[Tree, np.ndarray]:
    """The tree of the splits to `keep`, its leaves still without values, and the new leaf of each old one."""
    old = tree.ensemble
    n_splits, n_nodes = len(keep), 2 * len(keep) + 1
    children = np.stack([old.splits["left"], old.splits["right"]], axis=1)
    children = np.where(children < 0, n_splits + ~children, children)  # as nodes: splits, then leaves
    # Point each node below a removed split at its parent, then jump until all point at the new leaves.
    owners = np.arange(n_nodes)
    owners[children[~keep]] = np.flatnonzero(~keep)[:, None]
    for _ in range(n_splits.bit_length()):
        owners = owners[owners]
    leaf_nodes, new_leaves = np.unique(owners[n_splits:], return_inverse=True)
    numbers = np.zeros(n_nodes, np.int32)
    numbers[:n_splits], numbers[leaf_nodes] = np.cumsum(keep) - 1, ~np.arange(len(leaf_nodes))

    splits = old.splits[keep]
    splits["left"], splits["right"] = numbers[children[keep]].T
    weights = np.bincount(new_leaves, old.leaf_weights).astype(np.float32)
    ensemble = old._replace(tree_starts=np.array([0, len(splits)]), splits=splits, leaf_weights=weights)
    return Tree(ensemble, tree.gains[keep], _merge_draws(tree, new_leaves)), new_leaves


def _merge_draws(tree: Tree, new_leaves: np.ndarray) -> np.ndarray:
    """The draw of one old leaf in each new one, chosen by weight: the first to arrive in an exponential race."""
    if not len(tree.leaf_draws):
        return tree.leaf_draws
    waits = np.random.default_rng(len(new_leaves)).exponential(size=len(new_leaves))
    order = np.lexsort((waits / np.maximum(tree.ensemble.leaf_weights, 1e-37), new_leaves))
    return tree.leaf_draws[order[np.unique(new_leaves[order], return_index=True)[1]]]
