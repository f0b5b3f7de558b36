"""Nearest neighbours: too few follow the noise, and too many lose the disc."""

from disc import X, X_test, y, y_test
from matplotlib.figure import Figure

import keyaki as ky

models = {k: ky.KNeighborsClassifier(k, standardize=False).fit(X, y) for k in (1, 5, 15, 51, 151)}
print("  k  train   test")
for k, model in models.items():
    print(f"{k:3}  {model.score(X, y):.3f}  {model.score(X_test, y_test):.3f}")

figure = Figure((12, 3.5), layout="constrained")
for ax, k in zip(figure.subplots(1, 3), (1, 15, 151), strict=True):
    ky.plots.boundary(models[k], X, y, ax=ax)
    ax.set_title(f"k = {k}")
figure.savefig("6_neighbours.png")
