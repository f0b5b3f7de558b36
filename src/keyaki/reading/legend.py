"""The legend: what it takes to put a feature's thresholds in the user's names, categories and units."""

import math
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from keyaki.table.derived import CalendarPart, LevelStatistic
from keyaki.table.encoder import Encoder
from keyaki.table.ranks import Ranks
from keyaki.table.schema import PLAIN_NUMBER, CategoryType, TimeType

STEP, HAS_GAPS, IS_FLAG = range(3)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_SECONDS_IN_A_DAY = 86400


def survey(ranks: Ranks) -> np.ndarray:
    """(3, n_features): the least STEP between two values, whether any is missing, and whether all are 0 or 1."""
    starts, n_values = ranks.columns["first_value"] + 1, len(ranks.values)
    stops = np.append(starts[1:], n_values)
    steps = np.full(n_values + 2, np.inf)  # from each value to the next of its feature
    with np.errstate(over="ignore", invalid="ignore"):
        np.subtract(ranks.values[1:], ranks.values[:-1], out=steps[: max(0, n_values - 1)])
    steps[stops - 1] = np.inf
    least_steps = np.fmin(np.where(starts < stops, np.fmin.reduceat(steps, starts), np.inf), np.inf)
    places = starts + np.arange(3)[:, None]  # values are distinct, so three tell a flag from anything else
    first_three = np.where(places < stops, ranks.values.take(places, mode="clip") if n_values else 0, 0)
    is_flag = (np.isin(first_three, (0, 1)) | np.isnan(first_three)).all(axis=0)
    return np.array([least_steps, ranks.columns["has_missing"], is_flag])


def printable(text: object) -> str:
    """Text with its control characters spelt out, so that it cannot steer a terminal."""
    return "".join(each if each.isprintable() or each == "\u3000" else repr(each)[1:-1] for each in str(text))


class Legend(NamedTuple):
    encoder: Encoder
    facts: np.ndarray  # from `survey`

    def _derived(self, feature: int) -> object:
        n_columns = self.encoder.schema.n_columns
        return self.encoder.derived[feature - n_columns] if feature >= n_columns else None

    def name(self, feature: int) -> str:
        match self._derived(feature):
            case CalendarPart(source=source, part=part):
                return f"{part} of {self.name(source)}"
            case LevelStatistic(source=source):
                return f"effect of {self.name(source)}"
        names = self.encoder.schema.names
        return printable(names[feature]) if names else f"x{feature}"

    def levels(self, feature: int) -> list | None:
        kind = self.encoder.schema.types.get(feature)
        return kind.levels if isinstance(kind, CategoryType) else None

    def is_flag(self, feature: int) -> bool:
        is_plain = self._derived(feature) is None and feature not in self.encoder.schema.types
        return is_plain and bool(self.facts[IS_FLAG, feature])

    def value(self, feature: int, threshold: float) -> str:
        """With just enough digits to divide the training rows as the threshold does."""
        step, derived = self.facts[STEP, feature], self._derived(feature)
        kind = self.encoder.schema.types.get(feature, PLAIN_NUMBER)
        if isinstance(derived, CalendarPart) and derived.part != "hour":
            return _WEEKDAYS[int(threshold)] if derived.part == "weekday" else str(int(threshold) + 1)
        if isinstance(kind, TimeType):
            return _time(threshold, kind, step)
        if not math.isfinite(threshold) or not math.isfinite(step):
            return repr(threshold)
        rounded = Decimal(repr(round(threshold, 1 - math.floor(math.log10(step * 1.01)))))
        number = rounded + getattr(kind, "origin", 0)
        return f"{number.normalize():f}" if 1e-6 <= abs(number) < 1e21 else f"{float(number):g}"


def _time(seconds: float, kind: TimeType, step: float) -> str:
    whole = math.floor(seconds)
    time = np.datetime64(kind.origin + whole, "s")
    if step < 1:
        digits = min(9, 1 - math.floor(math.log10(step)))
        return f"{time}.{math.floor((seconds - whole) * 10**digits):0{digits}}{'Z' * kind.zoned}"
    is_daily = step % _SECONDS_IN_A_DAY == 0 and (kind.origin + whole) % (_SECONDS_IN_A_DAY // 2) == 0
    return str(time.astype("M8[D]")) if is_daily and not kind.zoned else f"{time}{'Z' * kind.zoned}"
