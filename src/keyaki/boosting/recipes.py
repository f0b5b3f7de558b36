"""The boosters that the default tries. They differ in kind, so that their errors differ too."""

from collections.abc import Mapping, Sequence
from typing import Any

from keyaki.boosting.crosses import Cross, add_crosses
from keyaki.boosting.settings import Recipe, Settings
from keyaki.boosting.trainer import Trainer


def default_bins(n_rows: int) -> int:
    return 63 if n_rows < 2000 else 127 if n_rows < 8000 else 255


def default_recipes(trainer: Trainer, crosses: Sequence[Cross], given: Mapping[str, Any]) -> list[Recipe]:
    columns, n_rows = trainer.columns, trainer.n_rows
    crossed = add_crosses(columns, crosses)
    basics, rich = tuple(columns.add_basics(16)), tuple(columns.add_basics(8))
    l2, least_rows = trainer.row_curvature, min(max(n_rows // 40, 1), 20)
    leafwise = Settings(0.1, min_samples_leaf=least_rows, l2_regularization=l2, subsample=0.8, max_features=0.4)
    symmetric = Settings(0.15, "symmetric", 6, None, 1, l2_regularization=3 * l2, subsample=0.8, max_features=0.5)
    random = Settings(0.1, max_leaf_nodes=100, min_samples_leaf=3, l2_regularization=0.3 * l2, max_features=0.5)
    recipes = [
        Recipe("random", random._replace(splitter="random"), basics, 16),
        Recipe("symmetric", symmetric, rich + crossed),
        Recipe("leafwise", leafwise, basics + crossed, 16),
    ]
    return [
        recipe._replace(settings=recipe.settings._replace(**{**given, "random_state": given["random_state"] + number}))
        for number, recipe in enumerate(recipes)
    ]
