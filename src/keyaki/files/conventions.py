"""Settling what 1,234 and 01/02/2024 mean in one file, or refusing to guess."""

import re
from collections.abc import Callable, Iterable, Mapping

import polars as pl

from keyaki.files import dates, numbers
from keyaki.files.options import DATE_ORDERS, Options
from keyaki.files.source import PlainColumns, Remarks, Source
from keyaki.files.words import narrow, spread

_JAPANESE = re.compile("[ぁ-ヿ一-鿿]")
_MARK_NAMES = {".": "point", ",": "comma"}


def remembered_missing(in_training: Mapping[str, str]) -> list[str]:
    """The words that the user called missing in the training file."""
    return [key.removeprefix("missing:") for key in in_training if key.startswith("missing:")]


class Conventions:
    """The evidence, strongest first: an option, the column, the file's other columns, the model's training file.

    `survey` gives all the file's columns of text, as one frame or several. A choice holds for a column's later batches.
    """

    def __init__(
        self,
        source: Source,
        options: Options,
        remarks: Remarks,
        survey: Callable[[], Iterable[pl.DataFrame]],
        in_training: Mapping[str, str],
    ) -> None:
        self._source, self._options, self._remarks, self._survey = source, options, remarks, survey
        # Another separator betrays another program or country, whose habits training says nothing about.
        self._in_training = in_training if in_training.get("separator") == (source.separator or "") else {}
        self._units = {key: unit for key, unit in in_training.items() if key.startswith("unit:")}
        self.marks: dict[str, str] = {}  # by column
        self._plain_marks: set[str] = set()  # of columns that are numbers already, which the survey misses
        self._orders: dict[str, str] = {}
        self._surveyed: dict[Callable[[pl.Series], set[str]], dict[str, set[str]]] = {}

    def to_remember(self) -> dict[str, str]:
        """What a model should keep, to read a single row as it read this file. These keys are in model files."""
        used = {"decimal": set(self.marks.values()), "date_order": set(self._orders.values())}
        settled = {name: choices.pop() for name, choices in used.items() if len(choices) == 1}
        settled |= {f"missing:{word}": "" for word in self._options.missing}
        return settled | self._units | {"separator": self._source.separator or ""}

    def take_marks(self, plain: PlainColumns) -> None:
        floats = [name for name, dtype in plain.dtypes.items() if dtype == pl.Float64]
        if plain.mark and (written := [name for name in floats if name not in self._source.float_columns]):
            self._plain_marks = {plain.mark}
            self.marks |= dict.fromkeys(written, plain.mark)

    def decimal_mark(self, text: pl.Series) -> str:
        if text.name not in self.marks:
            counts, doubtful = numbers.count_marks(spread(text))
            if not counts:
                counts, doubtful = numbers.count_marks(text)
            if not counts and doubtful.is_empty():
                return "."
            shown = max(counts, key=counts.__getitem__, default=None)
            self.marks[text.name] = self._options.decimal or shown or self._settle_mark(text, doubtful[0])
        return self.marks[text.name]

    def _settle_mark(self, text: pl.Series, example: str) -> str:
        if "." in example and text.name in self._source.float_columns:
            return "."
        shown = self._shown(_marks_shown, text.name, set(_MARK_NAMES), self._plain_marks)
        if len(shown) == 1:
            return shown.pop()
        if not shown and (mark := self._in_training.get("decimal")) in _MARK_NAMES:
            self._remarks.add(f"Column {text.name!r}: decimal {_MARK_NAMES[mark]}, as in the training file")
            return mark
        if not shown and self._suggests_point(text, example):
            return "."
        by_point, by_comma = (numbers.read_numbers(pl.Series([example]), mark)[0] for mark in _MARK_NAMES)
        raise ValueError(
            f"Column {text.name!r} has {example!r}, which may be {by_point:g} or {by_comma:g}. Give "
            f"{self._options.spell('decimal', 'point')} for the first, or {self._options.spell('decimal', 'comma')}."
        )

    def _suggests_point(self, text: pl.Series, example: str) -> bool:
        if _JAPANESE.search("".join(self._source.names)) or re.search("[¥\\\\円£]|^-?[$]", example):
            return True
        has_hundreds = narrow(spread(text)).str.contains("^-?[1-9][0-9]{2}$").any()  # 987 belongs with 1234, not 1.234
        if "." in example:  # semicolons are for countries whose comma is taken
            return self._source.separator in (",", None) or (self._source.separator != ";" and not has_hundreds)
        return has_hundreds

    def unit(self, text: pl.Series) -> str:
        if unit := numbers.find_unit(text):
            earlier = self._units.setdefault(f"unit:{text.name}", unit)
            if not numbers.is_same_unit(unit, earlier):
                raise ValueError(f"Column {text.name!r} is in {unit!r}, but {earlier!r} is expected. Convert it.")
        return unit

    def date_order(self, text: pl.Series) -> str:
        if text.name not in self._orders:
            orders, example = dates.likeliest_orders(text)
            if len(orders) > 1 and example is None:  # it makes no difference to these cells
                return self._options.date_order if self._options.date_order in orders else orders[0]
            order = self._options.date_order or (example and self._settle_order(text, orders, example))
            self._orders[text.name] = order or orders[0]
        return self._orders[text.name]

    def _settle_order(self, text: pl.Series, orders: list[str], example: str) -> str:
        shown = self._shown(_orders_shown, text.name, set(orders), set())
        if len(shown) == 1:
            return shown.pop()
        if not shown and (order := self._in_training.get("date_order")) in orders:
            self._remarks.add(f"Column {text.name!r}: dates {DATE_ORDERS[order]}, as in the training file")
            return order
        days = {order: dates.parse_day(example, order) for order in orders}
        ways = [f"{self._options.spell('date_order', order)} if that is {day}" for order, day in days.items() if day]
        raise ValueError(
            f"The dates in column {text.name!r} could be {' or '.join(DATE_ORDERS[order] for order in orders)}, "
            f"such as {example!r}. Give {', or '.join(ways)}."
        )

    def _shown(self, find: Callable[[pl.Series], set[str]], name: str, possible: set[str], known: set[str]) -> set[str]:
        """The choices that the rest of this column shows, or failing that, the other columns."""
        if find not in self._surveyed:
            by_column: dict[str, set[str]] = {}
            silent = {*self._options.text, *self._source.float_columns}
            for frame in self._survey():
                for column in frame:
                    if column.name not in silent and not by_column.get(column.name):
                        by_column[column.name] = find(column)
            self._surveyed[find] = by_column
        by_column = self._surveyed[find]
        return (by_column.get(name, set()) & possible) or (known.union(*by_column.values()) & possible)


def _marks_shown(text: pl.Series) -> set[str]:
    if not _is_mostly(numbers.are_numbers(sample := spread(text))):
        return set()
    return set(numbers.count_marks(sample)[0] or numbers.count_marks(text)[0])


def _orders_shown(text: pl.Series) -> set[str]:
    if not _is_mostly(pl.Series([dates.is_date(cell) for cell in narrow(spread(text, 50))], dtype=pl.Boolean)):
        return set()
    orders, _ = dates.likeliest_orders(text)
    return set(orders) if len(orders) == 1 else set()


def _is_mostly(flags: pl.Series) -> bool:
    return flags.sum() * 2 > len(flags)
