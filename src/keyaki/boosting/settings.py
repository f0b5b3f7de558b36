"""The settings of one booster, and the constraints that all of a model's boosters obey."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keyaki._messages import suggestion
from keyaki.table.grid import MOST_BINS
from keyaki.table.schema import CategoryType, Schema

MOST_SYMMETRIC_DEPTH = 12


class Settings(NamedTuple):
    """Named as the estimators' parameters are. The defaults are the plain booster's."""

    learning_rate: float = 0.1
    growth: str = "leafwise"
    max_depth: int | None = None
    max_leaf_nodes: int | None = 31
    min_samples_leaf: int = 20
    min_curvature_leaf: float | None = None
    min_split_gain: float = 0.0
    l1_regularization: float = 0.0
    l2_regularization: float = 0.0
    max_bins: int = MOST_BINS
    subsample: float = 1.0
    sampling: str = "uniform"
    max_features: float = 1.0
    max_features_per_tree: float = 1.0
    splitter: str = "best"
    ordered: bool = False
    random_state: int = 0


class Recipe(NamedTuple):
    """What sets one booster apart from the others of its model."""

    name: str
    settings: Settings
    derived: tuple[int, ...]  # the derived features that it may use
    most_levels: int = MOST_BINS  # a category with more is seen only through derived features
    least_pull: float = 0.0  # a tree leaves out rows whose derivatives are under about this share of the mean


def plain_settings(given: Mapping[str, Any], n_rows: int) -> Settings:
    """What was `given`, and the plain booster's defaults for the rest."""
    defaults: dict[str, Any] = {"min_samples_leaf": min(max(n_rows // 20, 1), 20)}
    if given.get("sampling") == "goss":
        defaults["subsample"] = 0.3
    if (growth := given.get("growth", "leafwise")) != "leafwise":
        is_limited = growth == "depthwise" and given.get("max_leaf_nodes")
        defaults |= {"max_leaf_nodes": None, "max_depth": None if is_limited else 6}
    return Settings(**defaults | dict(given))


class Constraints(NamedTuple):
    """For each of the user's columns."""

    directions: np.ndarray  # (n_columns,) int8
    groups: np.ndarray  # (n_columns, n_groups) bool: the interaction groups that hold it; no groups if all is free

    def allow(self, sources: Sequence[int]) -> bool:
        """Whether a feature may be derived from these columns."""
        shares_a_group = not self.groups.size or self.groups[list(sources)].all(axis=0).any()
        return bool(shares_a_group and not self.directions[list(sources)].any())


def check_constraints(monotonic_cst: Any, interaction_cst: Any, schema: Schema) -> Constraints:
    return Constraints(_directions(monotonic_cst, schema), _groups(interaction_cst, schema))


def _position(column: Any, schema: Schema, parameter: str) -> int:
    names = schema.names or []
    if isinstance(column, int | np.integer) and 0 <= column < schema.n_columns:
        return int(column)
    if not isinstance(column, str) or column not in names:
        raise ValueError(
            f"{parameter} has {column!r}, which is not a column.{suggestion(str(column), names)} "
            f"Give names, or positions from 0 to {schema.n_columns - 1}."
        )
    return names.index(column)


def _directions(given: Any, schema: Schema) -> np.ndarray:
    directions = np.zeros(schema.n_columns, np.int8)
    if given is None:
        return directions
    if not isinstance(given, Mapping) and np.shape(given) != directions.shape:
        raise ValueError(f"monotonic_cst must be a dict, or a list of {schema.n_columns} values, but is {given!r}.")
    for column, direction in given.items() if hasattr(given, "items") else enumerate(given):
        position = _position(column, schema, "monotonic_cst")
        if direction not in (-1, 0, 1):
            raise ValueError(
                f"monotonic_cst takes 1 (rising), -1 (falling) or 0, but has {direction!r} for {column!r}."
            )
        if direction and isinstance(schema.types.get(position), CategoryType):
            raise ValueError(f"monotonic_cst has {column!r}, whose categories have no order. Give it as numbers.")
        directions[position] = direction
    return directions


def _groups(given: Any, schema: Schema) -> np.ndarray:
    if given is None:
        return np.zeros((schema.n_columns, 0), bool)
    if isinstance(given, str) and given == "no_interactions":
        return np.eye(schema.n_columns, dtype=bool)
    if not all(np.iterable(each) and not isinstance(each, str) for each in (given if np.iterable(given) else [0])):
        raise ValueError(f"interaction_cst must be a list of lists of columns, or 'no_interactions', but is {given!r}.")
    groups = np.zeros((schema.n_columns, len(given) + 1), bool)
    for number, group in enumerate(given):
        groups[[_position(column, schema, "interaction_cst") for column in group], number] = True
    groups[:, -1] = ~groups.any(axis=1)  # the unlisted columns make one more
    return groups
