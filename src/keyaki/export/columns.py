"""The table layer as a graph: from raw columns to features, each built when it is first asked for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keyaki.export.graph import Graph, Refusal, Tensor
from keyaki.table.derived import Arithmetic, CalendarPart, CombinationStatistic, LevelStatistic
from keyaki.table.encoder import Encoder
from keyaki.table.schema import CategoryType, Schema, TimeType

_DAY = 86400.0
_DAYS_FROM_YEAR_0 = 719468.0  # from 1 March, so that a leap day ends its year, to 1 January 1970
_DAYS_IN_400_YEARS, _DAYS_IN_4_YEARS, _DAYS_IN_5_MONTHS = 146097.0, 1461.0, 153.0


def input_types(schema: Schema) -> dict[str, type]:
    names = schema.names or [f"x{position}" for position in range(schema.n_columns)]
    if "" in names:
        raise Refusal("one of its columns has no name, and every input needs one. Name it and fit again.")
    return {
        name: object if isinstance(schema.types.get(j), CategoryType) else np.float64 for j, name in enumerate(names)
    }


class Columns:
    """A model's view of some of the graph's `inputs`. Every result has one value for each row."""

    def __init__(self, graph: Graph, inputs: Sequence[Tensor], encoder: Encoder) -> None:
        self.graph, self.inputs, self.encoder = graph, inputs, encoder
        self._values: dict[int, Tensor] = {}
        self._levels: dict[int, Tensor] = {}

    def value(self, feature: int) -> Tensor:
        """As a double, which is NaN if missing."""
        if feature not in self._values:
            n_columns = self.encoder.schema.n_columns
            is_derived = feature >= n_columns
            self._values[feature] = self._derive(feature - n_columns) if is_derived else self._read(feature)
        return self._values[feature]

    def level(self, feature: int, n_levels: int | None = None) -> Tensor:
        """As an int64, with the number of levels for a missing or unseen one. A calendar part needs `n_levels`."""
        if feature not in self._levels:
            kind = self.encoder.schema.types.get(feature)
            if isinstance(kind, CategoryType):
                self._levels[feature] = self._match(self.inputs[feature], kind)
            else:
                value = self.value(feature)
                self._levels[feature] = value.apply("IsNaN").choose(float(n_levels or 0), value).astype(np.int64)
        return self._levels[feature]

    def _read(self, position: int) -> Tensor:
        kind, column = self.encoder.schema.types.get(position), self.inputs[position]
        if isinstance(kind, CategoryType):
            return self.level(position).look_up(np.append(np.arange(len(kind.levels)), np.nan))
        if self.graph.is_text(column):
            raise Refusal(f"a member found no text in column {column.name!r}. Give it a category type and fit again.")
        if kind and kind.origin and isinstance(kind, TimeType):
            raise Refusal(
                f"column {column.name!r} holds times in nanoseconds, which a double cannot tell apart. "
                "Round them to microseconds and fit again."
            )
        if kind and kind.origin:
            raise Refusal(
                f"column {column.name!r} holds integers beyond 2⁵³, which a double cannot tell apart. "
                "Subtract a constant from them, or make them categories, and fit again."
            )
        return column

    def _match(self, column: Tensor, kind: CategoryType) -> Tensor:
        places: dict[Any, int] = dict(zip(kind.levels, range(len(kind.levels)), strict=True))
        if not self.graph.is_text(column):  # a committee's member may take numbers as categories
            if kind.is_text or any(float(level) != level for level in places):
                raise Refusal(f"a member's categories in column {column.name!r} are not doubles. Make them text.")
            return _encode(column, np.array(list(places), np.float64))
        if not kind.is_text:
            is_truth = set(places) <= {0, 1}
            places = {text: place for level, place in places.items() for text in _spellings(level, is_truth)}
        return _encode(column, np.array(list(places), object), list(places.values()), len(kind.levels))

    def _derive(self, number: int) -> Tensor:
        match self.encoder.derived[number]:
            case CalendarPart(source, part):
                return _calendar_part(self.value(source), part)
            case LevelStatistic(source, effects):
                return self.level(source).look_up(effects)
            case CombinationStatistic(sources, bases, keys, values):
                key = self.level(sources[0])
                for source, base in zip(sources[1:], bases[1:], strict=True):
                    key = key * base + self.level(source)
                return _encode(key, keys).look_up(np.append(values, 0.0))
            case Arithmetic(sources, operator, factor):
                a, b = map(self.value, sources)
                if operator == "/":
                    return b.equals(0.0).choose(np.nan, a / b)
                return a * b if operator == "*" else a + factor * b


def _spellings(level: Any, is_truth: bool) -> list[str]:
    """How programs write a number."""
    if level % 1:
        return [repr(float(level)), np.format_float_positional(level)]
    word = str(bool(level))
    return [repr(level), str(int(level)), f"{int(level)}.0", *[word, word.lower()] * is_truth]


def _encode(column: Tensor, keys: np.ndarray, places: list[int] | None = None, default: int | None = None) -> Tensor:
    """Each value's place among `keys`, or the place after them all."""
    default = len(keys) if default is None else default
    if not len(keys):
        return column.graph.apply("Expand", default, column.apply("Shape"))
    values = np.array(range(len(keys)) if places is None else places, np.int64)
    return column.apply("LabelEncoder", keys_tensor=keys, values_tensor=values, default_tensor=np.array([default]))


def _divmod(amount: Tensor, unit: float) -> tuple[Tensor, Tensor]:
    count = (amount / unit).apply("Floor")
    return count, amount - count * unit


def _calendar_part(seconds: Tensor, part: str) -> Tensor:
    """Doubles hold these whole numbers exactly, and carry a NaN through."""
    days, rest = _divmod(seconds.apply("Floor"), _DAY)
    if part == "hour":
        return rest / 3600.0
    if part == "weekday":
        return _divmod(days + 3.0, 7.0)[1]
    # Centuries, years and months from March each follow a line, once days are counted in quarters or fifths.
    days = days + _DAYS_FROM_YEAR_0
    for period in _DAYS_IN_400_YEARS, _DAYS_IN_4_YEARS:
        days = _divmod(_divmod(days * 4.0 + 3.0, period)[1], 4.0)[0]
    months, fifths = _divmod(days * 5.0 + 2.0, _DAYS_IN_5_MONTHS)
    return _divmod(months + 2.0, 12.0)[1] if part == "month" else _divmod(fifths, 5.0)[0]
