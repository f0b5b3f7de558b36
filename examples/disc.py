"""The data of examples 4 and 6: points in a square, labelled by whether they lie in a disc. 15% of labels are wrong."""

import numpy as np

rng = np.random.default_rng(0)


def draw(n_rows):
    points = rng.uniform(-1, 1, (n_rows, 2))
    is_inside = ((points**2).sum(axis=1) < 0.5) ^ (rng.random(n_rows) < 0.15)
    return points, is_inside.astype(int)


X, y = draw(300)
X_test, y_test = draw(2000)
