"""Short columns that stand for whole ones, so that all shards of a table learn the same schema."""

from collections.abc import Collection, Sequence

import numpy as np

from keyaki._native.draws import STRIDE
from keyaki._shards import combined
from keyaki.table.columns import Coded, Column, Numbers, Times, to_coded

_SAMPLE_SIZE = 1000
_SHUFFLE, _UNSHUFFLE = np.uint64(STRIDE), np.uint64(pow(STRIDE, -1, 2**64))


def pool_columns(columns: dict[int, Column], marked: Collection[int]) -> dict[int, Column]:
    """Every level that any shard has, or a sample of numbers that includes the extremes. `marked` are categories."""
    digests = combined([[_digest(to_coded(column) if j in marked else column) for j, column in columns.items()]])
    return dict(zip(columns, map(_merge, zip(*digests, strict=True)), strict=True))


def _digest(column: Column) -> Column:
    if isinstance(column, Coded):
        return Coded(np.arange(len(levels := column.levels_in_use())), levels, column.declared)
    values = column.values
    if isinstance(column, Numbers) and column.missing is not None:
        values = values[~column.missing]
    if isinstance(column, Times):
        ticks = values[~np.isnat(values)].view(np.int64)
        finest = ticks[ticks % 1000 != 0][:1]
        return Times(np.append(_with_extremes(ticks), finest).view(values.dtype), column.zoned)
    return Numbers(_with_extremes(values) if values.dtype.kind in "iu" and values.itemsize == 8 else values[:1])


def sample_of_distinct(integers: np.ndarray) -> np.ndarray:
    """Those that come first in a fixed shuffle of all 64-bit integers, however they are divided among shards."""
    shuffled = np.sort(integers.view(np.uint64) * _SHUFFLE)
    return (shuffled[np.diff(shuffled, prepend=~shuffled[:1]) != 0][:_SAMPLE_SIZE] * _UNSHUFFLE).view(integers.dtype)


def _with_extremes(integers: np.ndarray) -> np.ndarray:
    return np.r_[sample_of_distinct(integers), integers.min(), integers.max()] if len(integers) else integers


def _merge(digests: Sequence[Column]) -> Column:
    if not any(isinstance(digest, Coded) for digest in digests):
        return digests[0]._replace(values=np.concatenate([digest.values for digest in digests]))  # type: ignore[union-attr,call-arg]
    coded = [to_coded(digest) for digest in digests]
    levels = list(dict.fromkeys(level for digest in coded for level in digest.levels))
    return Coded(np.arange(len(levels)), levels, any(digest.declared for digest in coded))
