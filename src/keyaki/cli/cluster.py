"""`keyaki fit` and `keyaki predict` with `--scheduler`."""

from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

from sklearn.base import clone

from keyaki.cli.terminal import say, say_scores, showing_progress
from keyaki.cluster.entry import require_dask
from keyaki.files.options import Options
from keyaki.intervals import Errors
from keyaki.selection.problem import Roles
from keyaki.selection.task import Task
from keyaki.table.frames import as_table


def _check(options: Options) -> None:
    require_dask()
    if options != Options(as_flags=True):
        raise ValueError("With --scheduler, Parquet columns are taken as they are. Leave out the options for reading.")


def fit_folder(
    folder: Path, address: str, roles: Roles, build: Callable[[Task], Any], output: Path, options: Options
) -> None:
    _check(options)
    if roles.target is None:
        raise ValueError("Name the column to predict with --target.")
    if roles.group or roles.time:
        raise ValueError("--group and --time need all the rows on one machine. Leave them out, or --scheduler.")
    from keyaki.cluster.folder import Labelled, opened
    from keyaki.selection.evaluation import score_beside_constant

    with opened(folder, address) as (client, table):
        rows, n_unlabelled = Labelled.of(table, roles)
        if not (n_rows := len(rows.table)):
            raise ValueError(f"Column {rows.target!r} is empty. Choose a --target that has values.")
        if n_unlabelled:
            say(f"Rows left out for having no target: {n_unlabelled:,}")
        task = roles.task or rows.infer_task()
        say(f"Target {rows.target!r}: {task}{'' if roles.task else ' (inferred; --task overrides)'}")
        model, started = build(task), perf_counter()
        with showing_progress("Training"):
            rows.fit(model)
        say(f"Trained on {n_rows:,} rows and {len(rows.columns):,} columns in {perf_counter() - started:.2f} s")
        model.save(output)
        training, test = rows.split(n_rows)
        classes = getattr(model, "classes_", None)
        with showing_progress("Scoring"):
            outcome = test.outcome(client, training.fit(clone(model)), classes)
    if outcome and len(outcome.truth) > 1:
        say()
        say(f"Scores of a separate fit on {len(outcome.truth):,} rows that it did not see:")
        say_scores(score_beside_constant(outcome, 0 if classes is None else len(classes)))
        say("On a cluster, ids and leaks are not looked for. Leave them out with --drop.")
        if classes is None:
            model._errors = Errors.of(outcome.truth, outcome.predicted)
            model.save(output)
    say(f"Saved {output}")


def predict_folder(
    folder: Path, address: str, model: Any, keep: Sequence[str], frame_of: Callable[..., Any], options: Options
) -> Generator[Any, None, None]:
    """`frame_of(model, features, kept)` for each partition in order, worked out on the workers."""
    _check(options)
    import polars as pl

    from keyaki.cluster.folder import in_order, opened
    from keyaki.files.whole import find_columns

    with opened(folder, address) as (client, table):
        kept = find_columns(keep, list(table.columns))
        model._encoder.schema.find_columns(as_table(table._meta), type(model).__name__)
        yield from in_order(client, table, model, lambda model, part: frame_of(model, part, pl.from_pandas(part[kept])))
