"""`keyaki.compare`."""

import math
import os
from collections.abc import Sequence
from time import monotonic
from typing import Any

from keyaki._parameters import N_JOBS, Allowed, OneOf, draw_seed
from keyaki._progress import watcher
from keyaki.files.options import Options
from keyaki.selection.comparison import Comparison, Result
from keyaki.selection.methods import BASELINE, Context, Method, choose_methods
from keyaki.selection.metrics import METRICS, Metric, find_metric
from keyaki.selection.problem import Finding, Origin, Problem, Roles, pose_problem, read_problem
from keyaki.selection.study import Study
from keyaki.selection.task import Task
from keyaki.selection.trials import first_line
from keyaki.selection.verdict import Standings

_ENOUGH_ROWS = 30_000
_FEWEST_TESTED_ROWS = 5


def compare(
    table: Any,
    target: Any = None,
    *,
    models: Any = None,
    metric: str | None = None,
    task: str | None = None,
    drop: Sequence[str] = (),
    use: Sequence[str] = (),
    weight: Any = None,
    group: Any = None,
    time: Any = None,
    time_limit: float | None = None,
    refit: bool = True,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> Comparison:
    """Try each method on the same folds, say which to use, and fit that one to all rows.

    >>> result = compare("sales.csv", target="churn")
    >>> print(result)
    >>> result.model.predict(new_frame)

    Ctrl-C ends the search, and the result then holds the methods that had finished.

    Parameters
    ----------
    table : path, frame, array or sparse matrix
    target, weight, group, time : a column's name, or a value for each row
        What to predict; each row's weight; whose rows stay on one side of every split; and the order in
        which only later rows are tested.
    models : list or dict of names and estimators, optional
        By default "linear", "tree", "forest", "knn", "adaboost", "svm" and "boosting", for which "all" stands.
        A constant "baseline" is always there. An estimator of your own gets the kind of table that you gave.
    metric : str, optional
        "log_loss", "auc", "accuracy" or "f1"; "rmse", "mae" or "r2". By default, the first of each.
    task : "classification" or "regression", optional
        By default it is inferred from the target.
    drop, use : lists of names
        Columns to leave out, and columns to keep though they look like ids.
    time_limit : float, optional
        Seconds for scoring. A slow method gets fewer rows, or is left out. Compiling and the last fit come on top.
    refit : bool, default True
        Fit the winner to all rows, as `model`.
    n_jobs : int or None, default None
        The most threads. None or -1 allows every usable core.
    random_state : int, NumPy generator or None, default 0
        The seed of the folds and of keyaki's methods.
    """
    given = {"models": models, "metric": metric, "task": task, "drop": drop or None, "use": use or None}
    given |= {"weight": weight, "group": group, "time": time, "time_limit": time_limit}
    if task is not None and not (tasks := OneOf(tuple(map(str, Task)))).admits(task):
        raise ValueError(f"task must be {tasks}, but is {task!r}.")
    roles = Roles(target, weight, group, time, drop, use, Task(task) if task else None)
    is_file, seed = isinstance(table, str | os.PathLike), draw_seed(random_state)
    problem = read_problem(table, roles, Options()) if is_file else pose_problem(table, roles, Origin())
    command = _call(table, {"target": target, **given, "random_state": seed or None})
    return compare_methods(problem, models, metric, time_limit, refit, n_jobs, seed, command)


def compare_methods(
    problem: Problem,
    models: Any,
    metric: str | None,
    time_limit: float | None,
    refit: bool,
    n_jobs: int | None,
    seed: int,
    command: str,
) -> Comparison:
    from keyaki.selection.warming import compile_side_by_side

    limits = ("time_limit", time_limit, Allowed(float, 0, but_not=0, or_none=True)), ("n_jobs", n_jobs, N_JOBS)
    for name, value, allowed in limits:
        if not allowed.admits(value):
            raise ValueError(f"{problem.origin.options.spell(name)} must be {allowed}, but is {value!r}.")
    methods = {method.name: method for method in choose_methods(models, problem.task)}
    study = Study(problem, Context(problem.task, find_metric(metric, problem.task), seed, n_jobs), _ENOUGH_ROWS)
    if study.n_tested < _FEWEST_TESTED_ROWS:
        scarce = " or ".join(["rows", *(f"{role}s" for role in ("group", "time") if role in problem.names)])
        raise ValueError(f"There are too few different {scarce} to hold some out. Give a larger table.")
    compile_side_by_side(list(methods.values()), problem.sample, study.context)
    deadline = monotonic() + (time_limit or math.inf)
    study.try_all(list(methods.values()), deadline)
    standings = _standings(study, list(methods), study.context.metric)
    winner = methods[standings.winner]
    findings = study.check(winner, deadline) + problem.findings
    result = Comparison(winner.name, standings.verdict(), _results(study, standings), findings, study, command)
    # The report needs only the winner's model.
    study.trials = {name: trial._replace(model=None) for name, trial in study.trials.items()} | {
        winner.name: study.trials[winner.name]
    }
    if refit:
        _refit(result, winner)
    return result


def _standings(study: Study, names: list[str], metric: Metric) -> Standings:
    measured = {name: metric.measure(study.trials[name].outcome) for name in names if name in study.trials}
    if measured[BASELINE] is None:
        raise ValueError(f"The held-out rows are too much alike to give {metric.label}. Choose another metric.")
    estimates, guessers = {name: each for name, each in measured.items() if each is not None}, []
    if metric.name == "f1":  # by which any guess beats a constant
        by_ranks = _standings(study, names, find_metric("auc", study.problem.task))
        guessers = [name for name in by_ranks.estimates if not by_ranks.beats(name, BASELINE)]
    return Standings(estimates, metric, study.clusters, guessers)


def _results(study: Study, standings: Standings) -> list[Result]:
    results, ranking = [], standings.metric
    for name, trial in study.trials.items():
        estimates = {
            metric.name: standings.estimates.get(name) if metric is ranking else metric.measure(trial.outcome)
            for metric in METRICS[study.problem.task]
        }
        result = Result(
            name,
            scores={metric: None if each is None else each.value for metric, each in estimates.items()},
            fit_seconds=trial.fit_seconds,
            predict_seconds=trial.predict_seconds,
            notes=tuple(trial.notes),
        )
        if (estimate := estimates[ranking.name]) is None:
            results.append(result._replace(notes=(f"not ranked, as it gives no {ranking.label}", *result.notes)))
            continue
        difference, difference_error = standings.difference(name, standings.best)
        results.append(
            result._replace(
                score=estimate.value,
                error=estimate.error(standings.clusters),
                difference=difference,
                difference_error=difference_error,
                ties_with_best=standings.ties_with_best(name),
                beats_baseline=standings.beats(name, BASELINE),
            )
        )
    simplicity = list(standings.estimates)
    results.sort(
        key=lambda each: (
            (1, 0, 0) if each.score is None else (0, -ranking.sign * each.score, simplicity.index(each.name))
        )
    )
    return results + [Result(name, notes=(reason,)) for name, reason in study.failures.items()]


def _refit(result: Comparison, winner: Method) -> None:
    watcher.get()(f"{winner.name} on all rows", 0, None)
    try:
        (result.model, result.settings), _ = result.study.refit(winner)
        result.study.finish(result.model, winner)
    except (Exception, KeyboardInterrupt) as error:
        result.study.is_interrupted |= isinstance(error, KeyboardInterrupt)
        cause = first_line(error) or type(error).__name__
        result.findings.append(Finding("no model", f"The fit to all rows did not finish ({cause})"))


def _call(table: Any, arguments: dict[str, Any]) -> str:
    """The call as Python, with a name in place of each table or array."""
    shown = [repr(os.fspath(table)) if isinstance(table, str | os.PathLike) else "table"]
    for name, value in arguments.items():
        if value is not None:
            is_column = name in Roles._fields[:4] and not isinstance(value, str)
            shown.append(f"{name}={name if is_column else repr(value)}")
    return f"keyaki.compare({', '.join(shown)})"
