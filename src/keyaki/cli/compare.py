"""`keyaki compare`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from keyaki.cli import roles
from keyaki.cli.paths import check_model_output, check_report
from keyaki.cli.reading import reads_table
from keyaki.cli.terminal import say, say_json, say_wrapped, showing_progress
from keyaki.files.options import Options
from keyaki.selection.compare import compare_methods
from keyaki.selection.methods import STANDARD
from keyaki.selection.problem import Roles, read_problem
from keyaki.selection.verdict import phrase

_INTERRUPTED = 130


@reads_table
def compare(
    file: roles.Table,
    target: roles.Target = None,
    output: Annotated[Path | None, typer.Option(help="Where to save the winner, fitted to all rows.")] = None,
    report: Annotated[Path | None, typer.Option(help="Where to write a report, as one HTML file.")] = None,
    models: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME,NAME", help=f"By default: {', '.join(STANDARD)}. Any model of `fit` will do."),
    ] = None,
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="To rank by: log_loss, auc, accuracy or f1; rmse, mae or r2.")
    ] = None,
    task: roles.GivenTask = None,
    drop: roles.Drop = None,
    use: roles.Use = None,
    weight: roles.Weight = None,
    group: roles.Group = None,
    time: roles.Time = None,
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Slow methods get fewer rows, or are left out.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For the folds and the methods.")] = 0,
    as_json: roles.Json = False,
    *,
    options: Options,
) -> None:
    """Try each method on the same folds, and say which to use."""
    if output:
        check_model_output(output, file)
    if report:
        check_report(report, file, output)
    problem = read_problem(file, Roles(target, weight, group, time, drop or (), use or (), task), options)
    command = shlex.join(["keyaki", *sys.argv[1:]])
    with showing_progress("Comparing"):
        result = compare_methods(problem, models, metric, time_limit, output is not None, None, seed, command)
    if as_json:
        say_json(result.to_dict())
    else:
        say_wrapped(result.lines())
        say()
    stream = sys.stderr if as_json else None
    if output and result.model is not None:
        result.model.save(output)
        say(f"Saved {phrase(result.winner)}, fitted to all rows, as {output}", stream)
    if report:
        with showing_progress("Writing the report"):
            result.save_report(report)
        say(f"Wrote {report}", stream)
    if not (output or report or as_json):
        say("Add --output best.keyaki to save the winner, and --report report.html to see why it predicts as it does.")
    if result.study.is_interrupted:
        raise typer.Exit(_INTERRUPTED)
    if output and result.model is None:
        raise ValueError(f"There is no model to save as {output}. Choose other --models.")
