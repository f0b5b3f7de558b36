"""`keyaki fit`."""

import ast
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from keyaki._messages import listing, suggestion
from keyaki.catalog import METHODS
from keyaki.cli.paths import check_output
from keyaki.cli.terminal import say, showing_progress
from keyaki.files.read import read_table
from keyaki.selection.holdout import Holdout, score_on_holdout
from keyaki.selection.task import is_classification, split_off_target


class Task(StrEnum):
    classification = "classification"
    regression = "regression"


def fit(
    file: Annotated[Path, typer.Argument(help="The table to learn from.")],
    target: Annotated[str, typer.Option(help="The column to predict.")],
    output: Annotated[Path, typer.Option(help="Where to save the model.")] = Path("model.keyaki"),
    task: Annotated[Task | None, typer.Option(help="Inferred from the target unless given.")] = None,
    model: Annotated[str, typer.Option(help=f"One of: {', '.join(METHODS)}.")] = "boosting",
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A parameter of the model. May be repeated."),
    ] = None,
) -> None:
    """Train a model, score it on rows that it did not see, and save one trained on all rows."""
    check_output(output, file)
    if model not in METHODS:
        raise ValueError(
            f"There is no model {model!r}.{suggestion(model, METHODS)} Choose from {listing(list(METHODS), 99)}."
        )
    X, y, n_left_out = split_off_target(read_table(file), target)
    chosen = task or (Task.classification if is_classification(y) else Task.regression)
    estimator = _build_estimator(model, chosen, settings or [])

    started = time.perf_counter()
    with showing_progress("Training"):
        estimator.fit(X, y)
    seconds = time.perf_counter() - started
    with showing_progress("Scoring"):
        holdout = score_on_holdout(estimator, X, y)
    estimator.save(output)

    kind = f"{chosen}, {len(estimator.classes_)} classes" if chosen is Task.classification else chosen
    say(f"Target {target!r}: {kind}{'' if task else ' (inferred; --task overrides)'}")
    if n_left_out:
        say(f"Rows left out for having no target: {n_left_out:,}")
    say(f"Trained {model} on {len(y):,} rows and {X.shape[1]:,} columns in {seconds:.2f} s")
    _print_scores(holdout)
    say(f"Saved {output}")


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
