"""Logistic regression: the chance of passing an exam after some hours of study."""

import numpy as np
from matplotlib.figure import Figure

import keyaki as ky

hours = np.arange(0.5, 5.5, 0.5).reshape(-1, 1)
passed = [0, 0, 0, 1, 0, 1, 0, 1, 1, 1]

model = ky.LogisticRegression(alpha=0).fit(hours, passed)  # no penalty
intercept, weight = model.intercept_[0], model.coef_[0, 0]
print(f"log odds = {intercept:.3f} + {weight:.3f} × hours, so the odds are even at {-intercept / weight:.2f} hours")
for studied in 1, 2.75, 4:
    print(f"After {studied} h, the chance is {model.predict_proba([[studied]])[0, 1]:.3f}")

figure, grid = Figure((5, 3.5), layout="constrained"), np.linspace(0, 5.5).reshape(-1, 1)
ax = figure.add_subplot(xlabel="hours", ylabel="chance of passing")
ax.plot(hours, passed, "o")
ax.plot(grid, model.predict_proba(grid)[:, 1])
figure.savefig("2_exam.png")
