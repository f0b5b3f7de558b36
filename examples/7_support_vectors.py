"""Support vector machines: the widest margin between two clouds, and a kernel where no line will do."""

import numpy as np
from matplotlib.figure import Figure

import keyaki as ky

rng = np.random.default_rng(0)
clouds = np.vstack([rng.normal([2, 2], 0.6, (20, 2)), rng.normal([-2, -2], 0.6, (20, 2))])
sides = np.repeat([1, -1], 20)
line = ky.SVC(kernel="linear", C=2.5, standardize=False).fit(clouds, sides)
print(f"w = ({line.coef_[0, 0]:.3f}, {line.coef_[0, 1]:.3f}), b = {line.intercept_[0]:.3f}")
print(f"The margin is {line.margin_width_:.2f} wide, and rests on {len(line.support_)} support vectors")

points = np.random.default_rng(0).uniform(-1, 1, (200, 2))
squares = (points**2).sum(axis=1)
labels = np.where(squares < 0.5, 1, -1)
for name, table in {"as it is": points, "with x₁² + x₂² added": np.column_stack([points, squares])}.items():
    model = ky.SVC(kernel="linear", C=0.5, standardize=False).fit(table, labels)
    print(f"A linear SVM on a disc, {name}: {model.score(table, labels):.3f}")

# The kernel (a·c)² finds the same squares without being given them.
curve = ky.SVC(kernel="poly", degree=2, gamma=1, C=10, standardize=False).fit(points, labels)
print(f"With the square kernel: {curve.score(points, labels):.3f}")

figure = Figure((11, 3.8), layout="constrained")
left, right = figure.subplots(1, 2)
ky.plots.boundary(line, clouds, sides, ax=left)
ky.plots.boundary(curve, points, labels, ax=right)
figure.savefig("7_support_vectors.png")
