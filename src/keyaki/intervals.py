"""Conformal prediction intervals: as wide as the errors that a model made on rows that it had not seen.

Rows are put in bands by their prediction, and each band has its own width, so an interval is narrow where the model
does well. This is Mondrian split conformal prediction (Vovk, Gammerman and Shafer, 2005).
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from keyaki._parameters import Allowed
from keyaki.store.checks import array_part, require
from keyaki.store.container import Parts
from keyaki.table.target import check_numbers

_MOST_KEPT = 5000
_MOST_BANDS = 10
_FEWEST_MISSES = 20  # that a band is expected to hold; with fewer, its width would be mostly chance


class Errors(NamedTuple):
    """The field names are part of the file format."""

    predicted: np.ndarray  # (n_rows,) float64, rising
    sizes: np.ndarray  # (n_rows,) float64: how far each was from the truth

    @classmethod
    def of(cls, y: Any, predicted: Any) -> Self:
        predicted = check_numbers(predicted, len(predicted), "The prediction")
        if not len(predicted):
            raise ValueError("There are no rows to calibrate intervals on. Give some that the model has not seen.")
        sizes, order = np.abs(check_numbers(y, len(predicted), "y") - predicted), np.argsort(predicted, kind="stable")
        kept = order[np.linspace(0, len(order) - 1, min(len(order), _MOST_KEPT)).round().astype(np.intp)]
        return cls(predicted[kept].astype(np.float64), sizes[kept].astype(np.float64))

    def bounds(self, predicted: np.ndarray, level: float) -> np.ndarray:
        """(n_rows, 2): a lower and an upper bound, which hold the truth for a share `level` of rows."""
        if not (Allowed(float).admits(level) and 0 < level < 1):
            raise ValueError(f"An interval's level must lie between 0 and 1, as 0.9 does, but is {level!r}.")
        n_rows, overall = len(self.sizes), _half_width(self.sizes, level)
        if overall is None:
            raise ValueError(
                f"An interval at level {level:g} takes at least {math.ceil(level / (1 - level) - 1e-9):,} unseen rows "
                f"to calibrate, and this model has {n_rows:,}. Lower the level"
                f"{', or give it more rows' * (n_rows < _MOST_KEPT)}."
            )
        n_bands = min(max(int(n_rows * (1 - level) / _FEWEST_MISSES + 1e-9), 1), _MOST_BANDS)
        edges = np.unique(self.predicted[np.arange(1, n_bands) * n_rows // n_bands])
        widths = [_half_width(band, level) for band in np.split(self.sizes, np.searchsorted(self.predicted, edges))]
        reach = np.array([overall if width is None else width for width in widths])
        reach = reach[np.searchsorted(edges, predicted, "right")]
        return np.stack([predicted - reach, predicted + reach], axis=1)

    @classmethod
    def from_parts(cls, parts: Parts) -> Self:
        predicted = array_part(parts["predicted"], np.float64, None)
        sizes = array_part(parts["sizes"], np.float64, len(predicted))
        require(len(sizes) and (np.diff(predicted) >= 0).all() and (sizes >= 0).all())
        return cls(predicted, sizes)


def _half_width(sizes: np.ndarray, level: float) -> float | None:
    """The size that a further error stays within with probability `level` or more. None if too few are known."""
    rank = max(math.ceil((len(sizes) + 1) * level - 1e-9), 1)
    return float(np.partition(sizes, rank - 1)[rank - 1]) if rank <= len(sizes) else None
