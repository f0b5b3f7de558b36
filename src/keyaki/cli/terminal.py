"""Printing to the terminal."""

import json
import shutil
import sys
import textwrap
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from keyaki._messages import align, decimals_for, escape, figure
from keyaki._progress import watcher
from keyaki.selection.metrics import Score


def say(line: str = "", stream: TextIO | None = None) -> None:
    """Print one line. Control characters, which users' text may hold, are shown rather than obeyed."""
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    print(escape(line).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def say_wrapped(lines: Iterable[str]) -> None:
    """On a terminal, prose breaks between words. A table's lines, which have runs of spaces, stay whole."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    for line in map(escape, lines):
        is_prose = len(line) > width and "  " not in line
        for part in textwrap.wrap(line, width, subsequent_indent="  ", break_on_hyphens=False) if is_prose else [line]:
            say(part)


def say_table(rows: Sequence[Sequence[str]], to_right: Collection[int] = ()) -> None:
    for line in align(rows, to_right):
        say(line)


def say_scores(scores: Iterable[Score]) -> None:
    rows = [["", "model", "", "constant"]]
    for metric, value, error, of_constant in scores:
        places = decimals_for(value, error)
        constant = "–" if of_constant is None else figure(of_constant, None, places)
        rows.append([f"  {metric.label}", figure(value, None, places), f"± {figure(error, None, places)}", constant])
    say_table(rows, to_right={1, 3})


def say_json(data: Any) -> None:
    print(json.dumps(data, indent=2, allow_nan=False))  # in ASCII, which any terminal shows as text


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
