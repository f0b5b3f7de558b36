"""The boosters that the default tries. They differ in kind, so that their errors differ too.

Random thresholds give smooth fits, and suit clean numbers; the best thresholds find sharp steps, and get the
crossed columns. Symmetric trees resist noise, and leaf-wise ones go deep where the data is.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from keyaki.boosting.crosses import Cross, add_crosses
from keyaki.boosting.settings import Recipe, Settings, plain_settings
from keyaki.boosting.trainer import Trainer

MOST_ROWS_TO_BLEND = 400_000  # beyond this, one large booster does about as well
_MOST_ROWS_FOR_SYMMETRIC = 100_000
_MOST_SYMMETRIC_CELLS = 2**18  # a level's histograms are all held at once
_LEAST_PULL = 0.4
_SHAPE = ("growth", "max_depth", "max_leaf_nodes")
_AIMED_ROUNDS, _AIMED_TREES = 1200, 16_000  # of the whole model: more would be slow to predict with
_MOST_LOOKUPS, _SPLITS_PER_LOOKUP = 1300, 48  # to predict one output; so many splits cost one leaf's look-up
_LEAST_SLOWING, _MOST_SLOWING = 1.0, 5.0


class Part(NamedTuple):
    """One booster of a model."""

    recipe: Recipe
    n_rounds: int
    weight: float = 1.0
    n_splits: float = 0.0  # of its average tree, as the search found


def _clip(value: float, least: float, most: float) -> Any:
    return min(max(value, least), most)


def default_recipes(trainer: Trainer, crosses: Sequence[Cross], given: Mapping[str, Any]) -> list[Recipe]:
    """At the learning rates of the search, and with whatever settings were `given`."""
    columns, n_rows, l2 = trainer.columns, trainer.n_rows, trainer.row_curvature
    # With many classes, an effect for each would swamp the table.
    fewest_levels = 8 * _clip(trainer.objective.n_outputs // 2, 1, 16)
    basics, crossed = tuple(columns.add_basics(2 * fewest_levels)), add_crosses(columns, crosses)
    coarse_bins = 63 if n_rows < 2000 else 127 if n_rows < 8000 else 255
    leafwise = Settings(
        max_leaf_nodes=max(_clip(n_rows // 150, 6, 31), min(n_rows // 2000, 255)),
        min_samples_leaf=_clip(n_rows // 40, 1, 10) if n_rows < 50_000 else 20,
        l2_regularization=l2,
        max_bins=coarse_bins,
        subsample=0.7 if n_rows < 10_000 else 1.0,
        max_features=0.25 if n_rows < 50_000 else 0.4,
    )
    random = Settings(
        splitter="random",
        max_leaf_nodes=_clip(n_rows // 25, 8, 128),
        min_samples_leaf=3,
        l2_regularization=0.3 * l2,
        max_features=0.5,
    )
    recipes = [Recipe("leafwise", leafwise, basics + crossed, _clip(n_rows // 500, 2 * fewest_levels, 255))]
    if n_rows <= MOST_ROWS_TO_BLEND:
        recipes.append(Recipe("random leafwise", random, basics, 2 * fewest_levels))
    if len(recipes) > 1 and n_rows <= _MOST_ROWS_FOR_SYMMETRIC and columns.n_cells <= _MOST_SYMMETRIC_CELLS:
        effects = tuple(columns.add_basics(fewest_levels))
        symmetric = Settings(growth="symmetric", max_leaf_nodes=None, min_samples_leaf=1, l2_regularization=3 * l2)
        best = symmetric._replace(
            learning_rate=0.15,
            max_depth=5 if n_rows < 3000 else 6,
            max_bins=coarse_bins,
            subsample=0.7,
            max_features=0.3,
        )
        random = symmetric._replace(learning_rate=0.2, splitter="random", max_depth=6)
        recipes += [Recipe("symmetric", best, effects + crossed), Recipe("random symmetric", random, effects)]
    if trainer.objective.n_outputs > 1:  # most rows are soon known not to be of a tree's class
        recipes = [recipe._replace(least_pull=_LEAST_PULL) for recipe in recipes]
    return [_obey(recipe, given, n_rows, number) for number, recipe in enumerate(recipes)]


def _obey(recipe: Recipe, given: Mapping[str, Any], n_rows: int, number: int) -> Recipe:
    """A choice of the user's brings with it the values that a lone booster would take alongside."""
    implied = [*_SHAPE] if given.keys() & _SHAPE else []
    implied += ["subsample"] if given["sampling"] == "goss" else []
    plain = plain_settings(given, n_rows)
    changes = {name: getattr(plain, name) for name in (*given, *implied)}
    return _reseed(recipe._replace(settings=recipe.settings._replace(**changes)), number)


def _reseed(recipe: Recipe, number: int) -> Recipe:
    return recipe._replace(
        settings=recipe.settings._replace(random_state=recipe.settings.random_state + (number << 32))
    )


def slow_down(parts: Sequence[Part], trainer: Trainer) -> list[Part]:
    """Spend the rounds that the search shows to be spare on shorter steps, while predicting stays quick."""
    # Matching categories takes much of the time anyway, so a table that has them can afford more trees.
    n_levels, n_outputs = trainer.columns.encoder.n_levels.values(), trainer.objective.n_outputs
    n_aimed = min(_AIMED_ROUNDS * (1 + 0.5 * bool(n_levels)), _AIMED_TREES / n_outputs)
    most_lookups = _MOST_LOOKUPS * max(1, sum(count > 2 for count in n_levels))
    while True:
        slower = [copy for part in parts for copy in _stretch(part, part.weight * n_aimed, trainer)]
        if sum(part.n_rounds * (1 + part.n_splits / _SPLITS_PER_LOOKUP) for part in slower) <= most_lookups:
            return slower
        if n_aimed < 100:
            # With a tree for each class, a third booster costs more time than it is worth.
            return slow_down(_without_lightest(parts), trainer) if n_outputs > 1 and len(parts) > 2 else slower
        n_aimed *= 0.95


def _without_lightest(parts: Sequence[Part]) -> list[Part]:
    lightest = min(parts, key=lambda part: part.weight)
    return [part._replace(weight=part.weight / (1 - lightest.weight)) for part in parts if part is not lightest]


def _stretch(part: Part, n_aimed: float, trainer: Trainer) -> list[Part]:
    """Effects depend on a random order of the rows, so a booster that has them is repeated in other orders instead."""
    recipe, n_rounds, weight, n_splits = part
    n_copies = int(_clip(n_aimed / n_rounds / 2, 1, 4)) if trainer.columns.has_effects(recipe.derived) else 1
    slowing = 2.0 if n_copies > 1 else _clip(n_aimed / n_rounds, _LEAST_SLOWING, _MOST_SLOWING)
    recipe = recipe._replace(settings=recipe.settings._replace(learning_rate=recipe.settings.learning_rate / slowing))
    return [
        Part(_reseed(recipe, 8 * i), round(n_rounds * slowing), weight / n_copies, n_splits) for i in range(n_copies)
    ]
