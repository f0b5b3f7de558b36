"""What a fit leaves behind, and carrying that into a further fit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keyaki.boosting.columns import Columns, raw_scores
from keyaki.boosting.job import Labels
from keyaki.boosting.settings import Settings
from keyaki.boosting.training import Result
from keyaki.table.encoder import Encoder
from keyaki.table.features import Features
from keyaki.trees.ensemble import Ensemble, join
from keyaki.trees.predictor import Predictor


class Fitted(NamedTuple):
    encoder: Encoder
    ensemble: Ensemble
    gains: np.ndarray  # of each of the user's columns
    boosters: list[dict[str, Any]]

    @property
    def n_rounds(self) -> int:
        return len(self.ensemble.tree_outputs) // len(self.ensemble.baseline)


def _renumber(ensemble: Ensemble, n_columns: int, numbers: Any) -> Ensemble:
    """The same trees, with these numbers for their derived features."""
    if not len(numbers):
        return ensemble
    splits = ensemble.splits.copy()
    splits["feature"] = np.append(np.arange(n_columns), numbers)[splits["feature"]]
    return ensemble._replace(splits=splits)


def resume(earlier: Fitted, columns: Columns, labels: Sequence[Labels], n_jobs: Any) -> tuple[Fitted, list[Labels]]:
    """The earlier model in terms of `columns`, and the labels with its scores added to their offsets."""
    ensemble = _renumber(earlier.ensemble, earlier.encoder.schema.n_columns, columns.adopt(earlier.encoder.derived))
    predictor = Predictor(ensemble, columns.encoder.n_levels)

    def shift(features: Features, each: Labels) -> Labels:
        raw = raw_scores(predictor, features, n_jobs)
        return each._replace(offset=raw if each.offset is None else raw + each.offset)

    return earlier._replace(ensemble=ensemble), list(map(shift, columns.features(), labels))


def conclude(result: Result, encoder: Encoder, earlier: Fitted | None) -> Fitted:
    """The new trees after any earlier ones, with only the derived columns that they use."""
    ensemble, gains = result.ensemble, encoder.share_out(result.feature_gains)
    boosters = [
        {"name": recipe.name, "weight": weight, "n_estimators": n_rounds}
        | {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in recipe.settings._asdict().items()
        }
        for recipe, n_rounds, weight, _ in result.parts
    ]
    if earlier:
        ensemble, gains, boosters = (
            join([earlier.ensemble, ensemble]),
            earlier.gains + gains,
            earlier.boosters + boosters,
        )
    n_columns = encoder.schema.n_columns
    is_used = np.isin(np.arange(n_columns, encoder.n_features), ensemble.splits["feature"])
    derived = [column for column, used in zip(encoder.derived, is_used, strict=True) if used]
    ensemble = _renumber(ensemble, n_columns, n_columns + np.cumsum(is_used) - 1)
    return Fitted(Encoder(encoder.schema, derived), ensemble, gains, boosters)


def summarize(derived_names: list[str], boosters: list[dict[str, Any]]) -> str:
    lines = ["Boosters, with the settings in which they differ from the plain one:"]
    for booster in boosters:
        changed = [name for name, plain in Settings._field_defaults.items() if booster.get(name, plain) != plain]
        values = {name: booster[name] for name in changed if name != "random_state"}
        settings = [
            f"{name}={value:.3g}" if type(value) is float else f"{name}={value!r}" for name, value in values.items()
        ]
        heading = f"{booster['weight']:5.0%} {booster['name']}: {booster['n_estimators']} rounds"
        lines.append(", ".join([heading, *settings]))
    return "\n".join([*lines, f"Derived columns: {'; '.join(derived_names) or 'none'}"])
