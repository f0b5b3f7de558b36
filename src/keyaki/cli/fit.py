"""`keyaki fit`."""

import ast
from pathlib import Path
from time import perf_counter
from typing import Annotated, Any

import typer

from keyaki._messages import listing, suggestion
from keyaki._parameters import check_parameters
from keyaki.catalog import METHODS
from keyaki.cli import roles
from keyaki.cli.cluster import fit_folder
from keyaki.cli.paths import check_model_output
from keyaki.cli.reading import reads_table
from keyaki.cli.terminal import say, say_scores, say_wrapped, showing_progress
from keyaki.files.options import Options
from keyaki.selection.methods import BASELINE, STANDARD, Context, choose_methods, make_estimator
from keyaki.selection.metrics import find_metric, score_all
from keyaki.selection.problem import Problem, Roles, describe_size, describe_target, read_problem
from keyaki.selection.study import Study
from keyaki.selection.task import Task

_ENOUGH_ROWS = 200


@reads_table
def fit(
    file: roles.Table,
    target: roles.Target = None,
    output: Annotated[Path, typer.Option(help="Where to save the model.")] = Path("model.keyaki"),
    task: roles.GivenTask = None,
    model: Annotated[str, typer.Option(help=f"One of: {', '.join(METHODS)}.")] = "boosting",
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A parameter of the model. May be repeated."),
    ] = None,
    drop: roles.Drop = None,
    use: roles.Use = None,
    weight: roles.Weight = None,
    group: roles.Group = None,
    time: roles.Time = None,
    scheduler: roles.Scheduler = None,
    *,
    options: Options,
) -> None:
    """Train a model, score it on rows that it did not see, and save one trained on all rows."""
    check_model_output(output, file)
    given = Roles(target, weight, group, time, drop or (), use or (), task)
    if scheduler:
        fit_folder(file, scheduler, given, lambda task: _build_estimator(model, task, settings or []), output, options)
        return
    problem = read_problem(file, given, options)
    estimator = _build_estimator(model, problem.task, settings or [])
    method = choose_methods({"model": estimator}, problem.task)[-1]
    study = Study(problem, _context(problem, estimator), _ENOUGH_ROWS)
    say_wrapped([finding.text for finding in problem.findings])
    inferred = "" if task else " (inferred; --task overrides)"
    say(f"Target {problem.names['target']!r}: {describe_target(problem)}{inferred}")

    started = perf_counter()
    with showing_progress("Training"):
        fitted, notes = study.refit(method)
    say(f"Trained {model} on {describe_size(problem)} in {perf_counter() - started:.2f} s")
    say_wrapped([f"Note: {note}" for note in notes])
    with showing_progress("Scoring"):
        if study.n_tested > 1:
            study.try_all([STANDARD[BASELINE], method])
        doubts = study.check(method)
    if study.is_interrupted:
        raise KeyboardInterrupt
    study.finish(fitted.model, method)
    fitted.model.save(output)
    _print_scores(study, method.name)
    say_wrapped([doubt.text for doubt in doubts])
    say(f"Saved {output}")


def _context(problem: Problem, estimator: Any) -> Context:
    lacks_probabilities = problem.task is Task.classification and not hasattr(estimator, "predict_proba")
    return Context(problem.task, find_metric("accuracy" if lacks_probabilities else None, problem.task), 0, None)


def _build_estimator(name: str, task: Task, settings: list[str]) -> Any:
    estimator = make_estimator(name, task)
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
        check_parameters(estimator, estimator._parameter_rules)
    except ValueError as error:
        raise ValueError(f"--set {error}") from None
    return estimator


def _parse_value(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text


def _print_scores(study: Study, name: str) -> None:
    if name not in study.trials:
        cause = study.failures.get(name, "needs more rows, to hold some out")
        say(f"There is no score: scoring {cause}.")
        return
    say()
    say(f"Scores of separate fits on {study.describe_splits()}:")
    say_scores(score_all(study.trials[name].outcome, study.trials[BASELINE].outcome, study.clusters))
    say()
