"""Phrases, figures and tables shared by messages."""

import difflib
import math
import re
from collections.abc import Collection, Iterable, Sequence

_WIDEST_COLUMN = 48
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def listing(names: Sequence[str], most: int = 10) -> str:
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """A sentence, with a space before it, that offers the nearest choice; empty if none is near."""
    near = difflib.get_close_matches(wrong, sorted(choices), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def decimals_for(value: float, error: float) -> int:
    """Enough for three digits of the value and one of its error, but no more than six of the value."""
    size = math.floor(math.log10(max(abs(value), error))) if 0 < max(abs(value), error) < math.inf else 0
    of_error = -math.floor(math.log10(error)) if 0 < error < math.inf else 0
    return min(max(2 - size + (abs(value) == 1), of_error), 5 - size)


def figure(value: float, error: float | None = None, decimals: int | None = None, sign: str = "") -> str:
    """As in "0.312 ± 0.004"."""
    decimals = decimals_for(value, error or 0) if decimals is None else decimals
    form = f"z,.{max(decimals, 0)}f" if -9 < decimals < 7 and abs(value) < 1e12 else ".3g"
    return f"{value:{sign}{form}}" + ("" if error is None else f" ± {error:{form}}")


def duration(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 0.9995 else f"{max(seconds * 1000, 1):.0f} ms"


def escape(text: str) -> str:
    """With control characters spelt out, so that a terminal shows them and does not obey them."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def align(rows: Sequence[Sequence[str]], to_right: Collection[int] = ()) -> list[str]:
    """Rows as lines of aligned columns. A Japanese character takes two places."""
    from rich.cells import cell_len

    rows, lines = [[escape(cell) for cell in row] for row in rows], []
    widths = [min(max(map(cell_len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = (gaps[j] + cell if j in to_right else cell + gaps[j] for j, cell in enumerate(row))
        lines.append("  ".join(cells).rstrip())
    return lines
