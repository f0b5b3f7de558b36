"""Random numbers that depend on what they are for, such as a row's number, not on earlier draws."""

import numpy as np

from keyaki._native.compile import inlined, kernel

STRIDE = 0x9E3779B97F4A7C15  # of a stream's state, from each term to the next


@inlined
def mix(seed: int, number: int) -> int:
    """Term `number` of the random stream `seed`, as an int64 (SplitMix64; Steele, Lea and Flood, 2014)."""
    bits = np.uint64(seed) + np.uint64(number + 1) * np.uint64(STRIDE)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ (bits >> np.uint64(31)))  # type: ignore[return-value]


@inlined
def uniform(seed: int, number: int) -> float:
    """Term `number` of the stream `seed`, as a float in [0, 1)."""
    return (mix(seed, number) & (2**53 - 1)) * 2.0**-53


@kernel
def _fill_uniform(seed: int, out: np.ndarray) -> None:
    for row in range(len(out)):
        out[row] = uniform(seed, row)


def draw_for_rows(seed: int, n_rows: int) -> np.ndarray:
    """The first `n_rows` terms of the stream `seed`, as floats in [0, 1)."""
    draws = np.empty(n_rows)
    _fill_uniform(seed, draws)
    return draws
