"""Training from start to end: derive columns, find how many rounds each booster needs, weigh them and grow them."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keyaki._shards import combined
from keyaki.boosting.blend import blend_weights, interleave, merge
from keyaki.boosting.booster import Booster
from keyaki.boosting.crosses import Cross, add_crosses, find_crosses
from keyaki.boosting.gradients import DRAWN
from keyaki.boosting.metrics import Metric
from keyaki.boosting.recipes import MOST_ROWS_TO_BLEND, Part, default_recipes, slow_down
from keyaki.boosting.settings import Recipe, plain_settings
from keyaki.boosting.stopping import Clock, Finding, learning_curve, rows_to_set_aside, run_until_stale
from keyaki.boosting.trainer import Fold, Trainer
from keyaki.table.target import Target
from keyaki.trees.ensemble import Ensemble

_ROUNDS_WITHOUT_STOPPING = 100
MOST_ROUNDS = 2000
_MOST_SEARCHED_ROUNDS, _MOST_DEFAULT_ROUNDS = 400, 1000
_SHARES_OF_TIME = 0.15, 0.55  # by when scouting and searching must end


class Round(NamedTuple):
    """What a callback is told. The losses are those of the booster that grew this round."""

    number: int  # from 1
    train_loss: float
    validation_loss: float  # NaN unless rows are held out


class Plan(NamedTuple):
    n_rounds: int | None
    early_stopping: bool
    given: dict[str, Any]  # the `Settings` that the user chose, and the seed
    derive: str  # "none", "numbers", "categories" or "all"
    metric: Metric | None
    time_limit: float
    callback: Callable[[Round], object] | None

    @property
    def is_default(self) -> bool:
        return self.early_stopping and self.n_rounds is None


class Result(NamedTuple):
    ensemble: Ensemble
    feature_gains: np.ndarray
    curve: dict[str, np.ndarray]
    parts: list[Part]


def train(trainer: Trainer, plan: Plan, own_folds: Sequence[Fold], start_time: float) -> Result:
    """With validation rows of the user's, or on a very large table, the booster that is searched is also kept."""
    scouted_by, searched_by, done_by = (start_time + share * plan.time_limit for share in (*_SHARES_OF_TIME, 1))
    is_validated = len(trainer.labels) > 1
    folds: Sequence[Fold] = [None] if is_validated else own_folds
    if plan.early_stopping and not folds:
        folds = rows_to_set_aside(trainer.labels[0], plan.given["random_state"])
    crosses = find_crosses(trainer, plan.derive, plan.given["random_state"], scouted_by)
    is_default = plan.is_default and bool(folds)
    recipes = default_recipes(trainer, crosses, plan.given) if is_default else [_lone_recipe(trainer, crosses, plan)]
    trainer.columns.learn_edges(feature for recipe in recipes for feature in recipe.derived)

    if not (plan.early_stopping and folds):
        return _grow(trainer, [Part(recipes[0], plan.n_rounds or _ROUNDS_WITHOUT_STOPPING)], plan, done_by)
    if len(recipes) == 1 and (is_validated or (trainer.n_rows > MOST_ROWS_TO_BLEND and not own_folds)):
        return _grow_until_stale(trainer, recipes[0], folds[0], plan, done_by)
    parts, curve = _search(trainer, recipes, folds, plan, searched_by)
    return _grow(trainer, parts, plan, done_by)._replace(curve=curve)


def _lone_recipe(trainer: Trainer, crosses: Sequence[Cross], plan: Plan) -> Recipe:
    settings, columns = plain_settings(plan.given, trainer.n_rows), trainer.columns
    derived = columns.add_basics(2) if plan.derive in ("categories", "all") else columns.add_basics()
    return Recipe(settings.growth, settings, (*derived, *add_crosses(columns, crosses)))


def _search(
    trainer: Trainer, recipes: list[Recipe], folds: Sequence[Fold], plan: Plan, deadline: float
) -> tuple[list[Part], dict[str, np.ndarray]]:
    """The boosters to grow on all rows, and the learning curve of the one that weighs most."""
    slows = plan.is_default and "learning_rate" not in plan.given
    most_rounds = _MOST_SEARCHED_ROUNDS if slows else plan.n_rounds or MOST_ROUNDS
    seconds_each = (deadline - time.monotonic()) / math.ceil(len(recipes) / trainer.n_side_by_side(len(recipes)))

    def search(recipe: Recipe) -> tuple[Finding, list[Target]]:
        ends_at = time.monotonic() + seconds_each
        boosters = trainer.start(recipe, folds, len(recipes))
        finding = run_until_stale(
            boosters,
            most_rounds,
            plan.metric,
            Clock(ends_at),
            lambda n_done: trainer.report("finding how many rounds", n_done, None),
        )
        return finding, [booster.validation_target() for booster in boosters]

    findings, (targets, *_) = zip(*trainer.each(recipes, search), strict=True)
    weights = blend_weights(trainer.objective, targets, findings) if len(recipes) > 1 else np.ones(1)
    learned_share = max(
        np.mean([1.0 if fold is None else combined(np.sum(fold == DRAWN)) / trainer.n_rows for fold in folds]).item(),
        0.7,
    )
    parts = []
    for recipe, finding, weight in zip(recipes, findings, weights.tolist(), strict=True):
        n_rounds = finding.most_rounds_as_good(trainer.objective.link) if plan.is_default else finding.n_rounds
        n_rounds = min(round(n_rounds / learned_share), plan.n_rounds or MOST_ROUNDS)  # more rows bear more rounds
        parts += [Part(recipe, n_rounds, weight, finding.n_splits)] if weight else []
    has_time = not any(finding.is_cut_short for finding in findings)
    return slow_down(parts, trainer) if slows and has_time else parts, findings[weights.argmax()].curve


def _grow(trainer: Trainer, parts: list[Part], plan: Plan, deadline: float) -> Result:
    """Grow the boosters on all rows. They take turns, so that whenever they are stopped they make a model."""
    boosters: list[Booster] = trainer.each(parts, lambda part: trainer.start(part.recipe, [None], len(parts))[0])
    turns, clock, n_done = interleave([part.n_rounds for part in parts]), Clock(deadline), 0
    progress = dict.fromkeys(range(len(parts)), 0)

    def advance(task: tuple[int, int]) -> None:
        def report(n_rounds: int) -> None:
            progress[task[0]] = n_rounds
            trainer.report("growing trees", sum(progress.values()), len(turns))

        boosters[task[0]].advance(task[1], report)

    while step := clock.allow(n_done, min(1 if plan.callback else len(turns), len(turns) - n_done)):
        counts = np.bincount(turns[n_done : n_done + step]).tolist()
        trainer.each(sorted((task for task in enumerate(counts) if task[1]), key=lambda task: -task[1]), advance)
        n_done += step
        if _calls_a_halt(plan, trainer.n_earlier_rounds + n_done, boosters[turns[n_done - 1]]):
            break
    grown = [(part._replace(n_rounds=each.n_rounds), each) for part, each in zip(parts, boosters, strict=True)]
    return _collect(trainer, [pair for pair in grown if pair[0].n_rounds], turns[:n_done], learning_curve(boosters[:1]))


def _grow_until_stale(trainer: Trainer, recipe: Recipe, fold: Fold, plan: Plan, deadline: float) -> Result:
    (booster,) = trainer.start(recipe, [fold])
    finding = run_until_stale(
        [booster],
        plan.n_rounds or (MOST_ROUNDS if "learning_rate" in plan.given else _MOST_DEFAULT_ROUNDS),
        plan.metric,
        Clock(deadline),
        lambda n_done: trainer.report("growing trees", n_done, None),
        (lambda n_done: _calls_a_halt(plan, trainer.n_earlier_rounds + n_done, booster)) if plan.callback else None,
    )
    return _collect(trainer, [(Part(recipe, finding.n_rounds), booster)], np.zeros(finding.n_rounds), finding.curve)


def _calls_a_halt(plan: Plan, number: int, booster: Booster) -> bool:
    losses = booster.losses[-1] * booster.job.objective.loss_unit
    return bool(plan.callback and plan.callback(Round(number, *losses.tolist())))


def _collect(
    trainer: Trainer, grown: list[tuple[Part, Booster]], turns: np.ndarray, curve: dict[str, np.ndarray]
) -> Result:
    ensembles, feature_gains = [], np.zeros(trainer.columns.encoder.n_features)
    for part, booster in grown:
        ensemble, gains = booster.ensemble(part.n_rounds)
        feature_gains += part.weight * np.bincount(ensemble.splits["feature"], gains, len(feature_gains))
        ensembles.append(ensemble)
    parts = [part for part, _ in grown]
    return Result(merge(ensembles, [part.weight for part in parts], turns), feature_gains, curve, parts)
