"""Reading a CSV or Parquet file into a frame."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from keyaki.table.schema import has_stray_words

if TYPE_CHECKING:
    import polars as pl

_MISSING_NUMBERS = ["", "NA", "N/A", "NaN", "nan", "null", "NULL"]


def read_table(path: str | os.PathLike[str], *, text_columns: Collection[str] = ()) -> pl.DataFrame:
    """A polars frame from a Parquet file, or from a UTF-8 CSV file with one header line.

    A CSV column's type is decided from all its rows, except that `text_columns` stay as they are written.
    """
    import polars as pl

    with Path(path).open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
        file.seek(0)
        try:
            if is_parquet:
                return pl.read_parquet(file)
            frame = pl.read_csv(file, infer_schema=False)
        except pl.exceptions.NoDataError:
            raise ValueError(f"{path} is empty. Give a table with a header line and rows.") from None
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"{path} cannot be read as a table: {str(error).splitlines()[0]}") from None
    return frame.with_columns(_typed(column) for column in frame if column.name not in text_columns)


def _typed(text: pl.Series) -> pl.Series:
    import polars as pl

    values = text.replace(_MISSING_NUMBERS, [None] * len(_MISSING_NUMBERS))
    if values.str.contains(r"^0\d+$").any():
        return text
    for dtype in pl.Int64, pl.Float64:
        if (numbers := values.cast(dtype, strict=False)).null_count() == values.null_count():
            return numbers
    words = values.filter(numbers.is_null()).drop_nulls()
    if has_stray_words(numbers.drop_nulls().n_unique(), words.n_unique()):
        line = (values == words[0]).arg_true()[0] + 2
        raise ValueError(
            f"Column {text.name!r} holds numbers but has {words[0]!r} on line {line}. Correct or empty it."
        )
    for pattern in "%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f":
        with contextlib.suppress(pl.exceptions.PolarsError):
            return values.str.to_datetime(pattern) if "%H" in pattern else values.str.to_date(pattern)
    return text
