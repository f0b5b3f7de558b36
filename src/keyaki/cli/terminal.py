"""Printing to the terminal."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from keyaki._progress import watcher

_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def say(line: str = "", stream: TextIO | None = None) -> None:
    """Print one line. Control characters, which users' text may hold, are shown rather than obeyed."""
    stream = stream or sys.stdout
    text = _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], line)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)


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
