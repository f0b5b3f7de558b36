"""From the rows of a header to one name for each column."""

import re
import unicodedata
from collections import Counter

from keyaki.files.limits import MOST_PREFIX_CHARACTERS
from keyaki.files.numbers import UNITS
from keyaki.files.source import Row
from keyaki.files.words import PADDING

MADE_UP_NAME = re.compile(r"column_\d+")
_UNIT_WORDS = (
    "s h d t K V mV A mA W MJ Hz Pa hPa kPa mbar ppm ppb mol umol ° deg degC degF degrees Volts "
    "m^2 m^3 year years yr days count unit units 単位"
)
_UNITS = {*UNITS, *_UNIT_WORDS.split(), "-"}
# A data logger follows its names with their units, whatever those are, and then with how each was sampled.
_SAMPLINGS = {"Smp", "Avg", "Tot", "Min", "Max", "Std", "Med", "WVc", "TMn", "TMx", "SMM"}


def is_units(row: Row) -> bool:
    cells = [unicodedata.normalize("NFKC", cell).strip() for cell in row.filled]
    are_units = [cell[:1] in "([{" or set(cell.lstrip("#").split("/")) <= _UNITS for cell in cells]
    return sum(are_units) * 2 > len(cells)


def is_samplings(row: Row) -> bool:
    return {cell.strip() for cell in row.filled} <= _SAMPLINGS


def name_columns(header: list[Row], above: list[Row], length: int, first_used: int) -> tuple[list[str], set[str]]:
    """Distinct names, and those among them that had to be made up.

    A column takes its lowest name that is not a unit. Where that is empty or shared, the rows over it help,
    those `above` the header included. Made-up names count from the column at `first_used`.
    """
    if len(header) > 2 and is_samplings(header[-1]) and _are_distinct(header[-3]):
        header = header[:-2]
    if len(header) > 1:
        upper = _positions(header[0]) if _are_distinct(header[0]) else None
        header = [header[0], *(row for row in header[1:] if not _adds_nothing(row, upper))]
    names = [""] * length
    for row in reversed(above + header):
        cells = [_clean(cell) for cell in row.cells[:length]] + [""] * (length - len(row.cells))
        counts, group = Counter(names), ""
        for j, (name, cell) in enumerate(zip(names, cells, strict=True)):
            group = cell[:MOST_PREFIX_CHARACTERS] or group  # a group's name stands only over its first column
            if not name:
                names[j] = cell
            elif counts[name] > 1 and group != name:
                names[j] = f"{group} {name}".strip()
    made_up = [f"column_{j - first_used + 1}" if j >= first_used else "margin" for j in range(length)]
    distinct = make_distinct([name or other for name, other in zip(names, made_up, strict=True)])
    return distinct, {name for name, given in zip(distinct, names, strict=True) if not given}


def is_replaced(row: Row, names: list[str]) -> bool:
    """Whether the row names every column, and yet other names were taken."""
    return len(row.filled) == len(names) and _are_distinct(row) and f" {_clean(row.cells[-1])} " not in f" {names[-1]} "


def _positions(row: Row) -> set[int]:
    return {j for j, cell in enumerate(row.cells) if cell.strip() not in ("", "-")}


def _are_distinct(row: Row) -> bool:
    return len(set(filled := row.filled)) == len(filled)


def _adds_nothing(row: Row, named: set[int] | None) -> bool:
    """Whether the row holds units or the like, under columns that have names of their own already."""
    if named is None or not _positions(row) <= named:
        return False
    return is_units(row) or _positions(row) != named or not _are_distinct(row)


def _clean(cell: str) -> str:
    return " ".join(filter(None, map(str.strip, re.split("[\r\n]", unicodedata.normalize("NFC", cell).strip(PADDING)))))


def make_distinct(names: list[str]) -> list[str]:
    """A repeated name gets _2, _3 and so on. One that polars would take for a pattern of names gets _."""
    names = [f"{name}_" if name == "*" or name[:1] + name[-1:] == "^$" else name for name in names]
    taken, last_numbers, distinct = set(names), dict[str, int](), []
    for name in names:
        new = name
        if name in last_numbers:
            while new in taken:
                last_numbers[name] += 1
                new = f"{name}_{last_numbers[name]}"
            taken.add(new)
        last_numbers.setdefault(name, 1)
        distinct.append(new)
    return distinct
