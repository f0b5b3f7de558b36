"""Numbers as people write them: 1,234.5 and 1.234,5, $12, 12%, １２, ▲12 and (12), 12 kg."""

import re
from functools import cache

import polars as pl

from keyaki.files.words import narrow, on_all_cores, per_level, spread

_CURRENCIES = ["US$", "R$", "USD", "EUR", "JPY", "GBP", "CHF", *"$€£¥₩₹\\"]  # Shift_JIS has ¥ where \ is
_MEASURES = (
    "mm cm km m2 m3 m mg kg g ml mL L kWh kW °C °F kcal lb lbs ms min 時間 か月 ヶ月 千円 万円 百万円 億円 千人 万人"
)
UNITS = sorted([*_CURRENCIES, *_MEASURES.split(), *"%円人件個歳才回台本枚点名年日分秒度"], key=len, reverse=True)
_SAME_UNITS = {"¥", "\\", "円", "JPY"}, {"$", "US$", "USD"}, {"€", "EUR"}, {"£", "GBP"}
_MINUSES = "−–‐▲△"
_SPACES = " \u00a0\u202f"
_THOUSANDS = {".": f",'’{_SPACES}", ",": f".'’{_SPACES}"}  # by decimal mark
_ONE_GROUP = r"^[^0-9.,]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9.,]*$"
_CODE = (
    r"^\s*([0０][0-9０-９]+|[0-9]{20,}|9(?:2[2-9]|[3-9][0-9])[0-9]{16})\s*$"  # zero-padded, or too long for an integer
)


def _either(words: list[str]) -> str:
    return "|".join(re.sub(r"[$\\]", r"\\\g<0>", word) for word in words)


@cache
def pattern(mark: str, units: tuple[str, ...] = tuple(UNITS)) -> str:
    """The form of a number with this decimal mark and any of these units, for Python's regexes and polars'."""
    gap = f"[{_THOUSANDS[mark]}]"
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}(?:{gap}[0-9]{{3}})+"
    if mark == ".":
        whole += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # India's lakhs and crores
    number = f"(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    sign = f"(?:[-+{_MINUSES}] ?)?"
    before = f"(?:(?:{_either([unit for unit in units if unit in _CURRENCIES])}) ?)?"
    after = f"(?:[{_SPACES}]?(?:{_either(list(units))}))?"
    debit = rf"{before}\({before}{number}{after}\)|{number}-"  # as in accounts
    return f"^ *(?:{sign}{before}{sign}{number}{after}|{debit}|[-+]?(?i:inf|infinity)) *$"


_ANY_NUMBER = re.compile(f"{pattern('.')}|{pattern(',')}")


def is_number(cell: str) -> bool:
    """Under one decimal mark or the other."""
    return bool(_ANY_NUMBER.match(cell[:100]))


def are_numbers(text: pl.Series) -> pl.Series:
    return narrow(text).str.contains(_ANY_NUMBER.pattern)


def are_codes(text: pl.Series) -> pl.Series:
    return on_all_cores(text, pl.first().str.contains(_CODE))


def count_marks(text: pl.Series) -> tuple[dict[str, int], pl.Series]:
    """How many cells make sense with one decimal mark only, and the cells that either would read, differently."""
    text = text.filter(on_all_cores(text, pl.first().str.contains("[.,．，]")))
    is_alike = on_all_cores(text, pl.first().str.contains(_ONE_GROUP))  # a few of these say as much as all
    text = narrow(pl.concat([text.filter(~is_alike), spread(text.filter(is_alike))]))
    by_point, by_comma = text.str.contains(pattern(".")), text.str.contains(pattern(","))
    counts = {".": int((by_point & ~by_comma).sum()), ",": int((by_comma & ~by_point).sum())}
    return {mark: count for mark, count in counts.items() if count}, text.filter(by_point & by_comma)


def find_unit(text: pl.Series) -> str:
    """The commonest unit, or "" if there is none. Percent needs most of the cells."""
    sample = narrow(spread(text))
    unit = _commonest_unit(sample)
    return "" if unit == "%" and sample.str.ends_with("%").sum() * 2 < are_numbers(sample).sum() else unit


def is_same_unit(one: str, other: str) -> bool:
    return one == other or any({one, other} <= spellings for spellings in _SAME_UNITS)


def read_numbers(text: pl.Series, mark: str, unit: str | None = None) -> pl.Series:
    """Integers if all are written so, else floats. Null for other cells, and for those in another unit."""
    chosen = find_unit(text) if unit is None else unit
    return per_level(text, lambda cells: _read(cells, mark, chosen))


def _commonest_unit(text: pl.Series) -> str:
    units = text.filter(are_numbers(text)).str.extract(f"({_either(UNITS)})").drop_nulls()
    return units.mode().sort()[0] if len(units) else ""


def _read(text: pl.Series, mark: str, unit: str) -> pl.Series:
    bare = _bare(text, mark, unit)
    if len(rows := (bare.is_null() & text.is_not_null()).arg_true()):
        rest = narrow(text.gather(rows))
        bare = bare.scatter(rows, _bare(rest, mark, unit or _commonest_unit(spread(rest)).strip("%")))
    if spread(bare).cast(pl.Int64, strict=False).has_nulls():
        return bare.cast(pl.Float64, strict=False)
    whole = bare.cast(pl.Int64, strict=False)
    return whole if whole.null_count() == bare.null_count() else bare.cast(pl.Float64, strict=False)


def _bare(text: pl.Series, mark: str, unit: str) -> pl.Series:
    """The cells that are numbers, spelt as a program would."""
    is_number = pl.first().str.contains(pattern(mark, (unit,)))
    if unit == "%":  # a bare 12 among percentages might be 12% or 1200%
        is_number &= pl.first().str.contains(r"%|^ *0[.,]?0* *$")
    changes = dict.fromkeys(f"{_THOUSANDS[mark]})", "") | dict.fromkeys(f"{_MINUSES}(", "-") | {mark: "."}
    if unit:
        changes[unit] = "e-2" if unit == "%" else ""  # not a division, which would round twice
    cells: pl.Expr = pl.when(is_number).then(pl.first())
    if on_all_cores(text, pl.first().str.strip_chars_end(" ").str.ends_with("-") & (pl.first() != "-")).any():
        cells = cells.str.replace("^(.*)- *$", "-$1")
    return on_all_cores(text, cells.str.replace_many(changes))
