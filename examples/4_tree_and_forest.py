"""A deep tree learns the noise, and a forest of deep trees averages it away."""

from disc import X, X_test, y, y_test
from matplotlib.figure import Figure

import keyaki as ky

print("depth  train   test")
for depth in 1, 3, 5, 20:
    tree = ky.DecisionTreeClassifier(max_depth=depth).fit(X, y)
    print(f"{depth:5}  {tree.score(X, y):.3f}  {tree.score(X_test, y_test):.3f}")

for n_trees in 1, 10, 100:
    forest = ky.RandomForestClassifier(n_trees, max_depth=20, max_features=1).fit(X, y)
    print(f"Test accuracy with {n_trees} trees: {forest.score(X_test, y_test):.3f}")

figure = Figure((9, 3.8), layout="constrained")
for ax, (title, model) in zip(figure.subplots(1, 2), {"one tree": tree, "100 trees": forest}.items(), strict=True):
    ky.plots.boundary(model, X, y, ax=ax)
    ax.set_title(title)
figure.savefig("4_tree_and_forest.png")
