"""Writing frames, one after another, as one table. Users' text never becomes a formula or a terminal escape."""

import codecs
import datetime as dt
import errno
import io
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from keyaki._atomic import replacing
from keyaki.files.header import make_distinct
from keyaki.files.options import STANDARD_STREAM
from keyaki.files.typed import as_text

_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CELL_CHARACTERS = 2**20, 2**14, 2**15 - 1
_FORMULA = r"^(?:\s*[=+\-@＝＋－＠]|[\t\r])"
_HARMLESS = r"^\s*[-+]?(?:[0-9][0-9.,]*(?:[eE][-+]?[0-9]+)?%?)?\s*$"  # a signed number, or a sign alone
_CONTROLS = [*range(9), 11, 12, *range(14, 32), *range(127, 160), *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {chr(code): ascii(chr(code))[1:-1] for code in _CONTROLS}

Frames = Iterable[pl.DataFrame]


def write_table(frames: Frames, path: str | os.PathLike[str]) -> None:
    """The extension chooses the format. If anything fails, an old file stays whole."""
    if os.fspath(path) == STANDARD_STREAM:
        sys.stdout.flush()
        _write_delimited(frames, sys.stdout.buffer, for_terminal=True)
        sys.stdout.buffer.flush()
        return
    write = _writer_for(path)
    with replacing(path) as file:
        write(frames, file)


def _writer_for(path: str | os.PathLike[str]) -> Callable[[Frames, BinaryIO], None]:
    suffix = Path(path).suffix.lower()
    if suffix in (".xls", ".ods", ".json", ".jsonl", ".gz", ".zip", ".keyaki"):
        raise ValueError(f"Predictions cannot be written as {suffix}. End --output in .csv, .tsv, .xlsx or .parquet.")
    if suffix in (".xlsx", ".parquet"):
        return _write_workbook if suffix == ".xlsx" else _write_parquet
    return lambda frames, file: _write_delimited(frames, file, "\t" if suffix == ".tsv" else ",")


def _write_delimited(frames: Frames, file: BinaryIO, separator: str = ",", for_terminal: bool = False) -> None:
    for number, frame in enumerate(frames):
        if not number and not for_terminal:
            file.write(codecs.BOM_UTF8)  # without it Excel takes the file for the system's own encoding
        names = make_distinct(_defuse(pl.Series(frame.columns), for_terminal).to_list())
        columns = [column if _is_value(column) else _defuse(as_text(column), for_terminal) for column in frame]
        text = pl.DataFrame(dict(zip(names, columns, strict=True)))
        file.write(text.write_csv(include_header=not number, separator=separator).encode())


def _is_value(column: pl.Series) -> bool:
    return column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Date, pl.Datetime, pl.Time)


def _defuse(text: pl.Series, for_terminal: bool) -> pl.Series:
    if (is_formula := text.str.contains(_FORMULA)).any():
        text = ("'" + text).zip_with(is_formula & ~text.str.contains(_HARMLESS), text)
    return text.str.replace_many(_ESCAPES).str.replace_all("\r(\n)?", "\n") if for_terminal else text


def _write_parquet(frames: Frames, file: BinaryIO) -> None:
    # Polars cannot append to a file, but it joins many without holding them.
    with tempfile.TemporaryDirectory(prefix="keyaki-") as folder:
        parts = []
        try:
            for number, frame in enumerate(frames):
                parts.append(Path(folder) / f"{number}.parquet")
                frame.write_parquet(parts[-1], compression="uncompressed", statistics=False)
            pl.scan_parquet(parts, glob=False, low_memory=True).sink_parquet(file)
        except pl.exceptions.ComputeError as error:  # how polars reports a full disk
            raise OSError(errno.EIO, str(error).rpartition(": ")[2]) from error


def _write_workbook(frames: Frames, file: BinaryIO) -> None:
    import xlsxwriter

    settings = {"constant_memory": True, "nan_inf_to_errors": True, "remove_timezone": True}
    with tempfile.TemporaryDirectory(prefix="keyaki-") as folder:
        try:
            with xlsxwriter.Workbook(packed := io.BytesIO(), {**settings, "tmpdir": folder}) as book:
                _fill_sheet(frames, book)
        except xlsxwriter.exceptions.FileCreateError as error:
            traceback.clear_frames(error.args[0].__traceback__)  # closes its archive before our buffer goes
            raise error.args[0] from None
    file.write(packed.getvalue())


def _fill_sheet(frames: Frames, book: Any) -> None:
    sheet, row = book.add_worksheet(), 0
    forms = {dt.date: "yyyy-mm-dd", dt.datetime: "yyyy-mm-dd hh:mm:ss", dt.time: "hh:mm:ss"}
    styles = {kind: book.add_format({"num_format": form}) for kind, form in forms.items()}
    for frame in frames:
        if max(row, 1) + frame.height > _SHEET_ROWS or frame.width > _SHEET_COLUMNS:
            raise ValueError(
                f"A sheet holds at most {_SHEET_ROWS - 1:,} rows and {_SHEET_COLUMNS:,} columns. "
                "End --output in .csv or .parquet."
            )
        rows = pl.DataFrame([_for_sheet(column) for column in frame]).iter_rows()
        for cells in rows if row else chain([frame.columns], rows):
            for j, cell in enumerate(cells):
                if isinstance(cell, str):
                    sheet.write_string(row, j, cell)  # `write` would look for formulas and links
                elif cell is not None:
                    sheet.write(row, j, cell, styles.get(type(cell)))
            row += 1


def _for_sheet(column: pl.Series) -> pl.Series:
    if _is_value(column) and not (column.dtype.is_integer() and (column.cast(pl.Float64).abs() >= 1e15).any()):
        return column
    text = as_text(column)  # a spreadsheet keeps only 15 digits of a number
    if (text.str.len_chars() > _SHEET_CELL_CHARACTERS).any():
        raise ValueError(f"Column {column.name!r} has text too long for a sheet. End --output in .csv or .parquet.")
    return text
