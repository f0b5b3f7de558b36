"""`keyaki explain`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from scipy import sparse

from keyaki import plots
from keyaki._atomic import replacing
from keyaki._messages import count_of, decimals_for, figure
from keyaki.cli import roles
from keyaki.cli.paths import check_output
from keyaki.cli.reading import reads_table
from keyaki.cli.terminal import say, say_json, say_table, say_wrapped, showing_progress
from keyaki.explain.importance import Importances, permutation_importance
from keyaki.explain.reasons import Reasons, reasons_for
from keyaki.explain.shap_values import can_explain
from keyaki.files.options import Options, display_name
from keyaki.loading import load

_MOST_ROWS = 2000
_PICTURES = ".png", ".svg", ".pdf"


@reads_table
def explain(
    model_file: roles.Model,
    file: Annotated[Path, typer.Argument(help="A table with the model's columns, or - for standard input.")],
    row: Annotated[int | None, typer.Option(min=1, help="Give this row's reasons. The first is 1.")] = None,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The true values: rank columns by what shuffling them costs.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many columns to show.")] = 10,
    plot: Annotated[Path | None, typer.Option(help="Also draw it, as a .png, .svg or .pdf file.")] = None,
    as_json: roles.Json = False,
    *,
    options: Options,
) -> None:
    """Show which columns drive a model's predictions, or why it predicts what it does for one row."""
    if plot:
        check_output(plot, model_file, file, flag="--plot")
        if plot.suffix.lower() not in _PICTURES:
            raise ValueError(f"--plot receives a picture, which {plot} is not. End it in .png, .svg or .pdf.")
    if row and target:
        raise ValueError("A row's reasons do not depend on the truth. Leave out --target or --row.")
    model = load(model_file)
    X, y, remarks = _read(model, file, options, target, row)
    with showing_progress("Explaining"):
        result = reasons_for(model, X, 0) if row else _importances(model, X, y)
    if as_json:
        say_json(_as_data(result) | {"remarks": remarks})
    elif isinstance(result, Reasons):
        say_wrapped(remarks)
        _say_reasons(result, row or 0, top)
    else:
        say_wrapped(remarks)
        _say_importances(result, X.shape[0], top)
    if plot:
        picture = (
            plots.importances(result, top=top)
            if isinstance(result, Importances)
            else plots.reasons(result.explanation, top=top)
        )
        with replacing(plot) as image:
            picture.savefig(image, format=plot.suffix.lower()[1:])


def _read(model: Any, file: Path, options: Options, target: str | None, row: int | None) -> tuple[Any, Any, list[str]]:
    """A random sample of the file's rows, led by `row` if that is given; their targets; and remarks."""
    from keyaki.files.stream import Stream
    from keyaki.selection.evaluation import LabelledStream

    if target is None:
        stream = Stream(file, options, model._encoder.schema)
        X, _, n_rows = _draw(((part.features, np.zeros(part.features.shape[0])) for part in stream), row)
        if n_rows < (row or 1):
            raise ValueError(f"{display_name(file)} has {count_of(n_rows, 'row')}, so there is no row {row or 1:,}.")
        return X, None, [remark.text for remark in stream.remarks]
    labelled = LabelledStream(model, file, options, target)
    X, y, _ = _draw((part[:2] for part in labelled), None)
    if hasattr(model, "classes_"):
        known = np.flatnonzero(y < len(model.classes_))
        X, y = X[known], model.classes_[y[known]]
    return X, y, labelled.remarks


def _draw(parts: Iterable[tuple[Any, np.ndarray]], row: int | None) -> tuple[Any, np.ndarray, int]:
    """Every row draws a lot and the lowest stay, so a file of any size takes little memory. Also counts the rows."""
    import polars as pl

    rng, n_rows, X, y, lots = np.random.default_rng(0), 0, None, np.empty(0, int), np.empty(0)
    for features, truth in parts:
        new_lots = np.where(np.arange(len(truth)) + n_rows + 1 == row, -1, rng.random(len(truth)))
        if X is not None:
            is_sparse = sparse.issparse(X)
            features = (
                sparse.vstack([X, features], "csr") if is_sparse else pl.concat([X, features], how="vertical_relaxed")
            )
        y, lots, n_rows = np.append(y, truth), np.append(lots, new_lots), n_rows + len(truth)
        rows = np.argsort(lots)[:_MOST_ROWS]
        X, y, lots = features[rows], y[rows], lots[rows]
    return X, y, n_rows


def _importances(model: Any, X: Any, y: Any) -> Importances:
    if y is not None:
        return permutation_importance(model, X, y)
    if can_explain(model):
        return model.explain(X).importances()
    importances = permutation_importance(model, X, model.predict(X))
    return importances._replace(measure=f"{importances.measure} against its own predictions")


def _say_importances(importances: Importances, n_rows: int, top: int) -> None:
    names, values = importances.names[:top], importances.values[:top]
    say(f"What drives the predictions for {count_of(n_rows, 'row')}: {importances.measure}")
    places = decimals_for(values[0], 0)
    say_table(
        [
            [f"  {name}", figure(value, None, places), _bar(value, values[0])]
            for name, value in zip(names, values, strict=True)
        ],
        {1},
    )
    if len(importances.names) > top:
        say(f"  and {count_of(len(importances.names) - top, 'more column')}, for --top")


def _bar(value: float, most: float) -> str:
    return "#" * round(30 * value / most) if most > 0 else ""


def _say_reasons(reasons: Reasons, row: int, top: int) -> None:
    chance = "" if reasons.probability is None else f", with probability {reasons.probability:.3f}"
    predicted = figure(reasons.prediction) if reasons.label is None else repr(reasons.prediction)
    say(f"Row {row:,} is predicted as {predicted}{chance}")
    scale = reasons.scale + ("" if reasons.label is None else f" of {reasons.label!r}")
    places, rest = decimals_for(np.abs(reasons.parts).max(), 0), reasons.parts[top:]
    shown = zip(reasons.names[:top], reasons.cells, reasons.parts, strict=False)
    lines = [[f"  {name}", cell, figure(part, None, places, "+")] for name, cell, part in shown]
    if len(rest):
        lines.append([f"  {count_of(len(rest), 'other column')}", "", figure(rest.sum(), None, places, "+")])
    if reasons.base is None:
        say(f"How each value moves the {scale}, set against other rows' values (these need not add up):")
    else:
        say(f"Each value's part in the {scale} (SHAP):")
        total = figure(reasons.base + reasons.parts.sum(), None, places)
        lines = [["  on average", "", figure(reasons.base, None, places)], *lines, ["  for this row", "", total]]
    say_table(lines, {2})


def _as_data(result: Importances | Reasons) -> dict[str, Any]:
    if isinstance(result, Importances):
        return {"measure": result.measure, "importances": dict(zip(result.names, result.values.tolist(), strict=True))}
    columns = zip(result.names, result.cells, result.parts.tolist(), strict=True)
    return {
        "prediction": result.prediction if isinstance(result.prediction, int | float) else str(result.prediction),
        "probability": result.probability,
        "scale": result.scale,
        "class": result.label,
        "base": result.base,
        "reasons": [{"column": name, "value": cell, "part": part} for name, cell, part in columns],
    }
