"""The public way to read a table."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from keyaki.files.limits import MOST_COLUMNS, is_too_sparse
from keyaki.files.options import Options

if TYPE_CHECKING:
    import numpy as np
    import polars as pl

    from keyaki.files.source import Remark


def read_table(
    path: str | os.PathLike[str],
    *,
    model: Any = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: int | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    missing: Sequence[str] = (),
    text: Sequence[str] = (),
) -> pl.DataFrame:
    """A polars frame from delimited text, xlsx, Parquet, JSON Lines or LIBSVM, gzipped or not.

    >>> frame = read_table("sales.csv")
    >>> model.predict(read_table("new.xlsx", model=model))

    Raises `ValueError` where two readings would give different values, naming the option that settles it.
    Warns when it leaves out a row that is not empty, such as a closing total.

    Parameters
    ----------
    path : str or path
        The file, or "-" for standard input. Its content decides the format.
    model : fitted estimator, optional
        Give only this model's columns, typed and spelt as in its training, as `keyaki predict` reads them.
    sheet : str or int, optional
        A workbook's sheet, by name or counting from 1. By default, the first visible one that holds a table.
    encoding : str, optional
        Any of Python's codecs. UTF-8, UTF-16, Shift_JIS and Windows-1252 need no naming.
    separator : str, optional
        One character. Comma, semicolon, tab and bar need no naming.
    header : int, optional
        The line that holds the names, counting from 1, or 0 if there is none.
    decimal : "point" or "comma", optional
        The decimal mark.
    date_order : "dmy", "mdy" or "ymd", optional
        How to read a date such as 01/02/03.
    missing : list of str
        Further spellings of a missing value, such as "unknown" or "-999".
    text : list of str
        Columns to leave exactly as they are written.
    """
    import polars as pl

    from keyaki.files.stream import Stream
    from keyaki.files.whole import read_whole

    options = Options(sheet, encoding, separator, header, decimal, date_order, missing, text)
    if model is not None:
        model._check_fitted()
        stream = Stream(path, options, model._encoder.schema)
        parts = [part.features for part in stream]
        _warn(path, stream.remarks)
        frames = [part if isinstance(part, pl.DataFrame) else _dense(path, part, 1) for part in parts]
        return pl.concat(frames, how="vertical_relaxed")
    reading = read_whole(path, options)
    _warn(path, reading.remarks)
    if reading.sparse is None:
        return reading.frame
    return reading.frame.hstack(_dense(path, reading.sparse, int(reading.conventions["first_index"])))


def read_libsvm(path: str | os.PathLike[str]) -> tuple[Any, np.ndarray]:
    """The features of a LIBSVM file as a SciPy CSR matrix, and its labels.

    The first column is index 1, unless the file uses index 0.
    """
    from keyaki.files.whole import read_whole

    reading = read_whole(path, Options())
    if reading.sparse is None:
        raise ValueError(f"{path} is {reading.description}, not LIBSVM. Use read_table.")
    return reading.sparse, reading.frame.to_series().to_numpy()


def _warn(path: str | os.PathLike[str], remarks: Iterable[Remark]) -> None:
    for remark in remarks:
        if remark.is_caution:
            warnings.warn(f"{path}: {remark.text}", stacklevel=3)


def _dense(path: str | os.PathLike[str], matrix: Any, first_index: int) -> pl.DataFrame:
    import polars as pl

    n_rows, n_columns = matrix.shape
    if n_columns > MOST_COLUMNS or is_too_sparse(n_rows * n_columns, matrix.nnz):
        raise ValueError(f"{path} is too sparse for a frame, at {n_rows:,} × {n_columns:,}. Use keyaki.read_libsvm.")
    return pl.from_numpy(matrix.toarray(order="F"), [str(first_index + j) for j in range(n_columns)], orient="row")
