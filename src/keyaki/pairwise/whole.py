"""Dense rows rounded to int16, whose tile is exact and takes little over half the time of float32's.

Two coordinates share an int32, so to the tile these are rows of half the length.
"""

import numpy as np

from keyaki._native.compile import kernel
from keyaki._native.memory import aligned_zeros, round_up
from keyaki.pairwise.rows import Rows
from keyaki.pairwise.tile import WIDTH, Frame, Points

# The greatest lengths within the frame. Every coordinate then fits int16, and every entry of a tile int32.
LONGEST_POINT, LONGEST_ROW = 2**14, 2**15 - 1


@kernel
def _round(dense: np.ndarray, centre: np.ndarray, factor: float, out: np.ndarray, sizes: np.ndarray) -> None:
    for row in range(len(dense)):
        size = 0
        for column in range(len(centre)):
            value = np.int32(np.rint((dense[row, column] - centre[column]) * factor))
            out[row, column] = value
            size += value * value  # type: ignore[assignment]
        sizes[row] = size


def round_rows(rows: Rows, frame: Frame, multiple: int) -> tuple[Rows, np.ndarray]:
    """The rows in a frame, with rows of zeros up to a multiple; and their sizes after rounding."""
    whole = np.zeros((round_up(rows.n_rows, multiple), round_up(len(frame.centre), 2)), np.int16)
    sizes = np.empty(rows.n_rows)
    _round(rows.dense, frame.centre, frame.factor, whole, sizes)
    return Rows.join(whole.view(np.int32)), sizes


def as_points(rounded: Rows, offsets: np.ndarray) -> Points:
    """`WIDTH` divides the number of rows. Those beyond `offsets` get the lowest offset there is."""
    panels = aligned_zeros((rounded.n_rows // WIDTH, rounded.dense.shape[1], WIDTH), np.int32)
    panels[:] = rounded.dense.reshape(len(panels), WIDTH, -1).transpose(0, 2, 1)
    padded = np.full(rounded.n_rows, -(2**31), np.int32)
    padded[: len(offsets)] = offsets
    return Points(panels, padded, np.zeros(1, np.int64), np.empty(0, np.uint32), np.empty(0, np.float32))
