"""Reading a whole file, with each column's type decided from all its cells."""

import math
import os
from bisect import bisect_right
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

import polars as pl

from keyaki._messages import listing, suggestion
from keyaki.files.conventions import Conventions
from keyaki.files.libsvm import LABEL, Libsvm
from keyaki.files.opening import naming_file, open_source
from keyaki.files.options import Options
from keyaki.files.plain import take_plain
from keyaki.files.source import Lines, PlainColumns, Remark, Remarks, Source
from keyaki.files.typed import as_text
from keyaki.files.values import Interpreter
from keyaki.files.words import find_name, match_names

_ROWS_WORTH_THREADS = 50_000


class Places:
    """Where each row of a table stood in its file."""

    def __init__(self, place: str, batches: Sequence[Lines]) -> None:
        self._place, self._batches, self._starts = place, batches, [0, *accumulate(map(len, batches))]

    def __call__(self, row: int) -> str:
        batch = bisect_right(self._starts, row) - 1
        return f"{self._place} {self._batches[batch][row - self._starts[batch]]}"


class Reading(NamedTuple):
    frame: pl.DataFrame  # of a LIBSVM file, only the label
    description: str
    remarks: list[Remark]
    conventions: dict[str, str]  # for the model to remember
    locate: Places
    unnamed: Collection[str] = ()
    sparse: Any = None  # a LIBSVM file's features


def read_whole(path: str | os.PathLike[str], options: Options, labels: Sequence[str] = ()) -> Reading:
    """In the columns called `labels`, yes and no stay words."""
    with naming_file(path, options), open_source(path, options) as source:
        if isinstance(source, Libsvm):
            features, y, first_index = source.read()
            frame, places = pl.DataFrame({LABEL: y}, nan_to_null=True), Places("row", [range(1, len(y) + 1)])
            return Reading(frame, source.description, [], {"first_index": str(first_index)}, places, sparse=features)
        options = replace(options, text=find_columns(options.text, source.names))
        return _read_source(source, options, match_names(labels, source.names).values())


def find_column(wanted: str, names: Sequence[str]) -> str:
    """The column that a user means, whatever its case and spacing."""
    if (name := find_name(wanted, names)) is None:
        raise ValueError(f"There is no column {wanted!r}.{suggestion(wanted, names)} The columns are {listing(names)}.")
    return name


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    """Several may be joined by commas."""
    wanted = [part for name in wanted for part in ([name] if find_name(name, names) else name.split(","))]
    return list(dict.fromkeys(find_column(name, names) for name in wanted))


def _read_source(source: Source, options: Options, labels: Collection[str]) -> Reading:
    remarks, plain = Remarks(source), PlainColumns(mark=options.decimal)
    columns, places = _collect(source, options, plain, remarks)
    text = [column for column in columns if column.dtype == pl.String]
    conventions = Conventions(source, options, remarks, lambda: [pl.DataFrame(text)], {})
    conventions.take_marks(plain)
    interpreter = Interpreter(options, conventions, remarks, places)

    def convert(column: pl.Series) -> pl.Series:
        if column.name in options.text:
            return as_text(column).replace(["", *options.missing], None)
        if column.dtype == pl.String:
            column = (
                interpreter.tidy(column, False) if source.is_typed else interpreter.infer(column, column.name in labels)
            )
        column = interpreter.without_missing_numbers(column)
        if source.is_typed:
            return column
        if column.dtype.is_float() and math.isnan(column.sum()):
            column = column.fill_nan(None)
        return interpreter.dates_in_disguise(column)

    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        is_long = any(len(column) > _ROWS_WORTH_THREADS for column in text)
        columns = list((pool.map if is_long else map)(convert, columns))
    empty = {column.name for column in columns if column.name in source.unnamed and not column.count()}
    if empty:
        remarks.add(f"Skipped columns with neither name nor values: {len(empty):,}")
    frame = pl.DataFrame({column.name: column for column in columns if column.name not in empty})
    return Reading(frame, source.description, list(remarks), conventions.to_remember(), places, source.unnamed)


def _collect(source: Source, options: Options, plain: PlainColumns, remarks: Remarks) -> tuple[list[pl.Series], Places]:
    """Every column whole: as numbers if it is plain from end to end, else as it is written."""
    parts: dict[str, list[pl.Series]] = {name: [] for name in source.names}
    candidates = set() if source.is_typed else set(source.names) - set(options.text)
    spoiled: set[str] = set()
    lines: list[Lines] = []
    for batch in source.batches(plain):
        for column in batch.cells.get_columns():
            if column.name in candidates and column.dtype == pl.String:
                if (values := take_plain(column, plain, options.missing)) is not None:
                    column = values
                else:
                    candidates.remove(column.name)
                    spoiled |= {column.name} if lines else set()
            parts[column.name].append(column)
        lines.append(batch.lines)
        remarks.add_lines(batch.remarks)
    if spoiled:  # their earlier cells became numbers, which have forgotten how they were written
        parts |= {name: [] for name in spoiled}
        for batch in source.batches(plain):
            for name in spoiled:
                parts[name].append(batch.cells[name])
    return [_join(pieces) for pieces in parts.values()], Places(source.place, lines)


def _join(pieces: list[pl.Series]) -> pl.Series:
    dtype = pieces[-1].dtype  # integers may have given way to floats
    return pieces[0] if len(pieces) == 1 else pl.concat([piece.cast(dtype) for piece in pieces], rechunk=False)
