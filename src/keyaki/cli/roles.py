"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from keyaki.selection.task import Task

Table = Annotated[Path, typer.Argument(help="The table to learn from, or - for standard input.")]
Target = Annotated[str | None, typer.Option(metavar="COLUMN", help="What to predict. A LIBSVM file needs none.")]
GivenTask = Annotated[Task | None, typer.Option(help="Inferred from the target unless given.")]
Drop = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="A column to leave out. May be repeated.")]
Use = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="A column to keep, though it looks like an id.")]
Weight = Annotated[str | None, typer.Option(metavar="COLUMN", help="Each row's weight.")]
Group = Annotated[str | None, typer.Option(metavar="COLUMN", help="Keep rows that share its value in one fold.")]
Time = Annotated[str | None, typer.Option(metavar="COLUMN", help="Test only on rows that are later by this.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")]
Truth = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The true values. By default, the target that it was trained on.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler, to work there on a folder of Parquet files.")
]
