"""Short columns that stand for whole ones, so that all shards of a table learn the same schema."""

from collections.abc import Collection, Sequence

import numpy as np

from keyaki._shards import combined
from keyaki.table.columns import Coded, Column, Numbers, Times, to_coded

_SAMPLE_SIZE = 1000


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
    sample = values[:: max(1, len(values) // _SAMPLE_SIZE)]
    if len(values) and values.dtype.kind in "iu":
        sample = np.append(sample, np.array([values.min(), values.max()]))
    return Times(sample, column.zoned) if isinstance(column, Times) else Numbers(sample)


def _merge(digests: Sequence[Column]) -> Column:
    if not any(isinstance(digest, Coded) for digest in digests):
        return digests[0]._replace(values=np.concatenate([digest.values for digest in digests]))  # type: ignore[union-attr,call-arg]
    coded = [to_coded(digest) for digest in digests]
    levels = list(dict.fromkeys(level for digest in coded for level in digest.levels))
    return Coded(np.arange(len(levels)), levels, any(digest.declared for digest in coded))
