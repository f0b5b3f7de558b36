"""`keyaki predict`."""

from pathlib import Path
from typing import Annotated

import typer

from keyaki.catalog import load
from keyaki.cli.paths import check_output
from keyaki.cli.terminal import say
from keyaki.files.read import read_table
from keyaki.files.write import write_table


def predict(
    model_file: Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")],
    file: Annotated[Path, typer.Argument(help="A table with the columns that the model was trained on.")],
    output: Annotated[Path, typer.Option(help="Where to write the predictions.")] = Path("predictions.csv"),
) -> None:
    """Write a prediction, and a probability for each class, for every row in order."""
    import polars as pl

    check_output(output, model_file, file)
    model = load(model_file)
    frame = read_table(file, text_columns=model._encoder.schema.text_columns)
    columns = {"prediction": model.predict(frame).tolist()}
    if hasattr(model, "predict_proba"):
        names = (f"probability_{label}" for label in model.classes_)
        columns |= dict(zip(names, model.predict_proba(frame).T, strict=True))
    write_table(pl.DataFrame(columns, strict=False), output)
    say(f"Wrote {frame.height:,} predictions to {output}")
