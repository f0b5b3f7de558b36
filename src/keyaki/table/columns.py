"""The three forms that a column takes once it has left its frame, and conversions among them."""

import contextlib
import datetime as dt
from collections.abc import Callable, Iterable
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

EXACT_INTEGERS = 2**53  # float64 holds every integer up to here
_TRUTH_VALUES = {"true": 1, "false": 0, "yes": 1, "no": 0}


class Numbers(NamedTuple):
    values: np.ndarray  # floats, integers or booleans
    missing: np.ndarray | None = None  # for types that have no NaN


class Times(NamedTuple):
    values: np.ndarray  # datetime64; UTC if zoned
    zoned: bool = False


class Coded(NamedTuple):
    """Text, categories or any other objects."""

    codes: np.ndarray  # places in `levels`; -1 where missing
    levels: list[Any]
    declared: bool = False  # the frame itself calls these categories

    def levels_in_use(self) -> list[Any]:
        return [self.levels[code] for code in np.flatnonzero(np.bincount(self.codes.astype(np.intp) + 1)[1:]).tolist()]

    def look_up(self, per_level: Any, if_missing: Any, dtype: Any) -> np.ndarray:
        """Each row's entry in `per_level`."""
        return np.array([*per_level, if_missing], dtype).take(self.codes)


Column = Numbers | Times | Coded


def is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas' NA has no truth value
        return True


def is_number(value: Any) -> bool:
    return isinstance(value, Real | Decimal | np.bool_ | dt.timedelta | dt.time)


def code_objects(values: Iterable[Any]) -> Coded:
    places: dict[Any, int] = {}
    codes = np.array([places.setdefault(value, len(places)) for value in values], np.intp)
    present = np.array([not is_missing(level) for level in places], bool)
    new_codes = np.where(present, np.cumsum(present) - 1, -1)
    return Coded(new_codes[codes], [level for level, keep in zip(places, present, strict=True) if keep])


def refuse_complex(dtype: np.dtype) -> None:
    if dtype.kind == "c":
        raise ValueError("Complex data not supported. Give the real and imaginary parts as two columns.")


def from_array(values: np.ndarray) -> Column:
    """The column that a one-dimensional array stands for."""
    match values.dtype.kind:
        case "f" | "i" | "u" | "b":
            return Numbers(values)
        case "M":
            return Times(values)
        case "m":
            return Numbers(values / np.timedelta64(1, "s"))
    refuse_complex(values.dtype)
    column = code_objects(values.tolist())
    if values.dtype.kind != "O":  # an array of strings has turned its numbers into text as well
        with contextlib.suppress(ValueError):
            return to_numbers(column, "")
    return column


def to_coded(column: Column) -> Coded:
    if isinstance(column, Coded):
        return column
    present = column.values == column.values
    if isinstance(column, Numbers) and column.missing is not None:
        present &= ~column.missing
    levels, places = np.unique(column.values[present], return_inverse=True)
    codes = np.full(len(present), -1)
    codes[present] = places
    return Coded(codes, levels.astype("M8[us]").tolist() if isinstance(column, Times) else levels.tolist())


def parse_number(value: Any) -> int | float:
    """Durations and times of day count in seconds."""
    if isinstance(value, str | bytes):
        with contextlib.suppress(ValueError):
            return int(value)
        return float(_TRUTH_VALUES.get(str(value).lower(), value))
    if isinstance(value, dt.time):
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    if isinstance(value, dt.timedelta | np.timedelta64):
        return float(np.timedelta64(value) / np.timedelta64(1, "s"))
    return int(value) if isinstance(value, int | np.integer) else float(value)


def parse_time(value: Any) -> dt.datetime:
    if isinstance(value, np.datetime64):
        value = value.astype("M8[us]").item()
    if isinstance(value, str) and value[4:5] == value[7:8] == "-":  # a bare 20240105 may be a code
        return dt.datetime.fromisoformat(value)
    if isinstance(value, dt.date):
        return value if isinstance(value, dt.datetime) else dt.datetime.combine(value, dt.time())
    raise ValueError(value)


def _parse_levels(column: Coded, parse: Callable[[Any], Any], name: str, expected: str, filler: Any) -> list[Any]:
    parsed = []
    for code, level in enumerate(column.levels):
        try:
            parsed.append(parse(level))
        except (TypeError, ValueError):
            rows = np.flatnonzero(column.codes == code)
            if len(rows):
                raise ValueError(
                    f"{name} should hold {expected} but has {level!r} in row {rows[0] + 1} (counting from 1). "
                    "Correct that value or make it missing."
                ) from None
            parsed.append(filler)
    return parsed


def to_numbers(column: Column, name: str) -> Numbers:
    """`name` says which column this is in an error message."""
    if isinstance(column, Numbers):
        return column
    column = to_coded(column)
    parsed = _parse_levels(column, parse_number, name, "numbers", 0)
    if all(isinstance(number, int) and abs(number) < 2**63 for number in parsed):
        return Numbers(column.look_up(parsed, 0, np.int64), column.codes < 0)
    return Numbers(column.look_up(parsed, np.nan, np.float64))


def to_times(column: Column, name: str) -> Times:
    if isinstance(column, Times):
        return column
    column = to_coded(column)
    parsed = _parse_levels(column, parse_time, name, "dates such as 2024-01-05", None)
    zoned = {time.tzinfo is not None for time in parsed if time}
    if len(zoned) > 1:
        raise ValueError(f"{name} has times both with and without a time zone. Give all of them one, or none.")
    if True in zoned:
        parsed = [time and time.astimezone(dt.UTC).replace(tzinfo=None) for time in parsed]
    return Times(column.look_up(parsed, "NaT", "M8[us]"), True in zoned)
