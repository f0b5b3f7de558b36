"""Delimited text, in blocks of whole records. Polars parses a regular block and `records` any other."""

import io
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import polars as pl

from keyaki.files.body import EMPTY_ROWS, to_batch
from keyaki.files.layout import HEAD_ROWS, find_layout
from keyaki.files.limits import MOST_CELL_CHARACTERS
from keyaki.files.options import Options
from keyaki.files.records import SEPARATOR_NAMES, find_dialect, read_line, read_rows
from keyaki.files.source import Batch, PlainColumns, Source

BLOCK_BYTES = 8 * 2**20
END_BYTES = 2**16  # the first block is small, to find the plain columns soon, and the last holds any footer
_HEAD_BYTES = 2**22
_DOS_END = b"\x1a"
_SCAN_BYTES = 2**17  # stays in the cache
_QUOTE, _NEWLINE, _RETURN, _ZERO = b'"\n\r0'


class _Block(NamedTuple):
    data: bytes  # a header of our own, which keeps polars from guessing at the first row, and then whole records
    is_regular: bool
    has_padded_numbers: bool = False
    is_last: bool = False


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
        self._own_header = self.separator.encode().join([b"c"] * len(self.names)) + b"\n"
        kind = f"{SEPARATOR_NAMES.get(self.separator, repr(self.separator))}-separated " * (len(self.names) > 1)
        self.description = f"{kind}text in {encoding}"

    def batches(self, plain: PlainColumns) -> Iterator[Batch]:
        line = self._layout.first_line
        with self._path.open("rb") as file, ThreadPoolExecutor(1) as helper:
            file.seek(self._start)
            block = self._next_block(file, END_BYTES)
            while True:
                ahead = None if block.is_last else helper.submit(self._next_block, file, BLOCK_BYTES)
                batch, n_lines = self._parse(block, line, plain)
                yield batch
                if ahead is None:
                    return
                block, line = ahead.result(), line + n_lines

    def _next_block(self, file: BinaryIO, size: int) -> _Block:
        start = file.tell()
        n_left = self._path.stat().st_size - start
        if n_left <= 2 * END_BYTES:
            return _Block(self._own_header + file.read().removesuffix(_DOS_END), is_regular=False, is_last=True)
        size = min(size, n_left - END_BYTES)
        data = b"".join([self._own_header, file.read(size), read_line(file)])
        separator, is_regular = ord(self._dialect.separator), self._dialect.separator != " "
        if _QUOTE in data:
            is_open = data.count(_QUOTE) % 2
            more: list[bytes] = []
            while is_open and len(more) < 1000 and (line := read_line(file)):
                is_open ^= line.count(_QUOTE) % 2
                more.append(line)
            data = b"".join([data, *more]) if more else data
            is_regular &= not is_open and _quotes_are_regular(np.frombuffer(data, np.uint8), separator)
        if not is_regular:  # only a parser can tell where a record ends
            file.seek(start)
            try:
                next((row for row in read_rows(file, self._dialect, 1) if file.tell() >= start + size), None)
            except ValueError:
                read_line(file)  # the error comes again, with its true line, when the block is parsed
            end = file.tell()
            file.seek(start)
            data = self._own_header + file.read(end - start)
        if is_last := not file.peek(1):  # type: ignore[attr-defined]
            return _Block(data, is_regular=False, is_last=is_last)
        return _Block(data, is_regular, is_regular and _has_padded_numbers(data, separator))

    def _parse(self, block: _Block, line: int, plain: PlainColumns) -> tuple[Batch, int]:
        """A block's batch, and how many lines it has."""
        if block.is_regular:
            dtypes = {
                name: dtype
                for name, dtype in plain.dtypes.items()
                # Polars would take 007 for 7, and 1.234 for a fraction even among decimal commas.
                if not (block.has_padded_numbers if dtype == pl.Int64 else plain.mark == "," and b"." in block.data)
            }
            for attempt in [dtypes, {}] if dtypes else [{}]:
                if (cells := self._parse_quickly(block.data, attempt, plain)) is not None:
                    if (result := self._check_rows(cells, block.data, line)) is not None:
                        return result
                    break
        file = io.BytesIO(block.data)
        file.readline()
        rows = list(read_rows(file, self._dialect, line))
        return to_batch(rows, self._layout, block.is_last), block.data.count(b"\n") - 1

    def _parse_quickly(self, data: bytes, dtypes: dict[str, pl.DataType], plain: PlainColumns) -> pl.DataFrame | None:
        try:
            cells = pl.read_csv(
                data,
                has_header=False,
                skip_rows_after_header=1,
                separator=self._dialect.separator,
                schema={name: dtypes.get(name, pl.String) for name in self.names},
                null_values={name: word for name, word in plain.missing.items() if name in dtypes} or None,
                decimal_comma=plain.mark == ",",
            )
        except pl.exceptions.PolarsError:
            return None
        if self._dialect.is_spaced:
            cells = cells.with_columns(pl.col(pl.String).str.strip_chars_start(" "))
        return cells

    def _check_rows(self, cells: pl.DataFrame, data: bytes, line: int) -> tuple[Batch, int] | None:
        """None if the block has something that polars lets pass: a short row, a repeated header or a vast cell."""
        text = cells.select(pl.col(pl.String))
        if (
            text.width
            and text.select(pl.max_horizontal(pl.all().str.len_bytes().max().fill_null(0))).item()
            > MOST_CELL_CHARACTERS
        ):
            return None
        for header in self._layout.header:
            name, cell = next(
                (pair for pair in zip(self.names, header.cells, strict=False) if pair[1].strip()), ("", "")
            )
            if name in text.columns and (text[name] == cell).any():
                return None
        n_lines = _count(data, _NEWLINE) - 1 if _QUOTE in data else cells.height
        lines: range | np.ndarray = range(line, line + n_lines)
        if n_lines != cells.height:
            heights = 1 + _count_in_cells(text, "\n")
            lines = line + np.cumsum(heights) - heights
        empty = _empty_rows(cells)
        if cells[self.names[-1]].null_count() > len(empty):
            n_within = _count_in_cells(text, self._dialect.separator).sum() if _QUOTE in data and text.width else 0
            if _count(data, ord(self._dialect.separator)) - n_within < (cells.height + 1 - len(empty)) * (
                cells.width - 1
            ):
                return None
        if not len(empty):
            return Batch(cells, lines), n_lines
        is_kept = np.ones(cells.height, bool)
        is_kept[empty] = False
        lines = np.asarray(lines)
        return Batch(cells.filter(is_kept), lines[is_kept], {EMPTY_ROWS: lines[empty]}), n_lines


def _pieces(data: bytes, overlap: int = 0) -> Iterator[np.ndarray]:
    values = np.frombuffer(data, np.uint8)
    return (values[start : start + _SCAN_BYTES + overlap] for start in range(0, len(values), _SCAN_BYTES))


def _count(data: bytes, byte: int) -> int:
    return sum(int(np.count_nonzero(piece == byte)) for piece in _pieces(data))


def _count_in_cells(text: pl.DataFrame, character: str) -> np.ndarray:
    counts = text.select(pl.sum_horizontal(pl.all().str.count_matches(character, literal=True)))
    return counts.to_series().to_numpy().astype(np.int64)


def _quotes_are_regular(data: np.ndarray, separator: int) -> bool:
    """Whether quotation marks only open cells, close them and double each other, as polars assumes."""
    quotes = np.flatnonzero(data == _QUOTE)
    may_adjoin = np.zeros(256, bool)
    may_adjoin[[separator, _QUOTE, _NEWLINE, _RETURN]] = True
    before, after = data.take(quotes[::2] - 1), data.take(quotes[1::2] + 1, mode="clip")
    return bool(may_adjoin.take(before).all() and may_adjoin.take(after).all())


def _has_padded_numbers(data: bytes, separator: int) -> bool:
    """Whether any cell may begin with a zero and another digit."""
    for piece in _pieces(data, overlap=3):
        before = piece[:-3]
        opens = before <= _QUOTE  # a line end, tab, space or quotation mark
        opens |= before == separator
        opens &= piece[1:-2] == _ZERO
        opens &= piece[2:-1] - _ZERO < 10
        if opens.any() and (opens & (piece[3:] != ord(":"))).any():  # 09:30 is no integer
            return True
    return False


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
