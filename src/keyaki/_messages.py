"""Phrases shared by error messages."""

import difflib
from collections.abc import Iterable, Sequence


def listing(names: Sequence[str], most: int = 10) -> str:
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """A sentence, with a space before it, that offers the nearest choice; empty if none is near."""
    near = difflib.get_close_matches(wrong, sorted(choices), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""
