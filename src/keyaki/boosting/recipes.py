"""The boosters that the default tries. They differ in kind, so that their errors differ too."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keyaki.boosting.crosses import Cross, add_crosses
from keyaki.boosting.settings import Settings
from keyaki.boosting.trainer import Recipe, Trainer


def default_bins(n_rows: int) -> int:
    return 63 if n_rows < 2000 else 127 if n_rows < 8000 else 255


def default_recipes(trainer: Trainer, crosses: Sequence[Cross], given: Mapping[str, Any]) -> list[Recipe]:
    columns, n_rows = trainer.columns, trainer.n_rows
    crossed = add_crosses(columns, crosses)
    basics = tuple(columns.add_basics(16))
    leaf = Settings(
        max_leaf_nodes=31, min_samples_leaf=int(np.clip(n_rows // 40, 1, 20)), subsample=0.8, max_features=0.4
    )
    random = Settings(splitter="random", max_leaf_nodes=100, min_samples_leaf=3, max_features=0.5)
    return [
        Recipe("leafwise", leaf._replace(**given), basics + crossed, 16),
        Recipe("random", random._replace(**given), basics + crossed, 16),
    ]
