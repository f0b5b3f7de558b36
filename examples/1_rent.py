"""Least squares: the straight line that best gives rent from floor area."""

import polars as pl
from matplotlib.figure import Figure

import keyaki as ky

flats = pl.DataFrame({"area": [20, 25, 30, 35, 40, 50, 60]})
rent = [6.5, 7.2, 8.1, 8.8, 9.9, 11.8, 13.5]

model = ky.LinearRegression().fit(flats, rent)
print(f"rent = {model.intercept_:.3f} + {model.coef_[0]:.3f} × area, with R² {model.score(flats, rent):.4f}")
print(f"A flat of 45 m² should cost {model.predict([[45]])[0]:.2f}")
print(model.summary())

figure = Figure((5, 3.5), layout="constrained")
ax = figure.add_subplot(xlabel="area (m²)", ylabel="rent")
ax.plot(flats["area"], rent, "o")
ax.plot(flats["area"], model.predict(flats))
figure.savefig("1_rent.png")
