"""Dates and times as people write them: 2024-01-05, 5/1/24, 5 Jan 2024, 2024年1月5日, R6.1.5, 3:04 PM."""

import datetime as dt
import re
from functools import lru_cache
from typing import Any

import polars as pl

from keyaki.files.options import DATE_ORDERS
from keyaki.files.words import map_levels, narrow, on_all_cores, per_level, spread

_ERAS = {"令和 令 R": 2019, "平成 平 H": 1989, "昭和 昭 S": 1926, "大正 大 T": 1912, "明治 明 M": 1868}
_YEAR_BEFORE_ERA = {name: first_year - 1 for names, first_year in _ERAS.items() for name in names.split()}
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:n]: number for number, name in enumerate(_MONTHS.split(), 1) for n in (3, 4, 9)}
_EXCEL_DAY_ZERO = dt.date(1899, 12, 30)
_FIRST_SHORT_YEAR = 1930  # as in Excel, 29 is 2029 and 30 is 1930

_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? | ?\([月火水木金土日祝・]+\)$| ?.曜日$", re.IGNORECASE)
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)|(\d{4})[-/](\d\d)", re.ASCII)
_JAPANESE = re.compile(
    rf"({'|'.join(_YEAR_BEFORE_ERA)})? ?(\d{{1,4}}|元) ?[年./-] ?(\d\d?) ?[月./-] ?(?:(\d\d?) ?日?)?"
)
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)", re.ASCII)
_DAY_MONTH = re.compile(r"(?P<d>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?P<m>[a-z]{3,9})[.,]?[- /]?(?P<y>\d{4}|\d\d)")
_MONTH_DAY = re.compile(r"(?P<m>[a-z]{3,9})\.?[- ](?:(?P<d>\d\d?)(?:st|nd|rd|th)?,?[- ])?(?P<y>\d{4})")
_CLOCK = re.compile(
    r"(?P<before>午前|午後)? ?(?P<h>\d\d?)(?::(?=\d)|時)(?:(?P<m>\d\d?)(?:[:分](?:(?P<s>\d\d?(?:[.,]\d+)?)秒?)?)?)?"
    r" ?(?P<after>[AaPp][Mm]|午前|午後)? ?"
    r"(?P<zone>Z|UTC|GMT|JST|(?:UTC|GMT)?(?P<hours>[-+]\d\d?)(?::?(?P<minutes>\d\d))?)?"
)
_DAY_AND_CLOCK = r"^(?P<day>|.*?[日)]|.*?[^,](?:,? +|T))(?P<clock>(?:午[前後] ?)?[0-9]{1,2}[:時].*)$"
_CLOCKS_OF_PROGRAMS = "", " %H:%M:%S%.f", "T%H:%M:%S%.f", " %H:%M", " %H:%M:%S%.f%#z", "T%H:%M:%S%.f%#z"


@lru_cache(2**16)
def parse_day(text: str, order: str) -> dt.date | None:
    """`order` matters only to a date such as 5/1/24. A month alone stands for its first day."""
    try:
        parts = _day_parts(_WEEKDAY.sub("", text), order) if len(text) < 40 else None
        return dt.date(*parts) if parts and parts[0] >= 1000 else None
    except (ValueError, KeyError):
        return None


def _day_parts(text: str, order: str) -> tuple[int, int, int] | None:
    if match := _YEAR_FIRST.fullmatch(text):
        return int(match[1] or match[5]), int(match[3] or match[6]), int(match[4] or 1)
    if match := _YEAR_LAST.fullmatch(text):
        if (len(text) < 8 and (order == "ymd" or match[2] == ".")) or (order == "ymd" and len(match[4]) == 4):
            return None  # 1.2.10 is a version, and nobody writes the year 2005 as 5
        named = dict(zip(order, match.group(1, 3, 4), strict=True))
        return _full_year(named["y"]), int(named["m"]), int(named["d"])
    if (match := _JAPANESE.fullmatch(text)) and ("年" in text or (match[1] and match[4])):
        year = 1 if match[2] == "元" else int(match[2])
        return _YEAR_BEFORE_ERA.get(match[1], 0) + year, int(match[3]), int(match[4] or 1)
    if match := _DAY_MONTH.fullmatch(text.lower()) or _MONTH_DAY.fullmatch(text.lower()):
        return _full_year(match["y"]), _MONTH_NUMBERS[match["m"]], int(match["d"] or 1)
    return None


def _full_year(year: str) -> int:
    return int(year) if len(year) == 4 else _FIRST_SHORT_YEAR + (int(year) - _FIRST_SHORT_YEAR) % 100


def _parse_clock(text: str) -> tuple[int | None, bool]:
    """Microseconds since midnight, and whether the clock has a zone, in which case they are in UTC."""
    if not (match := _CLOCK.fullmatch(text)):
        return None, False
    hour, minute, second = int(match["h"]), int(match["m"] or 0), float((match["s"] or "0").replace(",", "."))
    if (half := (match["before"] or match["after"] or "").lower()) and hour <= 12:
        hour = hour % 12 + 12 * (half in ("pm", "午後"))
    if minute > 59 or second >= 61 or (hour, minute, second) > (24, 0, 0):
        return None, False
    hours = "+9" if match["zone"] == "JST" else match["hours"] or "+0"
    minute -= 60 * int(hours) + int(hours[0] + (match["minutes"] or "0"))
    return (3600 * hour + 60 * minute) * 10**6 + round(second * 1e6), bool(match["zone"])


def _split(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each cell's day, and its clock or null."""
    text = narrow(text)
    parts = text.str.extract_groups(_DAY_AND_CLOCK).struct
    return parts["day"].str.strip_chars_end(" ,T").fill_null(text), parts["clock"]


def is_date(cell: str) -> bool:
    match = re.match(_DAY_AND_CLOCK, cell[:60])
    return any(parse_day(match["day"].rstrip(" ,T") if match else cell, order) for order in DATE_ORDERS)


def likeliest_orders(text: pl.Series) -> tuple[list[str], str | None]:
    """The orders that make dates of the most cells, and a cell that they read differently, if there is one."""
    if spread(text).str.contains(r"^[0-9]{4}").all() and text.str.contains(r"^[0-9]{4}").all():
        return list(DATE_ORDERS), None
    days = _split(on_all_cores(text, pl.first().unique()))[0].unique().drop_nulls().sort()
    days = days.filter(days.str.contains(r"(^| )[0-9]{1,2}[-/.][0-9]"))
    readings = {order: [parse_day(day, order) for day in days] for order in DATE_ORDERS}
    fewest_failures = min(dates.count(None) for dates in readings.values())
    orders = [order for order, dates in readings.items() if dates.count(None) == fewest_failures]
    doubtful = (
        day for day, *dates in zip(days, *(readings[order] for order in orders), strict=True) if len(set(dates)) > 1
    )
    return orders, next(doubtful, None)


def read_programs_dates(text: pl.Series) -> pl.Series | None:
    """The quick way, for a column that is all in one year-first form. None for any other."""
    first = text.drop_nulls().head(1)
    for form in (day + clock for day in ("%Y-%m-%d", "%Y/%m/%d") for clock in _CLOCKS_OF_PROGRAMS):
        dtype: Any = pl.Datetime("us", "UTC" if "z" in form else None) if "H" in form else pl.Date
        if first.str.strptime(dtype, form, strict=False).count():
            dates = on_all_cores(text, pl.first().str.strptime(dtype, form, strict=False, cache=False))
            is_sound = dates.null_count() == text.null_count()
            return (
                dates if is_sound and pl.Series([dates.to_physical().min()]).cast(dtype).dt.year()[0] >= 1000 else None
            )
    return None


def read_dates(text: pl.Series, order: str) -> pl.Series:
    """Dates, or datetimes if any cell has a clock: in UTC if most have a zone. Null for cells that do not fit."""
    return per_level(text, lambda cells: _read_dates(cells, order))


def _read_dates(text: pl.Series, order: str) -> pl.Series:
    days, clocks = _split(text)
    dates = map_levels(days, lambda day: parse_day(day, order), pl.Date)
    if not (has_clock := clocks.is_not_null()).any():
        return dates
    has_zone = map_levels(clocks, lambda clock: _parse_clock(clock)[1], pl.Boolean).fill_null(False)
    is_zoned = has_zone.sum() * 2 > dates.count()
    since_midnight = map_levels(clocks, lambda clock: _parse_clock(clock)[0], pl.Int64).set(~has_clock, 0)
    moments = (dates.cast(pl.Datetime("us")).to_physical() + since_midnight).set(has_zone != is_zoned, None)
    return moments.cast(pl.Datetime("us", "UTC" if is_zoned else None))


def read_clocks(text: pl.Series) -> pl.Series:
    """Times of day, and null for other cells."""

    def nanoseconds(cell: str) -> int | None:
        microseconds, has_zone = _parse_clock(cell)
        return None if microseconds is None or has_zone or microseconds >= 86400e6 else microseconds * 1000

    return map_levels(narrow(text), nanoseconds, pl.Int64).cast(pl.Time)


def from_day_numbers(numbers: pl.Series, first_year: int, last_year: int) -> pl.Series:
    """Dates from a spreadsheet's day numbers, or from 20240105. Null for those outside these years."""
    first, last, epoch = ((dt.date(year, 1, 1) - _EXCEL_DAY_ZERO).days for year in (first_year, last_year + 1, 1970))
    days = numbers.cast(pl.Float64)
    days = days.set(~days.is_between(first, last, "left").fill_null(False), None) - epoch
    if (days % 1 != 0).any():
        return ((days * 86400).round() * 1e6).cast(pl.Int64).cast(pl.Datetime("us"))
    dates = days.cast(pl.Int32).cast(pl.Date)
    if (is_compact := numbers.is_between(first_year * 10**4, (last_year + 1) * 10**4) & (numbers % 1 == 0)).any():
        compact = numbers.set(~is_compact.fill_null(False), None).cast(pl.Int64).cast(pl.String)
        return dates.fill_null(compact.str.to_date("%Y%m%d", strict=False))
    return dates


def is_clock(cell: str) -> bool:
    return _parse_clock(cell[:40])[0] is not None
