"""The `keyaki` command. It parses, calls the public API and prints."""

import sys

import typer

from keyaki.cli.compare import compare
from keyaki.cli.evaluate import evaluate
from keyaki.cli.explain import explain
from keyaki.cli.export import export
from keyaki.cli.fit import fit
from keyaki.cli.inspect import inspect
from keyaki.cli.predict import predict
from keyaki.cli.terminal import say
from keyaki.cli.warmup import warmup

app = typer.Typer(
    help="Fast classical machine learning for raw tables.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in compare, inspect, fit, predict, evaluate, explain, export, warmup:
    app.command()(command)


def main() -> None:
    try:
        app(prog_name="keyaki")
    except (ValueError, TypeError, OSError, MemoryError, ImportError) as error:
        say(f"Error: {_explain(error)}", sys.stderr)
        sys.exit(1)


def _explain(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return f"{error.filename}: no such file or folder. Check the path."
    if isinstance(error, IsADirectoryError):
        return f"{error.filename} is a folder. Give a file; fit and predict read a folder of Parquet with --scheduler."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Choose another path, or put that right."
    if isinstance(error, MemoryError):
        return "There is not enough memory. Use fewer rows or columns."
    return str(error)
