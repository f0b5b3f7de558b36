"""What every format gives: named columns of cells, a batch of rows at a time, and remarks on what was left out."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

Lines = range | list[int] | np.ndarray  # where rows stand in the file, counting from 1


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    def quote(self) -> str:
        return excerpt(" ".join(self.filled[:20]))


def excerpt(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:39]}…")


class Remark(NamedTuple):
    text: str
    is_caution: bool = False  # rows or values may be at stake, so Python's callers are warned too


class Batch(NamedTuple):
    cells: pl.DataFrame
    lines: Lines
    remarks: Mapping[Remark, Lines] = {}


class Remarks:
    """Everything said about a file. A remark that recurs is said once, with its first line and a count."""

    def __init__(self, source: "Source | None" = None) -> None:
        self._place = source.place if source else "line"
        self._seen: dict[Remark, tuple[int, int]] = {}
        self.add_lines(source.opening_remarks if source else {})

    def add(self, text: str, is_caution: bool = False) -> None:
        self._seen.setdefault(Remark(text, is_caution), (0, 0))

    def add_lines(self, remarks: Mapping[Remark, Lines]) -> None:
        for remark, lines in remarks.items():
            first, count = self._seen.get(remark, (int(lines[0]) if len(lines) else 0, 0))
            self._seen[remark] = first, count + len(lines)

    def __iter__(self) -> Iterator[Remark]:
        for remark, (first, count) in self._seen.items():
            more = f" and {count - 1:,} more" if count > 1 else ""
            yield remark._replace(text=f"{remark.text} ({self._place} {first}{more})") if count else remark


@dataclass
class PlainColumns:
    """Columns that have held nothing but bare numbers so far. A source may save time by parsing them itself."""

    dtypes: dict[str, Any] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)  # how a column spells a missing value
    mark: str | None = None  # the decimal mark

    def copy(self) -> "PlainColumns":
        return PlainColumns(dict(self.dtypes), dict(self.missing), self.mark)


class Source(ABC):
    description: str
    names: list[str]
    unnamed: Collection[str] = ()  # the names that were made up
    opening_remarks: Mapping[Remark, Lines] = {}
    place = "line"  # what `Lines` count
    separator: str | None = None
    float_columns: Collection[str] = ()  # held as floats, so that the point in their text is ours and not the user's
    is_typed = False  # the format itself says which columns are text

    @abstractmethod
    def batches(self, plain: PlainColumns) -> Iterator[Batch]:
        """At least one batch, from the top on every call. Cells are text or null unless `is_typed` or `plain`."""
