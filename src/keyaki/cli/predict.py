"""`keyaki predict`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from keyaki._messages import listing
from keyaki.cli import roles
from keyaki.cli.cluster import predict_folder
from keyaki.cli.paths import check_output
from keyaki.cli.reading import reads_table, say_remarks
from keyaki.cli.terminal import say
from keyaki.files.options import STANDARD_STREAM, Options, display_name
from keyaki.loading import load

if TYPE_CHECKING:
    import polars as pl

_MOST_OUTPUT_CELLS = 2**21  # at a time, however many classes there are


@reads_table
def predict(
    model_file: roles.Model,
    file: Annotated[Path, typer.Argument(help="A table with the model's columns, or - for standard input.")],
    output: Annotated[
        Path, typer.Option(help="A .csv, .tsv, .xlsx or .parquet file, or - for standard output.")
    ] = Path("predictions.csv"),
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column to copy to the output. May be repeated.")
    ] = None,
    interval: Annotated[
        float | None, typer.Option(metavar="LEVEL", help="Add bounds that hold the truth this often, such as 0.9.")
    ] = None,
    scheduler: roles.Scheduler = None,
    *,
    options: Options,
) -> None:
    """Write a prediction, and a probability for each class, for every row in order."""
    from keyaki.files.stream import Stream
    from keyaki.files.write import write_table

    if not (is_piped := str(output) == STANDARD_STREAM):
        check_output(output, model_file, file)
    model = load(model_file)
    if interval is not None:
        _check_interval(model, interval)
    stream, n_rows = None if scheduler else Stream(file, options, model._encoder.schema, keep or ()), 0
    frame_of = partial(_predictions, interval=interval)
    source = (
        predict_folder(file, scheduler, model, keep or (), frame_of, options)
        if scheduler
        else _in_steps(stream, model, frame_of)
    )

    def frames() -> Iterator[pl.DataFrame]:
        nonlocal n_rows
        with closing(source):
            for frame in source:
                n_rows += len(frame)
                yield frame
        if not n_rows:
            raise ValueError(f"{display_name(file)} has a header but no rows. Give it rows to predict.")

    write_table(frames(), output)
    say_remarks(stream.remarks if stream else (), sys.stderr if is_piped else None)
    if not is_piped:
        say(f"Wrote {n_rows:,} prediction{'s' * (n_rows != 1)} to {output}")


def _in_steps(stream: Any, model: Any, frame_of: Callable[..., pl.DataFrame]) -> Generator[pl.DataFrame]:
    step = max(_MOST_OUTPUT_CELLS // len(getattr(model, "classes_", [None])), 1)
    with closing(iter(stream)) as parts:
        for features, kept in parts:
            for start in range(0, features.shape[0], step):
                yield frame_of(model, features[start : start + step], kept[start : start + step])


def _check_interval(model: Any, level: float) -> None:
    if hasattr(model, "classes_"):
        raise ValueError("--interval is for models that predict numbers. This one gives each class's probability.")
    if model._errors is None:
        raise ValueError(
            "--interval needs the model's errors on unseen rows, and this file has none. "
            "Make it with `keyaki fit` or `keyaki compare`, or call `calibrate_intervals` before saving."
        )
    model._errors.bounds(np.empty(0), level)  # a wrong level is refused before the file is read


def _predictions(model: Any, features: Any, kept: pl.DataFrame, interval: float | None) -> pl.DataFrame:
    import polars as pl

    from keyaki.files.header import make_distinct

    predicted = model.predict(features)
    if predicted.dtype == object:  # labels of mixed types must get one type, and the same in every batch
        labels = model.classes_.tolist()
        places = {label: place for place, label in enumerate(labels)}
        predicted = pl.Series(labels, strict=False).gather([places[label] for label in predicted.tolist()])
    columns = {"prediction": predicted}
    if interval is not None:
        columns |= dict(zip(("lower", "upper"), model._errors.bounds(predicted, interval).T, strict=True))
    if hasattr(model, "predict_proba"):
        names = make_distinct([f"probability_{label}" for label in model.classes_])
        columns |= dict(zip(names, model.predict_proba(features).T, strict=True))
    if clashes := [name for name in kept.columns if name in columns]:
        raise ValueError(f"--keep has {listing(clashes)}, which the output has already. Rename it in the table.")
    return pl.DataFrame(kept.to_dict() | columns)
