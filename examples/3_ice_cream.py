"""One split: a tree picks the threshold that leaves the least Gini impurity."""

import numpy as np
import polars as pl

import keyaki as ky

temperature = np.array([12, 15, 18, 20, 22, 24, 26, 28, 30, 33])
sold = np.array([0, 0, 0, 1, 0, 1, 1, 1, 1, 1])


def gini(labels):
    return 2 * labels.mean() * (1 - labels.mean())


print(f"Impurity before any split: {gini(sold):.3f}")
for threshold in 16.5, 19, 21, 23:
    sides = sold[temperature <= threshold], sold[temperature > threshold]
    print(f"After a split at {threshold}: {sum(len(side) * gini(side) for side in sides) / len(sold):.3f}")

days = pl.DataFrame({"temperature": temperature})
model = ky.DecisionTreeClassifier(max_depth=1).fit(days, np.where(sold, "sold", "not sold"))
print(model.to_text())
ky.plots.tree(model).savefig("3_ice_cream.png")
