"""Writing a frame to a file."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from keyaki._atomic import replacing

if TYPE_CHECKING:
    import polars as pl


def write_table(frame: pl.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write CSV, with an apostrophe before any text that a spreadsheet would run as a formula."""
    import polars as pl

    with replacing(path) as file:
        frame.with_columns(pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'$1")).write_csv(file)
