"""Finding the table among a file's first rows: titles, then a header of any number of rows, then data."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from enum import Enum
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from keyaki.files import dates, numbers
from keyaki.files.header import MADE_UP_NAME, is_replaced, is_samplings, is_units, name_columns
from keyaki.files.limits import check_columns
from keyaki.files.options import Options
from keyaki.files.source import Lines, Remark, Row
from keyaki.files.words import fold_name, is_missing_word

HEAD_ROWS = 200
_COLUMNS_JUDGED = 300
_MOST_HEADER_ROWS = 4
_FEWEST_WITNESSES = 5
_RULE = re.compile(r":?[-=+]{3,}:?")


class Kind(Enum):
    NOTHING, NUMBER, DATE, WORD = range(4)


@lru_cache(2**12)
def _kind_of_short(cell: str) -> Kind:
    if is_missing_word(cell):
        return Kind.NOTHING
    cell = unicodedata.normalize("NFKC", cell)
    return Kind.NUMBER if numbers.is_number(cell) else Kind.DATE if dates.is_date(cell) else Kind.WORD


def kind_of(cell: str) -> Kind:
    return _kind_of_short(cell.strip()[:60])


class Layout(NamedTuple):
    names: list[str]
    unnamed: set[str]
    header: list[Row]
    first_line: int  # where the rows after the header begin
    kinds: dict[int, Kind]  # by position, for columns of numbers or dates
    remarks: dict[Remark, Lines]


def cells_that_fit(row: Row, kinds: dict[int, Kind]) -> list[str]:
    """The row's numbers that stand in columns of numbers, and its dates in columns of dates."""
    return [row.cells[j] for j, kind in kinds.items() if j < len(row.cells) and kind_of(row.cells[j]) is kind]


def cells_that_clash(row: Row, kinds: dict[int, Kind]) -> list[str]:
    """What else it has in those columns."""
    cells = ((row.cells[j], kind) for j, kind in kinds.items() if j < len(row.cells))
    # "x" is a secret figure in the body, but the most ordinary of names.
    return [cell for cell, kind in cells if kind_of(cell) not in (kind, Kind.NOTHING) or cell.strip() in ("x", "X")]


def is_ruled_line(row: Row) -> bool:
    """As under the header of a database's or Markdown's table."""
    return bool(cells := row.filled) and all(_RULE.fullmatch(cell.strip()) for cell in cells)


class _Head:
    """The first rows that are not empty, and what is usual in them."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.n_filled = [len(row.filled) for row in rows]
        body = [row for row, n in zip(rows, self.n_filled, strict=True) if n > 1] or rows
        self.used = {j for row in body for j, cell in enumerate(row.cells) if cell.strip()}
        body = body[len(body) // 2 :]
        self.length = Counter(len(row.cells) for row in body).most_common(1)[0][0]
        self.used = {j for j in self.used if j < self.length}
        self.kinds: dict[int, Kind] = {}
        for j in sorted(self.used)[:_COLUMNS_JUDGED]:
            counts = Counter(kind_of(row.cells[j]) for row in body if j < len(row.cells))
            if counts[kind := max(Kind.NUMBER, Kind.DATE, Kind.WORD, key=counts.__getitem__)] and kind is not Kind.WORD:
                self.kinds[j] = kind

    def follows_gap(self, i: int) -> bool:
        above = self.rows[i - 1]
        return self.rows[i].line > above.line + 1 + sum(cell.count("\n") for cell in above.cells)

    def is_all_names(self, i: int) -> bool:
        return bool(cells_that_clash(self.rows[i], self.kinds)) and not cells_that_fit(self.rows[i], self.kinds)

    def is_sparse(self, i: int) -> bool:
        return self.n_filled[i] * 2 <= len(self.used) or self.n_filled[i] < min(2, len(self.used))

    def is_odd(self, i: int) -> bool:
        return self.n_filled[i] <= 2 < len(self.used) or (bool(self.kinds) and len(self.rows[i].cells) != self.length)

    def is_comment(self, i: int) -> bool:
        """Or a header, as NumPy writes one."""
        return bool(re.match(r"(#+|//) ?\w", self.rows[i].cells[0]))

    def is_title(self, i: int) -> bool:
        if self.is_sparse(i):
            return True
        later = range(i + 1, len(self.rows) - 1)
        if self.is_comment(i) and (j := next((j for j in later if not self.is_comment(j)), None)):
            return self.is_all_names(j) or len(self.rows[i].cells) != self.length
        # Details such as "Exported,2024-01-05" have another shape than the header, or end at an empty row.
        if self.is_odd(i) and (j := next((j for j in later if not self.is_odd(j)), None)):
            return self.is_all_names(j) or not self.kinds
        j = next((j for j in later if self.follows_gap(j)), None)
        if j is None or self.is_sparse(j) or not self.is_all_names(j):
            return False
        return not any(cells_that_fit(row, self.kinds) for row in self.rows[i:j])

    def is_header(self, i: int) -> bool:
        if self.kinds:
            return bool(cells_that_clash(self.rows[i], self.kinds)) or self.is_scale(i)
        below = {cell for row in self.rows[i + 1 :] for cell in enumerate(row.cells[:_COLUMNS_JUDGED])}
        cells = self.rows[i].cells[:_COLUMNS_JUDGED]
        is_repeated = any(row.cells == self.rows[i].cells for row in self.rows[i + 1 :]) and len(set(cells)) > 1
        return is_repeated or sum(cell in below for cell in enumerate(cells)) * 2 <= len(cells)

    def is_scale(self, i: int) -> bool:
        """Whether the row's numbers are names: years, or the 0, 1, 2 that pandas writes."""

        def as_integers(row: Row) -> list[int]:
            cells = [cell.strip().removesuffix("年") for cell in cells_that_fit(row, self.kinds)]
            return [int(cell) if cell.isdecimal() and len(cell) < 9 else -9 for cell in cells]

        def are_years(labels: list[int]) -> bool:
            is_ordered = labels in (sorted(set(labels)), sorted(set(labels), reverse=True))
            return bool(labels) and is_ordered and all(1800 <= label <= 2100 for label in labels)

        def is_count(labels: list[int]) -> bool:
            return len(labels) > 2 and all(after == before + 1 for before, after in pairwise(labels))

        labels, below = as_integers(self.rows[i]), [as_integers(row) for row in self.rows[i + 1 : i + 6]]
        if are_years(labels):
            return bool(below) and not any(map(are_years, below))
        return is_count(labels) and labels[0] == 0 and bool(below) and not any(map(is_count, below))

    def continues_header(self, i: int) -> bool:
        """More than a stray word in the first row of data is needed."""
        if i + 1 >= len(self.rows) or is_ruled_line(self.rows[i]):
            return False
        above = [cell.strip() for j, cell in enumerate(self.rows[i - 1].cells) if j in self.used]
        is_unfinished = len({*above[1:], ""}) < len(above)
        if not self.is_all_names(i):
            are_no_units = {cell.strip() for cell in self.rows[i].filled} == {"-"}
            return are_no_units or (is_unfinished and self.is_scale(i))
        names = cells_that_clash(self.rows[i], self.kinds)
        is_known = is_units(self.rows[i]) or is_samplings(self.rows[i])
        return is_unfinished or is_known or len(set(names) - {"x", "X"}) > 1

    def find_header(self, expected: Collection[str]) -> range:
        """The header's rows. If there are none, the range begins where the data do."""
        wanted = {fold_name(name) for name in expected}
        named = (i for i, row in enumerate(self.rows) if len(wanted & set(map(fold_name, row.cells))) * 2 > len(wanted))
        if (start := next(named, None) if wanted else None) is None:
            start = next((i for i in range(len(self.rows)) if not self.is_title(i)), 0)
            if not self.is_header(start):
                while start and not self.follows_gap(start) and self._may_be_sparse_row(start - 1):
                    start -= 1
            if not self.is_header(start) or (wanted and all(map(MADE_UP_NAME.fullmatch, expected))):
                return range(start, start)
        stop = start + 1
        while stop - start < _MOST_HEADER_ROWS and self.continues_header(stop):
            stop += 1
        return range(start, stop)

    def _may_be_sparse_row(self, i: int) -> bool:
        row = self.rows[i]
        if len(row.cells) != self.length:
            return False
        return self.n_filled[i] > 1 or not row.cells[min(self.used)].strip() or bool(cells_that_fit(row, self.kinds))


def find_layout(rows: list[Row], options: Options, expected: Collection[str], may_name_rows: bool = False) -> Layout:
    """`expected` are the names that a model knows. R's row names, which have no header cell, need `may_name_rows`."""
    check_columns(max((len(row.cells) for row in rows), default=0))
    if not (rows := [row for row in rows if row.filled]):
        raise ValueError("It is empty. Give a table with a header and rows.")
    head = _Head(rows)
    found = head.find_header(expected) if options.header is None else _given_header(head, options)
    header, top = rows[found.start : found.stop], found.start
    length = head.length
    if header and len(header[-1].cells) != length:
        length, header = _fit_header_to_rows(header, rows[found.stop :], length, may_name_rows)
    first_used = min(head.used, default=0)
    names, unnamed = name_columns(header, [], length, first_used)
    if header and options.header is None:
        highest = max(top - _MOST_HEADER_ROWS, 0)
        while top > highest and not head.follows_gap(top) and head.n_filled[top - 1] > 1:
            top -= 1
        qualified = name_columns(header, rows[top : found.start], length, first_used)
        top, (names, unnamed) = found.start if qualified[0] == names else top, qualified
    remarks: dict[Remark, Lines] = {Remark(f"Skipped above the table: {row.quote()}"): [row.line] for row in rows[:top]}
    if found.stop - top > 1:
        # With so few columns to go by, a row of data with words for its figures looks the same.
        is_doubtful = len(header) > 1 and len(head.kinds) < _FEWEST_WITNESSES and is_replaced(header[0], names)
        advice = f". If only the first is one, give {options.spell('header', header[0].line)}" if is_doubtful else ""
        remarks[Remark(f"Read a header of {found.stop - top} rows{advice}", is_doubtful)] = [rows[top].line]
    if not header and options.header is None:
        advice = f"If the first row is one, give {options.spell('header', rows[top].line)}"
        remarks[Remark(f"No header found, so columns are numbered. {advice}", is_caution=True)] = [rows[top].line]
    stop = found.stop
    if header and length > 1 and stop < len(rows) and is_ruled_line(rows[stop]):
        remarks[Remark("Skipped the line under the header")] = [rows[stop].line]
        stop += 1
    first_line = rows[stop].line if stop < len(rows) else rows[-1].line + 1
    if length == 1 and header:  # an empty line is a missing value
        first_line = header[-1].line + 1 + header[-1].cells[0].count("\n")
    return Layout(names, unnamed, header, first_line, head.kinds, remarks)


def _given_header(head: _Head, options: Options) -> range:
    if options.header == 0:
        return range(0)
    for i, row in enumerate(head.rows):
        if row.line == options.header:
            return range(i, i + 1)
    raise ValueError(f"{options.spell('header', options.header)} names a line that is empty or past the end.")


def _fit_header_to_rows(header: list[Row], body: list[Row], length: int, may_name_rows: bool) -> tuple[int, list[Row]]:
    n_names = len(header[-1].cells)
    if n_names < length and not any(cell.strip() for row in body for cell in row.cells[n_names:]):
        return length, header  # the rows end in separators
    if may_name_rows and n_names == length - 1 and len({row.cells[0] for row in body}) == len(body):
        return length, [Row(row.line, ["", *row.cells]) for row in header]
    while n_names > length and not header[-1].cells[n_names - 1].strip():
        n_names -= 1
    return n_names, header
