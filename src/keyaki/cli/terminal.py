"""Printing to the terminal."""

import re
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from keyaki._progress import watcher

_WIDEST_COLUMN = 48
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def say(line: str = "", stream: TextIO | None = None) -> None:
    """Print one line. Control characters, which users' text may hold, are shown rather than obeyed."""
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    print(_escape(line).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def say_table(rows: Sequence[Sequence[str]], to_right: Collection[int] = ()) -> None:
    """Print rows in aligned columns. A Japanese character takes two places."""
    from rich.cells import cell_len

    rows = [[_escape(cell) for cell in row] for row in rows]
    widths = [min(max(map(cell_len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        say("  ".join(gaps[j] + cell if j in to_right else cell + gaps[j] for j, cell in enumerate(row)).rstrip())


def _escape(text: str) -> str:
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


@contextmanager
def showing_progress(title: str) -> Iterator[None]:
    """Show how far the fits within the block have come, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}"), BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task(title, total=None)

        def report(stage: str, n_done: int, n_planned: int | None) -> None:
            display.update(task, description=f"{title}: {stage}", completed=n_done, total=n_planned)

        token = watcher.set(report)
        try:
            yield
        finally:
            watcher.reset(token)
