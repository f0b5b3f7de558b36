"""`keyaki inspect`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keyaki.cli.reading import reads_table, say_remarks
from keyaki.cli.terminal import say, say_table
from keyaki.files.options import Options
from keyaki.selection.ids import unusable_columns
from keyaki.table.frames import as_table

if TYPE_CHECKING:
    import polars as pl

_N_EXAMPLES = 3


@reads_table
def inspect(
    file: Annotated[Path, typer.Argument(help="A table, or - for standard input.")], *, options: Options
) -> None:
    """Show how a file is read: what is skipped, and each column's type, missing share and examples."""
    from keyaki.files.whole import read_whole

    reading = read_whole(file, options)
    frame, features = reading.frame, reading.sparse
    if features is None:
        say(f"{frame.height:,} rows × {frame.width:,} columns, from {reading.description}")
    else:
        say(f"{frame.height:,} rows × {features.shape[1]:,} features and a label, from {reading.description}")
        say(f"Indices begin at {reading.conventions['first_index']}; {features.nnz:,} values are stored")
    say_remarks(reading.remarks)
    for name, reason in unusable_columns(as_table(frame), reading.unnamed).items() if frame.height else ():
        say(f"Column {name!r} {reason}, so `keyaki fit` leaves it out")
    say()
    rows = [[column.name, _type_name(column), _missing_share(column), _examples(column)] for column in frame]
    say_table([["column", "type", "missing", "examples"], *rows], to_right={2})


def _type_name(column: pl.Series) -> str:
    if not column.count():
        return "empty"
    if column.dtype.is_numeric():
        return "integer" if column.dtype.is_integer() else "number"
    kind = column.dtype.base_type().__name__.lower()
    return "text" if kind in ("string", "categorical", "enum") else kind


def _missing_share(column: pl.Series) -> str:
    n_missing = (column.fill_nan(None) if column.dtype.is_float() else column).null_count()
    share = n_missing / max(len(column), 1)
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def _examples(column: pl.Series) -> str:
    from keyaki.files.source import excerpt

    values = column.drop_nulls().head(10_000).unique(maintain_order=True).head(_N_EXAMPLES).to_list()
    return ", ".join(excerpt(value) if isinstance(value, str) else str(value)[:40] for value in values)
