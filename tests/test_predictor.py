"""The sieve and the walk against following the stored splits in Python."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from keyaki.table.features import DenseFeatures
from keyaki.trees.ensemble import BY_SET, MISSING_RIGHT, SPLIT, Ensemble, ensemble_from_parts, ensemble_to_parts
from keyaki.trees.predictor import Predictor

N_LEVELS = {3: 5, 4: 255}


def random_ensemble(rng, tree_sizes, thresholds, width):
    splits, sets = np.zeros(sum(tree_sizes), SPLIT), []
    starts = np.cumsum([0, *tree_sizes])
    for tree in np.split(splits, starts[1:-1]):
        open_ends = [(0, "left"), (0, "right")] if len(tree) else []
        for number in range(1, len(tree)):
            parent, side = open_ends.pop(rng.integers(len(open_ends)))
            tree[side][parent] = number
            open_ends += [(number, "left"), (number, "right")]
        for leaf, (parent, side) in enumerate(open_ends):
            tree[side][parent] = ~leaf
    for split in splits:
        split["feature"], split["kind"], split["threshold"] = (
            rng.integers(1, 5),
            rng.integers(2),
            rng.choice(thresholds),
        )
        if split["feature"] in N_LEVELS:
            split["kind"], split["threshold"] = BY_SET, len(sets)
            sets.append(rng.integers(256, size=rng.integers(N_LEVELS[split["feature"]] // 8 + 1) + 1))
    n_leaves = len(splits) + len(tree_sizes)
    ensemble = Ensemble(
        rng.normal(size=3), starts, rng.integers(4 - width, size=len(tree_sizes)), splits,
        np.empty(0, np.int32), rng.normal(size=(n_leaves, width)), np.ones(n_leaves, np.float32),
        np.cumsum([0, *map(len, sets)]), np.concatenate([[], *sets]).astype(np.uint8),
    )  # fmt: skip
    return ensemble_from_parts(ensemble_to_parts(ensemble), 5, 3)


def follow(ensemble, row):
    raw = ensemble.baseline.copy()
    for tree, (start, output) in enumerate(zip(ensemble.tree_starts, ensemble.tree_outputs, strict=False)):
        node = 0 if ensemble.tree_starts[tree + 1] > start else ~0
        while node >= 0:
            threshold, left, right, feature, kind = ensemble.splits[start + node].item()
            if kind == BY_SET:
                bits = ensemble.set_bytes[slice(*ensemble.set_starts[int(threshold) :][:2])]
                bits = np.unpackbits(bits, bitorder="little")
                goes_right = bits[int(row[feature]) + 1 if row[feature] + 1 < len(bits) else 0]
            else:
                goes_right = kind == MISSING_RIGHT if np.isnan(row[feature]) else row[feature] > threshold
            node = right if goes_right else left
        values = ensemble.leaf_values[start + tree + ~node]
        raw[output : output + len(values)] += values
    return raw


@pytest.mark.parametrize("n_rows", [1, 9, 530])
@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize(
    ("tree_sizes", "n_thresholds", "has_sieve"),
    [
        ([0], 5, True),
        ([0, 1, 2, 3, 7, 8, 30, 0, 63, 64, 255], 99, True),
        ([256, 3], 5, False),
        ([200] * 9, 9999, False),
    ],
)
def test_every_route_gives_the_stored_trees_answer(n_rows, width, tree_sizes, n_thresholds, has_sieve):
    rng = np.random.default_rng(0)
    thresholds = np.append(rng.normal(size=n_thresholds), [0, np.inf, -np.inf])
    ensemble = random_ensemble(rng, tree_sizes, thresholds, width)
    X = np.column_stack(
        [rng.choice(thresholds, (n_rows, 3)), rng.integers(5, size=n_rows), rng.integers(255, size=n_rows)]
    )
    X[rng.random(X.shape) < 0.1] = np.nan
    expected, predictor = [follow(ensemble, row) for row in X], Predictor(ensemble, N_LEVELS)
    assert (predictor._sieve is not None) == has_sieve
    for features in DenseFeatures(X.T, n_rows), sparse.csr_array(X):
        out = np.zeros((n_rows, 3))
        predictor.score(features, 2, lambda rows, raw, out=out: np.copyto(out[rows], raw.T[: len(out[rows])]))
        assert_array_equal(out, expected)
    assert_array_equal(predictor.score_few(X[:1])[:, 0], expected[0])
