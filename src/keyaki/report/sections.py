"""The parts of the report that take more work than the comparison did: errors, drivers and a small tree."""

import base64
import io
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keyaki import plots
from keyaki._messages import count_of, figure
from keyaki.explain.dependence import partial_dependence
from keyaki.explain.importance import permutation_importance
from keyaki.selection.comparison import Comparison
from keyaki.selection.fitting import ask, fit_honestly
from keyaki.selection.methods import BASELINE, make_estimator
from keyaki.selection.sample import Sample
from keyaki.selection.trials import collecting_warnings, first_line
from keyaki.selection.verdict import phrase

_N_EFFECTS = 3
_MOST_COLUMNS = 100
_MOST_ROWS, _FEWEST_ROWS = 2000, 100
_SECONDS_FOR_IMPORTANCES = 3.0
_N_REPEATS = 3
_TREE_ROWS = 100_000
_TREE_SIZE = {"max_depth": 3, "max_leaf_nodes": 6}


class Picture(NamedTuple):
    address: str  # holds the image itself
    caption: str


class Section(NamedTuple):
    text: str
    pictures: tuple[Picture, ...] = ()


class Sections(NamedTuple):
    errors: Section
    drivers: Section
    tree: Section
    branches: list[tuple[int, str, str]]  # depth, condition, and a leaf's answer


def draw_sections(comparison: Comparison) -> Sections:
    branches: list[tuple[int, str, str]] = []
    with collecting_warnings():  # the comparison has said them already
        parts = [_or_why_not(part, comparison) for part in (_errors, _drivers, lambda each: _tree(each, branches))]
    return Sections(parts[0], parts[1], parts[2], branches)


def _or_why_not(draw: Callable[[Comparison], Section], comparison: Comparison) -> Section:
    """A user's estimator may refuse anything, and the rest of the report is still worth having."""
    try:
        return draw(comparison)
    except Exception as error:
        return Section(f"This part could not be made: {first_line(error)}.")


def _picture(drawing: Any, caption: str) -> Picture:
    drawing.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
    return Picture(f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}", caption)


def _errors(comparison: Comparison) -> Section:
    outcome, classes = comparison.study.trials[comparison.winner].outcome, comparison.study.problem.sample.classes
    truth, predicted = outcome.truth, outcome.predicted
    opening = f"On {count_of(len(truth), 'row')} that it had not seen, {phrase(comparison.winner)}"
    if classes is None:
        half, most = (figure(size) for size in np.quantile(np.abs(truth - predicted), [0.5, 0.9]))
        picture = _picture(plots.residuals(truth, predicted), "Errors should scatter evenly about zero.")
        return Section(f"{opening} is within {half} of the truth for half, and within {most} for 90%.", (picture,))
    y, wrong = classes[truth], truth != predicted
    pictures = [_picture(plots.confusion(y, classes[predicted]), "What each class was taken for.")]
    if outcome.are_probabilities:
        pictures += [
            _picture(plots.roc(y, outcome.ranks, classes), "The nearer the top left corner, the better the ranking."),
            _picture(
                plots.calibration(y, outcome.ranks, classes), "On the diagonal, a probability means what it says."
            ),
        ]
    return Section(f"{opening} gets {wrong.sum():,} wrong ({wrong.mean():.1%}).", tuple(pictures))


def _drivers(comparison: Comparison) -> Section:
    if comparison.winner == BASELINE:
        return Section("Nothing does: a constant prediction uses no column.")
    study = comparison.study
    trial, sample, split = study.trials[comparison.winner], study.problem.sample, study.splits[0]
    model, columns = trial.model, _likely_columns(sample.take(split.train), comparison)
    seconds_per_row = trial.predict_seconds / len(split.test) * len(columns) * _N_REPEATS
    n_rows = int(np.clip(_SECONDS_FOR_IMPORTANCES / max(seconds_per_row, 1e-9), _FEWEST_ROWS, _MOST_ROWS))
    is_known = np.isin(sample.target.values[split.test], sample.target.values[split.train]) | (sample.classes is None)
    unseen = sample.take(split.test[is_known]).thin(n_rows, study.context.seed)
    X, weight = unseen.as_given(), unseen.target.weight
    # By name where they have names, as a fold's model has the columns in an order of its own.
    keys: Sequence[str | int] = sample.table.names or range(len(sample.names))
    importances = permutation_importance(
        model, X, unseen.y, sample_weight=weight, columns=[keys[place] for place in columns], n_repeats=_N_REPEATS
    )
    pictures = [_picture(plots.importances(importances), "How much worse the model does when a column is shuffled.")]
    places = dict(zip(sample.names, keys, strict=True))
    for name in importances.names[: min(_N_EFFECTS, int(np.sum(importances.values > 0)))]:
        effect = partial_dependence(model, X, places[name], max_rows=min(n_rows, 300))
        pictures.append(_picture(plots.effects(effect), f"The mean prediction as {name} alone changes."))
    text = (
        f"What {phrase(comparison.winner)} relies on, measured on {count_of(len(unseen), 'row')} that it had not seen. "
        "This need not be what causes the target, and columns that tell the same thing share the credit."
    )
    return Section(text, tuple(pictures))


def _likely_columns(train: Sample, comparison: Comparison) -> list[int]:
    """All columns, or of very many, those that a small forest uses most."""
    if train.table.n_columns <= _MOST_COLUMNS:
        return list(range(train.table.n_columns))
    task, _, seed, n_jobs, _ = comparison.study.context
    scout = make_estimator("forest", task, seed, n_estimators=30, max_depth=10, max_features="sqrt")
    gains = fit_honestly(scout, train.thin(5 * _MOST_ROWS, seed), seed, n_jobs).feature_importances_
    return np.argsort(-gains, kind="stable")[:_MOST_COLUMNS].tolist()


def _tree(comparison: Comparison, branches: list[tuple[int, str, str]]) -> Section:
    """Fills `branches`."""
    study = comparison.study
    (task, _, seed, *_), sample, split = study.context, study.problem.sample, study.splits[0]
    train, test = sample.take(split.train).thin(_TREE_ROWS, seed), sample.take(split.test)
    tree = fit_honestly(make_estimator("tree", task, seed, **_TREE_SIZE, min_samples_leaf=0.02), train, seed)
    for branch in tree._outline():
        if branch.last or branch.node < 0:
            condition = branch.last.describe(tree._legend) if branch.last else "all rows"
            branches.append((max(branch.depth - 1, 0), condition, tree._summary(branch) if branch.node < 0 else ""))
    errors = ask(tree, test).predicted - test.target.values
    score = (
        f"is off by {figure(np.abs(errors).mean())} on average"
        if sample.classes is None
        else f"is right for {np.mean(errors == 0):.0%} of them"
    )
    return Section(
        f"A rough picture of the table, not the model above. Tried on {count_of(len(test), 'unseen row')}, it {score}. "
        "Each answer comes with the training rows that lead to it."
    )
