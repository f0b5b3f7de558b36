"""The quick way through columns of bare numbers, which are most of most large files."""

from collections.abc import Collection

import polars as pl

from keyaki.files import numbers
from keyaki.files.source import PlainColumns
from keyaki.files.words import are_missing

_FIRST_CELLS = 200


def take_plain(text: pl.Series, plain: PlainColumns, extra_missing: Collection[str]) -> pl.Series | None:
    """A batch of a column as numbers, if that is all it holds and they can mean only one thing. Updates `plain`."""
    dtype = plain.dtypes.pop(text.name, None)
    if any(numbers.are_numbers(pl.Series([word])).item() for word in extra_missing):
        return None  # -999 would parse as a number
    if dtype is None and not _may_be_numbers(text.drop_nulls().head(_FIRST_CELLS)):
        return None
    values = None if dtype == pl.Float64 else _cast(text, pl.Int64, plain, extra_missing)
    if values is not None and numbers.are_codes(text.filter(text.str.starts_with("0"))).any():
        return None
    if values is None:
        values = _take_floats(text, plain, extra_missing, is_settled=dtype == pl.Float64)
    if values is not None:
        plain.dtypes[text.name] = values.dtype
    return values


def _may_be_numbers(text: pl.Series) -> bool:
    return text.str.contains(r"^[-+]?[0-9]*[.,]?[0-9]+(?:[eE][-+]?[0-9]+)?$").any()


def _take_floats(
    text: pl.Series, plain: PlainColumns, extra_missing: Collection[str], is_settled: bool
) -> pl.Series | None:
    mark = plain.mark
    if not is_settled:
        first = text.drop_nulls().head(_FIRST_CELLS)
        # Not 1.234, which has three places after one to three digits, and so may be a thousand.
        shown = first.str.extract(r"^[-+]?(?:(?:0?|[0-9]{4,})[.,][0-9]+|[0-9]+[.,](?:[0-9]{1,2}|[0-9]{4,}))$", 0)
        marks = shown.str.extract("([.,])").drop_nulls().unique()
        if len(marks) != 1 or mark not in (None, marks[0]):
            return None
        mark = marks[0]
    if mark == ",":
        if text.str.contains(".", literal=True).any():
            return None
        text = text.str.replace(",", ".", literal=True)
    if (values := _cast(text, pl.Float64, plain, extra_missing)) is not None:
        plain.mark = mark
    return values


def _cast(text: pl.Series, dtype: type[pl.DataType], plain: PlainColumns, extra: Collection[str]) -> pl.Series | None:
    values = text.cast(dtype, strict=False)
    if values.null_count() > text.null_count():
        words = text.filter(values.is_null()).drop_nulls()
        if words[0][-1:].isdigit() or not are_missing(words, extra).all():
            return None
        plain.missing[text.name] = words[0]
    return values
