"""`keyaki evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from keyaki._messages import count_of
from keyaki.cli import roles
from keyaki.cli.reading import reads_table
from keyaki.cli.terminal import say, say_json, say_scores, say_wrapped
from keyaki.files.options import Options
from keyaki.loading import load


@reads_table
def evaluate(
    model_file: roles.Model,
    file: Annotated[Path, typer.Argument(help="Labelled rows that the model has not seen, or - for standard input.")],
    target: roles.Truth = None,
    weight: roles.Weight = None,
    as_json: roles.Json = False,
    *,
    options: Options,
) -> None:
    """Score a saved model on labelled rows."""
    from keyaki.selection import evaluation

    model = load(model_file)
    rows = evaluation.LabelledStream(model, file, options, target, weight)
    n_rows, scores = evaluation.evaluate(model, rows)
    if as_json:
        by_name = {
            each.metric.name: dict(zip(("value", "error", "constant"), each[1:], strict=True)) for each in scores
        }
        say_json({"target": rows.target, "n_rows": n_rows, "scores": by_name, "remarks": rows.remarks})
        return
    say_wrapped(rows.remarks)
    say(f"Scores for {rows.target!r} on {count_of(n_rows, 'row')}:")
    say_scores(scores)
