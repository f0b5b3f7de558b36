"""Boosting: trees of one split, each fitted to what the others have left, add up to a sine wave."""

import numpy as np
from matplotlib.figure import Figure

import keyaki as ky

rng = np.random.default_rng(0)
X = np.sort(rng.uniform(0, 1, 100)).reshape(-1, 1)
y = np.sin(2 * np.pi * X[:, 0]) + rng.normal(0, 0.2, 100)
grid = np.linspace(0, 1, 500).reshape(-1, 1)
wave = np.sin(2 * np.pi * grid[:, 0])


def rmse(errors):
    return np.sqrt(np.mean(errors**2))


model = ky.GradientBoostingRegressor(200, max_depth=1, learning_rate=0.3, min_samples_leaf=1, early_stopping=False)
model.fit(X, y)
on_rows, on_grid = list(model.staged_predict(X)), list(model.staged_predict(grid))
print("rounds  train   test")
for n in 1, 5, 20, 50, 200:
    print(f"{n:6}  {rmse(on_rows[n - 1] - y):.3f}  {rmse(on_grid[n - 1] - wave):.3f}")

figure = Figure((6, 3.8), layout="constrained")
ax = figure.add_subplot(xlabel="x", ylabel="y")
ax.plot(X, y, ".", color="grey")
for n in 1, 5, 50:
    ax.plot(grid, on_grid[n - 1], label=f"after round {n}")
ax.legend()
figure.savefig("5_boosted_stumps.png")
