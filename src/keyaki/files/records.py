"""Splitting delimited text into records with Python's parser, which is slow but copes with anything."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import dropwhile, islice
from typing import BinaryIO, NamedTuple

from keyaki.files.dates import is_date
from keyaki.files.limits import MOST_CELL_CHARACTERS, MOST_LINE_BYTES, check_cell
from keyaki.files.numbers import is_number
from keyaki.files.source import Row

SEPARATOR_NAMES = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma"}  # on a tie, the rarer in text wins


class Dialect(NamedTuple):
    separator: str
    is_spaced: bool  # a space follows separators


def read_line(file: BinaryIO) -> bytes:
    if len(line := file.readline(MOST_LINE_BYTES + 1)) > MOST_LINE_BYTES:
        raise ValueError(f"It has a line past the limit of {MOST_LINE_BYTES >> 20} MiB. Check that it is a table.")
    return line


def read_rows(file: BinaryIO, dialect: Dialect, first_line: int) -> Iterator[Row]:
    """Rows from where the file stands. After each, it stands at the start of the next."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CELL_CHARACTERS + 1))
    lines: list[str] = []

    def feed() -> Iterator[str]:
        while data := read_line(file):
            lines.append(data.decode())
            yield lines[-1]
        lines.append("")  # so that a quotation left open on the last line is checked too

    line = first_line
    try:
        for cells in csv.reader(feed(), delimiter=dialect.separator, skipinitialspace=dialect.is_spaced):
            if len(lines) > 1:  # a stray quotation mark would swallow the rows after it
                next(csv.reader(lines, delimiter=dialect.separator, skipinitialspace=dialect.is_spaced, strict=True))
            if len(lines) > 1 or len(lines[0]) > MOST_CELL_CHARACTERS:
                check_cell(max(map(len, cells)), f"line {line}")
            yield Row(line, cells)
            line += len(lines)
            lines.clear()
    except csv.Error as error:
        check_cell(MOST_CELL_CHARACTERS + ("field limit" in str(error)), f"line {line}")
        if "new-line" in str(error):
            raise ValueError(f"Line {line} has a carriage return within it. Remove that, or quote its cell.") from None
        raise ValueError(f"A quotation mark on line {line} is never closed. Close it or remove it.") from None


def find_dialect(head: str, separator: str | None) -> Dialect:
    """The separator that gives the most rows one length. `head` is the file's first lines."""
    if head[:4].lower() == "sep=" and head[5:6] in "\r\n" and head[4:5].isascii():
        separator = separator or head[4:5].strip("\r\n")
    lines = [line for line in islice(io.StringIO(head), 400) if line.strip()]
    if not separator:
        scores = {candidate: _regularity(lines, candidate) for candidate in SEPARATOR_NAMES if candidate in head}
        separator = max(scores, key=scores.__getitem__, default=",")
        if not scores.get(separator) and _are_spaced_numbers(lines):
            separator = " "
        elif not scores.get(separator) or _is_column_of_numbers(lines):
            separator = next((mark for mark in reversed(SEPARATOR_NAMES) if mark not in head), "\x1f")
    is_spaced = f'{separator} "' in head or head.count(f"{separator} ") * 2 > head.count(separator)
    return Dialect(separator, is_spaced or separator == " ")


def _regularity(lines: list[str], separator: str) -> int:
    """How many rows have the commonest length above one. Zero if the file is more like a single column."""
    lengths = []
    try:
        for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True):
            lengths.append(len(cells))
    except csv.Error:
        pass  # reported when the rows are read
    counts = Counter(length for length in lengths if length > 1)
    if not counts:
        return 0
    ((length, count),) = counts.most_common(1)
    is_table = lengths[0] > 1 or (count > 1 and count * 2 > min(len(lengths) - lengths.index(length), 2 * length + 8))
    return count if is_table else 0


def _are_spaced_numbers(lines: list[str]) -> bool:
    """Whether spaces separate columns, rather than the words of a name or the parts of a date or a number."""
    rows, last = [line.split() for line in lines], lines[-1].strip() if lines else ""
    if len(set(map(len, rows))) != 1 or is_date(last) or all(is_number(line.strip()) for line in lines[1:]):
        return False
    return sum(map(is_number, rows[-1])) > max(1, len(rows[-1]) // 2 - 1)


def _is_column_of_numbers(lines: list[str]) -> bool:
    """A name over 1,5 and 2,25 is one column, not a title over two."""
    rest = list(dropwhile(lambda line: "," not in line and not is_number(line.strip()), lines))
    return len(rest) < len(lines) and sum(is_number(line.strip()) for line in rest) > 0.8 * len(rest)
