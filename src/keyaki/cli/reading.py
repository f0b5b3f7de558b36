"""The options of every command that reads a table."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Annotated, Any, TextIO

import typer

from keyaki.cli.terminal import say
from keyaki.files.options import Options

_FLAGS: dict[str, tuple[Any, str, str]] = {
    "sheet": (str, "NAME", "A workbook's sheet, by name or counting from 1."),
    "encoding": (str, "NAME", "The text's encoding, such as cp932."),
    "separator": (str, "CHARACTER", "What separates cells, or 'tab'."),
    "header": (int, "LINE", "The line that holds the names, or 0 if none does."),
    "decimal": (str, "point|comma", "The decimal mark."),
    "date_order": (str, "dmy|mdy|ymd", "How to read a date such as 01/02/03."),
    "missing": (list[str], "WORD", "Another spelling of a missing value. May be repeated."),
    "text": (list[str], "COLUMN", "A column to leave as it is written. May be repeated."),
}


def reads_table(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags above, which reach it as its keyword `options`."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        options = Options(**{name: arguments.pop(name) for name in _FLAGS}, as_flags=True)
        command(**arguments, options=options)

    parameters = [each for each in inspect.signature(command).parameters.values() if each.name != "options"]
    for name, (kind, metavar, text) in _FLAGS.items():
        annotation = Annotated[kind | None, typer.Option(f"--{name.replace('_', '-')}", metavar=metavar, help=text)]  # type: ignore[valid-type]
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def say_remarks(remarks: Iterable[Any], stream: TextIO | None = None) -> None:
    for remark in remarks:
        say(remark.text, stream)
