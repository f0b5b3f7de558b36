"""Delimited text, in blocks of whole records. Polars parses a regular block and `records` any other."""

import contextlib
import io
from collections import deque
from collections.abc import Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import polars as pl

from keyaki.files.body import EMPTY_ROWS, to_batch
from keyaki.files.layout import HEAD_ROWS, find_layout
from keyaki.files.limits import MOST_CELL_CHARACTERS, is_too_sparse
from keyaki.files.options import Options
from keyaki.files.records import SEPARATOR_NAMES, find_dialect, read_line, read_rows
from keyaki.files.scans import (
    NEWLINE,
    QUOTE,
    count_byte,
    may_have_line_over,
    may_have_padded_integer,
    quotes_are_regular,
)
from keyaki.files.source import Batch, PlainColumns, Source

BLOCK_BYTES = 8 * 2**20
END_BYTES = 2**16  # the first block is small, to find the plain columns soon, and the last holds any footer
_HEAD_BYTES = 2**22
_BLOCKS_AT_ONCE = 2  # polars leaves cores idle as it begins and ends each
_FIRST_BYTES_PER_COLUMN = 100  # so that a wide table shows more than a row or two
_DOS_END = b"\x1a"
_MOST_LINES_TO_CLOSE = 1000  # a quoted cell at a block's end


class _Block(NamedTuple):
    data: bytes  # a line feed, which keeps polars from taking a first cell for gzip's signature, then whole records
    is_regular: bool
    is_last: bool = False


class _Parsed(NamedTuple):
    cells: pl.DataFrame
    n_lines: int
    starts: np.ndarray | None  # each row's line within the block, if any row has several
    empty: np.ndarray  # rows

    def to_batch(self, line: int) -> Batch:
        lines = range(line, line + self.n_lines) if self.starts is None else line + self.starts
        if not len(self.empty):
            return Batch(self.cells, lines)
        is_kept = np.ones(self.cells.height, bool)
        is_kept[self.empty] = False
        lines = np.asarray(lines)
        return Batch(self.cells.filter(is_kept), lines[is_kept], {EMPTY_ROWS: lines[self.empty]})


class Delimited(Source):
    def __init__(self, path: Path, start: int, encoding: str, options: Options, expected: Collection[str]) -> None:
        """`path` holds UTF-8 from byte `start` on."""
        self._path = path
        with path.open("rb") as file:
            file.seek(start)
            self._dialect = find_dialect((file.read(2**18) + read_line(file)).decode(), options.separator)
            self.separator = self._dialect.separator
            file.seek(start)
            rows, offsets = [], {1: start}
            for row in islice(read_rows(file, self._dialect, 1), HEAD_ROWS + (options.header or 0)):
                offsets[row.line], start = start, file.tell()
                rows.append(row)
                if start > _HEAD_BYTES and len(rows) > 10 + (options.header or 0):
                    break
        if rows and self.separator.join(rows[0].cells).lower() == f"sep={self.separator}":
            del rows[0]  # a hint for Excel
        self._layout = find_layout(rows, options, expected, may_name_rows=self.separator != ",")
        self._start = offsets.get(self._layout.first_line, start)
        self.names, self.unnamed, self.opening_remarks = self._layout.names, self._layout.unnamed, self._layout.remarks
        names = SEPARATOR_NAMES | {" ": "space"}
        kind = f"{names.get(self.separator, repr(self.separator))}-separated " * (len(self.names) > 1)
        self.description = f"{kind}text in {encoding}"

    def batches(self, plain: PlainColumns) -> Iterator[Batch]:
        line, is_read = self._layout.first_line, False
        first_size = max(END_BYTES, _FIRST_BYTES_PER_COLUMN * len(self.names))
        waiting: deque[tuple[_Block, Future[_Parsed | None]]] = deque()
        with self._path.open("rb") as file, ThreadPoolExecutor(_BLOCKS_AT_ONCE) as pool:
            file.seek(self._start)
            while waiting or not is_read:
                is_first = line == self._layout.first_line
                while not is_read and len(waiting) < (1 if is_first else _BLOCKS_AT_ONCE + 1):
                    block = self._next_block(file, first_size if is_first else BLOCK_BYTES)
                    waiting.append((block, pool.submit(self._parse_quickly, block, plain.copy())))
                    is_read = block.is_last
                block, quickly = waiting.popleft()
                if (parsed := quickly.result()) is None:
                    rows = list(read_rows(io.BytesIO(block.data[1:]), self._dialect, line))
                    yield to_batch(rows, self._layout, block.is_last)
                    line += count_byte(block.data, NEWLINE) - 1
                else:
                    yield parsed.to_batch(line)
                    line += parsed.n_lines

    def _next_block(self, file: BinaryIO, size: int) -> _Block:
        start, end_of_file = file.tell(), self._path.stat().st_size
        if end_of_file - start <= 2 * END_BYTES:
            return _Block(b"\n" + file.read().removesuffix(_DOS_END), is_regular=False, is_last=True)
        file.seek(target := min(start + size, end_of_file - END_BYTES))
        read_line(file)
        data, separator = _read_back(file, start), ord(self._dialect.separator)
        is_regular = not self._dialect.is_spaced or (self.separator != " " and b' "' not in data)
        if is_regular and count_byte(data, QUOTE) % 2:
            for _ in range(_MOST_LINES_TO_CLOSE):
                if read_line(file).count(QUOTE) % 2 or file.tell() > target + MOST_CELL_CHARACTERS:
                    break
            data = _read_back(file, start)
            is_regular = quotes_are_regular(data, separator)
        elif is_regular and (last := data.rfind(QUOTE)) > 0 and data[last - 1] in (separator, NEWLINE, QUOTE):
            is_regular = quotes_are_regular(data, separator)  # it may open a cell, if a stray one evened the count
        if not is_regular:  # only a parser can tell where a record ends
            file.seek(start)
            with contextlib.suppress(ValueError):  # it comes again, with its true line, when the block is parsed
                next((row for row in read_rows(file, self._dialect, 1) if file.tell() >= target), None)
            data = _read_back(file, start)
        is_last = file.tell() >= end_of_file
        return _Block(data, is_regular and not is_last, is_last)

    def _parse_quickly(self, block: _Block, plain: PlainColumns) -> _Parsed | None:
        if not block.is_regular:
            return None
        n_bytes, width = len(block.data), len(self.names)
        is_wide = is_too_sparse(n_bytes * width, n_bytes)  # or no number of lines could be too many
        if is_wide and is_too_sparse(count_byte(block.data, NEWLINE) * width, n_bytes):
            return None
        dtypes = plain.dtypes
        if pl.Int64 in dtypes.values() and may_have_padded_integer(block.data, ord(self._dialect.separator)):
            dtypes = {name: dtype for name, dtype in dtypes.items() if dtype != pl.Int64}  # or 007 would be 7
        cells = self._read_cells(block.data, dtypes, plain)
        if cells is None and dtypes:
            cells = self._read_cells(block.data, {}, plain)
        return None if cells is None else self._check_rows(cells, block.data)

    def _read_cells(self, data: bytes, dtypes: dict[str, pl.DataType], plain: PlainColumns) -> pl.DataFrame | None:
        try:
            cells = pl.read_csv(
                data,
                has_header=False,
                skip_lines=1,
                separator=self._dialect.separator,
                schema={name: dtypes.get(name, pl.String) for name in self.names},
                missing_columns="insert",
                null_values={name: word for name, word in plain.missing.items() if name in dtypes} or None,
                decimal_comma=plain.mark == ",",
            )
        except pl.exceptions.PolarsError:
            return None
        # Even among decimal commas polars takes 1.234 for a fraction, so every point must be in a column of text.
        n_points = count_byte(data, ord(".")) if plain.mark == "," and dtypes else 0
        if n_points and _count_in_text(cells, ".").sum() != n_points:
            return None
        return cells.with_columns(pl.col(pl.String).str.strip_chars_start(" ")) if self._dialect.is_spaced else cells

    def _check_rows(self, cells: pl.DataFrame, data: bytes) -> _Parsed | None:
        """None if polars may have let something pass: a stray quotation mark, a vast cell, a header, a short row."""
        n_lines = count_byte(data, NEWLINE) - 1 if QUOTE in data else cells.height
        starts = None
        if n_lines != cells.height:
            heights = 1 + _count_in_text(cells, "\n")
            starts = np.cumsum(heights) - heights
            if heights.sum() != n_lines or not quotes_are_regular(data, ord(self._dialect.separator)):
                return None
        if n_lines != cells.height or may_have_line_over(data, MOST_CELL_CHARACTERS):
            lengths = cells.select(pl.col(pl.String).str.len_bytes().max() > MOST_CELL_CHARACTERS)
            if any(column.any() for column in lengths):
                return None
        empty = _empty_rows(cells) if cells.width > 1 else np.empty(0, int)
        if self._repeats_header(cells) or self._has_short_row(cells, data, len(empty)):
            return None
        return _Parsed(cells, n_lines, starts, empty)

    def _repeats_header(self, cells: pl.DataFrame) -> bool:
        for header in self._layout.header:
            column = cells.to_series(min(header.cells.index(header.filled[0]), cells.width - 1))
            if column.dtype == pl.String and (column == header.filled[0]).any():
                return True
        return False

    def _has_short_row(self, cells: pl.DataFrame, data: bytes, n_empty: int) -> bool:
        if cells[self.names[-1]].null_count() <= n_empty:
            return False
        n_quoted = _count_in_text(cells, self._dialect.separator).sum() if QUOTE in data else 0
        n_separators = count_byte(data, ord(self._dialect.separator)) - n_quoted
        return bool(n_separators < (cells.height - n_empty) * (cells.width - 1))


def _read_back(file: BinaryIO, start: int) -> bytes:
    """From `start` to where the file stands, after a line feed: the previous line's own, to spare a copy."""
    end = file.tell()
    file.seek(max(start - 1, 0))
    data = file.read(end - file.tell())
    return data if start and data[0] == NEWLINE else b"\n" + data[bool(start) :]


def _count_in_text(cells: pl.DataFrame, character: str) -> np.ndarray:
    """How often a character occurs in each row's cells of text."""
    counts = np.zeros(cells.height, np.int64)
    for column in cells.select(pl.col(pl.String).str.count_matches(character, literal=True).fill_null(0)):
        counts += column.to_numpy()
    return counts


def _empty_rows(cells: pl.DataFrame) -> np.ndarray:
    rows = None
    for column in sorted(cells.get_columns(), key=lambda column: (column.dtype == pl.String, column.null_count())):
        if column.dtype != pl.String and not column.has_nulls():
            return np.empty(0, int)
        part = column if rows is None else column.gather(rows)
        is_blank = (part.str.strip_chars() == "").fill_null(True) if part.dtype == pl.String else part.is_null()
        rows = is_blank.arg_true() if rows is None else rows.filter(is_blank)
        if rows.is_empty():
            break
    return np.empty(0, int) if rows is None else rows.to_numpy()
