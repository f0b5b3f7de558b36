"""Finding derived columns that are worth having: arithmetic on two numbers, and combinations of categories.

A quick booster, the scout, shows which columns work together. Columns made from those are offered to a second
scout, and the ones that it gains most from are kept.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain, combinations, islice
from typing import Any, NamedTuple

import numpy as np

from keyaki._native.draws import draw_for_rows
from keyaki.boosting.columns import Columns, raw_scores
from keyaki.boosting.gradients import DRAWN, VALIDATION
from keyaki.boosting.settings import Recipe, Settings
from keyaki.boosting.stopping import Clock, rows_to_set_aside, run_until_stale
from keyaki.boosting.trainer import Fold, Trainer
from keyaki.table.derived import Arithmetic
from keyaki.table.features import DenseFeatures, gather
from keyaki.table.schema import TimeType
from keyaki.trees.ensemble import Ensemble
from keyaki.trees.predictor import Predictor
from keyaki.trees.units import GRADIENT

_MOST_SCOUTED_ROWS, _SCOUT_BINS = 40_000, 62
_MOST_SCOUT_ROUNDS, _MOST_SCOUT_TREES = 60, 300
_N_NUMBER_PAIRS, _N_CATEGORY_PAIRS, _N_CATEGORY_TRIPLES = 15, 28, 12
_MOST_KEPT = 16
_LEAST_HARM = 1.7  # in standard errors
_LEAST_GAIN = 0.02  # combinations are slow to predict with, and must cut the scout's loss by this share
_FEWEST_EDGES = 3  # arithmetic on a yes-or-no column says nothing that two splits cannot


class Combination(NamedTuple):
    """Category columns whose levels, taken together, get an effect and a count."""

    sources: tuple[int, ...]


Cross = Arithmetic | Combination


class Survey(NamedTuple):
    """What a scout found."""

    loss: float
    gains: np.ndarray  # of each feature
    column_gains: np.ndarray  # of each of the user's columns
    ties: Counter[tuple[int, ...]]  # for two of the user's columns: the gain of splits on one just below the other
    ensemble: Ensemble


def add_crosses(columns: Columns, crosses: Sequence[Cross]) -> tuple[int, ...]:
    """The features that they give."""
    features = []
    for cross in crosses:
        if isinstance(cross, Arithmetic):
            features.append(columns.add(cross))
        else:
            features += [*columns.add_effects(cross.sources), columns.add_count(cross.sources)]
    return tuple(features)


def find_crosses(whole: Trainer, kinds: str, seed: int, deadline: float) -> list[Cross]:
    """The best first. `kinds` is a value of `derive_columns`."""
    if kinds == "none" or not isinstance(whole.columns.tables[0], DenseFeatures):
        return []
    trainer = whole.on_sample(_MOST_SCOUTED_ROWS, _SCOUT_BINS, seed)
    if not (folds := rows_to_set_aside(trainer.labels[0], seed)):
        return []
    columns, scout = trainer.columns, _scout_recipe(trainer, seed)
    first = _scout(trainer, scout, folds[0], deadline)
    found: list[Cross] = []
    if kinds != "categories":
        found += _screen(trainer, scout, folds[0], _arithmetic(trainer, first, folds[0]), deadline)[0]
    if kinds != "numbers":
        candidates = _combinations(columns, first, trainer.objective.n_outputs)
        best, loss = _screen(trainer, scout, folds[0], candidates, deadline)
        found += best if loss < first.loss - _LEAST_GAIN * abs(first.loss) else []
    return found


def _screen(
    trainer: Trainer, scout: Recipe, fold: Fold, candidates: list[Cross], deadline: float
) -> tuple[list[Cross], float]:
    """The best of the candidates, and the validation loss of a scout that had them all."""
    if not candidates or time.monotonic() > deadline:
        return [], math.inf
    features = [list(add_crosses(trainer.columns, [candidate])) for candidate in candidates]
    survey = _scout(trainer, scout._replace(derived=(*scout.derived, *chain(*features))), fold, deadline)
    gains = np.array([survey.gains[each].sum() for each in features])
    best = np.argsort(-gains, kind="stable")[:_MOST_KEPT]
    return [candidates[place] for place in best if gains[place] > 0], survey.loss


def _scout_recipe(trainer: Trainer, seed: int) -> Recipe:
    settings = Settings(
        learning_rate=0.2,
        max_leaf_nodes=min(max(trainer.n_rows // 100, 8), 31),
        min_samples_leaf=min(max(trainer.n_rows // 40, 1), 20),
        l2_regularization=trainer.row_curvature,
        max_features=0.3,
        random_state=seed,
    )
    return Recipe("scout", settings, tuple(trainer.columns.add_basics(8)), most_levels=32)


def _scout(trainer: Trainer, recipe: Recipe, fold: Fold, deadline: float) -> Survey:
    n_outputs, encoder = trainer.objective.n_outputs, trainer.columns.encoder
    trainer.columns.learn_edges(recipe.derived)
    boosters = trainer.start(recipe, [fold])
    most_rounds = max(min(_MOST_SCOUT_ROUNDS, _MOST_SCOUT_TREES // n_outputs), 5)
    finding = run_until_stale(
        boosters, most_rounds, None, Clock(deadline), lambda n: trainer.report("deriving columns", n, None)
    )
    ensemble, gains = boosters[0].ensemble(finding.n_rounds)
    by_feature = np.bincount(ensemble.splits["feature"], gains, encoder.n_features)
    return Survey(
        finding.loss, by_feature, encoder.share_out(by_feature), _ties(ensemble, gains, encoder.sources), ensemble
    )


def _ties(ensemble: Ensemble, gains: np.ndarray, sources: np.ndarray) -> Counter[tuple[int, ...]]:
    splits, ties = ensemble.splits, Counter[tuple[int, ...]]()
    firsts, columns = np.repeat(ensemble.tree_starts[:-1], np.diff(ensemble.tree_starts)), sources[splits["feature"]]
    for side in "left", "right":
        parents = np.flatnonzero(splits[side] >= 0)
        children = firsts[parents] + splits[side][parents]
        for a, b, gain in zip(columns[parents].tolist(), columns[children].tolist(), gains[children], strict=True):
            if a != b:
                ties[min(a, b), max(a, b)] += gain
    return ties


def _shuffle_test(trainer: Trainer, survey: Survey, fold: np.ndarray) -> Callable[[int], bool]:
    """Tells whether shuffling one of the user's columns harms the scout on the validation rows."""
    objective, (target, offset, _), encoder = trainer.objective, trainer.labels[0], trainer.columns.encoder
    if not objective.is_pointwise:
        return lambda column: True
    rows, predictor = np.flatnonzero(fold == VALIDATION), Predictor(survey.ensemble, encoder.n_levels)
    table = [column[rows] for column in trainer.columns.features(range(encoder.n_features), fold)[0].columns]
    held, sources = target.take(rows), encoder.sources.tolist()
    state, refresh = objective.start_apart(
        held._replace(values=held.values / objective.unit), np.full(len(rows), DRAWN)
    )
    order = np.argsort(draw_for_rows(0, len(rows)))

    def scores_and_gradients(shuffled: int) -> tuple[np.ndarray, np.ndarray]:
        columns = [each[order] if source == shuffled else each for each, source in zip(table, sources, strict=True)]
        raw = raw_scores(predictor, DenseFeatures(columns, len(rows)), 1)
        state.raw[:, : len(rows)] = raw = (raw if offset is None else raw + offset[:, rows]) / objective.unit
        refresh()
        return raw, state.derivatives[GRADIENT, :, : len(rows)] * (1.0 if held.weight is None else held.weight)

    scores, gradients = scores_and_gradients(-1)

    @cache
    def matters(column: int) -> bool:
        new_scores, new_gradients = scores_and_gradients(column)
        harms = np.sum((gradients + new_gradients) / 2 * (new_scores - scores), axis=0, dtype=np.float64)
        return bool(harms.mean() > _LEAST_HARM * harms.std() / math.sqrt(len(rows)))

    return matters


def _arithmetic(trainer: Trainer, survey: Survey, fold: np.ndarray) -> list[Cross]:
    """A column of noise is left out, for it would share the credit for its partner's effect."""
    columns, matters = trainer.columns, _shuffle_test(trainer, survey, fold)
    types: dict[int, Any] = columns.encoder.schema.types

    def can_pair(a: int, b: int) -> bool:
        are_numbers = all(j not in columns.encoder.n_levels and columns.n_edges(j) >= _FEWEST_EDGES for j in (a, b))
        are_alike = isinstance(types.get(a), TimeType) == isinstance(types.get(b), TimeType)
        return are_numbers and are_alike and columns.constraints.allow((a, b)) and matters(a) and matters(b)

    found: list[Cross] = []
    for pair in islice((pair for pair, _ in survey.ties.most_common(200) if can_pair(*pair)), _N_NUMBER_PAIRS):
        if isinstance(types.get(pair[0]), TimeType):
            found.append(Arithmetic(pair, "+", -1.0))
            continue
        first, second = map(_spread, gather(columns.tables[0], np.array(pair), columns.counted_rows()))
        if 1e-100 < first < 1e100 and 1e-100 < second < 1e100:
            factor = 1.0 if 0.5 < first / second < 2 else first / second  # like spreads suggest one unit
            found += [Arithmetic(pair, "+", factor), Arithmetic(pair, "+", -factor)]
            found += [Arithmetic(pair, "*"), Arithmetic(pair, "/")]
    return found


def _spread(values: np.ndarray) -> float:
    """The mean distance from the median, without the farthest hundredth of the values."""
    values = values[np.isfinite(values)]
    if not len(values):
        return 0.0
    distances = np.sort(np.abs(values / 2 - np.median(values / 2)))
    return 2 * float(distances[: len(values) - len(values) // 100].mean())


def _combinations(columns: Columns, survey: Survey, n_outputs: int) -> list[Cross]:
    gains = survey.column_gains
    ranked = sorted((j for j in columns.encoder.n_levels if gains[j] > 0), key=lambda j: -gains[j])[:10]
    found: list[Cross] = []
    for size, most in (2, _N_CATEGORY_PAIRS), (3, _N_CATEGORY_TRIPLES):
        groups = sorted(combinations(sorted(ranked), size), key=lambda group: -np.log(gains[list(group)]).sum())
        found += [Combination(group) for group in groups if columns.can_combine(group)][: 2 * most // (n_outputs + 1)]
    return found
