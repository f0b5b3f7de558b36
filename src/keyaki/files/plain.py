"""The quick way through columns of bare numbers, which are most of most large files."""

import re
from collections.abc import Collection

import polars as pl

from keyaki.files import numbers
from keyaki.files.source import PlainColumns
from keyaki.files.words import are_missing

_FIRST_CELLS = 200
_INTEGER = re.compile(r"[-+]?[0-9]+")
# Not 1.234, which has three places after one to three digits, and so may be a thousand.
_FRACTION = re.compile(r"[-+]?(?:(?:0?|[0-9]{4,})([.,])[0-9]+|[0-9]+([.,])(?:[0-9]{1,2}|[0-9]{4,}|[0-9]+e[-+]?[0-9]+))")


def take_plain(text: pl.Series, plain: PlainColumns, extra_missing: Collection[str]) -> pl.Series | None:
    """A batch of a column as numbers, if that is all it holds and they can mean only one thing. Updates `plain`."""
    dtype = plain.dtypes.pop(text.name, None)
    first = [] if dtype == pl.Float64 else text.drop_nulls().head(_FIRST_CELLS).to_list()
    mark = plain.mark if dtype == pl.Float64 else _mark_shown(first)
    if mark is not None:
        values = _take_floats(text, mark, plain, extra_missing)
    elif dtype is not None or any(map(_INTEGER.fullmatch, first)):
        values = _cast(text, pl.Int64, plain, extra_missing)
        if values is not None and numbers.are_codes(text.filter(text.str.starts_with("0"))).any():
            return None
    else:
        return None
    if values is not None:
        plain.dtypes[text.name] = values.dtype
    return values


def _mark_shown(cells: list[str]) -> str | None:
    return next((match[1] or match[2] for match in map(_FRACTION.fullmatch, cells) if match), None)


def _take_floats(text: pl.Series, mark: str, plain: PlainColumns, extra_missing: Collection[str]) -> pl.Series | None:
    if plain.mark not in (None, mark):
        return None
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
