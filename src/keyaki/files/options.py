"""What a user may say about a file that does not speak for itself."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

STANDARD_STREAM = "-"
DATE_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_MARK_NAMES = {"comma": ",", "point": ".", "semicolon": ";", "tab": "\t", "\\t": "\t", "bar": "|", "space": " "}


@dataclass
class Options:
    """See `keyaki.read_table`. Messages spell these as a command's flags if `as_flags`."""

    sheet: str | int | None = None
    encoding: str | None = None
    separator: str | None = None
    header: int | None = None
    decimal: str | None = None
    date_order: str | None = None
    missing: Sequence[str] = ()
    text: Sequence[str] = ()
    as_flags: bool = False

    def __post_init__(self) -> None:
        self.separator = _MARK_NAMES.get(self.separator or "", self.separator)
        self.decimal = _MARK_NAMES.get(self.decimal or "", self.decimal)
        self.missing = (
            [self.missing] if isinstance(self.missing, str) else list(dict.fromkeys(map(str, self.missing or ())))
        )
        self.text = [self.text] if isinstance(self.text, str) else list(self.text or ())
        is_separator = (mark := self.separator or ",").isascii() and len(mark) == 1 and mark not in '"\r\n'
        for name, is_allowed, allowed in (
            ("separator", is_separator, "one character, or 'tab'"),
            ("header", self.header is None or (type(self.header) is int and self.header >= 0), "a line number or 0"),
            ("decimal", self.decimal in (None, ".", ","), "'point' or 'comma'"),
            ("date_order", self.date_order in (None, *DATE_ORDERS), "'dmy', 'mdy' or 'ymd'"),
        ):
            if not is_allowed:
                raise ValueError(f"{self.spell(name)} must be {allowed}, but is {getattr(self, name)!r}.")

    def spell(self, name: str, value: object = None) -> str:
        """An option as this user would type it."""
        if not self.as_flags:
            return f"{name}={'' if value is None else repr(value)}"
        shown = value if str(value).isalnum() else repr(value)
        return f"--{name.replace('_', '-')}{'' if value is None else f' {shown}'}"


def display_name(path: str | os.PathLike[str]) -> str:
    return "standard input" if os.fspath(path) == STANDARD_STREAM else os.fspath(path)
