"""`keyaki export`."""

from pathlib import Path
from typing import Annotated

import typer

from keyaki.cli.paths import check_output
from keyaki.cli.terminal import say
from keyaki.loading import load


def export(
    model_file: Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")],
    output: Annotated[Path, typer.Option(help="The .onnx file to write.")] = Path("model.onnx"),
) -> None:
    """Write a model as an ONNX graph, which takes the raw columns and runs without Python."""
    check_output(output, model_file)
    if output.suffix.lower() != ".onnx":
        raise ValueError(f"--output receives an ONNX model, but {output} is not named like one. End it in .onnx.")
    load(model_file).to_onnx(output)
    say(f"Wrote {output}")
