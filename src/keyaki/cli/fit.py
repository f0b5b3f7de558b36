"""`keyaki fit`."""

import ast
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from keyaki._messages import listing, suggestion
from keyaki._parameters import check_parameters
from keyaki.catalog import METHODS
from keyaki.cli.paths import check_model_output
from keyaki.cli.reading import reads_table, say_remarks
from keyaki.cli.terminal import say, showing_progress
from keyaki.files.options import Options
from keyaki.selection.holdout import Holdout, score_on_holdout
from keyaki.selection.task import Problem, Task, pose_problem


@reads_table
def fit(
    file: Annotated[Path, typer.Argument(help="The table to learn from, or - for standard input.")],
    target: Annotated[str | None, typer.Option(help="The column to predict. A LIBSVM file needs none.")] = None,
    output: Annotated[Path, typer.Option(help="Where to save the model.")] = Path("model.keyaki"),
    task: Annotated[Task | None, typer.Option(help="Inferred from the target unless given.")] = None,
    model: Annotated[str, typer.Option(help=f"One of: {', '.join(METHODS)}.")] = "boosting",
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A parameter of the model. May be repeated."),
    ] = None,
    *,
    options: Options,
) -> None:
    """Train a model, score it on rows that it did not see, and save one trained on all rows."""
    check_model_output(output, file)
    if model not in METHODS:
        raise ValueError(
            f"There is no model {model!r}.{suggestion(model, METHODS)} Choose from {listing(list(METHODS), 99)}."
        )
    problem, conventions = _read_problem(file, target, task, options)
    estimator = _build_estimator(model, problem.task, settings or [])

    started = time.perf_counter()
    with showing_progress("Training"):
        estimator.fit(problem.X, problem.y)
    seconds = time.perf_counter() - started
    with showing_progress("Scoring"):
        holdout = score_on_holdout(estimator, problem.X, problem.y)
    encoder = estimator._encoder
    estimator._encoder = replace(encoder, schema=replace(encoder.schema, conventions=conventions))
    estimator.save(output)

    classes = f", {len(estimator.classes_)} classes" if problem.task is Task.classification else ""
    say(f"Target {problem.target!r}: {problem.task}{classes}{'' if task else ' (inferred; --task overrides)'}")
    say(f"Trained {model} on {problem.X.shape[0]:,} rows and {problem.X.shape[1]:,} columns in {seconds:.2f} s")
    _print_scores(holdout)
    say(f"Saved {output}")


def _read_problem(
    file: Path, target: str | None, task: Task | None, options: Options
) -> tuple[Problem, dict[str, str]]:
    """The problem, and how the file writes its values. Says what is left out."""
    from keyaki.files.opening import naming_file
    from keyaki.files.whole import find_column, read_whole

    reading = read_whole(file, options, [target] if target else [])
    say_remarks(reading.remarks)
    with naming_file(file, options):
        names = reading.frame.columns
        if target is None and reading.sparse is None:
            raise ValueError(f"Name the column to predict with --target. The columns are {listing(names)}.")
        problem = pose_problem(reading, names[0] if target is None else find_column(target, names), task)
    for name, reason in problem.left_out.items():
        say(f"Column {name!r} {reason}, so it is left out")
    if problem.n_unlabelled:
        say(f"Rows left out for having no target: {problem.n_unlabelled:,}")
    return problem, reading.conventions


def _build_estimator(name: str, task: Task, settings: list[str]) -> Any:
    kind = METHODS[name].classifier if task is Task.classification else METHODS[name].regressor
    if kind is None:
        raise ValueError(f"The model {name!r} cannot do {task}. Choose another --model or --task.")
    estimator = kind()
    known = estimator.get_params(deep=False)
    for setting in settings:
        parameter, equals, text = setting.partition("=")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, but was given {setting!r}.")
        if parameter not in known:
            raise ValueError(
                f"The model {name!r} has no parameter {parameter!r}.{suggestion(parameter, known)} "
                f"Choose from {listing(list(known), 99)}."
            )
        estimator.set_params(**{parameter: _parse_value(text)})
    try:
        check_parameters(estimator, kind._parameter_rules)
    except ValueError as error:
        raise ValueError(f"--set {error}") from None
    return estimator


def _parse_value(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text


def _print_scores(holdout: Holdout | None) -> None:
    if holdout is None:
        say("There are too few rows to hold some out for a score.")
        return
    say()
    say(f"Scores on {holdout.n_rows:,} rows held out of a separate fit:")
    say(f"  {'':<10}{'model':>12}{'constant':>12}")
    for metric, (of_model, of_constant) in holdout.scores.items():
        say(f"  {metric:<10}{of_model:>12.5g}{of_constant:>12.5g}")
    say()
